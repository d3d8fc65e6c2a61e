"""Real judges and scores: 40 references at random, every answer kept, beside the ridge stack."""

from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.calibrated import stack
from benchmarks.calibrated.awkward import Job
from benchmarks.calibrated.scoring import progress

SETS = (
    *("reading_level", "arguments_people", "arts_llm", "hanna_scores", "freesolv"),
    *("dots", "countries_lists", "llmfao_llm", "fep_merck", "protein_blat"),
)
NEW_SETS = ("biogen_adme", "clear_readability", "mlqe_translation", "vicuna80_llm")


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


def run(names: tuple[str, ...], data: Path, seeds: int) -> pl.DataFrame:
    """For each set, the means over the seeds. The last row has the ratios' geometric means."""
    loaded = {name: load(data, name) for name in names}
    grid = progress(product(names, range(seeds)), "Real judges")
    rows = pl.DataFrame(
        [{"set": name, **_measure(split(loaded[name], seed))} for name, seed in grid]
    )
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


def split(judged: Judged, seed: int) -> Job:
    """Without a regressor, the prediction is the references' median."""
    size = judged.items.height
    n = 40 if size >= 100 else 20
    items = judged.items[np.random.RandomState(seed).permutation(size)]
    items = items.with_columns(value=pl.when(pl.int_range(size) < n).then("y"))
    if "prediction" not in items.columns:
        items = items.with_columns(prediction=pl.col("value").median())
    return Job(
        items.select("id", "value", "prediction", *judged.scores, pl.col("^group$")),
        {"comparisons": judged.comparisons, "rankings": judged.rankings, "scores": judged.scores},
        items["y"].to_numpy(),
    )


def _measure(job: Job) -> dict[str, float]:
    pairs, rankings = job.options["comparisons"], job.options["rankings"]
    pairs = pairs if rankings is None else _every_pair(rankings)
    theirs = job.graded(stack.predict(job.items, pairs, job.options["scores"]))
    return job.graded(job.answer()) | {f"{name}, stack": x for name, x in theirs.items()}


def _every_pair(rankings: pl.DataFrame) -> pl.DataFrame:
    both = rankings.join(rankings, "list").filter(pl.col("rank") < pl.col("rank_right"))
    return both.select(left="id", right="id_right", outcome=1.0)
