import io
import subprocess
import sys
import threading
import time

import polars as pl
import pytest
from typer.testing import CliRunner

from rankrefine_jax._cli import app

FILES = ["--predictions", "p.csv", "--references", "r.csv"]


@pytest.fixture
def arguments(server, predictions, references, all_pairs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    predictions.write_csv("p.csv")
    references.write_csv("r.csv")
    all_pairs.write_csv("pairs.csv")
    judge = [
        "--model",
        "m",
        "--base-url",
        server.url,
        "--property",
        "size",
        "--description",
        "text",
    ]
    return ["ask", *FILES, *judge]


@pytest.fixture
def run(arguments):
    return lambda *more: CliRunner().invoke(app, [*arguments, *more], catch_exceptions=False)


@pytest.mark.slow
def test_one_command_chooses_asks_and_refines(run):
    result = run("--save-comparisons", "c.csv", "--top", "1", "--rounds", "2")
    assert result.exit_code == 0, result.stderr
    assert "Round 2 of 2" in result.stderr
    refined = pl.read_csv(io.StringIO(result.stdout))
    assert refined["id"].to_list() == ["q0", "q1", "q2"]
    assert refined["refined"].arg_max() == 1

    refine = ["refine", *FILES, "--comparisons", "c.csv", "--top", "1"]
    assert CliRunner().invoke(app, refine).stdout == result.stdout


@pytest.mark.slow
def test_a_kill_in_mid_run_loses_and_repeats_nothing_that_was_saved(server, arguments, run, log):
    answered, lock = [], threading.Lock()

    def answer_twenty(request):
        with lock:
            if len(answered) < 20:
                return answered.append(request["shown"])
        return server.hang()

    server.behave = answer_twenty
    main = "from rankrefine_jax._cli import main; main()"
    command = [sys.executable, "-c", main, *arguments, "--pairs", "pairs.csv"]
    with subprocess.Popen(command) as process:
        try:
            # With four calls hanging, the twenty before them have all returned.
            deadline = time.monotonic() + 100
            while len(server.requests) < 24:
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.05)
        finally:
            process.kill()
    assert len(log.read_text().splitlines()) == 20

    server.behave, server.requests = lambda request: None, []
    result = run("--pairs", "pairs.csv", "--output", "out.csv")
    assert "Made 52 calls, and took 20 answers from the log" in result.stderr
    assert len(set(server.shown + answered)) == len(server.shown + answered) == 72
    assert pl.read_csv("out.csv")["n_comparisons"].to_list() == [12, 12, 12]


def test_a_dry_run_shows_the_prompt_and_the_number_of_calls(server, run, log):
    result = run("--pairs", "pairs.csv", "--dry-run")
    assert "Dry run: 72 calls to make" in result.stderr
    assert 'Item A: "size 2.5"' in result.stderr
    assert (result.exit_code, result.stdout, server.requests, log.exists()) == (0, "", [], False)


def test_max_calls_and_unreadable_replies_are_reported_beside_a_result(server, run):
    server.behave = lambda request: "\x1b[2J[bold]" if len(server.requests) == 1 else None
    result = run("--pairs", "pairs.csv", "--max-calls", "9")
    assert (result.exit_code, len(server.requests)) == (0, 8)
    assert "1 comparison missing" in result.stderr
    assert r"1 unclear, as '\x1b[2J[bold]'" in result.stderr
    assert "Stopped at --max-calls" in result.stderr
    assert len(result.stdout.splitlines()) == 4


def test_a_wrong_key_gives_one_message_without_the_key(server, run, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
    server.behave = lambda request: (401, request["key"])
    result = run("--pairs", "pairs.csv")
    message = f"{server.url} did not accept the key in the environment variable OPENAI_API_KEY."
    assert (result.exit_code, result.stderr) == (1, f"Error: {message}\n")


def test_a_missing_extra_names_its_command(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    result = run()
    assert result.exit_code == 1
    assert "pip install openai" in result.stderr


def test_the_base_url_has_no_default(server, arguments, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    result = CliRunner().invoke(app, [a for a in arguments if a not in ("--base-url", server.url)])
    assert "Missing option '--base-url'" in result.stderr


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--log", "p.csv"], "one of the inputs"),
        (["--pairs", "pairs.csv", "--output", "pairs.csv"], "one of the inputs"),
        (["--output", "x.csv", "--save-comparisons", "x.csv"], "two outputs"),
        (["--output", "absent/x.csv"], "no folder"),
        (["--pairs", "pairs.csv", "--rounds", "2"], "With --pairs"),
        (["--description", "smiles"], "no column 'smiles'"),
        (["--level", "90"], "--level"),
    ],
)
def test_bad_input_is_refused_before_any_call(server, run, more, message):
    result = run(*more)
    assert (result.exit_code, server.requests) == (1, [])
    assert message in result.stderr


@pytest.mark.parametrize(("more", "limit"), [([], 4096), (["--max-tokens", "1024"], 1024)])
def test_only_a_limit_that_was_not_typed_is_raised(server, run, more, limit):
    cut_off = {"message": {"content": ""}, "finish_reason": "length"}
    server.behave = lambda request: cut_off if len(server.requests) == 1 else None
    run("--pairs", "pairs.csv", "--temperature", "0.6", "--reasoning-effort", "low", *more)
    sent = [server.requests[-1][name] for name in ("max_tokens", "temperature", "reasoning_effort")]
    assert sent == [limit, 0.6, "low"]
