"""Times the workloads in JAX: peer.py SIZE FOLDER...

For each folder that gpu-pack has written, it prints the name and the median milliseconds of a call. It first checks, on
what gpu-run has saved of the small size, that it computes the same as Tessera.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Arrays = dict[str, Array]
DTYPES = {"f32": jnp.float32, "bf16": jnp.bfloat16, "i32": jnp.int32, "i8": jnp.int8}
MATRICES = ("q", "k", "v", "o", "gate", "up", "down")
ENOUGH_SECONDS = 0.3


def rms_norm(x: Array) -> Array:
    wide = x.astype(jnp.float32)
    return (wide * lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype)


def attend(q: Array, keys: Array, values: Array, start: Array | int) -> Array:
    """With a query for each key, `start` is 0, and cuDNN's kernel can take it."""
    if q.shape[1] == keys.shape[1] and jax.default_backend() == "gpu":
        return jax.nn.dot_product_attention(q, keys, values, is_causal=True, implementation="cudnn")
    visible = jnp.arange(keys.shape[1]) <= start + jnp.arange(q.shape[1])[:, None]
    return jax.nn.dot_product_attention(q, keys, values, mask=visible[None, None])


def layer(x: Array, w: Arrays, head_width: int, start: Array, remember: Callable[[int, Array], Array]) -> Array:
    normed = rms_norm(x)
    q, k, v = ((normed @ w[name]).reshape(*x.shape[:2], -1, head_width) for name in "qkv")
    y = x + attend(q, remember(0, k), remember(1, v), start).reshape(x.shape) @ w["o"]
    h = rms_norm(y)
    return y + (jax.nn.silu(h @ w["gate"]) * (h @ w["up"])) @ w["down"]


def logits(x: Array, embedding: Array) -> Array:
    return jnp.matmul(rms_norm(x[:, -1]), embedding.T, preferred_element_type=jnp.float32)


def unrolled(a: Arrays) -> list[Array]:
    caches: list[Array] = []

    def remember(cache: int, rows: Array) -> Array:
        caches.append(lax.dynamic_update_slice(a[f"cache{cache}.{len(caches) // 2}"], rows, (0, a["start"], 0, 0)))
        return caches[-1]

    x = a["embedding"][a["tokens"]]
    for n in range(sum(name.startswith("q.") for name in a)):
        x = layer(x, {name: a[f"{name}.{n}"] for name in MATRICES}, a["cache0.0"].shape[-1], a["start"], remember)
    return [logits(x, a["embedding"]), *caches]


def looped(a: Arrays) -> list[Array]:
    def step(state: list[Array], numbered: tuple[Array, Arrays]) -> tuple[list[Array], None]:
        x, *caches = state
        n, w = numbered

        def remember(cache: int, rows: Array) -> Array:
            caches[cache] = lax.dynamic_update_slice(caches[cache], rows[None], (n, 0, a["start"], 0, 0))
            return caches[cache][n]

        x = layer(x, w, caches[0].shape[-1], a["start"], remember)
        return [x, *caches], None

    first = [a["embedding"][a["tokens"]], a["cache0"], a["cache1"]]
    (x, *caches), _ = lax.scan(step, first, (jnp.arange(len(a["q"])), {name: a[name] for name in MATRICES}))
    return [logits(x, a["embedding"]), *caches]


def weight_gradient(a: Arrays) -> list[Array]:
    layouts = ("CHWN", "IHWO", "HWNC")
    padding = [(1, 1)] * 2
    return [
        lax.conv_general_dilated(
            a["x"], a["gradient"], (1, 1), padding, dimension_numbers=layouts, preferred_element_type=jnp.float32
        )
    ]


def convolve(x: Array, kernel: Array) -> list[Array]:
    return [lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))]


def attention_gradient(a: Arrays) -> list[Array]:
    def by_heads(*matrices: Array) -> Array:
        q, k, v = (matrix[:, :, None] for matrix in matrices)
        return attend(q, k, v, 0)[:, :, 0]

    return list(jax.vjp(by_heads, a["q"], a["k"], a["v"])[1](a["gradient"]))


def add_to_rows(a: Arrays) -> list[Array]:
    return [a["table"].at[a["ids"][:, 0]].add(a.get("updates", 1))]


WORKLOADS: dict[str, Callable[[Arrays], list[Array]]] = {
    "call": lambda a: [-a["x"]],
    "softmax": lambda a: [jax.nn.softmax(a["x"])],
    "layer_norm": lambda a: [jax.nn.standardize(a["x"], epsilon=1e-5)],
    "add": lambda a: [a["x"] + a["y"]],
    "gather": lambda a: [a["x"][a["ids"]]],
    "transpose": lambda a: [a["x"].T],
    "argmax": lambda a: [a["x"].argmax(1)],
    "product_bf16": lambda a: [a["a"] @ a["b"]],
    "product_i8": lambda a: [jnp.matmul(a["a"], a["b"], preferred_element_type=jnp.int32)],
    "dense_layer": lambda a: [jax.nn.gelu(a["a"] @ a["b"] + a["bias"])],
    "convolution": lambda a: convolve(a["x"], a["filter"]),
    "input_gradient": lambda a: convolve(a["x"], a["filter"][::-1, ::-1].swapaxes(2, 3)),
    "weight_gradient": weight_gradient,
    "embedding_gradient": add_to_rows,
    "segment_sum": add_to_rows,
    "histogram": add_to_rows,
    "sort_rows": lambda a: [jnp.sort(a["x"])],
    "sort": lambda a: [jnp.sort(a["x"])],
    "attention": lambda a: [attend(a["q"], a["k"], a["v"], 0)],
    "attention_gradient": attention_gradient,
    "decode_loop": looped,
    "decode_1": unrolled,
    "decode_4": unrolled,
    "prefill": unrolled,
}


def check(name: str, folder: Path) -> None:
    description = json.loads((folder / "inputs.json").read_text())
    arguments = {
        port["name"]: np.fromfile(folder / f"argument{n}.bin", DTYPES[port["dtype"]]).reshape(port["shape"])
        for n, port in enumerate(description["inputs"])
    }
    for n, result in enumerate(jax.jit(WORKLOADS[name])(arguments)):
        ours = np.asarray(result, float).ravel()
        theirs = np.fromfile(folder / f"result{n}.bin", result.dtype).astype(float)
        allowed = description["tolerance"] * np.maximum(np.abs(ours), np.sqrt(np.square(ours).mean()))
        if not np.all(np.abs(ours - theirs) <= allowed):
            raise ValueError(f"result {n} is not Tessera's")


def random_array(number: int, port: dict[str, Any]) -> Array:
    key, dtype = jax.random.key(number, impl="rbg"), DTYPES[port["dtype"]]
    if jnp.issubdtype(dtype, jnp.integer):
        return jax.random.randint(key, port["shape"], int(port["least"]), int(port["limit"])).astype(dtype)
    return jax.random.uniform(key, port["shape"], dtype, port["least"], port["limit"])


def median_seconds(name: str, folder: Path) -> float:
    ports = json.loads((folder / "inputs.json").read_text())["inputs"]
    fixed = {port["name"]: random_array(n, port) for n, port in enumerate(ports)}
    cache_names = [port for port in fixed if port.startswith("cache")]
    caches = [fixed.pop(port) for port in cache_names]
    call = jax.jit(lambda given, rest: WORKLOADS[name](dict(zip(cache_names, given)) | rest), donate_argnums=0)
    warm_ups = 2
    times: list[float] = []
    while sum(times[warm_ups:]) < ENOUGH_SECONDS:
        start = time.perf_counter()
        caches = jax.block_until_ready(call(caches, fixed))[1:]
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_ups:])


def main(size: str, *folders: str) -> None:
    print("version", f"{jax.__version__} on {jax.devices()[0].device_kind}", flush=True)
    for folder in map(Path, folders):
        try:
            check(folder.name, folder / "small")
            print(folder.name, f"{1e3 * median_seconds(folder.name, folder / size):.3f}", flush=True)
        except (OSError, ValueError, RuntimeError) as problem:
            print(folder.name, "failed", flush=True)
            print(f"{folder.name}: {problem}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
