"""Measure a study's report, from its references alone."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from rankrefine_jax._data.progress import report_progress
from rankrefine_jax._data.study import Study
from rankrefine_jax._models.calibrated.model.kernel import is_described
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows.calibrated import forecast, held_out
from rankrefine_jax._workflows.calibrated.accuracy import accuracy_by_judge, judge_accuracy
from rankrefine_jax._workflows.calibrated.forecast import Forecast
from rankrefine_jax._workflows.calibrated.held_out import FEWEST_REFERENCES
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy
from rankrefine_jax._workflows.calibrated.summary import Report, Scores, Source
from rankrefine_jax._workflows.calibrated.trials import Trial, manageable
from rankrefine_jax._workflows.calibrated.verdict import Gain, kinds_of, verdict
from rankrefine_jax._workflows.evaluating import spearman

_BUSIEST = 12  # judges for whom it is measured what they add
_MEDIAN = np.array([0.5])


class Assessment(NamedTuple):
    report: Report
    quantiles: np.ndarray | None  # each reference's held-out median and interval; NaN if not scored
    guesses: np.ndarray | None = None  # the scored ones' medians without any kind of evidence


def assess(solution: SolvedStudy, level: float) -> Assessment:
    """A reused fit is checked as it is, and any other is fitted again for each poorer trial."""
    found = _measured(solution, level)
    return found._replace(report=with_contradictions(found.report, solution))


def with_contradictions(report: Report, solution: SolvedStudy) -> Report:
    if not solution.contradictions:
        return report
    words = " ".join([Status.CONTRADICTED_FIT.message, *solution.contradictions])
    return replace(report, helps=False, verdict=words)


def _measured(solution: SolvedStudy, level: float) -> Assessment:
    full, given = solution.study, solution.fit if solution.fit.is_reused else None
    study, rows = manageable(full)
    # A limit is no value to measure an error from. Nor is a blunder, unless the fit is at fault.
    is_sound = np.nan_to_num(full.of_items(None, full.reference_censored)) == 0
    if not solution.contradictions:
        is_sound[: len(solution.std)] &= solution.posterior.status != Status.OUTLYING_LABEL
    is_sound = is_sound[full.n_queries + rows]
    truth, has_predictions = study.reference_value[is_sound], study.reference_prediction is not None
    is_by_group = not given and held_out.new_groups(study) is not None
    is_coin = solution.fit.found(Status.USELESS_JUDGE)
    report = Report(
        *judge_accuracy(full), {}, level, is_by_group, *verdict(full, is_coin, {}, None)
    )
    if study.n_references < FEWEST_REFERENCES or len(truth) < 2 or solution.fit.limitation:
        return Assessment(replace(report, sources=_sources(full, {})), None)

    trial, levels = Trial.of(study, given), np.array([0.5, (1 - level) / 2, (1 + level) / 2])
    hears = held_out.as_queries_hear(study, held_out.usual_opponents(full))
    groups = None if given else held_out.together(trial)
    # The mean of noisy labels strays from the value, so an interval for it must be wider.
    noise = study.measurements.std_of_means[is_sound] if study.measurements else 0 * truth
    kinds = _testable_kinds(study)

    @functools.cache
    def held(*kept: str, regressor: bool = True) -> np.ndarray:
        poorer = trial.with_only(kept) if set(kept) != set(kinds) else trial
        poorer = poorer if regressor else poorer.without(regressor=True)
        return _widened(held_out.quantiles(poorer, levels, hears, groups)[is_sound], levels, noise)

    def gain(before: np.ndarray, after: np.ndarray) -> Gain:
        return Gain.of(np.abs(before[:, 0] - truth), np.abs(after[:, 0] - truth))

    results: dict[str, np.ndarray] = {}
    has_regressor = bool(np.isfinite(trial.tables.items.prediction).any())
    if has_predictions:
        predicted = _as_given(study, is_sound, levels, noise)
        # Our medians are 0 or 1, which a probability could never match in absolute error.
        predicted = predicted.round() if solution.is_pass_or_fail else predicted
        results |= {"regressor": predicted, "recalibrated": held()}
    report_progress(1, 5)
    if kinds:
        results["judge"] = held(*kinds, regressor=False) if has_regressor else held(*kinds)
        results |= {"both": held(*kinds)} if has_predictions else {}
    best = list(results.values())[-1] if results else held()
    if has_predictions:
        share, *interval = gain(results["regressor"], best)
        report = replace(report, gain=share, gain_interval=(interval[0], interval[1]))

    report_progress(2, 5)
    alone = {kind: gain(held(), held(kind)) for kind in kinds}
    helps, words = verdict(full, is_coin, alone, gain(held(), held(*kinds)) if kinds else None)
    report_progress(3, 5)
    adds = _what_each_adds(trial, lambda x: np.abs(x.left_out(_MEDIAN, hears)[is_sound, 0] - truth))
    if study.features:
        blind = held(*(kind for kind in kinds if kind != "features"))
        adds["features", _features_name(study)] = gain(blind, held(*kinds)).share
    report_progress(4, 5)
    forecasts = {} if given else _forecasts(trial, full)
    report = replace(
        report,
        held_out={name: _scores(x, truth) for name, x in results.items()},
        by_group=groups is not None,
        helps=helps,
        verdict=words,
        sources=_sources(full, adds),
        forecasts=forecasts.pop(None, ()),
        forecasts_of_means=forecasts,
    )
    quantiles = np.full((full.n_references, len(levels)), np.nan)
    quantiles[rows[is_sound]] = best
    return Assessment(report, quantiles, held()[:, 0] if kinds else None)


def _testable_kinds(study: Study) -> list[str]:
    is_compared = (np.maximum(study.links.left, study.links.right) >= study.n_queries).any()
    return [kind for kind in kinds_of(study) if kind != "comparisons" or is_compared]


def _what_each_adds(
    trial: Trial, errors_of: Callable[[Trial], np.ndarray]
) -> dict[tuple[str, str], float]:
    study, same = trial.study, trial.under_the_same_fit()
    counts = np.bincount(study.links.judge, minlength=len(study.judges))
    busiest = np.argsort(-counts, kind="stable")[: min(_BUSIEST, np.count_nonzero(counts))]
    withheld: dict[tuple[str, str], dict[str, Any]]
    withheld = {("score", name): {"scores": i} for i, name in enumerate(trial.solution.fit.scores)}
    withheld |= {("judge", study.judges[i]): {"answers": study.links.judge == i} for i in busiest}
    errors = errors_of(trial)
    return {key: Gain.of(errors_of(same.without(**x)), errors)[0] for key, x in withheld.items()}


def _sources(study: Study, adds: dict[tuple[str, str], float]) -> tuple[Source, ...]:
    found: list[tuple[str, str, int, float | None]] = []
    if study.features:
        count = int(is_described(study.features).sum())
        found.append(("features", _features_name(study), count, None))
    for name, column in study.scores.items():
        own = column[study.n_queries :]
        has = np.isfinite(own)
        rank = spearman(own[has], study.reference_value[has]) if has.sum() > 2 else None
        found.append(("score", name, int(np.isfinite(column).sum()), rank))
    counts = np.bincount(study.links.judge, minlength=len(study.judges))
    accuracy = accuracy_by_judge(study)
    for i in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        right = None if np.isnan(accuracy[i]) else float(accuracy[i])
        found.append(("judge", study.judges[i], int(counts[i]), right))
    return tuple(Source(*row, adds.get(row[:2])) for row in found)


def _features_name(study: Study) -> str:
    first, *others = study.content.columns
    return first + (f" and {len(others):,} more" if others else "")


def _forecasts(trial: Trial, full: Study) -> dict[Any, tuple[Forecast, ...]]:
    """For the means of each grouping, and under None for the items."""
    study, gains = trial.study, {}
    if not study.n_queries:
        return {}
    if study.n_references == full.n_references <= full.n_queries:
        gains["labels", full.n_references] = forecast.gain_from_labels(trial)
    # A sample that has lost its queries' answers cannot speak for the whole.
    if held_out.usual_opponents(study) > 0.75 * held_out.usual_opponents(full):
        gains["comparisons", len(full.links)] = forecast.gain_from_comparisons(trial)
    aims = [None, *study.groups] if gains else []
    return {aim: tuple(Forecast(*more, x[aim]) for more, x in gains.items()) for aim in aims}


def _widened(quantiles: np.ndarray, levels: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Each row's median and other quantiles, once a normal error is added."""
    median, more = quantiles[:, :1], noise[:, None] * ndtri(levels)
    return np.where(
        more == 0, quantiles, median + np.sign(more) * np.hypot(quantiles - median, more)
    )


def _as_given(study: Study, rows: np.ndarray, levels: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The references' own predictions, with a normal interval. A gap counts as the median."""
    truth, predicted, std = (
        study.of_items(None, column)[study.n_queries :][rows]
        for column in (study.reference_value, study.reference_prediction, study.reference_std)
    )
    predicted = np.where(np.isnan(predicted), np.median(truth), predicted)
    std = np.where(np.isnan(std), np.sqrt(np.mean((predicted - truth) ** 2)), np.hypot(std, noise))
    return predicted[:, None] + std[:, None] * ndtri(levels)


def _scores(quantiles: np.ndarray, truth: np.ndarray) -> Scores:
    median, lower, upper = quantiles.T
    # Left out in turn, a constant guess falls just as the truth rises, which is no ranking.
    varies = len(truth) * np.std(median) > 3 * np.std(truth)
    return Scores(
        float(np.mean(np.abs(median - truth))),
        spearman(median, truth) if varies else None,
        float(np.mean((lower <= truth) & (truth <= upper))),
    )
