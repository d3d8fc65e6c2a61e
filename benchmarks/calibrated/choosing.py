"""Chosen comparisons against random ones, with simulated judges."""

import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from pathlib import Path

import jax
import numpy as np
import polars as pl

from benchmarks.calibrated.chemistry import solubility
from benchmarks.calibrated.decisions import TOP
from benchmarks.calibrated.scoring import hits, progress, refined
from benchmarks.datasets import NAMES
from benchmarks.protocol import JUDGES as SIMULATED
from benchmarks.protocol import as_study, beta, simulate_comparisons
from benchmarks.splits import Split, load_split
from rankrefine_jax._data.study import Links, Study, subset
from rankrefine_jax._workflows.calibrated.choosing import Request, choose_pairs
from rankrefine_jax._workflows.calibrated.fit import fit_study
from rankrefine_jax._workflows.calibrated.solution import solve
from rankrefine_jax._workflows.options import Options

JUDGES = ("flip", "opinion")
ACCURACY = 0.8


def by_query(data: Path, seeds: int) -> pl.DataFrame:
    """Mean beta after so many comparisons a query. Each seed takes the next data set."""
    rows: list[dict[str, object]] = []
    for judge, seed in progress(product(JUDGES, range(seeds)), "Choosing"):
        split = load_split(data, list(NAMES)[seed % len(NAMES)], seed)
        *_, chosen = _rounds(split, judge, 10, budget=len(split.truth))
        studies = {"10 chosen": chosen} | {
            f"{k} random": _random(split, judge, k) for k in (10, 30)
        }
        betas = {arm: beta(split, refined(study)[0]["refined"]) for arm, study in studies.items()}
        rows.append({"case": f"{judge} {ACCURACY:.2f}", **betas})
    return _means(rows, "10 chosen", "30 random")


def for_top(data: Path, seeds: int) -> pl.DataFrame:
    """Top-50 hits among 2,000 candidates, with the standard error of each mean."""
    rows = []
    for judge, seed in progress(product(JUDGES, range(seeds)), "Choosing the top"):
        split = solubility(data, seed, descriptors=False).split
        *_, chosen = _rounds(split, judge, 10, budget=400, top=TOP)
        studies = {"4,000 chosen": chosen}
        studies |= {f"{2000 * k:,} random": _random(split, judge, k) for k in (2, 30)}
        row: dict[str, object] = {"regressor": hits(split.truth, split.prediction, TOP)}
        for arm, study in studies.items():
            row[arm] = hits(split.truth, refined(study, top=TOP)[0]["prob_top"], TOP)
        rows.append({"case": f"{judge} {ACCURACY:.2f}", **row})
    return _means(rows, "4,000 chosen", "60,000 random")


def _means(rows: list[dict[str, object]], ours: str, rival: str) -> pl.DataFrame:
    error = (pl.col(ours) - pl.col(rival)).std() / pl.len().sqrt()
    by_case = pl.DataFrame(rows).group_by("case", maintain_order=True)
    return by_case.agg(pl.all().mean(), error.alias(f"s.e. of {ours} less {rival}"))


def _random(split: Split, judge: str, k: int) -> Study:
    study = as_study(split, simulate_comparisons(split, judge, ACCURACY, k))
    return study.with_links(_answered(split, judge, study.links.left, study.links.right))


def _answered(split: Split, judge: str, left: np.ndarray, right: np.ndarray) -> Links:
    """From one table of the judge's answers to all pairs, so that every arm has the same judge."""
    ranks = np.unique(np.append(split.truth, split.ref_values), return_inverse=True)[1]
    table = _all_answers(judge, split.seed, tuple(ranks.tolist()))
    return Links.of(left, right, np.where(left < right, table[left, right], 1 - table[right, left]))


@lru_cache(1)
def _all_answers(judge: str, seed: int, ranks: tuple[int, ...]) -> np.ndarray:
    pairs, table = np.triu_indices(len(ranks), 1), np.zeros((len(ranks), len(ranks)), np.float32)
    table[pairs] = SIMULATED[judge](
        jax.random.key(seed), np.array(ranks), *pairs, accuracy=ACCURACY
    )
    return table


def _rounds(
    split: Split, judge: str, rounds: int, budget: int, top: int | None = None
) -> Iterator[Study]:
    """The study after each round, starting from the reference pairs. Every third fits anew."""
    study = _random(split, judge, 1)
    links = subset(study.links, np.minimum(study.links.left, study.links.right) >= study.n_queries)
    study, together = study.with_links(links), np.zeros(study.n_queries + study.n_references, int)
    for turn in range(rounds):
        if turn % 3 == 0:
            fit = fit_study(study)
        request = Request(np.stack([links.left, links.right]), 1, budget, 0, together)
        with warnings.catch_warnings(action="ignore"):
            pairs = choose_pairs(solve(fit, study), Options(top=top), request)
        links = Links.joined(links, _answered(split, judge, *pairs))
        study = study.with_links(links)
        yield study
