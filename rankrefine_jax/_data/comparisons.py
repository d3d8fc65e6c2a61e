"""From tables of comparisons and rankings to the arrays of a study."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rankrefine_jax._data.ids import Items
from rankrefine_jax._data.messages import InputError, counted, warn
from rankrefine_jax._data.names import warn_of_spellings
from rankrefine_jax._data.outcomes import read_outcomes
from rankrefine_jax._data.progress import report_progress
from rankrefine_jax._data.rankings import Pairing, read_lists
from rankrefine_jax._data.study import Links, subset
from rankrefine_jax._data.table import Table, as_text

MAX_JUDGES = 100_000


def read_answers(
    comparisons: Sequence[Table],
    rankings: Sequence[Table],
    items: Items,
    pairing: Pairing,
    *,
    of_two_queries: bool,
) -> tuple[Links, tuple[str, ...]]:
    """All the answers, and the judges' names. Two queries are left out unless they are wanted."""
    comparisons, rankings = ([x for x in tables if x.height] for tables in (comparisons, rankings))
    judges = _judge_names([*comparisons, *rankings]) or ("",)
    compared = [_usable_rows(table, items, judges, of_two_queries) for table in comparisons]
    ranked = [pairing(read_lists(table, items, _judge_codes(table, judges))) for table in rankings]
    return Links.joined(Links.of(), *compared, *ranked), judges


def _usable_rows(
    table: Table, items: Items, judges: tuple[str, ...], of_two_queries: bool
) -> Links:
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
        ("of two queries", (np.maximum(left, right) < items.n_queries) & (not of_two_queries)),
    ]:
        faulty &= usable
        if count := int(faulty.sum()):
            warn(
                f"Left out {counted(count, 'comparison')} {fault}"
                f"{':' if count == 1 else '. The first:'} {table.locate(int(faulty.argmax()))}."
            )
            usable &= ~faulty
    links = Links.of(left, right, outcome, judge=_judge_codes(table, judges))
    return links if usable.all() else subset(links, usable)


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
    warn_of_spellings(pl.Series(list(names), dtype=pl.String), "The column 'judge'")
    return tuple(sorted(names))


def _judge_codes(table: Table, judges: tuple[str, ...]) -> np.ndarray:
    if not table.has("judge"):
        return np.zeros(table.height, np.int32)  # "" sorts first

    def code(dtype: pl.DataType) -> pl.Expr:
        return as_text(dtype).fill_null("").cast(pl.Enum(judges)).to_physical().cast(pl.Int32)

    return table.select("judge", code).to_numpy()
