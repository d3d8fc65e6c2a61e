"""What every judge offers, and the judge that is a plain function."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from numbers import Real
from typing import Any, Protocol

import numpy as np

from rankrefine_jax._data.messages import quote

EXCERPT = 200  # the characters that are kept of an error, or of a reply with no verdict to read


class JudgeError(RuntimeError):
    """Asking stopped, because more calls would not help. The answers so far are in the log."""


class Problem(StrEnum):
    """Why a call gave no outcome. These words are stored in answer logs."""

    FAILED = "failed"
    REFUSED = "refused"
    EMPTY = "empty"
    CUT_OFF = "cut off"
    UNCLEAR = "unclear"
    DECLINED = "declined"


@dataclass(frozen=True, slots=True)
class Answer:
    """The result of one call, which shows two items in one order."""

    outcome: float | None = None  # the probability that the first is the greater
    problem: Problem | None = None  # set if there is no outcome
    reply: str | None = None  # what follows any reasoning, or the cause of a failure
    max_tokens: int | None = None  # the limit at which a reply was cut off


class Judge(Protocol):
    name: str
    concurrency: int  # the default number of calls at a time
    identity: list[str]  # all that, besides the two descriptions, decides an answer

    def answer(self, first: Any, second: Any) -> Answer: ...

    def would_retry(self, answer: Answer) -> bool:
        """Whether a later run should make this call again."""
        ...

    def reread(self, answer: Answer, first: Any, second: Any) -> Answer:
        """A logged answer as it would be read today."""
        ...

    def stop(self) -> None:
        """Have the calls in flight end as soon as they can without losing an answer."""
        ...


class FunctionJudge:
    concurrency = 1  # a user's function need not be safe in threads

    def __init__(self, function: Callable[[Any, Any], Any], name: str) -> None:
        self.name, self.identity, self._function = name, ["function", name], function

    def answer(self, first: Any, second: Any) -> Answer:
        returned = self._function(first, second)
        if returned is None:
            return Answer(problem=Problem.DECLINED)
        is_number = isinstance(returned, Real) or (
            np.ndim(returned) == 0 and np.asarray(returned).dtype.kind in "biuf"
        )
        if is_number and math.isnan(returned):
            return Answer(problem=Problem.DECLINED)
        if not (is_number and 0 <= returned <= 1):
            raise JudgeError(
                f"The judge returned {returned!r:.80} for {quote(str(first))} and "
                f"{quote(str(second))}. It must return true or 1 if the first is greater, false "
                "or 0 if the second is, a probability in between, or None for no answer."
            )
        return Answer(float(returned))

    def would_retry(self, answer: Answer) -> bool:
        return False

    def reread(self, answer: Answer, first: Any, second: Any) -> Answer:
        return answer

    def stop(self) -> None:
        pass
