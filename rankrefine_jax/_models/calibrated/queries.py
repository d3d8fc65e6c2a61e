"""`posterior`: a batch of queries, each against references alone."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rankrefine_jax._models.calibrated.arguments import as_indices
from rankrefine_jax._models.calibrated.calibration import Calibration, check_calibration
from rankrefine_jax._models.calibrated.gap_table import ENTRIES_PER_JUDGE, GapTable
from rankrefine_jax._models.calibrated.met import NO_JUDGES, Met
from rankrefine_jax._models.calibrated.result import Posterior, summarised, sweep_status
from rankrefine_jax._models.calibrated.single import CELLS, Single, tabulated
from rankrefine_jax._models.calibrated.version1 import FirstModel, FirstSingle
from rankrefine_jax._models.calibrated.whole import in_dtype
from rankrefine_jax._numerics import blocks, shapes
from rankrefine_jax._numerics.status import Status

Result = TypeVar("Result")

_MOST_COMPARISONS = 2**17  # in a block
_MOST_ENTRIES = 2**25  # in a table


class Given(NamedTuple):
    """The arguments that describe a batch of queries. Any but the first of each may be `None`."""

    per_query: tuple[Any, Any]  # prediction, std
    per_comparison: tuple[Any, ...]  # ref_values, outcomes, weights, judges, query_on_left

    @classmethod
    def of(cls, *, judges: Any, **numbers: Any) -> "Given":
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
    given = Given.of(
        prediction=prediction,
        ref_values=ref_values,
        outcomes=outcomes,
        std=std,
        weights=weights,
        judges=judges,
        query_on_left=query_on_left,
    )
    return _posterior(calibration, given)


def map_singles(
    function: Callable[[Single | FirstSingle, Array], Result],
    calibration: Calibration,
    given: Given,
    *,
    block: int,
    may_tabulate: bool = False,
) -> Result:
    """Call `function(single, is_valid)` for each query, up to about `block` of them at a time.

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
    answers = blocks.total_queries(tuple(batch)) * k
    table = _shared_table(calibration, answers, dtype) if may_tabulate else None

    # A gradient recomputes each block, since storing its terms would take queries x nodes x k.
    @jax.checkpoint
    def each(query: Any, compared: Any) -> Result:
        return function(*single_of(calibration, Given(query, compared), dtype, table))

    block = min(block, _MOST_COMPARISONS // max(k, 1))
    return blocks.map_queries(each, tuple(batch), per_query, per_comparison, block=block)


def _shared_table(calibration: Calibration, answers: int, dtype: Any) -> GapTable | None:
    """A table, if it has fewer entries than so many answers have cells."""
    model, panel = in_dtype(calibration.model, dtype), calibration.panel
    entries = (len(panel.judges) + 1) * ENTRIES_PER_JUDGE
    if isinstance(model, FirstModel) or entries > min(answers * CELLS, _MOST_ENTRIES):
        return None
    return tabulated(model, panel)


def single_of(
    calibration: Calibration, one: Given, dtype: Any, table: GapTable | None = None
) -> tuple[Single | FirstSingle, Array]:
    """One query's model, and whether its inputs were valid."""
    (prediction, std), (*compared, judges, on_left) = one
    masked, is_valid = shapes.mask(shapes.ComparisonArrays(*compared), dtype)
    is_sound = jnp.isfinite(prediction)
    if std is not None:
        is_sound &= jnp.isfinite(std) & (std >= 0)
    blank = jnp.zeros_like(masked.weights, jnp.int32)
    met = Met(
        jnp.where(is_sound, prediction.astype(dtype), 0),
        jnp.where(is_sound, jnp.nan if std is None else std.astype(dtype), jnp.nan).astype(dtype),
        *masked,
        blank + (NO_JUDGES if judges is None else judges),
        blank + (0 if on_left is None else 2 * on_left.astype(jnp.int32) - 1),
    )
    model = in_dtype(calibration.model, dtype)
    is_first, panel = isinstance(model, FirstModel), calibration.panel
    single = FirstSingle(model, met) if is_first else Single.of(model, panel, met, table)
    return single, is_valid & is_sound & (calibration.status < Status.INVALID_INPUT.value)


def solve_single(single: Single | FirstSingle, is_valid: Array) -> Posterior:
    nodes, cdf, said, is_highest, is_lowest = single.marginal()
    used = single.met.weights > 0
    met, marks = jnp.sum(used), (said <= 0, said >= 0, is_highest, is_lowest)
    status = sweep_status(met, *(jnp.any(used & mark) for mark in marks))
    return summarised(nodes, cdf, jnp.where(is_valid, status, Status.INVALID_INPUT.value), met)


@jax.jit
def _posterior(calibration: Calibration, given: Given) -> Posterior:
    result = map_singles(solve_single, calibration, given, block=512, may_tabulate=True)
    return in_dtype(result, shapes.float_dtype(given))
