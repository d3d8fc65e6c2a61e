"""Run a method on a study, score it against the truth, and lay the scores out."""

import warnings
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
import polars as pl
from rich.console import Console
from rich.progress import track

from benchmarks.calibrated import stack
from benchmarks.protocol import beta, coverage
from benchmarks.splits import Split
from rankrefine_jax._data.study import Study
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.paper.methods import Columns
from rankrefine_jax._workflows.refining import refine_study

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str) -> Iterable[Item]:
    return track(list(items), description, console=Console(stderr=True))


def refined(study: Study, **options: object) -> tuple[Columns, str]:
    """The result's columns, and the text of the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        columns = refine_study(study, Options(**options))  # type: ignore[arg-type]
    return columns, " ".join(str(warning.message) for warning in caught)


def scores(split: Split, study: Study) -> dict[str, float | None]:
    """Beta and coverage, beside the betas of the stack and Projection, and the paper's method."""
    result, _ = refined(study)
    row: dict[str, float | None] = {
        "beta": beta(split, result["refined"]),
        "coverage": coverage(split, result["lower"], result["upper"]),
        "stack": None,
        "projection": None,
        "gated": None,
        "gated coverage": None,
    }
    if study.n_references > 2:
        row["stack"] = beta(split, stack.on_study(study))
        row["projection"] = beta(split, refined(study, method="projection")[0]["refined"])
    if len(study.pairs) and study.n_references > 2:
        gated, _ = refined(study, method="gated")
        row["gated"] = beta(split, gated["refined"])
        row["gated coverage"] = coverage(split, gated["lower"], gated["upper"])
    return row


def grade(answer: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Of the estimates and the ends of their 90% intervals, `(3, items)`."""
    estimate, lower, upper = answer
    miss = np.abs(truth - np.clip(truth, lower, upper))
    return {
        "error": np.abs(estimate - truth).mean(),
        "interval score": np.mean(upper - lower + 2 / 0.1 * miss),
        "coverage": np.mean(miss <= 1e-9 * np.abs(truth)),
    }


def over_sets(rows: Sequence[dict[str, object]]) -> pl.DataFrame:
    """For each case, the median over the data sets of the mean over the seeds."""
    by_set = pl.DataFrame(rows, infer_schema_length=None)
    by_set = by_set.group_by("case", "set", maintain_order=True).mean().drop("set")
    worst = [pl.col("beta").max().alias("worst set")] if "beta" in by_set.columns else []
    return by_set.group_by("case", maintain_order=True).agg(pl.all().median(), *worst)


def hits(truth: np.ndarray, merit: np.ndarray, top: int) -> float:
    """The share of the `top` items by `merit` that are among the true `top`."""
    return float(np.mean(truth[np.argsort(-merit, kind="stable")[:top]] >= np.sort(truth)[-top]))


def markdown(frame: pl.DataFrame) -> str:
    def cell(value: object) -> str:
        return "" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)

    rows = [frame.columns, ["---"] * frame.width, *frame.iter_rows()]
    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in rows)
