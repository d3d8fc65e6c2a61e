import shutil
from pathlib import Path

import polars as pl
import pytest

import rankrefine_jax as rr
from rankrefine_jax import DataWarning, InputError
from rankrefine_jax._judges.language_model import ModelJudge
from rankrefine_jax._judges.log import AnswerLog, fingerprint

SAMPLE = Path(__file__).with_name("answers-v1.jsonl")


@pytest.fixture
def ask(predictions, references, pairs, log):
    def ask(name="mine", **options):
        return rr.judges.ask(
            lambda a, b: a > b,
            predictions,
            references,
            pairs,
            description="text",
            log=log,
            name=name,
            **options,
        )

    return ask


def test_a_log_of_version_1_is_still_read(ask, log):
    shutil.copy(SAMPLE, log)
    with pytest.warns(DataWarning, match="1 declined"):
        answers = ask(name="sample")
    assert answers.comparisons["outcome"].to_list() == [0.875, None, 1.0]
    assert (answers.calls, answers.reused) == (0, 6)


def test_a_models_answers_of_version_1_are_still_recognised():
    model = rr.judges.LanguageModel("m", base_url="http://127.0.0.1:8000/v1", property="size")
    entries = [entry for entry in AnswerLog(SAMPLE).read() if entry.judge == "m"]
    identity = ModelJudge(model, "m").identity  # makes no call
    assert entries[0].question == fingerprint(identity, "size 2.5", "size 1")
    problems = [entry.answer.problem for entry in entries]
    assert problems == [None, "failed", "refused", "empty", "cut off", "unclear"]
    assert entries[4].answer.max_tokens == 1024


def test_a_log_torn_at_any_byte_loses_only_its_torn_line(ask, log):
    expected = ask().comparisons
    whole = log.read_bytes()
    one_line = whole.index(b"\n")
    for end in [1, 5, 12, 40, one_line - 1, one_line, one_line + 1, one_line + 9, len(whole) - 1]:
        log.write_bytes(whole[:end])
        answers = ask()
        assert answers.reused == whole[:end].count(b"}")
        assert answers.comparisons.equals(expected)
        assert log.read_bytes() == whole


def test_a_dry_run_leaves_a_torn_log_alone(ask, log):
    log.write_text('{"version": 1, "ju')
    assert ask(dry_run=True).pending == 6
    assert log.read_text() == '{"version": 1, "ju'


def test_a_log_saved_by_an_editor_or_joined_to_another_is_read(ask, log):
    ask()
    lines = log.read_bytes().replace(b"\n", b"\r\n")
    log.write_bytes(b"\xef\xbb\xbf" + lines + b"\r\n" + SAMPLE.read_bytes())
    assert ask().reused == 6


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,value", "line 1: this is not a line of an answer log"),
        ('{"version": 1, "ju\n' + SAMPLE.read_text(), "line 1: this is not"),
        (SAMPLE.read_text().replace("0.25", "25"), "line 2: this is not"),
        ('{"version": 2}\n', "of version 2"),
        ('{"version": 1, "kind": "a calibration"}', "line 1: this is not"),
    ],
    ids=["table", "damaged", "outcome", "newer", "other-json"],
)
def test_another_file_is_refused_and_left_alone(ask, log, content, message):
    log.write_text(content)
    with pytest.raises(InputError, match=message):
        ask()
    assert log.read_text() == content


def test_a_log_that_cannot_be_written_is_refused_before_any_call(server, ask_model, tmp_path):
    with pytest.raises(InputError, match="cannot be used as the log"):
        ask_model(log=tmp_path / "absent" / "answers.jsonl")
    assert not server.requests


def test_answers_are_reused_only_for_the_same_question(server, ask_model, predictions, pairs):
    assert ask_model().calls == 6
    assert ask_model(model="other").calls == 6
    assert ask_model(model="other-still", name="m").calls == 6
    assert ask_model(property="weight").calls == 6
    assert ask_model(base_url=server.url + "/other").calls == 6
    edited = predictions.with_columns(pl.col("text").replace("size 2.5", "size 0.5"))
    answers = ask_model(predictions=edited)
    assert (answers.calls, answers.comparisons["outcome"][0]) == (2, 0)

    swapped = pairs.select(left="right", right="left")
    answers = ask_model(base_url=server.url + "/", pairs=swapped, predictions=predictions.reverse())
    assert (answers.calls, answers.comparisons["outcome"].to_list()) == (0, [0, 1, 0])


def test_a_function_under_another_name_starts_afresh(ask):
    assert [ask(name).calls for name in ["old", "new", "old"]] == [6, 6, 0]
