"""The table of items comes back as it went in, with the result beside it."""

import datetime as dt
import json
import re
import zipfile
from decimal import Decimal
from itertools import pairwise

import numpy as np
import openpyxl
import polars as pl
import pytest
import xlsxwriter
from typer.testing import CliRunner

from rankrefine_jax import DataWarning
from rankrefine_jax._cli import app, results
from rankrefine_jax._cli.files import read_inputs
from rankrefine_jax._workflows.gathering import study_of
from rankrefine_jax._workflows.options import Options

RESULT = ["refined", "refined_std", "lower", "upper", "n_comparisons", "status"]
GERMAN = (
    "\ufeffid;value;prediction;Preis;Charge;barcode;count\n"
    "007;4.689;5125,7;12.500;1.1;1234567890123456789;1\n"
    "b;3,125;4867,9;1.000;1.10;1234567890123456788;2\n"
    "c;;5640,4;950;2E3;1234567890123456787;3\n"
)


def refine(items, output, *flags):
    """Without comparisons, projection gives each query its prediction."""
    words = ["refine", "--items", items, "--method", "projection", *flags]
    words += ["--output", output] if output else []
    run = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert run.exit_code == 0, run.stderr
    return run


def columns(path):
    if path.suffix == ".parquet":
        return pl.read_parquet(path).to_dict(as_series=False)
    sheet = openpyxl.load_workbook(path).active
    return {header: list(cells) for header, *cells in sheet.iter_cols(values_only=True)}


def items(path, text):
    (path / "items.csv").write_text(text, "utf-8")
    return path / "items.csv"


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_cells_with_a_decimal_comma_come_back_as_they_were_meant(suffix, tmp_path):
    refine(items(tmp_path, GERMAN), output := tmp_path / f"out.{suffix}", "--decimal", "comma")
    assert list(columns(output).values())[:8] == [
        ["007", "b", "c"],
        [4689, 3.125, None],
        [5125.7, 4867.9, 5640.4],
        [12500, 1000, 950],
        ["1.1", "1.10", "2E3"],
        [f"123456789012345678{last}" for last in "987"],
        [1, 2, 3],
        [4689, 3.125, 5640.4],
    ]


@pytest.mark.parametrize("cells", [["1.10", "1.2"], ["2E3", "1"], ["1", "1.0"], ["01", "2"]])
def test_text_that_a_number_would_change_stays_text(cells, tmp_path):
    text = "id,value,prediction,batch,mass\na,1.50,1,{},0.25\nb,,2,{},1e-05\n".format(*cells)
    refine(items(tmp_path, text), output := tmp_path / "out.xlsx")
    found = columns(output)
    assert (found["batch"], found["value"], found["mass"]) == (cells, [1.5, None], [0.25, 1e-5])


def test_a_csv_keeps_its_delimiter_its_mark_and_its_byte_order_mark(tmp_path):
    path, output = items(tmp_path, GERMAN), tmp_path / "out.csv"
    refine(path, output, "--decimal", "comma")
    lines = output.read_text("utf-8").splitlines()
    assert all(map(str.startswith, lines, GERMAN.splitlines()))
    assert [line.split(";")[7] for line in lines] == ["refined", "4689,0", "3,125", "5640,4"]
    assert refine(path, None, "--decimal", "comma").stdout.splitlines()[1:] == lines[1:]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_one_command_serves_every_cycle_in_any_encoding(encoding, tmp_path):
    paths = [tmp_path / f"{cycle}.csv" for cycle in range(3)]
    paths[0].write_text("id,value,prediction\nµ,1,2\nä,,3\n", encoding)
    for path, output in pairwise(paths):
        refine(path, output, "--encoding", encoding)
    assert [line[0] for line in paths[2].read_text(encoding).splitlines()] == ["i", "µ", "ä"]


def test_an_unused_column_can_show_the_mark_or_leave_it_open(tmp_path):
    text = "id;value;prediction;mass\na;1;2;{}\nb;;3;2.345\n"
    refine(items(tmp_path, text.format("1.234")), output := tmp_path / "out.xlsx")
    assert columns(output)["mass"] == ["1.234", "2.345"]
    refine(items(tmp_path, text.format("1.234,5")), output := tmp_path / "out.csv")
    assert output.read_text().splitlines()[2].startswith("b;;3;2.345;3,0;")


@pytest.mark.parametrize("decimal", [None, ["comma"]])
@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_limits_mean_the_same_in_the_next_cycle(suffix, decimal, tmp_path):
    path = items(tmp_path, "id;value\na;4.689\nb;<3,125\nc;>1.000\nd;2,345\ne;NA\n")
    inputs = read_inputs(None, None, None, items=path, decimal=["comma"])
    output = tmp_path / f"out.{suffix}"
    results.write_result(pl.DataFrame({"refined": range(5)}), inputs, output, inputs.whole_study)
    study = read_inputs(None, None, None, items=output, decimal=decimal).whole_study
    assert study.reference_value.tolist() == [4689, 3.125, 1000, 2.345]
    assert study.reference_censored.tolist() == [0, -1, 1, 0]
    assert suffix == "parquet" or columns(output)["value"][0] == 4689


def test_every_type_of_parquet_can_be_written(tmp_path):
    moment = dt.datetime(2024, 5, 1, 12, 30)
    cells = {"id": "a", "value": 1, "prediction": 2.0, "text": "12", "flag": True}
    cells |= {"day": moment.date(), "at": moment, "time": moment.time(), "took": dt.timedelta(1.5)}
    cells |= {"zoned": moment.replace(tzinfo=dt.UTC), "list": [1, 2], "record": {"a": "é"}}
    cells |= {"long": 2**62 + 1, "bytes": b"\xff", "price": Decimal("1.50"), "none": None}
    frame = pl.DataFrame([cells, cells | {"id": "b", "value": None}])
    frame.write_parquet(path := tmp_path / "items.parquet")
    for suffix in ("parquet", "xlsx", "csv"):
        refine(path, tmp_path / f"out.{suffix}")
    assert pl.read_parquet(tmp_path / "out.parquet").drop(RESULT).equals(frame)
    row = pl.read_csv(tmp_path / "out.csv").row(0, named=True)
    assert (json.loads(row["list"]), row["day"], row["long"]) == ([1, 2], "2024-05-01", 2**62 + 1)
    found = columns(tmp_path / "out.xlsx")
    for name in ("text", "flag", "at", "time", "took", "price"):
        assert found[name][0] == cells[name]
    assert (found["long"][0], found["record"][0]) == (str(2**62 + 1), '{"a": "é"}')


def with_features(path, output, *patterns, **reading):
    """The features that a table gives, which is then written back with a result."""
    inputs = read_inputs(None, None, None, items=path, **reading)
    study = study_of(inputs, Options(features=patterns))
    result = pl.DataFrame(dict.fromkeys(RESULT, range(inputs.sheet.height)))
    results.write_result(result, inputs, output, study)
    return study.features["features"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("dtype", [pl.List(pl.Float64), pl.Array(pl.Float32, 2)])
def test_embeddings_are_the_same_in_the_next_cycle(dtype, suffix, tmp_path):
    vectors = pl.Series([None, [0.1, -2e-9], [None, 3]], dtype=dtype)
    frame = pl.DataFrame({"id": [*"abc"], "value": [None, 1, 2], "x": vectors})
    frame.write_parquet(path := tmp_path / "items.parquet")
    given = with_features(path, output := tmp_path / f"out.{suffix}", "x")
    np.testing.assert_allclose(given, [[np.nan, np.nan], [0.1, -2e-9], [np.nan, 3]], rtol=1e-7)
    np.testing.assert_array_equal(with_features(output, tmp_path / "next.csv", "x"), given)


def test_an_embedding_too_long_for_a_cell_does_not_cost_the_result(tmp_path):
    frame = pl.DataFrame({"id": [*"ab"], "value": [None, 1], "x": np.full((2, 3072), 1 / 3)})
    frame.write_parquet(path := tmp_path / "items.parquet")
    with pytest.warns(DataWarning, match="lacks the column 'x'.*write CSV or Parquet"):
        with_features(path, output := tmp_path / "out.xlsx", "x")
    assert list(columns(output)) == ["id", "value", *RESULT]


def test_features_come_back_as_numbers_and_a_pattern_takes_in_no_result(tmp_path):
    path = items(tmp_path, "id;value;r1;r2\na;;0,50;4.689\nb;1;1,250;1E3\n")
    with_features(path, output := tmp_path / "out.xlsx", "r*", decimal=["comma"])
    assert columns(output)["r1"] == [0.5, 1.25]
    assert with_features(output, tmp_path / "next.csv", "r*").tolist() == [[0.5, 4689], [1.25, 1e3]]


def test_truth_values_stay_so_in_a_plain_sheet(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "items.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["id", "prediction", "value"], ["a", 1, True], ["b", 0]]):
            sheet.write_row(row, 0, cells)
    refine(path, output := tmp_path / "out.parquet")
    assert pl.read_parquet(output)["value"].dtype == pl.Boolean


@pytest.fixture
def workbook(tmp_path):
    """Makes a workbook whose `value` is a formula, as a table or under a filter."""

    def make(is_table=False, last="Status"):
        headers = ["id", "nM", "value", "prediction", "made", last]
        with xlsxwriter.Workbook(path := tmp_path / "hers.xlsx") as book:
            book.add_worksheet("Read me").write_formula("A1", "=COUNT(Data!C:C)", None, 2)
            sheet, day = book.add_worksheet("Data"), book.add_format({"num_format": "d mmm yy"})
            sheet.merge_range("A1:F1", "Series 4", book.add_format({"bold": True}))
            if is_table:
                sheet.add_table("A2:F6", {"columns": [{"header": name} for name in headers]})
            else:
                sheet.autofilter("A2:F6")
            sheet.write_row("A2", headers, book.add_format({"italic": True}))
            for row, name, nanomolar in (3, "Mpro_x0072_0A", 10), (4, "b", "<3"), (6, "c", 100):
                sheet.write_row(f"A{row}", [name, nanomolar, None, row + 0.5, None, "made"])
                sheet.write_datetime(f"E{row}", dt.date(2024, 5, row), day)
            sheet.write_formula("C3", "=9-LOG10(B3)", None, 8)
            sheet.write_formula("C6", "=9-LOG10(B6)", None, 7)
            sheet.write("A8", "Note: b is being measured again")
            sheet.write_comment("B4", "cloudy")
            sheet.add_sparkline("F1", {"range": "D3:D6"})
            sheet.set_column("G:XFD", None, None, {"hidden": True})
        return path

    return make


@pytest.mark.parametrize("is_table", [False, True])
def test_a_workbook_comes_back_whole_through_two_cycles(is_table, workbook, tmp_path):
    path, first, second = workbook(is_table, "Stage"), tmp_path / "1.xlsx", tmp_path / "2.xlsx"
    refine(path, first)
    refine(first, second)
    for output in (first, second):
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(output) as new:
            for part in ("worksheets/sheet1", "styles", "comments1", "sharedStrings"):
                assert new.read(f"xl/{part}.xml") == old.read(f"xl/{part}.xml")
            assert is_table or b">Data!$A$2:$L$6<" in new.read("xl/workbook.xml")
            assert b"<x14:sparkline>" in new.read("xl/worksheets/sheet2.xml")
        with pytest.warns(UserWarning, match="Sparkline"):
            sheet = openpyxl.load_workbook(output)["Data"]
        assert [cell.value for cell in sheet[2][6:]] == RESULT
        assert [cell.value for cell in sheet["G"][2:]] == [8, 4.5, None, 7, None, None]
        assert (sheet["C3"].value, sheet["B3"].value) == ("=9-LOG10(B3)", 10)
        assert (sheet["E3"].number_format, sheet["G2"].font.italic) == ("d mmm yy", True)
        assert [sheet.column_dimensions[x].hidden for x in "GLM"] == [False, False, True]
        assert (sheet.tables["Table1"] if is_table else sheet.auto_filter).ref == "A2:L6"


def test_columns_of_an_earlier_result_are_used_again_or_emptied(workbook, tmp_path):
    first, second = tmp_path / "1.xlsx", tmp_path / "2.xlsx"
    for path, output, added in (workbook(), first, "prob_top"), (first, second, "prob_above"):
        with pytest.warns(UserWarning, match="1 line of notes"):
            inputs = read_inputs(None, None, None, items=path)
        result = pl.DataFrame(dict.fromkeys([*RESULT, added], [int(output.stem)] * 3))
        results.write_result(result, inputs, output, inputs.whole_study)
    with pytest.warns(UserWarning, match="Sparkline"):
        _, header, row, *_ = openpyxl.load_workbook(second)["Data"].values
    assert header[5:] == ("Status", *RESULT, "prob_top", "prob_above")
    assert row[5:] == ("made", *[2] * 6, None, 2)


def test_what_cannot_be_kept_is_said(workbook, tmp_path):
    output = tmp_path / "out.xlsx"
    assert "cannot join the table" in refine(workbook(True, "Status"), output).stderr
    assert "Rename its column 'status'" in refine(workbook(last="status"), output).stderr
    found = columns(output)
    assert (found["id"][0], found["nM"]) == ("Mpro_x005F_x0072_0A", [10, "<3", 100])  # as stored
    assert found["made"][0] == dt.datetime(2024, 5, 3)
    refine(workbook(), tmp_path / "out.parquet")
    assert columns(tmp_path / "out.parquet")["made"][0] == dt.date(2024, 5, 3)


def rewritten(path, change):
    """As another program might have written the sheet of items."""
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    parts["xl/worksheets/sheet1.xml"] = change(parts["xl/worksheets/sheet1.xml"].decode())
    with zipfile.ZipFile(path, "w") as new:
        for name, content in parts.items():
            new.writestr(name, content)
    return path


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x="),
        lambda xml: re.sub(r' r="\w+"', "", xml),
        lambda xml: xml.replace(
            "</sheetData>", '</sheetData><mergeCells><mergeCell ref="C1:D1"/></mergeCells>'
        ),
        lambda xml: xml.replace("<pageMargins", "<pageMargins a='\x01'"),
    ],
    ids=["prefixed", "cells without places", "a wide header", "ill-formed"],
)
def test_other_programs_workbooks_get_their_result(change, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "items.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["id", "prediction", "value"], ["a", 1, 2], ["b", 3]]):
            sheet.write_row(row, 0, cells)
    run = refine(rewritten(path, change), output := tmp_path / "out.xlsx")
    assert columns(output)["refined"] == [2, 3]
    assert ("could not be edited" in run.stderr) == ("\x01" in change("<pageMargins"))
