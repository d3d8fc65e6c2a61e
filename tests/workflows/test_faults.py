"""Inputs that mislead a careless model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rankrefine_jax as rr
from tests.world import World, flip, opinion

WORLD = World.normal()


def case(name):
    tables = (
        Path(__file__).parent / "cases" / name / f"{x}.csv"
        for x in ("predictions", "references", "comparisons", "truth")
    )
    *inputs, truth = map(pl.read_csv, tables)
    truth.columns = ["id", "value"]
    # The first queries alone, which fit the shapes of the other tests.
    inputs[0], dropped = inputs[0][:190], inputs[0]["id"][190:].to_list()
    inputs[2] = inputs[2].filter(~pl.col("left").is_in(dropped), ~pl.col("right").is_in(dropped))
    return rr.refine_table(*inputs).join(truth, "id").join(inputs[0].drop("prediction"), "id")


@pytest.mark.parametrize("judge", [flip(0.8), opinion(0.6)])
@pytest.mark.parametrize("row", [0, 3])
def test_a_reference_typed_a_thousand_times_too_large_is_named_and_harmless(judge, row):
    comparisons, values = WORLD.ask(judge), WORLD.values.copy()
    values[row] *= 1000
    (clean, _), (result, said) = (
        WORLD.refine(comparisons),
        replace(WORLD, values=values).refine(comparisons),
    )
    assert f"Doubtful reference '{row}'" in said
    assert WORLD.beta(result) < WORLD.beta(clean) + 0.03
    assert result["refined_std"].mean() < 1.1 * clean["refined_std"].mean()


@pytest.mark.parametrize("n", [1, 2, 3, 5])
def test_a_few_references_do_no_harm(n):
    worlds = [World.normal(seed, n=n, queries=100) for seed in range(10)]
    results = [world.refine(world.ask(flip(0.65)))[0] for world in worlds]
    assert np.mean([x.beta(result) for x, result in zip(worlds, results, strict=True)]) < 1.03


def test_references_that_are_all_equal_leave_real_intervals():
    world = replace(WORLD, values=np.append(np.zeros(50), WORLD.truth))
    result, said = world.refine(world.ask(flip(0.8)))
    assert (result["upper"] - result["lower"]).min() > 0.3
    assert "too little" in said


@pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")
def test_a_std_of_zero_is_only_a_hint():
    result = case("zero-std")
    assert result.select(pl.col("value").is_between("lower", "upper").mean()).item() > 0.8
    certain = result.filter(std=0)
    assert (certain["upper"] - certain["lower"]).min() > 0.1 * result["value"].std()
    assert (certain["refined"] != certain["prediction"]).all()


def test_positive_labels_get_positive_results():
    result = case("negative-ic50")
    assert result["lower"].min() > 0
    before, after = (
        (result[name] / result["value"]).log().abs().mean() for name in ("prediction", "refined")
    )
    assert after < 0.8 * before
