"""Times JAX on Tessera's plugin beside JAX on XLA's CPU client, in turns within one run.

PYTHONPATH=build/python python benchmarks/through_jax.py [NAME]...
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

PLATFORMS = ("tessera", "cpu")
ROUNDS = 15
PROCESSES = 7

Timer = Callable[[], float]

FIRST_OP = """
import sys, time, jax, numpy as np
x = jax.device_put(np.ones(8, np.float32), jax.devices(sys.argv[1])[0]).block_until_ready()
start = time.perf_counter()
(x + x).block_until_ready()
print(time.perf_counter() - start)
"""


def calls(
    function: Callable[..., Any], arrays: list[Any], repeats: int, waits_for_each: bool = True
) -> Callable[[str], Timer]:
    def prepare(platform: str) -> Timer:
        placed = jax.device_put(arrays, jax.devices(platform)[0])
        jitted = jax.jit(function)
        jax.block_until_ready(jitted(*placed))

        def seconds() -> float:
            start = time.perf_counter()
            for _ in range(repeats):
                result = jitted(*placed)
                if waits_for_each:
                    result.block_until_ready()
            result.block_until_ready()
            return (time.perf_counter() - start) / repeats

        return seconds

    return prepare


def first_op(platform: str) -> Timer:
    """In a new process, which has made its client."""
    line = [sys.executable, "-c", FIRST_OP, platform]
    return lambda: float(subprocess.run(line, capture_output=True, check=True).stdout)


def new_ops(platform: str) -> Timer:
    """Eager ops on shapes that the process has not seen."""
    ops = [jnp.negative, jnp.tanh, jnp.sum, jnp.sort, jnp.transpose, lambda x: x @ x, lambda x: x + 1]
    sizes = iter(range(2, 1000))

    def seconds() -> float:
        size = next(sizes)
        x = jax.device_put(np.ones((size, size), np.float32), jax.devices(platform)[0])
        start = time.perf_counter()
        jax.block_until_ready([op(x) for op in ops])
        return (time.perf_counter() - start) / len(ops)

    return seconds


def main() -> None:
    random = np.random.default_rng(0)
    real = random.standard_normal((2048, 2048), np.float32)
    wave = real + 1j * real.T.copy()
    square = real[:1024, :1024]
    definite = square @ square.T + 1024 * np.eye(1024, dtype=np.float32)
    experts = random.standard_normal((16, 512, 512), np.float32)
    sizes = random.multinomial(2048, np.full(16, 1 / 16)).astype(np.int32)
    tiny = np.ones(8, np.float32)
    cases = {
        "call": calls(lambda x: x + 1, [tiny], 5000, waits_for_each=False),
        "call_and_wait": calls(lambda x: x + 1, [tiny], 5000),
        "first_op": first_op,
        "new_ops": new_ops,
        "fft_2048x2048": calls(jnp.fft.fft2, [wave], 3),
        "rfft_2048x2048": calls(jnp.fft.rfft2, [real], 3),
        "fft_1000003": calls(jnp.fft.fft, [wave.ravel()[:1000003]], 1),
        "cholesky_1024": calls(jnp.linalg.cholesky, [definite], 3),
        "solve_1024": calls(jax.scipy.linalg.solve_triangular, [definite, square], 3),
        "qr_1024": calls(lambda a: jnp.linalg.qr(a).Q, [square], 1),
        "ragged_dot": calls(jax.lax.ragged_dot, [real[:, :512], experts, sizes], 3),
    }
    print(f"{'':16}{'Tessera':>12}{'XLA':>12}   ratio of the medians")
    for name in sys.argv[1:] or cases:
        timers = [cases[name](platform) for platform in PLATFORMS]
        rounds = [[timer() for timer in timers] for _ in range(PROCESSES if name == "first_op" else ROUNDS)]
        ours, theirs = (statistics.median(times) for times in zip(*rounds))
        print(f"{name:16}{ours * 1e3:9.4f} ms{theirs * 1e3:9.4f} ms   {ours / theirs:.2f}", flush=True)


if __name__ == "__main__":
    main()
