"""The sheet that a colleague answers."""

import logging
import shutil
import subprocess
import sys

import numpy as np
import openpyxl
import polars as pl
import pytest
from typer.testing import CliRunner

from rankrefine_jax import DataWarning
from rankrefine_jax._cli import app
from rankrefine_jax._data.files.writing import described_pairs, write_sheet

IDS = pl.Series(["007", "1e5", "ref-01", "ref-02"])
TEXTS = {
    "smiles": np.array(["CC(=O)Oc1ccccc1C(=O)O", "CCO", "c1ccccc1", "C1CC"], object),
    "name": np.array(["aspirin", "=1+1", "benzene", "an open ring"], object),
}
PAIRS = described_pairs(IDS, TEXTS, np.array([0, 2, 1, 0]), np.array([2, 1, 3, 3]))
PROPERTY = 'solubility; "left", right,\noutcome'
QUESTION = 'Which item has the greater solubility; "left", right, outcome?'
TYPED = ["L", "b", "Same", "?"]


def assert_typed_answers_arrive(path, read):
    with pytest.warns(DataWarning, match="1 comparison with no answer"):
        found = read(comparisons=path).study.comparisons
    assert (found.outcome.tolist(), found.reference.tolist()) == ([1, 1, 0.5], [0, 0, 1])


@pytest.fixture
def filled(tmp_path):
    write_sheet(PAIRS, path := tmp_path / "sheet.xlsx", property=PROPERTY)
    book = openpyxl.load_workbook(path)
    for row, answer in zip(book.active.iter_rows(min_row=4), TYPED, strict=True):
        row[-1].value = answer
    book.save(path)
    return path


def test_the_question_and_the_header_stay_in_view(filled, read):
    sheet = openpyxl.load_workbook(filled).active
    assert (sheet["A1"].value, sheet.freeze_panes) == (QUESTION, "A4")
    assert [cell.value for cell in sheet[3]] == [
        *("left", "right", "left_smiles", "right_smiles", "left_name", "right_name", "outcome")
    ]
    assert (sheet["F5"].value, sheet["F5"].data_type) == ("=1+1", "s")
    assert_typed_answers_arrive(filled, read)


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_a_text_sheet_states_the_question_and_reads_back(suffix, tmp_path, read):
    write_sheet(PAIRS, path := tmp_path / f"sheet.{suffix}", property=PROPERTY)
    lines = path.read_text("utf-8-sig").splitlines()
    assert lines[0].startswith('"Which item has the greater solubility')
    path.write_text("\n".join([*lines[:3], *map(str.__add__, lines[3:], TYPED)]), "utf-8")
    assert_typed_answers_arrive(path, read)


def test_the_command_takes_a_property_and_several_descriptions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    items = pl.DataFrame({"id": IDS, "prediction": 0.0, "value": range(4), "std": 1.0})
    items = items.with_columns(pl.Series(name, texts.tolist()) for name, texts in TEXTS.items())
    items[:1].write_csv("p.csv")
    items[1:].write_csv("r.csv")
    words = "suggest --predictions p.csv --references r.csv --property size --description name"
    assert "--output" in CliRunner().invoke(app, words).stderr
    result = CliRunner().invoke(app, f"{words} --description smiles --output s.csv")
    assert result.exit_code == 0, result.stderr
    assert "greater size?" in (tmp_path / "s.csv").read_text("utf-8")
    sheet = pl.read_csv("s.csv", skip_rows=2)
    shown = {row for side in ("left", "right") for row in sheet.select(f"^{side}.*$").rows()}
    assert ("ref-01", "benzene", "c1ccccc1") in shown


def pictures(path):
    """The PNG in each cell that has one, by its row and column from 0."""
    images = openpyxl.load_workbook(path).active._images
    return {(image.anchor._from.row, image.anchor._from.col): image._data() for image in images}


def test_each_valid_smiles_is_drawn_in_its_own_cell(tmp_path):
    pytest.importorskip("rdkit")
    write_sheet(PAIRS, path := tmp_path / "sheet.xlsx")
    found = pictures(path)
    assert set(found) == {(1, 2), (1, 3), (2, 2), (2, 3), (3, 2), (4, 2)}
    assert found[1, 2] == found[4, 2] != found[1, 3] == found[2, 2]


def test_codes_that_happen_to_be_smiles_are_not_drawn(tmp_path):
    grades = {"grade": np.array(["B", "C", "NO", "CO"], object)}
    write_sheet(described_pairs(IDS, grades, np.arange(2), np.arange(2, 4)), tmp_path / "s.xlsx")
    assert pictures(tmp_path / "s.xlsx") == {}


def test_cxsmiles_are_drawn(tmp_path):
    pytest.importorskip("rdkit")
    texts = {"smiles": np.array(["C[C@H](N)C(=O)O |&1:1|", "*c1ccccc1 |$R1;;;;;;$|"], object)}
    write_sheet(described_pairs(IDS, texts, np.array([0]), np.array([1])), tmp_path / "s.xlsx")
    assert set(pictures(tmp_path / "s.xlsx")) == {(1, 2), (1, 3)}


@pytest.mark.parametrize(
    ("module", "advice"), [("rdkit", "pip install rdkit"), ("rdkit.Chem.Draw", "cannot load")]
)
def test_without_rdkit_the_sheet_says_how_to_get_pictures(
    module, advice, tmp_path, monkeypatch, caplog
):
    pytest.importorskip("rdkit")
    monkeypatch.setitem(sys.modules, module, None)
    caplog.set_level(logging.INFO)
    write_sheet(PAIRS, path := tmp_path / "sheet.xlsx")
    assert advice in caplog.text
    assert openpyxl.load_workbook(path).active["C2"].value == TEXTS["smiles"][0]


@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
@pytest.mark.parametrize("suffix", ["xlsx", "ods"])
def test_a_sheet_saved_by_libreoffice_reads_back(suffix, filled, tmp_path, read):
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", suffix, "--outdir", "saved"]
    subprocess.run([*command, filled], cwd=tmp_path, check=True, capture_output=True)
    assert_typed_answers_arrive(tmp_path / "saved" / f"sheet.{suffix}", read)
