"""Call NumPy code on JAX's arrays, under a transformation too."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Result = TypeVar("Result")


def is_traced(tree: Any) -> bool:
    """Whether a transformation is at work, on these arrays or around them."""
    leaves = [*jax.tree.leaves(tree), jax.device_put(np.int32(0))]
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def on_host(function: Callable[..., Result], dtype: np.dtype, *arguments: Any) -> Result:
    """`function(*arguments)` in float64, with its floats cast to `dtype`. It has no derivative.

    If any argument is traced, the result's shapes must depend only on the arguments' shapes.
    """

    def call(arguments: Any) -> Result:
        result = function(*jax.tree.map(lambda x: _typed(x, np.dtype(float)), arguments))
        return jax.tree.map(lambda x: _typed(x, dtype), result)

    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
        return call(arguments)
    arguments = jax.tree.map(jnp.asarray, arguments)
    blanks = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), arguments)
    types = call(blanks)

    # Doubles cross as pairs of words, since the callback's thread may not know of `enable_x64`.
    def as_words(x: Any) -> Any:
        return x.reshape(-1).view(np.uint32) if x.dtype == np.float64 else x

    def restored(x: Any, like: np.ndarray) -> Any:
        return x.view(like.dtype).reshape(like.shape) if like.dtype == np.float64 else x

    def callback(words: Any) -> Any:
        given = jax.tree.map(restored, jax.tree.map(np.array, words), blanks)
        return jax.tree.map(as_words, call(given))

    words = jax.tree.map(as_words, lax.stop_gradient(arguments))
    found = jax.pure_callback(
        callback, jax.tree.map(as_words, types), words, vmap_method="sequential"
    )
    return jax.tree.map(restored, found, types)


def _typed(value: Any, dtype: np.dtype) -> np.ndarray:
    array = np.asarray(value)
    kinds: dict[str, Any] = {"b": bool, "i": np.int32, "u": np.int32}
    return array.astype(kinds.get(array.dtype.kind, dtype), copy=False)
