"""A sweep and its step, with the guess before the first, as one loop over the queries.

The `k` comparisons are few and unrolled, so each reference is read once and no term is stored.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._models.paper.solver import series, start, tally
from rankrefine_jax._models.paper.solver.series import Folded
from rankrefine_jax._models.paper.solver.tally import Totals
from rankrefine_jax._numerics import fusion
from rankrefine_jax._numerics.blocks import Block
from rankrefine_jax._numerics.shapes import ComparisonArrays

# A reference's offset from the query's mean, and its weight if there are weights.
Column = tuple[Array, Array | None]
_WORTH_A_SWEEP = 1 / 8  # the share of a block that costs as much to gather as all of it to sweep


def first_steps(
    folded: Folded, block: Block, comparisons: ComparisonArrays
) -> tuple[Array, Array, Array]:
    """`sweeps.first_step` for a block, and further steps while many ask for one. Counts those."""
    totals, flags = tally.of_few(block, comparisons, folded.mean.dtype)

    def is_wanted(carry: tuple[Array, Array, Array]) -> Array:
        state, _, turn = carry
        are_many = fusion.count(series.goes_on(state)) > int(_WORTH_A_SWEEP * block.size)
        return are_many & (turn < series.MOST_STEPS)

    def again(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        state, steps, turn = carry
        # Without the barrier, XLA would move parts of the step out of the loop, and store them.
        prior, tallied, *given, _ = lax.optimization_barrier(
            (folded, totals, comparisons, flags, turn)
        )
        new = _step(prior, tallied, _columns(prior, block, *given), state.real)
        goes_on = series.goes_on(state)
        return jnp.where(goes_on, new, state), steps + goes_on.astype(steps.dtype), turn + 1

    columns = _columns(folded, block, comparisons, flags)
    state = _step(folded, totals, columns, _guess(folded, totals, columns))
    first = state, jnp.ones_like(totals.n_used), jnp.int32(1)
    state, steps, _ = lax.while_loop(is_wanted, again, first)
    return state, totals.n_used, steps


def next_step(folded: Folded, columns: ComparisonArrays, point: Array) -> Array:
    """For gathered queries. It rounds as the block's steps do, so no query affects another."""
    folded = jax.tree.map(fusion.stored, folded)  # Or its arithmetic is merged with the step's.
    block = Block(point.shape, 0, len(point))
    totals, flags = tally.of_few(block, columns, point.dtype)
    return _step(folded, totals, _columns(folded, block, columns, flags), point)


def _columns(
    folded: Folded, block: Block, comparisons: ComparisonArrays, flags: Array
) -> list[Column]:
    dtype, k = folded.mean.dtype, comparisons.outcomes.shape[-1]

    @jax.jit
    def masked(flag: Array, ref_value: Array, weight: Array | None) -> Column:
        def if_used(x: Array) -> Array:
            return jnp.where(flags & flag > 0, x, 0)

        offset = if_used(ref_value.astype(dtype) - folded.mean)
        return offset, None if weight is None else if_used(weight.astype(dtype))

    given = comparisons.ref_values, comparisons.weights
    return [masked(np.uint32(1 << j), *block.column(given, j)) for j in range(k)]


def _guess(folded: Folded, totals: Totals, columns: list[Column]) -> Array:
    def moments(column: Column) -> list[Array]:
        offset, weight = column
        weighted = offset if weight is None else weight * offset
        return [weighted, weighted * offset]

    centre, square = (x / totals.weight for x in fusion.unrolled_sums(moments, columns))
    centre = fusion.inline(centre)
    return start.guess(folded, totals, centre, square - centre * centre)


def _step(folded: Folded, totals: Totals, columns: list[Column], point: Array) -> Array:
    rate = fusion.inline(0.5 / folded.temperature)
    half_move, weight = (point - folded.mean) * rate, totals.weight
    sums = fusion.unrolled_sums(lambda c: series.terms(half_move - c[0] * rate, c[1]), columns)
    if columns[0][1] is None:
        # Each unused comparison has counted as one at offset 0, which is cheaper than masking it.
        extra, weight = len(columns) - weight, jnp.asarray(len(columns), point.dtype)
        sums = [x - extra * each for x, each in zip(sums, series.terms(half_move), strict=True)]
    return series.step(folded, totals, point, sums, weight * (1 + jnp.abs(half_move)))
