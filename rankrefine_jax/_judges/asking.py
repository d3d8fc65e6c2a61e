"""`ask` and `ask_in_rounds`: data frames in, comparisons out."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
from rich import progress as bars
from rich.console import Console

from rankrefine_jax._data.frames import Frame, from_frames, pair_frame
from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import InputError
from rankrefine_jax._data.table import Table
from rankrefine_jax._judges.interview import Progress
from rankrefine_jax._judges.job import Answers, AnyJudge, check_description, run_job
from rankrefine_jax._judges.rounds import Rounds
from rankrefine_jax._workflows.options import Options


def ask(
    judge: AnyJudge,
    predictions: Frame,
    references: Frame,
    pairs: Frame,
    *,
    description: str,
    log: str | os.PathLike[str] | None = None,
    name: str | None = None,
    concurrency: int | None = None,
    max_calls: int | None = None,
    dry_run: bool = False,
    progress: bool = True,
) -> Answers:
    """Put a list of pairs to a language model or a function.

    Each pair is asked in both orders. With `p(a, b)` the judge's probability that `a` is greater
    than `b`, the outcome is `(p(left, right) + 1 - p(right, left)) / 2`, so a liking for one side
    cancels. If either call gives no answer, the outcome is missing.

    Args:
        judge: A `LanguageModel`, or a function of two descriptions that returns true or 1 if the
            first is greater, false or 0 if the second is, a probability, or None for no answer.
        predictions: The queries, as for `refine_table`.
        references: The items of known value, as for `refine_table`.
        pairs: `left` and `right`, as from `suggest_table`.
        description: The column of both tables that the judge is shown; it sees nothing else.
        log: A file to which each answer is appended as it arrives, and from which a later run
            takes it. Required for a language model.
        name: The entry in the `judge` column; by default the model's or the function's name. A
            function with a log needs one, and its answers are reused under it.
        concurrency: Calls at a time, in threads. By default 4 for a model and 1 for a function.
        max_calls: Make at most this many new calls, retries aside.
        dry_run: Make no call and write nothing; count the calls in `pending`.
        progress: Whether to show a bar in a terminal or a notebook.

    Returns:
        `Answers`, whose `comparisons` are a frame of the same kind as `predictions`.

    Raises:
        InputError: for a table, a log or an option that cannot be used.
        JudgeError: when more calls would not help, as with a wrong key or a server that is down.

    Warns:
        DataWarning: of missing comparisons, and on reaching `max_calls`.

    Example:
        >>> import polars as pl
        >>> import rankrefine_jax as rr
        >>> predictions = pl.DataFrame({"id": ["q"], "prediction": [1.0], "smiles": ["CCCO"]})
        >>> references = pl.DataFrame({"id": ["r"], "value": [-0.3], "smiles": ["CCO"]})
        >>> pairs = pl.DataFrame({"left": ["q"], "right": ["r"]})
        >>> def longer(a, b):
        ...     return len(a) > len(b)
        >>> answers = rr.judges.ask(longer, predictions, references, pairs, description="smiles")
        >>> answers.comparisons.rows(), answers.calls
        ([('q', 'r', 1.0, 'longer')], 2)
    """
    frame = nw.from_native(pairs, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise InputError(f"pairs is a {type(pairs).__name__}. Pass a pandas or Polars DataFrame.")
    # Pairs are comparisons that have no outcome yet.
    unanswered = frame.with_columns(outcome=nw.lit(None, nw.Float64)).to_native()
    tables = from_frames(predictions, references, unanswered).comparisons
    listed = tables[0] if tables else None
    return _ask(
        judge,
        predictions,
        references,
        None,
        listed,
        description,
        progress,
        log=log,
        name=name,
        concurrency=concurrency,
        max_calls=max_calls,
        dry_run=dry_run,
    )


def ask_in_rounds(
    judge: AnyJudge,
    predictions: Frame,
    references: Frame,
    comparisons: Frame | None = None,
    *,
    description: str,
    rounds: int = 5,
    per_query: int = 2,
    budget: int | None = None,
    top: int | None = None,
    lower_is_better: bool = False,
    std: float | None = None,
    seed: int = 0,
    log: str | os.PathLike[str] | None = None,
    name: str | None = None,
    concurrency: int | None = None,
    max_calls: int | None = None,
    dry_run: bool = False,
    progress: bool = True,
) -> Answers:
    """Choose pairs, ask the judge, and choose again in the light of its answers.

    Each round is `suggest_table` followed by `ask`, which describes the other arguments and the
    errors. The loop ends early when no pair is worth asking.

    Args:
        comparisons: Answers that you already have, from any judge.
        rounds: How many times to choose and ask.
        per_query: As for `suggest_table`, in each round.
        budget: The most pairs in all, spread evenly over the rounds. A pair takes two calls.
        top: Spend the pairs on the queries whose place in the top `top` is in doubt.
        lower_is_better: Whether that top holds the lowest values.
        std: As for `refine_table`.
        seed: Picks the reference pairs and the sides.

    Returns:
        `Answers`, whose `comparisons` hold the answered ones that you gave, those of the rounds,
        and any others of this judge on these items in the log.

    Example:
        >>> import polars as pl
        >>> import rankrefine_jax as rr
        >>> predictions = pl.DataFrame({"id": [99], "prediction": 5.0, "std": 9.0, "size": 14.5})
        >>> references = pl.DataFrame({"id": range(20), "value": range(20), "size": range(20)})
        >>> answers = rr.judges.ask_in_rounds(
        ...     lambda a, b: a > b, predictions, references, description="size", rounds=3
        ... )
        >>> result = rr.refine_table(predictions, references, answers.comparisons)
        >>> 13 < result["refined"][0] < 16
        True
    """
    options = Options(top=top, lower_is_better=lower_is_better, std=std)
    plan = Rounds(rounds=rounds, per_query=per_query, budget=budget, seed=seed, options=options)
    return _ask(
        judge,
        predictions,
        references,
        comparisons,
        plan,
        description,
        progress,
        log=log,
        name=name,
        concurrency=concurrency,
        max_calls=max_calls,
        dry_run=dry_run,
    )


def _ask(
    judge: AnyJudge,
    predictions: Frame,
    references: Frame,
    comparisons: Frame | None,
    pairs: Table | Rounds | None,
    description: str,
    progress: bool,
    **options: Any,
) -> Answers:
    inputs = from_frames(predictions, references, comparisons)
    inputs.require_references()
    descriptions = _descriptions(predictions, references, inputs, description)
    with _progress_bar(progress) as report:
        answers = run_job(
            judge, inputs, pairs, descriptions=descriptions, progress=report, **options
        )
    numbered = answers.comparisons
    ids = pair_frame(
        predictions, references, inputs, *numbered.select("left", "right").to_numpy().T
    )
    frame = nw.from_native(ids, eager_only=True)
    frame = frame.with_columns(
        nw.new_series(name, numbered[name].to_list(), dtype, backend=frame.implementation)
        for name, dtype in [("outcome", nw.Float64()), ("judge", nw.String())]
    )
    return replace(answers, comparisons=frame.to_native())


def _descriptions(predictions: Frame, references: Frame, inputs: Inputs, column: str) -> list[Any]:
    """Each item's cell in its own type, so that a function gets numbers as numbers."""
    check_description(inputs, column)
    descriptions = []
    for native, table, rows in [
        (predictions, inputs.predictions, inputs.query_rows),
        (references, inputs.references, inputs.reference_rows),
    ]:
        position = table.position(column)
        assert position is not None
        series = nw.from_native(native, eager_only=True)[:, position]
        cells = series.to_list()
        blank = [isinstance(cell, str | float) and (cell == "" or cell != cell) for cell in cells]
        if (empty := series.is_null().to_numpy() | np.array(blank, bool)).any():
            raise InputError(
                f"{table.locate(int(empty.argmax()))}, column {column!r}: the cell is empty. "
                "Fill it in, or remove the row."
            )
        descriptions += [cells[row] for row in rows]
    return descriptions


@contextmanager
def _progress_bar(shown: bool) -> Iterator[Progress]:
    console = Console(stderr=True)
    if not (shown and (console.is_interactive or console.is_jupyter)):
        yield lambda done, total: None
        return
    columns = ("Asking", bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
