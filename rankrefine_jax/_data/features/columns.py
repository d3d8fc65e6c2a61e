"""Features that the user's table holds as numbers: in many columns, or in one column of lists."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from rankrefine_jax._data.frames import is_result
from rankrefine_jax._data.messages import InputError, quote
from rankrefine_jax._data.numbers import numbers_or_gaps
from rankrefine_jax._data.table import CELL, RESULT, Table, header_key

_NO_LIST = "is not a list of finite numbers", "Write it as [0.1, 0.2], or leave the cell empty."


def matching(table: Table, patterns: Sequence[str]) -> tuple[str, ...]:
    """The columns of these names, or that match a pattern such as `emb_*`."""
    found: dict[str, str] = {}
    own = [x for x in table.headers if x not in RESULT or not is_result(table.headers)]
    for pattern in patterns:
        names = [pattern] * table.has(pattern) or [
            name for name in own if fnmatchcase(header_key(name), header_key(pattern))
        ]
        if not names:
            table.require(pattern)
        found |= {header_key(name): name for name in names}
    for name in found.values():
        if table.position(name) == table.position("value"):
            raise InputError(f"The feature {quote(name)} is the measured value. Leave it out.")
    return tuple(found[key] for key in sorted(found))


def numbers_or_lists(table: Table, column: str) -> np.ndarray:
    """`(rows, width)`, with NaN for a gap. A column with nothing in it has a width of 1."""
    dtype = table.dtype(column)
    if isinstance(dtype, pl.List | pl.Array) and dtype.inner not in (pl.String, pl.List, pl.Array):
        numbers = CELL.cast(pl.List(pl.Float64), strict=False)
        return _stacked(table, column, table.cells(column).select(numbers).collect().to_series())
    if dtype == pl.String and (text := table.text(column)).str.starts_with("[").any():
        # As JSON, Python and NumPy write a list.
        words = text.str.strip_chars("[] ").str.replace_all("null|None", "nan")
        words = words.str.extract_all(r"[^\s,]+")
        lists = words.cast(pl.List(pl.Float64), strict=False)
        is_odd = lists.list.drop_nulls().list.len() < words.list.len()
        table.check(column, (is_odd | ~text.str.ends_with("]")).fill_null(False), *_NO_LIST)
        return _stacked(table, column, lists)
    return numbers_or_gaps(table, column)[:, None]


def _stacked(table: Table, column: str, lists: pl.Series) -> np.ndarray:
    lengths = lists.list.len().fill_null(0).to_numpy()
    width = int(np.bincount(lengths, lengths > 0, 2)[1:].argmax()) + 1
    rows = np.flatnonzero((lengths > 0) & (lengths != width))
    if not len(rows):
        numbers = np.full((len(lists), width), np.nan)
        given = lists.filter(lengths > 0).list.to_array(width)
        numbers[lengths > 0] = given.to_numpy().reshape(-1, width)
        rows = np.flatnonzero(np.isinf(numbers).any(axis=1))
    if len(rows):
        raise InputError(
            f"{table.locate(int(rows[0]))}, column {quote(column)}: the list does not hold "
            f"{width:,} finite numbers, as most do. Correct it, or leave the cell empty."
        )
    return numbers
