"""One run's calls to a `LanguageModel`, which learn what its server and its replies need."""

import re
from collections import Counter
from dataclasses import replace
from enum import StrEnum
from threading import Lock
from typing import Any

from rankrefine_jax._data.messages import logger, option
from rankrefine_jax._judges.choice import Question
from rankrefine_jax._judges.connection import Connection
from rankrefine_jax._judges.faults import Fault, Kind
from rankrefine_jax._judges.judge import EXCERPT, Answer, JudgeError, Problem
from rankrefine_jax._judges.language_model import LanguageModel, Unset
from rankrefine_jax._judges.replies import PROMPT, prompt, read_completion, read_reply

MOST_TOKENS = 16_384  # for a limit that the user did not set
_GROWTH = 4
_CONFIRMATIONS = 3


class _Change(StrEnum):
    """A departure from the usual request, as a note words it."""

    RENAMED_LIMIT = "with max_completion_tokens"
    NO_TEMPERATURE = "without temperature"
    FEW_LOGPROBS = "for fewer logprobs"
    NO_LOGPROBS = "without logprobs"


class ModelJudge:
    concurrency = 4

    def __init__(self, model: LanguageModel, name: str) -> None:
        self.name = name
        self.identity = ["chat", model.base_url.rstrip("/"), model.model, PROMPT, model.property]
        # Left out at their defaults, under which earlier logs were written.
        if model.temperature:
            self.identity.append(f"temperature {float(model.temperature)}")
        if model.reasoning_effort:
            self.identity.append(f"reasoning effort {model.reasoning_effort}")
        self._model = model
        self._connection = Connection(model.base_url, model.model, model.retries)
        self._lock = Lock()
        self._changes: set[_Change] = set()
        self._needed_in_a_row = Counter[_Change]()
        self._has_replied = False
        self._limit = int(model.max_tokens)
        self._ceiling = MOST_TOKENS if isinstance(model.max_tokens, Unset) else self._limit

    def close(self) -> None:
        self._connection.close()

    def stop(self) -> None:
        self._connection.stop()

    def would_retry(self, answer: Answer) -> bool:
        if answer.problem is Problem.CUT_OFF:
            return (answer.max_tokens or 0) < self._model.max_tokens
        return answer.problem is Problem.FAILED

    def reread(self, answer: Answer, first: Any, second: Any) -> Answer:
        # Early logs hold only the start of a long reply, whose end could say otherwise.
        if answer.problem is Problem.UNCLEAR and answer.reply and len(answer.reply) != EXCERPT:
            return read_reply(answer.reply, Question(self._model.property, str(first), str(second)))
        return answer

    def answer(self, first: Any, second: Any) -> Answer:
        question, limit = Question(self._model.property, str(first), str(second)), self._limit
        answer = self._read(self._request(question, limit), question, limit)
        while answer.problem is Problem.CUT_OFF and limit < self._ceiling:
            if self._connection.is_stopped:
                return Answer(problem=Problem.FAILED, reply="stopped before a longer reply")
            higher = max(min(limit * _GROWTH, self._ceiling), self._limit)
            result = self._request(question, higher)
            if isinstance(result, Fault) and _is_too_many_tokens(result):
                self._ceiling = max(limit, self._limit)
                break
            limit, answer = higher, self._read(result, question, higher)
            with self._lock:
                if limit > self._limit and answer.problem is not Problem.FAILED:
                    self._limit = limit
                    logger.info("A reply was cut off: allowing %s tokens.", f"{limit:,}")
        return answer

    def _read(self, result: str | Fault, question: Question, limit: int) -> Answer:
        if isinstance(result, str):
            answer = read_completion(result, limit, question)
        elif result.kind is Kind.OUT_OF_TOKENS:
            answer = Answer(problem=Problem.CUT_OFF, reply=str(result), max_tokens=limit)
        else:
            problem = Problem.REFUSED if result.kind is Kind.FILTERED else Problem.FAILED
            answer = Answer(problem=problem, reply=str(result))
        is_kept_whole = answer.problem in (None, Problem.UNCLEAR)
        keep = self._connection.redacted if is_kept_whole else self._connection.excerpt
        return replace(answer, reply=answer.reply and keep(answer.reply))

    def _request(self, question: Question, limit: int) -> str | Fault:
        """Ask, and after each rejection ask again without what may have caused it."""
        with self._lock:
            changes = dict.fromkeys(self._changes, True)  # and whether each was surely needed
        timeout = float(self._model.timeout)
        if isinstance(self._model.timeout, Unset):  # a reply that timed out is paid for too
            timeout *= limit / self._model.max_tokens
        while True:
            options = self._options(changes, limit)
            result = self._connection.complete(prompt(*question), options, timeout)
            if isinstance(result, str) or result.kind is Kind.OUT_OF_TOKENS:
                self._learn(changes)
                return result
            self._stop_if_setting_is_rejected(result)
            if not (change := _change_for(result, options)):
                return result
            is_named = "logprob" in result.message.lower() or result.status == 422
            changes[change] = is_named or change is not _Change.NO_LOGPROBS

    def _options(self, changes: dict[_Change, bool], limit: int) -> dict[str, Any]:
        name = "max_completion_tokens" if _Change.RENAMED_LIMIT in changes else "max_tokens"
        options: dict[str, Any] = {name: limit}
        if _Change.NO_TEMPERATURE not in changes:
            options["temperature"] = float(self._model.temperature or 0)
        if _Change.NO_LOGPROBS not in changes:
            top = 5 if _Change.FEW_LOGPROBS in changes else 20  # the limit of some servers
            options |= {"logprobs": True, "top_logprobs": top}
        if self._model.reasoning_effort:
            options["reasoning_effort"] = self._model.reasoning_effort
        return options

    def _learn(self, changes: dict[_Change, bool]) -> None:
        """Keep a change for the run, unless the rejection before it could have been chance."""
        with self._lock:
            self._needed_in_a_row = Counter({c: self._needed_in_a_row[c] + 1 for c in changes})
            for change, is_sure in changes.items():
                is_confirmed = self._needed_in_a_row[change] >= _CONFIRMATIONS
                if change not in self._changes and (
                    is_confirmed or (is_sure and not self._has_replied)
                ):
                    self._changes.add(change)
                    logger.info("The server rejected a request: asking %s.", change)
            self._has_replied = True

    def _stop_if_setting_is_rejected(self, fault: Fault) -> None:
        """What the user set is never dropped, since the answers are logged under it."""
        for name in ("temperature", "reasoning_effort"):
            is_named = re.search(name.replace("_", ".?"), fault.message, re.IGNORECASE)
            is_set = getattr(self._model, name) is not None
            if is_set and is_named and _may_be_options(fault) and "logprob" not in fault.message:
                raise JudgeError(
                    f"The server rejects {option(name)}: "
                    f"{self._connection.excerpt(fault.message)!r}. Change it, or leave it out."
                )


def _may_be_options(fault: Fault) -> bool:
    return fault.kind in (Kind.REJECTED, Kind.PASSING) and fault.status in (400, 403, 422, 500, 501)


def _is_too_many_tokens(fault: Fault) -> bool:
    return fault.kind is Kind.REJECTED and bool(re.search("(?i)token|context", fault.message))


def _change_for(fault: Fault, options: dict[str, Any]) -> _Change | None:
    """What to try after a rejection, or None if the options cannot have caused it."""
    if not _may_be_options(fault):
        return None
    message = fault.message.lower()
    if "max_tokens" in options and "max_completion_tokens" in message:
        return _Change.RENAMED_LIMIT
    if "temperature" in options and "temperature" in message and "logprob" not in message:
        return _Change.NO_TEMPERATURE
    # Not every server names what it rejects, and this is what most of them lack.
    if "logprobs" in options and ("logprob" in message or fault.status in (400, 422)):
        return _Change.FEW_LOGPROBS if options["top_logprobs"] > 5 else _Change.NO_LOGPROBS
    return None
