"""The chance that each query passes a threshold, or is among the best of them all."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr

from rankrefine_jax._workflows.options import Options

# A posterior is passed around as its quantiles at these normal scores.
SCORES = np.linspace(-4.0, 4.0, 33)
LEVELS = ndtr(SCORES)

_SIMULATED_VALUES = 4_000_000


def normal_columns(options: Options, mean: np.ndarray, std: np.ndarray) -> dict[str, np.ndarray]:
    """The columns for `threshold` and `top`, for a method whose posterior is taken to be normal."""
    added, lower = {}, options.lower_is_better
    if options.threshold is not None:
        excess = mean - options.threshold
        if_certain = excess >= 0 if lower else excess > 0
        above = np.where(std == 0, if_certain, ndtr(excess / np.where(std == 0, 1, std)))
        added["prob_below" if lower else "prob_above"] = 1 - above if lower else above
    if options.top:
        added["prob_top"] = prob_top(mean[:, None] + std[:, None] * SCORES, options.top, lower)
    return added


def prob_top(
    quantiles: np.ndarray,
    top: int,
    lower_is_better: bool,
    shared: Iterator[np.ndarray] | None = None,
    own_std: np.ndarray | None = None,
) -> np.ndarray:
    """Simulate all the other queries, and integrate each one's own chance to beat the last place.

    A query's normal score is a draw from `shared` plus noise of `own_std`. Without them the queries
    are independent. One whose posterior is NaN takes no part.
    """
    is_known = np.isfinite(quantiles).all(axis=1)
    merit = _merit(quantiles[is_known], lower_is_better)
    chances = np.where(is_known, 1.0, np.nan)
    if top >= len(merit):
        return chances
    rng, total = np.random.default_rng(0), np.zeros(len(merit))
    own = 1.0 if own_std is None else own_std[is_known]
    rounds = int(np.clip(_SIMULATED_VALUES // len(merit), 16, 4000))
    for _ in range(rounds):
        centre = 0.0 if shared is None else next(shared)[is_known]
        drawn = at_scores(merit, centre + own * rng.standard_normal(len(merit)))
        first_out, last_in = np.partition(drawn, (-top - 1, -top))[[-top - 1, -top]]
        rival = np.where(drawn > first_out, float(first_out), float(last_in))
        total += ndtr((centre - _score_of(merit, rival)) / own)
    chances[is_known] = total / rounds
    return chances


def top_boundary(quantiles: np.ndarray, top: int, lower_is_better: bool) -> float:
    """The value that `top` of the queries are expected to pass."""
    return last_place(quantiles[np.isfinite(quantiles).all(axis=1)], top, lower_is_better)[0]


def last_place(
    quantiles: np.ndarray, top: int, lower_is_better: bool, counts: np.ndarray | float = 1.0
) -> tuple[float, np.ndarray]:
    """The same where each query `counts` only in part, and each one's chance to pass it."""
    merit = _merit(quantiles, lower_is_better)

    def chances(bar: float) -> np.ndarray:
        return ndtr(-_score_of(merit, np.full(len(merit), bar)))

    low, high = merit.min(), merit.max()
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if np.sum(counts * chances(middle)) > top else (low, middle)
    # At a tie, the side that keeps the tied queries in the running.
    boundary = low - 1e-5 * np.ptp(merit[:, len(SCORES) // 2])
    return float(-boundary if lower_is_better else boundary), chances(boundary)


def at_scores(quantiles: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each row's quantile at its own normal score."""
    index = np.interp(scores, SCORES, np.arange(len(SCORES)))
    below = np.minimum(index.astype(int), len(SCORES) - 2)
    start, end = (quantiles[np.arange(len(quantiles)), below + step] for step in (0, 1))
    return start + (index - below) * (end - start)


def _merit(quantiles: np.ndarray, lower_is_better: bool) -> np.ndarray:
    """Quantiles that ascend strictly, the best highest. The slight ramp settles ties by lot."""
    merit = -quantiles[:, ::-1] if lower_is_better else quantiles
    return merit + 1e-14 * (np.abs(merit).max(initial=0) or 1) * SCORES


def _score_of(merit: np.ndarray, bar: np.ndarray) -> np.ndarray:
    below = np.clip(np.count_nonzero(merit < bar[:, None], axis=1) - 1, 0, len(SCORES) - 2)
    start, end = (merit[np.arange(len(merit)), below + step] for step in (0, 1))
    share = (bar - start) / np.maximum(end - start, 1e-300)
    return SCORES[below] + np.clip(share, -50, 50) * (SCORES[1] - SCORES[0])
