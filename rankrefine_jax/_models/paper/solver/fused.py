"""The first guess, the first sweep and its step as one loop over the queries, for a small `k`.

The comparisons are unrolled, so each reference is read once and nothing is stored.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rankrefine_jax._models.paper.solver import series, start, tally
from rankrefine_jax._models.paper.solver.series import Folded
from rankrefine_jax._numerics import fusion
from rankrefine_jax._numerics.blocks import Block
from rankrefine_jax._numerics.shapes import ComparisonArrays

# A reference's offset from the query's mean, and its weight if there are weights.
Column = tuple[Array, Array | None]


def first_step(folded: Folded, block: Block, comparisons: ComparisonArrays) -> tuple[Array, Array]:
    """The same as `sweeps.first_step`, for a block of the `comparisons`."""
    dtype, k = folded.mean.dtype, comparisons.outcomes.shape[-1]
    totals, flags = tally.of_few(block, comparisons, dtype)

    @jax.jit
    def masked(flag: Array, ref_value: Array, weight: Array | None) -> Column:
        def if_used(x: Array) -> Array:
            return jnp.where(flags & flag > 0, x, 0)

        offset = if_used(ref_value.astype(dtype) - folded.mean)
        return offset, None if weight is None else if_used(weight.astype(dtype))

    def moments(column: Column) -> list[Array]:
        offset, weight = column
        weighted = offset if weight is None else weight * offset
        return [weighted, weighted * offset]

    given = comparisons.ref_values, comparisons.weights
    columns = [masked(np.uint32(1 << j), *block.column(given, j)) for j in range(k)]
    centre, square = (x / totals.weight for x in fusion.unrolled_sums(moments, columns))
    centre = fusion.inline(centre)
    guess = start.guess(folded, totals, centre, square - centre * centre)

    rate = fusion.inline(0.5 / folded.temperature)
    half_move, weight = (guess - folded.mean) * rate, totals.weight
    sums = fusion.unrolled_sums(lambda c: series.terms(half_move - c[0] * rate, c[1]), columns)
    if comparisons.weights is None:
        # Each unused comparison has counted as one at offset 0, which is cheaper than masking it.
        extra, weight = k - weight, jnp.asarray(k, dtype)
        sums = [x - extra * each for x, each in zip(sums, series.terms(half_move), strict=True)]
    rounding = weight * (1 + jnp.abs(half_move))
    return series.step(folded, totals, guess, sums, rounding), totals.n_used
