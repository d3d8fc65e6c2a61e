"""What to expect of a calibration, measured on the references alone."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from rankrefine_jax._data.study import Study
from rankrefine_jax._workflows.calibrated.estimates import estimate
from rankrefine_jax._workflows.calibrated.fit import Fit
from rankrefine_jax._workflows.calibrated.held_out import (
    FEWEST_REFERENCES,
    Fold,
    has_groups,
    without_answers,
)
from rankrefine_jax._workflows.calibrated.repeats import pair_weights

_Z_95 = 1.96


class Scores(NamedTuple):
    """How one way of predicting did on the held-out references."""

    error: float  # mean absolute
    spearman: float | None
    coverage: float


@dataclass(frozen=True)
class Report:
    """What the references say to expect. `str` gives it as text.

    Attributes:
        accuracy: the share of reference pairs that the judges ordered correctly, or None.
        accuracy_interval: its 95% interval, which allows for pairs that share a reference.
        held_out: `error`, `spearman` and `coverage` for `"regressor"`, `"recalibrated"`, `"judge"`
            and `"both"`, as far as the references can measure each.
        level: the probability of the intervals whose coverage is given.
        by_group: whether whole groups were held out.
        helps: whether the comparisons clearly lower the error; None if that is unknown.
        verdict: the same, as a sentence.
    """

    accuracy: float | None
    accuracy_interval: tuple[float, float] | None
    held_out: dict[str, Scores]
    level: float
    by_group: bool
    helps: bool | None
    verdict: str

    def __str__(self) -> str:
        lines = []
        if self.accuracy is not None and self.accuracy_interval:
            low, high = self.accuracy_interval
            lines.append(f"Judge's accuracy: {self.accuracy:.3f} (95%: {low:.3f} to {high:.3f})")
        if self.held_out:
            title = "Held-out groups" if self.by_group else "Held-out references"
            lines.append(f"{title:<20}{'error':>10}{'Spearman':>10}{self.level:>6.0%} coverage")
        for name, (error, spearman, coverage) in self.held_out.items():
            correlation = "-" if spearman is None else f"{spearman:.2f}"
            lines.append(f"  {name:<18}{error:>10.4g}{correlation:>10}{coverage:>15.2f}")
        return "\n".join([*lines, self.verdict])


def report_on(study: Study, folds: list[Fold], level: float) -> Report:
    levels = np.array([0.5, (1 - level) / 2, (1 + level) / 2])
    truth = study.reference_value
    has_predictions = study.reference_prediction is not None
    has_answers = any(len(fold.study.comparisons) for fold in folds)
    ways = {
        "regressor": (has_predictions, lambda fold: _as_given(fold.study, levels)),
        "recalibrated": (
            True,
            lambda fold: estimate(fold.fit, without_answers(fold.study), levels).quantiles,
        ),
        "judge": (
            has_answers,
            lambda fold: (
                estimate(
                    without_regressor(fold.fit), replace(fold.study, std=None), levels
                ).quantiles
            ),
        ),
        "both": (
            has_answers and has_predictions,
            lambda fold: estimate(fold.fit, fold.study, levels).quantiles,
        ),
    }
    results = {}
    for name, (is_measurable, quantiles_of) in ways.items():
        if folds and is_measurable:
            results[name] = np.empty((len(truth), len(levels)))
            for fold in folds:
                results[name][fold.rows] = quantiles_of(fold)

    errors = {name: np.abs(quantiles[:, 0] - truth) for name, quantiles in results.items()}
    helps, verdict = _verdict(errors, has_predictions)
    if not has_predictions:
        results.pop("recalibrated", None)  # It was only the references' median.
    scores = {name: _scores(quantiles, truth) for name, quantiles in results.items()}
    return Report(*judge_accuracy(study), scores, level, has_groups(study), helps, verdict)


def judge_accuracy(study: Study) -> tuple[float | None, tuple[float, float] | None]:
    """The accuracy on reference pairs, with Wilson's interval at the jackknife's sample size."""
    pairs, values = study.pairs, study.reference_value
    order = np.sign(values[pairs.left] - values[pairs.right])
    weights = pair_weights(pairs, np.arange(len(pairs))) * (order != 0)
    total = weights.sum()
    if not total:
        return None, None
    right = np.where(order > 0, pairs.outcome, 1 - pairs.outcome)
    accuracy = float(weights @ right / total)

    residuals = weights * (right - accuracy)
    by_reference = np.bincount(np.append(pairs.left, pairs.right), np.tile(residuals, 2))
    variance = (by_reference @ by_reference - residuals @ residuals) / total**2
    size = min(total, accuracy * (1 - accuracy) / variance) if variance > 1e-15 else total
    pull = _Z_95**2 / size
    centre = (accuracy + pull / 2) / (1 + pull)
    half = np.sqrt(pull * max(accuracy * (1 - accuracy), 0) + pull**2 / 4) / (1 + pull)
    return accuracy, (float(centre - half), float(min(centre + half, 1)))


def _as_given(fold: Study, levels: np.ndarray) -> np.ndarray:
    assert fold.reference_prediction is not None
    residual = np.sqrt(np.mean((fold.reference_prediction - fold.reference_value) ** 2))
    std = np.full(fold.n_queries, residual) if fold.std is None else fold.std
    return fold.prediction[:, None] + std[:, None] * ndtri(levels)


def without_regressor(fit: Fit) -> Fit:
    """The same judges, with the references' distribution in place of the regressor."""
    regressor, opinion = fit.model.regressor, fit.model.opinion
    zero = 0 * regressor.slope
    echoed = opinion.echo**2 * (1 - regressor.slope**2).clip(0)
    model = fit.model._replace(
        regressor=regressor._replace(
            direct_share=zero, intercept=zero, slope=zero, ranked_std=zero + 1
        ),
        opinion=opinion._replace(gain=zero + 1, echo=zero, std=(opinion.std**2 + echoed) ** 0.5),
    )
    return replace(fit, model=model)


def _scores(quantiles: np.ndarray, truth: np.ndarray) -> Scores:
    from scipy.stats import rankdata  # Slow to import, and only reports need it.

    median, lower, upper = quantiles.T
    varies = np.ptp(median) > 0 and np.ptp(truth) > 0
    return Scores(
        float(np.mean(np.abs(median - truth))),
        float(np.corrcoef(rankdata(median), rankdata(truth))[0, 1]) if varies else None,
        float(np.mean((lower <= truth) & (truth <= upper))),
    )


def _verdict(errors: dict[str, np.ndarray], has_predictions: bool) -> tuple[bool | None, str]:
    if "judge" not in errors:
        return None, (
            "Whether the comparisons help is unknown: measuring it takes at least "
            f"{FEWEST_REFERENCES} references, and comparisons between them."
        )
    before, after = errors["recalibrated"], errors["both" if has_predictions else "judge"]
    gains = before - after
    is_clear = bool(gains.mean() > 1.645 * gains.std(ddof=1) / np.sqrt(len(gains)))
    share = gains.mean() / (before.mean() or 1)
    if not has_predictions:
        return None, (
            f"The judge {'beats' if is_clear else 'does not clearly beat'} a constant guess, but "
            "whether it helps the regressor is unknown until the references have predictions."
        )
    if is_clear:
        return True, f"The comparisons help: they cut the recalibrated error by {share:.0%}."
    return False, (
        "The comparisons do not clearly help: they change the recalibrated error by "
        f"{-share:+.0%}, and the references show no gain beyond chance."
    )
