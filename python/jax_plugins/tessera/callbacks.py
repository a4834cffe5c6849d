"""Calls from a compiled program back into Python, on which `debug.print`, `pure_callback` and `io_callback` rest."""

import ctypes
import math
import traceback
import uuid
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax._src import callback, core, dtypes, sharding_impls
from jax._src.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from numpy.typing import NDArray

TARGET = "tessera_python_call"
TYPED_ATTRIBUTES = 4  # The version of custom calls whose configuration is a dictionary.

Value = ir.Value[Any]
Report = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)
Handler = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p), Report, ctypes.c_void_p)

# A kernel has a byte for each 4-bit integer.
WIDENED: dict[Any, Any] = {np.dtype(jnp.int4): np.int8, np.dtype(jnp.uint4): np.uint8}


def _view(address: int, aval: core.ShapedArray) -> NDArray[Any]:
    dtype = np.dtype(WIDENED.get(aval.dtype, aval.dtype))
    memory = (ctypes.c_char * (math.prod(aval.shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(aval.shape)


@dataclass(eq=False)
class Callback:
    function: Callable[..., Sequence[Any]]
    operands: Sequence[core.ShapedArray]
    results: Sequence[core.ShapedArray]

    def __call__(self, addresses: Any) -> None:
        """`addresses` are those of the operands and then of the results."""
        arguments = [_view(addresses[n], aval).astype(aval.dtype) for n, aval in enumerate(self.operands)]
        values = self.function(*arguments)
        if len(values) != len(self.results):
            raise RuntimeError(
                f"the callback returns {len(values)} arrays, but it was declared with {len(self.results)}"
            )
        for n, (value, aval) in enumerate(zip(values, self.results)):
            array = dtypes.canonicalize_value(np.asarray(value))
            if (array.shape, array.dtype) != (aval.shape, aval.dtype):
                raise RuntimeError(
                    f"result {n} of the callback is {array.dtype}{list(array.shape)}, "
                    f"but it was declared as {aval.dtype}{list(aval.shape)}"
                )
            _view(addresses[len(self.operands) + n], aval)[...] = array


# By names that no other process has. The executables that call them keep them alive.
_callbacks: weakref.WeakValueDictionary[bytes, Callback] = weakref.WeakValueDictionary()


def _run(name: bytes, addresses: Any, report: Callable[[int, bytes], None], problem: int) -> None:
    try:
        if name not in _callbacks:
            raise RuntimeError("a saved executable cannot call the callbacks of another process; compile it again")
        _callbacks[name](addresses)
    except BaseException:  # noqa: BLE001 (nothing may pass through the C frames, not even KeyboardInterrupt)
        report(problem, f"a callback failed:\n{traceback.format_exc()}".encode(errors="replace"))


_handler = Handler(_run)


def _emit(
    ctx: mlir.LoweringRuleContext,
    function: Callable[..., Sequence[Any]],
    token: Value | None,
    operands: Sequence[Value],
    operand_avals: Sequence[core.ShapedArray],
    result_avals: Sequence[core.ShapedArray],
    *,
    has_side_effect: bool,
    partitioned: bool = False,
    **_placement: Any,
) -> tuple[Sequence[Value], Value | None, Callback]:
    """Takes the place of JAX's `emit_python_callback`."""
    module = ctx.module_context
    is_manual = isinstance(module.axis_context, sharding_impls.SPMDAxisContext)
    if partitioned and not is_manual and getattr(module.axis_context, "num_devices", 1) > 1:
        raise NotImplementedError("Tessera runs a callback on each shard only inside shard_map")
    name = uuid.uuid4().hex
    entry = _callbacks[name.encode()] = Callback(function, operand_avals, result_avals)
    module.add_host_callback(entry)

    tokens = [token] if token else []
    settings = {"name": name, "runs": "on each device" if is_manual else "once"}
    call = stablehlo.CustomCallOp(
        [value.type for value in tokens] + [mlir.aval_to_ir_type(module, aval) for aval in result_avals],
        [*tokens, *operands],
        call_target_name=TARGET,
        has_side_effect=ir.BoolAttr.get(has_side_effect),
        api_version=mlir.i32_attr(TYPED_ATTRIBUTES),
        backend_config=ir.DictAttr.get({key: ir.StringAttr.get(value) for key, value in settings.items()}),
    )
    results = list(call.results)
    return results[len(tokens) :], results[0] if token else None, entry


def register(platform: str, library: Path) -> None:
    ctypes.CDLL(str(library)).tessera_set_python_handler(_handler)
    emit_for_others = callback.emit_python_callback

    def emit(ctx: mlir.LoweringRuleContext, *arguments: Any, **options: Any) -> Any:
        is_ours = tuple(ctx.module_context.platforms) == (platform,)
        return _emit(ctx, *arguments, **options) if is_ours else emit_for_others(ctx, *arguments, **options)

    callback.emit_python_callback = emit
