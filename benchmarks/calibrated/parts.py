"""Remove the model's parts one at a time, by fixing their parameters where they have no effect."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl

from benchmarks.calibrated import awkward, decisions, real, simulated
from benchmarks.calibrated.scoring import grade, progress
from benchmarks.datasets import NAMES
from rankrefine_jax._data.frames import from_sheet
from rankrefine_jax._data.study import Study
from rankrefine_jax._models.calibrated.model import priors
from rankrefine_jax._models.calibrated.model.priors import Prior
from rankrefine_jax._models.calibrated.model.terms import TERMS
from rankrefine_jax._workflows.calibrated.fit import Fit, fit_study
from rankrefine_jax._workflows.calibrated.solution import solve
from rankrefine_jax._workflows.gathering import study_of
from rankrefine_jax._workflows.options import Options

_NONE = -12.0  # a logarithm or a logit
_UNCERTAINTY = "the parameters' uncertainty"
_TERMS = [name for name in TERMS if name not in ("features", "taste")]  # see the section features
PARTS: dict[str, dict[str, float]] = {f"`{name}`": {name: _NONE} for name in _TERMS} | {
    "the random effects": {"log_group_spread": _NONE},
    "the scores' relevances": {"log_relevance": 0},
    "the prediction's slope": {"prediction_slope": 0},
    "the warp's cosines": {"warp_cosines": 0},
    "the warp's power": {"warp_power": 0},
    "the heavy tails": {"logit_wide": _NONE},
    "`std` in the error": {"std_power": 0},
    "`std` in the perception": {"perceived_std_power": 0},
    "lapses": {"skill": -_NONE, "own_skill": 0},
    "the side bias": {"side_bias": 0, "own_side_bias": 0},
    "the side offset": {"side_offset": 0, "own_side_offset": 0},
    "the band of ties": {"log_tie_width": _NONE},
    "each judge's own habits": {f"own_{name}": 0 for name in priors.HABITS},
    "the pairs' noise": {"log_pair_noise": _NONE},
    "voices": {"log_voice_noise": _NONE},
    _UNCERTAINTY: {},
}
_SIMULATED = ("flip 0.65", "gap 0.80", "opinion 0.80", "flip 0.80, half of the answers left")
_HARD = (
    "5 references, flip 0.65",
    "R² 0.99, queries beyond the references",
    "R² 0.9, 60% at a limit",
)
_DECISIONS = ("descriptor forest, logP compares", "lower 60%")


def run(data: Path, seeds: int) -> pl.DataFrame:
    """The interval score without each part over that with all, and the case that loses most."""
    rows = []
    # A case's fits share their compiled programs, and a process keeps too few for all the cases.
    for suite, case, study, truth in progress(_cases(data, seeds), "Cases"):
        whole = _interval_score(None, study, truth)
        for part in PARTS:
            ratio = _interval_score(part, study, truth) / whole
            rows.append({"part": part, "suite": suite, "case": case, "ratio": ratio})
    cases = pl.DataFrame(rows).group_by("part", "suite", "case", maintain_order=True)
    by_case = cases.agg(pl.col("ratio").log().mean().exp())
    by_suite = by_case.pivot(
        "suite", index="part", values="ratio", aggregate_function=pl.element().log().mean().exp()
    )
    worst = by_case.sort("ratio").group_by("part").last()
    worst = worst.select("part", pl.col("case").alias("most needed by"), there="ratio")
    return by_suite.join(worst, "part", maintain_order="left")


def _cases(data: Path, seeds: int) -> Iterator[tuple[str, str, Study, np.ndarray]]:
    for name, seed in product((*real.SETS, *real.NEW_SETS), range(seeds)):
        yield "real", name, *_study(real.split(real.load(data, name), seed))
    every = simulated.JUDGES | simulated.SCARCE | simulated.HARD
    for case, name in product(_SIMULATED + _HARD, NAMES[::4]):
        split, study = every[case](data, name, 0)
        yield "simulated" if case in _SIMULATED else "hard", case, study, split.truth
    for case, seed in product(_DECISIONS, range(seeds)):
        make, judge = decisions.CASES[case]
        campaign = make(data, seed)
        yield "hard", case, decisions.study_of(campaign, judge), campaign.split.truth
    for case, _, job, _ in awkward.cases(0):
        yield "hard", case, *_study(job)


def _study(job: awkward.Job) -> tuple[Study, np.ndarray]:
    """With the queries' true values, in its order."""
    inputs = from_sheet(job.items, job.options.get("comparisons"), job.options.get("rankings"))
    study = study_of(inputs, Options(score=job.options.get("scores", ())))
    return study, job.truth[inputs.sheet_rows[: study.n_queries]]


def _interval_score(part: str | None, study: Study, truth: np.ndarray) -> float:
    with ExitStack() as patches, warnings.catch_warnings(action="ignore"):
        for name, value in PARTS.get(part, {}).items():
            fixed = Prior(float(value), 0.0)
            tables = TERMS, priors.OF_ITEMS, priors.RELEVANCE, priors.HABITS, priors.OF_JUDGES
            table = next(table for table in tables if name in table)
            entry = TERMS[name]._replace(log_spread=fixed) if table is TERMS else fixed
            patches.enter_context(mock.patch.dict(table, {name: entry}))
        fit = fit_study(study)
    solution = solve(_certain(fit) if part == _UNCERTAINTY else fit, study)
    answer = solution.quantiles(np.array([0.5, 0.05, 0.95]))[: study.n_queries].T
    return grade(answer, truth)["interval score"]


def _certain(fit: Fit) -> Fit:
    model = fit.calibration.model
    directions = model.parameter_root["log_error"].shape[-1]

    def without(effect: object) -> object:
        is_kept = np.arange(effect.root.shape[1])[::-1] >= directions
        return effect._replace(root=effect.root * is_kept)

    model = model._replace(
        parameter_root={name: 0 * x for name, x in model.parameter_root.items()},
        terms={name: without(effect) for name, effect in model.terms.items()},
        random_effects=tuple(map(without, model.random_effects)),
    )
    return replace(fit, calibration=fit.calibration._replace(model=model))
