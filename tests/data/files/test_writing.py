import csv
import subprocess
import sys
from pathlib import Path

import openpyxl
import polars as pl
import pytest

from rankrefine_jax import DataWarning, InputError
from rankrefine_jax._data.files.atomic import replacing
from rankrefine_jax._data.files.writing import check_output, write_sheet, write_table

IDS = ["007", "1e5", "-3", "=A1", "+x", "@a", "'b", "1-2", "MARCH1", "TRUE", "1.50", "12", 'é,"e']
SHEET = pl.DataFrame({"left": IDS, "right": "ref-01", "left_text": "=1+1", "right_text": "-ol"})
PREDICTIONS = pl.DataFrame({"id": IDS, "prediction": 0.0}).write_csv()


def assert_answers_arrive(path, read):
    inputs = read(predictions=PREDICTIONS, comparisons=path)
    with pytest.warns(DataWarning, match="1 comparison with no answer"):
        study = inputs.study
    assert inputs.in_given_order(study.counts).tolist() == [1] * (len(IDS) - 1) + [0]
    assert set(study.comparisons.outcome) == {1}


def test_a_csv_sheet_survives_a_spreadsheet(tmp_path, read):
    path = tmp_path / "sheet.csv"
    write_sheet(SHEET, path)
    header, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
    assert header == [*SHEET.columns, "outcome"]
    assert [row[0] for row in rows] == ["'" + text for text in IDS[:-2]] + IDS[-2:]
    assert rows[0][1:] == ["ref-01", "'=1+1", "'-ol", ""]

    for row in rows[:-1]:
        row[-1] = "left"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *rows])
    assert_answers_arrive(path, read)


def test_an_xlsx_sheet_holds_only_text(tmp_path, read):
    path = tmp_path / "sheet.xlsx"
    write_sheet(SHEET, path)
    book = openpyxl.load_workbook(path)
    rows = list(book.active.iter_rows(min_row=2))
    assert [tuple(cell.value for cell in row[:4]) for row in rows] == SHEET.rows()
    assert {(cell.data_type, cell.number_format) for row in rows for cell in row[:4]} == {
        ("s", "@")
    }

    for row in rows[:-1]:
        row[-1].value = ">"
    book.save(path)
    assert_answers_arrive(path, read)


def test_ids_that_a_csv_sheet_would_confuse_are_refused(tmp_path):
    with pytest.raises(InputError, match="as xlsx"):
        write_sheet(pl.DataFrame({"left": ["007"], "right": ["'007"]}), tmp_path / "sheet.csv")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "xlsx"])
def test_results_keep_their_ids_and_numbers(suffix, tmp_path, read):
    path = tmp_path / f"out.{suffix}"
    write_table(pl.DataFrame({"id": IDS, "prediction": 1e9 + 0.001, "std": None}), path)
    inputs = read(predictions=path, comparisons="left,right,outcome")
    assert inputs.predictions.text("id").to_list() == IDS
    assert set(inputs.study.prediction) == {1e9 + 0.001}


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")

    def fill_the_disk():
        with replacing(path) as partial:
            partial.write_text("half")
            raise OSError(28, "No space left on device")

    with pytest.raises(InputError, match="No space left"):
        fill_the_disk()
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_destinations_are_checked_first(tmp_path):
    source = tmp_path / "in.csv"
    source.touch()
    (tmp_path / "link.csv").symlink_to(source)
    for name, fault in [
        ("link.csv", "one of the inputs"),
        ("none/out.csv", "no folder"),
        ("out.json", "end the output's name"),
        (".", "not a regular file"),
    ]:
        with pytest.raises(InputError, match=fault):
            check_output(tmp_path / name, [source])


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_full_disk_is_named_in_every_format(suffix, tmp_path):
    resource = pytest.importorskip("resource")
    script = f"""
import pathlib, resource, polars
from rankrefine_jax._data.files.writing import InputError, write_table
resource.setrlimit({resource.RLIMIT_FSIZE}, (999, 999))
try:
    write_table(polars.DataFrame({{"x": range(9999)}}), pathlib.Path("out.{suffix}"))
except InputError as error:
    print(error)
"""
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert f"out.{suffix} cannot be written: File too large" in run.stdout, run.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_behind_standard_output_gives_one_message():
    clean = Path(__file__).parent / "cases" / "clean"
    roles = ("predictions", "references", "comparisons")
    command = [sys.executable, "-c", "from rankrefine_jax._cli import main; main()", "refine"]
    command += ["--method=projection", *(f"--{role}={clean / role}.csv" for role in roles)]
    with Path("/dev/full").open("w") as full:
        run = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert run.returncode == 1
    assert run.stderr.splitlines()[-1].startswith("Error: Standard output cannot be written: No sp")


def test_columns_beyond_a_sheet_s_last_are_not_dropped(tmp_path):
    with pytest.raises(InputError, match="16,384 columns"):
        write_table(pl.DataFrame({str(i): [i] for i in range(16_385)}), tmp_path / "out.xlsx")


def test_an_id_that_looks_like_an_escape_survives_a_workbook(tmp_path, read):
    frame = pl.DataFrame({"id": ["Mpro_x0072_0A"], "prediction": 1.0})
    write_table(frame, path := tmp_path / "out.xlsx")
    assert read(predictions=path).ids[0] == "Mpro_x0072_0A"
