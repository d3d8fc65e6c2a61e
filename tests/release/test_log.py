"""The answers that the second release logged are found again, each under its own settings."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import rankrefine_jax as rr


@pytest.mark.filterwarnings("ignore::rankrefine_jax.DataWarning")
@pytest.mark.parametrize(
    ("settings", "outcomes"),
    [
        ({}, [1.0, 0.0]),
        ({"temperature": 1}, [0.0, 0.5]),
        ({"temperature": 0.5, "reasoning_effort": "low"}, [1.0, None]),
    ],
)
def test_a_released_log_leaves_nothing_to_ask(settings, outcomes, tmp_path):
    url = "http://127.0.0.1:18231/v1"  # A dry run makes no call.
    answers = rr.judges.ask(
        rr.judges.LanguageModel("m", base_url=url, property="size", **settings),
        pl.DataFrame({"id": ["007"], "prediction": 1.0, "text": "größe 2"}),
        pl.DataFrame({"id": ["a", "b"], "value": [1.0, 3.0], "text": ["size 1", "size 3"]}),
        pl.DataFrame({"left": ["007", "007"], "right": ["a", "b"]}),
        description="text",
        log=shutil.copy(Path(__file__).with_name("answers.jsonl"), tmp_path),
        dry_run=True,
    )
    assert (answers.reused, answers.pending) == (4, 0)
    assert answers.comparisons["outcome"].to_list() == outcomes
