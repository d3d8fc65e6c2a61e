"""The part of a large study on which the parameters are fitted."""

from typing import Any

import numpy as np

from rankrefine_jax._models.calibrated.model.tables import Answers, Labels

MAX_ITEMS, MAX_ANSWERS = 2**13, 2**17
_FEWEST_ITEMS, _FEWEST_ANSWERS, _FEWEST_LABELS = 256, 8192, 128
# Answers that are enough: in all, for each reference, and for each judge.
_ENOUGH, _PER_REFERENCE, _PER_JUDGE = 2**14, 128, 64
ENOUGH_ITEMS = 2**12  # for the coefficients of predictions and scores, though not of features


def sample_of(
    is_known: np.ndarray,
    is_real: np.ndarray,
    answers: Answers,
    *,
    fixed_shapes: bool,
    enough_items: int = ENOUGH_ITEMS,
) -> tuple[np.ndarray, Answers]:
    """The references, their opponents, and so on outwards; and the answers among them.

    Nothing but who met whom decides, so the sample biases no parameter. With `fixed_shapes` its
    size depends only on the study's.
    """
    n, m = len(is_known), len(answers.left)
    if n <= _FEWEST_ITEMS and m <= _ENOUGH:
        return np.arange(n), answers
    # Answers that a report withholds keep their places, so that its trials share one program.
    left, right = answers.left, answers.right
    is_used = (answers.outcome >= 0) & (left != right)
    lot = np.random.default_rng(0).random(n)
    is_seed = is_known & (lot * is_known.sum() < MAX_ITEMS / 2)
    is_anchored = is_used & (is_seed[left] | is_seed[right])

    def taking_part(answers: np.ndarray) -> np.ndarray:
        return np.bincount(np.append(left[answers], right[answers]), minlength=n) > 0

    is_opponent = taking_part(is_anchored)
    is_near = taking_part(is_used & (is_opponent[left] | is_opponent[right]))
    rings = [is_seed, is_opponent, is_near, taking_part(is_used), is_real]
    order = np.argsort(lot + np.select(rings, range(len(rings)), len(rings)))
    rank = np.empty(n, np.int32)
    rank[order] = np.arange(n)

    last = np.where(is_used, np.maximum(rank[left], rank[right]), n)

    def items_with_enough(is_counted: np.ndarray) -> int:
        judges = len(np.unique(answers.judge[is_counted]))
        enough = max(_ENOUGH, _PER_REFERENCE * is_seed.sum(), _PER_JUDGE * judges)
        totals = np.bincount(last[is_counted], minlength=n).cumsum()
        return int(np.searchsorted(totals, enough, "right"))

    end = max(items_with_enough(last < min(n, MAX_ITEMS)), enough_items)
    end = min(items_with_enough(is_anchored), end, MAX_ITEMS)
    if not fixed_shapes:
        m = min(m, room_for(answers=np.count_nonzero(last < end)))
        n = min(n, room_for(items=max(is_known.sum(), last[last < end].max(initial=0) + 1)))
    kept = np.sort(np.argpartition(last, min(MAX_ANSWERS, m) - 1)[: min(MAX_ANSWERS, m)])
    left, right = (np.where(last[kept] < end, rank[side[kept]], 0) for side in (left, right))
    heard = Answers(left, right, *(column[kept] for column in answers[2:]))
    return order[: min(n, MAX_ITEMS)], heard


def labels_of(sampled: np.ndarray, labels: Labels, items: int, *, fixed_shapes: bool) -> Labels:
    """Those of the sampled items, which are numbered by their places in the sample."""
    place = np.full(items, -1)
    place[sampled] = np.arange(len(sampled))
    rows = np.flatnonzero((place[labels.item] >= 0) & np.isfinite(labels.value))
    size = min(len(labels.item), len(sampled)) if fixed_shapes else room_for(labels=len(rows))
    return padded_labels(place[labels.item[rows]], *(x[rows] for x in labels[2:]), size=size)


def padded_labels(item: np.ndarray, value: Any, censored: Any, std: Any, *, size: int) -> Labels:
    """An item's rows must be adjacent."""
    is_first = np.pad(np.diff(item, prepend=-1) != 0, (0, size - len(item)), constant_values=True)
    first = np.maximum.accumulate(np.where(is_first, np.arange(size), 0))
    columns = zip((item, value, censored, std), (0, np.nan, 0, 0), strict=True)
    item, *others = (padded(column, size, padding) for column, padding in columns)
    return Labels(item.astype(np.int32), first.astype(np.int32), *others)


def padded(column: Any, size: int, padding: float) -> Any:
    """It stays in NumPy unless it is traced."""
    xp = column.__array_namespace__()
    return xp.concatenate(
        [column, xp.full((size - len(column), *column.shape[1:]), padding, column.dtype)]
    )


def room_for(*, items: int | None = None, labels: int | None = None, answers: int = 0) -> int:
    """The length to which the arrays of so many are padded."""
    if labels is not None:
        return rounded_up(labels, _FEWEST_LABELS)
    if items is not None:
        return rounded_up(items, _FEWEST_ITEMS)
    return rounded_up(answers, _FEWEST_ANSWERS if answers else 1)


def rounded_up(size: int, least: int) -> int:
    """To a power of two, or to parts of a large one, so that similar studies share a program."""
    power = 1 << (max(int(size), least) - 1).bit_length()
    parts = 16 if power >= 2**17 else 4 if power >= max(2**12, 4 * least) else 1
    return max(-(-int(size) * parts // power), 1) * power // parts
