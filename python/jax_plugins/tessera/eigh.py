"""Eigenvalues of Hermitian matrices by Jacobi's rotations. JAX builds `svd`, `pinv` and `lstsq` on them.

Half of the indices are paired with the other half, so one step rotates all pairs with elementwise ops. The pairs then
change as in a tournament (Brent and Luk, 1985), until each has met and the indices are back in their places.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

MOST_SWEEPS = 40  # Convergence is quadratic, and takes about 10.

State = tuple[Array, Array]  # The matrix as far as it is diagonal, and the product of the rotations.


def _next_pairs(size: int) -> list[int]:
    """Index 0 stays, and the others move one place round the table."""
    top, bottom = list(range(size // 2)), list(range(size // 2, size))
    return top + bottom if size == 2 else [top[0], bottom[0], *top[1:-1], *bottom[1:], top[-1]]


def _adjoint(a: Array) -> Array:
    return jnp.conj(jnp.swapaxes(a, -1, -2))


def _step(_: Array, state: State) -> State:
    a, vectors = state
    size = a.shape[-1]
    first, second = jnp.split(jnp.real(jnp.diagonal(a, 0, -2, -1)), 2, -1)
    between = jnp.diagonal(a, size // 2, -2, -1)
    length = jnp.where(between == 0, 1, jnp.abs(between))
    gap = (second - first) / (2 * length)
    tangent = jnp.where(between == 0, 0, jnp.where(gap < 0, -1, 1) / (jnp.abs(gap) + jnp.hypot(1, gap)))
    cosine = 1 / jnp.sqrt(1 + tangent**2)
    sine = (tangent * cosine * (between / length))[..., None, :]
    # One less the cosine keeps its digits where the angle is small, so the vectors keep their lengths.
    shortfall = ((tangent * cosine) ** 2 / (1 + cosine))[..., None, :]

    def turn_columns(x: Array) -> Array:
        left, right = jnp.split(x, 2, -1)
        turned = [left - (shortfall * left + jnp.conj(sine) * right), right - (shortfall * right - sine * left)]
        return jnp.concatenate(turned, -1)[..., np.array(_next_pairs(size))]

    return turn_columns(_adjoint(turn_columns(a))), turn_columns(vectors)


def _is_unfinished(counted: tuple[Array, State]) -> Array:
    sweeps, (a, _) = counted
    squares = jnp.abs(a) ** 2
    outside = jnp.where(jnp.eye(a.shape[-1], dtype=bool), 0, squares).sum((-2, -1))
    return (sweeps < MOST_SWEEPS) & jnp.any(outside > jnp.finfo(a.dtype).eps ** 2 * squares.sum((-2, -1)))


def eigh(x: Array, *, lower: bool, subset_by_index: tuple[int, int] | None, **_algorithm: Any) -> tuple[Array, Array]:
    """The vectors and the values, as JAX's primitive gives them."""
    count = x.shape[-1]
    if x.size == 0:
        return x, jnp.zeros(x.shape[:-1], x.real.dtype)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        below = jnp.tril(x if lower else _adjoint(x), -1)
        a = below + _adjoint(below) + jnp.where(jnp.eye(count, dtype=bool), x.real, 0)
        largest = jnp.abs(a).max((-2, -1), keepdims=True)
        scale = jnp.where(largest == 0, 1, largest)
        size = count + count % 2
        a = jnp.pad(a / scale, [(0, 0)] * (x.ndim - 2) + [(0, size - count)] * 2)
        start = (jnp.int32(0), (a, jnp.broadcast_to(jnp.eye(size, dtype=a.dtype), a.shape)))
        _, (a, vectors) = lax.while_loop(
            _is_unfinished, lambda counted: (counted[0] + 1, lax.fori_loop(0, size - 1, _step, counted[1])), start
        )
        values = jnp.real(jnp.diagonal(a, 0, -2, -1))[..., :count] * scale[..., 0]
        order = jnp.argsort(values)[..., slice(*subset_by_index or (0, count))]
        vectors = jnp.take_along_axis(vectors[..., :count, :count], order[..., None, :], -1)
        return jnp.where(jnp.isfinite(scale), vectors, np.nan), jnp.take_along_axis(values, order, -1)
