"""From the references' values to the scale of scores, and to their own places on it."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from rankrefine_jax._models.calibrated.fit.observations import Staged
from rankrefine_jax._models.calibrated.scale import KNOTS, Scale

_NEAR_TAIL = 0.5  # in scores: how far past the last reference its own spacing is kept


class Ranks(NamedTuple):
    """Values in order, with their ranks from 0."""

    ordered: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Ranks":
        return cls(np.sort(np.asarray(values, float)[~np.isnan(values)]))

    @property
    def last(self) -> int:
        return len(self.ordered) - 1

    def span(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last rank that each of these values holds."""
        return self.ordered.searchsorted(values), self.ordered.searchsorted(values, "right") - 1

    def value(self, rank: np.ndarray) -> np.ndarray:
        return np.interp(rank, np.arange(len(self.ordered)), self.ordered)

    def score(self, rank: np.ndarray | int) -> np.ndarray:
        """Each gap between two values, and each tail, gets the same probability."""
        return ndtri((rank + 1) / (self.last + 2))

    def quantile(self, score: np.ndarray) -> np.ndarray:
        return self.value(ndtr(score) * (self.last + 2) - 1)


class Labelled(NamedTuple):
    """The references' labels, as the prior's likelihood reads them."""

    value: Staged
    score: Staged
    position: Staged
    slope: Staged  # of the labels in the scores, nearby
    is_tied: Staged
    tie_scores: Staged  # (references, 2), where a tie starts and ends
    tie_latent: Staged
    is_predicted: Staged


def fit_scale(ranks: Ranks, spread: float) -> Scale:
    """Follow the references' quantiles, and continue them past both ends.

    A tail starts at the spacing of the outermost references, since labels often have a bound just
    beyond them, and then widens to `spread`, which queries from another pool need.
    """
    label, end = ranks.quantile(KNOTS), ranks.score(ranks.last)
    for sign, is_limit in zip((-1, 1), _piles_at_ends(ranks), strict=True):
        near = abs(ranks.quantile(sign * end) - ranks.quantile(sign * (end - 1)))
        near = max(near, spread) if ranks.last < 7 else near
        beyond = np.maximum(sign * KNOTS - end, 0)
        if not is_limit:
            label += sign * near * beyond
            label += sign * max(spread - near, 0) * np.maximum(beyond - _NEAR_TAIL, 0)

    first, last = Ranks(label).span(label)
    position = ndtri((ndtr(KNOTS[first]) + ndtr(KNOTS[last])) / 2)
    past_pile = KNOTS - np.clip(KNOTS, position[0], position[-1])
    latent = np.interp(KNOTS, position, label) + 3 * spread * past_pile
    return Scale._make((label, latent, position))


def place_references(
    values: np.ndarray, prediction: np.ndarray, scale: Scale, spread: float
) -> Labelled:
    ranks = Ranks.of(values)
    is_predicted = ~np.isnan(values + prediction)
    values = np.where(np.isnan(values), ranks.ordered[0], values)
    first, last = ranks.span(values)
    window = np.clip([first - 2, last + 2], 0, ranks.last)
    rise, run = (np.diff(at(window), axis=0)[0] for at in (ranks.value, ranks.score))
    tie_scores = ranks.score(np.column_stack([first - 0.5, last + 0.5]))
    tie_latent = np.interp(tie_scores, KNOTS, scale.latent)
    at_end, outward = np.column_stack([first == 0, last == ranks.last]), np.array([-50, 50])
    return Labelled(
        values,
        ranks.score((first + last) / 2),
        np.interp(values, scale.label, scale.position),
        np.divide(rise, run, out=np.full_like(rise, spread), where=rise > 0),
        last - first >= 2,
        tie_scores + at_end * outward,
        tie_latent + at_end * outward * spread,
        is_predicted,
    )


def _piles_at_ends(ranks: Ranks) -> np.ndarray:
    """Whether the least and the greatest label are limits: ties that dwarf all the others."""
    _, ties = np.unique(ranks.ordered, return_counts=True)
    enough = max(4, 2 * ties[1:-1].max(initial=1), 0.05 * ties.sum())
    return (ties[[0, -1]] >= enough) & (len(ties) > 1)
