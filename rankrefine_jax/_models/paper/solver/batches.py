"""Take a batch through the solvers, block by block: the cheap ones first, `newton` for the rest."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._models.paper import density
from rankrefine_jax._models.paper.density import Query
from rankrefine_jax._models.paper.solver import fused, newton, series, sweeps, table, tally
from rankrefine_jax._models.paper.solver.newton import Solution
from rankrefine_jax._models.paper.solver.series import Folded
from rankrefine_jax._numerics import blocks, fusion, shapes
from rankrefine_jax._numerics.blocks import Block
from rankrefine_jax._numerics.likelihood import Link
from rankrefine_jax._numerics.shapes import ComparisonArrays
from rankrefine_jax._numerics.stragglers import redo_rows

# The fewest queries for which `sweeps`, and then `fused` and `table`, repay their compilation.
LEAST_FOR_SWEEPS, LEAST_FOR_SHORTCUTS = 512, 4096
# Comparisons in a block: enough to repay waking XLA's threads for each of its loops.
BLOCK_ELEMENTS = 2**22
_RETRY_ELEMENTS = 2**13
# `newton` runs for as long as its slowest query needs, so it takes few at a time.
_NEWTON_ELEMENTS = 2**12


class _Draft(NamedTuple):
    state: Array  # complex: the point, and the std or a flag in its place; see `series.step`
    n_used: Array
    iterations: Array
    status: Array


def is_unrolled(comparisons: ComparisonArrays) -> bool:
    """Whether sums over these comparisons are best unrolled, as `fused` does."""
    is_short = 0 < comparisons.outcomes.shape[-1] <= tally.FEW
    return is_short and blocks.total_queries(comparisons.batch) >= LEAST_FOR_SHORTCUTS


def solve(query: Query, comparisons: ComparisonArrays, link: Link) -> Solution:
    """The solution for every query. Not differentiable: see `implicit`."""
    dtype = shapes.working_dtype(shapes.float_dtype(query, comparisons))
    batch, k = comparisons.batch, comparisons.outcomes.shape[-1]

    def rows_in(elements: int) -> int:
        return max(8, elements >> (max(k, 32) - 1).bit_length())

    def by_newton(block: Block) -> Solution:
        rows = block.of_queries(query), block.of_comparisons(comparisons)
        return newton.solve(*rows, link, dtype)

    if link != "logistic" or k == 0 or blocks.total_queries(batch) < LEAST_FOR_SWEEPS:
        return blocks.map_blocks(by_newton, batch, rows_in(_NEWTON_ELEMENTS))

    shared = _shared_table(query, comparisons, dtype)
    step = (fused if shared is None and is_unrolled(comparisons) else sweeps).next_step

    def by_stages(block: Block) -> Solution:
        def improve(rows: Array, draft: _Draft) -> _Draft:
            taken = blocks.take(query, comparisons, batch, block.start + rows)
            return _next_draft(step, *taken, draft)

        draft = _first_draft(block, _fold(block.of_queries(query), dtype), comparisons, shared)
        draft = redo_rows(improve, draft, _waiting, rows_in(_RETRY_ELEMENTS))
        state, n_used, iterations, status = draft
        return Solution(state.real, state.imag, status, n_used, iterations)

    return blocks.map_blocks(by_stages, batch, rows_in(BLOCK_ELEMENTS))


def _fold(query: Query, dtype: np.dtype) -> Folded:
    """An invalid query gets a NaN mean, so that it falls through to `newton` for its status."""
    query = jax.tree.map(lambda x: x.astype(dtype), query)
    mean, std = density.fold_prior(query)
    return Folded(jnp.where(density.is_valid(query), mean, jnp.nan), std, query.temperature)


def _shared_table(
    query: Query, comparisons: ComparisonArrays, dtype: np.dtype
) -> table.SumTable | None:
    """A table, if the shapes say that all queries can share one, and are enough to repay it."""
    is_shared = math.prod(comparisons.ref_values.shape[:-1]) == 1 and query.temperature.size == 1
    is_repaid = blocks.total_queries(comparisons.batch) >= LEAST_FOR_SHORTCUTS
    is_small = comparisons.outcomes.shape[-1] <= 2048
    if not (is_shared and is_repaid and is_small and comparisons.weights is None):
        return None
    ref_values = comparisons.ref_values.astype(dtype).reshape(-1)
    return table.build(ref_values, query.temperature.astype(dtype).reshape(()))


def _first_draft(
    block: Block, folded: Folded, comparisons: ComparisonArrays, shared: table.SumTable | None
) -> _Draft:
    """One step for every query of the block, by the cheapest solver that applies to it."""
    steps: Array | int = 1
    if shared is not None:
        totals = tally.of_complete(block, comparisons.outcomes, folded.mean.dtype)
        looked_up = table.first_steps(folded, shared, totals, comparisons.outcomes.shape[-1])
        complete = jnp.full_like(looked_up, totals.n_used, jnp.int32)

        def with_sweeps() -> tuple[Array, Array]:
            state, n_used = sweeps.first_step(folded, block.of_comparisons(comparisons))
            choose: Any = functools.partial(jnp.where, jnp.isnan(looked_up.real))
            return choose(state, looked_up), choose(n_used, complete)

        is_needed = fusion.any_of(jnp.isnan(looked_up.real))
        state, n_used = lax.cond(is_needed, with_sweeps, lambda: (looked_up, complete))
    elif is_unrolled(comparisons):
        state, n_used, steps = fused.first_steps(folded, block, comparisons)
    else:
        state, n_used = sweeps.first_step(folded, block.of_comparisons(comparisons))
    zero = jnp.zeros_like(state, jnp.int32)
    return _Draft(state, zero + n_used, zero + steps, zero)


def _next_draft(
    step: Callable[..., Array], query: Query, columns: ComparisonArrays, draft: _Draft
) -> _Draft:
    """Take a few waiting queries, all of one kind, a stage further."""
    point, dtype = draft.state.real, draft.state.real.dtype

    def by_sweep() -> _Draft:
        state = step(_fold(query, dtype), columns, point)
        return draft._replace(state=state, iterations=draft.iterations + 1)

    def by_newton() -> _Draft:
        value, std, status, n_used, steps = newton.solve(query, columns, "logistic", dtype, point)
        found = _Draft(lax.complex(value, std), n_used, draft.iterations + steps, status)
        return fusion.together(found)

    return lax.cond(fusion.any_of(_may_settle(draft)), by_sweep, by_newton)


def _waiting(draft: _Draft) -> tuple[Array, Array]:
    """The queries that another sweep may settle, and all that are unsolved."""
    return _may_settle(draft), ~jnp.isfinite(draft.state.imag) & (draft.status == 0)


def _may_settle(draft: _Draft) -> Array:
    return series.goes_on(draft.state) & (draft.iterations < series.MOST_STEPS)
