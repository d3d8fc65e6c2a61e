"""The judge's answers, as the probability that the left item is the greater."""

import numpy as np
import polars as pl

from rankrefine_jax._data.ids import TEXT_GUARD, Items
from rankrefine_jax._data.numbers import parse_numbers
from rankrefine_jax._data.table import CELL, Table, as_text

_UNANSWERED = dict.fromkeys(["", "na", "n/a", "#n/a", "nan", "null"], np.nan)
_SIDES = {"left": 1.0, "right": 0.0, "tie": 0.5, "draw": 0.5, "equal": 0.5, "=": 0.5}
_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, ">": 1.0, "<": 0.0}


def read_outcomes(table: Table, items: Items, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """One float64 per row, from `outcome`, `winner` or both; NaN where there is no answer."""
    if not table.has("winner"):
        return _from_outcome(table)
    by_winner = _from_winner(table, items, left, right)
    if not table.has("outcome"):
        return by_winner
    by_outcome = _from_outcome(table)
    table.check(
        "winner",
        (by_winner - 0.5) * (by_outcome - 0.5) < 0,
        "contradicts the row's outcome",
        "Correct one of them, or keep only one of the two columns.",
    )
    return np.where(np.isnan(by_outcome), by_winner, by_outcome)


def _from_outcome(table: Table) -> np.ndarray:
    dtype = table.dtype("outcome")
    if dtype.is_numeric() or dtype == pl.Boolean:
        outcomes = table.select("outcome", lambda _: CELL.cast(pl.Float64)).to_numpy()
    else:
        outcomes = _from_text(table)
    table.check(
        "outcome",
        (outcomes < 0) | (outcomes > 1),
        "is not between 0 and 1",
        "Write 1 where left is greater, 0 where right is, 0.5 for a tie, "
        "or a probability such as 0.7.",
    )
    return outcomes


def _from_text(table: Table) -> np.ndarray:
    words = _UNANSWERED | _SIDES | _WORDS | {"1": 1.0, "0": 0.0}
    outcomes = _look_up(table, "outcome", words)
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
    outcomes = _look_up(table, "winner", _UNANSWERED | _SIDES)
    outcomes = np.where(winner == left, 1.0, np.where(winner == right, 0.0, outcomes))
    table.check(
        "winner",
        np.isinf(outcomes),
        "is neither the left id nor the right",
        "Write the id of the greater item, or tie. Leave the cell empty where there is no answer.",
    )
    return outcomes


def _look_up(table: Table, column: str, words: dict[str, float]) -> np.ndarray:
    """The meaning of each cell, or infinity for one that is none of the words."""

    def meaning(dtype: pl.DataType) -> pl.Expr:
        word = as_text(dtype).str.strip_chars().str.strip_prefix(TEXT_GUARD).str.to_lowercase()
        return word.fill_null("").replace_strict(words, default=np.inf, return_dtype=pl.Float64)

    return table.select(column, meaning).to_numpy()
