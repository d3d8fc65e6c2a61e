"""What laboratories and benchmarks write in a cell, and what could be taken for something else."""

import logging

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rankrefine_jax as rr
from rankrefine_jax import DataWarning, InputError
from rankrefine_jax._cli.files import read_inputs
from rankrefine_jax._data.frames import from_sheet

pytestmark = pytest.mark.filterwarnings("error")

IDS = list("abcdef")
ITEMS = pl.DataFrame({"id": IDS, "value": [1, 2, 3, 4, 5, None], "prediction": 0.5})


def sheet(**columns):
    items = ITEMS.with_columns(pl.Series(name, cells) for name, cells in columns.items())
    return from_sheet(items, None, None)


@pytest.mark.parametrize("signs", [["<", "=", ">", None, "<="], ["'<'", "'='", "'>='", "~", " ≤ "]])
def test_a_qualifier_makes_limits_once_it_is_named(signs, tmp_path):
    ITEMS.with_columns(Relation=pl.Series([*signs, "<"])).write_csv(path := tmp_path / "i.csv")
    with pytest.warns(DataWarning, match=r"'Relation'.*line 2.*--column qualifier="):
        assert not read_inputs(None, None, None, items=path).whole_study.reference_censored.any()
    inputs = read_inputs(None, None, None, items=path, column=["qualifier=relation"])
    assert inputs.whole_study.reference_censored.tolist() == [-1, 0, 1, 0, -1]
    with pytest.raises(InputError, match=r"line 2.*makes the value a limit"):
        _ = inputs.study


def test_measurements_and_the_truth_take_a_qualifier():
    rows = pl.DataFrame({"id": ["f", "f"], "qualifier": [">", "="], "value": [9, 7]})
    assert from_sheet(ITEMS, None, None, rows).whole_study.measurements.censored[-2:].sum() == 1
    result = pl.DataFrame({"id": ["e", "f"], "refined": 5})
    truth = rows.with_columns(id=result["id"])
    with pytest.warns(DataWarning, match="1 value that are only limits"):
        assert rr.evaluate_table(result, truth)["error"].to_list() == [2]
    with pytest.warns(DataWarning, match="'op'"):
        _ = from_sheet(ITEMS, None, None, rows.rename({"qualifier": "op"})).whole_study
    with pytest.warns(DataWarning, match="'op'"):
        rr.evaluate_table(result, truth.rename({"qualifier": "op"}))


def test_a_faulty_qualifier_is_refused_and_other_flags_of_that_name_are_not():
    with pytest.raises(InputError, match="'about' is not a qualifier"):
        _ = sheet(qualifier=["<", "about", *"===="]).whole_study
    with pytest.raises(InputError, match="'>1' contradicts its qualifier"):
        _ = sheet(qualifier=list("<====="), value=[">1", *"2345", None]).whole_study
    assert not sheet(qualifier=list("UJUJUJ")).whole_study.reference_censored.any()


@pytest.mark.parametrize("kind", [pl.DataFrame, pd.DataFrame])
@pytest.mark.parametrize(("good", "bad"), [(True, False), ("TRUE", "False"), ("PASS", " fail")])
def test_passes_and_fails_are_ones_and_zeros(kind, good, bad):
    items = kind({"id": IDS[:3], "value": [None, good, bad], "grader": [bad, good, good]})
    inputs = from_sheet(items, None, None)
    assert inputs.whole_study.reference_value.tolist() == [1, 0]
    assert inputs.scores("grader").tolist() == [0, 1, 1]


@pytest.mark.parametrize("word", ["PENDING", "FAIL"])
def test_a_word_among_numbers_is_to_be_left_empty(word):
    with pytest.raises(InputError, match=f"'{word}' is not.*leave the cell empty"):
        _ = sheet(value=[*"12345", word]).whole_study


@pytest.mark.parametrize("column", ["outcome", "winner"])
def test_verdicts_that_compare_the_letters(column):
    verdicts = ["A>>B", "[[A>B]]", "A=B", "B > A", "B>>A", "a<b"]
    answers = pl.DataFrame({"left": "f", "right": "a", column: verdicts, "judge": IDS})
    outcomes = from_sheet(ITEMS, answers, None).whole_study.comparisons.outcome
    assert outcomes.tolist() == [1, 1, 0.5, 0, 0, 0]


def winners(ranks):
    rankings = pl.DataFrame({"list": 1, "id": IDS[: len(ranks)], "rank": ranks})
    links = from_sheet(ITEMS, None, rankings).whole_study.links
    return sorted(IDS[i - 1] for i in np.where(links.outcome, links.left, links.right))


@pytest.mark.parametrize("code", [-99, -1])
def test_a_negative_code_among_ranks_is_not_ranked(code):
    with pytest.warns(DataWarning, match="no rank"), pytest.warns(DataWarning, match=f"{code} in"):
        assert winners([2, code, 1, code]) == ["c"]


def test_a_rank_of_zero_is_the_greatest_but_never_without_a_word(caplog):
    with pytest.warns(DataWarning, match=r"Ranks below 1.*id 'c'.*'not ranked'"):
        assert winners([2, 1, 0]) == ["b", "c", "c"]
    caplog.set_level(logging.INFO)
    assert winners([0, 1, 2]) == ["a", "a", "b"]
    assert "not ranked" in caplog.text
    assert winners([-3, -2, -1]) == ["a", "a", "b"]


@pytest.mark.parametrize("slip", ["Alpha", "alpha ", "al pha", "alpha\N{ZERO WIDTH SPACE}"])
def test_two_spellings_of_a_group_or_a_judge_are_pointed_out(slip):
    with pytest.warns(DataWarning, match="'series' has names that differ only.*'alpha'"):
        sheet(series=[*["alpha"] * 4, slip, "beta"]).grouping("series")
    answers = pl.DataFrame({"left": "f", "right": "a", "outcome": 1, "judge": ["alpha", slip]})
    with pytest.warns(DataWarning, match="'judge' has names that differ only"):
        _ = from_sheet(ITEMS, answers, None).whole_study


def test_so_are_two_spellings_of_a_list_and_of_a_calibration_s_group():
    rankings = pl.DataFrame({"list": ["x", "x", "X", "X"], "id": IDS[2:], "rank": [1, 2, 3, 4]})
    with pytest.warns(DataWarning, match="'list' has names that differ only"):
        _ = from_sheet(ITEMS, None, rankings).whole_study
    with pytest.warns(DataWarning, match="with the calibration.*'Alpha', 'alpha'"):
        sheet(series=["Alpha"] * 6).grouping("series", ("alpha", "beta"))


def test_scaffolds_may_differ_in_case_alone():
    assert len(sheet(ring=["c1ccccc1", "C1CCCCC1"] * 3).grouping("ring").names) == 2


def test_groups_that_are_named_only_in_their_first_rows_are_pointed_out():
    with pytest.warns(DataWarning, match="in one row only"):
        sheet(series=["x", None, None, "y", None, None]).grouping("series")


def test_the_user_s_status_is_still_hers_beside_an_earlier_result():
    assert sheet(Status=["made"] * 6, status=["ok"] * 6).grouping("status").names == ("made",)


def test_evaluate_tells_the_result_s_status_from_the_user_s():
    result = pl.DataFrame({"id": IDS[:2], "Status": "ok", "refined": 0})
    result = result.with_columns(status=pl.Series(["reference", "ok"]))
    assert rr.evaluate_table(result, ITEMS[:2])["error"].to_list() == [2]
