"""From frames to a study, and from a study to batches."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankrefine_jax import DataWarning, InputError
from rankrefine_jax._data.frames import from_frames, pair_frame
from rankrefine_jax._data.progress import reporting_to
from rankrefine_jax._data.study import Comparisons
from rankrefine_jax._workflows.batches import batches, map_batches

pytestmark = pytest.mark.filterwarnings("error")

PREDICTIONS = {"id": ["q", "p"], "prediction": [1.0, 2.0]}
REFERENCES = {"id": ["b", "a"], "value": [3, 4]}


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
def study_of(request):
    def study_of(comparisons=None, predictions=PREDICTIONS, references=REFERENCES):
        tables = (predictions, references, comparisons)
        return from_frames(*(None if t is None else request.param(t) for t in tables)).study

    return study_of


def test_a_study_is_sorted_and_turned_towards_the_query(study_of):
    study = study_of(
        {
            "left": ["q", "b", "b"],
            "right": ["a", "p", "a"],
            "outcome": [1.0, 0.25, 0.0],
            "judge": ["y", None, "x"],
        },
    )
    assert (study.query_ids.tolist(), study.prediction.tolist()) == (["p", "q"], [2, 1])
    assert study.reference_value.tolist() == [4, 3]
    assert study.judges == ("", "x", "y")
    assert {name: array.tolist() for name, array in vars(study.comparisons).items()} == {
        "query": [0, 1],
        "reference": [1, 0],
        "outcome": [0.75, 1],
        "query_on_left": [False, True],
        "judge": [0, 2],
    }
    assert [array.tolist() for array in vars(study.pairs).values()] == [[1], [0], [0], [1]]


@pytest.mark.parametrize(
    ("column", "cell", "outcome"),
    [
        *(("outcome", cell, 1) for cell in (1, True, "TRUE", ">", " Left", "yes", "1.0", "100%")),
        *(("outcome", cell, 0) for cell in (0.0, False, "false", "<", "right", "no")),
        *(("outcome", cell, 0.5) for cell in ("=", "tie", "0,5", "50%")),
        ("winner", "q", 1),
        ("winner", "a", 0),
        ("winner", "Tie", 0.5),
    ],
)
def test_ways_to_write_an_answer(column, cell, outcome, study_of):
    with pytest.warns(DataWarning, match="1 comparison with no answer"):
        study = study_of({"left": ["q", "p"], "right": ["a", "a"], column: [cell, None]})
    assert study.comparisons.outcome.tolist() == [outcome]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"outcome": [-1]}, "column 'outcome': '-1' is not between 0 and 1"),
        ({"outcome": ["maybe"]}, "'maybe' is not an outcome"),
        ({"winner": ["b"]}, "'b' is neither the left id nor the right"),
        ({"winner": ["a"]}, "contradicts the row's outcome"),
        ({"left": ["Q "]}, "'Q ' is no id.*it is not 'q'"),
        ({"right": [None]}, "column 'right': the cell is empty"),
    ],
)
def test_faulty_comparisons(change, fault, study_of):
    with pytest.raises(InputError, match=f"comparisons, position 0 .*{fault}"):
        study_of({"left": ["q"], "right": ["a"], "outcome": [1]} | change)


def test_an_optional_column_is_whole_or_empty(study_of):
    assert study_of(predictions=PREDICTIONS | {"std": [None, None]}).std is None
    with pytest.raises(InputError, match=r"position 1 \(id 'p'\), column 'std': the cell is empty"):
        study_of(predictions=PREDICTIONS | {"std": [1.0, np.nan]})


@pytest.mark.parametrize("nothing", [None, {}, {"left": [], "right": [], "outcome": []}])
def test_there_may_be_no_comparisons(nothing, study_of):
    assert study_of(nothing).counts.tolist() == [0, 0]


@pytest.mark.parametrize("left", [[7], [7.0], ["7"]])
def test_ids_of_different_types_match_by_their_text(left, study_of):
    comparisons = {"left": left, "right": ["a"], "outcome": [1]}
    assert study_of(comparisons, {"id": [7], "prediction": [0]}).counts.tolist() == [1]
    with pytest.raises(InputError, match="it is not '007'"):
        study_of(comparisons, {"id": ["007"], "prediction": [0]})


@pytest.mark.parametrize("dtype", [object, "category"])
def test_pandas_columns_of_mixed_types(dtype):
    comparisons = {"left": [7, "a"], "right": ["b", 7.0], "outcome": [True, "tie"]}
    study = from_frames(
        pd.DataFrame({"id": [7], "prediction": [0.5]}).convert_dtypes(),
        pd.DataFrame(REFERENCES),
        pd.DataFrame(comparisons, dtype=dtype),
    ).study
    assert study.comparisons.outcome.tolist() == [0.5, 1]


def test_pandas_needs_no_pyarrow():
    script = """
import sys
sys.modules["pyarrow"] = None
import numpy as np, pandas as pd
from rankrefine_jax._data.frames import from_frames, query_frame
predictions = pd.DataFrame({"id": ["q"], "prediction": [1.0]})
comparisons = pd.DataFrame({"left": ["q"], "right": ["a"], "outcome": ["left"]})
inputs = from_frames(predictions, pd.DataFrame({"id": ["a"], "value": [1]}), comparisons)
columns = {"n": inputs.study.counts, "status": np.array(["ok"], object), "x": np.array([np.nan])}
print(query_frame(predictions, inputs, columns).values.tolist())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "[['q', 1, 'ok', nan]]\n", result.stderr


@pytest.mark.parametrize("table", ["p.csv", PREDICTIONS, pl.LazyFrame(PREDICTIONS)])
def test_only_frames_are_taken(table):
    with pytest.raises(InputError, match=r"predictions is a .* pandas or Polars DataFrame"):
        from_frames(table, pl.DataFrame(REFERENCES), None)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("reference", "row"), [(5, [10, 5]), ("a", ["10", "a"])])
def test_pairs_keep_a_shared_id_type(kind, reference, row):
    frames = kind({"id": [2, 10], "prediction": [0, 0]}), kind({"id": [reference], "value": [1]})
    pairs = pair_frame(*frames, from_frames(*frames, None), np.array([0]), np.array([2]))
    assert type(pairs) is kind
    assert pairs.to_numpy().tolist() == [row]


INDEX = st.integers(0, 2) | st.just(2**31 - 1)
OUTCOME = st.sampled_from([0.0, -0.0, 0.5, 1.0]) | st.floats(0, 1, width=32, allow_subnormal=False)


@given(st.lists(st.tuples(INDEX, INDEX, INDEX, st.booleans(), OUTCOME), min_size=1))
def test_comparisons_sort_as_python_does(rows):
    query, reference, judge, side, outcome = zip(*rows, strict=True)
    c = Comparisons.of(query, reference, outcome, query_on_left=side, judge=judge)
    columns = (c.query, c.reference, c.judge, c.query_on_left, c.outcome)
    assert list(zip(*(column.tolist() for column in columns), strict=True)) == sorted(rows)


@given(st.lists(st.integers(0, 40) | st.integers(0, 3000), min_size=1))
def test_batches_hand_each_query_its_own_comparisons(counts):
    counts = np.array(counts)
    owner = np.repeat(np.arange(len(counts)), counts) + 1
    reports = []
    with reporting_to(lambda *report: reports.append(report)):
        sums, own = map_batches(lambda b: (b.pad(owner, 0).sum(1), b.take(counts)), counts)
    assert sums.tolist() == (counts * (np.arange(len(counts)) + 1)).tolist()
    assert own.tolist() == counts.tolist()
    assert reports[-1] == (len(counts), len(counts))


def test_changing_sizes_reuse_few_shapes():
    rng = np.random.default_rng(0)
    sizes = (1, 7, 300, 2_000, 9_000, 50_000)
    shapes = {batch.mask.shape for n in sizes for batch in batches(rng.integers(0, 31, n))}
    assert shapes == {(256, 32), (8192, 32)}
