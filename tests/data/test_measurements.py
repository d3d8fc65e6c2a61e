"""From a table of measurements to the labels of a study."""

import numpy as np
import polars as pl
import pytest

import rankrefine_jax as rr
from rankrefine_jax._cli.files import read_inputs
from rankrefine_jax._data.frames import from_sheet
from rankrefine_jax._workflows.gathering import study_of
from rankrefine_jax._workflows.options import Options

ITEMS = pl.DataFrame({"id": list("dcba"), "value": [None, 7.0, 4.0, None], "prediction": 1.0})
NAN = np.nan


def measured(*rows):
    return pl.DataFrame(rows, ["id", "value", "std"][: len(rows[0])], orient="row")


def labels(study):
    rows = study.measurements
    return list(zip(study.reference_ids[rows.reference], rows.value, rows.std, strict=True))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("a", 2), ("a", 1)], [("a", 1, NAN), ("a", 2, NAN), ("b", 4, 0), ("c", 7, 0)]),
        ([("a", 1)], [("a", 1, 0), ("b", 4, 0), ("c", 7, 0)]),
        ([("b", 5, 2), ("a", 1, None)], [("a", 1, NAN), ("b", 4, NAN), ("b", 5, 2), ("c", 7, 0)]),
        (
            [("a", 2, 3), ("a", 1, 2), ("d", 9, None)],
            [("a", 1, 2), ("a", 2, 3), ("b", 4, 0), ("c", 7, 0), ("d", 9, 0)],
        ),
    ],
)
def test_an_error_is_fitted_only_if_repeats_can_show_it(rows, expected):
    for order in (rows, rows[::-1]):
        study = from_sheet(ITEMS, None, None, measured(*order)).whole_study
        np.testing.assert_equal(labels(study), expected)


def test_a_reference_has_the_mean_of_its_labels_and_an_empty_row_makes_none():
    rows = measured(("a", "<3"), ("a", "4"), ("b", "6"), ("c", ">9"), ("d", "NA"))
    with pytest.warns(rr.DataWarning, match="Left out 1 measurement with no value.*id 'd'"):
        study = from_sheet(ITEMS, None, None, rows).whole_study
    assert study.query_ids.tolist() == ["d"]
    assert study.reference_value.tolist() == [3.5, 5, 8]
    assert study.reference_censored.tolist() == [-1, 0, 1]
    assert study.measurements.censored.tolist() == [-1, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([("e", 1)], {}, "measurements, position 0 .*'e' is no id of items"),
        ([("a", 1, -1)], {}, "column 'std': '-1' is negative"),
        ([("a", "1 mM")], {}, "'1 mM' is not a finite number"),
        ([("a", 1, 0), ("a", 2, 0)], {}, "position 1 .*both have a std of 0"),
        ([("a", 3), ("a", -1)], {"bounds": (0, 9)}, "position 1 .*'-1' is below the bound 0"),
        ([("c", 1)], {"bounds": (0, 6)}, "items, position 1 .*'7' is above the bound 6"),
        ([("a", 1)], {"method": "temp"}, "'temp' takes no measurements"),
    ],
)
def test_bad_measurements_are_refused_by_their_cause(rows, options, message):
    with pytest.raises(rr.InputError, match=message):
        study_of(from_sheet(ITEMS, None, None, measured(*rows)), Options(**options))


@pytest.fixture
def read(tmp_path):
    def read(column=None, **texts):
        paths = {role: tmp_path / f"{role}.csv" for role in texts}
        for role, path in paths.items():
            path.write_text(texts[role])
        tables = paths.pop("predictions", None), paths.pop("references", None)
        return study_of(read_inputs(*tables, None, column=column, **paths), Options())

    return read


def test_files_need_no_column_of_values_beside_the_measurements(read):
    rows, expected = "id;IC50\na;1,5\na;2,5\n", [("a", 1.5, NAN), ("a", 2.5, NAN)]
    given = {"column": ["measurements.value=IC50"], "measurements": rows}
    for items in ("Plate 4\nid,x\na,1\nb,2\n", '"","x"\n"a",1\n"b",2\n', "id\na\nb\n"):
        np.testing.assert_equal(labels(read(items=items, **given)), expected)
    two = {"predictions": "id,prediction\nb,1\n", "references": "id\na\n"}
    np.testing.assert_equal(labels(read(**two, **given)), expected)
    with pytest.raises(rr.InputError, match="'b' is a query"):
        read(**two, measurements="id,value\na,1\nb,2\n")
    with pytest.raises(rr.InputError, match=r"references.csv has no column 'value'"):
        read(**two)
    with pytest.raises(rr.InputError, match="quote"):
        read(items='id,x\na,"1\nb,2\nc,3\nd,4"\n', **given)


def test_one_file_cannot_be_both_the_items_and_the_measurements(tmp_path):
    ITEMS.write_csv(path := tmp_path / "items.csv")
    with pytest.raises(rr.InputError, match="would count twice"):
        read_inputs(None, None, None, items=path, measurements=path)
