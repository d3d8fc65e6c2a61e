"""The differences between systems' means: under simulated judges, and on two real sets."""

from itertools import product
from pathlib import Path

import choix
import numpy as np
import polars as pl
from scipy.stats import kendalltau

from benchmarks.calibrated import real
from benchmarks.calibrated.awkward import Job
from benchmarks.calibrated.scoring import progress

_SYSTEMS, _PROMPTS, _LABELS = 8, 100, 5
# What a simulated judge adds for the first system, and for each standard deviation of length.
JUDGES = {"a fair judge": (0, 0), "one system favoured": (1, 0), "long answers favoured": (0, 0.7)}


def run(data: Path, seeds: int) -> pl.DataFrame:
    cases = [*JUDGES, "hanna_scores", "vicuna80_llm"]
    rows = []
    for case, seed in progress(product(cases, range(seeds)), "Leaderboards"):
        job = simulated(*JUDGES[case], seed) if case in JUDGES else of_set(data, case, seed)
        rows.append({"case": case, **_measure(job)})
    return pl.DataFrame(rows, infer_schema_length=None).group_by("case", maintain_order=True).mean()


def simulated(favour: float, for_length: float, seed: int) -> Job:
    """All pairs of each prompt's answers. The judge also misjudges each answer and each pair."""
    rng, ids = np.random.default_rng(seed), np.arange(_SYSTEMS * _PROMPTS)
    prompt, system = np.divmod(ids, _SYSTEMS)
    truth = rng.normal(rng.normal(0, 0.5, _SYSTEMS)[system] + rng.normal(0, 0.5, _PROMPTS)[prompt])
    length = rng.normal(rng.normal(0, 0.7, _SYSTEMS)[system], 0.7)
    seen = rng.normal(truth + favour * (system == 0) + for_length * length, 0.5)
    pairs = np.array(np.triu_indices(_SYSTEMS, 1))[:, None] + ids[::_SYSTEMS, None]
    left, right = rng.permuted(pairs.reshape(2, -1), axis=0)
    won = seen[left] - seen[right] > rng.normal(0, 0.5, len(left))
    answers = pl.DataFrame({"left": left, "right": right, "outcome": 1.0 * won})
    items = pl.DataFrame({"id": ids, "y": truth, "system": system, "group": prompt})
    return _labelled(items.with_columns(length=length), answers, ["length"], seed, _LABELS)


def of_set(data: Path, name: str, seed: int, labels: int = _LABELS) -> Job:
    judged = real.load(data, name)
    scores = judged.scores + ["length"] * ("length" in judged.items.columns)
    return _labelled(judged.items, judged.comparisons, scores, seed, labels)


def _labelled(
    items: pl.DataFrame, answers: pl.DataFrame | None, scores: list[str], seed: int, labels: int
) -> Job:
    lots = pl.Series(np.random.default_rng([seed, 1]).random(items.height))
    is_measured = pl.col("lot").rank().over("system") <= labels
    items = items.with_columns(lot=lots).with_columns(value=pl.when(is_measured).then("y"))
    groups = [name for name in ("system", "group") if name in items.columns]
    options = {"comparisons": answers, "scores": scores, "groups": groups}
    return Job(items.select("id", "value", *groups, *scores), options, items["y"].to_numpy())


def true_means(job: Job) -> dict[object, float]:
    return dict(job.items.select("system", y=job.truth).group_by("system").mean().iter_rows())


def _measure(job: Job) -> dict[str, float | None]:
    fit, truth = job.fit(), true_means(job)
    gap = pl.col("left").replace_strict(truth) - pl.col("right").replace_strict(truth)
    board = fit.leaderboard("system")
    values = board["system"].replace_strict(truth)
    is_placed = values.rank(descending=True).is_between(board["rank_lower"], board["rank_upper"])
    row = fit.differences("system").select(
        error=(pl.col("difference") - gap).abs().mean(),
        width=(pl.col("upper") - pl.col("lower")).mean(),
        coverage=gap.is_between("lower", "upper").mean(),
    )
    labels = dict(job.items.group_by("system").agg(pl.col("value").mean()).iter_rows())
    orders = {"": dict(board["system", "mean"].iter_rows()), ", the labels alone": labels}
    if (answers := job.options["comparisons"]) is not None:
        orders[", Bradley-Terry"] = _bradley_terry(job.items, answers)
    return {**row.row(0, named=True), "coverage of places": is_placed.mean()} | {
        f"Kendall's tau{name}": kendalltau([*truth.values()], [x[k] for k in truth]).statistic
        for name, x in orders.items()
    }


def _bradley_terry(items: pl.DataFrame, answers: pl.DataFrame) -> dict[object, float]:
    names, codes = np.unique(items["system"], return_inverse=True)
    left, right = (answers[x].replace_strict(items["id"], codes) for x in ("left", "right"))
    wins = np.zeros((len(names), len(names)))
    np.add.at(wins, (left, right), answers["outcome"].to_numpy())
    np.add.at(wins, (right, left), 1 - answers["outcome"].to_numpy())
    return dict(zip(names.tolist(), choix.ilsr_pairwise_dense(wins, alpha=0.01), strict=True))
