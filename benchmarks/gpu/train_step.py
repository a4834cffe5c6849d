"""Times a training step of a small Llama on a GPU: XLA_PYTHON_CLIENT_PREALLOCATE=false train_step.py [COMMAND]

The step is written in JAX, with bf16 products and f32 weights. Tessera's command, by default build/tessera, runs its
StableHLO on the same arguments, and must give the same loss.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from peer import rms_norm

LAYERS, WIDTH, HIDDEN, HEADS, VOCABULARY = 4, 2048, 5632, 16, 32000
BATCH, LENGTH = 4, 2048
LEARNING_RATE = 0.01
WARM_UPS, CALLS = 2, 30

Attention = Literal["xla", "cudnn"]
Weights = dict[str, Any]


def loss(attention: Attention, weights: Weights, tokens: Array) -> Array:
    weights = jax.tree.map(lambda w: w.astype(jnp.bfloat16), weights)
    x = weights["embedding"][tokens]
    for w in weights["layers"]:
        q, k, v = ((rms_norm(x) @ w[name]).reshape(BATCH, LENGTH, HEADS, -1) for name in "qkv")
        attended = jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation=attention)
        x = x + attended.reshape(x.shape) @ w["o"]
        h = rms_norm(x)
        x = x + (jax.nn.silu(h @ w["gate"]) * (h @ w["up"])) @ w["down"]
    scores = jax.nn.log_softmax((rms_norm(x) @ weights["head"]).astype(jnp.float32))
    return -jnp.take_along_axis(scores, jnp.roll(tokens, -1, 1)[..., None], -1).mean()


def step(attention: Attention, weights: Weights, tokens: Array) -> tuple[Array, Weights]:
    value, gradients = jax.value_and_grad(partial(loss, attention))(weights, tokens)
    return value, jax.tree.map(lambda w, gradient: w - LEARNING_RATE * gradient, weights, gradients)


def random_arguments() -> tuple[Weights, Array]:
    random = np.random.default_rng(1)

    def matrix(rows: int, columns: int) -> Array:
        return jnp.asarray(random.standard_normal((rows, columns), np.float32) * rows**-0.5)

    shapes = dict.fromkeys("qkvo", (WIDTH, WIDTH))
    shapes |= {"gate": (WIDTH, HIDDEN), "up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
    layers = [{name: matrix(*shape) for name, shape in shapes.items()} for _ in range(LAYERS)]
    weights = {"embedding": matrix(VOCABULARY, WIDTH), "head": matrix(WIDTH, VOCABULARY), "layers": layers}
    return weights, jnp.asarray(random.integers(0, VOCABULARY, (BATCH, LENGTH), np.int32))


def time_jax(attention: Attention, arguments: tuple[Weights, Array]) -> tuple[float, float]:
    """Returns the median seconds and the loss."""
    call = jax.jit(partial(step, attention))
    times = []
    for _ in range(WARM_UPS + CALLS):
        start = time.perf_counter()
        value, _ = jax.block_until_ready(call(*arguments))
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UPS:]), float(value)


def time_tessera(command: str, arguments: tuple[Weights, Array]) -> tuple[float, float]:
    """Returns the median seconds and the loss."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "step.mlir").write_text(jax.jit(partial(step, "xla")).lower(*arguments).as_text())
        np.savez(folder / "inputs.npz", *jax.tree.leaves(arguments))
        program = [f"{folder}/step.mlir", "--platform", "cuda", "--input", f"{folder}/inputs.npz"]
        subprocess.run([command, "run", *program, "--output-dir", name], check=True, stdout=subprocess.DEVNULL)
        report = json.loads(subprocess.check_output([command, "bench", *program, "--json"]))
        return report["median_seconds"], float(np.load(folder / "0.npy"))


def main(command: str = "build/tessera") -> None:
    arguments = random_arguments()
    rows = {
        "Tessera": time_tessera(command, arguments),
        "JAX": time_jax("xla", arguments),
        "JAX with cuDNN's attention": time_jax("cudnn", arguments),
    }
    for name, (seconds, value) in rows.items():
        print(f"| {name} | {1e3 * seconds:.1f} ms | loss {value:.4f} |")
    if not np.isclose(rows["Tessera"][1], rows["JAX"][1], rtol=1e-3):
        sys.exit("the losses differ")


if __name__ == "__main__":
    main(*sys.argv[1:])
