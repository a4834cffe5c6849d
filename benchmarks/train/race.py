"""Times the step of examples/train beside JAX's export of the same step, both on Tessera: race.py [PLATFORM]"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

BENCHMARK = Path(__file__).parents[2] / "build/benchmarks/train-benchmark"
VOCABULARY = 256
MOST_DEVICES = 4

Weights = dict[str, Array]


class Config(NamedTuple):
    dtype: str
    layers: int
    width: int
    heads: int
    context: int
    batch: int
    data: int = 1
    model: int = 1
    fsdp: int = 0


CONFIGS = {
    "The example's defaults": Config("bf16", 4, 128, 4, 128, 16),
    "The same in f32, on 2 x 2": Config("f32", 4, 128, 4, 128, 16, data=2, model=2),
    "Width 512, context 256, bf16, on 2 x 2": Config("bf16", 2, 512, 8, 256, 4, data=2, model=2),
    "Width 256, context 1024, f32, FSDP on 4 x 1": Config("f32", 2, 256, 4, 1024, 4, data=4, fsdp=1),
}


def weight_specs(config: Config) -> dict[str, tuple[tuple[int, ...], P]]:
    width, stored = config.width, "data" if config.fsdp else None
    by_outputs, by_inputs, gain = P(stored, "model"), P("model", stored), ((width,), P())
    layer = {name: ((width, width), by_outputs) for name in ("query", "key", "value")} | {
        "attention_gain": gain,
        "mlp_gain": gain,
        "output": ((width, width), by_inputs),
        "up": ((width, 4 * width), by_outputs),
        "down": ((4 * width, width), by_inputs),
    }
    specs = {f"layer{n}.{name}": spec for n in range(config.layers) for name, spec in layer.items()}
    ends = {"embedding": ((VOCABULARY, width), P(None, stored)), "head": ((width, VOCABULARY), by_outputs)}
    return specs | ends | {"gain": gain}


def rms_norm(x: Array, gain: Array) -> Array:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + 1e-5) * gain).astype(x.dtype)


def rope(x: Array) -> Array:
    a, b = jnp.split(x.astype(jnp.float32), 2, -1)
    angles = jnp.arange(x.shape[1])[:, None, None] * 1e4 ** (-np.arange(a.shape[-1], dtype=np.float32) / a.shape[-1])
    cosines, sines = jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([a * cosines - b * sines, b * cosines + a * sines], -1).astype(x.dtype)


def block(x: Array, weights: Weights, layer: int, config: Config) -> Array:
    def linear(x: Array, name: str) -> Array:
        return x @ weights[f"layer{layer}.{name}"].astype(x.dtype)

    normalized = rms_norm(x, weights[f"layer{layer}.attention_gain"])
    q, k, v = (linear(normalized, name).reshape(*x.shape[:2], config.heads, -1) for name in ("query", "key", "value"))
    x = x + linear(jax.nn.dot_product_attention(rope(q), rope(k), v, is_causal=True).reshape(x.shape), "output")
    hidden = linear(rms_norm(x, weights[f"layer{layer}.mlp_gain"]), "up")
    return x + linear(jax.nn.gelu(hidden.astype(jnp.float32)).astype(x.dtype), "down")


def loss(weights: Weights, tokens: Array, config: Config) -> Array:
    x = weights["embedding"][tokens[:, :-1].astype(jnp.int32)].astype(config.dtype)
    for layer in range(config.layers):
        x = block(x, weights, layer, config)
    logits = (rms_norm(x, weights["gain"]) @ weights["head"].astype(x.dtype)).astype(jnp.float32)
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), tokens[:, 1:, None].astype(jnp.int32), -1).mean()


State = dict[str, tuple[Array, Array, Array]]


def training_step(config: Config, tokens: Array, step: Array, rate: Array, state: State) -> tuple[Array, State]:
    value, gradients = jax.value_and_grad(loss)({name: three[0] for name, three in state.items()}, tokens, config)
    clipping = jnp.minimum(1, jax.lax.rsqrt(sum(jnp.square(gradient).sum() for gradient in gradients.values())))
    updated = {}
    for name, (weight, mean, variance) in state.items():
        gradient = gradients[name] * clipping
        mean, variance = 0.9 * mean + 0.1 * gradient, 0.95 * variance + 0.05 * jnp.square(gradient)
        change = mean / (1 - 0.9**step) / (jnp.sqrt(variance / (1 - 0.95**step)) + 1e-8)
        updated[name] = (weight - rate * (change + 0.1 * weight if weight.ndim > 1 else change), mean, variance)
    return value, updated


def export(config: Config) -> str:
    devices = np.array(jax.devices("cpu")[: config.data * config.model])
    mesh = Mesh(devices.reshape(config.data, config.model), ("data", "model"))

    def array(shape: tuple[int, ...], spec: P, dtype: str = "float32") -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, spec))

    state = {name: (array(*spec),) * 3 for name, spec in weight_specs(config).items()}
    tokens, scalar = array((config.batch, config.context + 1), P("data"), "uint8"), array((), P())
    results = jax.tree.map(lambda each: each.sharding, (scalar, state))
    step = jax.jit(
        partial(training_step, config._replace(dtype={"bf16": "bfloat16", "f32": "float32"}[config.dtype])),
        donate_argnums=3,
        out_shardings=results,
    )
    return step.lower(tokens, scalar, scalar, state).as_text()


def main(platform: str = "host") -> None:
    jax.config.update("jax_num_cpu_devices", MOST_DEVICES)
    print(
        "| Model | A step | The builder's time over the export's | Temporaries | Bytes moved |\n" + "| --- " * 5 + "|"
    )
    for name, config in CONFIGS.items():
        with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
            file.write(export(config))
            file.flush()
            print(f"| {name} | ", end="", flush=True)
            subprocess.run([BENCHMARK, file.name, platform, *map(str, config)], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
