"""Take a batch through the solvers, block by block: the cheap ones first, `newton` for the rest."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._arrays import blocks, inputs
from rankrefine_jax._arrays.blocks import Block
from rankrefine_jax._arrays.inputs import Comparisons
from rankrefine_jax._arrays.likelihood import Link
from rankrefine_jax._arrays.paper import density
from rankrefine_jax._arrays.paper.density import Query
from rankrefine_jax._arrays.paper.solver import newton, sweeps, table
from rankrefine_jax._arrays.paper.solver.newton import Solution

# Below this many queries, the cheap solvers cannot repay their compilation.
LEAST_FOR_SWEEPS = 2048
# Comparisons in a block: enough for XLA to share a sweep among threads, and still in cache.
SWEEP_ELEMENTS = 2**19
# `newton` runs a block for as long as its slowest query needs, so its blocks are small.
_NEWTON_ELEMENTS = 2**12


def solve(query: Query, comparisons: Comparisons, link: Link) -> Solution:
    """The solution for every query. Not differentiable: see `implicit`."""
    dtype = inputs.working_dtype(inputs.float_dtype(query, comparisons))
    batch, k = comparisons.batch, comparisons.outcomes.shape[-1]
    newton_size = max(8, _NEWTON_ELEMENTS // max(k, 16))

    def by_newton(block: Block) -> Solution:
        rows = block.of_queries(query), block.of_comparisons(comparisons)
        return newton.solve(*rows, link, dtype)

    if link != "logistic" or k == 0 or math.prod(batch) < LEAST_FOR_SWEEPS:
        return blocks.map_blocks(by_newton, batch, newton_size)

    def finish(index: Array, guess: Array) -> Solution:
        take = functools.partial(blocks.take_rows, batch=batch, index=index)
        queries = jax.tree.map(lambda x: take(x[..., None])[:, 0], query)
        return newton.solve(queries, jax.tree.map(take, comparisons), link, dtype, guess)

    shared = _shared_table(query, comparisons, dtype)

    def by_stages(block: Block) -> Solution:
        draft = _draft(block, query, comparisons, shared, dtype)

        def waiting(solution: Solution) -> Array:
            return jnp.isnan(solution.std) & (solution.status == 0)

        def finish_some(solution: Solution) -> Solution:
            # With too few waiting to fill the buffer, repeat the first.
            chosen, rows = lax.top_k(
                waiting(solution).astype(jnp.float32), min(newton_size, block.size)
            )
            rows = jnp.where(chosen > 0, rows, lax.optimization_barrier(rows)[0])
            found = finish(block.start + rows, solution.value[rows])
            found = found._replace(iterations=found.iterations + solution.iterations[rows])
            return jax.tree.map(lambda old, new: old.at[rows].set(new), solution, found)

        # Adding zeros gives each field the devices of all the inputs, as `shard_map` requires.
        draft = jax.tree.map(lambda x: x + jnp.zeros_like(draft.std, x.dtype), draft)
        return lax.while_loop(lambda solution: waiting(solution).max(), finish_some, draft)

    return blocks.map_blocks(by_stages, batch, max(newton_size, SWEEP_ELEMENTS // max(k, 16)))


def _shared_table(query: Query, comparisons: Comparisons, dtype: np.dtype) -> table.Table | None:
    """A table, if the shapes say that all queries can share one. In float64 it is too coarse."""
    shared = math.prod(comparisons.ref_values.shape[:-1]) == 1 and query.temperature.size == 1
    small = comparisons.outcomes.shape[-1] <= 2048
    if not (shared and small and comparisons.weights is None and dtype == np.float32):
        return None
    ref_values = comparisons.ref_values.astype(dtype).reshape(-1)
    return table.build(ref_values, query.temperature.astype(dtype).reshape(()))


def _draft(
    block: Block,
    query: Query,
    comparisons: Comparisons,
    shared: table.Table | None,
    dtype: np.dtype,
) -> Solution:
    """A block's solution by the cheap solvers, with NaN for the std where they are not certain."""
    query, valid = density.mask_query(block.of_queries(query), dtype)
    prior, temperature = density.fold_prior(query), query.temperature
    constant = functools.partial(jnp.full, block.size, dtype=jnp.int32)

    def by_sweeps() -> Solution:
        value, std, count = sweeps.attempt(prior, temperature, block.of_comparisons(comparisons))
        return Solution(value, std, constant(0), count, constant(sweeps.SWEEPS[dtype.itemsize]))

    if shared is None:
        draft = by_sweeps()
    else:
        outcomes = block.of_comparisons(comparisons.outcomes)
        value, std, applies = table.attempt(shared, prior, temperature, outcomes)
        zero = jnp.zeros_like(std, jnp.int32)
        looked_up = Solution(value, std, zero, zero + outcomes.shape[-1], zero + 1)
        choose = functools.partial(jnp.where, applies)
        draft = lax.cond(
            applies.all(), lambda: looked_up, lambda: jax.tree.map(choose, looked_up, by_sweeps())
        )
    return draft._replace(std=jnp.where(valid, draft.std, jnp.nan))
