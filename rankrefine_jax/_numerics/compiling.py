"""Most jobs spend more time compiling than running, so XLA is told to optimise them less."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

_HASTE: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):
    # This halves the time to compile, and costs little time to run. Later versions lack it.
    _HASTE["xla_cpu_use_fusion_emitters"] = False
if jax.__version_info__[:2] == (0, 10):
    # This library is slow at the models' many sums over two or three terms.
    _HASTE["xla_cpu_experimental_ynn_fusion_type"] = ""


@functools.cache
def in_haste(function: Callable[..., Any]) -> jax.stages.Wrapped:
    """`jax.jit` with fewer optimisations. JAX allows that only outside other transformations."""
    return jax.jit(function, compiler_options=_HASTE)


def run_in_haste(
    function: Callable[[Any], Any], argument: Any, meanwhile: Callable[[Any], None]
) -> Any:
    """`in_haste(function)(argument)`, compiled on another thread.

    `meanwhile` is called with zeros shaped like the result, so that it can compile the next step.
    """
    lowered = in_haste(function).lower(argument)
    with ThreadPoolExecutor(1) as pool:
        compiled = pool.submit(lowered.compile)
        meanwhile(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), lowered.out_info))
        return compiled.result()(argument)
