import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from rankrefine_jax._cli import app

OFFSET = 1e9  # Far beyond what float32 resolves.
VALUES = np.linspace(-2, 2, 20)
QUERIES = {"007": 0.3, "unasked": 0.0, "[bold]top": 9.0, "1e5": -0.5, "middle": 0.0}
TEMP = ["--method", "temp", "--temperature", "0.5"]


@pytest.fixture
def files(tmp_path):
    answers = [
        (query, f"r{index}", int(truth > value))
        for query, truth in QUERIES.items()
        for index, value in enumerate(VALUES)
        if query != "unasked"
    ]
    tables = {
        "predictions": pl.DataFrame({"id": list(QUERIES), "prediction": OFFSET, "std": 10.0}),
        "references": pl.DataFrame({"id": [f"r{i}" for i in range(20)], "value": OFFSET + VALUES}),
        "comparisons": pl.DataFrame(answers, ["left", "right", "outcome"], orient="row"),
    }
    for role, table in tables.items():
        table.write_csv(tmp_path / f"{role}.csv")
    return [f"--{role}={tmp_path / role}.csv" for role in tables]


def run(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


def table(result):
    return pl.read_csv(result.stdout_bytes, schema_overrides={"id": pl.String})


@pytest.mark.slow
def test_the_skewed_query_is_listed_with_the_caveat(files):
    result = run("check", *files, *TEMP)
    assert result.exit_code == 0
    assert table(result)["id", "converged", "agrees"].rows() == [("[bold]top", True, False)]
    assert "Checked 4 of 5 queries: 3 agree with NUTS, 1 disagree" in result.stderr
    assert "not for the model" in result.stderr


@pytest.mark.parametrize("seed", ["0", "1", "2"])
@pytest.mark.slow
def test_a_sample_is_checked_against_what_refine_reports(files, seed):
    checked = table(run("check", *files, *TEMP, "--all", "--sample", "2", "--seed", seed))
    both = checked.join(table(run("refine", *files, *TEMP)), "id", suffix="_by_refine")
    assert both.height == 2
    np.testing.assert_allclose(both["refined"], both["refined_by_refine"], rtol=0, atol=1e-4)
    np.testing.assert_allclose(both["sampled_std"] * both["width_ratio"], both["refined_std"], 1e-3)


def test_a_baseline_has_no_posterior(files):
    result = run("check", *files, "--method", "projection")
    assert result.exit_code == 1
    assert "'projection' has no posterior" in result.stderr
