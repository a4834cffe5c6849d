"""Writes mixed.export, which is what `jax.export` serialises, and the same program in an old version of the bytecode."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib.mlir.dialects import stablehlo


def mixed(x):
    """For 0 to 15, it gives [[4, 8, 12, 16], [20, 24, 28, 32], ...] and [15, 14]."""
    doubled = jax.lax.fori_loop(0, 2, lambda _, y: y + y, x + 1)
    image = jax.lax.conv(doubled[None, None], jnp.ones((1, 1, 1, 1)), (1, 1), "SAME")[0, 0]
    same = image @ jnp.asarray(np.eye(4, dtype=np.float32))[jnp.arange(4)]
    masked = jnp.where(np.arange(16).reshape(4, 4) != 99, jnp.abs(same.astype(jnp.complex64)), 0)
    return masked, jax.lax.top_k(x.ravel(), 2)[0]


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    mesh = Mesh(np.array(jax.devices()), ("x",))
    rows = NamedSharding(mesh, P("x"))
    manual = jax.shard_map(lambda x: x + 0 * jax.lax.psum(x, "x"), mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    argument = jax.ShapeDtypeStruct((4, 4), jnp.float32)
    exported = jax.export.export(jax.jit(lambda x: mixed(manual(x)), in_shardings=rows))(argument)
    Path(__file__).with_name("mixed.export").write_bytes(exported.serialize())
    text = jax.jit(lambda x: mixed(x)[0]).lower(argument).as_text()
    Path(__file__).with_name("mixed.0.9.0.mlirbc").write_bytes(stablehlo.serialize_portable_artifact_str(text, "0.9.0"))
