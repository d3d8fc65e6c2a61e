"""The three tables together: checked, and turned into a study."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from rankrefine_jax._data.comparisons import read_comparisons
from rankrefine_jax._data.ids import Items, id_keys, unique_ids
from rankrefine_jax._data.in_sample import warn_if_in_sample
from rankrefine_jax._data.messages import InputError
from rankrefine_jax._data.numbers import finite_numbers
from rankrefine_jax._data.study import Study
from rankrefine_jax._data.table import Table

_FOOTER_ROWS = 5
_SUMMARY_ID = re.compile(
    r"(grand )?totals?:?|(sum|mean|average|avg|median|summe|gesamt|mittelwert|moyenne):?",
    re.IGNORECASE,
)


class Inputs:
    """The user's tables, and the map between their rows and the items of their study.

    Wherever all the items stand in one array, the study's queries come first and its references
    follow.

    Attributes:
        query_rows: For each query of the study, its row in the predictions.
        reference_rows: For each reference of the study, its row in the references.
        ids: The text of all the items' ids.
    """

    def __init__(
        self, predictions: Table, references: Table, comparisons: Sequence[Table] = ()
    ) -> None:
        self.predictions, self.references, self.comparisons = predictions, references, comparisons
        if not references.height:
            raise InputError(f"{references.name} has no rows. List the items of known value in it.")
        query_ids, reference_ids = unique_ids(predictions), unique_ids(references)
        query_keys, reference_keys = id_keys(query_ids), id_keys(reference_ids)
        predictions.check(
            "id",
            query_keys.is_in(reference_keys.implode()),
            f"is also in {references.name}",
            "An item is either a query or a reference: remove it from one of the two tables.",
        )
        self.query_rows = query_keys.arg_sort().to_numpy()
        self.reference_rows = reference_keys.arg_sort().to_numpy()
        self.ids = pl.concat([query_ids[self.query_rows], reference_ids[self.reference_rows]])

    @cached_property
    def study(self) -> Study:
        """Check every cell that the methods use, and gather the arrays."""
        queries, references = self.predictions, self.references
        query_rows, reference_rows = self.query_rows, self.reference_rows
        items = Study(
            prediction=_labels(queries, "prediction")[query_rows],
            std=_optional(queries, "std", _stds, query_rows),
            reference_value=_labels(references, "value")[reference_rows],
            reference_prediction=_optional(
                references, "prediction", finite_numbers, reference_rows
            ),
            reference_std=_optional(references, "std", _stds, reference_rows),
            reference_group=_optional(references, "group", _group_codes, reference_rows),
            query_ids=self.ids[: queries.height].to_numpy(),
            reference_ids=self.ids[queries.height :].to_numpy(),
        )
        comparisons, pairs, judges = read_comparisons(
            self.comparisons, Items(self.ids, queries.height, queries.name)
        )
        study = replace(items, comparisons=comparisons, pairs=pairs, judges=judges)
        warn_if_in_sample(study)
        return study

    def numbers(self, column: str) -> np.ndarray:
        """A further column of both tables, such as a score: one finite float64 per item."""
        return self._of_items(column, finite_numbers)

    def texts(self, column: str) -> np.ndarray:
        """A further column of both tables, such as a description: one `str` per item."""
        return self._of_items(column, _texts)

    def in_given_order(self, per_query: np.ndarray) -> np.ndarray:
        """An array over the study's queries, put in the order of the predictions' rows."""
        ordered = np.empty_like(per_query)
        ordered[self.query_rows] = per_query
        return ordered

    def _of_items(self, column: str, read: Callable[[Table, str], np.ndarray]) -> np.ndarray:
        self.predictions.require(column)
        self.references.require(column)
        return np.concatenate(
            [
                read(self.predictions, column)[self.query_rows],
                read(self.references, column)[self.reference_rows],
            ]
        )


def _optional(
    table: Table, column: str, read: Callable[[Table, str], np.ndarray], rows: np.ndarray
) -> np.ndarray | None:
    return read(table, column)[rows] if table.is_filled(column) else None


def _labels(table: Table, column: str) -> np.ndarray:
    """A table's main numbers, among which a spreadsheet's closing row of totals would hide."""
    numbers = finite_numbers(table, column)
    for row in range(max(2, table.height - _FOOTER_ROWS), table.height):
        if _SUMMARY_ID.fullmatch(table.cell("id", row) or ""):
            above = numbers[:row]
            if np.isclose(numbers[row], [above.sum(), above.mean(), np.median(above)], 0.02).any():
                table.refuse(
                    column,
                    np.arange(table.height) == row,
                    "sums up the rows above it",
                    "Remove the row, or give it another id if it is an item.",
                )
    return numbers


def _stds(table: Table, column: str) -> np.ndarray:
    stds = finite_numbers(table, column)
    table.check(column, stds < 0, "is negative", "A standard deviation is 0 or more.")
    return stds


def _group_codes(table: Table, column: str) -> np.ndarray:
    """Empty cells form one group, as the molecules with no scaffold do."""
    return table.text(column).fill_null("").rank("dense").to_numpy().astype(np.int32) - 1


def _texts(table: Table, column: str) -> np.ndarray:
    texts = table.text(column)
    table.check(column, texts.is_null(), "is empty", "Fill it in, or remove the row.")
    return texts.to_numpy()
