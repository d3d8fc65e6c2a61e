"""What to expect of a calibration, measured on the references alone."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from rankrefine_jax._data.study import Pairs, Study
from rankrefine_jax._workflows.calibrated import held_out
from rankrefine_jax._workflows.calibrated.held_out import FEWEST_REFERENCES
from rankrefine_jax._workflows.evaluating import spearman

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
            lines.append(
                f"{title:<20}{'mean absolute error':>20}{'Spearman':>10}{self.level:>6.0%} coverage"
            )
        for name, (error, rank, coverage) in self.held_out.items():
            correlation = "-" if rank is None else f"{rank:.2f}"
            lines.append(f"  {name:<18}{error:>20.4g}{correlation:>10}{coverage:>15.2f}")
        return "\n".join([*lines, self.verdict])


def report_on(study: Study, level: float) -> Report:
    levels = np.array([0.5, (1 - level) / 2, (1 + level) / 2])
    truth, predicted, links = study.reference_value, study.reference_prediction, study.links
    has_predictions = predicted is not None
    has_judges = (
        bool(study.scores) or (np.maximum(links.left, links.right) >= study.n_queries).any()
    )
    results = {}
    if study.n_references >= FEWEST_REFERENCES:
        if has_predictions:
            results["regressor"] = _as_given(study, levels)
        results["recalibrated"] = held_out.quantiles(study, levels, judges=False)
        if has_judges:
            results["judge"] = held_out.quantiles(study, levels, regressor=False)
        if has_judges and has_predictions:
            results["both"] = held_out.quantiles(study, levels)

    # A limit is no value to measure an error from.
    is_exact = (
        np.full(len(truth), True)
        if study.reference_censored is None
        else study.reference_censored == 0
    )
    results = {
        name: quantiles[is_exact] for name, quantiles in results.items() if is_exact.sum() > 1
    }
    errors = {
        name: np.abs(quantiles[:, 0] - truth[is_exact]) for name, quantiles in results.items()
    }
    kinds = ["comparisons"] * bool(len(links)) + ["scores"] * bool(study.scores)
    helps, verdict = _verdict(errors, has_predictions, " and ".join(kinds))
    if not has_predictions:
        results.pop("recalibrated", None)  # It was only the references' median.
    scores = {name: _scores(quantiles, truth[is_exact]) for name, quantiles in results.items()}
    by_group = held_out.new_groups(study) is not None
    return Report(*judge_accuracy(study), scores, level, by_group, helps, verdict)


def pair_weights(pairs: Pairs, rows: np.ndarray) -> np.ndarray:
    """One judge's answers to one pair of references, in either order, share a weight of 1."""
    left, right = pairs.left[rows], pairs.right[rows]
    keys = np.stack([np.minimum(left, right), np.maximum(left, right), pairs.judge[rows]])
    _, group, sizes = np.unique(keys, axis=1, return_inverse=True, return_counts=True)
    return 1 / sizes[group]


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


def _as_given(study: Study, levels: np.ndarray) -> np.ndarray:
    """The references' own predictions, with a normal interval. A gap counts as the median."""
    truth, predicted, std = study.reference_value, study.reference_prediction, study.reference_std
    assert predicted is not None
    predicted = np.where(np.isnan(predicted), np.median(truth), predicted)
    residual = np.sqrt(np.mean((predicted - truth) ** 2))
    std = np.full(len(truth), residual) if std is None else np.where(np.isnan(std), residual, std)
    return predicted[:, None] + std[:, None] * ndtri(levels)


def _scores(quantiles: np.ndarray, truth: np.ndarray) -> Scores:
    median, lower, upper = quantiles.T
    return Scores(
        float(np.mean(np.abs(median - truth))),
        spearman(median, truth),
        float(np.mean((lower <= truth) & (truth <= upper))),
    )


def _verdict(
    errors: dict[str, np.ndarray], has_predictions: bool, evidence: str
) -> tuple[bool | None, str]:
    if "judge" not in errors:
        return None, (
            "Whether the comparisons help is unknown: measuring it takes at least "
            f"{FEWEST_REFERENCES} references, and comparisons between them."
        )
    before, after = errors["recalibrated"], errors["both" if has_predictions else "judge"]
    gains, size = before - after, before.mean() or 1
    share, doubt = gains.mean() / size, 1.645 * gains.std(ddof=1) / np.sqrt(len(gains)) / size
    is_clear = bool(share > doubt)
    if not has_predictions:
        return None, (
            f"The judge {'beats' if is_clear else 'does not clearly beat'} a constant guess, but "
            "whether it helps the regressor is unknown until the references have predictions."
        )
    if is_clear:
        return True, (
            f"The {evidence} help: they cut the recalibrated error by {share:.0%} "
            f"(90% interval: {share - doubt:.0%} to {min(share + doubt, 1):.0%})."
        )
    if share + doubt < 0:
        return False, f"The {evidence} do harm: they raise the recalibrated error by {-share:.0%}."
    return False, (
        f"Whether the {evidence} help is open. On so few references, they could cut the "
        f"recalibrated error by {min(share + doubt, 1):.0%} or raise it by "
        f"{doubt - share:.0%} (90% interval)."
    )
