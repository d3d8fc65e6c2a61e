"""Parquet, scanned one column at a time so that a large file is never held whole."""

import os
from pathlib import Path

import polars as pl

from rankrefine_jax._data.files.grid import Reading
from rankrefine_jax._data.messages import InputError
from rankrefine_jax._data.table import Table


def read_parquet(path: Path, reading: Reading) -> Table:
    # Without this, Polars panics at a file in which any column's time zone is an offset.
    os.environ["POLARS_IGNORE_TIMEZONE_PARSE_ERROR"] = "1"
    try:
        scan = pl.scan_parquet(path.resolve(), glob=False)
        schema, height = scan.collect_schema(), scan.select(pl.len()).collect().item()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Write it again.") from None

    dtypes = schema.dtypes()

    def load(position: int) -> pl.LazyFrame:
        cell, dtype = pl.nth(position), dtypes[position]
        if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
            cell = cell.to_physical().cast(pl.Datetime(dtype.time_unit, "UTC"))
        return scan.select(cell=cell)

    return reading.table(str(path), schema.names(), height, load, lambda row: f"row {row + 1}")
