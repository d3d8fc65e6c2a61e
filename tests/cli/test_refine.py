import re
import shlex
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from rankrefine_jax._cli import app

CASES = Path(__file__).parents[1] / "data" / "files" / "cases"
TEMP = ["--method", "temp", "--temperature", "0.5"]
KEEPS_PROGRAMS = not (0, 8, 1) < jax.__version_info__ < (0, 10, 2)


def arguments(case="clean", **paths):
    for folder in (case, "clean"):
        for role in ("predictions", "references", "comparisons"):
            if (CASES / folder / f"{role}.csv").exists():
                paths.setdefault(role, CASES / folder / f"{role}.csv")
    return ["refine", *(f"--{role}={path}" for role, path in paths.items())]


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def assert_expected(csv):
    result, expected = pl.read_csv(csv), pl.read_csv(CASES / "clean" / "expected.csv")
    assert result.select("id", "n_comparisons").equals(expected.select("id", "n_comparisons"))
    for column in ("refined", "refined_std"):
        np.testing.assert_allclose(result[column], expected[column], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "case", ["clean", "spreadsheet-export", "title-and-gaps", "winner-column", "unanswered-rows"]
)
def test_cases_that_give_the_clean_result(case):
    result = run(*arguments(case), *TEMP)
    assert_expected(result.stdout_bytes)
    assert "Judge: accuracy 0.871" in result.stderr
    noted = "Warning: Left out 2 comparisons with no answer" in result.stderr
    assert noted == ("Warning" in result.stderr) == (case == "unanswered-rows")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("percent-outcome", r"comparisons.csv, line 58 .*'70' is not between 0 and 1"),
        ("unknown-id", r"comparisons.csv, line \d+ .*'7' is no id.*it is not '007'"),
        ("censored-value", r"references.csv, line 2 \(id 'ref-01'\), column 'value': '<-6' is not"),
    ],
)
def test_cases_that_are_refused_in_one_line(case, message):
    result = run(*arguments(case), *TEMP)
    assert (result.exit_code, result.stdout) == (1, "")
    assert re.fullmatch(f"Error: .*{message}.*\n", result.stderr)


def test_comparisons_may_come_in_several_files(tmp_path):
    comparisons = pl.read_csv(CASES / "clean" / "comparisons.csv")
    first, second, output = tmp_path / "a.csv", tmp_path / "b.parquet", tmp_path / "out.csv"
    comparisons[:40].write_csv(first)
    comparisons[40:].with_columns(judge=pl.lit("model")).write_parquet(second)
    result = run(*arguments(comparisons=first), "--comparisons", second, *TEMP, "--output", output)
    assert result.stdout == ""
    assert_expected(output)
    assert "twice" in run(*arguments(comparisons=first), "--comparisons", first, *TEMP).stderr


def test_an_input_is_never_overwritten(tmp_path):
    path, content = tmp_path / "p.csv", (CASES / "clean" / "predictions.csv").read_bytes()
    path.write_bytes(content)
    assert run(*arguments(predictions=path), *TEMP, "--output", path).exit_code == 1
    assert path.read_bytes() == content


def test_projection_leaves_the_uncertainty_empty():
    assert "\n2,-2.0,-2.0,,,,0,ok\n" in run(*arguments(), "--method", "projection").stdout


def test_text_reaches_the_terminal_as_text(tmp_path):
    path = tmp_path / "[red]\x1b[2J.csv"
    assert "[red]\\x1b[2J.csv cannot be read" in run(*arguments(predictions=path), *TEMP).stderr


@pytest.mark.slow
@pytest.mark.parametrize("is_usable", [True, False])
def test_a_cold_start_loads_only_what_it_needs_and_keeps_what_it_compiles(
    is_usable, tmp_path, monkeypatch
):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    home.mkdir() if is_usable else home.touch()
    script = (
        "import atexit, sys; from rankrefine_jax._cli import main;"
        "heavy = {'matplotlib', 'numpyro', 'openai', 'pandas', 'pyarrow', 'sklearn'};"
        "atexit.register(lambda: print('loaded:', heavy & set(sys.modules), file=sys.stderr));"
        "main()"
    )
    command = [sys.executable, "-c", script, *arguments(), *TEMP]
    result = subprocess.run(command, capture_output=True, check=True)
    assert_expected(result.stdout)
    assert b"loaded: set()" in result.stderr
    assert b"cache" not in result.stderr
    assert bool(list(tmp_path.glob("**/rankrefine/jit_*"))) == (is_usable and KEEPS_PROGRAMS)


@pytest.mark.slow
def test_demo_lowers_the_error_and_leaves_templates(tmp_path):
    folder = tmp_path / "my demo"
    result = run("demo", "--folder", folder)
    before, after = map(float, re.findall(r"(?:before|after): +([\d.]+)", result.stdout))
    assert after < before
    assert "SIMULATED judge" in result.stderr
    assert "Warning" not in result.stderr
    page = (folder / "demo.html").read_text("utf-8")
    assert "less error than the predictions" in page
    assert "simulated" in page
    assert page.count("<img") == 10

    suggested = shlex.split(result.stderr.splitlines()[-1])
    assert pl.read_csv(run(*suggested[1:]).stdout_bytes).height == 198

    (folder / "references.csv").write_text("my own data")
    assert run("demo", "--folder", folder).exit_code == 1
    assert (folder / "references.csv").read_text() == "my own data"
