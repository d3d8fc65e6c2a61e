"""Weights that keep a repeated question from counting as so many facts."""

import numpy as np

from rankrefine_jax._data.study import Comparisons, Pairs
from rankrefine_jax._models.calibrated.judge import discount


def pair_weights(pairs: Pairs, rows: np.ndarray) -> np.ndarray:
    """One judge's answers to one pair of references, in either order, share a weight of 1."""
    left, right = pairs.left[rows], pairs.right[rows]
    keys = np.stack([np.minimum(left, right), np.maximum(left, right), pairs.judge[rows]])
    _, group, sizes = np.unique(keys, axis=1, return_inverse=True, return_counts=True)
    return 1 / sizes[group]


def own_weights(
    comparisons: Comparisons, rows: np.ndarray, repeat_correlation: float = 0.0
) -> np.ndarray:
    """The same for the queries' comparisons at the ascending `rows`.

    Different judges' answers to one pair are discounted too, by their correlation.
    """
    same_pair = _continues(comparisons.query[rows]) & _continues(comparisons.reference[rows])
    if not same_pair.any():
        return np.ones(len(rows))
    pair = np.cumsum(~same_pair)
    question = np.cumsum(~(same_pair & _continues(comparisons.judge[rows])))
    weights = 1 / np.bincount(question)[question]
    return weights * discount(np.bincount(pair, weights)[pair], repeat_correlation)


def _continues(keys: np.ndarray) -> np.ndarray:
    return np.diff(keys, prepend=-1) == 0
