"""The primitives that JAX lowers worse, or not at all, for a platform that it does not know."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from jax._src import checkify, core, debugging, dispatch
from jax._src.interpreters import mlir
from jax._src.lax import lax, linalg

from .eigh import eigh


def _on_plain_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lowers by `function`, whose loops would not type-check on arrays that vary by device or have shardings."""

    def lower(ctx: mlir.LoweringRuleContext, *operands: Any, **parameters: Any) -> Any:
        def plain(avals: Sequence[Any]) -> list[core.ShapedArray]:
            return [core.ShapedArray(aval.shape, aval.dtype) for aval in avals]

        inner = ctx.replace(avals_in=plain(ctx.avals_in), avals_out=plain(ctx.avals_out))
        results = mlir.lower_fun(function)(inner, *operands, **parameters)
        return [mlir.lower_with_sharding_in_types(ctx, *pair) for pair in zip(results, ctx.avals_out)]

    return lower


def _permutation(swaps: Any, *, permutation_size: int) -> list[Any]:
    return [linalg._generic_lu_pivots_to_permutation(swaps, permutation_size)]


def _ragged_dot(ctx: mlir.LoweringRuleContext, *operands: Any, **parameters: Any) -> Any:
    """jaxlib crashes as it writes the op for complex numbers, so they get JAX's masked product."""
    if any(np.iscomplexobj(aval) for aval in (*ctx.avals_in, *ctx.avals_out)):
        return mlir.lower_fun(lax._ragged_dot_general_impl, multiple_results=False)(ctx, *operands, **parameters)
    return lax._ragged_dot_general_lower(ctx, *operands, **parameters)


def register(platform: str) -> None:
    add = partial(mlir.register_lowering, platform=platform)
    add(debugging.debug_callback_p, debugging.debug_callback_lowering)
    add(debugging.debug_print_p, debugging.debug_print_lowering_rule)
    add(checkify.check_p, checkify.check_lowering_rule)
    add(linalg.eigh_p, _on_plain_arrays(eigh))
    add(linalg.lu_p, _on_plain_arrays(linalg._lu_python))
    add(linalg.lu_pivots_to_permutation_p, _on_plain_arrays(_permutation))
    # The general ones drop the memory kind, and multiply every row by every group.
    add(dispatch.device_put_p, dispatch._tpu_gpu_device_put_lowering)
    add(lax.ragged_dot_general_p, _ragged_dot)
