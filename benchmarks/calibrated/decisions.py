"""Pick the best 50 of 2,000 candidates, and see what was gained and what was promised."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import spearmanr

from benchmarks.calibrated import stack
from benchmarks.calibrated.chemistry import Campaign, new_scaffolds, solubility
from benchmarks.calibrated.scoring import hits, progress, refined
from benchmarks.protocol import as_study, beta, coverage, simulate_comparisons
from rankrefine_jax._data.study import Grouping, Links, Study

TOP = 50

# Each case's campaign, and its judge: logP as a score, logP's comparisons, or a simulated one.
CASES: dict[str, tuple[Callable[[Path, int], Campaign], str]] = {
    "descriptor forest": (partial(solubility, descriptors=True), "score"),
    "descriptor forest, logP compares": (partial(solubility, descriptors=True), "compares"),
    "fingerprint forest": (partial(solubility, descriptors=False), "score"),
    "lower 60%": (partial(solubility, descriptors=False, lowest=0.6), "score"),
    "lower 60%, flip 0.80": (partial(solubility, descriptors=False, lowest=0.6), "flip"),
    "scaffolds, left out": (partial(new_scaffolds, leave_out=True), "score"),
    "scaffolds, out-of-bag": (partial(new_scaffolds, leave_out=False), "score"),
}


def run(data: Path, seeds: int) -> pl.DataFrame:
    """One column for each case, with the means over the seeds."""
    grid = progress(product(CASES, range(seeds)), "Decisions")
    rows = [
        {"case": case, **_measure(CASES[case][0](data, seed), CASES[case][1])}
        for case, seed in grid
    ]
    errors = [
        ((pl.col(name) - pl.col(f"{name}, regressor")).std() / seeds**0.5).alias(f"{name}, s.e.")
        for name in ("top-50 hits", "chosen in the top tenth")
    ]
    means = (
        pl.DataFrame(rows, infer_schema_length=None)
        .group_by("case", maintain_order=True)
        .agg(pl.all().mean(), *errors)
    )
    return means.transpose(include_header=True, header_name="measure", column_names="case")


def _measure(campaign: Campaign, judge: str) -> dict[str, float | None]:
    split, truth = campaign.split, campaign.split.truth
    study = study_of(campaign, judge)
    result, _ = refined(study, top=TOP)
    chosen = np.argsort(-result["refined"])[:TOP]
    is_covered = (result["lower"] <= truth) & (truth <= result["upper"])
    return {
        "beta": beta(split, result["refined"]),
        "beta, stack": beta(split, stack.on_study(study)),
        "top-50 hits": hits(truth, result["refined"], TOP),
        "top-50 hits, promised": result["prob_top"][chosen].mean(),
        "top-50 hits, regressor": hits(truth, split.prediction, TOP),
        "chosen in the top tenth": _in_top_tenth(truth, result["refined"]),
        "chosen in the top tenth, regressor": _in_top_tenth(truth, split.prediction),
        "Spearman": spearmanr(result["refined"], truth).statistic,
        "Spearman, regressor": spearmanr(split.prediction, truth).statistic,
        "coverage": coverage(split, result["lower"], result["upper"]),
        "coverage of the chosen": is_covered[chosen].mean(),
        "overprediction of the chosen": (result["refined"] - truth)[chosen].mean(),
    }


def _in_top_tenth(truth: np.ndarray, merit: np.ndarray) -> float:
    return float(np.mean(truth[np.argsort(-merit)[:TOP]] >= np.quantile(truth, 0.9)))


def study_of(campaign: Campaign, judge: str) -> Study:
    study = as_study(campaign.split, simulate_comparisons(campaign.split, "flip", 0.8, 30))
    if campaign.groups is not None:
        codes = np.append(np.full(study.n_queries, -1), campaign.groups)
        study = replace(
            study, groups={"scaffold": Grouping(codes, tuple(map(str, np.unique(campaign.groups))))}
        )
    if judge == "compares":
        gaps = campaign.logp[study.links.right] - campaign.logp[study.links.left]
        return study.with_links(replace(study.links, outcome=(np.sign(gaps) + 1) / 2))
    if judge == "score":
        return replace(study.with_links(Links.of()), scores={"logP": campaign.logp})
    return study
