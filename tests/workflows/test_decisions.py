"""The decision: one list to make, a leaderboard, and a verdict that is true."""

import logging
import re
import warnings

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import rankdata
from typer.testing import CliRunner

import rankrefine_jax as rr
from rankrefine_jax._cli import app
from rankrefine_jax._workflows.calibrated.means import variances_of_means
from tests.world import COLUMNS, World, flip

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")]

RNG = np.random.default_rng(0)
SERIES = np.arange(250) % 5
DOCK, ERROR, NOISE, TOXIC = RNG.standard_normal((4, 250))
WORLD = World(DOCK + 0.7 * ERROR + np.array([0, 0.1, 1, -1, 2])[SERIES], 0.5 * DOCK, 1.0)
ITEMS = WORLD.sheet(dock=-DOCK, noise=NOISE, series=SERIES, safe=np.where(TOXIC > 0, 0.05, 0.95))


def fitted(items=ITEMS, comparisons=None, **options):
    """The fit, and the text of its warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = rr.fit_table(items, comparisons, **(options or COLUMNS))
    return fit, " ".join(str(warning.message) for warning in caught)


@pytest.fixture(scope="module")
def fit():
    return fitted()[0]


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_the_picks_are_the_best_rows_of_the_table(fit, lower_is_better):
    best = fit.table()[50:].sort("refined", descending=not lower_is_better)
    assert_frame_equal(fit.pick(20, lower_is_better=lower_is_better), best[:20])
    assert (fit.pick(0).height, fit.pick(999).height) == (0, 200)


def test_a_second_property_is_weighed(fit):
    plain, weighed = fit.pick(20), fit.pick(20, acceptable="safe")
    bar = np.sort(WORLD.truth[TOXIC[50:] < 0])[-20]
    hits = [np.sum(((WORLD.values >= bar) & (TOXIC < 0))[x["id"]]) for x in (plain, weighed)]
    assert hits[1] > hits[0]

    alike = fitted(ITEMS.with_columns(safe=0.7, none=0.0), calibration=fit)[0]
    assert alike.pick(20, acceptable="safe")["id"].equals(plain["id"])
    assert alike.pick(20, acceptable="none").is_empty()
    with pytest.raises(rr.InputError, match=r"'noise' has .* probability"):
        fit.pick(20, acceptable="noise")


def test_two_fits_draw_independently_and_each_repeatably(fit):
    other = fitted(World(TOXIC, 0 * TOXIC, 1.0).sheet())[0]
    first, second = (x.draws(500)[:, 50:] for x in (fit, other))
    np.testing.assert_array_equal(first, fitted()[0].draws(500)[:, 50:])
    products = [(x - x.mean(axis=0)) / x.std(axis=0) for x in (first, second)]
    assert abs(np.mean(np.multiply(*products))) < 0.03


def test_the_leaderboard_and_the_differences_are_those_of_the_draws(fit):
    drawn = fit.draws(4000)
    means = np.array([drawn[:, group == SERIES].mean(axis=1) for group in range(5)])
    board, ranks = fit.leaderboard("series"), rankdata(-means, axis=0)
    assert board["mean"].is_sorted(descending=True)
    np.testing.assert_allclose(board["prob_best"], (ranks == 1).mean(1)[board["series"]], atol=0.04)
    for group, low, high in board["series", "rank_lower", "rank_upper"].rows():
        assert np.mean((low <= ranks[group]) & (ranks[group] <= high)) > 0.88
    assert board["rank_upper"][0] <= 2 < board["rank_lower"][-1]
    turned = fit.leaderboard("series", lower_is_better=True)
    assert turned["series"].equals(board["series"].reverse())

    pairs = fit.differences("series")
    assert len({frozenset(x) for x in pairs["left", "right"].rows()}) == pairs.height == 10
    gaps = means[pairs["left"]] - means[pairs["right"]]
    ends = np.quantile(gaps, [0.05, 0.95], axis=1).T
    np.testing.assert_allclose(pairs["lower", "upper"], ends, atol=0.05)
    np.testing.assert_allclose(pairs["prob_greater"], (gaps > 0).mean(axis=1), atol=0.04)
    analytic = variances_of_means(fit._solution, "series")
    np.testing.assert_allclose(analytic, means.var(axis=1), rtol=0.25)


def test_groups_keep_their_type_in_pandas(fit):
    again = fitted(ITEMS.to_pandas(), calibration=fit)[0]
    assert (
        again.differences("series")["left"].tolist() == fit.differences("series")["left"].to_list()
    )
    assert again.pick(3)["id"].tolist() == fit.pick(3)["id"].to_list()


def test_labels_for_the_means_go_where_the_means_are_least_sure():
    is_bare = (pl.col("series") == 4) & (pl.col("id") > 5)
    fit = fitted(ITEMS.with_columns(value=pl.when(~is_bare).then("value")))[0]
    assert fit.to_measure(3, by="series")["series"].to_list() == [4] * 3
    assert fit.to_measure(50, by="series")["series"].n_unique() == 5
    with pytest.raises(rr.InputError, match="not for both"):
        fit.to_measure(3, by="series", top=5)


def test_the_forecast_for_means_is_how_far_they_narrow(fit, tmp_path):
    (forecast,) = fit.report.forecasts_of_means["series"]
    more = World(WORLD.values, WORLD.prediction, 1.0, 100).sheet(dock=-DOCK, series=SERIES)
    before, after = (x.means("series")["std"].mean() for x in (fit, fitted(more)[0]))
    assert 0.5 < forecast.gain / (1 - after / before) < 2
    assert "for the means by 'series'" in str(fit.report)
    fit.save(tmp_path / "fit.json")
    assert rr.TableCalibration.load(tmp_path / "fit.json").report == fit.report


def test_labels_of_0_and_1_give_probabilities():
    passes = 1.0 * (WORLD.values > 0.5)
    items = World(passes, np.full(250, np.nan), 1.0).sheet(dock=-DOCK, series=SERIES)
    table = fitted(items)[0].table(threshold=0.5)
    assert table["refined"][:50].to_list() == passes[:50].tolist()
    chances = table["refined"][50:].to_numpy()
    np.testing.assert_allclose(chances, table["prob_above"][50:])
    assert np.mean((chances > 0.05) & (chances < 0.95)) > 0.3
    assert np.mean((chances - passes[50:]) ** 2) < 0.7 * passes.var()
    assert table["refined"].is_between(table["lower"], table["upper"]).all()


def test_each_source_gets_its_own_credit():
    world = World(WORLD.values, NOISE, 1.0)
    fit, said = fitted(world.sheet(dock=-DOCK, series=SERIES), world.ask(flip(0.5), 6, 300))
    assert "coin" in said
    assert fit.report.verdict.startswith("The scores help")
    assert "The comparisons add nothing" in fit.report.verdict


def test_a_judge_is_not_called_a_coin_for_want_of_pairs_of_references():
    """Nearly all the answers are about queries, and show which series the judge prefers."""
    left, right = np.random.default_rng(1).integers(50, 250, (2, 1500))
    pairs = pl.DataFrame({"left": left, "right": right}).filter(left != right)
    assert "coin" not in fitted(ITEMS.drop("prediction"), WORLD.answer(flip(0.8), pairs))[1]


def test_no_message_names_evidence_that_the_study_lacks(caplog, tmp_path):
    highest = pl.col("dock").rank() > 242  # few references, and all at one end
    items = ITEMS.drop("prediction").with_columns(value=pl.when(highest).then(WORLD.values))
    for sheet in (items, ITEMS.drop("prediction")):
        with caplog.at_level(logging.INFO, "rankrefine_jax"):
            fit, said = fitted(sheet)
            fit.table()
        text = f"{said} {caplog.text} {fit.report}"
        assert not re.search("judge|compar|regressor|prediction", text, re.IGNORECASE), text


def test_ten_answers_against_one_reference_are_no_sweep():
    middle = np.argsort(WORLD.values[:50])[20:30]
    sweeps = pl.DataFrame(
        {"left": [50] * 10 + [51] * 10, "right": [middle[0]] * 10 + [*middle], "outcome": 1.0}
    )
    answers = WORLD.ask(flip(0.9), 6, 300).filter(
        ~pl.any_horizontal(pl.col("left", "right").is_in([50, 51]))
    )
    table = fitted(ITEMS, pl.concat([answers, sweeps]))[0].table()
    assert table["status"][50] != table["status"][51] == "above_references"


@pytest.fixture(scope="module")
def saved():
    world = World.normal(1)
    dock = np.random.default_rng(1).normal(world.values)
    return fitted(world.sheet(dock=dock), world.ask(flip(0.9), 6, 300))[0]


def later(saved, accuracy=0.9, factor=1.0, known=50):
    world = World.normal(2)
    dock = factor * np.random.default_rng(2).normal(world.values)
    items = world.sheet(dock=dock).with_columns(value=pl.when(pl.col("id") < known).then("value"))
    fit, said = fitted(items, world.ask(flip(accuracy), 6, 300), calibration=saved)
    return fit, said, np.abs(fit.table()["refined"][50:].to_numpy() - world.truth).mean()


@pytest.mark.parametrize("accuracy", [0.9, 0.1])
def test_the_report_tests_the_saved_fit_that_made_the_table(saved, accuracy):
    fit, said, error = later(saved, accuracy)
    assert fit.report.held_out["both"].error == pytest.approx(error, rel=0.35)
    assert ("contradicts" in said) == ("contradicts" in fit.report.verdict) == (accuracy < 0.5)
    assert (fit.status == rr.Status.OK) == fit.report.helps == (accuracy > 0.5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"accuracy": 0.1, "known": 0}, "The answers of the judges"),
        ({"accuracy": 0.5}, "The answers of the judges"),
        ({"factor": 4.184, "known": 0}, "The score 'dock' runs"),
        ({"factor": 0.01}, "The score 'dock' runs"),
    ],
)
def test_a_batch_that_contradicts_its_saved_fit_says_so(saved, change, cause):
    fit, said, _ = later(saved, **change)
    assert cause in said
    assert cause in fit.report.verdict
    assert fit.status == rr.Status.CONTRADICTED_FIT
    assert "ok" not in fit.table()["status"]


def test_a_batch_of_the_best_contradicts_nothing(saved):
    world = World.normal(2)
    items = world.sheet(dock=np.random.default_rng(2).normal(world.values)).drop("value")
    assert fitted(items.top_k(25, by="dock"), calibration=saved)[0].status == rr.Status.OK


def test_labels_in_another_unit_contradict_a_saved_fit(saved):
    items = World.normal(2).sheet().with_columns(pl.col("value") + 5)
    assert "intervals hold only" in fitted(items, calibration=saved)[1]


def test_the_command_gives_the_same_decisions(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ITEMS.write_csv("items.csv")
    fit.save("fit.json")

    def run(line):
        command, *flags = line.split()
        return CliRunner().invoke(
            app, [command, "--items=items.csv", "--calibration=fit.json", *flags]
        )

    def column(line, name):
        return pl.read_csv(run(line).stdout_bytes)[name].to_list()

    picks = fit.pick(7, lower_is_better=True, acceptable="safe", diverse=True)["id"].to_list()
    assert column("refine --pick 7 --lower-is-better --acceptable safe --diverse", "id") == picks
    board = fit.leaderboard("series", lower_is_better=True)["series"].to_list()
    assert column("refine --leaderboard series --lower-is-better", "series") == board
    assert len(column("suggest --measure 4 --means-by series", "id")) == 4
    assert "Choose one" in run("refine --pick 7 --leaderboard series").stderr
    assert "apply to --pick" in run("refine --diverse").stderr
