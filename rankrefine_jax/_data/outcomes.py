"""The judge's answers, as the probability that the left item is the greater."""

import re

import numpy as np
import polars as pl

from rankrefine_jax._data.ids import TEXT_GUARD, Items
from rankrefine_jax._data.numbers import GAPS, parse_numbers
from rankrefine_jax._data.table import CELL, Table, as_text, header_key

_SIDES = {"left": 1.0, "right": 0.0, "tie": 0.5, "draw": 0.5, "equal": 0.5, "=": 0.5}
_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, ">": 1.0, "<": 0.0}
_PLAIN = dict.fromkeys(GAPS, np.nan) | _SIDES

# What people type, and what arenas export.
_LETTERS = {"a": 1.0, "b": 0.0, "model_a": 1.0, "model_b": 0.0, "model a": 1.0, "model b": 0.0}
_VERDICTS = {">": 1.0, ">>": 1.0, "=": 0.5, "<": 0.0, "<<": 0.0}
_LETTERS |= {
    form.format(verdict): outcome
    for sign, greater in _VERDICTS.items()
    for gap in ("", " ")
    for verdict, outcome in ((f"a{gap}{sign}{gap}b", greater), (f"b{gap}{sign}{gap}a", 1 - greater))
    for form in ("{}", "[[{}]]")
}
_TIES = ["same", "tied", *(f"both{gap}{how}" for gap in ("", " ", "_") for how in ("bad", "good"))]
_CLEAR = _LETTERS | {"l": 1.0, "r": 0.0} | dict.fromkeys(_TIES, 0.5)
_DOUBTS = [
    *("?", "??", "???", "-", "--", "\N{EN DASH}", "\N{EM DASH}"),
    *("skip", "skipped", "pass", "unsure", "not sure", "unknown", "no idea"),
    *(f"don{mark}t know" for mark in ("", "'", "\N{RIGHT SINGLE QUOTATION MARK}")),
    *(f"{word}?" for word in _SIDES | _CLEAR),
]
_INFORMAL = _CLEAR | dict.fromkeys(_DOUBTS, np.nan)
_KIND_OF_TIE = r"^tie ?\(.*\)$"


def is_answer(text: str) -> bool:
    """Whether a cell holds one of the words for an outcome, or for having none."""
    word = re.sub(_KIND_OF_TIE, "tie", text.lower())
    return word in _PLAIN or word in _WORDS or word in _INFORMAL


def read_outcomes(table: Table, items: Items, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """One float64 per row, from `outcome`, `winner` or both; NaN where there is no answer."""
    if not table.has("winner"):
        return _from_outcome(table, items, left, right)
    by_winner = _from_winner(table, items, left, right)
    if not table.has("outcome"):
        return by_winner
    by_outcome = _from_outcome(table, items, left, right)
    table.check(
        "winner",
        (by_winner - 0.5) * (by_outcome - 0.5) < 0,
        "contradicts the row's outcome",
        "Correct one of them, or keep only one of the two columns.",
    )
    return np.where(np.isnan(by_outcome), by_winner, by_outcome)


def _from_outcome(table: Table, items: Items, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    dtype = table.dtype("outcome")
    if dtype.is_numeric() or dtype == pl.Boolean:
        outcomes = table.select("outcome", lambda _: CELL.cast(pl.Float64)).to_numpy()
    else:
        outcomes = _from_text(table, items, left, right)
    table.check(
        "outcome",
        (outcomes < 0) | (outcomes > 1),
        "is not between 0 and 1",
        "Write 1 where left is greater, 0 where right is, 0.5 for a tie, "
        "or a probability such as 0.7.",
    )
    return outcomes


def _from_text(table: Table, items: Items, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    outcomes = _look_up(table, "outcome", _PLAIN | _WORDS | {"1": 1.0, "0": 0.0})
    if np.isinf(outcomes).any():
        informal = _look_up(table, "outcome", _informal_words(table))
        is_informal = np.isinf(outcomes) & ~np.isinf(informal)
        if is_informal.any():
            item = items.find(table, "outcome")
            table.check(
                "outcome",
                is_informal
                & (((item == left) & (informal != 1)) | ((item == right) & (informal != 0))),
                "could mean a side or the item of that name",
                "Write left or right, or put the greater item's id in a column named winner.",
            )
        outcomes = np.where(is_informal, informal, outcomes)
    unread = np.isinf(outcomes)
    if unread.any():
        text = table.text("outcome").str.strip_chars()
        scale = np.where(text.str.ends_with("%").fill_null(False), 100, 1)
        numbers = parse_numbers(table, "outcome", text.str.strip_suffix("%")) / scale
        table.check(
            "outcome",
            unread & np.isnan(numbers),
            "is not an outcome",
            "Write a number from 0 to 1, true or false, > < or =, or left, right or tie. "
            "Leave the cell empty where there is no answer.",
        )
        outcomes = np.where(unread, numbers, outcomes)
    return outcomes


def _from_winner(table: Table, items: Items, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    winner = items.find(table, "winner")
    outcomes = _look_up(table, "winner", _informal_words(table) | _PLAIN)
    of_another_row = (winner >= 0) & (winner != left) & (winner != right)
    if of_another_row.any():  # where an item is called A, that letter is no word for a side
        outcomes = np.where(of_another_row, _look_up(table, "winner", _PLAIN), outcomes)
    outcomes = np.where(winner == left, 1.0, np.where(winner == right, 0.0, outcomes))
    table.check(
        "winner",
        np.isinf(outcomes),
        "is neither the left id nor the right",
        "Write the id of the greater item, or tie. Leave the cell empty where there is no answer.",
    )
    return outcomes


def _informal_words(table: Table) -> dict[str, float]:
    """These include the headers of the two sides, since a winner may name its column."""
    left, right = (header_key(table.headers[table.position(s) or 0]) for s in ("left", "right"))
    words = dict(_INFORMAL)
    if left.endswith("b") and right == left[:-1] + "a":
        words |= {letter: 1 - outcome for letter, outcome in _LETTERS.items()}
    # A header such as 1 must not give a number a new meaning.
    return words | {h: o for h, o in [(left, 1.0), (right, 0.0)] if any(map(str.isalpha, h))}


def _look_up(table: Table, column: str, words: dict[str, float]) -> np.ndarray:
    """The meaning of each cell, or infinity for one that is none of the words."""

    def meaning(dtype: pl.DataType) -> pl.Expr:
        word = as_text(dtype).str.strip_chars().str.strip_prefix(TEXT_GUARD).str.to_lowercase()
        word = word.str.replace(_KIND_OF_TIE, "tie")
        return word.fill_null("").replace_strict(words, default=np.inf, return_dtype=pl.Float64)

    return table.select(column, meaning).to_numpy()
