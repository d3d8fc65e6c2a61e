"""Three design cycles: pick 20, measure them, and refine again with or without them."""

import warnings
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import rankrefine_jax as rr
from benchmarks.calibrated import features, kernel_stack, real
from benchmarks.calibrated.awkward import Job
from benchmarks.calibrated.scoring import progress

_REFERENCES, _PICKS, _CYCLES = 40, 20, 3
_MOLECULES = "freesolv", "lipophilicity", "solubility"


def run(data: Path, seeds: int) -> pl.DataFrame:
    """Means over the seeds and the cycles. Both arms choose among the same unmeasured items."""
    sheet = pl.read_csv(data / "cycles" / "solubility.csv")
    freesolv = real.load(data, "freesolv")
    sets = {
        "solubility": (
            sheet.select("logP", id="Compound ID", prediction="Pred logS", y="Measured"),
            ["logP"],
        ),
        "freesolv": (freesolv.items.select("id", "y", *freesolv.scores), freesolv.scores),
    }
    rows = [
        {"set": name, **row}
        for name, seed in progress(product(sets, range(seeds)), "Cycles")
        for row in _campaign(*sets[name], seed)
    ]
    return pl.DataFrame(rows).group_by("set", "references", maintain_order=True).mean()


def from_smiles(data: Path, seeds: int) -> pl.DataFrame:
    """The picks' mean value over the cycles, in standard deviations above the set's mean."""
    rows = [
        {"set": name, **_from_smiles(*features.job_of(data, features.CASES[name], seed))}
        for name, seed in progress(product(_MOLECULES, range(seeds)), "Cycles from SMILES")
    ]
    lead = pl.col("picks' mean value") - pl.col("the kernel stack's")
    by_set = pl.DataFrame(rows).group_by("set", maintain_order=True)
    return by_set.agg(pl.all().mean(), (lead.std() / seeds**0.5).alias("s.e. of the difference"))


def _from_smiles(job: Job, column: str, kernel: np.ndarray) -> dict[str, float]:
    sheet, first = job.items.select("id", column, prediction=0.0), job.items["value"].is_not_null()
    ours, theirs, hits, promised = first.to_numpy().copy(), first.to_numpy().copy(), 0, 0.0
    for _ in range(_CYCLES):
        items = sheet.drop("prediction").with_columns(
            value=pl.when(pl.Series(ours)).then(job.truth)
        )
        fit = Job(items, {"smiles": column}, job.truth).fit()
        is_picked = sheet["id"].is_in(fit.pick(_PICKS)["id"].to_list()).to_numpy()
        hits += np.sum(job.truth[is_picked] >= np.sort(job.truth[~ours])[-_PICKS])
        promised += fit.table(top=_PICKS)["prob_top"].filter(is_picked).sum()
        ours |= is_picked

        items = sheet.with_columns(value=pl.when(pl.Series(theirs)).then(job.truth))
        merit = np.where(theirs, -np.inf, kernel_stack.predict(items, kernel, None, [])[0])
        theirs[np.argsort(-merit)[:_PICKS]] = True
    standard = (job.truth - job.truth.mean()) / job.truth.std()
    return {
        "picks' mean value": standard[ours & ~first.to_numpy()].mean(),
        "the kernel stack's": standard[theirs & ~first.to_numpy()].mean(),
        "hits": hits / _CYCLES,
        "hits promised": promised / _CYCLES,
    }


def _campaign(items: pl.DataFrame, scores: list[str], seed: int) -> list[dict[str, object]]:
    truth, rows = items["y"].to_numpy(), []
    is_first = np.random.default_rng(seed).permutation(items.height) < _REFERENCES

    def refine(is_known: np.ndarray, is_open: np.ndarray) -> pl.DataFrame:
        sheet = items.with_columns(value=pl.when(pl.Series(is_known)).then("y")).drop("y")
        with warnings.catch_warnings(action="ignore"):
            fit = rr.fit_table(sheet.filter(is_known | is_open), scores=scores)
        return fit.table(top=_PICKS).filter(pl.col("value").is_null())

    is_known, result = is_first.copy(), refine(is_first, ~is_first)
    for _ in range(_CYCLES):
        is_known[np.flatnonzero(~is_known)[_picks(result)]] = True
        ignoring, result = refine(is_first, ~is_known), refine(is_known, ~is_known)
        for arm, table in {"first 40": ignoring, "and the picks": result}.items():
            rows.append({"references": arm, **_grade(table, truth[~is_known])})
    return rows


def _picks(result: pl.DataFrame) -> np.ndarray:
    return np.argsort(-result["refined"].to_numpy(), kind="stable")[:_PICKS]


def _grade(result: pl.DataFrame, truth: np.ndarray) -> dict[str, float]:
    refined, lower, upper, chance = result["refined", "lower", "upper", "prob_top"].to_numpy().T
    picks = _picks(result)
    return {
        "error": np.abs(refined - truth).mean(),
        "picks' mean value": truth[picks].mean(),
        "picks' coverage": np.mean(((lower <= truth) & (truth <= upper))[picks]),
        "hits": float(np.sum(truth[picks] >= np.sort(truth)[-_PICKS])),
        "hits promised": chance[picks].sum(),
    }
