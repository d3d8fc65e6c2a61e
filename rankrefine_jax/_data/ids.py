"""Ids, which are matched by their text: the integer 7 is '7', and never '007'."""

import numpy as np
import polars as pl

from rankrefine_jax._data.messages import InputError, quote
from rankrefine_jax._data.table import Table, as_text

# A sheet in CSV puts this before each cell that a spreadsheet would otherwise alter.
TEXT_GUARD = "'"


def id_keys(ids: pl.Series) -> pl.Series:
    """Ids in the form that is matched: Unicode can store the same accented letter in two ways."""
    return ids.str.normalize("NFC")


def unique_ids(table: Table) -> pl.Series:
    ids = table.text("id")
    table.check(
        "id", ids.is_null(), "is empty", "Give the row an id, or remove it." + table.blank_id_hint
    )
    keys = id_keys(ids)
    repeated = ~keys.is_first_distinct()
    if repeated.any():
        first = (keys == keys.filter(repeated)[0]).arg_true()[0]
        table.refuse(
            "id",
            repeated,
            f"is a duplicate of the id in {table.place(first)}",
            "Keep one row for each id. Repeated values belong in a table of measurements.",
        )
    return ids


class Items:
    """Finds items by id. The queries are numbered first, and the references follow."""

    def __init__(
        self,
        ids: pl.Series,
        n_queries: int,
        queries_name: str = "predictions",
        listed_in: str = "the predictions or the references",
    ) -> None:
        self.n_queries = n_queries
        self._queries_name, self._listed_in = queries_name, listed_in
        self._ids = ids
        self._enum = pl.Enum(id_keys(ids))

    def find(self, table: Table, column: str) -> np.ndarray:
        """The item in each row of a column, or -1."""

        def exact(dtype: pl.DataType) -> pl.Expr:
            return self._number(as_text(dtype)).fill_null(-1)

        def lenient(dtype: pl.DataType) -> pl.Expr:
            key = as_text(dtype).str.normalize("NFC")
            unguarded = key.str.strip_prefix(TEXT_GUARD)
            return pl.coalesce(self._number(key), self._number(unguarded), -1)

        found = table.select(column, exact).to_numpy()
        return table.select(column, lenient).to_numpy() if (found < 0).any() else found

    def require(self, table: Table, column: str) -> np.ndarray:
        """The item in each row of a column, all of which must be known."""
        found = self.find(table, column)
        unknown = found < 0
        if unknown.any():
            text = table.cell(column, int(unknown.argmax()))
            if text is None:
                table.refuse(
                    column,
                    table.text(column).is_null(),
                    "is empty",
                    "Fill it in, or remove the row." + table.blank_id_hint,
                )
            if not self.n_queries and self._queries_name != self._listed_in:
                raise InputError(
                    f"{self._queries_name} has no rows, but {table.locate(int(unknown.argmax()))} "
                    "names an item that is no reference. List the queries below the header."
                )
            table.refuse(column, unknown, f"is no id of {self._listed_in}", self._hint(text))
        return found

    def _number(self, text: pl.Expr) -> pl.Expr:
        return text.cast(self._enum, strict=False).to_physical().cast(pl.Int32)

    def _hint(self, text: str) -> str:
        """The remedy for an unknown id, which names a known one that it may stand for."""
        typed = pl.Series([text])
        same_number = self._ids.cast(pl.Float64, strict=False) == typed.cast(
            pl.Float64, strict=False
        )
        if same_number.any():
            return (
                f"Ids are matched as text, so it is not {quote(self._ids.filter(same_number)[0])}. "
                "If a spreadsheet or a reader turned ids into numbers, load the column as text."
            )
        same_letters = fold(self._ids) == fold(typed)
        if same_letters.any():
            near = quote(self._ids.filter(same_letters)[0])
            return f"Ids are matched exactly, so it is not {near}. Spell it one way in all tables."
        return "Correct it, add the item there, or remove the row."


def fold(text: pl.Series) -> pl.Series:
    return text.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\s\p{Cf}]", "")
