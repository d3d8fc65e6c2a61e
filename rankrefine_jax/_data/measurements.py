"""Repeated and noisy labels: from a table of measurements to every label of every reference."""

import numpy as np

from rankrefine_jax._data.ids import Items
from rankrefine_jax._data.messages import counted, warn
from rankrefine_jax._data.numbers import numbers_or_gaps, numbers_or_limits, stds
from rankrefine_jax._data.study import Measurements, subset
from rankrefine_jax._data.table import Table


def read_measurements(
    table: Table, items: Items, own_value: np.ndarray, own_censored: np.ndarray
) -> Measurements | None:
    """The table's labels, and the references' own values where those are not NaN."""
    reference = items.require(table, "id") - items.n_queries
    value, censored = numbers_or_limits(table, "value")
    std = stds(table, numbers_or_gaps) if table.has("std") else np.full(table.height, np.nan)
    is_given = ~np.isnan(value)
    if not is_given.all():
        count, first = counted(np.sum(~is_given), "measurement"), int(is_given.argmin())
        warn(f"Left out {count} with no value. The first: {table.locate(first)}.")
    if not is_given.any():
        return None
    table.check(
        "id",
        is_given & (reference < 0),
        "is a query",
        "A measured item is a reference: move it from the predictions to the references.",
    )
    _check_exact(table, reference, value, is_given & (std == 0) & (censored == 0))

    own = np.flatnonzero(~np.isnan(own_value))
    own_std = np.where(np.isin(own, reference[is_given]), np.nan, 0)
    reference, value, censored, std = (
        np.append(rows[is_given], more)
        for rows, more in zip(
            (reference, value, censored, std),
            (own, own_value[own], own_censored[own], own_std),
            strict=True,
        )
    )
    # Only repeats can show an error that is not stated.
    if not np.any(np.isnan(std) & (np.bincount(reference)[reference] > 1)):
        std = np.nan_to_num(std)
    labels = Measurements(reference, value, censored, std)
    return subset(labels, np.lexsort((std, censored, value, reference)))


def _check_exact(table: Table, item: np.ndarray, value: np.ndarray, is_exact: np.ndarray) -> None:
    least = np.full(item.max() + 1, np.inf)
    np.minimum.at(least, item[is_exact], value[is_exact])
    table.check(
        "value",
        is_exact & (value > least[item.clip(0)]),
        "differs from another value of its item, though both have a std of 0",
        "Give their errors, or leave 'std' empty to have the error fitted.",
    )
