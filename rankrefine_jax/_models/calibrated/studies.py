"""`infer` and `calibrate`: the model on a whole study."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rankrefine_jax._models.calibrated import programs
from rankrefine_jax._models.calibrated.arguments import checked, checked_answers, tables_of
from rankrefine_jax._models.calibrated.calibration import Calibration, check_calibration, in_dtype
from rankrefine_jax._models.calibrated.model.tables import Tables
from rankrefine_jax._models.calibrated.result import Posterior
from rankrefine_jax._numerics import shapes
from rankrefine_jax._numerics.host import is_traced

Bounds = tuple[ArrayLike | None, ArrayLike | None]


class Inference(NamedTuple):
    """What `infer` returns.

    Attributes:
        posterior: over all the items. A reference's is its value or one side of its limit, unless
            that was taken for a blunder.
        calibration: the fit, or the one that was given.
        status: the gravest `Status` that applies to the whole study.
        iterations: the fit's steps and the solver's sweeps, together.
    """

    posterior: Posterior
    calibration: Calibration
    status: Array
    iterations: Array


def infer(
    values: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    outcomes: ArrayLike | None = None,
    *,
    prediction: ArrayLike | None = None,
    std: ArrayLike | None = None,
    scores: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    judges: ArrayLike | None = None,
    calibration: Calibration | None = None,
    weights: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    bounds: Bounds | None = None,
    features: ArrayLike | None = None,
) -> Inference:
    """Every item's posterior, from all the values, predictions, scores and answers of a study.

    With `T` an increasing warp and `x` an item's covariates, its value `y` and perception `z` are

        T(y) = T(prediction) + a . x + group effects + e
        z    = rho * (T(y) - group effects) + b . x + sqrt(1 - rho^2) n

    and a judge's answer is a probit of `z[left] - z[right]`, between two lapse rates. It runs under
    `jit`, `vmap` and `grad`. Under `grad` the fit and the weights are constants. Outside them,
    `outcomes` that are sharded over several devices have the sweeps over the pairs run there.

    Args:
        values: shape `(items,)`, with NaN for a query.
        left: each comparison's left item, as an index into `values`; `(comparisons,)`. A study
            with no comparisons leaves out `left`, `right` and `outcomes`.
        right: its right item. An item and itself are passed over.
        outcomes: 1 where `left` was judged greater, 0 where smaller, 0.5 for a tie, any probability
            in between, and NaN for not asked.
        prediction: the regressor's, `(items,)`, out of sample for the references. NaN is a gap.
        std: its standard deviations. They are a hint, and the references say how far to trust it.
        scores: `(items,)` or `(items, scores)`, of any scale or direction. NaN is a gap.
        groups: integers, `(items,)` or `(items, groupings)`; a negative one for no group. Beside
            the largest grouping, up to 2,048 groups may have references.
        judges: an integer from 0 for who gave each answer. A negative one is the typical judge.
        calibration: an earlier fit, in place of a new one. The columns of `scores`, `groups` and
            `features`, and the numbers of the groups and the judges, must mean what they did.
        weights: how many times each comparison counts.
        censored: -1 where the value is only an upper limit, 1 where a lower limit, or else 0.
        bounds: `(low, high)`, which no value passes. Either may be `None`.
        features: `(items, d)`, such as descriptors or an embedding, of any scale. NaN is a gap.
            Labels and answers then spread to similar items, through a Gaussian process.

    Returns:
        An `Inference`. An item whose own inputs are out of range gets `Status.INVALID_INPUT` and
        NaN. An infinite value, or an answer that is out of range, gives that to all of them.

    Thirty of 40 items are measured, and a judge compares every two:

    >>> import rankrefine_jax as rr
    >>> truth = np.sin(np.arange(40.0) ** 2)
    >>> values = np.where(np.arange(40) < 30, truth, np.nan)
    >>> left, right = np.nonzero(~np.eye(40, dtype=bool))
    >>> found = rr.infer(values, left, right, truth[left] > truth[right])
    >>> print(np.abs(found.posterior.median - truth).max() < 0.2, rr.Status(found.status).name)
    True OK
    """
    items = checked(
        values=values,
        prediction=prediction,
        std=std,
        scores=scores,
        groups=groups,
        censored=censored,
        features=features,
    )
    answers = checked_answers(left, right, outcomes, weights, judges)
    dtype = shapes.float_dtype(items, answers)
    tables = study_tables(items, answers, calibration)
    if calibration is None:
        calibration, steps = programs.fit(tables, as_bounds(bounds), then_solve=True)
    elif bounds is None:
        steps = jnp.int32(0)
    else:
        raise ValueError("bounds belongs to a fit, and calibration already has its own.")
    devices = []
    if isinstance(outcomes, Array) and not is_traced((tables, calibration)):
        devices = sorted(outcomes.devices(), key=lambda device: device.id)
    found = programs.solve(tables, calibration, devices=devices)
    posterior = _trimmed(found.posterior, len(items["values"]), dtype)
    return Inference(posterior, calibration, jnp.asarray(found.status), steps + found.sweeps)


def calibrate(
    ref_values: ArrayLike,
    left: ArrayLike,
    right: ArrayLike,
    outcomes: ArrayLike,
    *,
    ref_prediction: ArrayLike | None = None,
    ref_std: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    prediction: ArrayLike | None = None,
    std: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    judges: ArrayLike | None = None,
    n_judges: int | None = None,
) -> Calibration:
    """The fit of `infer` alone, for references and queries that are held in separate arrays.

    Items are numbered from 0: the `n` references, then the `m` queries in `prediction`. It runs
    under `jit` and `vmap`. Under `grad` the calibration is a constant.

    Args:
        ref_values: the references' values, `(n,)`. NaN marks padding.
        left: each comparison's left item, `(comparisons,)`.
        right: its right item. An item and itself are passed over.
        outcomes: as for `infer`.
        ref_prediction: out-of-sample predictions for the references, `(n,)`, NaN where unknown.
        ref_std: the regressor's standard deviations for them.
        groups: a number for each reference's group, such as its chemical series. The queries count
            as members of new groups.
        prediction: the queries' predictions, `(m,)`. NaN marks padding.
        std: the regressor's standard deviations for the queries.
        weights: how many times each comparison counts.
        judges: who gave each answer, from 0.
        n_judges: the number of judges. It is optional, and a judge beyond it is invalid.

    Returns:
        A `Calibration`. Its `status` may be a warning; with `Status.INVALID_INPUT`, `posterior`
        returns NaN.

    A judge orders all pairs of 20 references correctly:

    >>> import rankrefine_jax as rr
    >>> left, right = np.nonzero(~np.eye(20, dtype=bool))
    >>> calibration = rr.calibrate(np.arange(20.0), left, right, left > right)
    >>> rr.Status(calibration.status).name
    'OK'
    """
    known = checked(
        ref_values=ref_values, ref_prediction=ref_prediction, ref_std=ref_std, ref_groups=groups
    )
    asked = checked(prediction=np.zeros(0, bool) if prediction is None else prediction, std=std)
    answers = checked_answers(left, right, outcomes, weights, judges)
    n, m = len(known["ref_values"]), len(asked["prediction"])
    if not n:
        raise ValueError("ref_values is empty: calibrating needs references.")
    dtype = shapes.working_dtype(shapes.float_dtype(known, asked, answers))

    def joined(name: str) -> Array:
        parts = (known.get(f"ref_{name}", np.nan), n), (asked.get(name, np.nan), m)
        return jnp.concatenate([jnp.full(size, part, dtype) for part, size in parts])

    items = {name: joined(name) for name in ("values", "prediction", "std")}
    if groups is not None:
        numbers = joined("groups")
        codes = jnp.searchsorted(jnp.sort(numbers), numbers)
        items["groups"] = jnp.where(jnp.isnan(numbers), -1, codes).astype(jnp.int32)
    tables = tables_of(items, answers, dtype)
    is_valid = tables.is_valid & tables.is_sound.all()
    if judges is not None and n_judges is not None:
        is_valid &= (tables.answers.judge < max(n_judges, 1)).all()
    return programs.fit(tables._replace(is_valid=is_valid), as_bounds(None))[0]


def study_tables(
    items: dict[str, Any], answers: dict[str, Any], calibration: Calibration | None
) -> Tables:
    """The tables of a study, with the columns that its calibration expects."""
    if not len(items["values"]):
        raise ValueError("values is empty: a study needs items.")
    dtype = shapes.working_dtype(shapes.float_dtype(items, answers))
    if calibration is None:
        return tables_of(items, answers, dtype)
    check_calibration(calibration)
    if not hasattr(calibration.model, "predict"):
        raise ValueError(
            "calibration comes from a file of version 1, which models one query at a time. "
            "Use posterior or refine_table with it, or fit again."
        )
    for name, width in calibration.model.widths.items():
        gap = -1 if name == "groups" else np.nan
        items = {name: np.full((len(items["values"]), width), gap)} | items
        if (given := (*np.shape(items[name]), 1, 1)[1]) != width:
            raise ValueError(f"{name} has {given} columns, and calibration was fitted on {width}.")
    tables = tables_of(items, answers, dtype)
    widths = {name: x.shape[1] for name, x in tables.items.features.items()}
    fitted = {name: len(x.centre) for name, x in calibration.model.kernels.items()}
    if widths and widths != fitted:
        own, theirs = sum(widths.values()), sum(fitted.values())
        raise ValueError(f"features has {own} columns, and calibration was fitted on {theirs}.")
    return tables


def as_bounds(bounds: Bounds | None) -> Any:
    if bounds is not None and (not hasattr(bounds, "__len__") or len(bounds) != 2):
        raise ValueError(f"bounds must be a pair (low, high), not {bounds!r}.")
    low, high = (None, None) if bounds is None else bounds
    ends = [-np.inf if low is None else low, np.inf if high is None else high]
    return shapes.as_operand("bounds", ends) * 1.0


@functools.partial(jax.jit, static_argnums=(1, 2))
def _trimmed(posterior: Posterior, items: int, dtype: np.dtype) -> Posterior:
    return in_dtype(jax.tree.map(lambda x: x[:items], posterior), dtype)
