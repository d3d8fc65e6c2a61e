"""The border with the user's data frames, which may be of any kind that Narwhals knows."""

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import InputError, quote, warn
from rankrefine_jax._data.table import RESULT, Table

Frame = Any  # a pandas or Polars DataFrame

_PANDAS_HINT = " pandas reads an id such as NA as missing, unless given keep_default_na=False."


def from_frames(predictions: Frame, references: Frame, comparisons: Frame | None) -> Inputs:
    """Wrap the three frames. `comparisons` may be None or have no rows."""
    return Inputs(
        table_of(predictions, "predictions"),
        table_of(references, "references"),
        _if_any(comparisons, "comparisons"),
    )


def from_sheet(
    items: Frame,
    comparisons: Frame | None,
    rankings: Frame | None,
    measurements: Frame | None = None,
) -> Inputs:
    answers = _if_any(comparisons, "comparisons"), _if_any(rankings, "rankings")
    return Inputs.of_sheet(
        table_of(items, "items"), *answers, *_if_any(measurements, "measurements")
    )


def sheet_frame(items: Frame, inputs: Inputs, columns: Mapping[str, np.ndarray]) -> Frame:
    """`items`, with these columns over the study's items added."""
    frame = _wrap(items, "items")
    kept = kept_headers([str(header) for header in frame.columns])
    renames = {
        old: new for old, new in zip(frame.columns, kept, strict=True) if new and new != str(old)
    }
    frame = frame[:, [position for position, name in enumerate(kept) if name is not None]].rename(
        renames
    )
    order = np.argsort(inputs.sheet_rows)
    return frame.with_columns(
        [_series(name, x[order], frame) for name, x in columns.items()]
    ).to_native()


def is_result(headers: Sequence[str]) -> bool:
    return set(RESULT[:6]) <= set(headers)


def kept_headers(headers: Sequence[str]) -> list[str | None]:
    """What a sheet's columns are called beside a new result. An earlier result's are `None`."""
    is_earlier = is_result(headers)
    kept: list[str | None] = []
    for header in headers:
        if header in RESULT and not is_earlier:
            warn(f"The column {quote(header)} is kept as '{header}_given', beside the result's.")
        kept.append(header if header not in RESULT else None if is_earlier else f"{header}_given")
    return kept


def rows_of(items: Frame, rows: np.ndarray) -> Frame:
    return _wrap(items, "items")[rows.tolist(), :].to_native()


def frame_like(like: Frame, columns: Mapping[str, np.ndarray]) -> Frame:
    """These columns, as a frame of the same kind."""
    frame = _wrap(like, "items")
    first, *others = (_series(name, column, frame) for name, column in columns.items())
    return first.to_frame().with_columns(others).to_native()


def group_frame(
    items: Frame,
    inputs: Inputs,
    by: str,
    named: Mapping[str, np.ndarray],
    columns: Mapping[str, np.ndarray],
) -> Frame:
    """Columns over groups. The `named` ones come first, and hold the cells of `by` in some rows."""
    frame, position = _wrap(items, "items"), inputs.references.position(by)
    assert position is not None
    names = [
        nw.maybe_reset_index(frame[:, position][rows.tolist()].alias(name).to_frame())
        for name, rows in named.items()
    ]
    others = [_series(name, x, frame) for name, x in columns.items() if name not in named]
    return nw.concat(names, how="horizontal").with_columns(others).to_native()


def _if_any(frame: Frame | None, role: str) -> list[Table]:
    return [table_of(frame, role)] if frame is not None and len(_wrap(frame, role)) else []


def query_frame(predictions: Frame, inputs: Inputs, columns: Mapping[str, np.ndarray]) -> Frame:
    """Columns over the study's queries, as a frame like `predictions` with its ids and order."""
    frame = _wrap(predictions, "predictions")
    ids = _id_column(frame, inputs.predictions)
    series = [
        _series(name, inputs.in_given_order(column), frame) for name, column in columns.items()
    ]
    return ids.alias("id").to_frame().with_columns(series).to_native()


def pair_frame(
    predictions: Frame, references: Frame, inputs: Inputs, left: np.ndarray, right: np.ndarray
) -> Frame:
    """The ids of pairs of items, as a frame like `predictions` with columns left and right.

    Ids keep their type if the queries and the references share it, and are text otherwise.
    """
    frame = _wrap(predictions, "predictions")
    query_ids = _id_column(frame, inputs.predictions)
    reference_ids = query_ids
    if inputs.references.height:
        reference_ids = _id_column(_wrap(references, "references"), inputs.references)
    own = (
        [query_ids.to_numpy()[inputs.sheet_rows]]
        if inputs.sheet
        else [
            query_ids.to_numpy()[inputs.query_rows],
            reference_ids.to_numpy()[inputs.reference_rows],
        ]
    )
    integers = query_ids.dtype.is_integer() and reference_ids.dtype.is_integer()
    same_type = integers or query_ids.dtype == reference_ids.dtype
    ids = np.concatenate(own) if same_type else inputs.ids.to_numpy()
    columns = {"left": ids[left], "right": ids[right]}
    return nw.from_dict(columns, backend=frame.implementation).to_native()


def _wrap(frame: Frame, role: str) -> nw.DataFrame[Any]:
    try:
        wrapped = nw.from_native(frame, eager_only=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"{role} repeats a column's name. Keep one of each. {error}") from None
    if not isinstance(wrapped, nw.DataFrame):
        raise InputError(
            f"{role} is a {type(frame).__name__}. Pass a pandas or Polars DataFrame; "
            "read a file, or collect a lazy frame, first."
        )
    return wrapped


def table_of(native: Frame, role: str) -> Table:
    frame = _wrap(native, role)
    # Neither function is a closure, so that a fit can be pickled with its tables.
    return Table(
        role=role,
        name=role,
        headers=[str(header) for header in frame.columns],
        height=len(frame),
        load=partial(_load, native, {}),
        place="position {}".format,
        blank_id_hint=_PANDAS_HINT if frame.implementation.is_pandas_like() else "",
    )


def _load(native: Frame, loaded: dict[int, pl.Series], position: int) -> pl.LazyFrame:
    if position not in loaded:
        loaded[position] = _to_polars(nw.from_native(native, eager_only=True)[:, position])
    return loaded[position].alias("cell").to_frame().lazy()


def _to_polars(series: nw.Series[Any]) -> pl.Series:
    """Goes through NumPy, since the direct way from pandas needs pyarrow."""
    if series.implementation.is_polars():
        return series.to_native()
    missing = series.is_null().to_numpy()
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        present = pl.Series(series.drop_nulls().to_numpy())
    elif (cells := series.drop_nulls().to_list()) and all(map(_is_vector, cells)):
        present = pl.Series([np.asarray(x, float) for x in cells], dtype=pl.List(pl.Float64))
    else:
        present = pl.Series(map(cell_text, cells), dtype=pl.String)
    if not missing.any():
        return present
    positions = pl.Series(np.cumsum(~missing) - 1).scatter(np.flatnonzero(missing), None)
    return present.gather(positions)


def _is_vector(cell: object) -> bool:
    is_list = isinstance(cell, list | tuple) and all(isinstance(x, Real | None) for x in cell)
    return is_list or (
        isinstance(cell, np.ndarray) and cell.ndim == 1 and cell.dtype.kind in "biuf"
    )


def cell_text(cell: object) -> str:
    """A cell of a column of mixed types. 7 and 7.0 both give '7'."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**63:
        return str(int(cell))
    return str(cell)


def _id_column(frame: nw.DataFrame[Any], table: Table) -> nw.Series[Any]:
    position = table.position("id")
    assert position is not None
    return frame[:, position]


def _series(name: str, values: np.ndarray, like: nw.DataFrame[Any]) -> nw.Series[Any]:
    if values.dtype.kind in "OU":
        return nw.new_series(name, values.tolist(), nw.String, backend=like.implementation)
    series = nw.new_series(name, values, backend=like.implementation)
    return series.fill_nan(None) if values.dtype.kind == "f" else series
