"""The sums over comparisons that the mode's derivatives need, exact far into the tails."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from rankrefine_jax._models.paper.solver import batches
from rankrefine_jax._numerics import blocks, fusion, likelihood, shapes
from rankrefine_jax._numerics.likelihood import Link
from rankrefine_jax._numerics.shapes import ComparisonArrays

# Of a gap, an outcome and whether they are used; two real terms are the parts of a complex one.
# An unused comparison comes as a tie at no gap, where only the curvature itself is not 0.
Term = Callable[[Array, Array, Array], Array]


def at(
    value: Array, temperature: Array, comparisons: ComparisonArrays, link: Link
) -> tuple[Array, ...]:
    """`S`, its rate as all gaps stretch, the rates of `C` as they shift and stretch, and `C`.

    They come from three separate passes, so that the compiler drops those that a loss has no use
    for: one that ignores the refined std needs the first at most. A NaN `value` gives zeros.
    """

    def of_gradient(gap: Array, outcome: Array, _is_used: Array) -> Array:
        plateau, remainder = likelihood.gradient_parts(gap, outcome, link)
        return fusion.pack(plateau + remainder, -curvature(gap, outcome) * gap)

    def of_curvature_rate(gap: Array, outcome: Array, _is_used: Array) -> Array:
        _, rate = jax.jvp(lambda x: curvature(x, outcome), (gap,), (jnp.ones_like(gap),))
        return fusion.pack(rate, rate * gap)

    def of_curvature(gap: Array, outcome: Array, is_used: Array) -> Array:
        return jnp.where(is_used, curvature(gap, outcome), 0)

    def curvature(gap: Array, outcome: Array) -> Array:
        return likelihood.curvature(gap, outcome, link)

    is_unrolled = link == "logistic" and batches.is_unrolled(comparisons)
    gradients, rates, total = (
        _total(term, value, temperature, comparisons, is_unrolled)
        for term in (of_gradient, of_curvature_rate, of_curvature)
    )
    return gradients.real, gradients.imag, rates.real, rates.imag, total


def _total(
    term: Term, value: Array, temperature: Array, comparisons: ComparisonArrays, is_unrolled: bool
) -> Array:
    dtype, k = value.dtype, comparisons.outcomes.shape[-1]

    def weighted(point: Array, rate: Array, column: ComparisonArrays) -> Array:
        if column.weights is not None:
            column = ComparisonArrays(*shapes.mask(column, dtype)[0])
        offset, outcome = point - column.ref_values.astype(dtype), column.outcomes.astype(dtype)
        is_used = jnp.isfinite(offset * rate + outcome)
        gap = jnp.where(is_used, offset, 0) * rate
        each = term(gap, jnp.where(is_used, outcome, 0.5), is_used)
        return each if column.weights is None else each * column.weights.astype(each.dtype)

    def run(block: blocks.Block) -> Array:
        point, own_temperature = block.of_queries((value, temperature))
        rate = fusion.inline(1 / own_temperature)
        if not is_unrolled:
            each = weighted(point[:, None], rate[:, None], block.of_comparisons(comparisons))
            if jnp.iscomplexobj(each):
                return fusion.pack(each.real.sum(axis=-1), each.imag.sum(axis=-1))
            return each.sum(axis=-1)
        columns = (block.column(comparisons, j) for j in range(k))
        (total,) = fusion.unrolled_sums(lambda column: [weighted(point, rate, column)], columns)
        return fusion.stored(total)

    return blocks.map_blocks(run, comparisons.batch, batches.BLOCK_ELEMENTS // max(k, 32))
