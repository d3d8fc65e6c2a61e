"""One input table, whether it came from a data frame or a file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import polars as pl

from rankrefine_jax._data.messages import InputError, counted, quote, quote_all

CELL = pl.col("cell")

# For each table, the columns that it must have; any one of a tuple will do.
REQUIRED: dict[str, list[tuple[str, ...]]] = {
    "predictions": [("id",), ("prediction",)],
    "references": [("id",), ("value",)],
    "comparisons": [("left",), ("right",), ("outcome", "winner")],
    "items": [("id",), ("value",)],
    "measurements": [("id",), ("value",)],
    "rankings": [("list",), ("id",), ("rank",)],
    "result": [("id",), ("refined",)],
    "truth": [("id",), ("value",)],
}
# Measurements or a calibration can stand in for these tables' values, so `Inputs` asks for them.
_MAY_LACK_VALUES = ("items", "references")
COLUMNS = {
    "predictions": ["id", "prediction", "std"],
    "references": ["id", "value", "prediction", "std", "group", "qualifier"],
    "comparisons": ["left", "right", "outcome", "winner", "judge"],
    "items": ["id", "value", "prediction", "std", "group", "qualifier"],
    "measurements": ["id", "value", "std", "qualifier"],
    "rankings": ["list", "id", "rank", "judge"],
    "result": ["id", "prediction", "refined", "lower", "upper"],
    "truth": ["id", "value", "qualifier"],
}
RESULT = (
    *("refined", "refined_std", "lower", "upper", "n_comparisons", "status"),
    *("prob_above", "prob_below", "prob_top"),
)
MAX_ROWS = dict.fromkeys(COLUMNS, 20_000_000) | {
    "references": 1_000_000,
    "comparisons": 500_000_000,
}


def indispensable(role: str) -> list[tuple[str, ...]]:
    """Those of the required columns that nothing can stand in for."""
    return REQUIRED[role][: 1 if role in _MAY_LACK_VALUES else None]


def header_key(header: str) -> str:
    """Headers match whatever their case and spacing."""
    return " ".join(header.split()).casefold()


def check_height(name: str, role: str, height: int) -> None:
    if height > MAX_ROWS[role]:
        raise InputError(
            f"{name} has more than {MAX_ROWS[role]:,} rows, the limit for {role}. "
            "Split the job into parts."
        )


class Lines(NamedTuple):
    """How a delimited file was written."""

    delimiter: str
    encoding: str


class Cells(NamedTuple):
    """Where a table stands in its workbook. Rows count from 0."""

    content: bytes  # as it was read, since the user may save the file again during a fit
    suffix: str
    sheet: str
    grid: Sequence[Sequence[Any]]
    header: int
    rows: np.ndarray

    def column(self, position: int) -> list[Any]:
        return [self.grid[row][position] for row in self.rows]


@dataclass(frozen=True)
class Table:
    """Columns that load on demand, and all that a message needs to point at a cell.

    Attributes:
        role: Which of the tables in `COLUMNS` it is.
        name: What messages call the table.
        headers: The columns' names, as the user wrote them.
        height: The number of rows.
        load: Maps a position in `headers` to that column, under the name "cell".
        place: Maps a row's index to the words that lead the user to it, such as "line 12".
        renames: The user's header for any of our column names.
        decimal: The decimal mark of numbers held as text, if the user stated it.
        usual_decimal: The mark to assume where no cell shows it; None if that would be a guess.
        blank_id_hint: A likely cause of an empty id, added to the remedy.
        origin: What it takes to give the table back in the form in which it came.
    """

    role: str
    name: str
    headers: Sequence[str]
    height: int
    load: Callable[[int], pl.LazyFrame]
    place: Callable[[int], str]
    renames: Mapping[str, str] = field(default_factory=dict)
    decimal: str | None = None
    usual_decimal: str | None = "."
    blank_id_hint: str = ""
    origin: Lines | Cells | None = None

    def __post_init__(self) -> None:
        check_height(self.name, self.role, self.height)
        for choices in indispensable(self.role):
            self.require(*choices)

    def part(self, rows: np.ndarray) -> Self:
        """Some of the rows, which messages still place in the whole table."""
        load, place = partial(self._load_part, rows), partial(self._place_part, rows)
        origin = self.origin
        if isinstance(origin, Cells):
            origin = origin._replace(rows=origin.rows[rows])
        return replace(self, height=len(rows), load=load, place=place, origin=origin)

    def _load_part(self, rows: np.ndarray, position: int) -> pl.LazyFrame:
        return self.load(position).select(CELL.gather(rows))

    def _place_part(self, rows: np.ndarray, row: int) -> str:
        return self.place(int(rows[row]))

    def position(self, column: str) -> int | None:
        """Where the column stands, under the user's name for it or else under ours."""
        for name in (self.renames.get(column, column), column):
            found = self._positions.get(header_key(name), [])
            if len(found) > 1 and header_key(name) in RESULT:  # the user's Status beside our status
                wants_ours = self.role == "result"
                found = [i for i in found if (self.headers[i] in RESULT) == wants_ours] or found
            if len(found) > 1:
                raise InputError(
                    f"{self.name} has {len(found)} columns named {quote(name)}. Keep only one."
                )
            if found:
                return found[0]
        return None

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, header in enumerate(self.headers):
            positions.setdefault(header_key(header), []).append(position)
        return positions

    def has(self, column: str) -> bool:
        return self.position(column) is not None

    def is_ours(self, position: int) -> bool:
        return position in map(self.position, COLUMNS[self.role])

    def is_filled(self, column: str) -> bool:
        """Whether an optional column is there, with something in it."""
        return self.has(column) and not self.select(column, is_blank).all()

    def require(self, *choices: str) -> None:
        if not any(map(self.has, choices)):
            wanted = " or ".join(quote(self.renames.get(name, name)) for name in choices)
            raise InputError(
                f"{self.name} has no column {wanted}, which the {self.role} need. "
                f"Its columns are: {quote_all(filter(None, self.headers)) or 'none'}. "
                + (
                    f"Rename one or, with the command, pass --column {choices[0]}=NAME."
                    if choices in REQUIRED[self.role]
                    else "Add it, or name one of those."
                )
            )

    def cells(self, column: str) -> pl.LazyFrame:
        position = self.position(column)
        assert position is not None
        return self.load(position)

    def dtype(self, column: str) -> pl.DataType:
        return self.cells(column).collect_schema()["cell"]

    def select(self, column: str, convert: Callable[[pl.DataType], pl.Expr]) -> pl.Series:
        """Convert a column piece by piece, so that a large file's text is never held whole."""
        dtype = self.dtype(column)
        if dtype.is_nested() or dtype == pl.Object:
            raise InputError(
                f"{self.name}, column {quote(column)}: the cells are of type {dtype}. "
                "Give one number or one text per cell."
            )
        try:
            return self.cells(column).select(convert(dtype)).collect(engine="streaming").to_series()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{self.name}, column {quote(column)}, cannot be read ({cause}). "
                "Write the table again, with numbers or text in that column."
            ) from error

    def text(self, column: str) -> pl.Series:
        return self.select(column, as_text)

    def cell(self, column: str, row: int) -> str | None:
        cells = self.cells(column).slice(row, 1)
        return cells.select(as_text(self.dtype(column))).collect().item()

    def locate(self, row: int) -> str:
        """'c.csv, line 7 (left 'a', right 'b')'."""
        keys = ["left", "right"] if self.role == "comparisons" else ["id"]
        ids = [f"{key} {quote(text)}" for key in keys if (text := self.cell(key, row))]
        return f"{self.name}, {self.place(row)}" + (f" ({', '.join(ids)})" if ids else "")

    def check(self, column: str, faulty: np.ndarray | pl.Series, fault: str, remedy: str) -> None:
        if faulty.any():
            self.refuse(column, faulty, fault, remedy)

    def refuse(
        self, column: str, faulty: np.ndarray | pl.Series, fault: str, remedy: str
    ) -> NoReturn:
        """Raise an error that shows the first faulty cell and counts the others."""
        rows = np.flatnonzero(faulty)
        row, position = int(rows[0]), self.position(column)
        header = column if position is None else self.headers[position].strip()
        text = self.cell(column, row)
        others = f" (and {counted(len(rows) - 1, 'more row')} like it)" if len(rows) > 1 else ""
        raise InputError(
            f"{self.locate(row)}, column {quote(header)}: "
            f"{'the cell' if text is None else quote(text)} {fault}{others}. {remedy}"
        )


def as_text(dtype: pl.DataType) -> pl.Expr:
    """Cells as text, with null for an empty one. 7 and 7.0 both give '7'."""
    if dtype.is_float():
        # pandas turns whole numbers into floats as soon as one of them is missing.
        whole = pl.when(CELL.floor() == CELL).then(CELL.cast(pl.Int64, strict=False))
        return pl.coalesce(whole.cast(pl.String), CELL.fill_nan(None).cast(pl.String))
    text = CELL.cast(pl.String)
    return pl.when(text != "").then(text)


def is_blank(dtype: pl.DataType) -> pl.Expr:
    if dtype.is_numeric():
        return CELL.cast(pl.Float64).fill_nan(None).is_null()
    return as_text(dtype).is_null()
