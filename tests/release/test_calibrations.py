"""Calibrations that a release saved still open, and give what that release gave.

`write_samples.py` wrote each folder. Only public names are used, so the model is free to change.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import rankrefine_jax as rr

SAMPLES = Path(__file__).parent / "calibrations"
CASES = ("judges", "side-bias", "score-groups", "graded", "piled", "opinion")
TOLERANCE = 0.05  # in posterior standard deviations
PROBABILITY_TOLERANCE = 0.02  # what a shift of that size does to a normal's tail, at most

pytestmark = pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")


@pytest.fixture(params=[f"v1-{case}" for case in CASES])
def folder(request):
    return SAMPLES / request.param


def read_arrays(path):
    return {name: np.array(x) for name, x in json.loads(path.read_text()).items()}


def assert_near(found, released, names, std):
    for name in names:
        distance = (np.asarray(found[name]) - np.asarray(released[name])) / np.asarray(std)
        np.testing.assert_array_less(np.abs(distance), TOLERANCE, err_msg=name)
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


def test_refine_table_gives_the_released_results(folder):
    assert_refines_as_released(folder, folder / "calibration.json")


def test_saving_an_old_calibration_again_keeps_its_meaning(folder, tmp_path):
    rr.TableCalibration.load(folder / "calibration.json").save(tmp_path / "again.json")
    assert_refines_as_released(folder, tmp_path / "again.json")


def test_posterior_gives_the_released_results(folder):
    model = rr.TableCalibration.load(folder / "calibration.json").model
    released = read_arrays(folder / "results.json")
    result = rr.posterior(model, **read_arrays(folder / "arguments.json"))
    found = result._asdict() | {
        "quantiles": result.quantile(released["levels"]),
        "prob_above": result.prob_above(released["threshold"]),
    }
    assert_near(found, released, ("median", "mean", "std", "quantiles"), released["std"])
    np.testing.assert_array_equal(result.status, released["status"])
    np.testing.assert_array_equal(result.count, released["count"])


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
