"""`posterior`: a batch of queries, each against references alone."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rankrefine_jax._models.calibrated.arguments import as_indices
from rankrefine_jax._models.calibrated.calibration import Calibration, check_calibration, in_dtype
from rankrefine_jax._models.calibrated.query import NO_JUDGES, Comparisons, Query
from rankrefine_jax._models.calibrated.result import Posterior, query_status, summarised
from rankrefine_jax._numerics import blocks, shapes
from rankrefine_jax._numerics.status import Status

Result = TypeVar("Result")

_MOST_COMPARISONS = 2**17  # in a block


class Batch(NamedTuple):
    """The arguments that describe a batch of queries. Any but the first of each may be `None`."""

    per_query: tuple[Any, Any]  # prediction, std
    per_comparison: tuple[Any, ...]  # ref_values, outcomes, weights, judges, query_on_left

    @classmethod
    def of(cls, *, judges: Any, **numbers: Any) -> "Batch":
        required = ("prediction", "ref_values", "outcomes")
        given = {
            name: None if x is None and name not in required else shapes.as_operand(name, x)
            for name, x in numbers.items()
        }
        judges = None if judges is None else as_indices("judges", judges)
        compared = given["ref_values"], given["outcomes"], given["weights"], judges
        return cls((given["prediction"], given["std"]), (*compared, given["query_on_left"]))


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
    """Each query's posterior, from its own comparisons with references of known value.

    This is the model of `infer`, seen from one query. With `z` how the query is perceived,

        p(y) ~ integral p(y, z | prediction, std) prod_i P(outcomes_i | z, ref_values_i) dz.

    It is told nothing of a reference but its value, so a judge's opinion of one counts as noise.
    `infer` learns that opinion, and also takes scores and groups. The results are differentiable in
    every floating-point argument.

    Args:
        calibration: from `calibrate` or `infer`.
        prediction: the regressor's predictions, broadcast to `batch`.
        ref_values: the references' values, `(*batch, k)`, or `(k,)` if all queries share them.
        outcomes: shape `(*batch, k)`. 1 where the query was judged greater, 0 where smaller, any
            probability in between, and NaN for not asked.
        std: the regressor's standard deviations, broadcast to `batch`. They are a hint.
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
    >>> print(12 < result.median < 13, result.prob_above(10.0) > 0.95)
    True True
    """
    given = Batch.of(
        prediction=prediction,
        ref_values=ref_values,
        outcomes=outcomes,
        std=std,
        weights=weights,
        judges=judges,
        query_on_left=query_on_left,
    )
    return _posterior(calibration, given)


def map_queries(
    function: Callable[[Query, Array], Result],
    calibration: Calibration,
    given: Batch,
    *,
    block: int,
    may_tabulate: bool = False,
) -> Result:
    """Call `function(query, is_valid)` for each query, up to about `block` of them at a time.

    `may_tabulate` lets a large batch look its answers' likelihood up in a `GapTable`.
    """
    check_calibration(calibration)
    *batch, k = shape = shapes.check_comparisons(*given.per_comparison[:3]).outcomes.shape
    per_query = tuple(
        None if x is None else shapes.per_query(name, x, shape[:-1])
        for name, x in zip(("prediction", "std"), given.per_query, strict=True)
    )
    labels = [
        x if x is None else shapes.per_comparison(name, x if jnp.ndim(x) else jnp.full(k, x), shape)
        for name, x in zip(("judges", "query_on_left"), given.per_comparison[3:], strict=True)
    ]
    per_comparison = (*given.per_comparison[:3], *labels)
    dtype = shapes.working_dtype(shapes.float_dtype(given))
    answers = blocks.total_queries(tuple(batch)) * k if may_tabulate else 0
    make = query_reader(calibration, dtype, answers)

    # A gradient recomputes each block, since storing its terms would take queries x nodes x k.
    @jax.checkpoint
    def each(query: Any, compared: Any) -> Result:
        return function(*make(Batch(query, compared)))

    block = min(block, _MOST_COMPARISONS // max(k, 1))
    return blocks.map_queries(each, tuple(batch), per_query, per_comparison, block=block)


def query_reader(
    calibration: Calibration, dtype: Any, answers: int = 0
) -> Callable[[Batch], tuple[Query, Array]]:
    """From one query's arguments to its model, and whether they were valid."""
    make = in_dtype(calibration.model, dtype).queries(calibration.panel, answers)

    def read(one: Batch) -> tuple[Query, Array]:
        (prediction, std), (*compared, judges, on_left) = one
        masked, is_valid = shapes.mask(shapes.ComparisonArrays(*compared), dtype)
        is_sound = jnp.isfinite(prediction)
        if std is not None:
            is_sound &= jnp.isfinite(std) & (std >= 0)
        std = jnp.where(is_sound, jnp.nan if std is None else std.astype(dtype), jnp.nan)
        blank = jnp.zeros_like(masked.weights, jnp.int32)
        comparisons = Comparisons(
            jnp.where(is_sound, prediction.astype(dtype), 0),
            std.astype(dtype),
            *masked,
            judges=blank + (NO_JUDGES if judges is None else judges),
            sides=blank + (0 if on_left is None else 2 * on_left.astype(jnp.int32) - 1),
        )
        is_fitted = calibration.status < Status.INVALID_INPUT.value
        return make(comparisons), is_valid & is_sound & is_fitted

    return read


def solve_query(query: Query, is_valid: Array) -> Posterior:
    found, used = query.marginal(), query.comparisons.weights > 0
    marks = found.said <= 0, found.said >= 0, found.is_highest, found.is_lowest
    # References are known only by their values, so a row of one value is taken for one reference.
    values = query.comparisons.ref_values
    lowest = jnp.min(values, where=used, initial=jnp.inf)
    met = jnp.where(jnp.any(used & (values > lowest)), used.sum(), 1)
    status = query_status(met, [jnp.any(used & x) for x in marks], found.is_extrapolated)
    status = jnp.where(is_valid, status, Status.INVALID_INPUT.value)
    return summarised(found.nodes, found.cdf, status, used.sum())


@jax.jit
def _posterior(calibration: Calibration, given: Batch) -> Posterior:
    result = map_queries(solve_query, calibration, given, block=512, may_tabulate=True)
    return in_dtype(result, shapes.float_dtype(given))
