"""Comparisons made by people. Half of the items are references, and the rest queries."""

import warnings
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.calibrated.scoring import over_sets, progress, scores
from benchmarks.splits import Split
from rankrefine_jax._data.frames import from_frames
from rankrefine_jax._data.study import Study

SETS = ("dots", "reading_level")


def crowd(data: Path, name: str, seed: int) -> tuple[Split, Study]:
    """The prediction is the crowd's median estimate if there is one, else the references' mean."""
    items = pl.read_csv(data / "judged" / name / "items.csv")
    comparisons = pl.read_csv(data / "judged" / name / "comparisons.csv")
    is_reference = np.random.default_rng(seed).permutation(items.height) < items.height // 2
    guess = pl.lit(items["y"].filter(is_reference).mean())
    if "pred_crowd_median" in items.columns:
        guess = pl.col("pred_crowd_median")
    items = items.select("id", value=pl.col("y").cast(float), prediction=guess)
    queries = items.filter(~is_reference)
    with warnings.catch_warnings(action="ignore"):  # Comparisons of two queries are left out.
        inputs = from_frames(
            queries.drop("value"),
            items.filter(is_reference),
            comparisons.rename({"left_is_greater": "outcome"}),
        )
        study = inputs.study
    truth, unknown = queries["value"].to_numpy()[inputs.query_rows], np.empty(0)
    return Split(
        study.reference_value, unknown, unknown, truth, study.prediction, unknown, seed
    ), study


def run(data: Path, seeds: int) -> pl.DataFrame:
    grid = progress(product(SETS, range(seeds)), "People")
    rows = [{"case": name, "set": name, **scores(*crowd(data, name, seed))} for name, seed in grid]
    return over_sets(rows).drop("worst set")
