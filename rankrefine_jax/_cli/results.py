"""A result as the table that a command writes."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from rankrefine_jax._data.frames import kept_headers
from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.study import Study
from rankrefine_jax._data.table import as_text
from rankrefine_jax._workflows.calibrated.means import group_means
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

# Text that a number keeps whole: no leading zero, and no more digits than a float holds.
_NUMBER = r"^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?$"


def result_table(
    inputs: Inputs,
    study: Study,
    options: Options,
    output: Path | None,
    means_by: str | None = None,
    solution: SolvedStudy | None = None,
) -> tuple[pl.DataFrame, Columns]:
    """The table to write, and the queries' columns for the plots."""
    if options.method != "calibrated" or not (inputs.sheet or means_by or solution):
        columns = refine_study(study, options)
        if inputs.sheet:
            return _sheet_table(inputs, with_references(columns, study), output), columns
        return _query_table(inputs, columns), columns
    solution = solution or solution_of(study, options)
    whole = with_status_words(item_columns(solution, options), study)
    columns = {"prediction": study.prediction} | {
        name: x[: study.n_queries] for name, x in whole.items()
    }
    if means_by:
        return plain_table(group_means(solution, means_by, options.level)), columns
    if not inputs.sheet:
        return _query_table(inputs, columns), columns
    return _sheet_table(inputs, whole, output), columns


def solution_of(study: Study, options: Options) -> SolvedStudy:
    announce(study)
    return solved(study, options.calibration)


def _query_table(inputs: Inputs, columns: Mapping[str, np.ndarray]) -> pl.DataFrame:
    """Columns over the study's queries, with their ids and in the order of their file."""
    ordered = {name: inputs.in_given_order(values) for name, values in columns.items()}
    return plain_table(ordered).insert_column(0, inputs.predictions.text("id").alias("id"))


def _sheet_table(
    inputs: Inputs, columns: Mapping[str, np.ndarray], output: Path | None
) -> pl.DataFrame:
    """Every column of the sheet as it was read, and these over the study's items."""
    assert inputs.sheet
    sheet, given = inputs.sheet, {}
    keeps_types = output is not None and output.suffix.lower() in (".xlsx", ".parquet")
    for position, name in enumerate(kept_headers(sheet.headers)):
        cells = sheet.load(position).collect().to_series()
        if cells.dtype == pl.String:
            cells = cells.replace("", None)
            if (
                keeps_types
                and position != sheet.position("id")
                and cells.str.contains(_NUMBER).all()
            ):
                cells = cells.cast(pl.Float64)
        elif cells.dtype.is_float() and not keeps_types:
            cells = cells.to_frame().select(as_text(cells.dtype)).to_series()
        if name is not None and (name.strip() or cells.count()):
            given[f"{name} ({position + 1})" if name in given or not name else name] = cells
    order = np.argsort(inputs.sheet_rows)
    return pl.DataFrame(given).hstack(plain_table({name: x[order] for name, x in columns.items()}))


def plain_table(columns: Mapping[str, np.ndarray]) -> pl.DataFrame:
    return pl.DataFrame(
        [
            pl.Series(name, x.tolist(), pl.String) if x.dtype == object else pl.Series(name, x)
            for name, x in columns.items()
        ]
    ).fill_nan(None)
