"""What all formats share: finding the header, and making a table of the cells below it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import polars as pl

from rankrefine_jax._data.frames import cell_text
from rankrefine_jax._data.messages import InputError, logger, quote
from rankrefine_jax._data.numbers import shown_mark, split_limits
from rankrefine_jax._data.table import (
    COLUMNS,
    REQUIRED,
    Cells,
    Lines,
    Table,
    as_text,
    header_key,
    indispensable,
)

HEADER_WITHIN = 100  # rows

# What pandas and readr call a column that had no name.
_NO_NAME = re.compile(r"unnamed: 0|__index_level_0__|\.\.\.1")
_RIVALS = 3  # ids stand early, and each column of a text file costs a pass over it
_SINGLE_PASSES = 6


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Which table a file holds, and what the user has said of how it was saved."""

    role: str
    renames: Mapping[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"
    sheet: str | None = None
    decimal: str | None = None

    def is_known(self, header: str) -> bool:
        """Whether a header names one of the table's own columns."""
        return header_key(header) in map(header_key, [*COLUMNS[self.role], *self.renames.values()])

    def matches(self, row: Iterable[str]) -> int:
        """How many of the required columns a row names."""
        keys = set(map(header_key, row))
        return sum(
            any({name, header_key(self.renames.get(name, name))} & keys for name in choices)
            for choices in REQUIRED[self.role]
        )

    def is_header(self, row: Iterable[str]) -> bool:
        return self.matches(row) == len(REQUIRED[self.role])

    def suffices(self, row: Sequence[str]) -> bool:
        """Whether a row can be the header, if none names all the required columns."""
        return all(self.positions(row, choices) for choices in indispensable(self.role))

    def likeness(self, row: Sequence[str]) -> tuple[int, int]:
        """Orders rows by how much they look like the header, so a fault is shown on the best."""
        if self.is_header(row):
            return len(REQUIRED[self.role]), 0
        return self.matches(row), sum(bool(cell.strip()) for cell in self.named(row))

    def positions(self, headers: Sequence[str], columns: Iterable[str]) -> list[int]:
        """Where any of these columns stand, under the user's name or else under ours."""
        keys = list(map(header_key, headers))
        names = ([header_key(self.renames.get(column, column)), column] for column in columns)
        found = ([keys.index(name) for name in choices if name in keys] for choices in names)
        return [places[0] for places in found if places]

    def lacks_ids(self, headers: Sequence[str]) -> bool:
        return REQUIRED[self.role][0] == ("id",) and not self.positions(headers, ["id"])

    def named(self, headers: Sequence[str]) -> list[str]:
        """The headers, with `id` over the unnamed column in which R and pandas put row names."""
        keys, named = list(map(header_key, headers)), list(headers)
        before_first = next((i for i, key in enumerate(keys) if key), 0) - 1
        position = next((i for i, key in enumerate(keys) if _NO_NAME.fullmatch(key)), before_first)
        if position >= 0 and self.lacks_ids(headers):
            named[position] = "id"
        return named if self.suffices(named) else list(headers)

    def table(
        self,
        name: str,
        headers: Sequence[str],
        height: int,
        load: Callable[[int], pl.LazyFrame],
        place: Callable[[int], str],
        *,
        usual_decimal: str | None = ".",
        origin: Lines | Cells | None = None,
    ) -> Table:
        table = Table(
            role=self.role,
            name=name,
            headers=self.named(headers),
            height=height,
            load=load,
            place=place,
            renames=self.renames,
            decimal=self.decimal,
            usual_decimal=usual_decimal,
            origin=origin,
        )
        if height and table.headers != list(headers):
            self._check_row_names(table)
            logger.info("%s has no column 'id', so its unnamed column gives the ids.", name)
        return table

    def _check_row_names(self, table: Table) -> None:
        """Mere row numbers could match the comparisons' ids by chance, and for the wrong items."""
        if table.text("id").is_null().all():
            raise InputError(
                f"{table.name} has no column 'id', which the {self.role} need. "
                "Rename one, or pass --column id=NAME."
            )
        others = [i for i, h in enumerate(table.headers) if h.strip() and not self.is_known(h)]
        if not _holds_serial_numbers(table.cells("id")):
            return
        for position in others[:_RIVALS]:
            if _holds_serial_numbers(table.load(position)):
                header = table.headers[position]
                raise InputError(
                    f"{table.name} has no column 'id', and both its unnamed column and "
                    f"{quote(header)} could be it. Name the right one id, or pass --column id=NAME."
                )


def _holds_serial_numbers(cells: pl.LazyFrame) -> bool:
    dtype = cells.collect_schema()["cell"]
    if not (dtype.is_numeric() or dtype == pl.String):
        return False
    text = cells.select(as_text(dtype).fill_null("")).collect().to_series()
    return bool(text.str.contains(r"^[0-9]+$").all() and text.is_unique().all())


def on_demand(
    columns: dict[int, pl.Series], width: int, read: Callable[[list[int]], dict[int, pl.Series]]
) -> Callable[[int], pl.LazyFrame]:
    """Loads the columns of a text file, where each `read` of further ones is a pass over it.

    A few come singly, which spares the memory of a wide file's others. Then all the rest come.
    """
    passes = count()

    def load(position: int) -> pl.LazyFrame:
        if position not in columns:
            wanted = [position] if next(passes) < _SINGLE_PASSES else range(width)
            columns.update(read([i for i in wanted if i not in columns]))
        return columns[position].to_frame("cell").lazy()

    return load


def typed_column(cells: list[Any], reading: Reading) -> pl.Series:
    """Cells that have a type each: numbers if they hold nothing else, and otherwise text."""
    if all(_is_number(cell) or cell == "" for cell in cells):
        return pl.Series([None if cell == "" else float(cell) for cell in cells], dtype=pl.Float64)
    typed = pl.Series([cell for cell in cells if isinstance(cell, str)], dtype=pl.String)
    mark = reading.decimal or shown_mark(split_limits(typed)[1]) or "."
    texts = [
        cell_text(cell).replace(".", mark) if type(cell) is float else str(cell).strip()
        for cell in cells
    ]
    return pl.Series(texts, dtype=pl.String)


def _is_number(cell: object) -> bool:
    """A longer integer is an id, whose last digits a float would lose."""
    return type(cell) is float or (type(cell) is int and abs(cell) <= 2**53)
