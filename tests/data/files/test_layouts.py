"""Merged cells, lines that are no rows of the table, and very many columns."""

import shutil
import subprocess
from unittest.mock import Mock

import pandas as pd
import polars as pl
import pytest

from rankrefine_jax import DataWarning
from rankrefine_jax._cli.files import read_inputs
from rankrefine_jax._data.files import delimited, records
from rankrefine_jax._data.files.text import opened

pytestmark = pytest.mark.filterwarnings("error")

IDS = [f"c{i}" for i in range(10)]
TABLE = "id,value,prediction\n" + "".join(f"{x},{i},1\n" for i, x in enumerate(IDS[:-1])) + "c9\n"
NEEDS_LIBREOFFICE = pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")


def ids(path, text):
    path.write_text(text, "utf-8")
    if path.suffix == ".xlsx":
        pd.read_csv(path, dtype=str).to_excel(path, index=False)
    return read_inputs(None, None, None, items=path).sheet.text("id").to_list()


@pytest.mark.parametrize(
    "suffix", ["xlsx", *(pytest.param(x, marks=NEEDS_LIBREOFFICE) for x in ("xls", "ods"))]
)
def test_a_merged_cell_holds_for_all_its_rows(suffix, tmp_path):
    series = [*"xxxxyyyzzz"]
    frame = pd.DataFrame({"series": series, "id": IDS, "value": 1.0}).set_index(["series", "id"])
    frame.to_excel(path := tmp_path / "items.xlsx", startrow=3, startcol=2)
    if suffix != "xlsx":
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        command = ["soffice", profile, "--headless", "--convert-to", suffix, path]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    inputs = read_inputs(None, None, None, items=path.with_suffix(f".{suffix}"))
    assert inputs.sheet.text("series").to_list() == series


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(
    "notes",
    [
        "```\n",
        "```\nLet me know if you need more.\n",
        '<view properties>\n<count="1">\nQm9keQ\n</view properties>\n',
        "# exported today\n",
        "Note: c3 was cloudy,,\n",
        "All values are in uM\n",
        "(10 rows)\n",
    ],
)
def test_notes_below_a_table_are_left_out(notes, suffix, tmp_path):
    with pytest.warns(DataWarning, match=r"of notes or settings.*(line|row) 12"):
        assert ids(tmp_path / f"items.{suffix}", TABLE + notes) == IDS


def test_a_note_need_not_stand_under_the_ids(tmp_path):
    with pytest.warns(DataWarning, match="1 line of notes"):
        assert ids(tmp_path / "items.csv", "plate,id,value\n1,a,2\nNote: redone") == ["a"]


def test_a_fence_may_close_the_answers(clean, read, assert_clean):
    with pytest.warns(DataWarning, match="1 line of notes"):
        assert_clean(read(comparisons=f"```csv\n{clean['comparisons']}```\n"))


@pytest.mark.parametrize("line", ["Temperature,25", "acetic acid"])
def test_a_closing_row_that_could_be_an_item_is_kept_and_named(line, tmp_path):
    with pytest.warns(DataWarning, match="line 12.*read as items"):
        assert ids(tmp_path / "items.csv", TABLE + line) == [*IDS, line.split(",")[0]]


def test_a_query_with_only_a_smiles_is_no_note(tmp_path):
    text = "id,smiles,value\na,CO,1\nb,CN,2\nVendor: X,CF,\nthe salt of b,C[NH3+],\nNote: redone\n"
    with pytest.warns(DataWarning, match="1 line of notes"):
        assert ids(tmp_path / "items.csv", text) == ["a", "b", "Vendor: X", "the salt of b"]


@pytest.mark.parametrize(("module", "write"), [(delimited, "write_csv"), (records, "write_ndjson")])
def test_more_columns_take_no_more_passes_over_a_file(module, write, tmp_path, monkeypatch):
    passes = []
    for width in (40, 80):
        columns = {f"emb_{i}": [i + 0.5, -i] for i in range(width)}
        frame = pl.DataFrame({"id": ["a", "b"], "value": [None, 1]} | columns)
        path = tmp_path / f"items.{write.removeprefix('write_')}"
        getattr(frame, write)(path)
        monkeypatch.setattr(module, "opened", spy := Mock(wraps=opened))
        inputs = read_inputs(None, None, None, items=path)
        assert {name: inputs.numbers(name).tolist() for name in columns} == columns
        passes.append(spy.call_count)
    assert passes[0] == passes[1]


def test_ids_may_all_look_like_notes(tmp_path):
    names = ["Task: add two numbers up", "<b>", "<i>", "Task: sort a list of words"]
    text = "id,value\n{},1\n{},2\n{}\n{}\n".format(*names)
    assert ids(tmp_path / "items.csv", text) == names
