"""What twice the labels or twice the comparisons would gain, from what half of them would lose.

New evidence lowers a posterior's expected squared error by as much as it moves the estimate,
squared. So the learning curve can be read from the estimates alone, and needs no true value.
"""

from typing import NamedTuple

import numpy as np

from rankrefine_jax._workflows.calibrated.trials import Trial

_SPLITS = 2  # of the references into halves


class Forecast(NamedTuple):
    """So many more of one kind are expected to cut the queries' error by the share `gain`."""

    kind: str  # "labels" or "comparisons"
    count: int  # type: ignore[assignment]
    gain: float


def gain_from_labels(trial: Trial) -> float:
    """The part of the squared error that labels can remove falls as one over their number."""
    study, rng = trial.study, np.random.default_rng(0)
    splits = (study.n_queries + rng.permutation(study.n_references) for _ in range(_SPLITS))
    halves = [trial.without(values=half) for x in splits for half in np.array_split(x, 2)]
    return _as_share(np.mean([_lost(trial, half) for half in halves]) / 2)


def gain_from_comparisons(trial: Trial) -> float:
    """With `k` times the present answers, the part that they can remove falls as `1 / (1 + b k)`.

    The losses with none of them and with half of them fix that curve.
    """
    links = trial.study.links
    first, second = np.minimum(links.left, links.right), np.maximum(links.left, links.right)
    _, pair = np.unique(first.astype(np.int64) << 32 | second, return_inverse=True)
    is_drawn = np.random.default_rng(0).random(pair.max() + 1)[pair] < 0.5
    none, *halves = (_lost(trial, trial.without(answers=x)) for x in (..., is_drawn, ~is_drawn))
    b = max(none / max(float(np.mean(halves)), 1e-9) - 2, 0)
    return _as_share(none / (1 + 2 * b))


def _lost(trial: Trial, poorer: Trial) -> float:
    """The squared error that the poorer trial adds, over that which is there."""
    n, full = trial.study.n_queries, trial.solution
    moved = np.abs(poorer.solution.mean - full.mean)[:n]
    # Absolute values, as in the error itself. A few wild items would rule the squares.
    return float(np.pi / 2 * (np.nanmean(moved) / (np.nanmean(full.std[:n]) or 1)) ** 2)


def _as_share(squared: float) -> float:
    """Of the error. An error can never fall to 0, so a large gain counts as one in precision."""
    return float(1 - 1 / np.sqrt(1 + squared))
