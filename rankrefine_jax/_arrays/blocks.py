"""Map a function of one query over a batch, a cache-sized block at a time.

One `vmap` over the whole batch would stream every intermediate through main memory, and would run
each loop for as long as the slowest query of all needs.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from rankrefine_jax._arrays.inputs import Shape

Result = TypeVar("Result")

_BLOCK_ELEMENTS = 2**14


def map_queries(
    function: Callable[[Any, Any], Result],
    batch: Shape,
    per_query: Any,
    per_comparison: Any,
    *,
    width: int | None = None,
) -> Result:
    """Call `function(per_query, per_comparison)` for each query, and stack the results to `batch`.

    Args:
        function: takes the two pytrees for one query, with leaves of shape `()` and `(k,)`.
        batch: the shape of the batch, which may be empty or have no axes.
        per_query: a pytree of arrays that broadcast to `batch`.
        per_comparison: a pytree of arrays with one more axis, last. One that all queries share is
            never copied for each.
        width: the elements in one query's largest intermediate, which sets the block's size; by
            default the longest last axis in `per_comparison`.
    """
    total = math.prod(batch)
    if width is None:
        width = max((leaf.shape[-1] for leaf in jax.tree.leaves(per_comparison)), default=1)
    blocks = max(1, math.ceil(total / max(1, _BLOCK_ELEMENTS // max(1, width))))
    size = math.ceil(total / blocks)

    def run_block(start: Array | int) -> Result:
        scalars = jax.tree.map(lambda x: _take(x[..., None], batch, start, size)[:, 0], per_query)
        rows = jax.tree.map(lambda x: _take(x, batch, start, size), per_comparison)
        return jax.vmap(function, axis_size=size)(scalars, rows)

    def join(stacked: Array) -> Array:
        # The last block steps back to end with the batch, so that all blocks have one shape.
        head = stacked[:-1].reshape((blocks - 1) * size, *stacked.shape[2:])
        return jnp.concatenate([head, stacked[-1, blocks * size - total :]])

    if blocks == 1:
        flat = run_block(0)
    else:
        starts = jnp.minimum(jnp.arange(blocks) * size, total - size)
        flat = jax.tree.map(join, lax.map(run_block, starts))
    return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), flat)


def _take(array: Array, batch: Shape, start: Array | int, size: int) -> Array:
    """`size` rows, from `start`, of `array` as if broadcast to `(*batch, k)` and flattened."""
    rows, k = math.prod(array.shape[:-1]), array.shape[-1]
    if size == 0:
        return jnp.zeros((0, k), array.dtype)
    if rows == 1:
        return jnp.broadcast_to(array.reshape(k), (size, k))
    if rows == math.prod(batch):
        return lax.dynamic_slice_in_dim(array.reshape(rows, k), start, size)
    own_batch = (1,) * (len(batch) + 1 - array.ndim) + array.shape[:-1]
    position = jnp.unravel_index(start + jnp.arange(size), batch)
    own_rows = jnp.ravel_multi_index(position, own_batch, mode="clip")
    return array.reshape(rows, k)[own_rows]
