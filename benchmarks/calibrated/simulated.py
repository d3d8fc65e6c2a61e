"""Simulated judges on the twelve data sets: the protocol, scarcer inputs, and known hard cases."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.calibrated.scoring import over_sets, progress, scores
from benchmarks.datasets import NAMES, load_dataset
from benchmarks.protocol import as_study, simulate_comparisons
from benchmarks.splits import N_LABELLED, N_QUERIES, Split, load_split
from rankrefine_jax._data.study import Pairs, Study

Case = Callable[[Path, str, int], tuple[Split, Study]]


def protocol(
    data: Path, name: str, seed: int, *, judge: str, accuracy: float, pairs: int | None = None
) -> tuple[Split, Study]:
    split = load_split(data, name, seed)
    return split, _judged(split, judge, accuracy, pairs)


def few_references(
    data: Path, name: str, seed: int, *, count: int, accuracy: float
) -> tuple[Split, Study]:
    split = load_split(data, name, seed, n_references=count)
    return split, _judged(split, "flip", accuracy)


def biased_regressor(data: Path, name: str, seed: int) -> tuple[Split, Study]:
    """The predictions are too high by the labels' spread, and the references have none."""
    split = load_split(data, name, seed)
    split = split._replace(prediction=split.prediction + split.ref_values.std())
    study = _judged(split, "flip", 0.65)
    return split, replace(study, reference_prediction=None, reference_std=None)


def favours_left(data: Path, name: str, seed: int) -> tuple[Split, Study]:
    """An 80% `flip` judge who says left half of the time unseen, where every query stands."""
    split, study = protocol(data, name, seed, judge="flip", accuracy=0.8)
    rng, own, pairs = np.random.default_rng([split.seed, 3]), study.comparisons, study.pairs
    own_outcome, pair_outcome = (
        np.maximum(x.outcome, rng.random(len(x)) < 0.5) for x in (own, pairs)
    )
    own = replace(own, outcome=own_outcome, query_on_left=np.ones(len(own), bool))
    return split, replace(study, comparisons=own, pairs=replace(pairs, outcome=pair_outcome))


def fine_regressor(
    data: Path, name: str, seed: int, *, r2: float, cut: float = 0.0, limit: float = 0.0
) -> tuple[Split, Study]:
    """A simulated regressor, the truth plus noise, and an 80% `flip` judge.

    The references lie below the quantile `cut` and the queries above it. Labels below the quantile
    `limit` are raised to it, as by an assay's limit.
    """
    key = load_split(data, name, seed).seed
    rng = np.random.default_rng([key, 4])
    values = rng.permutation(load_dataset(data, name).values)
    values = np.maximum(values, np.quantile(values, limit))
    is_low = values <= np.quantile(values, cut) if cut else np.arange(len(values)) < N_LABELLED
    std = values.std() * np.sqrt(1 - r2)

    def predicted(truth: np.ndarray) -> tuple[np.ndarray, ...]:
        return truth, truth + std * rng.standard_normal(len(truth)), np.full(len(truth), std)

    references, queries = values[is_low][:N_LABELLED], values[~is_low][:N_QUERIES]
    split = Split(*predicted(references), *predicted(queries), key)
    return split, _judged(split, "flip", 0.8)


JUDGES: dict[str, Case] = {
    f"{judge} {accuracy:.2f}": partial(protocol, judge=judge, accuracy=accuracy)
    for judge, accuracies in {
        "flip": (0.5, 0.65, 0.8, 0.95),
        "gap": (0.5, 0.65, 0.8),
        "opinion": (0.5, 0.65, 0.8),
    }.items()
    for accuracy in accuracies
}
SCARCE: dict[str, Case] = {
    f"{judge} {accuracy:.2f}, {pairs} pairs": partial(
        protocol, judge=judge, accuracy=accuracy, pairs=pairs
    )
    for (judge, accuracy), pairs in product([("flip", 0.65), ("opinion", 0.8)], (150, 0))
} | {
    "flip 0.35, a reversed judge": partial(protocol, judge="flip", accuracy=0.35),
    "flip 0.80, half of the answers left": favours_left,
    "flip 0.65, biased, no reference predictions": biased_regressor,
}
HARD: dict[str, Case] = {
    "10 references, a coin": partial(few_references, count=10, accuracy=0.5),
    "5 references, flip 0.65": partial(few_references, count=5, accuracy=0.65),
    "2 references, flip 0.65": partial(few_references, count=2, accuracy=0.65),
    "1 reference, flip 0.65": partial(few_references, count=1, accuracy=0.65),
    "R² 0.999": partial(fine_regressor, r2=0.999),
    "R² 0.99, queries beyond the references": partial(fine_regressor, r2=0.99, cut=0.6),
    "R² 0.9, 60% at a limit": partial(fine_regressor, r2=0.9, limit=0.6),
    "R² 0.9, 80% at a limit": partial(fine_regressor, r2=0.9, limit=0.8),
}


def run(cases: Mapping[str, Case], data: Path, seeds: int) -> pl.DataFrame:
    grid = progress(product(cases, NAMES, range(seeds)), "Simulated judges")
    return over_sets(
        [
            {"case": case, "set": name, **scores(*cases[case](data, name, seed))}
            for case, name, seed in grid
        ]
    )


def _judged(split: Split, judge: str, accuracy: float, pairs: int | None = None) -> Study:
    answers = simulate_comparisons(split, judge, accuracy, min(30, len(split.ref_values)))
    kept = Pairs.of(*(column[:pairs] for column in answers[2:]))
    return replace(as_study(split, answers), pairs=kept)
