"""The part of a large study on which the parameters are fitted."""

import numpy as np

from rankrefine_jax._models.calibrated.arrangement.pairs import AnswerArrays

MAX_ITEMS, MAX_ANSWERS = 2**13, 2**17
_FEWEST_ITEMS, _FEWEST_ANSWERS = 256, 8192
# Answers about references that are enough: in all, for each reference, and for each judge.
_ENOUGH, _PER_REFERENCE, _PER_JUDGE = 2**14, 128, 64


def sample_of(
    is_known: np.ndarray, is_real: np.ndarray, answers: AnswerArrays, *, snug: bool
) -> tuple[np.ndarray, AnswerArrays]:
    """The references, their opponents, and so on outwards; and the answers among them.

    Nothing but who met whom decides, so the sample biases no parameter. Without `snug` it is padded
    to a size that depends only on the study's.
    """
    n, m = len(is_known), len(answers.left)
    if n <= _FEWEST_ITEMS and m <= _ENOUGH:
        return np.arange(n), answers
    left, right, is_used = answers.left, answers.right, np.asarray(answers.is_used)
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
    judges = len(np.unique(answers.judges[is_anchored]))
    enough = max(_ENOUGH, _PER_REFERENCE * is_seed.sum(), _PER_JUDGE * judges)
    end = min(np.searchsorted(np.bincount(last[is_anchored]).cumsum(), enough, "right"), MAX_ITEMS)
    end = end if is_anchored.sum() > enough else min(n, MAX_ITEMS)
    if snug:
        m = min(m, room_for(answers=np.count_nonzero(last < end)))
        n = min(n, room_for(items=max(is_known.sum(), last[last < end].max(initial=0) + 1)))
    kept = np.sort(np.argpartition(last, min(MAX_ANSWERS, m) - 1)[: min(MAX_ANSWERS, m)])
    left, right = (np.where(last[kept] < end, rank[side[kept]], 0) for side in (left, right))
    heard = AnswerArrays(left, right, *(column[kept] for column in answers[2:]))
    return order[: min(n, MAX_ITEMS)], heard


def room_for(*, items: int | None = None, answers: int = 0) -> int:
    """The length to which the arrays of so many are padded."""
    if items is not None:
        return rounded_up(items, _FEWEST_ITEMS)
    return rounded_up(answers, _FEWEST_ANSWERS if answers else 1)


def rounded_up(size: int, least: int) -> int:
    """To a power of two, or to parts of a large one, so that similar studies share a program."""
    power = 1 << (max(int(size), least) - 1).bit_length()
    parts = 16 if power >= 2**17 else 4 if power >= max(2**12, 4 * least) else 1
    return max(-(-int(size) * parts // power), 1) * power // parts
