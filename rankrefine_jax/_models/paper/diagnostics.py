"""Why a wrong temperature harms: the ranking has a biased target, and outweighs the regressor."""

import functools
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rankrefine_jax._models.paper import baselines, density
from rankrefine_jax._models.paper.density import Query
from rankrefine_jax._models.paper.rows import map_valid
from rankrefine_jax._numerics import likelihood, shapes
from rankrefine_jax._numerics.likelihood import Link
from rankrefine_jax._numerics.shapes import ComparisonArrays, Masked

Result = TypeVar("Result")


class Counts(NamedTuple):
    """The wins that the model expects (`soft`) and those that the judge gave (`hard`)."""

    soft: Array
    hard: Array


class RankTarget(NamedTuple):
    """The rank-only `value`, and whether it is `feasible`: finite, and from `lower` to `upper`."""

    value: Array
    lower: Array
    upper: Array
    feasible: Array


class Information(NamedTuple):
    """`I_reg` (`regressor`), `I_rank` (`ranking`), and the ranking's `share` of their sum."""

    regressor: Array
    ranking: Array
    share: Array


class NewtonStep(NamedTuple):
    """Where a step lands: `value = (1 - share) * prediction + share * target`."""

    value: Array
    target: Array
    share: Array


def counts(
    y: ArrayLike,
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    temperature: ArrayLike,
    weights: ArrayLike | None = None,
) -> Counts:
    """Count a query's wins, as expected at `y` and as judged. The ranking pulls until they agree.

        soft = sum_i weights_i sigmoid((y - ref_values_i) / temperature)
        hard = sum_i weights_i outcomes_i

    >>> print("{:.2f} {:.2f}".format(*counts(0.0, [0.0, 0.0, 0.0], [1, 1, 0], temperature=1.0)))
    1.50 2.00
    """
    given = density.operands(0.0, 0.0, ref_values, outcomes, temperature, weights, None)
    return _counts(shapes.as_operand("y", y), *given)


def rank_target(
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    temperature: ArrayLike,
    weights: ArrayLike | None = None,
    link: Link = "logistic",
) -> RankTarget:
    """Hold the rank-only estimate against the interval that a faultless judge would imply.

    `m` wins put a query between the `m`-th smallest of its references and the next; a fractional
    `m` widens the interval to whole references. An estimate outside it is biased.

    >>> target = rank_target([0.0, 0.1, 0.2, 0.3], [1, 1, 1, 0], temperature=1.0)
    >>> print(f"{target.value:.2f} in ({target.lower:.1f}, {target.upper:.1f}): {target.feasible}")
    1.25 in (0.2, 0.3): False
    """
    estimate = baselines.rank_only(
        ref_values, outcomes, temperature=temperature, weights=weights, link=link
    )
    given = density.operands(0.0, 0.0, ref_values, outcomes, temperature, weights, None)
    return _rank_target(estimate.value, *given)


def information(
    y: ArrayLike,
    std: ArrayLike,
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    temperature: ArrayLike,
    weights: ArrayLike | None = None,
    link: Link = "logistic",
) -> Information:
    """Split the posterior's curvature at `y` between the regressor and the ranking.

    For the logistic link, with `v_i = sigmoid((y - ref_values_i) / temperature)`:

        I_reg = 1 / std^2        I_rank = sum_i weights_i v_i (1 - v_i) / temperature^2

    `I_rank` grows with the number of comparisons, however poor the judge, and `I_reg` does not.

    >>> print(f"{information(0.0, 1.0, [0.0] * 36, [1, 0] * 18, temperature=1.0).share:.2f}")
    0.90
    """
    likelihood.check_link(link)
    given = density.operands(0.0, std, ref_values, outcomes, temperature, weights, None)
    return _curvature(shapes.as_operand("y", y), *given, link=link)[0]


def newton_step(
    y: ArrayLike,
    prediction: ArrayLike,
    std: ArrayLike,
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    temperature: ArrayLike,
    weights: ArrayLike | None = None,
    link: Link = "logistic",
) -> NewtonStep:
    """Write a plain Newton step from `y` as an information-weighted mean.

        target = y + (hard - soft) / (temperature * I_rank)
        value = (I_reg * prediction + I_rank * target) / (I_reg + I_rank)

    From the refined value the step goes nowhere, so there it explains that value. Where `I_rank`
    is 0, `target` is `y` if the ranking does not pull and infinite if it does.

    >>> step = newton_step(0.0, 3.0, 1.0, [0.0] * 4, [1, 1, 1, 0], temperature=1.0)
    >>> print("{:.1f} {:.1f} {:.1f}".format(*step))
    2.0 1.0 0.5
    """
    likelihood.check_link(link)
    given = density.operands(prediction, std, ref_values, outcomes, temperature, weights, None)
    return _curvature(shapes.as_operand("y", y), *given, link=link)[1]


@jax.jit
def _counts(y: Array, query: Query, comparisons: ComparisonArrays) -> Counts:
    def count(query: Query, masked: Masked, y: Array) -> Counts:
        expected = likelihood.win_probability((y - masked.ref_values) / query.temperature)
        return Counts(jnp.sum(masked.weights * expected), jnp.sum(masked.weights * masked.outcomes))

    return _nan_unless(*map_valid(count, query, comparisons, y=y))


@jax.jit
def _rank_target(value: Array, query: Query, comparisons: ComparisonArrays) -> RankTarget:
    def interval(_: Query, masked: Masked) -> tuple[Array, Array]:
        ref_values, outcomes, weights = jax.lax.sort(tuple(masked), num_keys=1)
        passed = jnp.cumulative_sum(weights, include_initial=True)
        wins, used = jnp.sum(weights * outcomes), weights > 0
        rounding = 4 * float(jnp.finfo(wins.dtype).eps) * wins
        lower = ref_values.max(initial=-jnp.inf, where=used & (passed[1:] <= wins + rounding))
        upper = ref_values.min(initial=jnp.inf, where=used & (passed[:-1] >= wins - rounding))
        return lower, upper

    lower, upper = _nan_unless(*map_valid(interval, query, comparisons))
    feasible = jnp.isfinite(value) & (lower <= value) & (value <= upper)
    return RankTarget(value, lower, upper, feasible)


@functools.partial(jax.jit, static_argnames="link")
def _curvature(
    y: Array, query: Query, comparisons: ComparisonArrays, *, link: Link
) -> tuple[Information, NewtonStep]:
    def split(query: Query, masked: Masked, y: Array) -> tuple[Information, NewtonStep]:
        prediction, std, temperature, _ = query
        gradient, curvature = density.rank_terms(y, masked, temperature, link)
        ratio = jnp.square(std / temperature)
        total = 1 + ratio * curvature
        share = ratio * curvature / total
        target = y + temperature * gradient / jnp.where(
            (gradient == 0) & (curvature == 0), 1, curvature
        )
        value = y + (prediction - y + ratio * temperature * gradient) / total
        return (
            Information(1 / jnp.square(std), curvature / jnp.square(temperature), share),
            NewtonStep(value, target, share),
        )

    return _nan_unless(*map_valid(split, query, comparisons, y=y))


def _nan_unless(result: Result, valid: Array) -> Result:
    return jax.tree.map(lambda x: jnp.where(valid, x, jnp.nan), result)
