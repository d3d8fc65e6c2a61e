"""What the report says from 40 references and half of the answers, beside what then happens."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.calibrated import real
from benchmarks.calibrated.scoring import progress
from rankrefine_jax._data.frames import from_sheet
from rankrefine_jax._workflows.calibrated import forecast, held_out
from rankrefine_jax._workflows.calibrated.trials import Trial
from rankrefine_jax._workflows.gathering import study_of
from rankrefine_jax._workflows.options import Options

SETS = ("freesolv", "hanna_scores", "reading_level", "arts_llm", "simulated, flip 0.80")
_REFERENCES = 40
_LEVELS = np.array([0.5, 0.05, 0.95])


def run(data: Path, seeds: int) -> pl.DataFrame:
    grid = progress(product(SETS, range(seeds)), "The report")
    rows = [{"set": name, **dict(_measure(_load(data, name, seed), seed))} for name, seed in grid]
    return pl.DataFrame(rows, infer_schema_length=None).group_by("set", maintain_order=True).mean()


def _load(data: Path, name: str, seed: int) -> real.Judged:
    if name in real.SETS:
        return real.load(data, name)
    rng = np.random.default_rng(seed)
    prediction = rng.normal(0, 0.6, 250)
    y, (left, right) = rng.normal(prediction, 0.8), rng.integers(0, 250, (2, 5000))
    outcome = (y[left] > y[right]) == (rng.random(len(left)) < 0.8)
    answers = pl.DataFrame({"left": left, "right": right, "outcome": outcome}).filter(left != right)
    items = pl.DataFrame({"y": y, "prediction": prediction}).with_row_index("id")
    return real.Judged(items, answers, None)


def _measure(judged: real.Judged, seed: int) -> Iterator[tuple[str, float]]:
    """All errors are of the items that stay unmeasured when the labels are doubled."""
    rng, size = np.random.default_rng(seed), judged.items.height
    turn, truth = rng.permutation(size), judged.items["y"].to_numpy()
    half = (
        None if judged.comparisons is None else judged.comparisons.sample(fraction=0.5, seed=seed)
    )

    def trial(labels: int, answers: pl.DataFrame | None) -> tuple[Trial, float]:
        items = judged.items.with_columns(value=pl.when(pl.Series(turn < labels)).then("y"))
        inputs = from_sheet(items.drop("y"), answers, None)
        found = Trial.of(study_of(inputs, Options(score=judged.scores)))
        errors = np.abs(found.solution.quantiles(_LEVELS[:1])[:, 0] - truth[inputs.sheet_rows])
        return found, errors[turn[inputs.sheet_rows] >= 2 * _REFERENCES].mean()

    now, error = trial(_REFERENCES, half)
    values = now.study.reference_value
    median, lower, upper = now.left_out(_LEVELS, held_out.as_queries_hear(now.study)).T
    yield "error said, over true", np.abs(median - values).mean() / error
    yield "coverage said", np.mean((lower <= values) & (values <= upper))
    yield "labels, forecast", forecast.gain_from_labels(now)[None]
    yield "labels, found", 1 - trial(2 * _REFERENCES, half)[1] / error
    if half is not None:
        yield "comparisons, forecast", forecast.gain_from_comparisons(now)[None]
        yield "comparisons, found", 1 - trial(_REFERENCES, judged.comparisons)[1] / error
