"""How often the judges order two references correctly."""

import numpy as np

from rankrefine_jax._data.study import Pairs, Study

_Z_95 = 1.96


def pair_weights(pairs: Pairs, rows: np.ndarray) -> np.ndarray:
    """One judge's answers to one pair of references, in either order, share a weight of 1."""
    left, right = pairs.left[rows], pairs.right[rows]
    keys = np.stack([np.minimum(left, right), np.maximum(left, right), pairs.judge[rows]])
    _, group, sizes = np.unique(keys, axis=1, return_inverse=True, return_counts=True)
    return 1 / sizes[group]


def judge_accuracy(study: Study) -> tuple[float | None, tuple[float, float] | None]:
    """The accuracy on reference pairs, with Wilson's interval at the jackknife's sample size."""
    pairs, (right, weights) = study.pairs, _marked(study)
    total = weights.sum()
    if not total:
        return None, None
    accuracy = float(weights @ right / total)

    residuals = weights * (right - accuracy)
    by_reference = np.bincount(np.append(pairs.left, pairs.right), np.tile(residuals, 2))
    variance = (by_reference @ by_reference - residuals @ residuals) / total**2
    size = min(total, accuracy * (1 - accuracy) / variance) if variance > 1e-15 else total
    pull = _Z_95**2 / size
    centre = (accuracy + pull / 2) / (1 + pull)
    half = np.sqrt(pull * max(accuracy * (1 - accuracy), 0) + pull**2 / 4) / (1 + pull)
    return accuracy, (float(centre - half), float(min(centre + half, 1)))


def accuracy_by_judge(study: Study) -> np.ndarray:
    """NaN for one who never compared two references of different values."""
    right, weights = _marked(study)
    score, total = (
        np.bincount(study.pairs.judge, x, len(study.judges)) for x in (weights * right, weights)
    )
    return score / np.where(total > 0, total, np.nan)


def _marked(study: Study) -> tuple[np.ndarray, np.ndarray]:
    """How right each answer to a pair of references was, and its weight."""
    pairs, values = study.pairs, study.reference_value
    order = np.sign(values[pairs.left] - values[pairs.right])
    weights = pair_weights(pairs, np.arange(len(pairs))) * (order != 0)
    return np.where(order > 0, pairs.outcome, 1 - pairs.outcome), weights
