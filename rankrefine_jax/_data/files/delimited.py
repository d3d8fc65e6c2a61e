"""CSV and TSV. Every cell is read as text, so ids stay as typed and numbers are parsed later."""

import codecs
import csv
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import polars as pl

from rankrefine_jax._data.files.grid import HEADER_WITHIN, Reading
from rankrefine_jax._data.messages import InputError, quote
from rankrefine_jax._data.table import Table, check_height

_DELIMITERS = ",;\t|"
_CHUNK_ROWS = 4096
MAX_LINE = 2**22


class _Header(NamedTuple):
    cells: list[str]
    delimiter: str
    line: int  # the last one that it takes up


def read_delimited(path: Path, reading: Reading) -> Table:
    name = str(path)
    with _opened(path, reading) as file:
        header, body = _find_header(file, name, reading)
        # A file may hold thousands of features, so other columns wait until they are asked for.
        # A pipe cannot be read twice.
        wanted = [
            i for i, cell in enumerate(header.cells) if reading.is_known(cell) or not path.is_file()
        ]
        lines = array("I")
        columns: dict[int, pl.Series] = {}

        def load(position: int) -> pl.LazyFrame:
            if position not in columns:
                with _opened(path, reading) as again:
                    rows = _rows(_find_header(again, name, reading)[1], name, header, array("I"))
                    columns.update(_columns(rows, [position], name, reading))
            return columns[position].to_frame("cell").lazy()

        table = Table(
            role=reading.role,
            name=name,
            headers=header.cells,
            height=0,
            load=load,
            place=lambda row: f"line {lines[row]}",
            renames=reading.renames,
            decimal=reading.decimal,
            # Semicolons are the sign of a country in which 1.234 is over a thousand.
            usual_decimal=None if header.delimiter == ";" else ".",
        )
        columns.update(_columns(_rows(body, name, header, lines), wanted, name, reading))
    return replace(table, height=len(lines))


@contextmanager
def _opened(path: Path, reading: Reading) -> Iterator[TextIO]:
    try:
        is_utf8 = codecs.lookup(reading.encoding).name == "utf-8"
        file = path.open(encoding="utf-8-sig" if is_utf8 else reading.encoding, newline="")
    except LookupError:
        raise InputError(
            f"There is no text encoding {quote(reading.encoding)}. Try utf-8, cp1252 or utf-16."
        ) from None
    try:
        with file:
            yield file
    except UnicodeError:
        raise _wrong_encoding(str(path), reading) from None


def _find_header(file: TextIO, name: str, reading: Reading) -> tuple[_Header, Iterator[str]]:
    """The first row that names the required columns under some delimiter, and the lines below."""
    top = list(islice(iter(lambda: file.readline(MAX_LINE), ""), HEADER_WITHIN))
    if not any(line.strip() for line in top):
        raise InputError(f"{name} is empty. It needs a header, and then one line for each row.")
    if "\0" in top[0]:
        raise _wrong_encoding(name, reading)
    if max(map(len, top)) == MAX_LINE:
        raise InputError(f"{name} has a line of over {MAX_LINE:,} characters. Is it a table?")
    candidates = [_Header([], ",", 0)]
    for delimiter in _DELIMITERS:
        reader = csv.reader(top, delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):  # under the wrong delimiter, a whole line is one huge cell
            for cells in reader:
                candidates.append(_Header(cells, delimiter, reader.line_num))
    header = max(candidates, key=lambda header: (reading.likeness(header.cells), -header.line))
    return header, chain(top[header.line :], file)


def _columns(
    rows: Iterator[list[str]], positions: list[int], name: str, reading: Reading
) -> dict[int, pl.Series]:
    columns = {position: pl.Series(dtype=pl.String) for position in positions}
    height = 0
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        height += len(chunk)
        check_height(name, reading.role, height)
        for position, column in columns.items():
            column.append(pl.Series([row[position].strip() for row in chunk], dtype=pl.String))
    return {position: column.rechunk() for position, column in columns.items()}


def _rows(
    body: Iterator[str], name: str, header: _Header, lines: "array[int]"
) -> Iterator[list[str]]:
    """The rows that hold anything, all as wide as the header. Their lines are put in `lines`."""
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    width, line = len(header.cells), header.line + 1
    try:
        for row in reader:
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise InputError(
                        f"{name}, line {line} (starting {quote(row[0])}): {len(row)} cells stand "
                        f"under a header of {width}. Put quotes around any cell that holds "
                        f"{quote(header.delimiter)}, or name every column."
                    )
                row = (row + [""] * width)[:width]
            if row != header.cells and "".join(row).strip():
                lines.append(line)
                yield row
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: the row cannot be split into cells ({error}). Close every "
            'quote, and write "" for a quote within a quoted cell.'
        ) from None


def _wrong_encoding(name: str, reading: Reading) -> InputError:
    return InputError(
        f"{name} is not {reading.encoding} text. Save it as CSV UTF-8, or name its encoding: "
        f"--encoding {reading.role}=cp1252 for a Western Windows file, "
        f"--encoding {reading.role}=utf-16 for Excel's Unicode text."
    )
