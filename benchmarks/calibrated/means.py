"""Each system's mean quality from five labels a system, beside two classical rivals."""

import warnings
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import t

import rankrefine_jax as rr
from benchmarks.calibrated import real, stack
from benchmarks.calibrated.scoring import progress

_LABELS = 5


def run(data: Path, seeds: int) -> pl.DataFrame:
    judged, rows = real.load(data, "hanna_scores"), []
    for seed in progress(range(seeds), "Means of groups"):
        is_measured = pl.int_range(pl.len()).shuffle(seed).over("system") < _LABELS
        shuffled = judged.items.sample(fraction=1, shuffle=True, seed=seed)
        items = shuffled.with_columns(value=pl.when(is_measured).then("y"))
        with warnings.catch_warnings(action="ignore"):
            fit = rr.fit_table(items.drop("y"), scores=judged.scores, groups="system")
        estimates = {
            "calibrated": fit.means("system"),
            "the labels alone": _rectified(items.with_columns(guess=0.0)),
            "prediction-powered": _rectified(
                items.with_columns(guess=_guesses(items, judged.scores))
            ),
        }
        truth = items.group_by("system").agg(pl.col("y").mean())
        for method, table in estimates.items():
            rows.append(
                table.join(truth, "system").select(
                    method=pl.lit(method),
                    error=(pl.col("mean") - pl.col("y")).abs().mean(),
                    width=(pl.col("upper") - pl.col("lower")).mean(),
                    coverage=pl.col("y").is_between("lower", "upper").mean(),
                )
            )
    return pl.concat(rows).group_by("method", maintain_order=True).mean()


def _guesses(items: pl.DataFrame, scores: list[str]) -> np.ndarray:
    """A ridge regression on the scores, which for each system never saw that system's labels."""
    guesses = np.empty(items.height)
    for system in items["system"].unique():
        is_own = items["system"] == system
        others = items.with_columns(value=pl.when(~is_own).then("value"), prediction=0.0)
        guesses[is_own] = stack.predict(others, None, scores)[0, is_own]
    return guesses


def _rectified(items: pl.DataFrame) -> pl.DataFrame:
    """The guesses' mean plus their mean error on the labels, with Student's 90% interval.

    This is prediction-powered inference for a finite population.
    """
    residual = pl.col("value") - pl.col("guess")
    half = t.ppf(0.95, _LABELS - 1) * residual.std() * (1 / _LABELS - 1 / pl.len()).sqrt()
    mean = pl.col("guess").mean() + residual.mean()
    return items.group_by("system").agg(mean=mean, lower=mean - half, upper=mean + half)
