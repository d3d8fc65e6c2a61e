"""Excel workbooks, read cell by cell so that each keeps its type and all its digits."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from rankrefine_jax._data.files.grid import HEADER_WITHIN, Reading
from rankrefine_jax._data.frames import cell_text
from rankrefine_jax._data.messages import InputError, quote, quote_all
from rankrefine_jax._data.table import Table, header_key


class _Sheet(NamedTuple):
    name: str
    rows: Sequence[Sequence[Any]]
    header_index: int
    headers: list[str]


def read_workbook(path: Path, reading: Reading) -> Table:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet = _choose_sheet(workbook, str(path), reading)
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

    @cache
    def load(position: int) -> pl.LazyFrame:
        cells = [sheet.rows[index][position] for index in kept]
        return _column(cells, reading.decimal or ".").to_frame("cell").lazy()

    return Table(
        role=reading.role,
        name=f"{path}, sheet {quote(sheet.name)}",
        headers=sheet.headers,
        height=len(kept),
        load=load,
        place=lambda row: f"row {kept[row] + 1}",
        renames=reading.renames,
        decimal=reading.decimal,
    )


def _column(cells: list[Any], decimal: str) -> pl.Series:
    """Numbers if the cells hold nothing else, and otherwise text."""
    if all(type(cell) is float or cell == "" for cell in cells):
        return pl.Series([None if cell == "" else cell for cell in cells], dtype=pl.Float64)
    texts = [
        cell_text(cell).replace(".", decimal) if type(cell) is float else str(cell).strip()
        for cell in cells
    ]
    return pl.Series(texts, dtype=pl.String)


def _choose_sheet(workbook: CalamineWorkbook, name: str, reading: Reading) -> _Sheet:
    """The sheet asked for, or the one named after the table, or the only one with its columns."""
    names = [s.name for s in workbook.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
    named = [
        sheet for sheet in names if header_key(sheet) == header_key(reading.sheet or reading.role)
    ]
    if reading.sheet and not named:
        raise InputError(
            f"{name} has no sheet {quote(reading.sheet)}. Choose from {quote_all(names)}."
        )
    loaded = (_load(workbook, sheet, reading) for sheet in named or names)
    sheets = [sheet for sheet in loaded if sheet]
    fitting = [sheet.name for sheet in sheets if reading.is_header(sheet.headers)]
    if len(fitting) > 1:
        raise InputError(
            f"{name} has several sheets that could hold the {reading.role}: {quote_all(fitting)}. "
            f"Choose one with --sheet {reading.role}=NAME."
        )
    if not sheets:
        raise InputError(f"{name} is empty. It needs a header, and then the {reading.role}.")
    return max(sheets, key=lambda sheet: reading.likeness(sheet.headers))


def _load(workbook: CalamineWorkbook, name: str, reading: Reading) -> _Sheet | None:
    rows = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
    top = [[cell_text(cell) for cell in row] for row in rows[:HEADER_WITHIN]]
    if not top:
        return None
    index = max(range(len(top)), key=lambda index: reading.likeness(top[index]))
    return _Sheet(name, rows, index, top[index])
