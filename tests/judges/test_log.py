import json
import logging
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl
import pytest

import rankrefine_jax as rr
from rankrefine_jax import DataWarning, InputError
from rankrefine_jax._data.messages import logger
from rankrefine_jax._judges.log import AnswerLog, fingerprint
from rankrefine_jax._judges.model_judge import ModelJudge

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


def test_a_second_run_waits_and_pays_for_nothing_twice(server, ask_model, caplog):
    second_has_begun, first_has_begun = threading.Event(), threading.Event()

    class Listener(logging.Handler):
        def emit(self, record):
            second_has_begun.set()

    def behave(request):
        if len(server.requests) == 1:
            first_has_begun.set()
            second_has_begun.wait(60)
        second_has_begun.set()

    server.behave = behave
    logger.addHandler(listener := Listener())
    with ThreadPoolExecutor() as pool:
        first = pool.submit(ask_model)
        first_has_begun.wait(60)
        second = pool.submit(ask_model)
    logger.removeHandler(listener)
    assert (first.result().calls, second.result().reused, len(server.requests)) == (6, 6, 6)
    assert "Another run is using" in caplog.text


def as_the_first_release_wrote(log, replies):
    """Make the first lines unclear, with these replies cut to 200 characters."""
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    for line, reply in zip(lines, replies, strict=False):
        del line["outcome"]
        line |= {"problem": "unclear", "reply": reply.format(line["reply"])[:200]}
    log.write_text("".join(json.dumps(line) + "\n" for line in lines))


def test_logged_replies_are_read_again_unless_their_end_is_lost(server, ask_model, log):
    ask_model(concurrency=1)
    as_the_first_release_wrote(log, ["**{}**\nIt is.", "Final answer: {}", "{}\n" + "Hm. " * 99])
    with pytest.warns(DataWarning, match="1 unclear"):
        answers = ask_model()
    assert (answers.comparisons["outcome"].to_list(), answers.calls) == ([1, None, 1], 0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")
def test_reading_replies_again_does_not_change_the_rounds(server, predictions, references, log):
    model = rr.judges.LanguageModel("m", base_url=server.url, property="size")
    ask = partial(rr.judges.ask_in_rounds, model, predictions, references, description="text")
    server.behave = lambda r: f"Hm {server.truth(r)}" if "size 9.5" in r["shown"] else None
    assert ask(log=log, rounds=2).unreadable
    log.write_text(log.read_text().replace("Hm ", "Final answer: "))
    again = ask(log=log, rounds=2)
    assert (again.calls, again.unreadable) == (0, {})


def test_the_whole_of_an_unclear_reply_is_kept(server, ask_model, log):
    verdict = "It depends. " * 99 + "Perhaps the latter."
    server.behave = lambda request: f"<think>Hm.</think>{verdict}"
    with pytest.warns(DataWarning, match="6 unclear"):
        ask_model()
    assert {entry.answer.reply for entry in AnswerLog(log).read()} == {verdict}
