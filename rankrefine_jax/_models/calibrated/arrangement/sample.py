"""The part of a large study on which the parameters are fitted."""

import numpy as np

from rankrefine_jax._models.calibrated.arrangement.pairs import AnswerArrays

MAX_ITEMS, MAX_ANSWERS = 2**14, 2**17


def sample_of(
    is_known: np.ndarray, is_real: np.ndarray, answers: AnswerArrays
) -> tuple[np.ndarray, AnswerArrays]:
    """The references, then their opponents, then others; and the answers among the first of these.

    Nothing but who met whom decides, so the sample biases no parameter.
    """
    n = len(is_known)
    if n <= MAX_ITEMS and len(answers.left) <= MAX_ANSWERS:
        return np.arange(n), answers
    left, right, is_used = answers.left, answers.right, np.asarray(answers.is_used)
    lot = np.random.default_rng(0).random(n)
    is_seed = is_known & (lot * is_known.sum() < MAX_ITEMS / 2)
    is_opponent = np.zeros(n, bool)
    is_opponent[left[is_used & is_seed[right]]] = is_opponent[right[is_used & is_seed[left]]] = True
    order = np.argsort(lot - np.where(is_seed, 3, is_real.astype(int) + is_opponent))
    rank = np.empty(n, np.int32)
    rank[order] = np.arange(n)

    last = np.where(is_used, np.maximum(rank[left], rank[right]), n)
    kept = np.sort(np.argpartition(last, min(MAX_ANSWERS, len(last)) - 1)[:MAX_ANSWERS])
    is_inside = last[kept] < min(n, MAX_ITEMS)
    left, right = (np.where(is_inside, rank[side[kept]], 0) for side in (left, right))
    return order[:MAX_ITEMS], AnswerArrays(left, right, *(column[kept] for column in answers[2:]))
