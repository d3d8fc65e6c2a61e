"""Which conditions to run, and the scores of every method under each."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from rich.console import Console
from rich.progress import track

import rankrefine_jax as rr
from benchmarks.datasets import NAMES
from benchmarks.paper.methods import Method
from benchmarks.protocol import as_study, beta, simulate_comparisons
from benchmarks.splits import N_LABELLED, REGRESSORS, load_split

HEADLINE_ACCURACY, HEADLINE_K = 0.65, 30
ABLATION_SET = "clearance_hepatocyte_az"
NARROW_SET = "caco2_wang"  # Its labels are close together, so a temperature of 1 is too high.
ABLATION_ACCURACIES = (HEADLINE_ACCURACY, 0.8, 1.0)


class Grid(NamedTuple):
    seeds: int
    accuracies: Sequence[float]
    ks: Sequence[int]


FULL = Grid(5, [percent / 100 for percent in range(50, 101, 5)], (3, 10, 20, 30, 50, 100))
QUICK = Grid(2, (0.5, *ABLATION_ACCURACIES), (3, 30, 100))


class Condition(NamedTuple):
    dataset: str
    regressor: str
    seed: int
    accuracy: float
    k: int


def conditions(grid: Grid) -> list[Condition]:
    """Every accuracy at the headline `k`, and every `k` at a few accuracies or on one set."""
    seeds = range(grid.seeds)
    sections = (
        product(NAMES, REGRESSORS, seeds, grid.accuracies, [HEADLINE_K]),
        product(NAMES, REGRESSORS, seeds, [HEADLINE_ACCURACY], grid.ks),
        product(NAMES, ["forest"], seeds, ABLATION_ACCURACIES, grid.ks),
        product([ABLATION_SET], ["forest"], seeds, grid.accuracies, grid.ks),
    )
    return sorted({Condition(*values) for section in sections for values in section})


def run(data: Path, grid: Grid, methods: Mapping[str, Method]) -> pl.DataFrame:
    """One row for each condition and method, with its beta and the ranking's median share."""
    split_of = cache(load_split)
    rows = []
    for condition in track(conditions(grid), "Refining", console=Console(stderr=True)):
        dataset, regressor, seed, accuracy, k = condition
        split = split_of(data, dataset, seed, regressor=regressor, n_references=max(k, N_LABELLED))
        study = as_study(split, simulate_comparisons(split, "flip", accuracy, k))
        for name, method in methods.items():
            # The grid includes coins and faultless judges, which the methods rightly warn of.
            with warnings.catch_warnings(action="ignore", category=rr.DataWarning):
                result = method(study)
            if not np.isfinite(result["refined"]).all():
                raise RuntimeError(f"{name} left a query without a result under {condition}.")
            doubtful = split.std > 0
            width = result.get("refined_std", np.full_like(split.std, np.nan))
            share = np.median(1 - (width[doubtful] / split.std[doubtful]) ** 2)
            rows.append((*condition, name, beta(split, result["refined"]), share))
    return pl.DataFrame(rows, [*Condition._fields, "method", "beta", "share"], orient="row")
