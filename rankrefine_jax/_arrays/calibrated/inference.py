"""`posterior`: each query's whole distribution under a calibration."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from rankrefine_jax._arrays import blocks, fusion, inputs
from rankrefine_jax._arrays.calibrated import quadrature, query, survey
from rankrefine_jax._arrays.calibrated.cells import Integral
from rankrefine_jax._arrays.calibrated.model import Calibration
from rankrefine_jax._arrays.calibrated.perception import Met
from rankrefine_jax._arrays.calibrated.query import Given, Posed
from rankrefine_jax._arrays.derivatives import sparse_jvp
from rankrefine_jax._arrays.status import Status
from rankrefine_jax._arrays.stragglers import redo_once

# With fewer queries or more curves than these, a survey does not repay its table and compilation.
LEAST_FOR_SURVEY, _MOST_VOICES = 1024, 34
# Queries in a block, and in the parts of it that stay in cache.
_BLOCK, _SURVEYED_AT_ONCE, _REDONE_AT_ONCE = 4096, 512, 32
_WAITING = -1  # in place of a status


class Posterior(NamedTuple):
    """What `posterior` returns. The summaries have the shape of the batch.

    Attributes:
        median: the estimate with the least expected absolute error.
        mean: the posterior mean.
        std: the posterior standard deviation.
        status: `Status` codes. With an error code, the summaries are NaN.
        count: the comparisons used, those with an outcome and a weight above 0.
        nodes: ascending labels, on one more axis. They may differ between queries.
        cdf: the distribution function at `nodes`, between which it is linear.
    """

    median: Float[Array, "*batch"]
    mean: Float[Array, "*batch"]
    std: Float[Array, "*batch"]
    status: Int[Array, "*batch"]
    count: Int[Array, "*batch"]  # type: ignore[assignment]
    nodes: Float[Array, "*batch nodes"]
    cdf: Float[Array, "*batch nodes"]

    def quantile(self, q: ArrayLike) -> Float[Array, "..."]:
        """The label below which lies probability `q`; NaN unless `0 <= q <= 1`.

        As in `numpy.quantile`, the result has the axes of `q` and then those of the batch.
        """
        levels = inputs.as_array("q", q).astype(self.cdf.dtype)
        return _quantile(self.nodes, self.cdf, levels.reshape(levels.shape + (1,) * self.std.ndim))

    def prob_above(self, threshold: ArrayLike) -> Float[Array, "..."]:
        """The probability that the value exceeds `threshold`, which broadcasts with the batch."""
        at = inputs.as_array("threshold", threshold).astype(self.nodes.dtype)
        return 1 - _read(at, self.nodes, self.cdf)


def posterior(
    calibration: Calibration,
    prediction: ArrayLike,
    ref_values: ArrayLike,
    outcomes: ArrayLike,
    *,
    std: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    judges: ArrayLike | None = None,
    query_on_left: ArrayLike | None = None,
) -> Posterior:
    """Each query's posterior under the calibrated model.

    With `u` the query's normal score among the references, and `z` how it is perceived,

        p(u) ~ prior(u | prediction, std) * integral p(z | u) prod_i P(outcomes_i | z - u_i) dz.

    Both integrals run over nodes that are redrawn for a query until its estimated error is under
    0.01 posterior standard deviations or, where the density is too low to fix a quantile, 0.001 in
    probability. With nearly all the mass on one label, `std` is only known to be near 0. In a large
    batch most queries meet that tolerance on shared nodes, so within it a result can depend on the
    batch's size. The results are differentiable in every floating-point argument.

    Args:
        calibration: what `calibrate` returned.
        prediction: the regressor's predictions, broadcast to `batch`.
        ref_values: the references' values, `(*batch, k)`, or `(k,)` if all queries share them.
        outcomes: shape `(*batch, k)`. 1 where the query was judged greater, 0 where smaller, any
            probability in between, and NaN for not asked.
        std: the regressor's standard deviations, broadcast to `batch`. 0 keeps the prediction.
        weights: how many times each comparison counts, shaped like `ref_values`.
        judges: who gave each answer, numbered as for `calibrate`. Any other number, or leaving
            this out, stands for the typical judge.
        query_on_left: whether the query stood on the left, for a judge who favours a side.

    Returns:
        A `Posterior`. `Status.ABOVE_REFERENCES` and `BELOW_REFERENCES` mark the queries that the
        comparisons bound on one side only.

    A reliable judge puts a query predicted at 5 between the references at 12 and 13:

    >>> import numpy as np
    >>> import rankrefine_jax as rr
    >>> values = np.arange(20.0)
    >>> left, right = np.nonzero(~np.eye(20, dtype=bool))
    >>> calibration = rr.calibrate(values, left, right, left > right)
    >>> result = rr.posterior(calibration, 5.0, values, values < 12.5, std=6.0)
    >>> print(12 < result.median < 13, result.prob_above(10.0) > 0.99)
    True True
    """
    given = Given.of(prediction, ref_values, outcomes, std, weights, judges, query_on_left)
    return _posterior(calibration, given)


@jax.jit
def _posterior(calibration: Calibration, given: Given) -> Posterior:
    calibration, given = query.checked(calibration, given)
    batch, k = given.compared.outcomes.shape[:-1], given.compared.outcomes.shape[-1]
    voices = query.voices(calibration, given.compared)
    is_repaid = (
        blocks.total_queries(batch) >= LEAST_FOR_SURVEY and len(voices.floor) <= _MOST_VOICES
    )
    return (_by_stages if is_repaid and k else _on_own_nodes)(calibration, given)


def _on_own_nodes(calibration: Calibration, given: Given) -> Posterior:
    def solve(posed: Posed) -> Posterior:
        return _summarise(posed, quadrature.integrate(posed.problem), inputs.float_dtype(given))

    return query.map_posed(solve, calibration, given, block=128)


@jax.custom_jvp
def _by_stages(calibration: Calibration, given: Given) -> Posterior:
    """Survey every query, and give nodes of their own to those that turn out to need them."""
    voices, batch = query.voices(calibration, given.compared), given.compared.outcomes.shape[:-1]
    shared = survey.prepare(voices, calibration.opinion, calibration.scale)

    def attempt(posed: Posed) -> Posterior:
        integral = survey.integrate(shared, posed.problem, posed.voice)
        draft = _summarise(posed, integral, inputs.float_dtype(given))
        is_waiting = (integral.error > 1) & posed.is_valid & ~posed.is_certain
        return draft._replace(status=jnp.where(is_waiting, _WAITING, draft.status))

    def solve(block: blocks.Block) -> Posterior:
        own = Given(block.of_queries(given.query), block.of_comparisons(given.compared))

        def redo(rows: Array) -> Posterior:
            return _on_own_nodes(calibration, Given(*blocks.take(*own, (block.size,), rows)))

        draft = query.map_posed(attempt, calibration, own, block=_SURVEYED_AT_ONCE)
        return redo_once(redo, draft, draft.status == _WAITING, _REDONE_AT_ONCE)

    return blocks.map_blocks(
        solve, batch, min(_BLOCK, _BLOCK * 64 // given.compared.outcomes.shape[-1])
    )


# A survey reads its table at rounded positions, so it has no useful derivatives.
_by_stages.defjvp(
    lambda primals, tangents: sparse_jvp(lambda x: _on_own_nodes(*x), primals, tangents),
    symbolic_zeros=True,
)


def _summarise(posed: Posed, integral: Integral, dtype: np.dtype) -> Posterior:
    nodes = jnp.where(posed.is_certain, posed.prediction, integral.labels)
    median = _quantile(nodes, integral.below, jnp.asarray(0.5, nodes.dtype))
    mean = jnp.where(posed.is_certain, posed.prediction, integral.mean)
    std = jnp.where(posed.is_certain, 0, integral.std)

    status = jnp.where(
        integral.error > 1, Status.COARSE_QUADRATURE.value, _beyond(posed.problem.met)
    )
    status = jnp.where(posed.is_certain, Status.OK.value, status)
    status = jnp.where(jnp.isfinite(median + std), status, Status.NOT_CONVERGED.value)
    status = jnp.where(posed.is_valid, status, Status.INVALID_INPUT.value).astype(jnp.int32)
    median, mean, std, nodes, below = (
        jnp.where(status < Status.INVALID_INPUT.value, x, jnp.nan).astype(dtype)
        for x in (median, mean, std, nodes, integral.below)
    )
    count = jnp.sum(posed.problem.met.weight > 0, dtype=jnp.int32)
    return Posterior(median, mean, std, status, count, nodes, below)


def _beyond(met: Met) -> Array:
    """Flag a clean sweep of wins or of losses, if it is long or reaches the outer references."""
    used = met.weight > 0
    greater = jnp.where(met.curve.ceiling < met.curve.floor, 1 - met.outcome, met.outcome)
    count = jnp.sum(used)

    def swept(won: Array, height: Array) -> Array:
        return jnp.all(won | ~used) & ((count >= 10) | jnp.any(used & (height > 1.5)))

    above, below = swept(greater > 0.5, met.position), swept(greater < 0.5, -met.position)
    flag = jnp.where(below, Status.BELOW_REFERENCES.value, Status.OK.value)
    return jnp.where(above, Status.ABOVE_REFERENCES.value, flag)


@jax.jit
def _quantile(nodes: Array, cdf: Array, levels: Array) -> Array:
    return jnp.where((levels >= 0) & (levels <= 1), _read(levels, cdf, nodes), jnp.nan)


@jax.jit
def _read(at: Array, across: Array, up: Array) -> Array:
    """Interpolate along the last axis. At a vertical step, the result is the step's top."""
    shape = jnp.broadcast_shapes(at.shape, across.shape[:-1])
    at = jnp.broadcast_to(at, shape)
    across, up = (x.reshape((1,) * (len(shape) + 1 - x.ndim) + x.shape) for x in (across, up))
    passed = fusion.count(across <= at[..., None])[..., None]
    ends = jnp.clip(jnp.concatenate([passed - 1, passed], axis=-1), 0, across.shape[-1] - 1)
    (x0, x1), (y0, y1) = (
        jnp.moveaxis(jnp.take_along_axis(x, ends, axis=-1), -1, 0) for x in (across, up)
    )
    share = jnp.where(x1 > x0, at - x0, 0) / jnp.where(x1 > x0, x1 - x0, 1)
    return jnp.where(jnp.isnan(at), jnp.nan, y0 + share * (y1 - y0))
