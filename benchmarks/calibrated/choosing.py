"""Chosen comparisons against random ones, with simulated judges."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.calibrated.chemistry import solubility
from benchmarks.calibrated.decisions import TOP
from benchmarks.calibrated.scoring import fitted, hits, over_sets, progress, refined
from benchmarks.datasets import NAMES
from benchmarks.protocol import as_study, beta, simulate_comparisons
from benchmarks.splits import Split, load_split
from rankrefine_jax._data.study import Comparisons, Study
from rankrefine_jax._workflows.calibrated.choosing import Asked, choose_pairs
from rankrefine_jax._workflows.options import Options

JUDGES = ("flip", "opinion")
ACCURACY = 0.8


def by_query(data: Path, seeds: int) -> pl.DataFrame:
    """Beta after so many comparisons a query, chosen one round at a time or drawn at random."""
    rows: list[dict[str, object]] = []
    for judge, name, seed in progress(product(JUDGES, NAMES, range(seeds)), "Choosing"):
        split = load_split(data, name, seed)
        rounds = list(_rounds(split, judge, 10))
        studies = {f"{k} chosen": rounds[k - 1] for k in (3, 10)}
        *_, studies["10 on average"] = _rounds(split, judge, 10, budget=len(split.truth))
        studies |= {f"{k} random": _random(split, judge, k) for k in (3, 10, 30)}
        betas = {arm: beta(split, refined(study)[0]["refined"]) for arm, study in studies.items()}
        rows.append({"case": f"{judge} {ACCURACY:.2f}", "set": name, **betas})
    return over_sets(rows)


def for_top(data: Path, seeds: int) -> pl.DataFrame:
    """Top-50 hits among 2,000 candidates, with the standard error of each mean."""
    rows = []
    for judge, seed in progress(product(JUDGES, range(seeds)), "Choosing the top"):
        split = solubility(data, seed, descriptors=False).split
        *_, chosen = _rounds(split, judge, 10, budget=400, top=TOP)
        studies = {"4,000 chosen": chosen}
        studies |= {f"{2000 * k:,} random": _random(split, judge, k) for k in (2, 30)}
        row = {"regressor": hits(split.truth, split.prediction, TOP)}
        for arm, study in studies.items():
            row[arm] = hits(split.truth, refined(study, top=TOP)[0]["prob_top"], TOP)
        rows.append({"case": f"{judge} {ACCURACY:.2f}", **row})
    gain = pl.col("4,000 chosen") - pl.col("60,000 random")
    error = (gain.std() / seeds**0.5).alias("standard error, chosen less 60,000")
    return pl.DataFrame(rows).group_by("case", maintain_order=True).agg(pl.all().mean(), error)


def _random(split: Split, judge: str, k: int) -> Study:
    return as_study(split, simulate_comparisons(split, judge, ACCURACY, k))


def _rounds(
    split: Split, judge: str, rounds: int, budget: int | None = None, top: int | None = None
) -> Iterator[Study]:
    """The study after each round, choosing under a calibration on the reference pairs."""
    everything = _random(split, judge, len(split.ref_values))
    n_queries = everything.n_queries
    answers = everything.comparisons.outcome.reshape(n_queries, -1)
    study = replace(everything, comparisons=Comparisons.of())
    options = Options(calibration=fitted(study), top=top)
    for _ in range(rounds):
        own = study.comparisons
        with warnings.catch_warnings(action="ignore"):
            pairs = choose_pairs(
                study, Asked(own.query, n_queries + own.reference), options, 1, budget, 0
            )
        query = np.append(own.query, np.minimum(*pairs))
        reference = np.append(own.reference, np.maximum(*pairs) - n_queries)
        on_left = np.append(own.query_on_left, pairs[0] < pairs[1])
        asked = Comparisons.of(query, reference, answers[query, reference], query_on_left=on_left)
        study = replace(study, comparisons=asked)
        yield study
