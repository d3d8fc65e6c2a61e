"""The methods that the paper measures itself against."""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from rankrefine_jax._models.paper import density, roots
from rankrefine_jax._models.paper.density import Query
from rankrefine_jax._models.paper.rows import map_valid
from rankrefine_jax._numerics import likelihood, shapes
from rankrefine_jax._numerics.likelihood import Link
from rankrefine_jax._numerics.shapes import ComparisonArrays, Masked
from rankrefine_jax._numerics.status import Status


class Estimate(NamedTuple):
    """What a baseline returns; each field has the shape of the batch.

    Attributes:
        value: the estimate.
        std: its standard deviation. Projection has none, and leaves NaN.
        status: `Status` codes.
        count: the comparisons used, those with an outcome and a weight above 0.
    """

    value: Float[Array, "*batch"]
    std: Float[Array, "*batch"]
    status: Int[Array, "*batch"]
    count: Int[Array, "*batch"]  # type: ignore[assignment]


def rank_only(
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    temperature: ArrayLike,
    weights: ArrayLike | None = None,
    link: Link = "logistic",
) -> Estimate:
    """Estimate a query from its comparisons alone, by maximum likelihood.

    The logistic link gives the Bradley-Terry estimate, which solves
    `sum_i sigmoid((value - ref_values_i) / temperature) = sum_i outcomes_i`, and the probit link
    Thurstone's. `std` is `1 / sqrt(I_rank)` there. The arguments are those of `refine`.

    A query that won every comparison has no finite maximum: its value and `std` are infinite, with
    `Status.ABOVE_REFERENCES`. One that lost them all gets `-inf` and `Status.BELOW_REFERENCES`,
    and one that had none gets NaN and `Status.NO_COMPARISONS`.

    >>> rank_only([1.0, 3.0], [[1, 0], [1, 1]], temperature=1.0).value
    Array([ 2., inf], dtype=float32)
    """
    likelihood.check_link(link)
    given = density.operands(0.0, 0.0, ref_values, outcomes, temperature, weights, None)
    return _rank_only(*given, link=link)


def rankrefine(
    prediction: ArrayLike,
    std: ArrayLike,
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    temperature: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
    variance_floor: ArrayLike = 1.0,
) -> Estimate:
    """RankRefine (Wijaya et al., 2025): average the prediction and the rank-only estimate.

        rank_variance = max(1 / I_rank, variance_floor * std^2)
        value = (prediction / std^2 + rank_only / rank_variance) / (1 / std^2 + 1 / rank_variance)

    The published method has a temperature of 1. The default floor, which is our choice, gives the
    comparisons at most half of the weight. With no floor this is `refine` with the comparisons'
    likelihood replaced by its Gaussian approximation. The other arguments are those of `refine`.

    A query that won or lost every comparison has an infinite `rank_variance`, so it keeps its
    prediction and gets the warning of `rank_only`.

    >>> print(f"{rankrefine(6.0, 2.0, [1.0, 3.0], [1, 0]).value:.2f}")
    4.00
    """
    given = density.operands(prediction, std, ref_values, outcomes, temperature, weights, None)
    return _rankrefine(*given, shapes.as_operand("variance_floor", variance_floor))


def projection(
    prediction: ArrayLike,
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    weights: ArrayLike | None = None,
) -> Estimate:
    """Projection (Yan et al., 2024): move the prediction the least that satisfies the answers.

        value = clip(prediction, greatest reference beaten, smallest reference not beaten)

    Where the answers contradict each other, ours is the nearest point among those that violate
    the fewest, and the lower of two equally near. An answer counts `weights * |2 outcomes - 1|`
    times, so a tie constrains nothing. The arguments are those of `refine`.

    >>> projection(9.0, [1.0, 2.0, 3.0, 4.0], [[1, 1, 0, 0], [1, 0, 0, 1]]).value
    Array([3., 2.], dtype=float32)
    """
    return _projection(*density.operands(prediction, 0.0, ref_values, outcomes, 1.0, weights, None))


@functools.partial(jax.jit, static_argnames="link")
def _rank_only(query: Query, comparisons: ComparisonArrays, *, link: Link) -> Estimate:
    def estimate(query: Query, masked: Masked) -> Estimate:
        value, curvature, status = _maximum_likelihood(masked, query.temperature, link)
        flat = curvature == 0
        std = jnp.where(flat, jnp.inf, query.temperature / jnp.sqrt(jnp.where(flat, 1, curvature)))
        value = jnp.where(status == Status.ABOVE_REFERENCES.value, jnp.inf, value)
        value = jnp.where(status == Status.BELOW_REFERENCES.value, -jnp.inf, value)
        status = jnp.where(masked.n_used == 0, Status.NO_COMPARISONS.value, status)
        return Estimate(value, std, status, masked.n_used)

    return _with_errors(*map_valid(estimate, query, comparisons))


@jax.jit
def _rankrefine(query: Query, comparisons: ComparisonArrays, floor: Array) -> Estimate:
    def estimate(query: Query, masked: Masked, variance_floor: Array) -> Estimate:
        target, curvature, status = _maximum_likelihood(masked, query.temperature, "logistic")
        odds = curvature * jnp.square(query.std / query.temperature)
        odds /= jnp.maximum(1, variance_floor * odds)
        value = query.prediction / (1 + odds) + target * (odds / (1 + odds))
        valid = (variance_floor >= 0) & jnp.isfinite(variance_floor)
        status = jnp.where(valid, status, Status.INVALID_INPUT.value)
        return Estimate(value, query.std / jnp.sqrt(1 + odds), status, masked.n_used)

    return _with_errors(*map_valid(estimate, query, comparisons, variance_floor=floor))


@jax.jit
def _projection(query: Query, comparisons: ComparisonArrays) -> Estimate:
    def estimate(query: Query, masked: Masked) -> Estimate:
        lead = masked.weights * (2 * masked.outcomes - 1)
        ref_values, lead = lax.sort((masked.ref_values, lead), num_keys=1)
        losses_before = jnp.cumulative_sum(jnp.maximum(-lead, 0), include_initial=True)
        wins_from = jnp.cumulative_sum(jnp.maximum(lead, 0)[::-1], include_initial=True)[::-1]
        # The best points form closed intervals that end at references.
        points = jnp.concatenate([query.prediction[None], ref_values])
        violated = (
            losses_before[jnp.searchsorted(ref_values, points, side="left")]
            + wins_from[jnp.searchsorted(ref_values, points, side="right")]
        )
        is_best = violated <= violated.min() * (1 + 8 * float(jnp.finfo(lead.dtype).eps))
        value = points[jnp.argmin(jnp.where(is_best, jnp.abs(points - query.prediction), jnp.inf))]
        return Estimate(value, jnp.full_like(value, jnp.nan), jnp.int32(0), masked.n_used)

    return _with_errors(*map_valid(estimate, query, comparisons))


def _maximum_likelihood(
    masked: Masked, temperature: Array, link: Link
) -> tuple[Array, Array, Array]:
    """The maximum, the curvature there and a status; with no maximum, a curvature of 0."""
    chex.assert_rank([*masked, temperature], [1, 1, 1, 0])
    ref_values, outcomes, weights = masked
    used = weights > 0
    won, lost = jnp.any(used & (outcomes > 0)), jnp.any(used & (outcomes < 1))
    bounded = won & lost

    def residual(y: Array) -> tuple[Array, Array]:
        gradient, curvature = density.rank_terms(y, masked, temperature, link)
        return jnp.where(bounded, temperature * gradient, -y), jnp.where(bounded, curvature, 1)

    def neighbours(y: Array) -> tuple[Array, Array]:
        below = ref_values.max(initial=-jnp.inf, where=used & (ref_values <= y))
        return below, ref_values.min(initial=jnp.inf, where=used & (ref_values >= y))

    start = jnp.where(bounded, ref_values.mean(where=used), 0)
    reach = jnp.abs(ref_values - start).max(initial=0, where=used) + temperature
    root = roots.find_root(residual, start, scale=temperature, reach=reach)
    gradient, curvature = residual(root.value)
    # Between references hundreds of temperatures apart the likelihood is flat to the last bit.
    below, above = neighbours(root.value)
    value = jnp.where((gradient == 0) & (curvature == 0), below / 2 + above / 2, root.value)

    conditions = {
        Status.ABOVE_REFERENCES: won & ~lost,
        Status.BELOW_REFERENCES: lost & ~won,
        Status.NOT_CONVERGED: ~root.converged,
    }
    status = jnp.select(list(conditions.values()), [jnp.int32(code) for code in conditions], 0)
    return value, jnp.where(bounded, curvature, 0), status


def _with_errors(estimate: Estimate, valid: Array) -> Estimate:
    status = jnp.where(valid, estimate.status, Status.INVALID_INPUT.value)
    usable = status < Status.INVALID_INPUT.value
    value, std = (jnp.where(usable, x, jnp.nan) for x in (estimate.value, estimate.std))
    return Estimate(value, std, status, estimate.count)
