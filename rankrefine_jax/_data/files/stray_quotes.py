"""Telling a cell of several lines from rows that two stray quotes have joined into one.

Both are valid CSV, so only the content shows the difference.
"""

import re
from collections.abc import Sequence

from rankrefine_jax._data.files.grid import Reading
from rankrefine_jax._data.numbers import GAPS
from rankrefine_jax._data.outcomes import is_answer
from rankrefine_jax._data.table import REQUIRED, header_key

_NUMBER = re.compile(r"[<>≤≥=\s+\N{MINUS SIGN}-]*[.,]?\d[\d.,\s]*([eE][+-]?\d+)?%?")


class RowPattern:
    """What a row under this header looks like: ids, and a number or an answer in its place."""

    def __init__(self, headers: Sequence[str], delimiter: str, reading: Reading) -> None:
        *ids, measures = (reading.positions(headers, names) for names in REQUIRED[reading.role])
        self._ids = [position for positions in ids for position in positions]
        self._measures, self._delimiter = measures, delimiter
        self._headers = [header_key(header) for header in headers]
        self._holds_answers = reading.role == "comparisons"

    def hides_rows(self, row: Sequence[str]) -> bool:
        """Whether at least half of a row's lines, besides its own, are rows themselves."""
        lines = re.split(r"[\r\n]+", self._delimiter.join(row))
        needed = "".join(row[: max(self._ids + self._measures) + 1])
        is_last_own = "\n" in needed or "\r" in needed
        del lines[-1 if is_last_own else 0]
        found = [self._is_row(line) for line in lines if line.replace(self._delimiter, "").strip()]
        # A cell's end and the cells after it can pass for a short row, but not for a whole one.
        if found and not is_last_own and lines[-1].count(self._delimiter) < len(row) - 1:
            found[-1] = False
        return any(found) and 2 * sum(found) >= len(found)

    def _is_row(self, line: str) -> bool:
        cells = [cell.strip() for cell in line.split(self._delimiter)]
        ids, measures = (
            [cells[i] for i in positions if i < len(cells)]
            for positions in (self._ids, self._measures)
        )
        if len(ids) < len(self._ids) or not all(ids):
            return False
        if not self._measures:
            return len(cells) == len(self._headers)
        if any(_NUMBER.fullmatch(cell) for cell in measures):
            return True
        # A word or a gap turns up in prose too, so the line must be about as wide as a row.
        spare = len(self._headers) - len(cells)
        return any(
            self._is_word(cell, ids)
            and (spare == 0 or (spare > 0 and bool(cell) and len(cells) > 2))
            for cell in measures
        )

    def _is_word(self, cell: str, ids: list[str]) -> bool:
        if not self._holds_answers:
            return cell.lower() in GAPS
        return is_answer(cell) or cell in ids or header_key(cell) in self._headers
