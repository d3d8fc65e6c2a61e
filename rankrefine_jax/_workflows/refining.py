"""`refine_table`: three tables in, one row per query out."""

from collections.abc import Callable, Sequence

import numpy as np

from rankrefine_jax._data.frames import Frame, from_frames, query_frame
from rankrefine_jax._data.messages import counted, listed, logger, warn
from rankrefine_jax._data.study import Study
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows import picking
from rankrefine_jax._workflows.calibrated.method import calibrated
from rankrefine_jax._workflows.gathering import study_of
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.paper import methods as paper
from rankrefine_jax._workflows.paper.methods import Columns

# A method returns the columns below and `status`, as `Status` codes. Any others come last.
_ESTIMATES = ("refined", "refined_std", "lower", "upper")
_METHODS: dict[str, Callable[[Study, Options], Columns]] = {
    "calibrated": calibrated,
    "gated": paper.paper_variant,
    "temp": paper.paper_variant,
    "mle": paper.paper_variant,
    "map": paper.paper_variant,
    "rankrefine": paper.rankrefine,
    "projection": paper.projection,
}


def refine_table(
    predictions: Frame,
    references: Frame,
    comparisons: Frame | None,
    *,
    method: str = "calibrated",
    calibration: object = None,
    level: float = 0.9,
    threshold: float | None = None,
    top: int | None = None,
    lower_is_better: bool = False,
    score: str | Sequence[str] | None = None,
    std: float | None = None,
    temperature: float | None = None,
    temperature_from: str | None = None,
    accuracy: float | None = None,
    gamma: float | None = None,
    unit: float | None = None,
) -> Frame:
    """Refine a table of predictions with a table of comparisons.

    The tables are pandas or Polars frames. The order of their rows changes nothing. What was
    fitted is logged to the logger `rankrefine_jax`, at level INFO.

    Args:
        predictions: the queries: `id`, `prediction` and optionally `std`.
        references: the items of known value: `id`, `value` and optionally an out-of-sample
            `prediction`, `std` and `group`. With a `calibration`, it may have no rows.
        comparisons: `left`, `right`, `outcome` (1 where left is greater) and optionally `judge`.
            Each row holds any two items, though only `calibrated` uses two queries. None stands
            for no comparisons.
        method: `"calibrated"`; `"gated"`, the paper's final method, or its variants `"temp"`,
            `"mle"` and `"map"`; or the baselines `"rankrefine"` and `"projection"`.
        calibration: for `calibrated`, what `calibrate_table` returned or the path of a saved one.
            By default the tables are calibrated afresh.
        level: the probability of the interval from `lower` to `upper`.
        threshold: adds the column `prob_above`, the probability of a value above it.
        top: adds the column `prob_top`, the probability of being among the best `top` queries.
        lower_is_better: the best are the smallest, and `threshold` adds `prob_below` instead.
        score: one or more columns of both `predictions` and `references` in which a judge scores
            each item. They stand in for the comparisons, or add to them.
        std: one standard deviation for all the predictions. By default it is the column `std`,
            or else it comes from the errors of the references' predictions.
        temperature: for `gated` and `temp`, in label units, in place of the fitted one.
        temperature_from: for `gated` and `temp`. `"judge"` fits the temperature to the answers
            on reference pairs, and is the default if there are any. `"labels"` fits it to the
            references' true order.
        accuracy: for `gated`, the judge's accuracy, in place of the measured one.
        gamma: for `gated`; see `gate`.
        unit: for `gated`; see `gate`.

    Returns:
        A frame of the same kind as `predictions`, with its ids and its order, and the columns
        `id`, `prediction`, `refined`, `refined_std`, `lower`, `upper`, `n_comparisons` and
        `status`, which is the name of a `Status` in lower case.

    Raises:
        InputError: for a table that cannot be used, or an option that is out of range or does
            not apply to the method.

    Warns:
        DataWarning: of comparisons that were left out, and of a judge that cannot be trusted.

    >>> import polars as pl
    >>> import rankrefine_jax as rr
    >>> predictions = pl.DataFrame({"id": ["q"], "prediction": [1.0], "std": [1.0]})
    >>> references = pl.DataFrame({"id": ["a", "b"], "value": [2.0, 3.0]})
    >>> comparisons = pl.DataFrame({"left": ["q", "b"], "right": ["a", "q"], "outcome": [1, 1]})
    >>> result = rr.refine_table(
    ...     predictions, references, comparisons, method="temp", temperature=0.1
    ... )
    >>> print(f"{result['refined'][0]:.2f}", result["status"][0])
    2.20 ok
    """
    options = Options(
        method=method,
        calibration=calibration,
        level=level,
        threshold=threshold,
        top=top,
        lower_is_better=lower_is_better,
        score=score,
        std=std,
        temperature=temperature,
        temperature_from=temperature_from,
        accuracy=accuracy,
        gamma=gamma,
        unit=unit,
    )
    inputs = from_frames(predictions, references, comparisons)
    return query_frame(predictions, inputs, refine_study(study_of(inputs, options), options))


def refine_study(study: Study, options: Options) -> Columns:
    """The result's columns, but for `id`, in the study's order of queries."""
    announce(study, options.method)
    if study.n_queries:
        columns = _METHODS[options.method](study, options)
    else:
        columns = dict.fromkeys([*_ESTIMATES, "status"], np.empty(0))
    if options.method != "calibrated" or not study.n_queries:
        columns |= picking.normal_columns(options, columns["refined"], columns["refined_std"])
    first = {name: columns.pop(name) for name in _ESTIMATES}
    first |= {"n_comparisons": columns.pop("n_comparisons", study.counts)}
    first |= {"status": columns.pop("status")}
    return with_status_words({"prediction": study.prediction} | first | columns, study)


def announce(study: Study, method: str = "calibrated") -> None:
    of_queries = int(np.sum(np.minimum(study.links.left, study.links.right) < study.n_queries))
    parts = [counted(study.n_queries, "query"), counted(study.n_references, "reference")]
    if len(study.links):
        parts.append(counted(of_queries, "comparison") + " of a query")
        parts.append(counted(len(study.links) - of_queries, "reference pair"))
    logger.info("%s.", listed(parts))
    if of_queries or study.scores or study.features:
        return
    if len(study.links) or method != "calibrated":
        warn("No query is compared with a reference, so the judge adds nothing to the results.")
    elif np.isfinite(study.prediction).any():
        warn("The predictions are the only evidence on each query, so they are just recalibrated.")
    elif study.n_queries and not study.groups:
        warn("Nothing tells the queries apart, so they all get one estimate.")


def with_status_words(columns: Columns, study: Study) -> Columns:
    """The columns, with names for the status codes. Any rows past the queries are references."""
    is_blunder = columns["status"] == Status.OUTLYING_LABEL
    words = np.where(is_blunder, "outlying_label", "reference").astype(object)
    words[: study.n_queries] = _status_words(columns["status"][: study.n_queries])
    return columns | {"status": words}


def with_references(columns: Columns, study: Study) -> Columns:
    """The queries' result, followed by a row for each reference."""
    values, ends = study.reference_value, np.append(study.links.left, study.links.right)
    counts = np.bincount(ends, minlength=study.n_queries + len(values))[study.n_queries :]
    known = dict.fromkeys(("refined", "lower", "upper"), values) | {"refined_std": 0 * values}
    known |= {"n_comparisons": counts, "status": np.full(len(values), "reference", object)}
    return {
        name: study.of_items(x, known.get(name))
        for name, x in columns.items()
        if name != "prediction"
    }


def _status_words(codes: np.ndarray) -> np.ndarray:
    distinct, index, counts = np.unique(codes, return_inverse=True, return_counts=True)
    statuses = [Status(code) for code in distinct]
    for status, count in zip(statuses, counts, strict=True):
        report = f"{counted(count, 'query')} with status {status.name.lower()}: {status.message}"
        if status.is_error:
            warn(report)
        elif status != Status.OK:
            logger.info(report)
    return np.array([status.name.lower() for status in statuses], object)[index]
