"""Excel workbooks, read cell by cell so that each keeps its type and all its digits."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from rankrefine_jax._data.files.grid import HEADER_WITHIN, Reading, typed_column
from rankrefine_jax._data.files.merges import Range, merged_in_ods
from rankrefine_jax._data.frames import cell_text
from rankrefine_jax._data.messages import InputError, quote, quote_all
from rankrefine_jax._data.table import Cells, Table, header_key

_ODS = b"opendocument.spreadsheet"  # The format puts its name at the start of the archive.


class _Sheet(NamedTuple):
    name: str
    rows: list[list[Any]]
    header_index: int
    headers: list[str]
    merged: Iterable[Range] | None


def read_workbook(path: Path, reading: Reading) -> Table:
    content, suffix = path.read_bytes(), path.suffix.lower()
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            sheet = _choose_sheet(workbook, path, reading)
    except CalamineError as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({error}). "
            "Save it again as xlsx, with no password and no cells far outside the table."
        ) from None
    header = sheet.rows[sheet.header_index]
    kept = [
        index
        for index, row in enumerate(sheet.rows)
        if index > sheet.header_index and row != header and any(str(cell).strip() for cell in row)
    ]
    _fill_down(
        sheet, merged_in_ods(content, sheet.name) if _ODS in content[:100] else sheet.merged or ()
    )
    cells = Cells(content, suffix, sheet.name, sheet.rows, sheet.header_index, np.array(kept, int))

    @cache
    def load(position: int) -> pl.LazyFrame:
        return typed_column(cells.column(position), reading).to_frame("cell").lazy()

    name = f"{path}, sheet {quote(sheet.name)}"
    return reading.table(
        name, sheet.headers, len(kept), load, lambda row: f"row {kept[row] + 1}", origin=cells
    )


def _fill_down(sheet: _Sheet, merged: Iterable[Range]) -> None:
    """A merged cell holds for each of its rows. One that spans columns belongs to the first."""
    for (top, column), (bottom, _) in merged:
        if top > sheet.header_index and column < len(sheet.headers):
            for row in sheet.rows[top + 1 : bottom + 1]:
                row[column] = sheet.rows[top][column]


def _choose_sheet(workbook: CalamineWorkbook, path: Path, reading: Reading) -> _Sheet:
    """The sheet asked for, or the one named after the table, or the only one with its columns."""
    names = [s.name for s in workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
    named = [
        sheet for sheet in names if header_key(sheet) == header_key(reading.sheet or reading.role)
    ]
    if reading.sheet and not named:
        raise InputError(
            f"{path} has no sheet {quote(reading.sheet)}. Choose from {quote_all(names)}."
        )
    loaded = (_load(workbook, path, sheet, reading) for sheet in named or names)
    sheets = [sheet for sheet in loaded if sheet]
    fitting = [sheet.name for sheet in sheets if reading.is_header(sheet.headers)]
    fitting = fitting or [sheet.name for sheet in sheets if reading.suffices(sheet.headers)]
    if len(fitting) > 1:
        raise InputError(
            f"{path} has several sheets that could hold the {reading.role}: {quote_all(fitting)}. "
            f"Choose one with --sheet {reading.role}=NAME."
        )
    if not sheets:
        raise InputError(f"{path} is empty. It needs a header, and then the {reading.role}.")
    return max(sheets, key=lambda sheet: reading.likeness(sheet.headers))


def _load(workbook: CalamineWorkbook, path: Path, name: str, reading: Reading) -> _Sheet | None:
    merged = None
    try:
        with _without_stderr():
            sheet = workbook.get_sheet_by_name(name)
            merged = sheet.merged_cell_ranges
            rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # a class that cannot be imported
            raise
        rows = _rows_by_openpyxl(path, name)
    top = [[cell_text(cell) for cell in row] for row in rows[:HEADER_WITHIN]]
    if not top:
        return None
    index = max(range(len(top)), key=lambda index: reading.likeness(top[index]))
    return _Sheet(name, rows, index, top[index], merged)


def _rows_by_openpyxl(path: Path, name: str) -> list[list[Any]]:
    """Calamine gives a whole sheet up over one date out of range. This slower reader does not."""
    import openpyxl

    try:
        with (
            path.open("rb") as file,
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            book[name].reset_dimensions()  # some programs state them wrongly
            rows = [
                ["" if cell.value is None or cell.data_type == "e" else cell.value for cell in row]
                for row in book[name].iter_rows()
            ]
    except Exception as error:  # its errors have no common class
        raise CalamineError(
            f"sheet {quote(name)} is damaged, or has a date out of range"
        ) from error
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows]


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Rust prints a panic before Python can catch it."""
    with os.fdopen(os.dup(2), "wb") as stderr, Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
