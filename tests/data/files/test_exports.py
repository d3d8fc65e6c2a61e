"""What arenas and annotation tools export, and what people type."""

import io
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from rankrefine_jax import InputError
from rankrefine_jax._data.ids import Items
from rankrefine_jax._data.outcomes import read_outcomes

pytestmark = pytest.mark.filterwarnings("error")

CASES = Path(__file__).parent / "cases"


def test_a_winner_may_name_its_column(read, assert_clean):
    path = CASES / "arena-winner/comparisons.csv"
    assert_clean(read(comparisons=path, column=["left=model_a", "right=model_b"]))


@pytest.fixture
def outcome(read):
    """The outcome of a single row about the items a and q, under the given header."""

    def outcome(header, row):
        left, right, _ = header.split(",")
        inputs = read(
            predictions="id,prediction\nq,0\n",
            references="id,value\na,1\nc,2\n",
            comparisons=f"{header}\n{row}\n",
            column=[f"left={left}", f"right={right}"],
        )
        table, items = inputs.comparisons[0], Items(inputs.ids, 1)
        return read_outcomes(table, items, items.find(table, "left"), items.find(table, "right"))[0]

    return outcome


@pytest.mark.parametrize("column", ["outcome", "winner"])
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["A", "L", "l", "model_a", "First"], 1),
        (["B", "b", "R", "Model B", "second"], 0),
        (["same", "Tie (bothbad)", "tie (inconsistent)", "both_bad", "both good"], 0.5),
        (["?", "-", "'-", "Skip", "unsure", "don't know", "left?"], np.nan),
    ],
)
def test_a_clear_word_is_an_answer_and_a_doubt_is_none(column, words, expected, outcome):
    found = [outcome(f"first,second,{column}", f"q,c,{word}") for word in words]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("column", ["outcome", "winner"])
@pytest.mark.parametrize("word", ["maybe left", "A or B", "tiepolo", "model_c", "both"])
def test_any_other_word_is_an_error_that_names_the_cell(column, word, outcome):
    with pytest.raises(InputError, match=f"line 2 .*column '{column}': '{word}' is"):
        outcome(f"left,right,{column}", f"q,c,{word}")


@pytest.mark.parametrize("word", ["model_a", "A"])
def test_a_letter_follows_its_column_to_the_other_side(word, outcome):
    assert outcome("model_b,model_a,winner", f"q,c,{word}") == 0


def test_a_letter_that_is_an_id_is_never_taken_for_a_side(outcome):
    assert outcome("left,right,winner", "q,a,a") == 0
    with pytest.raises(InputError, match="neither the left id nor the right"):
        outcome("left,right,winner", "q,c,a")
    with pytest.raises(InputError, match="could mean a side or the item"):
        outcome("left,right,outcome", "q,a,a")


def test_json_lines(read, assert_clean):
    assert_clean(read(comparisons=CASES / "jsonl-battles/comparisons.jsonl"))


@pytest.mark.parametrize("role", ["predictions", "references", "comparisons"])
@pytest.mark.parametrize("name", ["lines.ndjson", "lines.json", "array.json"])
def test_json_with_other_fields(name, role, tmp_path, clean, read, assert_clean):
    rows = pl.read_csv(io.StringIO(clean[role])).to_dicts()
    rows[1] = {"turns": [{"text": "\ud83d\n", "text ": 1e400}], **rows[1]}
    lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))
    (tmp_path / name).write_text(json.dumps(rows, indent=1) if "array" in name else lines, "utf-8")
    assert_clean(read(**{role: tmp_path / name}))


def test_json_keeps_long_ids_and_loads_further_columns(tmp_path, read):
    path = tmp_path / "p.jsonl"
    rows = [{"id": 2**63 + 1, "prediction": 1.234}, {"id": 7.0, "prediction": "2,5", "name": "x"}]
    path.write_text("\n".join(map(json.dumps, rows)))
    inputs = read(predictions=path, comparisons="left,right,winner", decimal=["predictions=comma"])
    assert inputs.predictions.text("id").to_list() == [str(2**63 + 1), "7"]
    assert inputs.predictions.text("name").to_list() == [None, "x"]
    assert inputs.study.prediction.tolist() == [2.5, 1.234]


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('{"id": "b", "predi', "line 3: this is not JSON"),
        ('["b", 2]', "line 3: this is not a JSON object"),
        ('{"id": "b", "prediction": null}', r"line 3 \(id 'b'\).*is empty"),
        ('{"id": "b", "prediction": [1, 2]}', r"line 3 \(id 'b'\).*not a finite number"),
        ('{"id": "b", "prediction": 1, "prediction": 2}', "line 3: 'prediction' occurs twice"),
        (r'{"id": "\ud83d", "prediction": 1}', "broken text"),
    ],
)
def test_faults_in_json_are_named(line, fault, tmp_path, read):
    path = tmp_path / "p.jsonl"
    path.write_text('{"id": "a", "prediction": 1}\n\n' + line)
    with pytest.raises(InputError, match=fault):
        _ = read(predictions=path).study
