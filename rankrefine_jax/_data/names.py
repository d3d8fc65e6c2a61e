"""The names of groups, judges and lists. Any text is one, so a slip silently makes another."""

import polars as pl

from rankrefine_jax._data.ids import fold
from rankrefine_jax._data.messages import quote, quote_all, warn
from rankrefine_jax._data.table import Table

_RING = r"^\S*[A-Za-z\]]1\S+[A-Za-z\])]1"  # of a scaffold's SMILES, in which case is chemistry


def warn_of_spellings(names: pl.Series, where: str) -> None:
    names = names.unique().sort()
    names = names.filter(~names.str.contains(_RING))
    folded = fold(names)
    if len(twins := folded.filter(folded.is_duplicated())):
        warn(
            f"{where} has names that differ only in case or spacing, such as "
            f"{quote_all(names.filter(folded == twins[0]))}. They are kept apart: if they are "
            "one, spell them one way."
        )


def warn_if_unmerged(table: Table, column: str) -> None:
    """Merged cells that were saved as CSV, or read by pandas, name only a group's first row."""
    names = table.text(column)
    named = names.drop_nulls()
    if 1 < len(named) == named.n_unique() <= len(names) / 2 and names[0] is not None:
        warn(
            f"The column {quote(column)} names each group in one row only, and its empty cells "
            "form one more group. If they stand for the name above them, fill them in."
        )
