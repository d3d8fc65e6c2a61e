"""The signs that make a value a limit, where they stand in a column of their own."""

import re

import numpy as np
import polars as pl

from rankrefine_jax._data.messages import quote, warn
from rankrefine_jax._data.table import Table, as_text

_SIGNS = (
    dict.fromkeys(["<", "<=", "=<", "<<", "≤", "lt", "le"], -1.0)
    | dict.fromkeys([">", ">=", "=>", ">>", "≥", "gt", "ge"], 1.0)
    | dict.fromkeys(["", "=", "==", "~", "≈", "eq", "na", "n/a", "#n/a", "nan", "null"], 0.0)
)
_LIKELY_HEADER = re.compile(r"relation|qualif|operator|modifier|censor|prefix|sign\b", re.I)
_SMALL = 10_000, 30  # rows and columns; each column of a text file costs a pass over it


def qualifiers(table: Table) -> np.ndarray:
    """-1 for each row whose qualifier is `<`, 1 for `>`, and otherwise 0."""
    position = table.position("qualifier")
    if position is None:
        return np.zeros(table.height)
    signs = _signs(table, position)
    # A column that merely has this name may hold a laboratory's other flags.
    if "qualifier" in table.renames or np.nan_to_num(signs).any():
        remedy = "Write <, > or =, or leave the cell empty."
        table.check("qualifier", np.isnan(signs), "is not a qualifier", remedy)
    return np.nan_to_num(signs)


def warn_of_unnamed_qualifier(table: Table) -> None:
    value = table.position("value")
    if value is None or qualifiers(table).any():
        return
    is_small = table.height <= _SMALL[0] and len(table.headers) <= _SMALL[1]
    before_value = value - 1 if table.origin else None
    for position, header in enumerate(table.headers):
        is_likely = is_small or position == before_value or _LIKELY_HEADER.search(header)
        if is_likely and not table.is_ours(position):
            signs = _signs(table, position)
            if (is_limit := np.abs(signs) == 1).any() and np.isnan(signs).mean() < 0.1:
                warn(
                    f"The column {quote(header)} holds signs such as < and >, first in "
                    f"{table.locate(int(is_limit.argmax()))}, but it is not read. If they make the "
                    "values limits, name it qualifier, or pass --column qualifier=NAME."
                )


def _signs(table: Table, position: int) -> np.ndarray:
    """NaN for a cell that holds something else. ChEMBL puts each sign in single quotes."""
    cells = table.load(position)
    dtype = cells.collect_schema()["cell"]
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary, pl.Duration):
        return np.full(table.height, np.nan)
    word = as_text(dtype).str.replace_all(r"""[\s'"]""", "").str.to_lowercase().fill_null("")
    sign = word.replace_strict(_SIGNS, default=np.nan, return_dtype=pl.Float64)
    return cells.select(sign).collect().to_series().to_numpy()
