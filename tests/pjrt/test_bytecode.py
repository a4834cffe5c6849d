"""The command gives the same program for bytecode of each version as for the text that it was made from."""

import os
import re
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jaxlib.mlir.dialects import stablehlo
from numpy.testing import assert_allclose

PROGRAMS = {
    "convolution": lambda x: lax.conv_general_dilated(
        x.reshape(1, 4, 4, 4),
        x.reshape(2, 2, 2, 8),
        (1, 2),
        ((1, 0), (2, 1)),
        (2, 1),
        (1, 2),
        ("NHWC", "HWIO", "NCHW"),
        2,
    ),
    "indexing": lambda x: x.at[jnp.array([1, 1, 5])].add(x[jnp.array([7, 0, 2])])[::-2, 1:7:3],
    "windows": lambda x: jax.grad(lambda y: lax.reduce_window(y, -np.inf, lax.max, (2, 3), (2, 1), "SAME").sum())(x),
    "control": lambda x: lax.scan(lambda c, row: (lax.cond(row[0] > 0, jnp.sin, jnp.exp, c + row), c), x[0], x)[1],
    "sort": lambda x: lax.pad(jnp.sort(x, 0), 1.5, ((1, -1, 1), (0, 2, 0))),
    "masks": lambda x: jnp.where(
        np.arange(64).reshape(8, 8) % 3 == 0, x, jnp.where(np.array([True] * 7 + [False]), 1, 2)
    ),
    "algebra": lambda x: jnp.fft.irfft(jnp.fft.rfft(lax.linalg.triangular_solve(x + 9 * jnp.eye(8), x, lower=True))),
    "narrow": lambda x: lax.reduce_precision(x, 5, 3) + x.astype(jnp.float8_e5m2).astype(x.dtype),
}


def run(tmp_path, program, *arguments):
    (tmp_path / "program").write_bytes(program)
    for n, argument in enumerate(arguments):
        np.save(tmp_path / f"in{n}.npy", argument)
    inputs = [f"--input={tmp_path}/in{n}.npy" for n in range(len(arguments))]
    line = [os.environ["TESSERA"], "run", tmp_path / "program", *inputs, "--output-dir", tmp_path / "out"]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    return np.load(tmp_path / "out/0.npy") if done.returncode == 0 else done.stderr


def on_xla(function, x):
    return jax.jit(function)(jax.device_put(x, jax.devices("cpu")[0]))


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_version_of_the_format(name, tmp_path):
    x = np.random.default_rng(0).standard_normal((8, 8), np.float32)
    text = jax.jit(PROGRAMS[name]).lower(x).as_text()
    expected = run(tmp_path, text.encode(), x)
    assert_allclose(expected, on_xla(PROGRAMS[name], x), rtol=1e-4, atol=1e-5)
    for version in ("0.9.0", "0.10.0", "0.12.0", "0.14.0", "0.15.0", "1.5.0", stablehlo.get_current_version()):
        assert_allclose(run(tmp_path, stablehlo.serialize_portable_artifact_str(text, version), x), expected, rtol=0)


def test_the_command_takes_an_export_with_narrow_types(tmp_path):
    codes, scales = np.array([-8, 7, -1], jnp.int4), np.array([0.5, 2, 448], jnp.float8_e4m3fn)
    exported = jax.export.export(jax.jit(lambda q, s: q.astype(np.float32) * s.astype(np.float32) * 1j))(codes, scales)
    assert run(tmp_path, exported.serialize(), codes, scales).tolist() == [-4j, 14j, -448j]
    assert run(tmp_path, exported.serialize(), np.int8([-8, 7, -1]), scales).tolist() == [-4j, 14j, -448j]
    assert re.search("in0.npy: 8 is not a value of i4", run(tmp_path, exported.serialize(), np.int8([8, 0, 0]), scales))


def test_an_export_with_symbolic_shapes_is_refused(tmp_path):
    exported = jax.export.export(jax.jit(jnp.sin))(jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32))
    assert "has a dynamic shape" in run(tmp_path, exported.serialize(), np.ones(2, np.float32))
