"""The user's table of items on its way back, with a result's columns added."""

from collections.abc import Collection, Sequence
from datetime import date, datetime, time
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile

import polars as pl

from rankrefine_jax._data.files.atomic import replacing
from rankrefine_jax._data.files.writing import Dialect, for_workbook
from rankrefine_jax._data.frames import is_result, kept_headers
from rankrefine_jax._data.messages import quote_all, warn
from rankrefine_jax._data.numbers import (
    GAPS,
    TWO_READINGS,
    common_mark,
    parse_numbers,
    split_limits,
)
from rankrefine_jax._data.table import RESULT, Cells, Lines, Table, as_text

# Text that a number gives back as it was: no spare zero, and no more digits than a float holds.
_PLAIN = r"^-?(0|[1-9][0-9]{0,14})(\.(0|[0-9]{0,19}[1-9])(e[+-][0-9]{2})?|e-[0-9]{2})?$"
_THOUSANDS = r"^-?[1-9][0-9]{0,2}(,[0-9]{3}){1,4}(\.[0-9]+)?$"


def write_into_workbook(sheet: Table, result: pl.DataFrame, output: Path | None) -> bool:
    """Write a copy of the sheet's workbook if that can be done, or else say what is lost."""
    cells = sheet.origin
    if not (isinstance(cells, Cells) and output and output.suffix.lower() == ".xlsx"):
        return False
    earlier = {name: position for position, name in enumerate(sheet.headers) if name in RESULT}
    if cells.suffix != ".xlsx":
        remedy = "Save it as xlsx first."
    elif earlier and not is_result(sheet.headers):  # Formulas may know a column by its name.
        remedy = f"Rename its column {quote_all(earlier)}, since the result needs that name."
    else:
        from rankrefine_jax._data.files.own_workbook import with_result  # Slow to import.

        try:
            content = with_result(cells, result, earlier)
        # Calamine forgives more.
        except (BadZipFile, ExpatError, LookupError, StopIteration, ValueError) as error:
            remedy = f"Save it again as xlsx, since it could not be edited ({error})."
        else:
            with replacing(output) as partial:
                partial.write_bytes(content)
            return True
    warn(
        f"{output} holds only the values of {sheet.name}, and not the workbook's other sheets, "
        f"formulas, formats or comments. To keep those: {remedy}"
    )
    return False


def returned(
    sheet: Table, result: pl.DataFrame, output: Path | None, fitted: Collection[str]
) -> tuple[pl.DataFrame, Dialect]:
    """Every column of the sheet, in the types that the output has, and then the result's.

    `fitted` names the further columns that were read as numbers, such as scores.
    """
    suffix = output.suffix.lower() if output else ""
    columns = [sheet.load(i).collect().to_series() for i in range(len(sheet.headers))]
    read = {
        position: name
        for name in ("value", "prediction", "std", *fitted)
        if (position := sheet.position(name)) is not None
    }
    known_mark = sheet.decimal or common_mark(columns[i] for i in read) or sheet.usual_decimal
    known_mark = known_mark or common_mark(columns)
    mark, given = known_mark or ".", {}
    for position, (name, cells) in enumerate(
        zip(kept_headers(sheet.headers), columns, strict=True)
    ):
        if sheet.origin and cells.dtype == pl.String:
            cells = cells.replace("", None)
        if suffix not in (".xlsx", ".parquet"):
            if cells.dtype.is_float():
                text = as_text(cells.dtype).str.replace(".", mark, literal=True)
                cells = cells.to_frame().select(text).to_series()
        elif cells.dtype == pl.String and position != sheet.position("id"):
            is_read = position in read and (sheet.origin or mark == ",")
            if is_read and not _has_words(cells):
                cells = _as_read(sheet, read[position], mark, suffix)
            elif isinstance(sheet.origin, Cells):
                cells = _as_stored(sheet.origin.column(position), cells, suffix)
            elif isinstance(sheet.origin, Lines):
                cells = _as_numbers(cells, known_mark)
        if name is not None and (name.strip() or cells.count()):
            given[f"{name} ({position + 1})" if name in given or not name else name] = cells
    frame = for_workbook(pl.DataFrame(given)) if suffix == ".xlsx" else pl.DataFrame(given)
    return frame.hstack(result), _dialect(sheet, mark, suffix)


def _has_words(text: pl.Series) -> bool:
    """Such as PASS and FAIL, or lists, which are read as numbers too."""
    return (text.str.contains(r"^\s*[\[a-zA-Z]") & ~text.str.to_lowercase().is_in(GAPS)).any()


def _dialect(sheet: Table, mark: str, suffix: str) -> Dialect:
    """Standard output is for programs, so it departs from plain CSV only for a decimal comma."""
    usual = Dialect(";" if mark == "," else ",", mark)
    if not isinstance(lines := sheet.origin, Lines) or not (suffix or mark == ","):
        return usual
    delimiter = usual.delimiter if lines.delimiter == "\t" else lines.delimiter
    return Dialect(delimiter, mark, lines.encoding if suffix else "utf-8")


def _as_read(sheet: Table, column: str, mark: str, suffix: str) -> pl.Series:
    """The numbers that were fitted. Where text remains, it can be read in only one way."""
    signs, bare = split_limits(sheet.text(column))
    numbers = pl.Series(parse_numbers(sheet, column, bare)).fill_nan(None)
    if signs.is_null().all():
        return numbers
    digits = numbers.to_frame("cell").select(as_text(pl.Float64())).to_series()
    digits = digits.str.replace(r"\.[0-9]{3}$", "${0}0").str.replace(".", mark, literal=True)
    if suffix == ".parquet":
        return signs.fill_null("") + digits
    mixed = zip(signs + digits, numbers, strict=True)
    return pl.Series([limit or number for limit, number in mixed], dtype=pl.Object)


def _as_stored(stored: Sequence[Any], text: pl.Series, suffix: str) -> pl.Series:
    """A workbook's cells. Parquet has one type for a column, so a mixed one is text there."""
    cells = [None if cell == "" else cell for cell in stored]
    types = {type(cell) for cell in cells if cell is not None}
    if types == {date, datetime}:  # Midnight comes as a date.
        cells = [datetime.combine(x, time()) if type(x) is date else x for x in cells]
    elif len(types) > 1:
        return pl.Series(cells, dtype=pl.Object) if suffix == ".xlsx" else text
    return pl.Series(cells)


def _as_numbers(text: pl.Series, mark: str | None) -> pl.Series:
    """Text becomes numbers only if they lose nothing, as they would of the batches 1.1 and 1.10."""
    if mark is None and text.str.contains(TWO_READINGS).any():
        return text
    plain = text
    if mark == ",":
        plain = text.str.replace_many([".", ","], [",", "."])
        ungrouped = plain.str.replace_all(",", "", literal=True)
        plain = ungrouped.zip_with(plain.str.contains(_THOUSANDS).fill_null(False), plain)
    if not plain.str.contains(_PLAIN).all():
        return text
    numbers = plain.cast(pl.Float64 if plain.str.contains("[.e]").any() else pl.Int64)
    return numbers if numbers.n_unique() == text.n_unique() else text
