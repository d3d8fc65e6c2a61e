"""Noisy labels: single ratings of translations as `measurements`, beside their plain means."""

import warnings
from pathlib import Path

import numpy as np
import polars as pl

import rankrefine_jax as rr
from benchmarks.calibrated import real
from benchmarks.calibrated.scoring import progress

N_REFERENCES = 100
_SEEN = ("j1", "j2", "j3")


def run(data: Path, seeds: int) -> pl.DataFrame:
    """The truth is the mean of each item's other three ratings."""
    judged = real.load(data, "mlqe_translation")
    ratings = pl.read_csv(data / "judged" / "mlqe_translation" / "ratings.csv")
    is_seen = pl.col("rater").is_in(_SEEN)
    truth = ratings.filter(~is_seen).group_by("id").agg(truth=pl.col("value").mean())
    items = judged.items.select("id", *judged.scores).join(truth, "id").sort("id")
    rows = [
        {"ratings a label": name, **_measure(items, ratings.filter(is_seen), counts, seed)}
        for seed in progress(range(seeds), "Noisy labels")
        for name, counts in {"one to three": (1, 2, 3), "two": (2,), "three": (3,)}.items()
    ]
    return pl.DataFrame(rows).group_by("ratings a label", maintain_order=True).mean()


def _measure(
    items: pl.DataFrame, ratings: pl.DataFrame, counts: tuple[int, ...], seed: int
) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    chosen = items["id"].gather(rng.permutation(items.height)[:N_REFERENCES])
    wanted = pl.DataFrame({"id": chosen, "count": rng.choice(counts, N_REFERENCES)})
    seen = ratings.join(wanted, "id").filter(pl.col("rater").rank().over("id") <= pl.col("count"))
    means = seen.group_by("id").agg(pl.col("value").mean())
    scores = [name for name in items.columns if name.startswith("score_")]
    options = {"scores": scores, "bounds": (0, 100)}
    with warnings.catch_warnings(action="ignore"):
        fits = {
            "": rr.fit_table(items, measurements=seen["id", "value"], **options),
            ", plain means": rr.fit_table(items.join(means, "id", how="left"), **options),
        }
    row = {}
    for kind, is_reference in {"references": True, "queries": False}.items():
        for name, fit in fits.items():
            table = fit.table().filter(pl.col("id").is_in(chosen.implode()) == is_reference)
            row[f"error, {kind}{name}"] = (table["refined"] - table["truth"]).abs().mean()
    return row
