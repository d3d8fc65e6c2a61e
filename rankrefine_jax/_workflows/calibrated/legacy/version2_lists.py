"""The pairs that a fit of version 2 takes from ranked lists."""

import numpy as np

from rankrefine_jax._data.rankings import Lists
from rankrefine_jax._data.study import Links

_MOST_OPPONENTS = 16  # of one item in one list


def ring_pairs(lists: Lists) -> Links:
    """Each item meets its neighbours on its list's shuffled ring, and equal ranks tie."""
    item, rank, judge, start, size = lists
    turn = np.arange(len(item)) - start
    weight = 3 / (size + 1) * np.maximum((size - 1) / _MOST_OPPONENTS, 1)
    # Of an item in one list only, that list's error is simply how it is perceived.
    weight += (1 - weight) / np.bincount(item)[item]
    parts = [Links.of()]
    for step in range(1, _MOST_OPPONENTS // 2 + 1):
        left = np.flatnonzero((2 * step < size) | ((2 * step == size) & (turn < step)))
        right = start[left] + (turn[left] + step) % size[left]
        outcome = (np.sign(rank[right] - rank[left]) + 1) / 2
        parts.append(
            Links.of(item[left], item[right], outcome, judge=judge[left], weight=weight[left])
        )
    return Links.joined(*parts)
