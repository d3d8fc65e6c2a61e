"""Calibrations that a release saved still open, and give what that release gave.

The scripts `write_samples*.py` wrote the folders. Only public names are used, so the model is
free to change.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rankrefine_jax as rr

SAMPLES = Path(__file__).parent / "calibrations"
FIRST = [f"v1-{x}" for x in ("judges", "side-bias", "score-groups", "graded", "piled", "opinion")]
LATER = ["v2-positive", "v2-graded", "v2-piled", "v3-piled"]
TOLERANCE = 0.05  # in posterior standard deviations
PROBABILITY_TOLERANCE = 0.02  # what a shift of that size does to a normal's tail, at most
ROUNDING = 1e-4  # where the standard deviation is 0, as for a reference

pytestmark = pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")


@pytest.fixture(params=FIRST + LATER)
def folder(request):
    return SAMPLES / request.param


def only(names):
    return pytest.mark.parametrize("folder", names, indirect=True)


def read_arrays(path):
    return {name: np.array(x) for name, x in json.loads(path.read_text()).items()}


def assert_near(found, released, names, std):
    """A quantile beside a jump is not held, since rounding could move it by a whole grade."""
    allowed = np.where(np.asarray(std) > ROUNDING, TOLERANCE * np.asarray(std), ROUNDING)
    for name in names:
        distance = np.abs(np.asarray(found[name]) - np.asarray(released[name])) / allowed
        if "is_steady" in released and name not in ("mean", "std", "refined_std"):
            distance = distance[..., np.asarray(released["is_steady"])]
        np.testing.assert_array_less(distance, 1, err_msg=name)
    np.testing.assert_allclose(
        found["prob_above"], released["prob_above"], rtol=0, atol=PROBABILITY_TOLERANCE
    )


def assert_refines_as_released(folder, calibration):
    has_comparisons = (folder / "comparisons.csv").exists()
    found = rr.refine_table(
        pl.read_csv(folder / "predictions.csv"),
        pl.read_csv(folder / "references.csv"),
        pl.read_csv(folder / "comparisons.csv") if has_comparisons else None,
        score=None if has_comparisons else "dock",
        threshold=float(read_arrays(folder / "results.json")["threshold"]),
        calibration=calibration,
    )
    released = pl.read_csv(folder / "refined.csv")
    assert [name for name in found.columns if name in released.columns] == released.columns
    exact = "id", "n_comparisons", "status"
    assert found[exact].rows() == released[exact].rows()
    names = "refined", "refined_std", "lower", "upper"
    assert_near(found, released, names, released["refined_std"])


def fit_later_batch(folder, calibration):
    paths = (folder / f"{name}.csv" for name in ("items", "comparisons", "rankings"))
    tables = {path.stem: pl.read_csv(path) for path in paths if path.exists()}
    return rr.fit_table(**tables, calibration=calibration)


def assert_fits_as_released(folder, calibration):
    threshold = float(read_arrays(folder / "results.json")["threshold"])
    found = fit_later_batch(folder, calibration).table(threshold=threshold)
    released = pl.read_csv(folder / "refined.csv")
    assert [name for name in found.columns if name in released.columns] == released.columns[:-1]
    exact = "id", "n_comparisons", "status"
    assert found[exact].rows() == released[exact].rows()
    names = "refined", "refined_std", "lower", "upper"
    assert_near(found, released, names, released["refined_std"])


def assert_posterior_as_released(result, released):
    found = {name: getattr(result, name) for name in ("median", "mean", "std")} | {
        "quantiles": result.quantile(released["levels"]),
        "prob_above": result.prob_above(released["threshold"]),
    }
    assert_near(found, released, ("median", "mean", "std", "quantiles"), released["std"])
    np.testing.assert_array_equal(result.status, released["status"])
    np.testing.assert_array_equal(result.count, released["count"])


@pytest.mark.slow
@only(FIRST)
def test_refine_table_gives_the_released_results(folder):
    assert_refines_as_released(folder, folder / "calibration.json")


@pytest.mark.slow
@only(LATER)
def test_fit_table_gives_the_released_results(folder):
    assert_fits_as_released(folder, folder / "calibration.json")


@pytest.mark.slow
@only(["v2-positive", "v2-piled", "v3-piled"])
@pytest.mark.parametrize("by", ["series", "plate"])
def test_the_means_of_groups_are_as_released(folder, by):
    found = fit_later_batch(folder, folder / "calibration.json").means(by)
    released = pl.read_csv(folder / f"means-{by}.csv")
    exact = by, "n_items", "n_references"
    assert found[exact].rows() == released[exact].rows()
    # All but the mean come from 4,000 draws, and get four standard errors of a difference.
    for name, allowed in {"mean": TOLERANCE, "std": 0.065, "lower": 0.19, "upper": 0.19}.items():
        distance = (found[name] - released[name]).abs() / (released["std"] + ROUNDING / allowed)
        np.testing.assert_array_less(distance.to_numpy(), allowed, err_msg=name)


@pytest.mark.slow
def test_saving_an_old_calibration_again_keeps_its_meaning(folder, tmp_path):
    rr.TableCalibration.load(folder / "calibration.json").save(tmp_path / "again.json")
    check = assert_refines_as_released if folder.name in FIRST else assert_fits_as_released
    check(folder, tmp_path / "again.json")


@only(LATER)
def test_infer_gives_the_released_results(folder):
    model = rr.TableCalibration.load(folder / "calibration.json").model
    found = rr.infer(**read_arrays(folder / "study.json"), calibration=model)
    assert_posterior_as_released(found.posterior, read_arrays(folder / "inferred.json"))


@pytest.mark.slow
def test_posterior_gives_the_released_results(folder):
    model = rr.TableCalibration.load(folder / "calibration.json").model
    result = rr.posterior(model, **read_arrays(folder / "arguments.json"))
    assert_posterior_as_released(result, read_arrays(folder / "results.json"))


@only([*FIRST, "v2-positive"])
@pytest.mark.slow
def test_information_gain_gives_the_released_results(folder):
    model = rr.TableCalibration.load(folder / "calibration.json").model
    released = read_arrays(folder / "results.json")
    arguments = read_arrays(folder / "arguments.json")
    gain = rr.information_gain(model, candidates=released["candidates"], **arguments)
    # Relative to each query's best candidate. Under 1e-4 nats, no pair is suggested.
    allowed = TOLERANCE * released["gain"].max(axis=1, keepdims=True) + 1e-4
    np.testing.assert_array_less(np.abs(np.asarray(gain) - released["gain"]) / allowed, 1)


def test_the_report_the_judges_and_the_status_are_as_saved(folder):
    saved = json.loads((folder / "calibration.json").read_text())
    loaded = rr.TableCalibration.load(folder / "calibration.json")
    assert loaded.judges == tuple(saved["judges"])
    status = rr.Status(read_arrays(folder / "results.json")["fit_status"])
    assert loaded.status == rr.Status(loaded.model.status) == status

    report, saved = loaded.report, saved["report"]
    for name in ("accuracy", "level", "by_group", "helps", "verdict"):
        assert getattr(report, name) == saved[name]
    assert report.accuracy_interval == tuple(saved["accuracy_interval"])
    assert list(report.held_out) == list(saved["held_out"])
    for method, row in saved["held_out"].items():
        assert {name: getattr(report.held_out[method], name) for name in row} == row
    assert saved["verdict"] in str(report)
    if folder.name in LATER:
        assert (report.gain, list(report.gain_interval)) == (saved["gain"], saved["gain_interval"])
        for name in ("sources", "forecasts"):
            for found, row in zip(getattr(report, name), saved[name], strict=True):
                assert {field: getattr(found, field) for field in row} == row


def test_a_sample_of_version_2_gives_its_results():
    """`fit_table(...).save` wrote it, for several judges, two scores and two groupings."""
    folder = SAMPLES / "v2-sheet"
    saved = pl.read_csv(folder / "refined.csv")
    fit = rr.fit_table(
        saved, pl.read_csv(folder / "comparisons.csv"), calibration=folder / "calibration.json"
    )
    is_query = saved["value"].is_null()
    found, saved = fit.table(threshold=0.0).filter(is_query), saved.filter(is_query)
    assert_near(found, saved, ("refined", "refined_std", "lower", "upper"), saved["refined_std"])


@pytest.mark.slow
@only(["v3-features"])
def test_a_fit_on_features_gives_what_it_gave(folder):
    released = pl.read_csv(folder / "refined.csv")
    items = released.select("id", "series", "^x.$")
    found = rr.fit_table(items, calibration=folder / "calibration.json").table(threshold=1)
    assert_near(found, released, ["refined", "lower", "upper"], released["refined_std"])
