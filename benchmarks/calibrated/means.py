"""Each system's mean quality from five labels a system, beside classical rivals."""

import warnings
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from ppi_py import ppi_mean_ci, ppi_mean_pointestimate
from scipy.stats import t

import rankrefine_jax as rr
from benchmarks.calibrated import leaderboards, real, stack
from benchmarks.calibrated.awkward import Job
from benchmarks.calibrated.scoring import progress
from rankrefine_jax._workflows.calibrated import forecast
from rankrefine_jax._workflows.calibrated.trials import Trial

_LABELS = 5


def run(data: Path, seeds: int) -> pl.DataFrame:
    judged, rows = real.load(data, "hanna_scores"), []
    for seed in progress(range(seeds), "Means of groups"):
        is_measured = pl.int_range(pl.len()).shuffle(seed).over("system") < _LABELS
        shuffled = judged.items.sample(fraction=1, shuffle=True, seed=seed)
        items = shuffled.with_columns(value=pl.when(is_measured).then("y"))
        with warnings.catch_warnings(action="ignore"):
            fit = rr.fit_table(items.drop("y"), scores=judged.scores, groups="system")
        guessed = items.with_columns(guess=_guesses(items, judged.scores))
        estimates = {
            "calibrated": fit.means("system"),
            "the labels alone": _rectified(items.with_columns(guess=0.0)),
            "prediction-powered": _rectified(guessed),
            "ppi_py": guessed.group_by("system").map_groups(_by_ppi_py),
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


def forecasts(data: Path, seeds: int) -> pl.DataFrame:
    """What twice the labels are forecast to gain for the means, and what they gain."""
    rows = []
    for case, seed in progress(
        product(("hanna_scores", "vicuna80_llm"), range(seeds)), "Forecasts"
    ):
        job = leaderboards.of_set(data, case, seed, labels=2 * _LABELS)
        fit, count = job.fit(), job.items["value"].count()
        queries = job.items.filter(pl.col("value").is_null())
        further = {
            "now": queries.clear(),
            "random": queries.sample(count, seed=seed),
            "chosen": fit.to_measure(count, by="system"),
        }
        gains = forecast.gain_from_labels(Trial.of(fit._solution.study))
        row = {"set": case, "forecast": gains["system"], "forecast for single items": gains[None]}
        rows.append(row | {name: _error_with(job, x["id"]) for name, x in further.items()})
    means = pl.DataFrame(rows).group_by("set", maintain_order=True).mean()
    found = {f"found, {x} labels": 1 - pl.col(x) / pl.col("now") for x in ("random", "chosen")}
    return means.select("set", "^forecast.*$", **found)


def _error_with(job: Job, measured: pl.Series) -> float:
    is_known = pl.col("value").is_not_null() | pl.col("id").is_in(measured.to_list())
    items = job.items.with_columns(value=pl.when(is_known).then(job.truth))
    means = job._replace(items=items).fit().means("system")
    truth = means["system"].replace_strict(leaderboards.true_means(job))
    return float(np.mean(np.abs(means["mean"] - truth).to_numpy()))


def _by_ppi_py(items: pl.DataFrame) -> pl.DataFrame:
    """With its defaults: a tuned weight for the guesses, and a normal interval."""
    known, rest = items.drop_nulls("value"), items.filter(pl.col("value").is_null())
    given = [x.to_numpy() for x in (known["value"], known["guess"], rest["guess"])]
    (lower,), (upper,) = ppi_mean_ci(*given, alpha=0.1)
    mean = np.squeeze(ppi_mean_pointestimate(*given)).item()
    return items[:1].select("system", mean=mean, lower=lower, upper=upper)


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
