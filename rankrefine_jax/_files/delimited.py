"""CSV and TSV. Every cell is read as text, so ids stay as typed and numbers are parsed later."""

import codecs
import csv
from array import array
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import polars as pl

from rankrefine_jax._files.grid import HEADER_WITHIN, Reading
from rankrefine_jax._tables.messages import InputError, quote
from rankrefine_jax._tables.table import Table, check_height

_DELIMITERS = ",;\t|"
_CHUNK_ROWS = 2048


class _Header(NamedTuple):
    cells: list[str]
    delimiter: str
    line: int


def read_delimited(path: Path, reading: Reading) -> Table:
    try:
        is_utf8 = codecs.lookup(reading.encoding).name == "utf-8"
        with path.open(encoding="utf-8-sig" if is_utf8 else reading.encoding, newline="") as file:
            return _read(file, str(path), reading)
    except LookupError:
        raise InputError(
            f"There is no text encoding {quote(reading.encoding)}. Try utf-8, cp1252 or utf-16."
        ) from None
    except UnicodeError:
        raise _wrong_encoding(str(path), reading) from None


def _read(file: TextIO, name: str, reading: Reading) -> Table:
    header = _find_header(file, name, reading)
    lines = array("I")

    def table(frame: pl.DataFrame) -> Table:
        return Table(
            role=reading.role,
            name=name,
            headers=header.cells,
            height=frame.height,
            load=lambda position: frame.lazy().select(cell=pl.nth(position)),
            place=lambda row: f"line {lines[row]}",
            renames=reading.renames,
            decimal=reading.decimal,
            # Semicolons are the sign of a country in which 1.234 is over a thousand.
            usual_decimal=None if header.delimiter == ";" else ".",
        )

    schema = {str(position): pl.String for position in range(len(header.cells))}
    chunks = [pl.DataFrame(schema=schema)]
    table(chunks[0])  # refuses a missing column before the body is read
    rows = _body(file, name, header, lines)
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        chunks.append(pl.DataFrame(list(zip(*chunk, strict=True)), schema=schema, orient="col"))
        check_height(name, reading.role, len(lines))
    return table(pl.concat(chunks).select(pl.all().str.strip_chars()))


def _find_header(file: TextIO, name: str, reading: Reading) -> _Header:
    """The first line that names the required columns, under the delimiter that makes it do so."""
    candidates = []
    for line in range(1, HEADER_WITHIN + 1):
        text = file.readline(csv.field_size_limit())
        if "\0" in text:
            raise _wrong_encoding(name, reading)
        for delimiter in _DELIMITERS if text.strip() else "":
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            candidates.append(_Header(cells, delimiter, line))
            if reading.is_header(cells):
                return candidates[-1]
    if not candidates:
        raise InputError(f"{name} is empty. It needs a header, and then one line for each row.")
    return max(candidates, key=lambda header: reading.likeness(header.cells))


def _body(file: TextIO, name: str, header: _Header, lines: "array[int]") -> Iterator[list[str]]:
    """The rows that hold anything, all as wide as the header. Their lines are put in `lines`."""
    reader = csv.reader(file, delimiter=header.delimiter, skipinitialspace=True, strict=True)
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
