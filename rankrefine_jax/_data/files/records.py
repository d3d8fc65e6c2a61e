"""JSON Lines, or a JSON array of objects: each object is a row, and each key a column."""

import json
from array import array
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from rankrefine_jax._data.files.grid import Reading, on_demand, typed_column
from rankrefine_jax._data.files.text import opened, wrong_encoding
from rankrefine_jax._data.messages import InputError, quote
from rankrefine_jax._data.table import Table, check_height

_REPEATED = object()  # the value of a key that an object has twice
_REMEDY = "Write one object on each line, or one array of objects."


def read_records(path: Path, reading: Reading) -> Table:
    # Exports hold whole conversations, so other columns wait until they are asked for.
    # A pipe cannot be read twice.
    is_file = path.is_file()
    unit, numbers, headers, columns = _scan(
        path, reading, lambda key: reading.is_known(key) or not is_file
    )

    def read(positions: list[int]) -> dict[int, pl.Series]:
        return _scan(path, reading, {headers[i] for i in positions}.__contains__)[-1]

    load = on_demand(columns, len(headers), read)
    return reading.table(str(path), headers, len(numbers), load, lambda i: f"{unit} {numbers[i]}")


def _scan(
    path: Path, reading: Reading, is_wanted: Callable[[str], bool]
) -> tuple[str, "array[int]", list[str], dict[int, pl.Series]]:
    """What a record is called, the records' numbers, all their keys, and the wanted columns."""
    numbers, keys = array("I"), dict[str, None]()
    cells: dict[str, list[Any]] = {}
    unit = ""
    for unit, number, record in _records(path, reading):
        if not isinstance(record, dict):
            raise InputError(f"{path}, {unit} {number}: this is not a JSON object. {_REMEDY}")
        if not record:
            continue
        for key in record:
            if key not in keys:
                keys[key] = None
                if is_wanted(key):
                    cells[key] = [""] * len(numbers)
        for key, column in cells.items():
            cell = record.get(key)
            if cell is _REPEATED:
                raise InputError(f"{path}, {unit} {number}: {quote(key)} occurs twice. Keep one.")
            column.append("" if cell is None else cell)
        numbers.append(number)
        check_height(str(path), reading.role, len(numbers))
    if not numbers:
        raise InputError(f"{path} is empty. {_REMEDY}")
    try:
        columns = {i: typed_column(cells[x], reading) for i, x in enumerate(keys) if x in cells}
    except UnicodeError as error:  # JSON can escape half of a character
        raise InputError(f"{path} holds broken text ({error}). Export it again.") from None
    return unit, numbers, list(keys), columns


def _records(path: Path, reading: Reading) -> Iterator[tuple[str, int, Any]]:
    with opened(path, reading) as file:
        lines = ((number, line) for number, line in enumerate(file, start=1) if line.strip())
        number, line = next(lines, (1, "[]"))
        if "\0" in line:
            raise wrong_encoding(str(path), reading)
        if line.lstrip().startswith("["):
            for index, record in enumerate(_parse(line + file.read(), path, number), start=1):
                yield "record", index, record
        else:
            for index, text in chain([(number, line)], lines):
                yield "line", index, _parse(text.strip(), path, index)


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        line, cause = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        raise InputError(f"{path}, line {line}: this is not JSON ({cause}). {_REMEDY}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        record[key] = _REPEATED if key in record else value
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_object)
