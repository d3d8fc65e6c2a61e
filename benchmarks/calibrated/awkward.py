"""Simulated studies of kinds that mislead a careless model, beside a cleaner form of each."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import rankrefine_jax as rr
from benchmarks.calibrated import stack
from benchmarks.calibrated.scoring import grade, progress
from rankrefine_jax._workflows.table_fit import TableFit

N_ITEMS, N_REFERENCES = 500, 40


class Job(NamedTuple):
    items: pl.DataFrame
    options: dict[str, Any]  # of `fit_table`
    truth: np.ndarray  # of every item

    def fit(self) -> TableFit:
        with warnings.catch_warnings(action="ignore"):
            return rr.fit_table(self.items, **self.options)

    def answer(self) -> np.ndarray:
        return self.fit().table()["refined", "lower", "upper"].to_numpy().T

    def graded(self, answer: np.ndarray) -> dict[str, float]:
        is_query = self.items["value"].is_null().to_numpy()
        return grade(answer[:, is_query], self.truth[is_query])


def cases(seed: int) -> Iterator[tuple[str, str, Job, Callable[[], np.ndarray]]]:
    """Each case's name, what it is held against, its job, and that rival's answer."""
    rng, ids = np.random.default_rng(seed), np.arange(N_ITEMS)
    truth, *noises = rng.standard_normal((104, N_ITEMS))
    score = truth + 0.75 * noises.pop()
    alone, blind = _job(truth, {"score": score}, scores=["score"]), _job(truth, {})

    columns = {"score": score} | {f"noise {i}": noises.pop() for i in range(100)}
    crowded = _job(truth, columns, scores=list(columns))
    yield "one score among 100 of noise", "that score alone", crowded, alone.answer

    failed = _job(truth, {"score": np.where(ids >= N_ITEMS - 25, 1e10, score)}, scores=["score"])
    gaps = _job(truth, {"score": np.where(ids >= N_ITEMS - 25, np.nan, score)}, scores=["score"])
    yield "a failure code for 25 queries", "gaps in its place", failed, gaps.answer

    ranks = pl.DataFrame({"list": 1, "id": ids, "rank": (-score).argsort().argsort() + 1})
    yield "one list of 500", "the same as a score", _job(truth, {}, rankings=ranks), alone.answer
    top = _job(truth, {}, rankings=ranks.with_columns(pl.col("rank").clip(1, 11)))
    yield "the top ten, and the rest tied", "no list", top, blind.answer

    group = rng.integers(0, 24, N_ITEMS)
    columns = {"a": score, "b": truth + noises.pop(), "group": group}
    grouped = _job(truth + 1.6 * rng.standard_normal(24)[group], columns, scores=["a", "b"])
    flat = grouped.items.with_columns(prediction=0.0)
    yield (
        "24 large group effects",
        "the stack",
        grouped,
        lambda: stack.predict(flat, None, ["a", "b"]),
    )

    potency, prediction = np.exp(2 * truth), np.exp(1.3 * score)
    left, right = rng.integers(0, N_ITEMS, (2, 10 * N_ITEMS))
    won = truth[left] - truth[right] > rng.normal(0, 0.5, len(left))
    answers = pl.DataFrame({"left": left, "right": right, "outcome": 1.0 * won})
    clean = _job(potency, {"prediction": prediction}, comparisons=answers.filter(left != right))
    slip = pl.col("value") * pl.when(id=0).then(1000).otherwise(1)
    mistyped = clean._replace(items=clean.items.with_columns(value=slip))
    yield "a potency typed 1,000 times too large", "typed right", mistyped, clean.answer


def run(_: Path, seeds: int) -> pl.DataFrame:
    rows = [
        {"case": case, "against": against, **job.graded(job.answer())}
        | {f"{name}, rival": x for name, x in job.graded(rival()).items()}
        for seed in progress(range(seeds), "Awkward input")
        for case, against, job, rival in cases(seed)
    ]
    means = pl.DataFrame(rows).group_by("case", "against", maintain_order=True).mean()
    ratios = (pl.col(x) / pl.col(f"{x}, rival") for x in ("error", "interval score"))
    return means.select("case", "against", *ratios, "coverage")


def _job(truth: np.ndarray, columns: dict[str, np.ndarray], **options: Any) -> Job:
    ids = np.arange(len(truth))
    known = {"id": ids, "value": np.where(ids < N_REFERENCES, truth, np.nan)}
    return Job(pl.DataFrame(known | columns, nan_to_null=True), options, truth)
