"""Whether a judge favours the left or the right item, and whether the data could show it."""

from typing import NamedTuple

import numpy as np

from rankrefine_jax._models.calibrated.fit.observations import Observations

_QUERIES, _PAIRS = 0, 1


class Sides(NamedTuple):
    matter: np.ndarray  # for the typical judge and then each judge, whether to model a liking
    are_confounded: bool


def examine_sides(seen: Observations, n_judges: int) -> Sides:
    """Test the left item's win rate, balanced over which side is greater or holds the query.

    A liking is modelled only where it is significant, so that sides otherwise change nothing.
    """
    left, right = (seen.ref_values.take(item, mode="clip") for item in (seen.left, seen.right))
    is_pair = np.maximum(seen.left, seen.right) < len(seen.ref_values)
    on_left = np.where(is_pair, left > right, seen.left > seen.right)
    weights = np.where(is_pair & (left == right), 0, seen.weights)

    def tally(values: np.ndarray) -> np.ndarray:
        """By judge, all of them first; by kind of comparison; and by side."""
        each = np.bincount(4 * seen.judges + 2 * is_pair + on_left, values, 4 * n_judges)
        each = each.reshape(n_judges, 2, 2)
        return np.concatenate([each.sum(axis=0, keepdims=True), each])

    counts, wins = tally(weights), tally(weights * seen.outcomes)
    has_both = np.all(counts > 0, axis=-1)
    safe = np.where(counts > 0, counts, 1)
    excess = np.mean(wins / safe, axis=-1) - 0.5
    precision = np.where(has_both, 16 / np.sum(1 / safe, axis=-1), 0)
    statistic = np.sum(precision * excess, axis=-1) ** 2 / (precision.sum(axis=-1) + 1e-9)
    is_significant = statistic > 10 + 2 * np.log(n_judges)

    # A table that lists the winner first says nothing of the side on which the judge saw it.
    totals, won = counts.sum(axis=-1), wins.sum(axis=-1)
    is_unanimous = (won == totals) | (won == 0)
    winner_first = is_unanimous.all(axis=-1) & (has_both | (totals == 0))[:, _QUERIES]

    pairs_are_one_sided = totals[0, _PAIRS] >= 4 and not has_both[0, _PAIRS]
    return Sides(
        (is_significant | is_significant[0]) & ~winner_first,
        pairs_are_one_sided and (is_unanimous[0, _PAIRS] or not has_both[0, _QUERIES]),
    )
