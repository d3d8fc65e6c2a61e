"""A sheet that a release wrote for a person reads back once it is filled in."""

from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from typer.testing import CliRunner

import rankrefine_jax as rr
from rankrefine_jax._cli import app

SHEETS = Path(__file__).parent / "sheets"
ANSWERS = ["left", "right", "tie", "right", "left", None] * 2
OUTCOMES = {"left": 1.0, "right": 0.0, "tie": 0.5, None: None}


def fill_in(sheet, filled):
    if sheet.suffix == ".xlsx":
        book = openpyxl.load_workbook(sheet)
        for row, answer in zip(list(book.active.rows)[-len(ANSWERS) :], ANSWERS, strict=True):
            row[-1].value = answer
        book.save(filled)
    elif sheet.suffix == ".parquet":
        pl.read_parquet(sheet).with_columns(outcome=pl.Series(ANSWERS)).write_parquet(filled)
    else:
        lines = sheet.read_text(encoding="utf-8").splitlines()
        ends = [None] * (len(lines) - len(ANSWERS)) + ANSWERS
        lines = [line + (end or "") for line, end in zip(lines, ends, strict=True)]
        filled.write_text("\n".join(lines), encoding="utf-8")


@pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")
@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
@pytest.mark.parametrize("folder", [SHEETS, SHEETS / "second"], ids=["first", "second"])
def test_a_released_sheet_reads_back_as_its_pairs(folder, suffix, tmp_path):
    """Both releases' sheets are of the same ids. The second's stand under a question."""
    files = {name: SHEETS / f"{name}.csv" for name in ("predictions", "references")}
    tables = [pl.read_csv(path, infer_schema=False) for path in files.values()]
    pairs = pl.read_parquet(folder / "sheet.parquet")["left", "right"]
    pairs = pairs.with_columns(outcome=pl.Series([OUTCOMES[answer] for answer in ANSWERS]))
    expected = rr.refine_table(*tables, pairs, method="temp", temperature=0.5)

    files["comparisons"] = tmp_path / f"filled.{suffix}"
    fill_in(folder / f"sheet.{suffix}", files["comparisons"])
    words = ["refine", "--method=temp", "--temperature=0.5"]
    result = CliRunner().invoke(app, [*words, *(f"--{k}={path}" for k, path in files.items())])
    assert result.exit_code == 0, result.stderr
    found = pl.read_csv(result.stdout_bytes, schema_overrides={"id": pl.String})
    assert found["id"].to_list() == ["007", "=A1", "1-2"]
    assert found["n_comparisons"].to_list() == expected["n_comparisons"].to_list()
    assert found["n_comparisons"].min() > 0
    np.testing.assert_allclose(found["refined"], expected["refined"], rtol=1e-5)
