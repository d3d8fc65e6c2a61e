"""The method `calibrated`: from a study to result columns, saying what was fitted."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from rankrefine_jax._data.messages import counted, logger, option, quote, quote_all, warn
from rankrefine_jax._data.progress import report_progress
from rankrefine_jax._data.study import Study
from rankrefine_jax._models.calibrated.arrangement.columns import pool_distance
from rankrefine_jax._models.calibrated.arrangement.findings import CLEAR, agreement
from rankrefine_jax._models.calibrated.model.tables import Answers
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows import picking
from rankrefine_jax._workflows.calibrated.accuracy import judge_accuracy
from rankrefine_jax._workflows.calibrated.contradictions import contradictions
from rankrefine_jax._workflows.calibrated.fit import Fit, fit_study
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy, solve
from rankrefine_jax._workflows.calibrated.stored import stored_fit
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.paper.methods import Columns

_WARNINGS = (
    Status.ONE_SIDED_PAIRS,
    Status.LITTLE_DATA,
    Status.USELESS_JUDGE,
    Status.REVERSED_JUDGE,
    Status.UNSETTLED,
)
_ENOUGH_TO_COVER = 15  # references beyond the middle query
_MOST_GRADES = 11
_LEAST_REPEATS = 3  # of one number beyond the references, before it looks like a code
_FEWEST_TO_NAME = 30  # answers of a judge who is called reversed


def calibrated(study: Study, options: Options) -> Columns:
    """The queries' columns."""
    columns = item_columns(solved(study, options.calibration), options)
    return {name: column[: study.n_queries] for name, column in columns.items()}


def solved(study: Study, calibration: object) -> SolvedStudy:
    """Fit the study unless a calibration is given, solve it, and warn of what that shows."""
    report_progress(0, 10)
    fit = choose_fit(study, calibration)
    report_progress(1, 10)
    n = study.n_queries + study.n_references
    solution = solve(fit, study, progress=lambda x: report_progress(round(n * (0.1 + 0.9 * x)), n))
    if fit.is_reused and (found := tuple(contradictions(fit, study))):
        return _contradicted(solution, found)
    _warn_of_blunders(solution)
    _warn_of_codes(solution)
    _warn_of_shift(solution)
    if solution.whole and int(solution.whole.status) != solution.fit.calibration.status:
        warn(Status(int(solution.whole.status)).message)
    return solution


def item_columns(solution: SolvedStudy, options: Options) -> Columns:
    """Each item's estimate and central interval, with the queries first."""
    n, lower_is_better = solution.study.n_queries, options.lower_is_better
    levels, refined = (1 + np.array([-options.level, options.level])) / 2, solution.estimates
    lower, upper = solution.quantiles(levels).T
    lower, upper = np.minimum(lower, refined), np.maximum(upper, refined)  # around a probability
    if hint := bounds_hint(solution, np.append(lower, upper)):
        logger.info(hint)
    columns = {"refined": refined, "refined_std": solution.std, "lower": lower, "upper": upper}
    columns["n_comparisons"] = np.asarray(solution.posterior.count, int)
    columns["status"] = np.asarray(solution.posterior.status)
    if options.threshold is not None:
        above = solution.prob_above(options.threshold, or_equal=lower_is_better)
        columns |= {"prob_below": 1 - above} if lower_is_better else {"prob_above": above}
    if options.top:
        shared = (part[:n] for part in solution.shared_parts(np.random.default_rng(1)))
        quantiles, own = solution.quantiles(picking.LEVELS)[:n], solution.own_std[:n]
        chances = picking.prob_top(quantiles, options.top, lower_is_better, shared, own)
        columns["prob_top"] = solution.study.of_items(chances, None)
    return columns


def bounds_hint(solution: SolvedStudy, ends: np.ndarray) -> str | None:
    """If the labels look like a short scale of grades, and these ends of intervals leave it."""
    grades = np.unique(solution.study.reference_value)
    is_scale = 1 < len(grades) <= min(_MOST_GRADES, solution.study.n_references / 2)
    if solution.fit.is_reused or not is_scale:
        return None
    low, high = solution.study.bounds
    is_beyond = (ends < grades[0]) & (low is None) | (ends > grades[-1]) & (high is None)
    return (
        f"The values look like grades from {grades[0]:g} to {grades[-1]:g}, and some intervals "
        f"reach beyond them. If the scale ends there, give its ends with {option('bounds')}."
        if is_beyond.any()
        else None
    )


def choose_fit(study: Study, calibration: object) -> Fit:
    """The calibration that was given, or else a new one."""
    if isinstance(calibration, Fit):  # Its findings were told when it was made.
        return calibration
    if calibration is None:
        fit = fit_study(study)
        _explain(study)
    else:
        fit = stored_fit(calibration)
        logger.info("Using the calibration as given.")
        strangers = sorted(set(study.judges) - set(fit.judges) - {""})
        if strangers and len(study.links):
            warn(
                f"The calibration does not know {quote_all(strangers)}, and takes them for its "
                "typical judge. Calibrate again if they may differ."
            )
    for status in filter(fit.found, _WARNINGS):
        if status == Status.LITTLE_DATA:
            warn(status.message + " More comparisons would help too." * bool(len(study.links)))
        elif len(study.links):
            is_reversed = status == Status.REVERSED_JUDGE
            warn(status.message + (_reversed_judges(study) if is_reversed else ""))
    return fit


def _contradicted(solution: SolvedStudy, found: tuple[str, ...]) -> SolvedStudy:
    """The other warnings would then blame the wrong thing."""
    warn(" ".join([Status.CONTRADICTED_FIT.message, *found]))
    status: Any = np.array(solution.posterior.status)
    is_query = np.arange(len(status)) < solution.study.n_queries
    status[is_query & (status == Status.OK)] = Status.CONTRADICTED_FIT
    posterior = solution.posterior._replace(status=status)
    return replace(solution, posterior=posterior, contradictions=found)


def _explain(study: Study) -> None:
    """Log what was learned, and from what."""
    accuracy, interval = judge_accuracy(study)
    if accuracy is not None and interval:
        pairs = counted(len(study.pairs), "answer") + " to pairs of references"
        logger.info("Judge: accuracy %.3f (%.3f to %.3f) on %s.", accuracy, *interval, pairs)
    elif len(study.comparisons) and not len(study.others):
        warn("There are no reference pairs, so the judge was fitted on the queries' comparisons.")
    if study.reference_prediction is None and np.isfinite(study.prediction).any():
        logger.info("The references have no predictions, so no label tests the regressor directly.")
        if study.std is None:
            warn(
                "The regressor's uncertainty is unknown, so it starts from the references' spread. "
                "Add a column 'std' to the predictions, or 'prediction' to the references."
            )


def _reversed_judges(study: Study) -> str:
    values = study.of_items(None, study.reference_value)
    prediction = study.of_items(study.prediction, study.reference_prediction)
    judge, count = study.links.judge, len(study.judges)
    answers = Answers(*(getattr(study.links, name) for name in Answers._fields))
    is_reversed = agreement(values, prediction, answers, judge, count) < -CLEAR
    is_reversed &= np.bincount(judge, minlength=count) >= _FEWEST_TO_NAME
    names = [study.judges[code] for code in np.flatnonzero(is_reversed) if count > 1]
    return (
        f" This holds for {quote_all(names)}." * bool(names) + " Such answers are read in reverse."
    )


def _warn_of_blunders(solution: SolvedStudy) -> None:
    study = solution.study
    rows = np.flatnonzero(solution.posterior.status[study.n_queries :] == Status.OUTLYING_LABEL)
    if len(rows):
        names = map(str, rows if study.reference_ids is None else study.reference_ids[rows])
        warn(
            f"Doubtful {'reference' if len(rows) == 1 else 'references'} {quote_all(names)}, "
            f"{'at' if len(rows) == 1 else 'the first at'} {study.reference_value[rows[0]]:g}. "
            + Status.OUTLYING_LABEL.message
        )


def _warn_of_codes(solution: SolvedStudy) -> None:
    """Of numbers beyond the references' that repeat or lie far out, as a code for failure would."""
    study, n = solution.study, solution.study.n_queries
    rows = np.flatnonzero(solution.posterior.status[:n] == Status.EXTRAPOLATED)
    columns = {"The prediction": study.of_items(study.prediction, study.reference_prediction)}
    columns |= {f"The score {quote(name)}": column for name, column in study.scores.items()}
    for name, column in columns.items():
        # Without references, the other queries show what is usual.
        usual = column[n:] if np.isfinite(column[n:]).any() else np.delete(column, rows)
        low, high = np.nanmin(usual, initial=np.inf), np.nanmax(usual, initial=-np.inf)
        numbers, counts = np.unique(column[rows], return_counts=True)
        excess = np.maximum(low - numbers, numbers - high)
        is_odd = (excess > (high - low) / 2) | ((excess > 0) & (counts >= _LEAST_REPEATS))
        if is_odd.any() and low <= high:
            warn(
                f"{name} is far from the usual {low:g} to {high:g} for "
                f"{counted(int(counts[is_odd].sum()), 'query')}, such as at "
                f"{numbers[is_odd][counts[is_odd].argmax()]:g}. {Status.EXTRAPOLATED.message}"
            )


def _warn_of_shift(solution: SolvedStudy) -> None:
    """Compare the queries' mean normal score among the references with theirs, which is 0."""
    study = solution.study
    if not (study.n_queries and study.n_references):
        return
    values = np.sort(study.reference_value)
    refined = solution.quantiles(np.array([0.5]))[: study.n_queries, 0]
    ranks = np.searchsorted(values, refined, "left") + np.searchsorted(values, refined, "right")
    own = np.searchsorted(values, values, "left") + np.searchsorted(values, values, "right")
    shift = np.subtract(*(ndtri((x + 1) / (2 * len(values) + 2)).mean() for x in (ranks, own)))
    is_clear = abs(shift) > max(2.5 * np.sqrt(1 / study.n_references + 1 / study.n_queries), 0.3)
    # Picks that were measured move the references' mean, and leave the queries as well covered.
    measured, wanted = np.sign(shift) * values, np.sign(shift) * refined
    is_covered = np.sum(measured > np.median(wanted)) >= _ENOUGH_TO_COVER
    if is_clear and not (is_covered and np.mean(wanted > measured.max()) < 0.1):
        direction = "above" if shift > 0 else "below"
        warn(
            f"The pool of queries is shifted: on average {abs(shift):.1f} standard deviations "
            f"{direction} the references. {_cause_of_shift(study)}"
        )
    elif _columns_differ(solution):
        kinds = ["predictions"] * bool(np.isfinite(study.prediction).any())
        kinds += ["scores"] * bool(study.scores)
        warn(
            f"The pool of queries is shifted: its {' or '.join(kinds)} differ from the references' "
            "beyond chance. The intervals may be far too narrow. Measure some queries"
            + (", or compare them with references." if len(study.links) else ".")
        )


def _cause_of_shift(study: Study) -> str:
    low, high = study.reference_value.min(), study.reference_value.max()
    is_outside = (study.prediction < low) | (study.prediction > high)
    if study.reference_prediction is None and is_outside.mean() > 0.9:
        return (
            f"The predictions, around {np.nanmedian(study.prediction):.3g}, lie outside the "
            f"values, {low:.3g} to {high:.3g}, and no reference has a prediction to show how the "
            "two relate. If they are centred or in another unit, convert them, or add the "
            "references' predictions. Otherwise measure a few of the queries."
        )
    return Status.SHIFTED_POOL.message


def _columns_differ(solution: SolvedStudy) -> bool:
    """References that spread far wider in some column, as with picks added, cover the queries."""
    study, n = solution.study, solution.study.n_queries
    columns = study.of_items(study.prediction, study.reference_prediction), *study.scores.values()
    if np.any((study.links.left < n) != (study.links.right < n)):
        return False
    if not pool_distance(np.column_stack(columns), np.arange(len(columns[0])) >= n):
        return False
    spreads = (
        [np.ptp(np.nanquantile(x, [0.25, 0.75])) for x in parts]
        for parts in (np.split(column, [study.n_queries]) for column in columns)
        if all(np.isfinite(x).any() for x in parts)
    )
    return not any(measured > 1.3 * wanted for wanted, measured in spreads)
