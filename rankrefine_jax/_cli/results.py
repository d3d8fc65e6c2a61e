"""A result as the table that a command writes."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from rankrefine_jax._cli.files import write_output
from rankrefine_jax._data.files.returning import returned, write_into_workbook
from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import counted, logger
from rankrefine_jax._data.study import Study
from rankrefine_jax._workflows.calibrated.means import GroupMeans
from rankrefine_jax._workflows.calibrated.method import item_columns, solved
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.paper.methods import Columns
from rankrefine_jax._workflows.refining import (
    announce,
    refine_study,
    with_references,
    with_status_words,
)


def result_table(
    inputs: Inputs,
    study: Study,
    options: Options,
    solution: SolvedStudy | None = None,
) -> tuple[pl.DataFrame, Columns]:
    """The table for `write_result`, and the queries' columns for the plots."""
    if options.method != "calibrated" or not (inputs.sheet or solution):
        columns = refine_study(study, options)
        if inputs.sheet:
            return _sheet_table(inputs, with_references(columns, study)), columns
        return _query_table(inputs, columns), columns
    solution = solution or solution_of(study, options)
    whole = with_status_words(item_columns(solution, options), study)
    columns = {"prediction": study.prediction} | {
        name: x[: study.n_queries] for name, x in whole.items()
    }
    if not inputs.sheet:
        return _query_table(inputs, columns), columns
    return _sheet_table(inputs, whole), columns


def group_table(
    solution: SolvedStudy, by: str, level: float, *, ranked: bool, lower_is_better: bool
) -> pl.DataFrame:
    means = GroupMeans(solution, by)
    return plain_table(
        means.leaderboard(level, lower_is_better)[1] if ranked else means.table(level)
    )


def write_result(
    table: pl.DataFrame,
    inputs: Inputs,
    output: Path | None,
    study: Study,
    queries: np.ndarray | None = None,
) -> None:
    """Write a result alone, or as further columns of its sheet. Keep only any `queries` named."""
    sheet = inputs.sheet
    if sheet is None:
        write_output(table if queries is None else table[inputs.query_rows[queries]], output)
    elif queries is None and write_into_workbook(sheet, table, output):
        logger.info(
            "Wrote a copy of the workbook, with %s of results, to %s.",
            counted(table.height, "row"),
            output,
        )
    else:
        whole, dialect = returned(sheet, table, output, [*study.scores, *study.content.features])
        kept = whole if queries is None else whole[inputs.sheet_rows[queries]]
        write_output(kept, output, dialect)


def solution_of(study: Study, options: Options) -> SolvedStudy:
    announce(study)
    return solved(study, options.calibration)


def _query_table(inputs: Inputs, columns: Mapping[str, np.ndarray]) -> pl.DataFrame:
    """Columns over the study's queries, with their ids and in the order of their file."""
    ordered = {name: inputs.in_given_order(values) for name, values in columns.items()}
    return plain_table(ordered).insert_column(0, inputs.predictions.text("id").alias("id"))


def _sheet_table(inputs: Inputs, columns: Mapping[str, np.ndarray]) -> pl.DataFrame:
    """Columns over the study's items, in the order of the sheet."""
    order = np.argsort(inputs.sheet_rows)
    return plain_table({name: x[order] for name, x in columns.items()})


def plain_table(columns: Mapping[str, np.ndarray]) -> pl.DataFrame:
    return pl.DataFrame(
        [
            pl.Series(name, x.tolist(), pl.String) if x.dtype == object else pl.Series(name, x)
            for name, x in columns.items()
        ]
    ).fill_nan(None)
