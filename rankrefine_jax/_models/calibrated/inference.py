"""`posterior`: each query's whole distribution under a calibration."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rankrefine_jax._models.calibrated import quadrature, query, survey
from rankrefine_jax._models.calibrated.model import Calibration
from rankrefine_jax._models.calibrated.query import Given, Posed
from rankrefine_jax._models.calibrated.result import Posterior, summarise
from rankrefine_jax._numerics import blocks, shapes
from rankrefine_jax._numerics.derivatives import sparse_jvp
from rankrefine_jax._numerics.stragglers import redo_once

# With fewer queries or more curves than these, a survey does not repay its table and compilation.
LEAST_FOR_SURVEY, _MOST_VOICES = 1024, 34
# Queries in a block, and in the parts of it that stay in cache.
_BLOCK, _SURVEYED_AT_ONCE, _REDONE_AT_ONCE = 4096, 512, 32
_WAITING = -1  # in place of a status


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
    shape = given.compared.outcomes.shape
    is_large = blocks.total_queries(shape[:-1]) >= LEAST_FOR_SURVEY and shape[-1] > 0
    has_few_voices = len(query.voices(calibration, given.compared).floor) <= _MOST_VOICES
    return (_by_stages if is_large and has_few_voices else _on_own_nodes)(calibration, given)


def _on_own_nodes(calibration: Calibration, given: Given) -> Posterior:
    def solve(posed: Posed) -> Posterior:
        return summarise(posed, quadrature.integrate(posed.problem), shapes.float_dtype(given))

    return query.map_posed(solve, calibration, given, block=128)


@jax.custom_jvp
def _by_stages(calibration: Calibration, given: Given) -> Posterior:
    """Survey every query, and give nodes of their own to those that turn out to need them."""
    voices, shape = query.voices(calibration, given.compared), given.compared.outcomes.shape
    shared = survey.prepare(voices, calibration.opinion, calibration.scale)

    def attempt(posed: Posed) -> Posterior:
        integral = survey.integrate(shared, posed.problem, posed.voice)
        draft = summarise(posed, integral, shapes.float_dtype(given))
        is_waiting = (integral.error > 1) & posed.is_valid & ~posed.is_certain
        return draft._replace(status=jnp.where(is_waiting, _WAITING, draft.status))

    def solve(block: blocks.Block) -> Posterior:
        own = Given(block.of_queries(given.query), block.of_comparisons(given.compared))

        def redo(rows: Array) -> Posterior:
            return _on_own_nodes(calibration, Given(*blocks.take(*own, (block.size,), rows)))

        draft = query.map_posed(attempt, calibration, own, block=_SURVEYED_AT_ONCE)
        return redo_once(redo, draft, draft.status == _WAITING, _REDONE_AT_ONCE)

    return blocks.map_blocks(solve, shape[:-1], _BLOCK * 64 // max(shape[-1], 64))


# A survey reads its table at rounded positions, so it has no useful derivatives.
_by_stages.defjvp(
    lambda primals, tangents: sparse_jvp(lambda x: _on_own_nodes(*x), primals, tangents),
    symbolic_zeros=True,
)
