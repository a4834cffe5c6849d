"""Registers Tessera with JAX, as the platform `tessera`."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
from jax._src import compilation_cache, xla_bridge
from jax._src.interpreters import mlir

from . import callbacks, lowerings

PLATFORM = "tessera"
LIBRARY = Path(__file__).with_name("libtessera-pjrt.so")


def initialize() -> None:
    """JAX calls this when it first needs a device."""
    xla_bridge.register_plugin(PLATFORM, library_path=str(LIBRARY), options=_client_options)
    mlir._platforms_with_donation.append(PLATFORM)
    callbacks.register(PLATFORM, LIBRARY)
    lowerings.register(PLATFORM)
    _allow_cache()


def _client_options() -> dict[str, int]:
    """JAX adds those of `jax_pjrt_client_create_options`."""
    return {"host_devices": max(jax.config.values["jax_num_cpu_devices"], 1)}


def _allow_cache() -> None:
    """JAX's persistent cache serves only the platforms in a list of its own, so it is asked about the CPU."""
    is_cache_used = compilation_cache.is_cache_used
    cpu: Any = SimpleNamespace(platform="cpu")
    compilation_cache.is_cache_used = lambda backend: is_cache_used(cpu if backend.platform == PLATFORM else backend)
