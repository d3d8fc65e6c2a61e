import threading

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import rankrefine_jax as rr
from rankrefine_jax import DataWarning, InputError


@pytest.fixture
def ask(predictions, references, pairs):
    tables = {"predictions": predictions, "references": references, "pairs": pairs}
    return lambda judge, **changes: rr.judges.ask(judge, **tables | {"description": "id"} | changes)


@pytest.mark.parametrize("kind", [bool, int, float, np.bool_, np.float32, jnp.asarray])
def test_any_truth_value_or_number_is_an_answer(ask, kind):
    answers = ask(lambda a, b: kind(a > b))
    assert answers.comparisons["outcome"].to_list() == [0, 1, 1]


def test_pandas_ids_and_descriptions_keep_their_types():
    predictions = pd.DataFrame({"id": [10, 9], "prediction": 0.0, "x": [np.ones(10), np.ones(2)]})
    references = pd.DataFrame({"id": [3], "value": 0.0, "x": [np.ones(9)]}, index=[5])
    pairs = pd.DataFrame({"left": [10, 3], "right": [3, 9]}, index=[7, 7])
    answers = rr.judges.ask(
        lambda a, b: a.sum() / (a.sum() + b.sum()), predictions, references, pairs, description="x"
    )
    assert answers.comparisons["left"].tolist() == [10, 3]
    assert answers.comparisons["outcome"].tolist() == pytest.approx([10 / 19, 9 / 11])


@pytest.mark.parametrize("nothing", [None, np.nan])
def test_no_answer_in_one_order_leaves_the_pair_missing(ask, nothing):
    with pytest.warns(DataWarning, match="1 declined"):
        answers = ask(lambda a, b: nothing if a == "q1" else 0.5)
    assert answers.comparisons["outcome"].to_list() == [0.5, None, 0.5]


@pytest.mark.parametrize("returned", [70, -1, "A", [1, 0]])
def test_any_other_result_is_an_error(ask, returned):
    with pytest.raises(rr.judges.JudgeError, match=r"returned .* for 'q0' and 'r1'"):
        ask(lambda a, b: returned)


def test_a_repeated_pair_is_asked_once_and_in_the_callers_thread(ask):
    threads = []
    pairs = pl.DataFrame({"left": ["q0", "r1", "q0"], "right": ["r1", "q0", "r1"]})
    answers = ask(lambda a, b: threads.append(threading.current_thread()) or a > b, pairs=pairs)
    assert threads == [threading.current_thread()] * 2
    assert answers.comparisons["outcome"].to_list() == [0, 1, 0]


@pytest.mark.parametrize("concurrency", [1, 3])
def test_an_exception_passes_through_and_loses_no_answer(ask, log, concurrency):
    answered = []

    def judge(a, b):
        if a == "r8":
            raise KeyboardInterrupt
        answered.append((a, b))
        return a > b

    with pytest.raises(KeyboardInterrupt):
        ask(judge, log=log, name="mine", concurrency=concurrency)
    assert ask(lambda a, b: a > b, log=log, name="mine").reused == len(answered) >= 3


def test_no_pairs_give_an_empty_table(ask, pairs):
    assert ask(max, pairs=pairs.clear()).comparisons.shape == (0, 4)


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [("q0", "r99", "is no id"), ("r1", "r1", "also the left item")],
)
def test_a_useless_pair_is_refused(ask, left, right, message):
    with pytest.raises(InputError, match=message):
        ask(max, pairs=pl.DataFrame({"left": [left], "right": [right]}))


def test_bad_descriptions_and_judges_are_refused(ask, predictions, log):
    with pytest.raises(InputError, match="must not see"):
        ask(max, predictions=predictions.with_columns(value=1.0), description=" Value")
    with pytest.raises(InputError, match=r"'q1'.*empty"):
        ask(
            max,
            predictions=predictions.with_columns(text=pl.Series(["a", "", "c"])),
            description="text",
        )
    with pytest.raises(InputError, match="needs name="):
        ask(max, log=log)
    with pytest.raises(InputError, match="Pass a LanguageModel"):
        ask("a-model")
