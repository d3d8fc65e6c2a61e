"""Most jobs spend more time compiling than running, so XLA is told to optimise them less."""

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from rankrefine_jax._numerics import traces

# A study takes five to ten, each with some 20 MB and 100 of the 65,530 memory maps of a process.
_MOST_PROGRAMS = 64
_QUICK_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 4,
    # It would store a dozen arrays as long as the answers, for the whole loop.
    "xla_disable_hlo_passes": "while-loop-invariant-code-motion",
}
if jax.__version_info__ < (0, 11):
    # This halves the time to compile, and costs little time to run. Later versions lack it.
    _QUICK_OPTIONS["xla_cpu_use_fusion_emitters"] = False
if jax.__version_info__[:2] == (0, 10):
    # This library is slow at the models' many sums over two or three terms.
    _QUICK_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = ""


def quick_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` with fewer optimisations. JAX allows that only outside other transformations."""
    return lambda *arguments: _jitted(function, *_signature(arguments))(*arguments)


def _signature(arguments: Any) -> tuple[Any, ...]:
    leaves, structure = jax.tree.flatten(arguments)
    return structure, *map(np.shape, leaves)


@functools.lru_cache(_MOST_PROGRAMS)
def _jitted(function: Callable[..., Any], *signature: Any) -> jax.stages.Wrapped:
    """A `jit` keeps all that it compiled, so each signature gets one that can be dropped."""
    return jax.jit(traces.remembered(function), compiler_options=_accepted(*_QUICK_OPTIONS.items()))


@functools.cache
def _accepted(*options: tuple[str, Any]) -> dict[str, Any]:
    """Those that this XLA takes. Options come and go, and it refuses a program over any one."""
    try:
        jax.jit(lambda: 0).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return dict(x for x in options if len(options) > 1 and _accepted(x))
    return dict(options)


class Ahead(ThreadPoolExecutor):
    """Compiles on other threads while this one traces the next function."""

    def __init__(self) -> None:
        super().__init__(max_workers=3)

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        """It waits for the threads, but not after Ctrl-C or an error."""
        self.shutdown(wait=kind is None, cancel_futures=kind is not None)

    def compile(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any, Future]:
        """The shapes of `quick_jit(function)(*arguments)`, and the compiled function to come."""
        lowered = _jitted(function, *_signature(arguments)).lower(*arguments)
        return shapes_of(lowered.out_info), self.submit(lowered.compile)


def shapes_of(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), tree)
