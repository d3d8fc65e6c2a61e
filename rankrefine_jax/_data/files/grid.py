"""What text files and sheets share: rows of cells, with a header somewhere near the top."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from rankrefine_jax._data.table import COLUMNS, REQUIRED, header_key

HEADER_WITHIN = 100  # rows


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Which table a file holds, and what the user has said of how it was saved."""

    role: str
    renames: Mapping[str, str] = field(default_factory=dict)
    encoding: str = "utf-8"
    sheet: str | None = None
    decimal: str | None = None

    def is_known(self, header: str) -> bool:
        """Whether a header names one of the table's own columns."""
        return header_key(header) in map(header_key, [*COLUMNS[self.role], *self.renames.values()])

    def matches(self, row: Iterable[str]) -> int:
        """How many of the required columns a row names."""
        keys = set(map(header_key, row))
        return sum(
            any({name, header_key(self.renames.get(name, name))} & keys for name in choices)
            for choices in REQUIRED[self.role]
        )

    def is_header(self, row: Iterable[str]) -> bool:
        return self.matches(row) == len(REQUIRED[self.role])

    def likeness(self, row: Sequence[str]) -> tuple[int, int]:
        """Orders rows by how much they look like the header, so a fault is shown on the best."""
        if self.is_header(row):
            return len(REQUIRED[self.role]), 0
        return self.matches(row), sum(bool(cell.strip()) for cell in row)
