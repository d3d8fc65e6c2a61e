"""What twice the labels or twice the comparisons would gain, from what half of them would lose.

New evidence lowers a posterior's expected squared error by as much as it moves the estimate,
squared. So the learning curve can be read from the estimates alone, and needs no true value.
"""

from typing import NamedTuple

import numpy as np

from rankrefine_jax._workflows.calibrated.means import variances_of_means
from rankrefine_jax._workflows.calibrated.trials import Trial

_SPLITS = 2  # of the references into halves

Gains = dict[str | None, float]  # for the means of each grouping, and under None for the items


class Forecast(NamedTuple):
    """So many more of one kind are expected to cut the queries' error by the share `gain`."""

    kind: str  # "labels" or "comparisons"
    count: int  # type: ignore[assignment]
    gain: float


def gain_from_labels(trial: Trial) -> Gains:
    """The part of an item's squared error that labels can remove falls as one over their number."""
    study, rng = trial.study, np.random.default_rng(0)
    splits = (study.n_queries + rng.permutation(study.n_references) for _ in range(_SPLITS))
    halves = [trial.without(values=half) for x in splits for half in np.array_split(x, 2)]
    return {None: _as_share(_lost(trial, halves) / 2)} | _gains_of_means(trial, halves)


def gain_from_comparisons(trial: Trial) -> Gains:
    """With `k` times the present answers, the part that they can remove falls as `1 / (1 + b k)`.

    The losses with none of them and with half of them fix that curve.
    """
    links = trial.study.links
    first, second = np.minimum(links.left, links.right), np.maximum(links.left, links.right)
    _, pair = np.unique(first.astype(np.int64) << 32 | second, return_inverse=True)
    is_drawn = np.random.default_rng(0).random(pair.max() + 1)[pair] < 0.5
    unheard, *halves = (trial.without(answers=x) for x in (..., is_drawn, ~is_drawn))

    def gain(none: float, half: float) -> float:
        b = max(none / max(half, 1e-9) - 2, 0)
        return _as_share(none / (1 + 2 * b))

    return {None: gain(_lost(trial, [unheard]), _lost(trial, halves))} | {
        by: gain(_widening(trial, [unheard], by), _widening(trial, halves, by))
        for by in trial.study.groups
    }


def _gains_of_means(trial: Trial, halves: list[Trial]) -> Gains:
    """A mean's precision grows in a straight line with the labels, since it has no floor."""
    lost = {by: 1 - 1 / (1 + _widening(trial, halves, by)) for by in trial.study.groups}
    return {by: _as_share(2 * share) for by, share in lost.items()}


def _lost(trial: Trial, poorer: list[Trial]) -> float:
    """The squared error that such poorer trials add, over that which is there."""
    n, full = trial.study.n_queries, trial.solution
    # Absolute values, as in the error itself. A few wild items would rule the squares.
    moved = np.array([np.nanmean(np.abs(x.solution.mean - full.mean)[:n]) for x in poorer])
    return float(np.pi / 2 * np.mean((moved / (np.nanmean(full.std[:n]) or 1)) ** 2))


def _widening(trial: Trial, poorer: list[Trial], by: str) -> float:
    """The same for the means of one grouping, from their variances."""
    now, *before = (variances_of_means(x.solution, by).sum() for x in (trial, *poorer))
    return max(float(np.mean(before) / now) - 1, 0) if now else 0.0


def _as_share(squared: float) -> float:
    """Of the error. An error can never fall to 0, so a large gain counts as one in precision."""
    return float(1 - 1 / np.sqrt(1 + squared))
