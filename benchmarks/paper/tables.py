"""The scores as Markdown tables."""

import numpy as np
import polars as pl

from benchmarks.paper.runs import (
    ABLATION_ACCURACIES,
    ABLATION_SET,
    HEADLINE_ACCURACY,
    HEADLINE_K,
    NARROW_SET,
)
from benchmarks.splits import REGRESSORS


def all_tables(runs: pl.DataFrame) -> str:
    forest = runs.filter(regressor="forest")
    sections = {}
    for regressor in REGRESSORS:
        own = runs.filter(regressor=regressor)
        title = f"Median beta by accuracy: {regressor}, k = {HEADLINE_K}"
        sections[title] = median_beta(own.filter(k=HEADLINE_K), by="accuracy")
        for accuracy in ABLATION_ACCURACIES if regressor == "forest" else [HEADLINE_ACCURACY]:
            title = f"Median beta by k: {regressor}, accuracy {accuracy}"
            sections[title] = median_beta(own.filter(accuracy=accuracy), by="k")
    sections[f"Beta by data set: forest, k = {HEADLINE_K}, accuracy {HEADLINE_ACCURACY}"] = (
        _beta_by_set(forest.filter(k=HEADLINE_K, accuracy=HEADLINE_ACCURACY))
    )
    sections[f"Beta by k: forest, {NARROW_SET}, accuracy 1.0"] = median_beta(
        forest.filter(dataset=NARROW_SET, accuracy=1.0), by="k"
    )
    sections[f"Sets with beta below 1: forest, k = {HEADLINE_K}"] = _sets_helped(
        forest.filter(k=HEADLINE_K)
    )
    sections[f"Accuracy above which the ranking dominates: temp, {ABLATION_SET}"] = _dominance(
        forest.filter(dataset=ABLATION_SET, method="temp")
    )
    return "\n\n".join(f"## {title}\n\n{_markdown(table)}" for title, table in sections.items())


def median_beta(runs: pl.DataFrame, by: str) -> pl.DataFrame:
    """The median over the sets of their mean beta, and the spread of one seed's median."""
    keys = ["method", by]

    def reduce(frame: pl.DataFrame, to: list[str], beta: pl.Expr) -> pl.DataFrame:
        return frame.group_by(to, maintain_order=True).agg(beta)

    beta = pl.col("beta")
    centre = reduce(reduce(runs, [*keys, "dataset"], beta.mean()), keys, beta.median())
    spread = reduce(reduce(runs, [*keys, "seed"], beta.median()), keys, beta.std().alias("spread"))
    return _cells(centre.join(spread, keys, maintain_order="left")).pivot(by, index="method")


def _beta_by_set(runs: pl.DataFrame) -> pl.DataFrame:
    scores = runs.group_by("dataset", "method", maintain_order=True).agg(
        pl.col("beta").mean(), spread=pl.col("beta").std()
    )
    return _cells(scores).pivot("method", index="dataset")


def _sets_helped(runs: pl.DataFrame) -> pl.DataFrame:
    means = runs.group_by("method", "accuracy", "dataset", maintain_order=True).agg(pl.mean("beta"))
    helped = means.group_by("method", "accuracy", maintain_order=True).agg(
        (pl.col("beta") < 1).sum()
    )
    return helped.pivot("accuracy", index="method")


def _dominance(runs: pl.DataFrame) -> pl.DataFrame:
    """Where the ranking's share of the information crosses a half, between grid points."""
    shares = runs.group_by("k", "accuracy").agg(pl.mean("share")).sort("k", "accuracy")
    thresholds = {
        str(k): np.interp(0.5, curve["share"].cum_max(), curve["accuracy"], right=np.nan)
        for (k,), curve in shares.group_by("k", maintain_order=True)
    }
    return pl.DataFrame({"k": "accuracy", **{k: f"{x:.3f}" for k, x in thresholds.items()}})


def _cells(scores: pl.DataFrame) -> pl.DataFrame:
    text = [f"{beta:.3f} ± {spread:.2f}" for beta, spread in scores["beta", "spread"].rows()]
    return scores.drop("spread").with_columns(beta=pl.Series(text))


def _markdown(table: pl.DataFrame) -> str:
    rows = [table.columns, ["---"] * table.width, *table.rows()]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)
