"""References whose labels are noisy, repeated or wrong, and batches that have none."""

import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import rankrefine_jax as rr
from rankrefine_jax._cli import app
from tests.world import COLUMNS, World, gap

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No query is compared")]

SAMPLES = Path(__file__).parents[1] / "release" / "calibrations"
WORLD = World.normal(n=60, queries=140, r2=0.7)
RNG = np.random.default_rng(2)
ITEMS = WORLD.sheet(dock=RNG.normal(WORLD.values, 2), series=np.arange(200) % 5)
UNMEASURED = ITEMS.drop("value")
LEFT, RIGHT = RNG.permuted(np.tile(np.arange(200), (2, 8)), axis=1)
PAIRS = pl.DataFrame({"left": LEFT, "right": RIGHT}).filter(LEFT != RIGHT)
COMPARISONS = WORLD.answer(gap(0.5), PAIRS)
TWICE = np.arange(60).repeat(2)
REPEATS = pl.DataFrame({"id": TWICE, "value": RNG.normal(WORLD.values[TWICE], 0.8)})


def run(*words):
    outcome = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.stderr
    return pl.read_csv(io.StringIO(outcome.stdout))


@pytest.fixture(scope="module")
def noisy():
    return rr.fit_table(UNMEASURED, COMPARISONS, measurements=REPEATS, **COLUMNS)


@pytest.fixture(scope="module")
def exact():
    return rr.fit_table(ITEMS, COMPARISONS, **COLUMNS)


def test_a_stated_error_gives_the_conjugate_posterior():
    world = World.normal(n=128, queries=100, r2=0.5)
    label = np.random.default_rng(3).normal(world.values[:128], 0.4)
    rows = pl.DataFrame({"id": range(128), "value": label, "std": 0.4})
    table = rr.fit_table(world.sheet().drop("value"), measurements=rows, **COLUMNS).table()[:128]
    var = 1 / (1 / world.std**2 + 1 / 0.4**2)
    mean = var * (world.prediction[:128] / world.std**2 + label / 0.4**2)
    # The prior is fitted on these 128 labels. Its standard errors move a mean by about 0.03.
    assert np.abs(table["refined"].to_numpy() - mean).mean() < 0.1 < np.abs(label - mean).mean()
    assert table["refined_std"].mean() == pytest.approx(np.sqrt(var), rel=0.1)


def test_repeats_beat_their_plain_mean_and_their_intervals_hold(noisy):
    table, truth = noisy.table()[:60], WORLD.values[:60]
    assert table["status"].unique().to_list() == ["reference"]
    plain = REPEATS["value"].to_numpy().reshape(60, 2).mean(axis=1)
    refined, lower, upper = table["refined", "lower", "upper"].to_numpy().T
    assert np.abs(refined - truth).mean() < 0.8 * np.abs(plain - truth).mean()
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.74
    np.testing.assert_allclose(noisy.draws(4000).std(axis=0)[:60], table["refined_std"], rtol=0.1)


def test_the_order_of_the_measurements_changes_nothing(noisy):
    rows = REPEATS.sample(fraction=1, shuffle=True, seed=0).to_pandas()
    again = rr.fit_table(UNMEASURED.reverse(), COMPARISONS, measurements=rows, **COLUMNS)
    assert_frame_equal(again.table().reverse(), noisy.table(), check_exact=True)


def test_the_report_allows_for_the_labels_own_errors(noisy):
    assert noisy.report.held_out["both"].coverage > 0.74


def test_measurements_serve_a_saved_fit_and_the_command(noisy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noisy.save("fit.json")
    UNMEASURED.write_csv("i.csv")
    COMPARISONS.write_csv("c.csv")
    REPEATS.rename({"value": "pIC50"}).write_csv("m.csv")
    files = "--items=i.csv", "--comparisons=c.csv", "--measurements=m.csv"
    given = *files, "--calibration=fit.json", "--column=measurements.value=pIC50"
    assert_frame_equal(run("refine", *given), noisy.table())
    assert run("suggest", *given, "--measure=4")["id"].equals(noisy.to_measure(4)["id"])
    assert len(run("suggest", *given, "--budget=9")) == len(noisy.suggest(9)) == 9
    means = run("refine", *given, "--means-by=series", "--report=page.html")
    assert_frame_equal(means, noisy.means("series"))
    assert means["n_references"].to_list() == [12] * 5
    assert "Mean pIC50 by series" in Path("page.html").read_text()


def test_a_calibration_that_saw_no_repeats_takes_their_error_from_the_batch(exact):
    table = rr.fit_table(UNMEASURED, measurements=REPEATS, calibration=exact).table()[:60]
    assert table["status"].unique().to_list() == ["reference"]
    conjugate = (1 / WORLD.std**2 + 2 / 0.8**2) ** -0.5
    assert table["refined_std"].mean() == pytest.approx(conjugate, rel=0.25)


def test_a_calibration_of_version_1_needs_references_and_takes_no_measurements():
    first = SAMPLES / "v1-judges" / "calibration.json"
    with pytest.raises(rr.InputError, match="version 1 takes no measurements"):
        rr.fit_table(ITEMS, measurements=REPEATS, calibration=first)
    with pytest.raises(rr.InputError, match="no value filled in"):
        rr.fit_table(ITEMS.with_columns(value=None), calibration=first)


def test_a_blunder_has_a_status_of_its_own_and_is_not_evaluated():
    items = ITEMS.with_columns(value=pl.when(id=3).then(1000.0).otherwise("value"))
    with pytest.warns(rr.DataWarning, match="Doubtful reference '3'"):
        table = rr.fit_table(items, COMPARISONS, **COLUMNS).table()
    assert table["status"][2:5].to_list() == ["reference", "outlying_label", "reference"]
    assert abs(table["refined"][3] - WORLD.values[3]) < 4 * WORLD.std
    truth = pl.DataFrame({"id": range(200), "value": WORLD.values})
    assert rr.evaluate_table(table, truth)["n"].to_list() == [140, 140]


def test_a_batch_with_nothing_measured_takes_all_from_the_calibration(exact):
    batch = rr.fit_table(UNMEASURED[60:], calibration=exact).table()
    blank = rr.fit_table(ITEMS[60:], calibration=exact).table()
    assert_frame_equal(blank.drop("value"), batch)
    # References that are compared with nothing change nothing under a given fit.
    beside = rr.fit_table(pl.concat([ITEMS[:1], ITEMS[60:]]), calibration=exact).table()[1:]
    np.testing.assert_allclose(batch["refined"], beside["refined"], atol=0.02)
    assert WORLD.coverage(batch) > 0.75
    queries, none = UNMEASURED[60:], pl.DataFrame(schema={"value": float, "id": str})
    found = rr.refine_table(queries, none, None, calibration=exact)
    np.testing.assert_array_equal(found["refined"], batch["refined"])
    assert len(rr.suggest_table(queries, none, None, calibration=exact, budget=5)) == 5
    with pytest.raises(rr.InputError, match="references has no rows"):
        rr.refine_table(queries, none, None)
    with pytest.raises(rr.InputError, match="items has no column 'value'"):
        rr.fit_table(UNMEASURED)


def test_such_a_batch_gives_all_that_a_fit_gives(exact, tmp_path):
    exact.save(tmp_path / "fit.json")
    batch = rr.fit_table(UNMEASURED, COMPARISONS, calibration=tmp_path / "fit.json")
    table = batch.table(top=5)
    assert np.abs(table["refined"].to_numpy() - WORLD.values).mean() < 0.7 * WORLD.std
    assert batch.draws(3).shape == (3, 200)
    assert batch.means("series")["n_references"].to_list() == [0] * 5
    assert (len(batch.suggest(7)), len(batch.to_measure(3))) == (7, 3)
    batch.save(tmp_path / "again.json")
    assert batch.report == rr.TableCalibration.load(tmp_path / "again.json").report == exact.report
    UNMEASURED.write_csv(tmp_path / "i.csv")
    COMPARISONS.write_csv(tmp_path / "c.csv")
    files = {"items": "i.csv", "comparisons": "c.csv", "calibration": "again.json"}
    given = [f"--{flag}={tmp_path / name}" for flag, name in files.items()]
    assert_frame_equal(run("refine", *given, "--top=5"), table)


def test_its_page_names_the_calibration_and_a_pick_that_is_extrapolated(exact, tmp_path):
    items = UNMEASURED.with_columns(prediction=pl.when(id=70).then(9.0).otherwise("prediction"))
    with pytest.warns(rr.DataWarning, match="The prediction is far from the usual"):
        batch = rr.fit_table(items, calibration=exact)
    assert batch.table()["status"][70] == "extrapolated"
    batch.write_report(tmp_path / "page.html", top=3, means_by="series")
    page = (tmp_path / "page.html").read_text()
    assert "come from a saved fit" in page
    assert '<p class="remark">One of the item&#39;s numbers lies beyond' in page


def test_such_a_batch_keeps_to_the_calibration_s_grades():
    grades = (2 * WORLD.values).round().clip(-3, 3) / 10
    items = ITEMS.with_columns(value=pl.when(pl.col("id") < 60).then(pl.Series(grades)))
    fit = rr.fit_table(items.with_columns(pl.col("prediction") / 5), **COLUMNS)
    batch = rr.fit_table(UNMEASURED.with_columns(pl.col("prediction") / 5), calibration=fit)
    assert np.isin(batch.table()["refined", "lower", "upper"], np.arange(-20, 21) / 10).all()


def test_a_calibration_of_version_2_serves_both_kinds_of_batch():
    folder = SAMPLES / "v2-sheet"
    saved = pl.read_csv(folder / "refined.csv").filter(pl.col("value").is_null())
    items, given = saved.drop("value"), {"calibration": folder / "calibration.json"}
    before = rr.fit_table(items, **given).table()
    assert ((before["refined"] - saved["refined"]).abs() < 4 * before["refined_std"]).all()
    rows = before[:1].select("id", value="upper", std="refined_std")
    after = rr.fit_table(items, measurements=rows, **given).table()
    assert before["refined"][0] < after["refined"][0] < before["upper"][0]
    assert 0 < after["refined_std"][0] < before["refined_std"][0]
