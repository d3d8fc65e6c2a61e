"""Gather the answers in pairs, and choose the judges who get parameters of their own."""

import numpy as np

from rankrefine_jax._models.calibrated.arrangement.columns import NO_ID, most_frequent
from rankrefine_jax._models.calibrated.calibration import Panel
from rankrefine_jax._models.calibrated.inference.propagation import Graph
from rankrefine_jax._models.calibrated.model.priors import VOICES
from rankrefine_jax._models.calibrated.model.tables import Answers

MAX_JUDGES = 4096
_LEAST_SHARE_FOR_VOICE = 0.1
_LEAST_INCONSISTENCY = 0.05
_FEWEST_SORTED = 20  # answers, all for one side, that show a table to list the winner first


def panel_of(answers: Answers, judges: int, voices: int | None) -> Panel:
    """With room for so many judges and voices; `None` for only as many voices as are needed."""
    given = np.asarray(answers.judge)[answers.is_used & (answers.judge >= 0)]
    ids, counts = np.unique(given, return_counts=True)
    if len(ids) < 2:
        given = given[:0]  # One judge alone is the typical judge.
    busy = given[np.isin(given, ids[counts >= _LEAST_SHARE_FOR_VOICE * len(given)])]
    room = VOICES * bool(len(busy)) if voices is None else voices
    return Panel(most_frequent(given, judges), most_frequent(busy, room))


def place(ids: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """Each id's place in an ascending list, or the list's length if it is not there."""
    at = np.searchsorted(listed, ids)
    return np.where(np.append(listed, NO_ID)[at] == ids, at, len(listed))


def graph_of(answers: Answers, panel: Panel) -> Graph:
    """With room for as many pairs as answers."""
    left, right, outcomes, weights, judges = map(np.asarray, answers)
    is_used = np.asarray(answers.is_used)
    first, second = (np.where(is_used, pick(left, right), 0) for pick in (np.minimum, np.maximum))
    voice = (place(judges, np.asarray(panel.voices)) + 1) % (len(panel.voices) + 1) * is_used
    keys = (first.astype(np.int64) * (second.max() + 1) + second) * (VOICES + 1) + voice
    example, pair = _in_order_of_appearance(keys)

    weights = np.where(is_used, weights, 0)
    repeated = np.flatnonzero(is_used & (np.bincount(pair)[pair] > 1))
    of_first = np.where(left < right, outcomes, 1 - outcomes)
    weights[repeated] = _without_copies(
        *(x[repeated] for x in (pair, judges, of_first, weights, left < right))
    )
    is_single = (np.bincount(pair, weights > 0)[pair] == 1) & (voice == 0)

    ends, voice = (
        np.pad(x[..., example], [(0, 0)] * (x.ndim - 1) + [(0, len(pair) - len(example))])
        for x in (np.stack([first, second]), voice)
    )
    judge = place(judges, np.asarray(panel.judges))
    side = np.where(left < right, 1, -1) * _has_sides(judge[is_used], outcomes[is_used], judge)
    voices = np.arange(len(panel.voices) + 1)
    return Graph(ends, voice, pair, left < right, side, judge, weights, is_single, voices)


def _in_order_of_appearance(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct key's first place, and each key's number. A sweep then reads them in order."""
    first, inverse = np.unique(keys, return_index=True, return_inverse=True)[1:]
    is_first = np.zeros(len(keys), bool)
    is_first[first] = True
    return np.flatnonzero(is_first), (is_first.cumsum(dtype=np.int32) - 1)[first][inverse]


def _has_sides(judge: np.ndarray, outcomes: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """A table that always lists the winner first says nothing of where the items stood."""
    wins, losses = (
        np.bincount(judge, verdict, asked.max() + 1) for verdict in (outcomes > 0.5, outcomes < 0.5)
    )
    is_sorted = (np.minimum(wins, losses) == 0) & (wins + losses >= _FEWEST_SORTED)
    return ~is_sorted[asked] & wins.any() & losses.any()


def _without_copies(
    pair: np.ndarray,
    judge: np.ndarray,
    outcome: np.ndarray,
    weight: np.ndarray,
    on_left: np.ndarray,
) -> np.ndarray:
    """New weights. A judge who hardly ever changes an answer says nothing new by repeating it."""
    # Which side is kept alternates from pair to pair.
    order = np.lexsort((on_left ^ (pair % 2 == 0), outcome, judge, pair))
    pair, judge, outcome, weight = (x[order] for x in (pair, judge, outcome, weight))
    is_repeat = (np.diff(pair, prepend=-1) == 0) & (np.diff(judge, prepend=judge[:1]) == 0)
    is_same = np.abs(np.diff(outcome, prepend=outcome[:1])) < 1e-6
    _, who = np.unique(judge, return_inverse=True)
    question = np.cumsum(~is_repeat) - 1
    asked_by = who[~is_repeat]
    repeated, changed = (
        np.bincount(asked_by, np.bincount(question, x) > 0)
        for x in (is_repeat, is_repeat & ~is_same)
    )
    is_copy = is_repeat & is_same & (changed <= _LEAST_INCONSISTENCY * repeated)[who]
    total = np.bincount(np.cumsum(~is_copy) - 1, weight)
    kept = np.zeros(len(order))
    kept[order[~is_copy]] = np.minimum(total, np.maximum(weight[~is_copy], 1))
    return kept
