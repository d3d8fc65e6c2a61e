"""The user's tables together: checked, and turned into a study."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from rankrefine_jax._data.comparisons import read_answers
from rankrefine_jax._data.ids import Items, id_keys, unique_ids
from rankrefine_jax._data.in_sample import warn_if_in_sample
from rankrefine_jax._data.measurements import read_measurements
from rankrefine_jax._data.messages import InputError, quote
from rankrefine_jax._data.names import warn_if_unmerged, warn_of_spellings
from rankrefine_jax._data.numbers import (
    finite_numbers,
    is_gap,
    numbers_or_gaps,
    stds,
    values_or_limits,
)
from rankrefine_jax._data.qualifiers import warn_of_unnamed_qualifier
from rankrefine_jax._data.rankings import Pairing, implied_pairs
from rankrefine_jax._data.study import Grouping, Study
from rankrefine_jax._data.table import Table

_EMPTY = "is empty", "Fill it in, or remove the row."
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
        sheet: The one table of items, if both are parts of it.
    """

    def __init__(
        self,
        predictions: Table,
        references: Table,
        comparisons: Sequence[Table] = (),
        rankings: Sequence[Table] = (),
        measurements: Table | None = None,
        sheet: Table | None = None,
    ) -> None:
        if not references.height:  # With no rows, it lacks none of the queries' columns.
            references = replace(predictions.part(np.arange(0)), name=references.name)
        self.predictions, self.references, self.comparisons = predictions, references, comparisons
        self.rankings, self.measurements, self.sheet = rankings, measurements, sheet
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

    @classmethod
    def of_sheet(
        cls,
        sheet: Table,
        comparisons: Sequence[Table] = (),
        rankings: Sequence[Table] = (),
        measurements: Table | None = None,
    ) -> Self:
        """From one table of items, in which a query has no value and no measurement."""
        is_query = _is_query(sheet, measurements)
        parts = (sheet.part(np.flatnonzero(rows)) for rows in (is_query, ~is_query))
        return cls(next(parts), next(parts), comparisons, rankings, measurements, sheet)

    def with_answers(self, comparisons: Sequence[Table], rankings: Sequence[Table]) -> Self:
        """The same items, with these answers in place of their own."""
        answers = comparisons, rankings
        return type(self)(
            self.predictions, self.references, *answers, self.measurements, self.sheet
        )

    def require_references(self) -> None:
        """Only a calibration can do without any."""
        if self.references.height:
            return
        if not self.sheet:
            name = self.references.name
            raise InputError(f"{name} has no rows. List the items of known value in it.")
        table = self.measurements or self.sheet
        table.require("value")
        raise InputError(
            f"{table.name} has no value filled in. Measure some items, and enter their values."
        )

    @cached_property
    def sheet_rows(self) -> np.ndarray:
        """For each item of the study, its row in the sheet."""
        assert self.sheet is not None
        is_query = _is_query(self.sheet, self.measurements)
        queries, references = np.flatnonzero(is_query), np.flatnonzero(~is_query)
        return np.concatenate([queries[self.query_rows], references[self.reference_rows]])

    @cached_property
    def items(self) -> Items:
        listed_in = [self.sheet.name] if self.sheet else []
        return Items(self.ids, self.predictions.height, self.predictions.name, *listed_in)

    @cached_property
    def study(self) -> Study:
        """For the paper's methods: exact values, no gaps, and no comparison of two queries."""
        self.require_references()
        self.predictions.require("prediction")
        self.references.require("value")
        return self._study(finite_numbers(self.references, "value"), implied_pairs, is_whole=False)

    @cached_property
    def whole_study(self) -> Study:
        """With all that the calibrated method takes, but for its scores and groups."""
        return self.whole_study_with(implied_pairs)

    def whole_study_with(self, pairing: Pairing) -> Study:
        n = self.predictions.height
        # A sheet's whole column may show the decimal mark where a part does not.
        rows = self.sheet_rows[n:] if self.sheet else self.reference_rows
        values, censored = (x[rows] for x in values_or_limits(self.sheet or self.references))
        labels = None
        if self.measurements:
            labels = read_measurements(self.measurements, self.items, values, censored)
        is_empty = np.isnan(values)
        if labels:
            is_empty[labels.reference] = False
        as_given = np.argsort(self.reference_rows)
        if is_empty.any():
            self.references.require("value")
            self.references.refuse("value", is_empty[as_given], *_EMPTY)
        if labels:
            values, censored = labels.means, labels.censored_means
        study = self._study(values[as_given], pairing, is_whole=True)
        return replace(study, reference_censored=censored, measurements=labels)

    def _study(self, values: np.ndarray, pairing: Pairing, *, is_whole: bool) -> Study:
        queries, references, n = self.predictions, self.references, self.predictions.height
        _check_footer(references, "value", values)
        for labels in filter(None, (self.sheet or references, self.measurements)):
            warn_of_unnamed_qualifier(labels)
        if self.sheet and self.sheet.has("prediction"):
            _check_footer(self.sheet, "prediction", numbers_or_gaps(self.sheet, "prediction"))
        read = numbers_or_gaps if is_whole and self.sheet else finite_numbers
        prediction, reference_prediction = self._optional("prediction", read)
        if prediction is None:
            prediction = (
                np.full(n, np.nan) if read is numbers_or_gaps else read(queries, "prediction")
            )
        _check_footer(queries, "prediction", self.in_given_order(prediction))
        std, reference_std = self._optional("std", lambda table, _: stds(table, read))
        links, judges = read_answers(
            self.comparisons, self.rankings, self.items, pairing, of_two_queries=is_whole
        )
        study = Study(
            prediction=prediction,
            std=std,
            reference_value=values[self.reference_rows],
            reference_prediction=reference_prediction,
            reference_std=reference_std,
            judges=judges,
            query_ids=self.ids[:n].to_numpy(),
            reference_ids=self.ids[n:].to_numpy(),
        ).with_links(links)
        warn_if_in_sample(study)
        return study

    def _optional(
        self, column: str, read: Callable[[Table, str], np.ndarray]
    ) -> list[np.ndarray | None]:
        """The queries' part of a column and the references', each `None` if it is empty."""
        if self.sheet and read is not finite_numbers and self.sheet.has(column):
            parts = np.split(self.of_items(column, read), [self.predictions.height])
            return [None if np.isnan(part).all() else part for part in parts]
        tables = (self.predictions, self.query_rows), (self.references, self.reference_rows)
        return [read(x, column)[rows] if x.is_filled(column) else None for x, rows in tables]

    def scores(self, column: str) -> np.ndarray:
        """A column of numbers with gaps, for each item."""
        table = self.references
        if table.has(column) and table.position(column) == table.position("value"):
            raise InputError(
                f"The score {quote(column)} is the measured value. Name another column."
            )
        return self.of_items(column, numbers_or_gaps)

    def grouping(self, column: str, known: Sequence[str] = ()) -> Grouping:
        """Empty cells form one group, as the molecules with no scaffold do.

        Queries whose table lacks the column belong to new groups. `known` are a calibration's.
        """
        self.references.require(column)
        warn_if_unmerged(self.sheet or self.references, column)
        texts = [self.references.text(column)[self.reference_rows]]
        if self.predictions.has(column):
            texts.insert(0, self.predictions.text(column)[self.query_rows])
        keys = id_keys(pl.concat(texts).fill_null(""))
        where = f"The column {quote(column)}" + (", with the calibration," if known else "")
        warn_of_spellings(pl.concat([keys, pl.Series(known, dtype=pl.String)]), where)
        codes = keys.rank("dense").to_numpy().astype(np.int32) - 1
        missing = np.full(len(self.ids) - len(codes), -1, np.int32)
        return Grouping(np.concatenate([missing, codes]), tuple(keys.unique().sort()))

    def numbers(self, column: str) -> np.ndarray:
        """A further column of both tables, such as a score: one finite float64 per item."""
        return self.of_items(column, finite_numbers)

    def texts(self, column: str) -> np.ndarray:
        """A further column of both tables, such as a description: one `str` per item."""
        return self.of_items(column, _texts)

    def in_given_order(self, per_query: np.ndarray) -> np.ndarray:
        """An array over the study's queries, put in the order of the predictions' rows."""
        ordered = np.empty_like(per_query)
        ordered[self.query_rows] = per_query
        return ordered

    def of_items(self, column: str, read: Callable[[Table, str], np.ndarray]) -> np.ndarray:
        if self.sheet:
            self.sheet.require(column)
            return read(self.sheet, column)[self.sheet_rows]
        self.predictions.require(column)
        self.references.require(column)
        return np.concatenate(
            [
                read(self.predictions, column)[self.query_rows],
                read(self.references, column)[self.reference_rows],
            ]
        )


def _is_query(sheet: Table, measurements: Table | None) -> np.ndarray:
    ids = unique_ids(sheet)
    is_query = is_gap(sheet, "value").copy() if sheet.has("value") else np.full(len(ids), True)
    if measurements:
        rows = Items(ids, len(ids), sheet.name, sheet.name).require(measurements, "id")
        is_query[rows[~is_gap(measurements, "value")]] = False
    return is_query


def _check_footer(table: Table, column: str, numbers: np.ndarray) -> None:
    """A spreadsheet's closing row of totals would hide among a table's main numbers."""
    for row in range(max(2, table.height - _FOOTER_ROWS), table.height):
        if _SUMMARY_ID.fullmatch(table.cell("id", row) or ""):
            above = numbers[:row][np.isfinite(numbers[:row])]
            if (
                len(above)
                and np.isclose(
                    numbers[row], [above.sum(), above.mean(), np.median(above)], 0.02
                ).any()
            ):
                table.refuse(
                    column,
                    np.arange(table.height) == row,
                    "sums up the rows above it",
                    "Remove the row, or give it another id if it is an item.",
                )


def _texts(table: Table, column: str) -> np.ndarray:
    texts = table.text(column)
    table.check(column, texts.is_null(), *_EMPTY)
    return texts.to_numpy()
