"""A closed-form start and sweeps over the comparisons, for any `k`."""

import jax.numpy as jnp
from jax import Array

from rankrefine_jax._models.paper.solver import series, start, tally
from rankrefine_jax._models.paper.solver.series import Folded
from rankrefine_jax._models.paper.solver.tally import Totals
from rankrefine_jax._numerics import fusion
from rankrefine_jax._numerics.shapes import ComparisonArrays

# How far from a query, in its std plus its temperature, a reference can pull the first guess.
_REACH = 64


def first_step(folded: Folded, columns: ComparisonArrays) -> tuple[Array, Array]:
    """Guess each mode and take a `series.step` from there. Also count the comparisons."""
    is_used, outcome, weight, unit = _scaled(columns, folded)
    offset = jnp.where(is_used, columns.ref_values.astype(unit.dtype) - folded.mean[:, None], 0)
    is_sound = (outcome >= 0) & (outcome <= 1) & (weight >= 0) & jnp.isfinite(offset)
    reach = _REACH * (folded.std + folded.temperature)
    offset = jnp.clip(offset * (1 / reach)[:, None], -1, 1)
    counted = [x.astype(unit.dtype) for x in (is_used, ~is_sound)]
    weighted = [weight, weight * outcome, weight * offset, weight * offset * offset]
    count, faults, total, wins, first, second = fusion.bounded_sums(counted + weighted)

    totals = Totals(
        count.astype(jnp.int32), unit * total, jnp.where(faults > 0, jnp.nan, unit * wins)
    )
    centre = fusion.inline(reach * first / total)
    guess = start.guess(folded, totals, centre, reach * reach * second / total - centre * centre)
    return next_step(folded, columns, guess, totals), totals.n_used


def next_step(
    folded: Folded, columns: ComparisonArrays, point: Array, totals: Totals | None = None
) -> Array:
    """Sweep over comparisons that are known to be valid, and take a `series.step` from `point`."""
    is_used, outcome, weight, unit = _scaled(columns, folded)
    gap = jnp.where(is_used, point[:, None] - columns.ref_values.astype(unit.dtype), 0)
    terms = series.terms(gap * (0.5 / folded.temperature)[:, None], weight)
    if totals is None:
        count, *sums = fusion.bounded_sums([jnp.sign(weight), weight, weight * outcome, *terms])
        totals, sums = Totals(count, unit * sums[0], unit * sums[1]), sums[2:]
    else:
        sums = fusion.bounded_sums(terms)
    rounding = unit * totals.n_used.astype(unit.dtype) * fusion.rounding(gap.shape[-1])
    return series.step(folded, totals, point, [unit * x for x in sums], rounding)


def _scaled(columns: ComparisonArrays, folded: Folded) -> tuple[Array, Array, Array, Array]:
    """`tally.used`, with the weights as multiples of a query's largest; and that unit."""
    is_used, outcome, weight = tally.used(columns, folded.mean.dtype)
    if columns.weights is None:
        return is_used, outcome, weight, jnp.ones((), weight.dtype)
    unit = jnp.abs(weight).max(axis=-1)
    return is_used, outcome, weight * (1 / unit)[:, None], unit
