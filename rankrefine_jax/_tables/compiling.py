"""A small job spends its time compiling, so it is compiled in haste."""

import functools
from collections.abc import Callable
from typing import Any

import jax

_HASTE: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):
    # This halves the time to compile, and can double the time to run. Later versions lack it.
    _HASTE["xla_cpu_use_fusion_emitters"] = False


@functools.cache
def in_haste(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit(function)`. JAX takes compiler options only outside any other transformation."""
    return jax.jit(function, compiler_options=_HASTE)
