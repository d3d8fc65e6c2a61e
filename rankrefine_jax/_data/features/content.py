"""Which columns say what the items are, and the blocks of features that they give."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from rankrefine_jax._data.features.columns import numbers_or_lists
from rankrefine_jax._data.features.molecules import molecule_features
from rankrefine_jax._data.features.texts import text_features
from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import InputError, counted, quote, quote_all, warn
from rankrefine_jax._data.study import Content


def read_features(inputs: Inputs, content: Content) -> dict[str, np.ndarray]:
    """Each block has a row for each item, with gaps where the item's cell is empty."""
    blocks = {}
    if content.features:
        columns = [inputs.of_items(name, numbers_or_lists) for name in content.features]
        blocks["features"] = np.hstack(columns)
    if content.smiles:
        smiles = _cells(inputs, content.smiles)
        blocks |= _by_item(smiles, molecule_features)
        _check_molecules(inputs, content.smiles, smiles, blocks["fingerprint"])
    if content.text:
        blocks |= _by_item(_cells(inputs, content.text), text_features, content.text_model)
    return blocks


def _cells(inputs: Inputs, column: str) -> pl.Series:
    texts = inputs.of_items(column, lambda table, name: table.text(name).to_numpy())
    cells = pl.Series(texts.tolist(), dtype=pl.String).str.strip_chars().replace("", None)
    if cells.is_null().all():
        raise InputError(f"The column {quote(column)} is empty. Fill it in, or name another.")
    return cells


def _by_item(cells: pl.Series, describe: Callable[..., Any], *more: str) -> dict[str, np.ndarray]:
    blocks = _described(describe, tuple(cells.drop_nulls().unique().sort()), *more)
    rows = cells.rank("dense").fill_null(0).to_numpy()
    return {
        name: np.insert(x, 0, False if x.dtype == bool else np.nan, axis=0)[rows]
        for name, x in blocks.items()
    }


@functools.lru_cache(maxsize=2)  # Each round of a job reads the same items again.
def _described(describe: Callable[..., Any], texts: tuple[str, ...], *more: str) -> Any:
    return describe(list(texts), *more)


def _check_molecules(inputs: Inputs, column: str, smiles: pl.Series, bits: np.ndarray) -> None:
    is_read = bits.any(axis=1)
    rows = np.flatnonzero(smiles.is_not_null().to_numpy() & ~is_read)
    if not is_read.any():
        raise InputError(
            f"The column {quote(column)} holds no SMILES that RDKit can read: it has "
            f"{quote_all(smiles.gather(rows), 2)}. Name another column."
        )
    if len(rows):
        warn(
            f"RDKit cannot read the SMILES of {counted(len(rows), 'item')}, which will have no "
            f"molecular features: {quote_all(inputs.ids.gather(rows))}. "
            f"The first is {quote(smiles[int(rows[0])])}."
        )
