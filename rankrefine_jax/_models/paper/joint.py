"""`refine_joint`: several targets whose regressor errors are correlated."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from rankrefine_jax._models.paper import density, roots
from rankrefine_jax._models.paper.density import Query
from rankrefine_jax._numerics import blocks, likelihood, shapes
from rankrefine_jax._numerics.likelihood import Link
from rankrefine_jax._numerics.shapes import ComparisonArrays, Masked
from rankrefine_jax._numerics.status import Status

_STEPS_PER_TARGET = 100


class JointRefined(NamedTuple):
    """What `refine_joint` returns.

    Attributes:
        value: the posterior's mode.
        std: the square root of the diagonal of `covariance`.
        covariance: that of the Gaussian which has the posterior's curvature at the mode.
        status: `Status` codes. Where it is not 0, all of that query's targets are NaN.
        count: the comparisons used for each target.
        iterations: the solver's steps.
    """

    value: Float[Array, "*batch d"]
    std: Float[Array, "*batch d"]
    covariance: Float[Array, "*batch d d"]
    status: Int[Array, "*batch"]
    count: Int[Array, "*batch d"]  # type: ignore[assignment]
    iterations: Int[Array, "*batch"]


class _Local(NamedTuple):
    """The log-posterior around a point, with each target in units of the regressor's std."""

    gradient: Array
    precision: Array
    rounding: Array  # A gradient below this cannot be told from 0.


def refine_joint(
    prediction: ArrayLike,
    covariance: ArrayLike,
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    temperature: ArrayLike,
    weights: ArrayLike | None = None,
    link: Link = "logistic",
) -> JointRefined:
    """Refine `d` targets together, so that comparisons on one also move those correlated with it.

    The result is the maximum of

        - (y - prediction)' covariance^-1 (y - prediction) / 2 + sum_j log_likelihood_j(y_j)

    where target `j` has its own comparisons and temperature, as in `refine`. It is differentiable
    in every array argument, by the implicit function theorem.

    Args:
        prediction: the regressor's predictions, broadcast to `(*batch, d)`.
        covariance: of their errors, `(*batch, d, d)` or `(d, d)`. It must be symmetric and positive
            definite, except that a target with a row and column of zeros keeps its prediction.
        ref_values: broadcast to `outcomes`, such as `(d, k)` if all queries share them.
        outcomes: shape `(*batch, d, k)`. NaN means not asked.
        temperature: broadcast to `(*batch, d)`.
        weights: how many times each comparison counts, shaped like `ref_values`.
        link: `"logistic"` or `"probit"`.

    Only the first target is compared here, and the second follows it:

    >>> import rankrefine_jax as rr
    >>> covariance, outcomes = [[1.0, 0.8], [0.8, 1.0]], [[1], [float("nan")]]
    >>> refined = rr.refine_joint([0.0, 0.0], covariance, [0.0], outcomes, temperature=1.0)
    >>> print("{:.3f} {:.3f}".format(*refined.value))
    0.401 0.321
    """
    likelihood.check_link(link)
    given = density.operands(prediction, 1.0, ref_values, outcomes, temperature, weights, None)
    return _refine_joint(*given, shapes.as_operand("covariance", covariance), link=link)


@functools.partial(jax.jit, static_argnames="link")
def _refine_joint(
    query: Query, comparisons: ComparisonArrays, covariance: Array, *, link: Link
) -> JointRefined:
    if comparisons.outcomes.ndim < 2 or comparisons.outcomes.shape[-2] == 0:
        raise ValueError(
            "outcomes must have shape (*batch, d, k), with k comparisons on each of d targets, "
            f"not {comparisons.outcomes.shape}."
        )
    query, comparisons = density.check_shapes(query, comparisons)
    batch, (d, k) = comparisons.batch[:-1], comparisons.outcomes.shape[-2:]
    if covariance.shape[-2:] != (d, d):
        raise ValueError(f"covariance has shape {covariance.shape}, but must end in {(d, d)}.")
    shapes.per_query("covariance, without its last two axes,", covariance[..., 0, 0], batch)
    dtype = shapes.float_dtype(query, comparisons, covariance)
    working = shapes.working_dtype(dtype)

    def flatten(x: Array, core: tuple[int, ...]) -> Array:
        leading = x.shape[: max(0, x.ndim - len(core))]
        return jax.lax.collapse(jnp.broadcast_to(x, leading + core), len(leading))

    def refine_one(_: None, row: tuple[Query, ComparisonArrays, Array]) -> JointRefined:
        query, valid_query = density.mask_query(row[0], working)
        masked, valid = shapes.mask(jax.tree.map(lambda x: x.reshape(d, k), row[1]), working)
        std, correlation, valid_covariance = _standardise(row[2].reshape(d, d).astype(working))
        value, posterior, converged, steps = _solve(
            query._replace(std=std), correlation, masked, link
        )
        status = jnp.where(converged, Status.OK.value, Status.NOT_CONVERGED.value)
        valid = jnp.all(valid & valid_query) & valid_covariance
        status = jnp.where(valid, status, Status.INVALID_INPUT.value).astype(jnp.int32)
        moments = value, std * jnp.sqrt(jnp.diag(posterior)), jnp.outer(std, std) * posterior
        value, std, posterior = (jnp.where(status == 0, x, jnp.nan).astype(dtype) for x in moments)
        return JointRefined(value, std, posterior, status, masked.n_used, steps)

    rows = (
        jax.tree.map(lambda x: flatten(x, (d,)), query),
        jax.tree.map(lambda x: flatten(x, (d, k)), comparisons),
        flatten(covariance, (d, d)),
    )
    return blocks.map_queries(refine_one, batch, None, rows)


def _standardise(covariance: Array) -> tuple[Array, Array, Array]:
    """Standard deviations, correlations, and whether they are sound; if not, harmless ones."""
    identity = jnp.eye(len(covariance), dtype=covariance.dtype)

    def split(covariance: Array) -> tuple[Array, Array]:
        free = jnp.diag(covariance) > 0
        std = jnp.sqrt(jnp.where(free, jnp.diag(covariance), 1))
        correlation = covariance / std[:, None] / std[None, :]
        return jnp.where(free, std, 0), jnp.where(jnp.outer(free, free), correlation, identity)

    given = lax.stop_gradient(covariance)
    std, correlation = split(given)
    eps = float(jnp.finfo(given.dtype).eps)
    valid = jnp.all(jnp.isfinite(given) & (jnp.outer(std > 0, std > 0) | (given == 0)))
    valid &= jnp.all(jnp.abs(correlation - correlation.T) < 1e-3)
    valid &= jnp.all(jnp.diag(jnp.linalg.cholesky(correlation)) ** 2 > 8 * eps)
    return *split(jnp.where(valid, (covariance + covariance.T) / 2, identity)), valid


def _solve(
    query: Query, correlation: Array, masked: Masked, link: Link
) -> tuple[Array, Array, Array, Array]:
    """The mode, the standardised covariance there, whether the search converged, and its steps."""
    prediction, std, temperature, _ = query
    chex.assert_shape([prediction, std, temperature], masked.outcomes.shape[:1])
    chex.assert_shape(correlation, (len(std), len(std)))
    unit, ratio = jnp.where(std > 0, std, 1), std / temperature
    prior_precision = jnp.linalg.inv(correlation)

    def local(y: Array) -> _Local:
        rank_gradient, curvature = density.rank_terms(y, masked, temperature, link)
        offset = (prediction - y) / unit
        precision = prior_precision + jnp.diag(ratio * ratio * curvature)
        terms = jnp.abs(prior_precision) @ jnp.abs(offset) + ratio * (
            jnp.abs(rank_gradient) + curvature
        )
        spacing = jnp.abs(precision) @ jnp.abs(y / unit)
        rounding = float(jnp.finfo(y.dtype).eps) * (4 * terms + spacing)
        return _Local(prior_precision @ offset + ratio * rank_gradient, precision, rounding)

    found, converged, steps = _climb(
        lambda y: lax.stop_gradient(local(y)), *lax.stop_gradient((prediction, unit, temperature))
    )
    value = lax.custom_root(
        lambda y: local(y).gradient,
        found,
        solve=lambda _, found: found,
        tangent_solve=lambda linear, change: jnp.linalg.solve(jax.jacfwd(linear)(change), change),
    )
    return value, jnp.linalg.inv(local(value).precision), converged, steps


def _climb(
    local: Callable[[Array], _Local], start: Array, unit: Array, temperature: Array
) -> tuple[Array, Array, Array]:
    """Newton's method with an exact line search, which cannot cycle on a concave function."""

    def is_running(state: tuple[Array, _Local, Array]) -> Array:
        _, here, steps = state
        unsettled = jnp.any(jnp.abs(here.gradient) > here.rounding)
        return unsettled & (steps < _STEPS_PER_TARGET * start.size)

    def step(state: tuple[Array, _Local, Array]) -> tuple[Array, _Local, Array]:
        y, here, steps = state
        # What rounding leaves of one target's gradient must not steer the search for the others.
        noise = jnp.where(jnp.abs(here.gradient) <= here.rounding, here.gradient, 0)
        direction = jnp.linalg.solve(here.precision, here.gradient - noise)

        def along(length: Array) -> tuple[Array, Array]:
            there = local(y + length * unit * direction)
            return direction @ (there.gradient - noise), direction @ there.precision @ direction

        one = jnp.ones_like(y[0])
        scale = jnp.min(temperature / jnp.abs(unit * direction))
        y += roots.find_root(along, 0 * one, scale=scale, reach=one).value * unit * direction
        return y, local(y), steps + 1

    here = local(start)
    start += jnp.zeros_like(here.gradient)  # Under `shard_map`, vary as the gradient does.
    y, here, steps = lax.while_loop(
        is_running, step, (start, here, jnp.zeros_like(start[0], jnp.int32))
    )
    converged = jnp.all(jnp.abs(here.gradient) <= here.rounding)
    return y + unit * jnp.linalg.solve(here.precision, here.gradient), converged, steps
