"""One run of calls to a judge: both orders of each pair, none twice, each saved as it returns."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from rankrefine_jax._data.messages import InputError, counted, option, quote
from rankrefine_jax._judges.judge import Answer, Judge, JudgeError, Problem
from rankrefine_jax._judges.log import AnswerLog, Entry, fingerprint

Pair = tuple[int, int]  # two items; as a call, in the order shown
Progress = Callable[[int, int], None]  # called with a round's calls made, and their total

MAX_CONCURRENCY = 256
_FAILURES_IN_A_ROW = 8
_LEAST_REPLIES, _MOST_UNREADABLE = 50, 0.8


class Interview:
    """The answers of one judge about a list of items, from the log and from new calls.

    Attributes:
        answers: The latest answer to each call.
        first_answers: The earliest. These never change, so that choices made from them come out
            the same in a rerun, even if it mends calls that had failed or reads more of them.
        made: The calls of this run.
        withheld: The calls that a dry run or `max_calls` kept back.
    """

    def __init__(
        self,
        judge: Judge,
        ids: Sequence[str],
        descriptions: Sequence[Any],
        *,
        log: AnswerLog | None,
        concurrency: int | None,
        max_calls: int | None,
        dry_run: bool,
        progress: Progress,
    ) -> None:
        self._concurrency = judge.concurrency if concurrency is None else concurrency
        if not 1 <= self._concurrency <= MAX_CONCURRENCY:
            raise InputError(f"{option('concurrency')} must be from 1 to {MAX_CONCURRENCY}.")
        if max_calls is not None and max_calls < 0:
            raise InputError(f"{option('max_calls')} must be 0 or more.")
        self.judge, self._ids, self._descriptions, self._log = judge, ids, descriptions, log
        self._max_calls, self._progress = 0 if dry_run else max_calls, progress
        self.answers: dict[Pair, Answer] = {}
        self.first_answers: dict[Pair, Answer] = {}
        self.made: set[Pair] = set()
        self.withheld: set[Pair] = set()
        self._failures: list[Pair] = []
        self._replies = self._unreadable = 0
        if log:
            self._recall(log)
            if not dry_run:
                log.prepare()

    def ask(self, pairs: Iterable[Pair]) -> None:
        """Make the calls that these pairs lack."""
        calls = self._afford(pairs, lambda call: call not in self.answers)
        with closing(self._results(calls)) as results:
            for call, answer in results:
                if self._keeps_failing(call, answer):
                    raise JudgeError(
                        f"Stopped after {counted(len(self._failures), 'failed call')} in a row, "
                        f"the last with {answer.reply!r}. The answers so far are in the log: run "
                        "again to go on."
                    )
                self._stop_if_unreadable(answer)

    def retry(self, pairs: Iterable[Pair]) -> None:
        """Make again those calls that went wrong in an earlier run and may go better now."""

        def is_due(call: Pair) -> bool:
            earlier = call in self.answers and call not in self.made
            return earlier and self.judge.would_retry(self.answers[call])

        self._failures.clear()
        with closing(self._results(self._afford(pairs, is_due))) as results:
            for call, answer in results:
                if self._keeps_failing(call, answer):
                    break
                self._stop_if_unreadable(answer)

    def outcomes(self, pairs: Iterable[Pair], *, first: bool = False) -> np.ndarray:
        """The mean over both orders. One order alone would carry a liking for a side, so is NaN."""
        answers, unasked = self.first_answers if first else self.answers, Answer()
        both = [[answers.get(call, unasked).outcome for call in _orders(pair)] for pair in pairs]
        forward, backward = np.array(both, dtype=float).reshape(-1, 2).T
        return (forward + (1 - backward)) / 2

    def answers_to(self, pairs: Iterable[Pair]) -> dict[Pair, Answer]:
        calls = (call for pair in pairs for call in _orders(pair))
        return {call: self.answers[call] for call in calls if call in self.answers}

    def _recall(self, log: AnswerLog) -> None:
        number = {id_: item for item, id_ in enumerate(self._ids)}
        for entry in log.read():
            if entry.first in number and entry.second in number:
                call = number[entry.first], number[entry.second]
                if entry.question == self._question(call):
                    self.first_answers.setdefault(call, entry.answer)
                    shown = (self._descriptions[item] for item in call)
                    self.answers[call] = self.judge.reread(entry.answer, *shown)

    def _question(self, call: Pair) -> str:
        return fingerprint(self.judge.identity, *(self._descriptions[item] for item in call))

    def _afford(self, pairs: Iterable[Pair], is_due: Callable[[Pair], bool]) -> list[Pair]:
        """The due calls that fit in `max_calls`, in order, and never half of a pair."""
        calls: dict[Pair, None] = {}
        for pair in pairs:
            due = [call for call in _orders(pair) if is_due(call) and call not in calls]
            total = len(self.made) + len(calls) + len(due)
            if self.withheld or (self._max_calls is not None and total > self._max_calls):
                self.withheld.update(due)
            else:
                calls |= dict.fromkeys(due)
        return list(calls)

    def _results(self, calls: list[Pair]) -> Generator[tuple[Pair, Answer]]:
        """Make the calls, a few at a time. On any exit, those in flight finish and are saved."""
        if not calls:
            return
        before, waiting = len(self.made), iter(calls)
        # The run's first call goes alone, so that a wrong key or option costs one request.
        alone = len(calls) if self._concurrency == 1 else 0 if self.made else 1
        for call in islice(waiting, alone):
            self._progress(len(self.made) - before, len(calls))
            yield self._call(call)
        with ThreadPoolExecutor(self._concurrency) as pool:
            flying = {pool.submit(self._call, call) for call in islice(waiting, self._concurrency)}
            try:
                while flying:
                    self._progress(len(self.made) - before, len(calls))
                    done, flying = wait(flying, return_when=FIRST_COMPLETED)
                    yield from (future.result() for future in done)
                    flying |= {pool.submit(self._call, call) for call in islice(waiting, len(done))}
            except BaseException:
                self.judge.stop()  # or the pool would sit out a wait for a rate limit
                raise
        self._progress(len(self.made) - before, len(calls))

    def _call(self, call: Pair) -> tuple[Pair, Answer]:
        first, second = call
        question = self._question(call) if self._log else ""
        answer = self.judge.answer(self._descriptions[first], self._descriptions[second])
        if self._log:
            entry = Entry(self.judge.name, question, self._ids[first], self._ids[second], answer)
            self._log.append(entry)
        self.answers[call] = answer
        self.first_answers.setdefault(call, answer)
        self.made.add(call)
        return call, answer

    def _keeps_failing(self, call: Pair, answer: Answer) -> bool:
        """Whether the latest calls all failed, with no one item, too long perhaps, to blame."""
        if answer.problem is not Problem.FAILED:
            self._failures.clear()
            return False
        self._failures.append(call)
        appearances = Counter(item for failure in self._failures for item in failure)
        return len(self._failures) >= max(_FAILURES_IN_A_ROW, max(appearances.values()) + 1)

    def _stop_if_unreadable(self, answer: Answer) -> None:
        if answer.problem in (Problem.FAILED, Problem.DECLINED):
            return
        self._replies += 1
        self._unreadable += answer.problem is not None
        is_futile = self._unreadable >= _MOST_UNREADABLE * self._replies
        if answer.problem and is_futile and self._replies >= _LEAST_REPLIES:
            remedy = (
                f"Raise {option('max_tokens')}, or lower {option('reasoning_effort')}."
                if answer.problem is Problem.CUT_OFF
                else "Try another model, or other words for the property."
            )
            raise JudgeError(
                f"Stopped, since {self._unreadable:,} of {self._replies:,} replies could not be "
                f"read. The last was {answer.problem}: {quote(answer.reply or '')}. {remedy}"
            )


def _orders(pair: Pair) -> tuple[Pair, Pair]:
    return pair, (pair[1], pair[0])
