"""The methods under test. Each sees a `Study`, which holds neither the truth nor the judge."""

from collections.abc import Callable
from functools import partial

import numpy as np

import rankrefine_jax as rr
from rankrefine_jax._data.study import Study
from rankrefine_jax._numerics.likelihood import Link
from rankrefine_jax._workflows.batches import Batch, map_batches
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.refining import refine_study

Method = Callable[[Study], dict[str, np.ndarray]]


def table_method(method: str, temperature_from: str | None = None) -> Method:
    """What `refine_table` runs once it has read its tables."""
    return partial(refine_study, options=Options(method=method, temperature_from=temperature_from))


def rank_only(study: Study, link: Link) -> dict[str, np.ndarray]:
    """At temperature 1. An infinite estimate is scored as the outermost reference."""
    values = study.reference_value

    def solve(batch: Batch) -> tuple[np.ndarray]:
        met = values[batch.pad(study.comparisons.reference, 0)]
        outcomes = batch.pad(study.comparisons.outcome, np.nan)
        return (
            np.asarray(rr.baselines.rank_only(met, outcomes, temperature=1.0, link=link).value),
        )

    (estimate,) = map_batches(solve, study.counts)
    refined = np.nan_to_num(estimate, nan=np.nan, posinf=values.max(), neginf=values.min())
    return {"refined": refined}


def plain_clip(study: Study) -> dict[str, np.ndarray]:
    """Projection that believes every answer. Where its bounds cross, it takes their midpoint."""
    answers = study.comparisons
    values, won = study.reference_value[answers.reference], answers.outcome > 0.5
    lower, upper = np.full(study.n_queries, -np.inf), np.full(study.n_queries, np.inf)
    np.maximum.at(lower, answers.query[won], values[won])
    np.minimum.at(upper, answers.query[~won], values[~won])
    refined, crossed = np.clip(study.prediction, lower, upper), lower > upper
    refined[crossed] = (lower[crossed] + upper[crossed]) / 2
    return {"refined": refined}


METHODS: dict[str, Method] = {
    "gated": table_method("gated", "judge"),
    "gated (labels)": table_method("gated", "labels"),
    "temp": table_method("temp", "judge"),
    "temp (labels)": table_method("temp", "labels"),
    "mle": table_method("mle"),
    "map": table_method("map"),
    "rankrefine": table_method("rankrefine"),
    "projection": table_method("projection"),
    "projection (plain)": plain_clip,
    "Bradley-Terry": partial(rank_only, link="logistic"),
    "Thurstone": partial(rank_only, link="probit"),
}
