"""The calibrated method against simulated truths: what it gains, and where it does no harm."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import rankrefine_jax as rr
from rankrefine_jax._data.progress import reporting_to
from rankrefine_jax._models.calibrated import stretches
from tests.world import COLUMNS, World, flip, opinion

pytestmark = pytest.mark.slow

WORLD = World.normal()


@pytest.mark.parametrize(
    ("judge", "most"), [(flip(0.65), 0.75), (flip(0.9), 0.25), (opinion(0.6), 0.72)]
)
def test_gains_with_honest_intervals(judge, most):
    result, said = WORLD.refine(WORLD.ask(judge))
    assert WORLD.beta(result) < most
    assert 0.85 < WORLD.coverage(result) < 0.97
    assert not said


@pytest.mark.parametrize("judge", [flip(0.5), opinion(1e3)])
def test_a_useless_judge_does_no_harm_and_is_named(judge):
    result, said = WORLD.refine(WORLD.ask(judge))
    assert WORLD.beta(result) < 1.03
    assert WORLD.coverage(result) > 0.85
    assert "coin" in said


def test_a_reversed_judge_is_read_in_reverse():
    comparisons = WORLD.ask(flip(0.8))
    straight, _ = WORLD.refine(comparisons)
    result, said = WORLD.refine(comparisons.with_columns(outcome=1 - pl.col("outcome")))
    np.testing.assert_allclose(result["refined"], straight["refined"], atol=0.02)
    assert "reverse" in said


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0.0), (1e3, 1e12)])
def test_unit_and_offset_change_nothing(factor, offset):
    comparisons = WORLD.ask(opinion(0.6))
    moved = WORLD.rescaled(factor, offset)
    # The offset rounds the inputs' last digits away, so the plain world must lack them too.
    plain, _ = moved.rescaled(1, -offset).rescaled(1 / factor, 0).refine(comparisons)
    result, _ = moved.refine(comparisons)
    for column in ("refined", "lower", "upper"):
        distances = ((result[column] - offset) / factor - plain[column]) / plain["refined_std"]
        assert distances.abs().max() < 1e-5


def test_a_table_that_lists_the_winner_first_loses_only_the_side_bias():
    comparisons = WORLD.ask(flip(0.8))
    plain, _ = WORLD.refine(comparisons)
    winner_first = comparisons.select(
        left=pl.when(outcome=1).then("left").otherwise("right"),
        right=pl.when(outcome=1).then("right").otherwise("left"),
        outcome=1,
    )
    result, _ = WORLD.refine(winner_first.reverse(), [table.reverse() for table in WORLD.items])
    distances = (result["refined"].reverse() - plain["refined"]) / plain["refined_std"]
    assert distances.abs().mean() < 0.05


@pytest.mark.parametrize("judge", [flip(0.7), opinion(0.8)])
def test_few_or_no_pairs_do_nearly_as_well(judge):
    comparisons = WORLD.ask(judge)  # The queries' 6,000 come first.
    (full, _), (few, _), (none, said) = (WORLD.refine(comparisons[:n]) for n in (None, 6150, 6000))
    for result in (few, none):
        assert WORLD.beta(result) < WORLD.beta(full) + 0.03
        assert WORLD.coverage(result) > 0.82
    assert "no reference pairs" in said


@pytest.mark.parametrize("dropped", [["std"], ["prediction", "std"]])
def test_the_references_need_no_std_or_predictions(dropped):
    queries, references = WORLD.items
    queries = queries.drop("std") if dropped == ["std"] else queries
    result, _ = WORLD.refine(WORLD.ask(flip(0.7)), (queries, references.drop(dropped)))
    assert WORLD.beta(result) < 0.65
    assert WORLD.coverage(result) > 0.85


def test_an_offset_is_fitted_from_the_comparisons_alone():
    world = replace(WORLD, prediction=WORLD.prediction + 1.5)
    queries, references = world.items
    comparisons = world.ask(flip(0.7)).filter(pl.max_horizontal("left", "right") != world.n)
    result, _ = world.refine(comparisons, (queries, references.select("id", "value")))
    assert result["n_comparisons"][0] == 0
    assert result["refined"][0] == pytest.approx(WORLD.prediction[world.n], abs=0.4)


def test_a_liking_for_the_left_does_not_raise_the_queries():
    def lazy(values, left, right, rng):
        return flip(0.9)(values, left, right, rng) | (rng.random(len(left)) < 0.5)

    asked = WORLD.ask(lazy)
    own = pl.max_horizontal("left", "right") >= WORLD.n
    on_left = asked.select(
        left=pl.when(own).then(pl.max_horizontal("left", "right")).otherwise("left"),
        right=pl.when(own).then(pl.min_horizontal("left", "right")).otherwise("right"),
    )
    result, _ = WORLD.refine(WORLD.answer(lazy, on_left))
    assert abs(np.mean(result["refined"].to_numpy() - WORLD.truth)) < 0.08
    assert WORLD.beta(result) < 0.6


def test_larger_always_on_the_left_is_warned_of():
    world = replace(WORLD, values=np.append(-np.sort(-WORLD.values[:50]), WORLD.truth))
    left, right = np.triu_indices(50, 1)
    _, said = world.refine(pl.DataFrame({"left": left, "right": right, "outcome": 1}))
    assert "always picks that side" in said


def test_repeated_answers_are_one_fact():
    comparisons = WORLD.ask(flip(0.8), k=3, pairs=150)
    (once, _), (tenfold, _) = WORLD.refine(comparisons), WORLD.refine(pl.concat([comparisons] * 10))
    for column in ("refined", "refined_std"):
        np.testing.assert_allclose(tenfold[column], once[column], atol=0.01)


def test_each_judge_gets_their_own_reliability():
    world = World.normal(queries=60)
    judges = {"good": flip(0.9), "coin": flip(0.5), "contrary": flip(0.1)}
    tables = [
        world.ask(judge, k=8, pairs=150, seed=seed).with_columns(judge=pl.lit(name))
        for seed, (name, judge) in enumerate(judges.items())
    ]
    rare = world.ask(flip(0.5), k=1, pairs=0, seed=9)[:3].with_columns(judge=pl.lit("rare"))
    result, said = world.refine(pl.concat([*tables, rare]))
    alone, _ = world.refine(tables[0])
    assert world.beta(result) < world.beta(alone) - 0.05
    assert world.coverage(result) > 0.82
    assert "holds for 'contrary'." in said


def test_a_gap_between_references_leaves_an_exact_regressor_alone():
    values = np.array([0, 1, 2, 3, 4, 100, 50.0])
    world = World(values, values, std=10.0, n=6)
    result, said = world.refine(world.ask(flip(1.0)))
    assert result["refined"][0] == pytest.approx(50, abs=1)
    assert "too little" in said


def test_ten_references_and_a_coin_stay_near_the_regressor():
    world = World.normal(n=10)
    result, said = world.refine(world.ask(flip(0.5)))
    assert world.beta(result) < 1.03
    assert "too little" in said


def test_a_regressor_finer_than_the_references_is_kept():
    world = World.around(WORLD.values, r2=0.999)
    assert world.beta(world.refine(world.ask(flip(0.8)))[0]) < 1.02


def test_queries_beyond_the_references_keep_a_good_regressor_and_are_flagged():
    world = World.around(np.append(WORLD.values[:50], WORLD.truth + 5), r2=0.99)
    result, said = world.refine(world.ask(flip(1.0)))
    assert world.beta(result) < 1.05
    assert "shifted" in said
    assert (
        result.filter(world.truth > WORLD.values[:50].max())["status"] == "above_references"
    ).all()


def test_predictions_on_another_scale_are_named_and_no_comparison_is_blamed():
    predictions, references = WORLD.items
    tables = [predictions, references.select("id", value=pl.col("value") - 20)]
    _, said = WORLD.refine(None, tables)
    assert "no reference has a prediction" in said
    assert "The comparisons" not in said


def shifted(seed):
    values = np.random.default_rng(seed).standard_normal(600)
    values = np.append(values[values < 0.25][:50], values[-200:])
    world = World(values, np.full(250, values[:50].mean()), std=values[:50].std())
    return world, *world.refine(world.ask(flip(0.8)))


def test_a_shifted_pool_is_learned_from_the_comparisons():
    world, result, said = shifted(3)
    assert world.beta(result) < 0.5
    assert world.coverage(result) > 0.8
    assert "shifted" in said


def test_as_many_queries_are_put_beyond_the_references_as_lie_there():
    """One study's difference has a standard deviation of 0.035, so it takes the mean of many."""
    differences = []
    for world, result, _ in map(shifted, range(20)):
        highest = world.values[:50].max()
        beyond = np.mean(result["refined"].to_numpy() > highest)
        differences.append(beyond - np.mean(world.truth > highest))
    assert np.mean(differences) == pytest.approx(0, abs=0.06)


@pytest.mark.parametrize("share", [0.6, 0.9])
def test_labels_at_a_limit_come_back_as_the_limit(share):
    limit = np.quantile(WORLD.values, share)
    world = World.around(np.maximum(WORLD.values, limit), r2=0.9)
    result, _ = world.refine(world.ask(flip(0.8)))
    assert world.beta(result) < 0.7
    assert world.coverage(result) > 0.87
    assert result["lower"].min() == limit


@pytest.mark.parametrize("transform", [np.round, lambda y: np.exp(2 * y)], ids=["graded", "skewed"])
def test_other_kinds_of_label(transform):
    world = World(
        transform(WORLD.values), transform(WORLD.prediction), transform(WORLD.values).std()
    )
    result, _ = world.refine(world.ask(flip(0.8)))
    assert world.beta(result) < 0.7
    assert world.coverage(result) > 0.86


def test_a_judge_who_repeats_the_regressor_adds_no_confidence():
    world = World.normal(r2=0.5)

    def parrot(_, left, right, rng):
        return opinion(0.15)(world.prediction, left, right, rng)

    (result, _), (alone, _) = world.refine(world.ask(parrot)), world.refine(None)
    assert world.beta(result) < 1.03 * world.beta(alone)
    assert result["refined_std"].mean() > 0.9 * alone["refined_std"].mean()


@pytest.mark.parametrize("sign", [1, -1])
def test_scores_stand_in_for_comparisons(sign):
    seen = sign * (WORLD.values + 0.5 * np.random.default_rng(2).standard_normal(250))
    tables = [table.with_columns(dock=seen[table["id"]], other=1, group=0) for table in WORLD.items]
    result, _ = WORLD.refine(None, tables, score=["dock", "other"])
    assert WORLD.beta(result) < 0.65
    assert WORLD.coverage(result) > 0.83


def test_references_chosen_by_their_value_are_noticed_from_a_score_alone():
    is_low = WORLD.values < np.quantile(WORLD.values, 0.25)
    seen = np.random.default_rng(2).normal(WORLD.values, 1.0)
    items = WORLD.sheet(dock=seen, value=np.where(is_low, WORLD.values, np.nan))
    with pytest.warns(rr.DataWarning, match="shifted"):
        rr.fit_table(items, **COLUMNS)


@pytest.mark.filterwarnings("error::rankrefine_jax.DataWarning")
def test_measured_picks_are_no_shift():
    seen = np.random.default_rng(2).normal(WORLD.values, 0.3)
    is_measured = (np.arange(250) < 50) | (seen > np.sort(seen)[-40])
    items = WORLD.sheet(dock=seen, value=np.where(is_measured, WORLD.values, np.nan))
    assert rr.fit_table(items, **COLUMNS).status == rr.Status.OK


@pytest.mark.parametrize("values", [[1.0], [2.0, 2.0, 2.0], [0.0, 1.0]])
def test_degenerate_references_give_a_warned_result(values):
    world = World(np.append(values, [0.5, 3.0]), np.append(values, [0.7, 2.5]), 1.0, len(values))
    queries, references = world.items
    result, said = world.refine(world.ask(flip(1.0)), (queries, references.select("id", "value")))
    np.testing.assert_allclose(result["refined"], result["prediction"], atol=1.0)
    assert "too little" in said


def test_progress_rises_to_its_end_while_the_items_are_solved():
    world, reports = World.normal(queries=1100), []
    with reporting_to(lambda done, total: reports.append(done / total)):
        result, _ = world.refine(world.ask(flip(0.8)))
    solving = reports[reports.index(0) :]  # The tables are read first.
    assert solving == sorted(set(solving))
    assert len(solving) > 5
    assert solving[-1] == 1
    assert (result["lower"] < result["upper"]).all()


def test_the_sweeps_of_a_large_study_report_progress_and_give_the_same_result(monkeypatch):
    answers, reports = WORLD.ask(flip(0.8)), []
    at_once, _ = WORLD.refine(answers)
    monkeypatch.setattr(stretches, "FEWEST_ANSWERS", 1)
    with reporting_to(lambda done, total: reports.append(done / total)):
        result, said = WORLD.refine(answers)
    solving = reports[reports.index(0) :]
    assert solving == sorted(solving)
    assert len({share for share in solving if 0.11 < share < 0.56}) >= 2
    assert not said
    assert ((result["refined"] - at_once["refined"]).abs() < 0.01 * at_once["refined_std"]).all()
