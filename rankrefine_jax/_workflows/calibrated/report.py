"""Measure a study's report, from its references alone."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from rankrefine_jax._data.messages import listed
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
from rankrefine_jax._workflows.evaluating import spearman

_BUSIEST = 12  # judges for whom it is measured what they add
_MEDIAN = np.array([0.5])
_Z_90 = 1.645


class Assessment(NamedTuple):
    report: Report
    quantiles: np.ndarray | None  # each reference's held-out median and interval; NaN if not scored


def assess(solution: SolvedStudy, level: float) -> Assessment:
    full = solution.study
    study, rows = manageable(full)
    # A limit is no value to measure an error from, and neither is a blunder.
    is_sound = np.nan_to_num(full.of_items(None, full.reference_censored)) == 0
    is_sound[: len(solution.std)] &= solution.posterior.status != Status.OUTLYING_LABEL
    is_sound = is_sound[full.n_queries + rows]
    truth, has_predictions = study.reference_value[is_sound], study.reference_prediction is not None
    kinds = {"comparisons": len(full.links), "scores": full.scores, "features": full.features}
    evidence = listed([kind for kind, given in kinds.items() if given])
    groups, verdict = held_out.new_groups(study), _verdict({}, False, evidence)
    report = Report(
        *judge_accuracy(full), {}, level, groups is not None, *verdict, sources=_sources(full, {})
    )
    if study.n_references < FEWEST_REFERENCES or len(truth) < 2:
        return Assessment(report, None)

    trial, levels = Trial.of(study), np.array([0.5, (1 - level) / 2, (1 + level) / 2])
    hears = held_out.as_queries_hear(study, held_out.usual_opponents(full))
    groups = held_out.together(trial)

    def held(trial: Trial) -> np.ndarray:
        return held_out.quantiles(trial, levels, hears, groups)[is_sound]

    # The mean of noisy labels strays from the value, so an interval for it must be wider.
    noise = study.measurements.std_of_means[is_sound] if study.measurements else 0 * truth
    results = {"regressor": _as_given(study, is_sound, levels, noise)} if has_predictions else {}
    for done, (name, poorer) in enumerate(_rows(trial)):
        report_progress(done, 5)
        results[name] = _widened(held(poorer), levels, noise)
    *_, best = results
    errors = {name: np.abs(x[:, 0] - truth) for name, x in results.items()}
    scores = {name: _scores(x, truth) for name, x in results.items()}
    if has_predictions:
        share, doubt = gain_of(errors["regressor"], errors[best])
        report = replace(report, gain=share, gain_interval=(share - doubt, min(share + doubt, 1.0)))
    else:
        del scores["recalibrated"]  # It was only the references' median.

    report_progress(3, 5)
    adds = _what_each_adds(trial, lambda x: np.abs(x.left_out(_MEDIAN, hears)[is_sound, 0] - truth))
    if study.features:
        blind = np.abs(held(trial.without(features=True))[:, 0] - truth)
        adds["features", _features_name(study)] = gain_of(blind, errors[best])[0]
    report_progress(4, 5)
    helps, sentence = _verdict(errors, has_predictions, evidence)
    report = replace(
        report, held_out=scores, by_group=groups is not None, helps=helps, verdict=sentence
    )
    report = replace(report, sources=_sources(full, adds), forecasts=tuple(_forecasts(trial, full)))
    quantiles = np.full((full.n_references, len(levels)), np.nan)
    quantiles[rows[is_sound]] = results[best]
    return Assessment(report, quantiles)


def _rows(trial: Trial) -> Iterator[tuple[str, Trial]]:
    """The rows that need a fit, with the whole study last."""
    study, links = trial.study, trial.study.links
    is_compared = (np.maximum(links.left, links.right) >= study.n_queries).any()
    if not (study.scores or study.features or is_compared):
        yield "recalibrated", trial
        return
    yield "recalibrated", trial.without(answers=..., scores=slice(None), features=True)
    has_regressor = np.isfinite(trial.tables.items.prediction).any()
    yield "judge", trial.without(regressor=True) if has_regressor else trial
    if study.reference_prediction is not None:
        yield "both", trial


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
    return {key: gain_of(errors_of(same.without(**x)), errors)[0] for key, x in withheld.items()}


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


def _forecasts(trial: Trial, full: Study) -> Iterator[Forecast]:
    study = trial.study
    if not study.n_queries:
        return
    if study.n_references == full.n_references <= full.n_queries:
        yield Forecast("labels", full.n_references, forecast.gain_from_labels(trial))
    # A sample that has lost its queries' answers cannot speak for the whole.
    if held_out.usual_opponents(study) > 0.75 * held_out.usual_opponents(full):
        yield Forecast("comparisons", len(full.links), forecast.gain_from_comparisons(trial))


def gain_of(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """The share by which the mean error fell, and half the width of its 90% interval."""
    size = before.mean() or 1
    left = after.mean() / size
    spread = np.std(after - left * before, ddof=1) / np.sqrt(len(after))
    return float(before.mean() / size - left), float(_Z_90 * spread / size)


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


def _verdict(
    errors: dict[str, np.ndarray], has_predictions: bool, evidence: str
) -> tuple[bool | None, str]:
    if not evidence:
        return None, "There are no comparisons or scores, so the regressor was only recalibrated."
    if "judge" not in errors:
        return None, (
            f"Whether the {evidence} help is unknown: measuring it takes at least "
            f"{FEWEST_REFERENCES} references, with {evidence} of their own."
        )
    share, doubt = gain_of(errors["recalibrated"], errors["both" if has_predictions else "judge"])
    is_clear = bool(share > doubt)
    if not has_predictions:
        return None, (
            f"The {evidence} {'beat' if is_clear else 'do not clearly beat'} a constant guess. "
            "Whether they help a regressor is unknown until the references have predictions."
        )
    if is_clear:
        return True, (
            f"The {evidence} help: they cut the recalibrated error by {share:.0%} "
            f"(90% interval: {share - doubt:.0%} to {min(share + doubt, 1):.0%})."
        )
    if abs(share) + doubt < 0.01:
        return False, f"The {evidence} make no difference: the model found nothing in them."
    if share + doubt < 0:
        return False, f"The {evidence} do harm: they raise the recalibrated error by {-share:.0%}."
    return False, (
        f"Whether the {evidence} help is open. On so few references, they could cut the "
        f"recalibrated error by {min(share + doubt, 1):.0%} or raise it by "
        f"{doubt - share:.0%} (90% interval)."
    )
