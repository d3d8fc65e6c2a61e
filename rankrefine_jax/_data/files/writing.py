"""Results for programs, and sheets for a person to fill in."""

import io
from collections.abc import Iterable
from pathlib import Path

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from rankrefine_jax._data.files.atomic import check_destination, replacing
from rankrefine_jax._data.ids import TEXT_GUARD
from rankrefine_jax._data.messages import InputError, quote

_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
_XLSX_ROWS, _XLSX_CHARACTERS = 1_048_575, 32_767
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_MONTH = rf"(({_MONTHS})(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?)"
# Text that a spreadsheet takes for a formula, a number, a date, a time or a truth value.
_ALTERED = (
    rf"(?i)^\s*[=+\-@'#]|^[\t\r]|^\s*(true|false)\s*$"
    rf"|^([\s.,:/%()$€£-]|{_MONTH})*[0-9]([0-9\s.,:/%()$€£+e-]|{_MONTH}|[ap]m?)*$"
)
_PLAIN_INTEGER = r"^(0|[1-9][0-9]{0,10})$"


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, a path that a table cannot or must not be written to."""
    check_destination(path, inputs)
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: end the output's name in one of {', '.join(_SUFFIXES)}.")


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """Write atomically, in the format that the extension names, with every text as it is."""
    _write(frame, path, for_person=False)


def write_sheet(frame: pl.DataFrame, path: Path) -> None:
    """Write pairs for a person to judge, with an empty `outcome` column added last.

    `frame` has the columns `left` and `right`, and any others that describe the items. No
    spreadsheet will evaluate or convert a cell, and the file reads back as comparisons.
    """
    if path.suffix.lower() in (".csv", ".tsv"):
        frame = guard_text(frame)
    _write(frame.with_columns(outcome=pl.lit(None, pl.String)), path, for_person=True)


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


def _write(frame: pl.DataFrame, path: Path, *, for_person: bool) -> None:
    check_output(path)
    suffix = path.suffix.lower()
    with replacing(path) as partial:
        if suffix == ".parquet":
            content = io.BytesIO()  # Polars would report a full disk as a fault of the format
            frame.write_parquet(content)
            partial.write_bytes(content.getbuffer())
        elif suffix == ".xlsx":
            _check_fits_in_sheet(frame, path)
            try:
                partial.write_bytes(_workbook(frame, for_person=for_person))
            except FileCreateError as error:
                raise error.args[0] from None  # the OSError of one of its temporary files
        else:
            # Without a byte-order mark, Excel reads UTF-8 in a legacy encoding.
            separator = "\t" if suffix == ".tsv" else ","
            frame.write_csv(partial, separator=separator, include_bom=for_person)


def _check_fits_in_sheet(frame: pl.DataFrame, path: Path) -> None:
    longest = frame.select(pl.col(pl.String).str.len_chars().max().fill_null(0))
    if frame.height > _XLSX_ROWS or any(column[0] > _XLSX_CHARACTERS for column in longest):
        raise InputError(
            f"{path}: a sheet holds at most {_XLSX_ROWS:,} rows, and {_XLSX_CHARACTERS:,} "
            "characters in a cell. Write CSV or Parquet instead."
        )


def _workbook(frame: pl.DataFrame, *, for_person: bool) -> bytes:
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"constant_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet("comparisons" if for_person else "results")
        # The text format also keeps a typed "=" from starting a formula.
        text = book.add_format({"num_format": "@", "text_wrap": for_person, "valign": "top"})
        bold = book.add_format({"bold": True})
        for position, column in enumerate(frame):
            is_text = column.dtype == pl.String
            longest = max(
                [len(column.name), *map(len, column.drop_nulls().head(1000) if is_text else [])]
            )
            sheet.set_column(
                position, position, min(max(longest + 2, 12), 60), text if is_text else None
            )
            sheet.write_string(0, position, column.name, bold)
        sheet.freeze_panes(1, 0)
        for row, cells in enumerate(frame.iter_rows(), start=1):
            for position, cell in enumerate(cells):
                if isinstance(cell, str):
                    sheet.write_string(row, position, cell, text)
                elif cell is not None:
                    sheet.write_number(row, position, cell)
        if for_person and frame.height:
            choices = {"validate": "list", "source": ["left", "right", "tie"], "show_error": False}
            last = frame.width - 1
            sheet.data_validation(1, last, frame.height, last, choices)
    return content.getvalue()
