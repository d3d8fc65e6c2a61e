"""The figures' drawn data, against the tables and against sums made here."""

import sys
from types import SimpleNamespace
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from scipy.stats import norm
from typer.testing import CliRunner

import rankrefine_jax as rr
from rankrefine_jax._cli import app
from rankrefine_jax._plots import accuracy, curves
from rankrefine_jax._workflows import checking
from rankrefine_jax._workflows.calibrated import method

pytestmark = pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")

TEMP = {"method": "temp", "temperature": 0.5}
ODD_ID = r"../$\nonsense{$"
FILES = {"query.png", "judge.png", "before-after.png", "coverage.png"}


@pytest.fixture(scope="module")
def job():
    """The tables and the truth, under a judge of temperature 0.5. Rows are not in order of id."""
    rng = np.random.default_rng(0)
    prediction = rng.standard_normal(150)
    values = prediction + 0.8 * rng.standard_normal(150)
    ids = np.array([*(f"item-{i}" for i in range(149)), ODD_ID])
    items = pl.DataFrame({"id": ids, "value": values, "prediction": prediction, "std": 0.8})
    left, right = np.triu_indices(50, 1)
    left = np.append(left, np.arange(50, 150).repeat(10))
    right = np.append(right, np.tile(np.arange(10), 100))
    outcome = rng.random(len(left)) < expit((values[left] - values[right]) / 0.5)
    comparisons = pl.DataFrame({"left": ids[left], "right": ids[right], "outcome": 1.0 * outcome})
    return (items[50:].drop("value"), items[:50], comparisons), values[50:]


@pytest.fixture(scope="module")
def calibrated(job):
    return {"calibration": rr.calibrate_table(*job[0])}


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn(ax, label):
    (line,) = (line for line in ax.lines if line.get_label().startswith(label))
    return line.get_xydata().T


def share_below(curve, label):
    labels, density = curve
    masses = np.diff(labels) * (density[1:] + density[:-1]) / 2
    return np.interp(label, labels[1:], np.cumsum(masses))


def command(tables, folder, *words):
    paths = []
    for role, table in zip(("predictions", "references", "comparisons"), tables, strict=True):
        table.write_csv(folder / f"{role}.csv")
        paths.append(f"--{role}={folder / role}.csv")
    return CliRunner().invoke(app, ["refine", *paths, *map(str, words)], catch_exceptions=False)


def notes(result):
    """Standard error in any order, without the progress that a slow run prints."""
    return sorted(line for line in result.stderr.splitlines() if not line.endswith("%"))


def test_the_paper_s_posterior_is_the_product_of_the_other_curves(job, ax):
    predictions, references, comparisons = tables = job[0]
    assert rr.plots.query(*tables, "item-60", ax=ax, **TEMP) is ax
    labels, posterior = drawn(ax, "Posterior")
    outcomes = comparisons.filter(left="item-60")["outcome"].to_numpy()
    met = references["value"].to_numpy()[:10]
    ranking = expit((2 * outcomes - 1) * (labels[:, None] - met) / 0.5).prod(axis=1)
    regressor = norm.pdf(labels, predictions["prediction"][10], 0.8)
    for name, curve in (("Ranking", ranking), ("Regressor", regressor)):
        np.testing.assert_allclose(
            drawn(ax, name)[1], curve / np.trapezoid(curve, labels), rtol=1e-4
        )
    product = regressor * ranking
    np.testing.assert_allclose(posterior, product / np.trapezoid(product, labels), rtol=1e-4)
    assert drawn(ax, "Refined")[0] == pytest.approx(labels[posterior.argmax()], abs=0.02)
    assert sorted(drawn(ax, "Query judged greater")[0]) == sorted(met[outcomes == 1])


def test_the_calibrated_curves_hold_the_results_intervals(job, calibrated, ax):
    tables, _ = job
    rr.plots.query(*tables, "item-60", ax=ax, **calibrated)
    for name, comparisons in (("Posterior", tables[2]), ("Regressor", None)):
        row = rr.refine_table(*tables[:2], comparisons, **calibrated)[10]
        ends = row.select("lower", "refined", "upper").row(0)
        assert share_below(drawn(ax, name), ends) == pytest.approx([0.05, 0.5, 0.95], abs=0.015)


def test_samples_are_drawn_as_a_density_and_an_id_stays_text(job, ax):
    samples = np.random.default_rng(0).uniform(1, 3, (4, 20_000))
    rr.plots.query(*job[0], ODD_ID, samples=samples, truth=9.0, ax=ax, **TEMP)
    np.testing.assert_allclose(ax.patches[0].get_data().values, 0.5, rtol=0.1)
    assert ax.get_xlim()[1] > 9
    assert repr(ODD_ID) in ax.get_title("left")
    ax.figure.draw_without_rendering()  # As mathematics, the id would not parse.


def test_the_sampler_s_draws_return_to_label_units(job, ax, monkeypatch):
    """With a stand-in for NUTS, which is slow to compile."""
    check = SimpleNamespace(samples=np.linspace(0, 1, 4000).reshape(4, -1, 1))
    scaled = checking.Scaled(check, np.array([3.0]), 2.0)
    monkeypatch.setattr(checking, "sampled", lambda *_: scaled)
    rr.plots.query(*job[0], "item-60", samples=True, ax=ax, **TEMP)
    assert ax.patches[0].get_data().edges[[0, -1]] == pytest.approx([3, 5], abs=0.01)


def test_the_judge_s_points_and_both_fitted_curves(job, calibrated):
    tables, _ = job
    for options, tolerance in ((TEMP, 1e-9), (calibrated, 0.05)):
        ax = rr.plots.judge(*tables, ax=Figure().subplots(), **options)
        gaps, fitted = drawn(ax, "Temperature" if options is TEMP else "Fitted")
        np.testing.assert_allclose(fitted, expit(gaps / 0.5), atol=tolerance)

    values, (left, right) = tables[1]["value"].to_numpy(), np.triu_indices(50, 1)
    signed = values[left] - values[right]
    is_right = (signed > 0) == tables[2]["outcome"].to_numpy()[: len(left)]
    closest = np.argsort(np.abs(signed))[:123]
    points = ax.containers[0].lines[0].get_xydata()
    assert len(points) == 10
    assert points[0] == pytest.approx([np.abs(signed)[closest].mean(), is_right[closest].mean()])


def test_before_and_after(job):
    tables, truth = job
    result = rr.refine_table(*tables, **TEMP)
    ax = rr.plots.before_after(result.to_pandas())
    plt.close(ax.figure)
    np.testing.assert_array_equal(drawn(ax, "Refined"), [result["prediction"], result["refined"]])

    partly = np.append(np.nan, truth[1:])
    ax = rr.plots.before_after(result, truth=partly, ax=Figure().subplots())
    error = np.abs(result["refined"].to_numpy() - truth)[1:].mean()
    after = drawn(ax, f"After: mean error {error:.3g}")
    np.testing.assert_array_equal(after, [truth[1:], result["refined"][1:]])
    np.testing.assert_array_equal(drawn(ax, "Before")[1], result["prediction"][1:])


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_coverage_is_that_of_the_results(job, calibrated, is_calibrated, ax):
    (tables, truth), options = job, calibrated if is_calibrated else TEMP
    rr.plots.coverage(*tables, truth=truth, ax=ax, **options)
    for level in (0.5, 0.9):
        result = rr.refine_table(*tables, level=level, **options)
        held = (result["lower"].to_numpy() <= truth) & (truth <= result["upper"].to_numpy())
        assert np.interp(level, *drawn(ax, "Refined")) == pytest.approx(held.mean())
        held = np.abs(truth - result["prediction"].to_numpy()) <= 0.8 * norm.ppf(0.5 + level / 2)
        assert np.interp(level, *drawn(ax, "Regressor")) == pytest.approx(held.mean())


def test_held_out_coverage_is_that_of_the_report(job, calibrated, ax):
    rr.plots.coverage(*job[0], ax=ax)
    held_out = calibrated["calibration"].report.held_out
    for line, row in (("Refined", "both"), ("Regressor", "regressor")):
        assert np.interp(0.9, *drawn(ax, line)) == pytest.approx(held_out[row].coverage)


def test_held_out_coverage_exposes_a_judge_who_is_trusted_too_far(job, ax):
    rr.plots.coverage(*job[0], ax=ax, method="temp", temperature=0.01)
    assert np.interp(0.9, *drawn(ax, "Refined")) < 0.6


def test_truth_with_ids_is_matched_by_them():
    result = pl.DataFrame(
        {"id": ["a", "b"], "prediction": 0, "refined": [1, 5], "lower": 0, "upper": 9}
    )
    truth = pl.DataFrame({"id": ["b", "a"], "value": [5, 1]})
    for given in (truth, truth.to_pandas().set_index("id")["value"]):
        ax = rr.plots.before_after(result, truth=given, ax=Figure().subplots())
        assert ax.get_legend_handles_labels()[1][-1] == "After: mean error 0"


def test_what_cannot_be_drawn_is_refused(job, ax):
    tables, truth = job
    unpaired = *tables[:2], tables[2][1225:]
    for message, draw in {
        "'nobody' is no id": lambda: rr.plots.query(*tables, "nobody", ax=ax),
        "no posterior": lambda: rr.plots.query(*tables, "item-60", ax=ax, method="projection"),
        "has std 0": lambda: rr.plots.query(*tables, "item-60", ax=ax, std=0, **TEMP),
        "no intervals": lambda: rr.plots.coverage(*tables, ax=ax, method="projection"),
        "each of the 100 queries": lambda: rr.plots.coverage(*tables, truth=truth[1:], ax=ax),
        "comparisons between them": lambda: rr.plots.coverage(*unpaired, ax=ax),
        "Put pairs of references": lambda: rr.plots.judge(*unpaired, ax=ax),
        "lacks 'refined'": lambda: rr.plots.before_after(tables[0], ax=ax),
    }.items():
        with pytest.raises(rr.InputError, match=message):
            draw()


@pytest.mark.slow
def test_the_command_fits_once_and_adds_four_figures(job, tmp_path, monkeypatch):
    plain = command(job[0], tmp_path)
    fit_study = mock.Mock(wraps=method.fit_study)
    monkeypatch.setattr(method, "fit_study", fit_study)
    sampled = []  # The sampler is slow to compile, and the test of `check` runs it.
    monkeypatch.setattr(
        curves, "_sample", lambda x, at: sampled.append(x.study.query_ids[at]) or [0, 1]
    )
    folder = tmp_path / "new" / "plots"
    result = command(job[0], tmp_path, "--plots", folder)

    assert (result.exit_code, result.stdout, fit_study.call_count) == (0, plain.stdout, 1)
    assert [line for line in notes(result) if not line.startswith("Wrote")] == notes(plain)
    assert {path.name for path in folder.iterdir()} == FILES
    assert all(plt.imread(folder / name).shape[:2] == (600, 900) for name in FILES)
    rows = pl.read_csv(result.stdout_bytes)
    moved = rows.sort((pl.col("refined") - pl.col("prediction")).abs())[-1]
    assert sampled == moved["id"].to_list()


def test_a_figure_that_fails_costs_neither_the_result_nor_the_others(job, tmp_path, monkeypatch):
    monkeypatch.setattr(accuracy, "draw", lambda *_: 1 / 0)
    (tmp_path / "query.png").touch()
    result = command(job[0], tmp_path, "--method=rankrefine", "--plots", tmp_path)
    assert (result.exit_code, len(pl.read_csv(result.stdout_bytes))) == (0, 100)
    assert "Left out judge.png. ZeroDivisionError" in result.stderr
    assert "no posterior to draw. The file of that name is older." in result.stderr
    assert "Wrote before-after.png, coverage.png to" in result.stderr


def test_the_command_refuses_before_the_work(job, tmp_path, monkeypatch):
    result = command(job[0], tmp_path, "--plots", tmp_path / "references.csv")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "cannot be a folder for the plots" in result.stderr

    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = command(job[0], tmp_path, "--plots", tmp_path / "plots")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "pip install matplotlib" in result.stderr
    assert not (tmp_path / "plots").exists()
    with pytest.raises(ModuleNotFoundError, match=r"\[plot\]"):
        rr.plots.judge(*job[0])
