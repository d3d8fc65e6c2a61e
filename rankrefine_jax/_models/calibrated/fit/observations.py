"""The arguments of `calibrate`, checked and made safe."""

from typing import Any, NamedTuple

import numpy as np

# An array that NumPy makes and JAX uses: which of the two it is depends on the side of `jit`.
Staged = Any


class Observations(NamedTuple):
    """Items are the references, then the queries. NaN marks what is unknown, and padding."""

    ref_values: np.ndarray  # (references,)
    groups: np.ndarray
    prediction: np.ndarray  # (items,)
    std: np.ndarray
    left: np.ndarray  # (comparisons,)
    right: np.ndarray
    outcomes: np.ndarray
    weights: np.ndarray
    judges: np.ndarray

    @property
    def ref_prediction(self) -> np.ndarray:
        return self.prediction[: len(self.ref_values)]


def cleaned(seen: Observations, n_judges: int) -> tuple[Observations, bool]:
    """Give each unusable comparison weight 0, and say whether all the values were in range.

    If they were not, harmless ones take their place, so that the fit still runs.
    """
    n = len(seen.ref_values)
    is_present = ~np.isnan(np.append(seen.ref_values, seen.prediction[n:]))
    is_asked = ~np.isnan(seen.outcomes) & (seen.weights != 0)
    is_sound = (seen.outcomes >= 0) & (seen.outcomes <= 1) & (seen.weights > 0)
    is_sound &= np.isfinite(seen.weights) & (seen.judges >= 0) & (seen.judges < n_judges)
    for item in (seen.left, seen.right):
        is_sound &= (item >= 0) & (item < len(is_present)) & is_present.take(item, mode="clip")
    is_valid = bool(
        np.all(is_sound | ~is_asked)
        and is_present[:n].any()
        and not np.isinf(np.concatenate([seen.ref_values, seen.prediction, seen.std])).any()
        and not np.any(seen.std < 0)
    )

    is_used = is_asked & (seen.left != seen.right) & (np.minimum(seen.left, seen.right) < n)
    compared = (np.where(is_used & is_valid, column, 0) for column in seen[4:])
    items = (np.where(is_present & is_valid, x, np.nan) for x in (seen.prediction, seen.std))
    return Observations(
        seen.ref_values if is_valid else np.zeros(n), seen.groups, *items, *compared
    ), is_valid
