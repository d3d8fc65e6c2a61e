"""Molecules and texts: 40 references at random, beside the kernel stack and no features."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import polars as pl

import rankrefine_jax as rr
from benchmarks.calibrated import kernel_stack, real
from benchmarks.calibrated.awkward import Job
from benchmarks.calibrated.real import Judged
from benchmarks.calibrated.scoring import progress
from benchmarks.datasets import load_molecules

_MOST_ITEMS, _NOISE = 1000, 384
_LIPOPHILICITY = "lipophilicity_astrazeneca"


class Case(NamedTuple):
    set: str
    pairs: float = 0  # random ones for each item, which a simulated judge answers
    answers: float = 1  # the share of the real ones that is kept


CASES = {
    "freesolv": Case("freesolv"),
    "biogen_adme": Case("biogen_adme"),
    "lipophilicity": Case(_LIPOPHILICITY),
    "solubility": Case("solubility_aqsoldb"),
    "lipophilicity, a simulated judge": Case(_LIPOPHILICITY, pairs=1),
    "clear_readability": Case("clear_readability"),
    "mlqe_translation": Case("mlqe_translation"),
    "arguments_people": Case("arguments_people"),
    "arguments_people, a tenth of the answers": Case("arguments_people", answers=0.1),
    "vicuna80_llm": Case("vicuna80_llm"),
}


def run(data: Path, seeds: int) -> pl.DataFrame:
    """For each case, the means over the seeds. The last row has the ratios' geometric means."""
    grid = progress(product(CASES, range(seeds)), "Features")
    rows = [{"case": name, **_measure(*job_of(data, CASES[name], seed))} for name, seed in grid]
    error, score = pl.col("error"), pl.col("interval score")
    ratios = {
        "error over the kernel stack's": error / pl.col("error, rival"),
        "interval score over its": score / pl.col("interval score, rival"),
        "error over ours without": error / pl.col("error, none"),
        "noise over none": pl.col("error, noise") / pl.col("error, none"),
    }
    table = pl.DataFrame(rows).group_by("case", maintain_order=True).mean()
    table = table.select(
        "case", *(x.alias(name) for name, x in ratios.items()), "^coverage(, rival)?$"
    )
    overall = table.select(pl.col(*ratios).log().mean().exp(), case=pl.lit("geometric mean"))
    return pl.concat([table, overall], how="diagonal")


def by_comparisons(data: Path, seeds: int) -> pl.DataFrame:
    """Lipophilicity's error over that of the references' median, as a simulated judge answers."""
    rows = []
    for seed, is_described in progress(product(range(seeds), (False, True)), "Comparisons"):
        job, column, _ = job_of(data, Case(_LIPOPHILICITY), seed)
        job = job._replace(options={"smiles": column}) if is_described else job
        constant = job.graded(np.tile(job.items["prediction"], (3, 1)))["error"]
        for is_chosen in (False, True):
            name = (
                f"{('random', 'chosen')[is_chosen]}, {('without', 'with')[is_described]} features"
            )
            for count, answer in _rounds(job, seed, is_chosen):
                error = job.graded(answer)["error"] / constant
                rows.append({"pairs an item": str(count), "way": name, "error": error})
    return pl.DataFrame(rows).pivot("way", index="pairs an item", aggregate_function="mean")


def job_of(data: Path, case: Case, seed: int) -> tuple[Job, str, np.ndarray]:
    """With the name of the column of content, and the rival's kernel."""
    judged = _load(data, case.set)
    column = "smiles" if "smiles" in judged.items.columns else "text"
    make = kernel_stack.of_molecules if column == "smiles" else kernel_stack.of_texts
    job = real.split(judged, seed)
    rows = job.items.join(judged.items.with_row_index(), "id", maintain_order="left")["index"]
    job = job._replace(items=job.items.with_columns(judged.items[column].gather(rows)))
    if case.pairs:
        job.options["comparisons"] = _answered(job, _random_pairs(job, case.pairs, seed), seed)
    elif case.answers < 1:
        job.options["comparisons"] = judged.comparisons.sample(fraction=case.answers, seed=seed)
    return job, column, make(judged.items[column].to_list())[np.ix_(rows, rows)]


def _load(data: Path, name: str) -> Judged:
    if (data / "judged" / name).exists():
        return real.load(data, name)
    smiles, values = load_molecules(data, name)
    items = pl.DataFrame({"smiles": smiles.tolist(), "y": values})
    items = items[np.random.default_rng(0).permutation(items.height)[:_MOST_ITEMS]]
    return Judged(items.with_columns(id=pl.int_range(pl.len()).cast(str)), None, None)


def _measure(job: Job, column: str, kernel: np.ndarray) -> dict[str, float]:
    pairs, scores = job.options["comparisons"], job.options["scores"]
    noise = np.random.default_rng(0).standard_normal((job.items.height, _NOISE))
    noisy = Job(job.items.with_columns(noise=noise), job.options | {"features": "noise"}, job.truth)
    answers = {
        "": job._replace(options=job.options | {column: column}).answer(),
        ", none": job.answer(),
        ", noise": noisy.answer(),
        ", rival": kernel_stack.predict(job.items, kernel, pairs, scores),
    }
    return {name + whose: x for whose, a in answers.items() for name, x in job.graded(a).items()}


def _rounds(job: Job, seed: int, is_chosen: bool) -> Iterator[tuple[float, np.ndarray]]:
    """Each round's pairs are chosen under the fit to all those before."""
    asked = _answered(job, _random_pairs(job, 0, seed), seed)
    for count in (0, 0.1, 0.3, 1, 3, 10):
        if count and is_chosen:
            fresh = job.fit().suggest(int(count * job.items.height) - asked.height, seed=seed)
            asked = pl.concat([asked, _answered(job, fresh, seed)])
        elif count:
            asked = _answered(job, _random_pairs(job, count, seed), seed)
        job = job._replace(options=job.options | {"comparisons": asked})
        yield count, job.answer()


def _random_pairs(job: Job, per_item: float, seed: int) -> pl.DataFrame:
    rng, n = np.random.default_rng(seed), job.items.height
    left = rng.integers(0, n, int(per_item * n))
    right = (left + rng.integers(1, n, len(left))) % n
    return pl.DataFrame({"left": job.items["id"][left], "right": job.items["id"][right]})


def _answered(job: Job, pairs: pl.DataFrame, seed: int) -> pl.DataFrame:
    """By a simulated judge with fixed opinions, who is right on 80% of random pairs."""
    rows = {name: row for row, name in enumerate(job.items["id"])}
    left, right = (np.array([rows[x] for x in pairs[side]], int) for side in ("left", "right"))
    outcomes = rr.simulate.opinion(jax.random.key(seed), job.truth, left, right, accuracy=0.8)
    return pairs.with_columns(outcome=np.asarray(outcomes))
