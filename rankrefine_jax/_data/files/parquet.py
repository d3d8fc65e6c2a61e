"""Parquet, scanned one column at a time so that a large file is never held whole."""

from pathlib import Path

import polars as pl

from rankrefine_jax._data.files.grid import Reading
from rankrefine_jax._data.messages import InputError
from rankrefine_jax._data.table import Table


def read_parquet(path: Path, reading: Reading) -> Table:
    try:
        scan = pl.scan_parquet(path.resolve(), glob=False)
        headers, height = scan.collect_schema().names(), scan.select(pl.len()).collect().item()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Write it again.") from None
    return Table(
        role=reading.role,
        name=str(path),
        headers=headers,
        height=height,
        load=lambda position: scan.select(cell=pl.nth(position)),
        place=lambda row: f"row {row + 1}",
        renames=reading.renames,
        decimal=reading.decimal,
    )
