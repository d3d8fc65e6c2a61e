"""From tables of comparisons to the arrays of a study."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rankrefine_jax._data.ids import Items
from rankrefine_jax._data.messages import InputError, counted, warn
from rankrefine_jax._data.outcomes import read_outcomes
from rankrefine_jax._data.progress import report_progress
from rankrefine_jax._data.study import Comparisons, Pairs
from rankrefine_jax._data.table import Table, as_text

MAX_JUDGES = 100_000


def read_comparisons(
    tables: Sequence[Table], items: Items
) -> tuple[Comparisons, Pairs, tuple[str, ...]]:
    """The queries' comparisons, the reference pairs and the judges' names."""
    tables = [table for table in tables if table.height]
    if not tables:
        return Comparisons.of(), Pairs.of(), ("",)
    judges = _judge_names(tables)
    left, right, outcome, judge = (
        parts[0] if len(parts) == 1 else np.concatenate(parts)
        for parts in zip(*(_usable_rows(table, items, judges) for table in tables), strict=True)
    )
    n = items.n_queries
    paired = (left >= n) & (right >= n)
    pairs = Pairs.of(left[paired] - n, right[paired] - n, outcome[paired], judge=judge[paired])

    # Queries are numbered before references, so the query is the smaller of the two.
    query_on_left = left < right
    query, reference = np.minimum(left, right), np.maximum(left, right) - n
    outcome = np.where(query_on_left, outcome, 1 - outcome).astype(np.float32)
    outcome[paired] = np.nan
    del left, right
    comparisons = Comparisons.of(
        query, reference, outcome, query_on_left=query_on_left, judge=judge
    )
    return comparisons, pairs, judges


def _usable_rows(table: Table, items: Items, judges: tuple[str, ...]) -> list[np.ndarray]:
    # The two columns of ids take nearly all of the time.
    left = items.require(table, "left")
    report_progress(table.height, 2 * table.height)
    right = items.require(table, "right")
    report_progress(2 * table.height, 2 * table.height)
    outcome = read_outcomes(table, items, left, right)
    usable = np.ones(table.height, bool)
    for fault, faulty in [
        ("with no answer", np.isnan(outcome)),
        ("of an item with itself", left == right),
        ("of two queries", (left < items.n_queries) & (right < items.n_queries)),
    ]:
        faulty &= usable
        if count := int(faulty.sum()):
            warn(
                f"Left out {counted(count, 'comparison')} {fault}"
                f"{':' if count == 1 else '. The first:'} {table.locate(int(faulty.argmax()))}."
            )
            usable &= ~faulty
    columns = [left, right, outcome, _judge_codes(table, judges)]
    return columns if usable.all() else [column[usable] for column in columns]


def _judge_names(tables: Sequence[Table]) -> tuple[str, ...]:
    names: set[str] = set()
    for table in tables:
        if not table.has("judge"):
            names.add("")
            continue
        distinct = table.select("judge", lambda dtype: as_text(dtype).fill_null("").unique())
        names.update(distinct.head(MAX_JUDGES + 1))
        if len(names) > MAX_JUDGES:
            raise InputError(
                f"{table.name} names more than {MAX_JUDGES:,} judges, which is the limit. "
                "Check that its column 'judge' says who answered, or remove that column."
            )
    return tuple(sorted(names))


def _judge_codes(table: Table, judges: tuple[str, ...]) -> np.ndarray:
    if not table.has("judge"):
        return np.zeros(table.height, np.int32)  # "" sorts first

    def code(dtype: pl.DataType) -> pl.Expr:
        return as_text(dtype).fill_null("").cast(pl.Enum(judges)).to_physical().cast(pl.Int32)

    return table.select("judge", code).to_numpy()
