"""CSV and TSV. Every cell is read as text, so ids stay as typed and numbers are parsed later."""

import codecs
import csv
from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import polars as pl

from rankrefine_jax._data.files.grid import HEADER_WITHIN, Reading, on_demand
from rankrefine_jax._data.files.stray_quotes import RowPattern
from rankrefine_jax._data.files.text import opened, wrong_encoding
from rankrefine_jax._data.messages import InputError, quote
from rankrefine_jax._data.table import Lines, Table, check_height

_DELIMITERS = ",;\t|"
_CHUNK_ROWS = 4096
_LONGEST_FIRST_LINE = 2**22
_LONGEST_CELL = 2**31 - 1  # the most that `csv` takes on Windows


class _Header(NamedTuple):
    cells: list[str]
    delimiter: str
    first_line: int
    line: int  # the last one that it takes up


def read_delimited(path: Path, reading: Reading) -> Table:
    name = str(path)
    csv.field_size_limit(_LONGEST_CELL)
    lines = array("I")
    columns: dict[int, pl.Series] = {}

    def read(positions: list[int]) -> dict[int, pl.Series]:
        with opened(path, reading) as again:
            rows = _rows(*_find_header(again, name, reading), name, reading, array("I"))
            return _columns(rows, positions, name, reading)

    def table() -> Table:
        return reading.table(
            name,
            header.cells,
            len(lines),
            on_demand(columns, len(header.cells), read),
            lambda row: f"line {lines[row]}",
            # Semicolons are the sign of a country in which 1.234 is over a thousand.
            usual_decimal=None if header.delimiter == ";" else ".",
            origin=Lines(header.delimiter, "utf-8-sig" if has_bom else reading.encoding),
        )

    with opened(path, reading) as file:
        has_bom = file.buffer.peek().startswith(codecs.BOM_UTF8)  # type: ignore[attr-defined]
        header, body = _find_header(file, name, reading)
        headers = table().headers  # a missing column is named before any row is read
        # Other columns wait until they are asked for, but a pipe cannot be read twice.
        wanted = [i for i, h in enumerate(headers) if reading.is_known(h) or not path.is_file()]
        columns.update(_columns(_rows(header, body, name, reading, lines), wanted, name, reading))
    return table()


def _find_header(file: TextIO, name: str, reading: Reading) -> tuple[_Header, Iterator[str]]:
    """The first row that names the required columns under some delimiter, and the lines below."""
    first = file.readline(_LONGEST_FIRST_LINE)
    if "\0" in first:
        raise wrong_encoding(name, reading)
    if len(first) == _LONGEST_FIRST_LINE:
        raise InputError(f"{name} starts with a line of over {len(first):,} characters. Is it CSV?")
    top = [first, *islice(file, HEADER_WITHIN - 1)]
    if not any(line.strip() for line in top):
        raise InputError(f"{name} is empty. It needs a header, and then one line for each row.")

    def merit(header: _Header) -> tuple[tuple[int, int], int, bool]:
        # A header of one name does not show its delimiter, and the line below does.
        below = "".join(top[header.line : header.line + 1])
        return reading.likeness(header.cells), -header.line, header.delimiter in below

    candidates = chain.from_iterable(_split(top, delimiter) for delimiter in _DELIMITERS)
    header = max(candidates, key=merit, default=_Header([], ",", 0, 0))
    if reading.lacks_ids(header.cells):
        # R's write.table starts each row with its name, and leaves no gap for that in the header.
        rows = [row.cells for row in _split(top[header.line :], header.delimiter) if row.cells]
        width = len(header.cells) + 1
        if rows and len(rows[0]) == width and any(row[-1].strip() for row in rows):
            header = header._replace(cells=["", *header.cells])
    return header, chain(top[header.line :], file)


def _split(lines: list[str], delimiter: str) -> Iterator[_Header]:
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    with suppress(csv.Error):
        for cells in reader:
            yield _Header(cells, delimiter, start, reader.line_num)
            start = reader.line_num + 1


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
    header: _Header, body: Iterator[str], name: str, reading: Reading, lines: "array[int]"
) -> Iterator[list[str]]:
    """The rows that hold anything, all as wide as the header. Their lines are put in `lines`."""
    pattern = RowPattern(reading.named(header.cells), header.delimiter, reading)
    if pattern.hides_rows(header.cells):
        raise _stray_quotes(name, header.first_line, header.line)
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    width, line = len(header.cells), header.line + 1
    try:
        for row in reader:
            last = header.line + reader.line_num
            if last > line and pattern.hides_rows(row):
                raise _stray_quotes(name, line, last)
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
            line = last + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: the row cannot be split into cells ({error}). Close every "
            'quote, and write "" for a quote within a quoted cell.'
        ) from None


def _stray_quotes(name: str, first: int, last: int) -> InputError:
    return InputError(
        f"{name}, lines {first} to {last}: quotes join these lines into one row, but they look "
        f"like rows of their own. Remove the stray quotes on lines {first} and {last}. If it is "
        "one cell, take its line breaks out or save the table as xlsx."
    )
