"""`fit_temperature`: how sharply, and how often, a judge gets pairs of references right."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from rankrefine_jax._models.paper import roots
from rankrefine_jax._numerics import blocks, likelihood, shapes
from rankrefine_jax._numerics.shapes import ComparisonArrays, Masked
from rankrefine_jax._numerics.status import Status

# The slope is `omega` times the root mean square gap. At this one, comparisons count for nothing.
_LEAST_SLOPE = 1e-6
_CHI_SQUARED_95 = 3.841
_ADAM_STEPS = 25


class TemperatureFit(NamedTuple):
    """What `fit_temperature` returns; each field has the shape of the batch.

    Attributes:
        temperature: in label units; finite and positive unless `status` is an error.
        accuracy: the mean probability that the outcomes give to the true order.
        status: `Status` codes.
    """

    temperature: Float[Array, "*batch"]
    accuracy: Float[Array, "*batch"]
    status: Int[Array, "*batch"]


def fit_temperature(
    left_values: ArrayLike,
    right_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    penalty: ArrayLike = 0.01,
) -> TemperatureFit:
    """Fit a judge's temperature, and measure its accuracy, on pairs of known values.

    The model is `P(outcome = 1) = sigmoid(omega * (left - right))`, and the temperature is
    `1 / omega`. The fit maximises the summed log-likelihood less
    `penalty / 2 * (omega * rms gap)^2`, and is differentiated implicitly. Pairs of equal values
    are left out.

    Args:
        left_values: the values on the left, `(*batch, pairs)` or `(pairs,)`.
        right_values: those on the right, likewise.
        outcomes: shape `(*batch, pairs)`. 1 where the left was judged greater, 0 where smaller,
            0.5 for a tie, or any probability; NaN for not asked. Each row is fitted by itself.
        weights: how many times each pair counts, shaped like `left_values`.
        penalty: the ridge that keeps a faultless judge's temperature above 0.

    Returns:
        A `TemperatureFit`. Its status warns of a `FAULTLESS_JUDGE`, of `NO_PAIRS`, of a
        `USELESS_JUDGE` if a likelihood-ratio test at the 5% level cannot tell `omega` from 0, and
        of a `REVERSED_JUDGE` if it finds `omega` negative. Where `omega` is not positive, the
        temperature is a million times the gaps, at which `refine` ignores the judge.

    >>> import rankrefine_jax as rr
    >>> fit = rr.fit_temperature([1.0] * 40, [0.0] * 40, [1, 1, 1, 0] * 10)
    >>> print(f"{fit.temperature:.2f} {fit.accuracy:.2f}", rr.Status(int(fit.status)).name)
    0.91 0.75 OK
    """
    return _fit_temperature(
        shapes.as_operand("left_values", left_values),
        shapes.as_operand("right_values", right_values),
        shapes.as_operand("outcomes", outcomes),
        None if weights is None else shapes.as_operand("weights", weights),
        shapes.as_operand("penalty", penalty),
    )


@jax.jit
def _fit_temperature(
    left: Array, right: Array, outcomes: Array, weights: Array | None, penalty: Array
) -> TemperatureFit:
    pairs = shapes.check_comparisons(left, outcomes, weights, name="left_values")
    right = shapes.per_comparison("right_values", right, outcomes.shape)
    penalty = shapes.per_query("penalty", penalty, pairs.batch)
    dtype = shapes.float_dtype(pairs, right, penalty)
    working = shapes.working_dtype(dtype)

    def fit_row(penalty: Array, row: tuple[ComparisonArrays, Array]) -> TemperatureFit:
        pairs, right = row
        left, right, penalty = (x.astype(working) for x in (pairs.ref_values, right, penalty))
        masked, valid = shapes.mask(pairs._replace(ref_values=left - right), working)
        valid &= (penalty >= 0) & jnp.isfinite(penalty)
        magnitude = jnp.max(jnp.abs(left), initial=1, where=jnp.isfinite(left))
        fit = _fit(masked, jnp.where(valid, penalty, 1), lax.stop_gradient(magnitude))
        status = jnp.where(valid, fit.status, Status.INVALID_INPUT.value)
        usable = status < Status.INVALID_INPUT.value
        return TemperatureFit(
            jnp.where(usable, fit.temperature, jnp.nan).astype(dtype),
            jnp.where(usable, fit.accuracy, jnp.nan).astype(dtype),
            status,
        )

    return blocks.map_queries(fit_row, pairs.batch, penalty, (pairs, right))


def _fit(pairs: Masked, penalty: Array, fallback_gap: Array) -> TemperatureFit:
    """Fit one row, whose `ref_values` are the gaps. `fallback_gap` is the scale if it has none."""
    chex.assert_rank([*pairs, penalty], [1, 1, 1, 0])
    gaps, outcomes, weights = pairs
    weights = jnp.where(gaps == 0, 0, weights)
    used = weights > 0
    any_pairs = jnp.any(used)
    shares = weights / jnp.where(any_pairs, weights.sum(), 1)

    correctness = jnp.where(gaps > 0, outcomes, 1 - outcomes)
    faultless = jnp.all((correctness == 1) | ~used)
    accuracy = jnp.where(any_pairs, 1 - jnp.minimum(jnp.sum(shares * (1 - correctness)), 1), 0.5)

    # Dividing by the widest gap first keeps the squares in range.
    widest = jnp.max(jnp.abs(lax.stop_gradient(gaps)), initial=0, where=used)
    widest = jnp.where(any_pairs, widest, fallback_gap)
    rms = widest * jnp.sqrt(jnp.where(any_pairs, jnp.sum(shares * jnp.square(gaps / widest)), 1))
    gaps = gaps / rms

    slope = _fit_slope(Masked(gaps, outcomes, weights), penalty, scale=rms / widest)
    gain = likelihood.log_likelihood(slope.value * gaps, outcomes) + jnp.log(2.0)
    conditions = {
        Status.NO_PAIRS: ~any_pairs,
        Status.NOT_CONVERGED: ~slope.converged,
        Status.FAULTLESS_JUDGE: faultless,
        Status.USELESS_JUDGE: 2 * jnp.sum(weights * gain) < _CHI_SQUARED_95,
        Status.REVERSED_JUDGE: slope.value < 0,
    }
    status = jnp.select(list(conditions.values()), [jnp.int32(code) for code in conditions], 0)
    return TemperatureFit(rms / jnp.maximum(slope.value, _LEAST_SLOPE), accuracy, status)


def _fit_slope(pairs: Masked, penalty: Array, scale: Array) -> roots.Root:
    """Adam finds the slope's order of magnitude, and Newton's method its digits."""
    gaps, outcomes, weights = pairs

    def residual(slope: Array) -> tuple[Array, Array]:
        gradient = jnp.sum(weights * gaps * likelihood.gradient(slope * gaps, outcomes))
        curvature = jnp.sum(weights * gaps * gaps * likelihood.curvature(slope * gaps, outcomes))
        return gradient - penalty * slope, curvature + penalty

    optimiser = optax.adam(optax.linear_schedule(0.5, 0.05, _ADAM_STEPS))

    def descend(step: Array, state: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        # In asinh(slope), steps of one size serve a coin and a faultless judge alike.
        position, moments = state
        gradient = -lax.stop_gradient(residual(jnp.sinh(position))[0]) * jnp.cosh(position)
        update, moments = optimiser.update(gradient, moments)
        return position + update, moments

    origin = jnp.zeros_like(residual(jnp.zeros_like(scale))[0])
    with jax.numpy_dtype_promotion("standard"):  # Optax mixes its integer step count with floats.
        position, _ = lax.fori_loop(0, _ADAM_STEPS, descend, (origin, optimiser.init(origin)))
    start = jnp.sinh(position)
    return roots.find_root(residual, start, scale=scale, reach=1 + jnp.abs(start))
