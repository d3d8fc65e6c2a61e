"""From ranked lists to the weighted comparisons that they imply."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from rankrefine_jax._data.ids import Items
from rankrefine_jax._data.messages import counted, logger, quote, warn
from rankrefine_jax._data.names import warn_of_spellings
from rankrefine_jax._data.numbers import numbers_or_gaps
from rankrefine_jax._data.study import Links
from rankrefine_jax._data.table import Table

_LONGEST_WHOLE = 17  # items of a list that gives all its pairs
_PICKS = 8  # opponents that an item of a longer list picks; about as many pick it
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly and never repeat


class Lists(NamedTuple):
    """The ranked rows of a table. A list's rows are adjacent, and shuffled."""

    item: np.ndarray
    rank: np.ndarray
    judge: np.ndarray
    start: np.ndarray  # the first row of the row's list
    size: np.ndarray  # of that list


Pairing = Callable[[Lists], Links]


def read_lists(table: Table, items: Items, judge: np.ndarray) -> Lists:
    """Two judges' rows under one name are two lists."""
    names = table.text("list")
    table.check("list", names.is_null(), "is empty", "Name the list on each of its rows.")
    warn_of_spellings(names, "The column 'list'")
    rows = pl.DataFrame(
        {
            "list": names,
            "judge": judge,
            "item": items.require(table, "id"),
            "rank": _ranks(table, names),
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
    start = starts.repeat(sizes)
    rows = rows[np.lexsort((np.random.default_rng(0).random(rows.height), start))]
    if (sizes == 1).any():
        lone = quote(rows["list"][int(starts[sizes == 1][0])])
        lists = counted(int(np.sum(sizes == 1)), "list")
        warn(f"Left out {lists} of {table.name} with only one item. The first: {lone}.")
    item, rank, judge = (rows[name].to_numpy() for name in ("item", "rank", "judge"))
    return Lists(item, rank, judge, start, sizes.repeat(sizes))


def _ranks(table: Table, lists: pl.Series) -> np.ndarray:
    """A code for "not ranked", such as -99 or 0, would win every list."""
    ranks = numbers_or_gaps(table, "rank")
    negative = np.unique(ranks[ranks < 0])
    if len(negative) == 1 and (ranks > 0).any() and negative[0] + 1 not in ranks:
        warn(f"The rank {negative[0]:g} in {table.name} is taken to mean 'not ranked'.")
        ranks = np.where(ranks < 0, np.nan, ranks)
    if (is_low := ranks <= 0).any() and (ranks > 0).any():
        # Lists that are numbered from 0 cannot be told from the rest, but they usually start there.
        is_counted = lists.is_first_distinct().filter(is_low).all()
        (logger.info if is_counted else warn)(
            f"Ranks below 1, as in {table.locate(int(is_low.argmax()))}, count as greater than "
            "rank 1. If they mean 'not ranked', leave those cells empty."
        )
    return ranks


def implied_pairs(lists: Lists) -> Links:
    """The pairs of each list. Equal ranks leave two items unordered, so they imply none.

    An item's results in a short list of `m` share its own error, so each pair counts `3 / (m + 1)`
    times. The whole list then has the information of a rank sum. A long list gives only a sample of
    its pairs, which count in full: discounted, they hide each judge's own error from the fit.
    """
    first, second = _sampled_pairs(lists)
    # The ring gives the sides, so that they say nothing of the ranks.
    size = lists.size[first]
    left, right = np.where(2 * (second - first) <= size, (first, second), (second, first))
    weight = np.where(size <= _LONGEST_WHOLE, 3 / (size + 1), 1)
    # Of an item in one list only, that list's error is simply how it is perceived.
    weight += (1 - weight) / np.bincount(lists.item)[lists.item[left]]
    outcome = lists.rank[left] < lists.rank[right]
    return Links.of(
        lists.item[left], lists.item[right], outcome, judge=lists.judge[left], weight=weight
    )


def _sampled_pairs(lists: Lists) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's earlier and later row.

    The items outside a tier of equal ranks are cut, in their order, into equal stretches. Each item
    of the tier picks one from every stretch, which places it better than random opponents would.
    """
    start, size, n = lists.start, lists.size, len(lists.item)
    order = np.lexsort((lists.rank, start))
    is_new = (np.diff(lists.rank[order], prepend=np.nan) != 0) | (np.arange(n) == start)
    tier = is_new.cumsum() - 1
    tier_start, tied = np.flatnonzero(is_new)[tier], np.bincount(tier)[tier]
    others = size - tied
    picks = np.where(size <= _LONGEST_WHOLE, others, np.minimum(others, _PICKS))

    keys = [np.zeros(0, int)]
    for stretch in range(picks.max(initial=0)):
        own = np.flatnonzero(stretch < picks)
        low, high = (end * others[own] // picks[own] for end in (stretch, stretch + 1))
        # Tied items take turns along the stretch, so that all of it is met.
        along = (_GOLDEN * stretch + (own - tier_start[own]) / tied[own]) % 1
        place = tier_start[own] + tied[own] + low + (along * (high - low)).astype(int)
        ends = order[own], order[start[own] + (place - start[own]) % size[own]]
        keys.append(np.minimum(*ends) * n + np.maximum(*ends))
    return np.divmod(np.unique(np.concatenate(keys)), max(n, 1))
