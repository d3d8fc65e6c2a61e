"""Pick the best 50 of 2,000 candidates, and see what was gained and what was promised."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import spearmanr

from benchmarks.calibrated.chemistry import Campaign, new_scaffolds, solubility
from benchmarks.calibrated.scoring import hits, progress, refined
from benchmarks.protocol import as_study, beta, coverage, simulate_comparisons
from rankrefine_jax._data.study import Comparisons, Pairs, Study
from rankrefine_jax._workflows.calibrated.method import calibrate_study
from rankrefine_jax._workflows.scores import with_scores

TOP = 50

# Each case's campaign, and the sign that turns logP into a score; 0 for a simulated judge.
_CASES: dict[str, tuple[Callable[[Path, int], Campaign], int]] = {
    "descriptor forest": (partial(solubility, descriptors=True), -1),
    "fingerprint forest": (partial(solubility, descriptors=False), -1),
    "lower 60%": (partial(solubility, descriptors=False, lowest=0.6), -1),
    "lower 60%, flip 0.80": (partial(solubility, descriptors=False, lowest=0.6), 0),
    "scaffolds, left out": (partial(new_scaffolds, leave_out=True), 1),
    "scaffolds, out-of-bag": (partial(new_scaffolds, leave_out=False), 1),
}


def run(data: Path, seeds: int) -> pl.DataFrame:
    """One column for each case, with the means over the seeds."""
    grid = progress(product(_CASES, range(seeds)), "Decisions")
    rows = [
        {"case": case, **_measure(_CASES[case][0](data, seed), _CASES[case][1])}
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


def _measure(campaign: Campaign, sign: int) -> dict[str, float | None]:
    split, truth = campaign.split, campaign.split.truth
    study = _study(campaign, sign)
    calibration = None
    if campaign.groups is not None:
        with warnings.catch_warnings(action="ignore"):
            calibration = calibrate_study(study, 0.9)
    result, said = refined(study, calibration=calibration)
    chosen = np.argsort(-result["refined"])[:TOP]
    is_covered = (result["lower"] <= truth) & (truth <= result["upper"])
    return {
        "beta": beta(split, result["refined"]),
        "beta, gated": beta(split, refined(study, method="gated")[0]["refined"]),
        "top-50 hits": hits(truth, result["refined"], TOP),
        "top-50 hits, regressor": hits(truth, split.prediction, TOP),
        "chosen in the top tenth": _in_top_tenth(truth, result["refined"]),
        "chosen in the top tenth, regressor": _in_top_tenth(truth, split.prediction),
        "Spearman": spearmanr(result["refined"], truth).statistic,
        "Spearman, regressor": spearmanr(split.prediction, truth).statistic,
        "coverage": coverage(split, result["lower"], result["upper"]),
        "coverage, promised": calibration and calibration.report.held_out["both"].coverage,
        "coverage of the chosen": is_covered[chosen].mean(),
        "overprediction of the chosen": (result["refined"] - truth)[chosen].mean(),
        "runs warned of a shift": float("shifted" in said),
    }


def _in_top_tenth(truth: np.ndarray, merit: np.ndarray) -> float:
    return float(np.mean(truth[np.argsort(-merit)[:TOP]] >= np.quantile(truth, 0.9)))


def _study(campaign: Campaign, sign: int) -> Study:
    study = as_study(campaign.split, simulate_comparisons(campaign.split, "flip", 0.8, 30))
    study = replace(study, reference_group=campaign.groups)
    if not sign:
        return study
    unjudged = replace(study, comparisons=Comparisons.of(), pairs=Pairs.of())
    return with_scores(unjudged, sign * campaign.logp, "logP")
