"""`suggest_table`."""

import numpy as np
import polars as pl
import pytest

import rankrefine_jax as rr
from tests.world import COLUMNS, World, flip

WORLD = World.normal()
QUERY, REFERENCE = pl.max_horizontal("left", "right"), pl.min_horizontal("left", "right")


def unordered(pairs):
    return pairs.select(query=QUERY, reference=REFERENCE)


def of_queries(pairs):
    return unordered(pairs.filter(QUERY >= 50))


@pytest.mark.slow
def test_the_start_calibrates_the_judge_and_surrounds_each_prediction():
    pairs = rr.suggest_table(*WORLD.items, None, per_query=4)
    listed = unordered(pairs)
    assert not listed.is_duplicated().any()
    assert listed["query"][:10].is_between(0, 49).sum() == 5
    assert set(np.bincount(listed.filter(pl.col("query") < 50).to_numpy().ravel())) == {6}
    met = WORLD.values[of_queries(pairs).sort("query")["reference"]].reshape(200, 4)
    assert (
        np.mean(
            (met.min(axis=1) < WORLD.prediction[50:]) & (WORLD.prediction[50:] < met.max(axis=1))
        )
        > 0.9
    )
    assert 0.4 < (pairs["left"] > pairs["right"]).mean() < 0.6


def test_the_seed_decides_the_sides():
    first, again, other = (rr.suggest_table(*WORLD.items, None, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.filter(QUERY >= 50).equals(other.filter(QUERY >= 50))
    assert of_queries(first).equals(of_queries(other))


@pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")
def test_no_pair_comes_twice_even_if_it_went_unanswered():
    first = rr.suggest_table(*WORLD.items, None, per_query=2)
    second = rr.suggest_table(*WORLD.items, first.with_columns(outcome=None), per_query=2)
    assert len(second) == len(first)
    assert not unordered(pl.concat([first, second])).is_duplicated().any()


@pytest.mark.parametrize("budget", [0, 7, 900])
def test_a_budget_is_a_total(budget):
    assert len(rr.suggest_table(*WORLD.items, None, budget=budget)) == budget


@pytest.mark.slow
def test_chosen_comparisons_beat_random_ones():
    asked = WORLD.ask(flip(0.9), k=0)
    calibration = rr.fit_table(pl.concat(WORLD.items, how="diagonal"), asked)
    for turn in range(5):
        pairs = rr.suggest_table(*WORLD.items, asked, calibration=calibration)
        asked = pl.concat([asked, WORLD.answer(flip(0.9), pairs, seed=turn + 1)])
    chosen, random = (WORLD.refine(table)[0] for table in (asked, WORLD.ask(flip(0.9), k=5)))
    assert WORLD.beta(chosen) < WORLD.beta(random) - 0.1


@pytest.mark.parametrize("lower", [False, True])
def test_top_spends_on_the_contenders(lower):
    asked = WORLD.ask(flip(0.9), k=10)
    pairs = rr.suggest_table(*WORLD.items, asked, budget=40, top=10, lower_is_better=lower)
    merit = WORLD.values[unordered(pairs)["query"]] * (-1 if lower else 1)
    assert np.median(merit) > 1


@pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")
def test_the_items_to_measure_open_up_new_groups_or_decide_the_top():
    group = np.arange(250) // 25
    values = WORLD.values + np.random.default_rng(2).standard_normal(10)[group]
    is_measured = (group < 7) & (np.arange(250) % 25 < 7)
    items = WORLD.sheet(series=group, value=np.where(is_measured, values, np.nan))
    fit = rr.fit_table(items, **COLUMNS)
    assert sorted(fit.to_measure(3)["series"]) == [7, 8, 9]
    chances = fit.table(top=10)["prob_top"]
    assert chances[fit.to_measure(5, top=10)["id"]].min() > chances.median()
    assert len(fit.to_measure(1000)) == np.sum(~is_measured)


def test_a_judge_who_is_no_better_than_a_coin_is_asked_no_more():
    with pytest.warns(rr.DataWarning, match="coin"):
        assert rr.suggest_table(*WORLD.items, WORLD.ask(flip(0.5), k=2)).is_empty()


def test_pandas_in_pandas_out():
    frames = [table.with_columns(id=pl.format("00{}", "id")).to_pandas() for table in WORLD.items]
    pairs = rr.suggest_table(*frames, None, budget=6)
    assert list(pairs.columns) == ["left", "right"]
    assert pairs["left"].str.startswith("00").all()


@pytest.mark.parametrize("options", [{"budget": -1}, {"per_query": 1.5}, {"seed": -1}])
def test_options_out_of_range_are_refused(options):
    with pytest.raises(rr.InputError, match=next(iter(options))):
        rr.suggest_table(*WORLD.items, None, **options)
