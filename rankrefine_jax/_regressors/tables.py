"""Lay predictions out as the two tables that `refine_table` takes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray


class MeanAndStd(NamedTuple):
    """A prediction for each item, with a spread if the regressor has one."""

    prediction: NDArray[np.float64]
    std: NDArray[np.float64] | None = None


class Tables(NamedTuple):
    """The first two arguments of `refine_table`."""

    predictions: Any
    references: Any


def as_values(values: ArrayLike) -> NDArray[np.float64]:
    """The references' known values as a finite vector."""
    vector = np.asarray(values, dtype=np.float64)
    if vector.ndim == 2 and vector.shape[1] == 1:
        vector = vector[:, 0]
    if vector.ndim != 1:
        raise ValueError(
            f"values must hold one number for each reference, but has shape {vector.shape}. "
            "With several targets, make the tables for one target at a time."
        )
    if not np.isfinite(vector).all():
        row = int(np.argmin(np.isfinite(vector)))
        raise ValueError(f"values[{row}] is {vector[row]}, but a reference needs a known value.")
    return vector


def as_labels(name: str, labels: ArrayLike, count: int) -> list[Any]:
    """Ids or groups as a list, taken by position, so that no pandas index realigns them."""
    array = np.asarray(labels, dtype=object)
    if array.shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), but has shape {array.shape}.")
    return array.tolist()


def make_tables(
    queries: MeanAndStd,
    references: MeanAndStd | None,
    values: NDArray[np.float64],
    *,
    query_ids: ArrayLike | None,
    reference_ids: ArrayLike | None,
    groups: ArrayLike | None = None,
    like: Sequence[object],
) -> Tables:
    """Both tables: in pandas if anything in `like` is, and otherwise in Polars."""
    n_queries, n_references = len(queries.prediction), len(values)
    if query_ids is None and reference_ids is None:
        query_ids = [f"query-{row}" for row in range(n_queries)]
        reference_ids = [f"ref-{row}" for row in range(n_references)]
    elif query_ids is None or reference_ids is None:
        raise ValueError("Give both query_ids and reference_ids, or neither.")

    query_columns = {"id": as_labels("query_ids", query_ids, n_queries), **_columns(queries)}
    reference_columns = {
        "id": as_labels("reference_ids", reference_ids, n_references),
        "value": values,
        **_columns(references),
    }
    if groups is not None:
        reference_columns["group"] = as_labels("groups", groups, n_references)

    in_pandas = any(
        nw.dependencies.is_pandas_dataframe(given) or nw.dependencies.is_pandas_series(given)
        for given in like
    )
    backend: Literal["pandas", "polars"] = "pandas" if in_pandas else "polars"
    return Tables(
        nw.from_dict(query_columns, backend=backend).to_native(),
        nw.from_dict(reference_columns, backend=backend).to_native(),
    )


def _columns(estimate: MeanAndStd | None) -> dict[str, Any]:
    if estimate is None:
        return {}
    return {name: column for name, column in estimate._asdict().items() if column is not None}
