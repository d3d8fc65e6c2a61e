"""Real judges and scores: 40 references at random, every answer kept, beside the ridge stack."""

import warnings
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import rankrefine_jax as rr
from benchmarks.calibrated import stack
from benchmarks.calibrated.scoring import progress

# The priors were chosen on the first five, with other seeds.
SETS = (
    *("reading_level", "arguments_people", "arts_llm", "hanna_scores", "freesolv"),
    *("dots", "countries_lists", "llmfao_llm", "fep_merck", "protein_blat"),
)


class Judged(NamedTuple):
    items: pl.DataFrame  # with the true value under `y`
    comparisons: pl.DataFrame | None
    rankings: pl.DataFrame | None

    @property
    def scores(self) -> list[str]:
        return [name for name in self.items.columns if name.startswith("score_")]


def load(data: Path, name: str) -> Judged:
    def read(table: str, *ids: str) -> pl.DataFrame | None:
        path = data / "judged" / name / f"{table}.csv"
        types = dict.fromkeys(ids, pl.String)
        return (
            pl.read_csv(path, schema_overrides=types, infer_schema_length=None)
            if path.exists()
            else None
        )

    items, comparisons = read("items", "id"), read("comparisons", "left", "right", "judge")
    items = items.rename({"pred_crowd_median": "prediction"}, strict=False).drop_nulls("y")
    if comparisons is not None:
        comparisons = comparisons.rename({"left_is_greater": "outcome"}, strict=False)
        comparisons = comparisons.filter(pl.col("left") != pl.col("right")).drop_nulls("outcome")
    return Judged(items.cast({"y": float}), comparisons, read("rankings", "id"))


def run(data: Path, seeds: int) -> pl.DataFrame:
    """For each set, the means over the seeds. The last row has the ratios' geometric means."""
    loaded = {name: load(data, name) for name in SETS}
    grid = progress(product(SETS, range(seeds)), "Real judges")
    rows = pl.DataFrame([{"set": name, **_measure(loaded[name], seed)} for name, seed in grid])
    table = (
        rows.group_by("set", maintain_order=True)
        .mean()
        .select(
            "set",
            *((pl.col(x) / pl.col(f"{x}, stack")).alias(x) for x in ("error", "interval score")),
            "coverage",
            "coverage, stack",
        )
    )
    overall = table.select(
        pl.col("error", "interval score").log().mean().exp(), set=pl.lit("geometric mean")
    )
    return pl.concat([table, overall], how="diagonal")


def _measure(judged: Judged, seed: int) -> dict[str, float]:
    """Without a regressor, the prediction is the references' median."""
    size = judged.items.height
    n = 40 if size >= 100 else 20
    items = judged.items[np.random.RandomState(seed).permutation(size)]
    items = items.with_columns(value=pl.when(pl.int_range(size) < n).then("y"))
    if "prediction" not in items.columns:
        items = items.with_columns(prediction=pl.col("value").median())
    truth = items["y"].to_numpy()[n:]
    items = items.select("id", "value", "prediction", *judged.scores, pl.col("^group$"))

    with warnings.catch_warnings(action="ignore"):
        fit = rr.fit_table(
            items, judged.comparisons, rankings=judged.rankings, scores=judged.scores
        )
    pairs = judged.comparisons if judged.rankings is None else _every_pair(judged.rankings)
    ours = fit.table()["refined", "lower", "upper"].to_numpy().T
    theirs = _grade(stack.predict(items, pairs, judged.scores)[:, n:], truth)
    return _grade(ours[:, n:], truth) | {f"{name}, stack": x for name, x in theirs.items()}


def _every_pair(rankings: pl.DataFrame) -> pl.DataFrame:
    both = rankings.join(rankings, "list").filter(pl.col("rank") < pl.col("rank_right"))
    return both.select(left="id", right="id_right", outcome=1.0)


def _grade(answer: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    estimate, lower, upper = answer
    miss = np.abs(truth - np.clip(truth, lower, upper))
    return {
        "error": np.abs(estimate - truth).mean(),
        "interval score": np.mean(upper - lower + 2 / 0.1 * miss),
        "coverage": np.mean(miss <= 1e-9 * np.abs(truth)),
    }
