"""Map a function of one query over a batch, a cache-sized block at a time.

One `vmap` over the whole batch would stream every intermediate through main memory, and would run
each loop for as long as the slowest query of all needs.
"""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._numerics.fusion import NO_WRAPPING
from rankrefine_jax._numerics.shapes import Shape

Result = TypeVar("Result")

BLOCK_ELEMENTS = 2**14
# XLA does not vectorise a loop that its threads cannot share evenly. So a block of at least
# `_LEAST_ALIGNED` queries is a multiple of every usual thread count up to the number of cores.
_ALIGNMENT = math.gcd(96, math.lcm(*range(1, (os.cpu_count() or 1) + 1)))
_LEAST_ALIGNED = 1536
_NO_NEGATIVE_INDICES: dict[str, Any] = {"allow_negative_indices": False}


class Block(NamedTuple):
    """`size` consecutive queries of the flattened batch."""

    batch: Shape
    start: Array | int
    size: int

    def of_queries(self, tree: Any) -> Any:
        """The block's part, `(size,)`, of each array that broadcasts to `batch`."""
        return jax.tree.map(lambda array: self._rows(array[..., None])[:, 0], tree)

    def of_comparisons(self, tree: Any) -> Any:
        """The block's part, `(size, k)`, of each array that broadcasts to `(*batch, k)`."""
        return jax.tree.map(self._rows, tree)

    def column(self, tree: Any, index: int) -> Any:
        """One column of `of_comparisons(tree)`, cut out directly so that no block is copied."""

        def cut(array: Array) -> Array:
            if array.shape[:-1] != self.batch:
                return self._rows(array[..., index : index + 1])[:, 0]
            flat = array.reshape(-1, array.shape[-1])
            return lax.dynamic_slice(flat, corner, (self.size, 1), **_NO_NEGATIVE_INDICES).reshape(
                -1
            )

        corner = jnp.int32(self.start), np.int32(index)
        return jax.tree.map(cut, tree)

    def widened(self, array: Array, width: int) -> Array:
        """The block's part of an array of shape `(*batch, k)`, with zeros up to `width` columns."""
        # XLA vectorises this only if the padding comes before the slicing. The zero is computed
        # from `start`: with a constant, XLA would pad the whole batch once and store the copy.
        flat, zero = array.reshape(-1, array.shape[-1]), jnp.minimum(self.start, 0)
        edges = (0, 0, 0), (0, width - flat.shape[-1], 0)
        return self._rows(lax.pad(flat, zero.astype(flat.dtype), edges))

    def _rows(self, array: Array) -> Array:
        rows, k = math.prod(array.shape[:-1]), array.shape[-1]
        if self.size == 0:
            return jnp.zeros((0, k), array.dtype)
        if rows == math.prod(self.batch):
            flat = array.reshape(rows, k)
            return lax.dynamic_slice_in_dim(flat, self.start, self.size, **_NO_NEGATIVE_INDICES)
        return _take_rows(array, self.batch, self.start + jnp.arange(self.size, dtype=jnp.int32))


def take(per_query: Any, per_comparison: Any, batch: Shape, index: Array) -> tuple[Any, Any]:
    """`Block.of_queries` and `Block.of_comparisons`, for any rows of the flattened batch."""
    queries = jax.tree.map(lambda x: _take_rows(x[..., None], batch, index)[:, 0], per_query)
    return queries, jax.tree.map(lambda x: _take_rows(x, batch, index), per_comparison)


def _take_rows(array: Array, batch: Shape, index: Array) -> Array:
    """Rows of `array` as if it were broadcast to `(*batch, k)` and flattened to two axes."""
    rows, k = math.prod(array.shape[:-1]), array.shape[-1]
    if rows == 1:
        return jnp.broadcast_to(array.reshape(k), (len(index), k))
    if rows != math.prod(batch):
        own_batch = (1,) * (len(batch) + 1 - array.ndim) + array.shape[:-1]
        index = jnp.ravel_multi_index(jnp.unravel_index(index, batch), own_batch, mode="clip")
    return array.reshape(rows, k).at[index].get(mode="clip", **NO_WRAPPING)


def total_queries(batch: Shape) -> int:
    """The batch's size over all devices, so that `shard_map` never changes which solver runs."""
    mesh = jax.sharding.get_abstract_mesh()
    return math.prod(batch) * math.prod(mesh.shape[axis] for axis in mesh.manual_axes)


def map_queries(
    function: Callable[[Any, Any], Result],
    batch: Shape,
    per_query: Any,
    per_comparison: Any,
    *,
    block: int | None = None,
) -> Result:
    """Call `function(per_query, per_comparison)` for each query, and stack the results to `batch`.

    Args:
        function: takes the two pytrees for one query, with leaves of shape `()` and `(k,)`.
        batch: the shape of the batch, which may be empty or have no axes.
        per_query: a pytree of arrays that broadcast to `batch`.
        per_comparison: a pytree of arrays with one more axis, last. One that all queries share is
            never copied for each.
        block: about how many queries to take at once; by default, as many as suit their `k`.
    """
    if block is None:
        k = max((leaf.shape[-1] for leaf in jax.tree.leaves(per_comparison)), default=1)
        block = BLOCK_ELEMENTS // max(1, k)

    def run(rows: Block) -> Result:
        arguments = rows.of_queries(per_query), rows.of_comparisons(per_comparison)
        return jax.vmap(function, axis_size=rows.size)(*arguments)

    return map_blocks(run, batch, block)


def map_blocks(function: Callable[[Block], Result], batch: Shape, largest: int) -> Result:
    """Cover `batch` with equal blocks of up to about `largest` queries, and join their results."""
    total = math.prod(batch)
    size = _block_size(total, largest)
    blocks = math.ceil(total / size) if total else 1
    run_block = jax.jit(lambda start: function(Block(batch, start, size)))  # Traced only once.

    def store(number: Array, results: Result) -> Result:
        # The last block steps back to end with the batch, so that all blocks have one shape.
        start = jnp.minimum(number * size, total - size).astype(jnp.int32)
        write = functools.partial(
            lax.dynamic_update_slice_in_dim, start_index=start, axis=0, **_NO_NEGATIVE_INDICES
        )
        return jax.tree.map(write, results, run_block(start))

    if blocks == 1:
        flat = function(Block(batch, 0, size))
    else:
        # This call is compiled away. It gives the results' types, which under `shard_map` also say
        # over which devices they vary, as `eval_shape` would not.
        types = run_block(jnp.int32(0))
        empty = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(total, *x.shape[1:])), types)
        flat = lax.fori_loop(0, blocks, store, empty)
    chex.assert_tree_shape_prefix(flat, (total,))
    return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), flat)


def _block_size(total: int, largest: int) -> int:
    blocks = max(1, math.ceil(total / max(1, largest)))
    size = math.ceil(total / blocks)
    if size < _LEAST_ALIGNED or size % _ALIGNMENT == 0:
        return size
    return _ALIGNMENT * math.ceil(total / max(2, blocks) / _ALIGNMENT)
