"""Reports, saved calibrations, and the commands that make and use them."""

import io
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import rankrefine_jax as rr
from rankrefine_jax._cli import app
from rankrefine_jax._data.frames import from_frames
from rankrefine_jax._workflows.calibrated.trials import Trial
from tests.world import COLUMNS, World, flip, opinion

pytestmark = pytest.mark.slow

WORLD = World.normal()
COMPARISONS = WORLD.ask(flip(0.8))
SAMPLES = Path(__file__).parents[1] / "release" / "calibrations"


@pytest.fixture(scope="module")
def calibration():
    return rr.calibrate_table(*WORLD.items, COMPARISONS)


def test_the_report_foretells_the_queries(calibration):
    report, (result, _) = calibration.report, WORLD.refine(COMPARISONS)
    low, high = report.accuracy_interval
    assert low < 0.8 < high < low + 0.07
    assert list(report.held_out) == ["regressor", "recalibrated", "judge", "both"]
    errors = np.abs(WORLD.values - WORLD.prediction)
    assert report.held_out["regressor"].error == pytest.approx(errors[:50].mean())
    promised = report.held_out["both"].error / report.held_out["regressor"].error
    assert promised == pytest.approx(WORLD.beta(result), abs=0.15)
    assert report.helps
    (judge,) = report.sources
    assert (judge.kind, judge.count, judge.agreement) == (
        "judge",
        7225,
        pytest.approx(report.accuracy),
    )
    assert judge.adds == pytest.approx(report.gain, abs=0.1)
    assert str(report).endswith(report.verdict)


def test_the_forecast_of_more_comparisons_comes_true():
    report = rr.calibrate_table(*WORLD.items, WORLD.ask(flip(0.8), k=15, pairs=600)).report
    labels, comparisons = report.forecasts
    assert (labels[:2], comparisons[:2]) == (("labels", 50), ("comparisons", 3600))
    half, whole = (WORLD.refine(x)[0] for x in (WORLD.ask(flip(0.8), 15, 600), COMPARISONS))
    assert comparisons.gain == pytest.approx(1 - WORLD.beta(whole) / WORLD.beta(half), abs=0.12)
    assert 0 < labels.gain < comparisons.gain


def test_a_reference_left_out_is_where_a_fit_without_it_puts_it():
    trial, levels = Trial.of(from_frames(*WORLD.items, COMPARISONS).whole_study), np.array([0.5])
    found = trial.left_out(levels, np.ones((2, len(COMPARISONS)), bool))
    for row in (0, 25):
        refitted = trial.without(values=200 + row).solution
        assert found[row] == pytest.approx(
            refitted.quantiles(levels)[200 + row], abs=0.5 * refitted.std[200 + row]
        )


def test_each_score_has_a_row_and_none_is_called_reversed():
    rng = np.random.default_rng(3)
    scores = {"dock": rng.normal(-WORLD.values, 0.4), "noise": rng.normal(size=250)}
    report = rr.fit_table(WORLD.sheet(**scores), **COLUMNS).report
    dock, noise = report.sources
    assert dock[:3] == ("score", "dock", 250)
    assert dock.agreement < -0.8
    assert dock.adds > 0.3 > 0.1 > abs(noise.adds)
    assert report.gain_interval[0] < report.gain < report.gain_interval[1]
    assert "reversed" not in str(report)
    assert "score 'dock'" in str(report)


def test_the_report_sees_through_firm_but_idle_opinions():
    with pytest.warns(rr.DataWarning, match="coin"):
        report = rr.calibrate_table(*WORLD.items, WORLD.ask(opinion(1e3))).report
    low, high = report.accuracy_interval
    assert low < 0.5 < high
    assert high - low > 0.12  # 1,225 independent answers would give 0.056
    assert report.helps is False


@pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")
def test_whole_groups_are_held_out():
    group = np.arange(250) // 10
    values = WORLD.values + 1.5 * np.random.default_rng(4).standard_normal(25)[group]
    world = World(values, WORLD.prediction, WORLD.std)
    by_item, by_group = (
        rr.fit_table(world.sheet(series=series), **COLUMNS).report for series in (group % 5, group)
    )
    assert not by_item.by_group
    assert by_group.by_group
    assert by_group.held_out["recalibrated"].error > by_item.held_out["recalibrated"].error


def test_a_saved_calibration_gives_the_same_results(calibration, tmp_path):
    calibration.save(tmp_path / "fit.json")
    loaded = rr.TableCalibration.load(tmp_path / "fit.json")
    assert loaded.report == calibration.report
    fresh, _ = WORLD.refine(COMPARISONS)
    for given in (calibration, loaded, tmp_path / "fit.json"):
        assert WORLD.refine(COMPARISONS, calibration=given)[0].equals(fresh)


def test_the_model_serves_the_array_functions(calibration):
    table, _ = WORLD.refine(None, calibration=calibration)
    arrays = rr.posterior(
        calibration.model, WORLD.prediction[50:], [], np.zeros((200, 0)), std=WORLD.std
    )
    np.testing.assert_allclose(arrays.median, table["refined"], atol=0.01)


def test_version_1_opens_and_means_what_it_meant():
    loaded = rr.TableCalibration.load(SAMPLES / "calibration-v1.json")
    expected = pl.read_csv(SAMPLES / "calibration-v1.csv")
    result, _ = WORLD.refine(pl.read_csv(SAMPLES / "comparisons.csv"), calibration=loaded)
    for column in ("refined", "lower", "upper"):
        difference = (result[column][: len(expected)] - expected[column]).abs()
        assert (difference < 0.02 * expected["refined_std"]).all()
    assert loaded.report.helps


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content.update(version=4), "version 4.*Upgrade"),
        (lambda content: content.pop("format"), "not a calibration"),
        (lambda content: content["model"].pop("opinion"), "lacks the entry 'opinion'"),
        (lambda content: content["model"]["scale"]["label"].pop(), "wrong length"),
        (lambda content: content["model"]["opinion"].update(std=None), "missing or out of range"),
    ],
)
def test_a_damaged_file_is_refused(damage, message, tmp_path):
    content = json.loads((SAMPLES / "calibration-v1.json").read_text())
    damage(content)
    (tmp_path / "fit.json").write_text(json.dumps(content))
    with pytest.raises(rr.InputError, match=message):
        rr.TableCalibration.load(tmp_path / "fit.json")


def test_an_unknown_judge_is_warned_of(calibration):
    _, said = WORLD.refine(COMPARISONS.with_columns(judge=pl.lit("new")), calibration=calibration)
    assert "does not know 'new'" in said


def test_the_commands_calibrate_suggest_refine_and_check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in zip("pr", WORLD.items, strict=True):
        table.with_columns(text=pl.format("=item {}", "id")).write_csv(f"{name}.csv")
    COMPARISONS.write_csv("c.csv")

    def run(command, *options, code=0):
        files = ["--predictions", "p.csv", "--references", "r.csv", "--comparisons", "c.csv"]
        outcome = CliRunner().invoke(app, [command, *files, *options])
        assert outcome.exit_code == code, outcome.stderr
        return outcome

    assert "The comparisons help" in run("calibrate", "--output", "fit.json").stderr
    run("suggest", "--budget", "9", "--description", "text", "--output", "sheet.csv")
    sheet = pl.read_csv("sheet.csv")
    assert sheet["left_description"].equals(
        sheet.select(pl.format("'=item {}", "left")).to_series()
    )
    sheet.with_columns(outcome=pl.Series(["left"] * 4 + [None] * 5)).write_csv("sheet.csv")

    refined = run("refine", "--comparisons", "sheet.csv", "--calibration", "fit.json", "--top", "5")
    result = pl.read_csv(io.StringIO(refined.stdout))
    answered = sheet[:4]["left", "right"].to_numpy()
    assert result["n_comparisons"].sum() == 6000 + np.sum(answered >= 50)
    assert result["prob_top"].sum() == pytest.approx(5, abs=0.1)
    assert "5 comparisons with no answer" in refined.stderr
    assert "Checked 6 of 200 queries: 6 agree" in run("check", "--sample", "6").stderr
    listed = pl.read_csv(io.StringIO(run("suggest", "--measure", "4").stdout))
    assert listed["id"].is_between(50, 249).to_list() == [True] * 4
    assert "one of the inputs" in run("calibrate", "--output", "c.csv", code=1).stderr
