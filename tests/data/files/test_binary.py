"""Workbooks and Parquet. The workbooks are written by openpyxl, which the package does not use."""

import datetime
import io

import openpyxl
import pandas as pd
import polars as pl
import pytest

from rankrefine_jax import InputError

pytestmark = pytest.mark.filterwarnings("error")


def typed_rows(text):
    """Rows as Excel would hold them, with ids that are plain integers turned into numbers."""

    def typed(cell):
        try:
            return cell if cell in ("007", "1e5") else float(cell)
        except ValueError:
            return cell

    return [[typed(cell) for cell in line.split(",")] for line in text.splitlines()]


def save(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_one_workbook_may_hold_all_three_tables(tmp_path, clean, read, assert_clean):
    sheets = {role.title(): typed_rows(text) for role, text in clean.items()}
    assert_clean(read(**dict.fromkeys(clean, save(tmp_path / "all.xlsx", **sheets))))


def test_titles_margins_and_notes_are_passed_over(tmp_path, clean, read, assert_clean):
    rows = [[], ["Plate 4"], *([None, *row] for row in typed_rows(clean["references"])), []]
    path = save(tmp_path / "r.xlsx", notes=[["Read me"]], empty=[], data=rows)
    assert_clean(read(references=path))


def test_a_choice_of_sheets_is_left_to_the_user(tmp_path, clean, read, assert_clean):
    rows = typed_rows(clean["references"])
    path = save(tmp_path / "r.xlsx", old=rows[:3], new=rows)
    with pytest.raises(InputError, match=r"'old', 'new'.*--sheet references=NAME"):
        read(references=path)
    with pytest.raises(InputError, match="no sheet 'newer'"):
        read(references=path, sheet=["newer"])
    assert_clean(read(references=path, sheet=["references=new"]))


@pytest.mark.parametrize(("text", "decimal"), [("2.5", None), ("2,5", ["references=comma"])])
def test_numbers_beside_text_keep_their_digits(text, decimal, tmp_path, read):
    rows = [["id", "value"], ["a", 1.23456789012345e-12], ["b", 1.234], ["c", text]]
    path = save(tmp_path / "r.xlsx", data=rows)
    study = read(references=path, comparisons="left,right,outcome", decimal=decimal).study
    assert study.reference_value.tolist() == [1.23456789012345e-12, 1.234, 2.5]


@pytest.mark.parametrize("cell", ["<3", datetime.date(2024, 5, 1), True, "#DIV/0!", "=1+1"])
def test_a_faulty_cell_is_shown_by_its_row(cell, tmp_path, read):
    path = save(tmp_path / "r.xlsx", data=[[], ["id", "value"], ["a", 1], [], ["b", cell]])
    with pytest.raises(InputError, match=r"sheet 'data', row 5 \(id 'b'\), column 'value'"):
        _ = read(references=path).study


@pytest.mark.parametrize("id_type", [pl.String, pl.Categorical])
def test_parquet(id_type, tmp_path, clean, read, assert_clean):
    paths = {role: tmp_path / f"{role} [1].parquet" for role in clean}
    for role, path in paths.items():
        frame = pl.read_csv(clean[role].encode()).with_columns(pl.col(pl.String).cast(id_type))
        frame.with_columns(features=[1, 2]).write_parquet(path)
    assert_clean(read(**paths))


@pytest.mark.parametrize("name", ["p.xlsx", "p.parquet", "p.csv.gz"])
def test_a_file_of_another_kind_is_refused(name, tmp_path, clean, read):
    (tmp_path / name).write_text(clean["predictions"], "utf-8")
    with pytest.raises(InputError, match=name):
        read(predictions=tmp_path / name)


def test_damaged_parquet_is_refused(tmp_path, clean, read):
    path = tmp_path / "p.parquet"
    pl.read_csv(clean["predictions"].encode()).write_parquet(path)
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 60 + content[64:])
    with pytest.raises(InputError, match="cannot be read"):
        _ = read(predictions=path).study


def test_a_missing_file_or_a_folder_is_refused(tmp_path, read):
    for path in (tmp_path / "none.csv", tmp_path / "none.parquet", tmp_path):
        with pytest.raises(InputError, match="cannot be read"):
            read(predictions=path)


def test_a_time_zone_that_is_an_offset_stops_nothing(tmp_path, clean, read, assert_clean, capfd):
    frame = pd.read_csv(io.StringIO(clean["comparisons"]), keep_default_na=False)
    frame["asked"] = pd.Timestamp("2024-05-01T12:00:00+05:30")
    frame.to_parquet(path := tmp_path / "c.parquet")
    assert_clean(read(comparisons=path))
    (judge,) = read(comparisons=path, column=["judge=asked"]).study.judges
    assert pd.Timestamp(judge) == frame["asked"][0]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("days", [-1e20, -1e9, 3e6, 1e20])
def test_a_date_out_of_range_stops_nothing(days, tmp_path, clean, read, assert_clean, capfd):
    path = save(tmp_path / "r.xlsx", data=[[], *typed_rows(clean["references"])], notes=[])
    book = openpyxl.load_workbook(path)
    for sheet in book:
        sheet["E4"] = days
        sheet["E4"].number_format = "yyyy-mm-dd"
    book.save(path)
    assert_clean(read(references=path))
    assert capfd.readouterr().err == ""

    book["data"]["B5"] = datetime.date(2024, 5, 1)
    book.save(path)
    with pytest.raises(InputError, match=r"row 5 \(id 'ref-03'\), column 'value'"):
        _ = read(references=path).study


@pytest.mark.parametrize("writer", ["to_csv", "to_excel", "to_parquet"])
def test_a_pandas_index_gives_the_ids(writer, tmp_path, clean, read, assert_clean):
    frame = pd.read_csv(io.StringIO(clean["predictions"]), keep_default_na=False, index_col=0)
    path = tmp_path / f"p.{writer[3:].replace('excel', 'xlsx')}"
    getattr(frame.rename_axis(None), writer)(path)
    assert_clean(read(predictions=path))


def test_a_margin_is_not_taken_for_ids(tmp_path, read):
    path = save(tmp_path / "r.xlsx", data=[[None, "name", "value"], [None, "a", 1]])
    with pytest.raises(InputError, match=r"no column 'id'.*--column id="):
        read(references=path)
