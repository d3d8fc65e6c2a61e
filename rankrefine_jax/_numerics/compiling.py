"""A small job spends its time compiling, so it is compiled in haste."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

_HASTE: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):
    # This halves the time to compile, and can double the time to run. Later versions lack it.
    _HASTE["xla_cpu_use_fusion_emitters"] = False


@functools.cache
def in_haste(function: Callable[..., Any]) -> jax.stages.Wrapped:
    """`jax.jit(function)`. JAX takes compiler options only outside any other transformation."""
    return jax.jit(function, compiler_options=_HASTE)


def run_in_haste(
    function: Callable[[Any], Any], argument: Any, meanwhile: Callable[[Any], None]
) -> Any:
    """`function(argument)`. While it compiles, `meanwhile` gets zeros shaped like its result."""
    lowered = in_haste(function).lower(argument)
    with ThreadPoolExecutor(1) as pool:
        compiled = pool.submit(lowered.compile)
        meanwhile(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), lowered.out_info))
        return compiled.result()(argument)
