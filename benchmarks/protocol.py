"""A simulated judge's comparisons for a split, the three tables they make, and the scores."""

from typing import NamedTuple

import jax
import numpy as np
import polars as pl

from benchmarks.splits import Split
from rankrefine_jax import simulate
from rankrefine_jax._data import study

JUDGES = {name: jax.jit(getattr(simulate, name)) for name in simulate.__all__}


class Comparisons(NamedTuple):
    """Outcomes are 1 where the query, or the left reference, is judged greater."""

    references: np.ndarray  # (queries, k), indices of the references that each query met
    outcomes: np.ndarray  # (queries, k)
    pair_left: np.ndarray  # (pairs,), every pair of references once, order and sides shuffled
    pair_right: np.ndarray
    pair_outcomes: np.ndarray


class Tables(NamedTuple):
    """The arguments of `refine_table`. References have ids from 0, and the queries follow."""

    predictions: pl.DataFrame
    references: pl.DataFrame
    comparisons: pl.DataFrame


def simulate_comparisons(split: Split, judge: str, accuracy: float, k: int) -> Comparisons:
    """Compare each query with `k` random references, and all the references with each other.

    A larger `k` keeps the comparisons of a smaller one and adds to them.
    """
    n_references, n_queries = len(split.ref_values), len(split.truth)
    if k > n_references:
        raise ValueError(f"k = {k} needs more than the split's {n_references} references")
    rng = np.random.default_rng([split.seed, 1])
    met = rng.permuted(np.tile(np.arange(n_references), (n_queries, 1)), axis=1)
    pairs = rng.permutation(np.column_stack(np.triu_indices(n_references, 1)))
    pair_left, pair_right = rng.permuted(pairs, axis=1).T
    queries = n_references + np.arange(n_queries)
    # Ranks keep float64 values distinct in float32, and the judges need no more than the order.
    _, ranks = np.unique(np.concatenate([split.ref_values, split.truth]), return_inverse=True)
    answers = JUDGES[judge](
        jax.random.key(split.seed),
        ranks,
        np.concatenate([queries.repeat(n_references), pair_left]),
        np.concatenate([met.ravel(), pair_right]),
        accuracy=accuracy,
    )
    outcomes, pair_outcomes = np.split(np.asarray(answers, float), [met.size])
    outcomes = outcomes.reshape(met.shape)
    return Comparisons(met[:, :k], outcomes[:, :k], pair_left, pair_right, pair_outcomes)


def as_study(split: Split, comparisons: Comparisons) -> study.Study:
    """What `refine_table` would read from `as_tables`, without the cost of the frames."""
    return study.Study(
        prediction=split.prediction,
        std=split.std,
        reference_value=split.ref_values,
        reference_prediction=split.ref_prediction,
        reference_std=split.ref_std,
        comparisons=study.Comparisons.of(
            np.arange(len(split.truth))[:, None],
            comparisons.references,
            comparisons.outcomes,
            query_on_left=~_swapped(split, comparisons).reshape(comparisons.outcomes.shape),
        ),
        pairs=study.Pairs.of(
            comparisons.pair_left, comparisons.pair_right, comparisons.pair_outcomes
        ),
    )


def as_tables(split: Split, comparisons: Comparisons) -> Tables:
    """Lay a split out as a user would hold it, with each query on a random side."""
    n_references, (n_queries, k) = len(split.ref_values), comparisons.outcomes.shape
    query_ids = n_references + np.arange(n_queries)
    query, reference = query_ids.repeat(k), comparisons.references.ravel()
    outcome = comparisons.outcomes.ravel()
    swap = _swapped(split, comparisons)
    return Tables(
        pl.DataFrame({"id": query_ids, "prediction": split.prediction, "std": split.std}),
        pl.DataFrame(
            {
                "id": np.arange(n_references),
                "value": split.ref_values,
                "prediction": split.ref_prediction,
                "std": split.ref_std,
            }
        ),
        pl.DataFrame(
            {
                "left": np.append(np.where(swap, reference, query), comparisons.pair_left),
                "right": np.append(np.where(swap, query, reference), comparisons.pair_right),
                "outcome": np.append(
                    np.where(swap, 1 - outcome, outcome), comparisons.pair_outcomes
                ),
            }
        ),
    )


def beta(split: Split, refined: np.ndarray) -> float:
    """The refined mean absolute error as a share of the regressor's. Below 1 is a gain."""
    return float(np.abs(refined - split.truth).sum() / np.abs(split.prediction - split.truth).sum())


def coverage(split: Split, lower: np.ndarray, upper: np.ndarray) -> float:
    """The share of the queries whose interval holds the truth."""
    return float(np.mean((lower <= split.truth) & (split.truth <= upper)))


def _swapped(split: Split, comparisons: Comparisons) -> np.ndarray:
    return np.random.default_rng([split.seed, 2]).random(comparisons.outcomes.size) < 0.5
