import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from jax.sharding import NamedSharding, SingleDeviceSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal

TYPES = [
    "bool",
    "int4",
    "uint4",
    "int8",
    "uint16",
    "int32",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "bfloat16",
    "float32",
    "complex64",
]


def at_offset(offset):
    memory = np.zeros(1024, np.uint8)
    return memory[-memory.ctypes.data % 64 + offset :][:256].view(np.float32)


def test_devices_have_three_kinds_of_memory():
    assert [device.platform for device in jax.devices()] == ["tessera"] * 4
    kinds = [memory.kind for memory in jax.devices()[1].addressable_memories()]
    assert kinds == ["device", "pinned_host", "unpinned_host"]


@pytest.mark.parametrize("name", TYPES)
def test_each_type_goes_there_and_back_with_any_strides(name):
    whole = np.arange(-8, 7).reshape(3, 5).astype(np.int8).astype(jnp.dtype(name))
    for view in (whole, whole.T, whole[::-1, ::2], whole[:0], whole[1, 1], np.broadcast_to(whole[0], (2, 5))):
        there = jax.device_put(jax.device_put(view, jax.devices()[1]), jax.devices()[2])
        back = np.asarray(jax.jit(jnp.flip)(there))
        assert back.tobytes() == np.flip(view).tobytes()


def test_an_unknown_type_is_named():
    with pytest.raises(jax.errors.JaxRuntimeError, match="float8_e4m3fnuz is not supported"):
        jax.device_put(np.ones(2, jnp.float8_e4m3fnuz))


def test_aligned_memory_is_not_copied_and_never_written():
    aligned, unaligned = at_offset(0), at_offset(4)
    assert jax.device_put(unaligned).unsafe_buffer_pointer() != unaligned.ctypes.data
    x = jax.device_put(aligned)
    assert x.unsafe_buffer_pointer() == aligned.ctypes.data
    assert_array_equal(jax.jit(lambda x: x + 1, donate_argnums=0)(x), 1)
    assert_array_equal(aligned, 0)


def test_a_donated_array_is_updated_in_place(mesh):
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    x = jnp.zeros((4, 4), device=NamedSharding(mesh, P("y"))) + 0

    def addresses(array):
        return [shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards]

    before = addresses(x)
    y = step(x)
    assert x.is_deleted()
    assert addresses(y) == before
    assert_array_equal(y, 1)


def test_a_donation_that_does_not_fit_is_only_consumed(mesh):
    rows = jax.device_put(np.arange(8.0), NamedSharding(mesh, P("x")))
    half = jax.jit(lambda x: x[:4] * 2, donate_argnums=0, out_shardings=NamedSharding(mesh, P()))
    assert_array_equal(half(rows), [0, 2, 4, 6])
    assert_array_equal(jax.jit(lambda x: x.astype("int8"), donate_argnums=0)(jnp.ones(999, "int4")), 1)


def test_integers_of_4_bits_have_layouts():
    given = np.arange(6).reshape(2, 3).astype(jnp.int4)
    x = jax.device_put(given, Format(Layout((1, 0)), SingleDeviceSharding(jax.devices()[0])))
    assert x.on_device_size_in_bytes() == 3
    assert_array_equal(x.astype(int), given.astype(int))
    assert_array_equal(x, given)


@pytest.mark.parametrize("name", TYPES)
def test_each_type_passes_through_a_manual_region(mesh, name):
    given = np.arange(4).astype(jnp.dtype(name))
    flip = jax.shard_map(jnp.flip, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    assert_array_equal(jax.jit(flip)(given), given[[1, 0, 3, 2]])


def test_a_view_from_numpy_outlives_a_donation():
    x = jnp.arange(4.0) + 0
    view = np.asarray(x)
    assert view.ctypes.data == x.unsafe_buffer_pointer()
    assert_array_equal(jax.jit(lambda x: x + 1, donate_argnums=0)(x), [1, 2, 3, 4])
    assert_array_equal(view, [0, 1, 2, 3])


def test_an_array_cannot_be_donated_and_read_by_one_call():
    x = jnp.arange(4.0) + 0
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="same memory twice"):
        jax.jit(lambda a, b: a + b[::-1], donate_argnums=0)(x, x)
    assert_array_equal(x, [0, 1, 2, 3])


def test_layouts_go_in_and_out():
    by_columns = Format(Layout((1, 0)), SingleDeviceSharding(jax.devices()[0]))
    given = np.arange(6.0).reshape(2, 3)
    x, other = jax.jit(lambda x: (x, x + 1), out_shardings=(by_columns, None))(given)
    assert (x.format.layout.major_to_minor, other.format.layout.major_to_minor) == ((1, 0), (0, 1))
    assert_array_equal(x, given)
    assert_array_equal(x * 2, given * 2)


def test_a_constraint_decides_the_layout_of_a_result():
    by_rows = Format(Layout((0, 1)), SingleDeviceSharding(jax.devices()[0]))
    turned = jax.jit(lambda x: jax.lax.with_sharding_constraint(x.T, by_rows))(np.ones((2, 3)))
    assert turned.format.layout.major_to_minor == (0, 1)


def test_results_can_stay_in_the_memory_of_the_host(mesh):
    pinned = NamedSharding(mesh, P("x"), memory_kind="pinned_host")
    x = jax.jit(lambda: jnp.arange(4), out_shardings=pinned)()
    assert x.sharding.memory_kind == "pinned_host"
    assert_array_equal(jax.jit(lambda x: jax.device_put(x, jax.memory.Space.Device) + 1)(x), [1, 2, 3, 4])


def test_memory_in_use_follows_the_arrays():
    device = jax.devices()[3]
    before = device.memory_stats()["bytes_in_use"]
    x = jax.device_put(np.ones(2**18 + 1, np.float32)[::-1], device)
    assert device.memory_stats()["bytes_in_use"] - before >= 2**20
    x.delete()
    assert device.memory_stats()["bytes_in_use"] <= before < device.memory_stats()["peak_bytes_in_use"]
