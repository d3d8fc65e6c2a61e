"""What the data show before any fit: too little of it, or judges who are no good or reversed."""

import numpy as np

from rankrefine_jax._models.calibrated.arrangement.pairs import place
from rankrefine_jax._models.calibrated.calibration import Panel
from rankrefine_jax._models.calibrated.model.tables import Answers
from rankrefine_jax._numerics.status import Status

CLEAR = 2.5  # standard errors
_LIKELY, _CONSISTENT = 1.645, 5.0  # the same, for a judge who is plainly no coin
_FEWEST_REFERENCES, _FEWEST_ANSWERS, _FEWEST_ONE_SIDED = 15, 30, 5


def findings_of(
    values: np.ndarray, prediction: np.ndarray, groups: np.ndarray, answers: Answers, panel: Panel
) -> tuple[list[Status], np.ndarray]:
    """The warnings, and each judge's direction: -1 if reversed. The typical judge is last."""
    answers = Answers(*(column[np.asarray(answers.is_used)] for column in answers))
    pooled = agreement(values, prediction, answers, np.zeros(len(answers.left), int), 1)[0]
    voices = agreement(
        values, prediction, answers, place(answers.judge, panel.voices), len(panel.voices) + 1
    )
    gaps = np.sign(values[answers.left] - values[answers.right])
    told = np.column_stack([gaps, np.sign(answers.outcome - 0.5)])[np.abs(gaps) > 0]
    found = {
        Status.LITTLE_DATA: np.isfinite(values).sum() < _FEWEST_REFERENCES
        or 0 < len(gaps) < _FEWEST_ANSWERS
        or np.ptp(values[np.isfinite(values)]) == 0,
        Status.ONE_SIDED_PAIRS: len(told) >= _FEWEST_ONE_SIDED and (told == told[0]).all(),
        Status.USELESS_JUDGE: len(gaps)
        and max(abs(pooled), *np.abs(voices)) < CLEAR
        and not _standings_follow(values, groups, answers),
        Status.REVERSED_JUDGE: min(pooled, *voices) < -CLEAR,
    }
    own = agreement(
        values, prediction, answers, place(answers.judge, panel.judges), len(panel.judges) + 1
    )
    typical = -1.0 if pooled < -CLEAR else 1.0
    directions = np.append(np.where(np.abs(own) > CLEAR, np.sign(own), typical)[:-1], typical)
    return [status for status, holds in found.items() if holds], directions


def _standings_follow(values: np.ndarray, groups: np.ndarray, answers: Answers) -> bool:
    """Whether some items win too often for a coin, and the references' values bear that out.

    An item's standing is its rate of wins plus that of each of its groups, so all answers count.
    """
    said, ends = answers.outcome - answers.outcome.mean(), np.append(answers.left, answers.right)
    net, counts = (np.bincount(ends, x, len(values)) for x in (np.append(said, -said), None))
    by_chance = np.bincount(ends, np.tile(said**2, 2), len(values))
    if net @ net - by_chance.sum() <= _CONSISTENT * np.sqrt(2 * by_chance @ by_chance):
        return False
    standing = rate = net / (counts + 4)  # A few answers count for less.
    for codes in groups.T:
        members = np.unique(codes, return_inverse=True)[1]
        standing = standing + (np.bincount(members, rate) / np.bincount(members))[members]
    is_known = np.isfinite(values)
    ranks = np.searchsorted(np.sort(values), values[is_known])
    x, y = (column - column.mean() for column in (standing[is_known], ranks))
    return bool(abs(x @ y) * np.sqrt(len(x)) > _LIKELY * np.linalg.norm(x) * np.linalg.norm(y))


def agreement(
    values: np.ndarray, prediction: np.ndarray, answers: Answers, judge: np.ndarray, judges: int
) -> np.ndarray:
    """By how many standard errors each judge beats a coin, at ordering the items' best guesses.

    One judge's answers about one item are not independent, and the standard error allows for it.
    """
    guess = np.where(np.isfinite(values), values, prediction)
    guess = np.where(np.isfinite(guess), guess, np.nanmedian(values))
    rank = np.add(*(np.searchsorted(np.sort(guess), guess, side) for side in ("left", "right")))
    order = (rank[answers.left] - rank[answers.right]) / len(guess)

    def by_judge(terms: np.ndarray) -> np.ndarray:
        return np.bincount(judge, terms, judges)

    def centred(terms: np.ndarray) -> np.ndarray:
        return terms - (by_judge(terms) / np.maximum(by_judge(np.ones(len(terms))), 1))[judge]

    # A liking for one side is no skill, unless the table lists the winner first.
    said = answers.outcome - 0.5
    terms = order * (centred(said) if (said > 0).any() and (said < 0).any() else said)
    residuals = terms - order**2 * (by_judge(terms) / (by_judge(order**2) + 1e-12))[judge]
    ends = np.tile(judge, 2) * len(guess) + np.append(answers.left, answers.right)
    keys, cluster = np.unique(ends, return_inverse=True)
    shared = np.bincount(
        keys // len(guess), np.bincount(cluster, np.tile(residuals, 2)) ** 2, judges
    )
    variance = np.maximum(shared - by_judge(residuals**2), by_judge(terms**2))
    return by_judge(terms) / np.sqrt(variance + 1e-12)
