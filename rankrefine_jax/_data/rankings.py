"""From ranked lists to the weighted comparisons that they imply."""

import numpy as np
import polars as pl

from rankrefine_jax._data.ids import Items
from rankrefine_jax._data.messages import counted, quote, warn
from rankrefine_jax._data.numbers import numbers_or_gaps
from rankrefine_jax._data.study import Links
from rankrefine_jax._data.table import Table

_MOST_OPPONENTS = 16  # of one item in one list


def implied_pairs(table: Table, items: Items, judge: np.ndarray) -> Links:
    """The pairs of each list. Two judges' rows under one name are two lists.

    An item's results in a list of `m` share its own error, so each pair counts `3 / (m + 1)` times.
    The whole list then has the information of a rank sum. In a long list an item meets a sample.
    """
    names = table.text("list")
    table.check("list", names.is_null(), "is empty", "Name the list on each of its rows.")
    rows = pl.DataFrame(
        {
            "list": names,
            "judge": judge,
            "item": items.require(table, "id"),
            "rank": numbers_or_gaps(table, "rank"),
        }
    )
    table.check(
        "id",
        ~rows.select(pl.struct("list", "judge", "item").is_first_distinct()).to_series(),
        "stands twice in its list",
        "Keep one of the rows, or give each list a name of its own.",
    )
    is_unranked = rows["rank"].is_nan().to_numpy()
    if is_unranked.any():
        place = table.locate(int(is_unranked.argmax()))
        warn(f"Left out {counted(is_unranked.sum(), 'row')} with no rank. The first: {place}.")

    # Each list stands on a ring in an order that has nothing to do with its ranks or its rows.
    rows = rows.filter(~is_unranked).sort("list", "judge", "item")
    starts = np.flatnonzero(rows.select(pl.struct("list", "judge").is_first_distinct()).to_series())
    sizes = np.diff(starts, append=rows.height)
    start, size = starts.repeat(sizes), sizes.repeat(sizes)
    rows = rows[np.lexsort((np.random.default_rng(0).random(rows.height), start))]
    item, rank, judge = (rows[name].to_numpy() for name in ("item", "rank", "judge"))
    turn = np.arange(rows.height) - start
    if (sizes == 1).any():
        lone = quote(rows["list"][int(starts[sizes == 1][0])])
        lists = counted(int(np.sum(sizes == 1)), "list")
        warn(f"Left out {lists} of {table.name} with only one item. The first: {lone}.")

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
