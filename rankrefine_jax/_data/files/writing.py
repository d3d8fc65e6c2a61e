"""Results for programs, and sheets for a person to fill in."""

import codecs
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl

from rankrefine_jax._data.files.atomic import check_destination, replacing
from rankrefine_jax._data.files.xlsx import form_workbook, results_workbook
from rankrefine_jax._data.ids import TEXT_GUARD
from rankrefine_jax._data.messages import InputError, quote, quote_all, warn
from rankrefine_jax._data.table import header_key

_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
_XLSX_ROWS, _XLSX_COLUMNS, _XLSX_CHARACTERS = 1_048_575, 16_384, 32_767
_HOW_TO = "Under outcome, write left or right for the greater item, or tie. Write ? if unsure."
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_MONTH = rf"(({_MONTHS})(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?)"
# Text that a spreadsheet takes for a formula, a number, a date, a time or a truth value.
_ALTERED = (
    rf"(?i)^\s*[=+\-@'#]|^[\t\r]|^\s*(true|false)\s*$"
    rf"|^([\s.,:/%()$€£-]|{_MONTH})*[0-9]([0-9\s.,:/%()$€£+e-]|{_MONTH}|[ap]m?)*$"
)
_PLAIN_INTEGER = r"^(0|[1-9][0-9]{0,10})$"


class Dialect(NamedTuple):
    delimiter: str = ","
    decimal: str = "."
    encoding: str = "utf-8"


PLAIN_CSV = Dialect()


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, a path that a table cannot or must not be written to."""
    check_destination(path, inputs)
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: end the output's name in one of {', '.join(_SUFFIXES)}.")


def write_table(frame: pl.DataFrame, path: Path, dialect: Dialect = PLAIN_CSV) -> None:
    """Write atomically, in the format that the extension names, with every text as it is."""
    _write(frame, path, for_person=False, dialect=dialect)


def write_csv(frame: pl.DataFrame, file: BinaryIO, dialect: Dialect) -> None:
    """In slices, and not by Polars itself, which would hide the cause of a failed write."""
    frame = _flat(frame).with_columns(pl.col(pl.Duration).dt.to_string("iso"))
    if dialect.decimal == ",":
        numbers = pl.selectors.float() | pl.selectors.decimal()
        frame = frame.with_columns(numbers.cast(pl.String).str.replace(".", ",", literal=True))
    encode = codecs.getincrementalencoder(dialect.encoding)().encode
    file.write(encode(frame.clear().write_csv(separator=dialect.delimiter)))
    for rows in frame.iter_slices():
        file.write(encode(rows.write_csv(include_header=False, separator=dialect.delimiter)))


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    """Lists and records as JSON, and bytes in hexadecimal, for a format that has only cells."""
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    texts = (
        pl.Series(column.name, [x if x is None else encode(x) for x in column.to_list()], pl.String)
        for column in frame
        if column.dtype.is_nested()
    )
    return frame.with_columns(*texts, pl.col(pl.Binary).bin.encode("hex"))


def for_workbook(frame: pl.DataFrame) -> pl.DataFrame:
    """Without the columns that no cell can hold, such as long embeddings. The input has them."""
    frame = _flat(frame)
    if names := [name for name in _too_long(frame) if header_key(name) != "id"]:
        warn(
            f"The output lacks the column {quote_all(names)}, since a cell of a workbook holds at "
            f"most {_XLSX_CHARACTERS:,} characters. To keep it, write CSV or Parquet."
        )
    return pl.DataFrame([column for column in frame if column.name not in names])


def _too_long(frame: pl.DataFrame) -> list[str]:
    texts = (column for column in frame if column.dtype == pl.String)
    return [x.name for x in texts if (x.str.len_chars() > _XLSX_CHARACTERS).any()]


def described_pairs(
    ids: pl.Series, texts: Mapping[str, np.ndarray], left: np.ndarray, right: np.ndarray
) -> pl.DataFrame:
    """The ids of pairs of items, and each of their descriptions side by side."""
    columns = {"left": ids[left], "right": ids[right]}
    for name, column in texts.items():
        name = name if len(texts) > 1 else "description"
        for side, items in (("left", left), ("right", right)):
            columns[f"{side}_{name}"] = pl.Series(column[items].tolist(), dtype=pl.String)
    return pl.DataFrame(columns)


def write_sheet(frame: pl.DataFrame, path: Path, *, property: str | None = None) -> None:
    """Write `described_pairs` for a person to judge, with an empty `outcome` column added last.

    With a `property`, the question stands above the header. Without one the header stays in the
    first row, where programs expect it. No spreadsheet will evaluate or convert a cell, and the
    file reads back as comparisons.
    """
    if path.suffix.lower() in (".csv", ".tsv"):
        frame = guard_text(frame)
    heading = []
    if property and property.strip():
        heading = [f"Which item has the greater {' '.join(property.split()).rstrip('?')}?", _HOW_TO]
    frame = frame.with_columns(outcome=pl.lit(None, pl.String))
    _write(frame, path, for_person=True, heading=heading)


def guard_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before each text that a spreadsheet would alter on opening a CSV file."""
    text = pl.col(pl.String)
    altered = text.str.contains(_ALTERED) & ~text.str.contains(_PLAIN_INTEGER)
    guarded = frame.with_columns(
        pl.when(altered).then(TEXT_GUARD + text).otherwise(text).name.keep()
    )
    ids, written = (pl.concat([f["left"], f["right"]]).cast(pl.String) for f in (frame, guarded))
    clashes = written.filter((written != ids) & written.is_in(ids.implode()))
    if len(clashes):
        raise InputError(
            f"The ids {quote(clashes[0])} and {quote(clashes[0][1:])} cannot be told apart in a "
            "CSV sheet. Write the sheet as xlsx."
        )
    return guarded


def _write(
    frame: pl.DataFrame,
    path: Path,
    *,
    for_person: bool,
    heading: Sequence[str] = (),
    dialect: Dialect = PLAIN_CSV,
) -> None:
    check_output(path)
    suffix = path.suffix.lower()
    with replacing(path) as partial:
        if suffix == ".parquet":
            content = io.BytesIO()  # Polars would report a full disk as a fault of the format
            frame.write_parquet(content)
            partial.write_bytes(content.getbuffer())
        elif suffix == ".xlsx":
            _check_fits_in_sheet(frame, path, len(heading))
            partial.write_bytes(
                form_workbook(frame, heading) if for_person else results_workbook(frame)
            )
        else:
            with partial.open("wb") as file:
                if for_person:  # without a byte-order mark, Excel reads UTF-8 in a legacy encoding
                    lines = pl.DataFrame({"line": heading}, {"line": pl.String})
                    top = lines.write_csv(include_header=False, quote_style="always")
                    file.write(top.encode("utf-8-sig"))
                write_csv(
                    frame, file, dialect._replace(delimiter="\t") if suffix == ".tsv" else dialect
                )


def _check_fits_in_sheet(frame: pl.DataFrame, path: Path, rows_above: int) -> None:
    if frame.height + rows_above > _XLSX_ROWS or frame.width > _XLSX_COLUMNS or _too_long(frame):
        raise InputError(
            f"{path}: a sheet holds at most {_XLSX_ROWS:,} rows, {_XLSX_COLUMNS:,} columns, and "
            f"{_XLSX_CHARACTERS:,} characters in a cell. Write CSV or Parquet instead."
        )
