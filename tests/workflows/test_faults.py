"""Inputs that mislead a careless model."""

import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import polars as pl
import pytest
from numpyro.infer import MCMC, NUTS

import rankrefine_jax as rr
from tests.models.calibrated.test_infer import drawn
from tests.world import COLUMNS, World, flip, opinion

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No query is compared")]

WORLD = World.normal()
CASES = Path(__file__).parent / "cases"


def case(name):
    tables = (
        CASES / name / f"{x}.csv" for x in ("predictions", "references", "comparisons", "truth")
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


def sheet(name, **columns):
    """With the columns of `COLUMNS`, for the shapes of the other tests. Constants say nothing."""
    blank = {"dock": 1.0, "noise": 1.0, "series": 0}
    return pl.read_csv(CASES / f"{name}.csv").with_columns(**blank | columns)


def error(table, truth):
    return np.abs(table["refined"].to_numpy() - truth)[table["value"].is_null().to_numpy()].mean()


def widths(table):
    return (table["upper"] - table["lower"]).to_numpy()


@pytest.mark.parametrize(("name", "typo"), [("items", "CPD-0059"), ("named", "CPD-0237")])
def test_a_potency_in_the_wrong_unit_is_named_and_harmless(name, typo):
    items, control, comparisons, truth = (
        pl.read_csv(CASES / "potency-typo" / f"{x}.csv")
        for x in (name, "control", "comparisons", "truth")
    )
    with pytest.warns(rr.DataWarning, match=f"Doubtful reference '{typo}'"):
        table = rr.fit_table(items, comparisons).table()
    assert table.filter(status="outlying_label")["id"].to_list() == [typo]
    clean, truth = rr.fit_table(control, comparisons).table(), truth["value"].to_numpy()
    assert error(table, truth) < 1.1 * error(clean, truth)


def test_a_blunder_does_not_enter_its_group_s_mean():
    items = WORLD.rescaled(0.6, 3).sheet(series=np.arange(250) % 5)
    typed = items.with_columns(value=pl.col("value") * pl.when(id=7).then(1000).otherwise(1))
    with pytest.warns(rr.DataWarning, match="Doubtful reference '7'"):
        means = rr.fit_table(typed, **COLUMNS).means("series")
    without = items.with_columns(value=pl.when(pl.col("id") != 7).then("value"))
    expected = rr.fit_table(without, **COLUMNS).means("series")
    for column in ("mean", "lower", "upper"):
        np.testing.assert_array_less((means[column] - expected[column]).abs(), expected["std"] / 2)


def test_forty_systems_and_fifty_prompts_all_get_effects():
    rng, (system, prompt) = np.random.default_rng(0), np.divmod(np.arange(2000), 50)
    truth = rng.normal(size=40)[system] + rng.normal(size=50)[prompt] + rng.normal(0, 0.3, 2000)
    values = np.where((system + prompt) % 5 == 0, truth, np.nan)
    values[::7] = truth[::7]  # These link every system with every prompt.
    columns = {"id": range(2000), "value": values, "system": system, "prompt": prompt}
    items = pl.DataFrame(columns, nan_to_null=True)
    misses = rr.fit_table(items, groups=["system", "prompt"]).table()["refined"].to_numpy() - truth
    # With 12 labels or more, a level's mean miss has a standard error of about 0.1.
    for level in (system, prompt):
        assert np.abs(np.bincount(level, misses) / np.bincount(level)).max() < 0.4


def test_too_many_levels_are_refused():
    rows = np.arange(2100)
    items = pl.DataFrame({"id": rows, "value": np.sin(rows), "system": rows, "prompt": rows})
    with pytest.raises(rr.InputError, match=r"2,100 groups have references.* is 2,048"):
        rr.fit_table(items, groups=["system", "prompt"])


@pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")
def test_large_group_effects_are_kept():
    """Against the best estimate, which knows the scores' weights and both variances."""
    found, best = [], []
    for rng in map(np.random.default_rng, range(20)):
        series, own = rng.integers(0, 24, 250), rng.normal(size=250)
        truth, scores = own + rng.normal(0, 1.6, 24)[series], rng.normal(own, 0.7, (2, 250))
        items = World(truth, truth, 1.0, 40).sheet(dock=scores[0], noise=scores[1], series=series)
        found.append(error(rr.fit_table(items.drop("prediction"), **COLUMNS).table(), truth))
        var = 1 / (1 + 2 / 0.7**2)
        guess = var * scores.sum(axis=0) / 0.7**2
        sums, counts = (np.bincount(series[:40], x, 24) for x in ((truth - guess)[:40], None))
        guess += (sums / (counts + var / 1.6**2))[series]
        best.append(np.abs(guess - truth)[40:].mean())
    assert np.mean(found) < 1.15 * np.mean(best)


@pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")
def test_labels_that_are_all_a_pass_leave_room_for_fails():
    fit = rr.fit_table(sheet("all-pass/items"), **COLUMNS)
    table, (mean,) = fit.table(), fit.means("series").rows(named=True)
    assert "outlying_label" not in table["status"]
    assert (table.filter(prediction=0)["upper"] == 1).all()
    truth = pl.read_csv(CASES / "all-pass" / "truth.csv")["value"].mean()
    assert mean["lower"] <= truth <= mean["upper"]
    # A rate of 0.9 would give 60 passes in a row once in 500 times.
    assert mean["lower"] > 0.9


@pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")
def test_a_system_that_the_grader_often_fails_is_in_doubt_though_every_label_is_a_pass():
    system = np.arange(250) % 5
    passes = 1.0 * ((system > 0) | (np.arange(250) < 175))  # System 0 passes 70%.
    items = World(passes, passes, 1.0, 20).sheet(series=system)
    means = rr.fit_table(items, **COLUMNS).means("series")
    assert widths(means)[0] > 0.1
    assert means["lower"][0] < means["lower"][1:].min()


@pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")
def test_a_hundred_scores_of_noise_leave_one_strong_score():
    among, alone = [], []
    for world in map(World.normal, range(8)):
        rng = np.random.default_rng([len(alone), 1])
        noise = {f"noise {i}": rng.normal(size=250) for i in range(100)}
        items = world.sheet(dock=rng.normal(world.values, 0.7), **noise).drop("prediction")
        among.append(error(rr.fit_table(items, scores=["dock", *noise]).table(), world.values))
        alone.append(error(rr.fit_table(items, **COLUMNS).table(), world.values))
    assert np.mean(among) < 1.1 * np.mean(alone)


def test_a_regressor_that_extrapolates_is_doubted():
    prediction = np.where(np.arange(250) == 100, 10, WORLD.prediction)
    with pytest.warns(rr.DataWarning, match="The prediction is far from the usual.* at 10"):
        table = rr.fit_table(WORLD.sheet(prediction=prediction), **COLUMNS).table()
    assert table.filter(status="extrapolated")["id"].to_list() == [100]
    assert widths(table)[100] > 2 * np.median(widths(table)[50:])


@pytest.mark.parametrize(("name", "score", "code"), [("items", "llm", -1), ("dock", "dock", 1e10)])
def test_a_code_for_a_failed_score_is_doubted(name, score, code):
    items = sheet(f"failed-score-code/{name}", dock=pl.col(score))
    with pytest.warns(rr.DataWarning, match="The score 'dock' is far from the usual"):
        table = rr.fit_table(items, **COLUMNS).table()
    failed, others = table.filter(dock=code), table.filter(status="ok")
    assert failed["status"].unique().to_list() == ["extrapolated"]
    assert widths(failed).min() > 1.2 * np.median(widths(others))


def test_the_twin_agrees_with_infer_on_a_later_batch():
    """Its own five references could not teach the twin the coefficients again."""
    calibration = rr.infer(**drawn(0)[1]).calibration
    batch = drawn(1, n=60, references=5, answers=240)[1] | {"calibration": calibration}
    kernel = NUTS(rr.mcmc.study_model, max_tree_depth=5)
    sampler = MCMC(kernel, num_warmup=300, num_samples=4000, progress_bar=False)
    with jax.numpy_rank_promotion("allow"):
        sampler.run(jax.random.key(0), **batch)
    draws, posterior = sampler.get_samples()["y"][:, 5:], rr.infer(**batch).posterior
    distances = (draws.mean(axis=0) - posterior.mean[5:]) / posterior.std[5:]
    assert np.abs(distances).max() < 0.2
    np.testing.assert_allclose(draws.std(axis=0), posterior.std[5:], rtol=0.15)


@pytest.fixture(scope="module")
def scored():
    dock = np.exp(np.random.default_rng(2).normal(WORLD.values, 0.5))
    items = WORLD.sheet(dock=dock, series=np.arange(250) % 5)
    return items, rr.fit_table(items, **COLUMNS)


def test_a_file_of_version_3_comes_back_as_it_was(scored, tmp_path):
    (items, fit), first, second = scored, tmp_path / "first.json", tmp_path / "second.json"
    fit.save(first)
    rr.TableCalibration.load(first).save(second)
    assert json.loads(first.read_text())["version"] == 3
    assert second.read_text() == first.read_text()
    assert rr.fit_table(items, calibration=second).table().equals(fit.table())


def test_a_file_may_lack_a_term_but_not_have_an_unknown_one(scored, tmp_path):
    (items, fit), path = scored, tmp_path / "fit.json"
    fit.save(path)
    content = json.loads(path.read_text())
    model = content["model"]

    def refined():
        path.write_text(json.dumps(content))
        return rr.fit_table(items, calibration=path).table()["refined", "lower"].to_numpy()

    for array in model["terms"]["curves"].values():
        array["values"] = [0] * len(array["values"])
    silenced = refined()
    assert np.abs(silenced[:, 0] - fit.table()["refined"].to_numpy()).max() > 0.01
    curves = model["terms"].pop("curves")
    del model["parameters"]["log_curves_spread"], model["parameter_root"]["log_curves_spread"]
    np.testing.assert_allclose(refined(), silenced, atol=1e-3)
    model["terms"]["later"] = curves
    with pytest.raises(rr.InputError, match="the term 'later'"):
        refined()


def widening(references):
    """Of the intervals and of the draws, over those of a fit that is sure of its parameters."""
    items = World.normal(n=references, queries=100).sheet()
    fit = rr.fit_table(items, **COLUMNS)
    calibration = fit._fit.calibration
    model, directions = calibration.model, len(calibration.model.parameter_root["log_error"])

    def held(effect):
        return effect._replace(root=np.pad(effect.root[:, :-directions], [(0, 0), (0, directions)]))

    model = model._replace(
        parameter_root=jax.tree.map(np.zeros_like, model.parameter_root),
        terms={name: held(effect) for name, effect in model.terms.items()},
        random_effects=tuple(map(held, model.random_effects)),
    )
    given = replace(fit._fit, calibration=calibration._replace(model=model))
    sizes = [
        (widths(x.table())[references:].mean(), x.draws(2000)[:, references:].std(axis=0).mean())
        for x in (fit, rr.fit_table(items, calibration=given))
    ]
    return np.divide(*sizes)


@pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")
def test_intervals_and_draws_carry_the_uncertainty_of_the_parameters():
    few, many = widening(5), widening(120)
    assert (few > 1.1).all()
    assert ((many > 1) & (many - 1 < (few - 1) / 2)).all()
