"""`evaluate_table`: an earlier result, scored against the truth that arrived later."""

import numpy as np

from rankrefine_jax._data.frames import Frame, frame_like, table_of
from rankrefine_jax._data.ids import Items, unique_ids
from rankrefine_jax._data.messages import InputError, counted, warn
from rankrefine_jax._data.numbers import numbers_or_gaps, numbers_or_limits
from rankrefine_jax._data.qualifiers import warn_of_unnamed_qualifier
from rankrefine_jax._data.table import Table
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.paper.methods import Columns


def evaluate_table(
    result: Frame, truth: Frame, *, top: int | None = None, lower_is_better: bool = False
) -> Frame:
    """Score a result against values that were measured since, beside the regressor's predictions.

    Rows are matched by id. Only the queries of the result that now have a value count.

    Args:
        result: what `fit_table(...).table()` or `refine_table` returned.
        truth: `id` and `value`. Rows with no value are passed over, so a sheet of items will do.
        top: adds `hits`, how many of the best `top` by each estimate are truly among the best.
        lower_is_better: with `top`, the best are the smallest.

    Returns:
        A frame of the same kind as `result`. Its `estimate` is `prediction`, if the result has any,
        and then `refined`. Each has `n`, the mean absolute `error`, the intervals' `coverage` and
        the `spearman` rank correlation.

    >>> import polars as pl
    >>> import rankrefine_jax as rr
    >>> result = pl.DataFrame({"id": ["a", "b"], "prediction": [0, 0], "refined": [1, 3]})
    >>> truth = pl.DataFrame({"id": ["b", "a"], "value": [4, 1]})
    >>> rr.evaluate_table(result, truth)["estimate", "error"].rows()
    [('prediction', 2.5), ('refined', 0.5)]
    """
    options = Options(top=top, lower_is_better=lower_is_better)
    return frame_like(
        result, evaluate(table_of(result, "result"), table_of(truth, "truth"), options)
    )


def evaluate(result: Table, truth: Table, options: Options) -> Columns:
    def column(name: str) -> np.ndarray:
        return numbers_or_gaps(result, name) if result.has(name) else np.full(result.height, np.nan)

    values = matched(result, truth)
    estimates = {name: column(name) for name in ("prediction", "refined")}
    rows = np.isfinite(values + estimates["refined"])
    if result.has("status"):
        rows &= (
            ~result.text("status").fill_null("").is_in(["reference", "outlying_label"]).to_numpy()
        )
    if not rows.any():
        raise InputError(
            f"No query of {result.name} has a value in {truth.name}. Check that they share ids."
        )
    if np.isnan(estimates["prediction"][rows]).all():
        del estimates["prediction"]
    elif lacking := int(np.isnan(estimates["prediction"][rows]).sum()):
        warn(f"Left out {counted(lacking, 'query')} with no prediction to compare with.")
        rows &= np.isfinite(estimates["prediction"])

    values, lower, upper = values[rows], column("lower")[rows], column("upper")[rows]
    held = np.mean(np.where(np.isnan(lower + upper), np.nan, (lower <= values) & (values <= upper)))
    guesses = [estimate[rows] for estimate in estimates.values()]
    columns = {
        "estimate": np.array(list(estimates), object),
        "n": np.full(len(guesses), len(values)),
        "error": np.abs(np.array(guesses) - values).mean(axis=1),
        "coverage": np.array([np.nan, held][-len(guesses) :]),
        "spearman": np.array([spearman(guess, values) for guess in guesses], float),
    }
    if options.top:
        sign = -1 if options.lower_is_better else 1
        best = _membership(sign * values, options.top) > 0
        columns["hits"] = np.array([_membership(sign * x, options.top) @ best for x in guesses])
    return columns


def spearman(first: np.ndarray, second: np.ndarray) -> float | None:
    from scipy.stats import rankdata  # Slow to import.

    varies = np.ptp(first) > 0 and np.ptp(second) > 0
    return float(np.corrcoef(rankdata(first), rankdata(second))[0, 1]) if varies else None


def matched(result: Table, truth: Table) -> np.ndarray:
    """The true value in each row of the result, or NaN."""
    unique_ids(truth)
    rows = Items(unique_ids(result), result.height).find(truth, "id")
    values, censored = numbers_or_limits(truth, "value")
    warn_of_unnamed_qualifier(truth)
    for fault, faulty in (
        (f"whose id is not in {result.name}", (rows < 0) & np.isfinite(values)),
        ("that are only limits", (rows >= 0) & (censored != 0)),
    ):
        if faulty.any():
            first = truth.locate(int(faulty.argmax()))
            warn(f"Left out {counted(int(faulty.sum()), 'value')} {fault}. The first: {first}.")
    found, is_usable = np.full(result.height, np.nan), (rows >= 0) & (censored == 0)
    found[rows[is_usable]] = values[is_usable]
    return found


def _membership(merit: np.ndarray, top: int) -> np.ndarray:
    """1 among the best `top`. Those tied for the last place share what is left."""
    last = np.sort(merit)[-min(top, len(merit))]
    left = min(top, len(merit)) - np.sum(merit > last)
    return np.where(merit == last, left / np.sum(merit == last), merit > last)
