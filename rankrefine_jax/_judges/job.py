"""A whole job, as the functions and the command share it: set up, ask, and account for it."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import InputError, counted, logger, option, quote, warn
from rankrefine_jax._data.table import Table
from rankrefine_jax._judges.interview import Interview, Pair, Progress
from rankrefine_jax._judges.judge import FunctionJudge, Judge, JudgeError, Problem
from rankrefine_jax._judges.language_model import LanguageModel
from rankrefine_jax._judges.log import AnswerLog
from rankrefine_jax._judges.model_judge import ModelJudge
from rankrefine_jax._judges.rounds import (
    Rounds,
    as_comparisons,
    ask_chosen,
    earlier_comparisons,
    listed_pairs,
)

AnyJudge = LanguageModel | Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Answers:
    """What came of asking. A call shows the judge one pair in one order.

    Attributes:
        comparisons: `left`, `right`, `outcome` and `judge`, for `refine_table`. The outcome is
            missing where either order gave none. Pairs that were not asked are left out.
        calls: The calls made in this run.
        reused: The calls whose answers came from the log.
        unreadable: The calls, new or reused, that gave no outcome, counted by cause.
        pending: The calls held back by `dry_run` or `max_calls`. For rounds that depend on
            answers not yet given, this is an estimate.
    """

    comparisons: Any = field(repr=False)
    calls: int
    reused: int
    unreadable: dict[str, int]
    pending: int


def run_job(
    judge: AnyJudge,
    inputs: Inputs,
    pairs: Table | Rounds | None,
    *,
    descriptions: Sequence[Any],
    log: str | os.PathLike[str] | None,
    name: str | None,
    concurrency: int | None,
    max_calls: int | None,
    dry_run: bool,
    progress: Progress,
) -> Answers:
    """The comparisons come back in Polars, with the items' numbers in place of their ids."""
    earlier = earlier_comparisons(inputs)  # checks every table, before a call is paid for
    with ExitStack() as stack:
        opened = _open_judge(judge, name, stack, has_log=log is not None, dry_run=dry_run)
        answer_log = None if log is None else AnswerLog(log)
        if answer_log and not dry_run:
            stack.enter_context(answer_log.held())
        interview = Interview(
            opened,
            inputs.ids.to_list(),
            descriptions,
            log=answer_log,
            concurrency=concurrency,
            max_calls=max_calls,
            dry_run=dry_run,
            progress=progress,
        )
        if isinstance(pairs, Rounds):
            planned, later = ask_chosen(interview, inputs, pairs)
        else:
            planned, later = listed_pairs(inputs, pairs), 0
            interview.ask(planned)
        interview.retry(planned)

    asked = [pair for pair in planned if len(interview.answers_to([pair])) == 2]
    new = as_comparisons(asked, interview.outcomes(asked), interview.judge.name)
    answers = interview.answers_to(planned)
    result = Answers(
        pl.concat([earlier, new]),
        calls=len(interview.made),
        reused=len(answers.keys() - interview.made),
        unreadable=dict(Counter(str(a.problem) for a in answers.values() if a.problem)),
        pending=len(interview.withheld) + 2 * later,
    )
    if not dry_run:
        _report(result, interview, planned, missing=new["outcome"].null_count())
    return result


def check_description(inputs: Inputs, column: str) -> None:
    """Both tables must have the column, and it must not give the references' values away."""
    for table in (inputs.predictions, inputs.references):
        if not table.has(column):
            raise InputError(
                f"{table.name} has no column {quote(column)}. For {option('description')}, name a "
                "column that both the predictions and the references have."
            )
    if inputs.references.position(column) == inputs.references.position("value"):
        raise InputError(
            f"{option('description')} names the references' values, which a judge must not see."
        )


def _open_judge(
    judge: AnyJudge, name: str | None, stack: ExitStack, *, has_log: bool, dry_run: bool
) -> Judge:
    if isinstance(judge, LanguageModel):
        if not (has_log or dry_run):
            raise InputError(
                "A language model needs log=, a file such as 'answers.jsonl', so that no answer "
                "is lost or paid for twice."
            )
        return stack.enter_context(closing(ModelJudge(judge, name or judge.model)))
    if not callable(judge):
        raise InputError(
            f"The judge is a {type(judge).__name__}. Pass a LanguageModel, or a function of two "
            "descriptions."
        )
    if has_log and not name:
        raise InputError(
            "With a log, a function needs name=, under which its answers are reused. "
            "Change the name whenever the function changes."
        )
    return FunctionJudge(judge, name or getattr(judge, "__name__", type(judge).__name__))


def _report(result: Answers, interview: Interview, pairs: list[Pair], *, missing: int) -> None:
    logger.info(
        "Made %s, and took %s from the log.",
        counted(result.calls, "call"),
        counted(result.reused, "answer"),
    )
    answers = interview.answers_to(pairs).values()
    examples = {answer.problem: answer.reply for answer in answers if answer.problem}
    if answers and result.unreadable.get(Problem.FAILED) == len(answers):
        raise JudgeError(f"Every call failed, the last with {examples[Problem.FAILED]!r}.")
    if examples:
        causes = "; ".join(
            f"{result.unreadable[problem]:,} {problem}" + (f", as {quote(reply)}" if reply else "")
            for problem, reply in examples.items()
        )
        warn(
            f"{counted(missing, 'comparison')} missing, since not every call could be read: "
            f"{causes}."
            + " Run again to retry the failed calls." * (Problem.FAILED in examples)
            + f" Raise {option('max_tokens')} to get whole replies." * (Problem.CUT_OFF in examples)
        )
    if result.pending:
        warn(
            f"Stopped at {option('max_calls')}, with about {counted(result.pending, 'call')} to go."
        )
