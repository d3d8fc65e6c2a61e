"""Requests to a chat server: attempts, waits, and the faults that no attempt would mend."""

import os
import random
from threading import Event
from typing import Any
from urllib.parse import urlsplit

from rankrefine_jax._data.extras import import_extra
from rankrefine_jax._data.messages import InputError, logger, quote
from rankrefine_jax._judges.faults import LONGEST_WAIT, Fault, Kind, find_fault
from rankrefine_jax._judges.judge import EXCERPT, JudgeError

KEY_VARIABLE = "OPENAI_API_KEY"
# The first and the longest wait, in seconds. Four waits for a rate limit outlast a minute.
_BACKOFF = {Kind.PASSING: (0.5, 8), Kind.RATE_LIMIT: (5, 60)}
_CONNECT_TIMEOUT = 10  # seconds; even a slow model's server accepts a connection at once


class Connection:
    def __init__(self, base_url: str, model: str, retries: int) -> None:
        self._base_url, self._model, self._retries = base_url, model, retries
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that no key has. Set it again.")
        self._openai = import_extra("openai", extra="llm", purpose="Asking a language model")
        key = self._key or "none"  # the client insists on one, though local servers do not
        withheld = dict.fromkeys(_withheld_headers(base_url), self._openai.Omit())
        self._client = self._openai.OpenAI(
            base_url=base_url,
            api_key=key,
            default_headers=withheld and withheld | {"Authorization": f"Bearer {key}"},
            max_retries=0,  # it would retry an empty account, and miss a delay stated in the body
        )
        self._stopped = Event()
        self._has_connected = self._has_waited = False
        self._completions = 0

    def close(self) -> None:
        self._client.close()

    def stop(self) -> None:
        """End all waits, now and later."""
        self._stopped.set()

    @property
    def is_stopped(self) -> bool:
        return self._stopped.is_set()

    def complete(self, prompt: str, options: dict[str, Any], timeout: float) -> str | Fault:
        """The body of a response, or the fault that outlasted the retries."""
        retried, completions = 0, self._completions
        while isinstance(result := self._post(prompt, options, timeout), Fault):
            if result.kind is Kind.RATE_LIMIT and completions != self._completions:
                # Other calls got through, so this one is only waiting for its turn.
                retried, completions = 0, self._completions
            if result.kind not in _BACKOFF or retried >= self._retries:
                self._stop_if_hopeless(result)
                return result
            self._wait(self._delay(result, retried))
            if self.is_stopped:
                return result
            retried += 1
        self._completions += 1
        return result

    def redacted(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text

    def excerpt(self, text: str) -> str:
        """A server's words, fit to store: the key goes first, or cutting could leave half of it."""
        return self.redacted(text)[:EXCERPT]

    def _post(self, prompt: str, options: dict[str, Any], timeout: float) -> str | Fault:
        """The client's exceptions end here, so that no traceback carries a key that was echoed."""
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self._model,
                messages=[{"role": "user", "content": prompt}],
                timeout=self._openai.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT)),
                **options,
            )
        except self._openai.APIStatusError as error:
            response = error.response
        except self._openai.APITimeoutError as error:
            # By name, since the client's versions stand on different HTTP packages.
            if type(error.__cause__).__name__ == "ConnectTimeout":
                return Fault(Kind.PASSING, None, "no connection (timed out)")
            self._has_connected = True
            return Fault(Kind.PASSING, None, f"no reply in {timeout:g} seconds")
        except self._openai.APIConnectionError as error:
            return Fault(Kind.PASSING, None, f"no connection ({error.__cause__})")
        self._has_connected = True
        return find_fault(response.status_code, response.text, response.headers) or response.text

    def _delay(self, fault: Fault, retried: int) -> float:
        first, longest = _BACKOFF[fault.kind]
        # Calls that failed together should not all come back together.
        backoff = min(first * 2 ** min(retried, 10), longest) * (1 + random.Random().random() / 4)
        seconds = min(fault.delay or backoff, LONGEST_WAIT)
        if fault.kind is Kind.RATE_LIMIT and seconds >= first and not self._has_waited:
            self._has_waited = True
            logger.info("The server limits the rate of calls, so some will wait.")
        return seconds

    def _wait(self, seconds: float) -> None:
        self._stopped.wait(seconds)

    def _stop_if_hopeless(self, fault: Fault) -> None:
        server, said = self._base_url, self.excerpt(str(fault))
        if not self._has_connected:
            raise JudgeError(f"{server}: {said}. Check the address, and that the server is up.")
        if (
            fault.kind is Kind.BAD_KEY
        ):  # its message is left out, since it may quote part of the key
            cause = "did not accept the key in" if self._key else "needs a key. Set"
            raise JudgeError(f"{server} {cause} the environment variable {KEY_VARIABLE}.")
        if fault.kind is Kind.NO_QUOTA:
            raise JudgeError(
                f"{server} says that the account's quota or credit is used up: {said!r}. "
                "The answers so far are in the log: run again when there is more."
            )
        if fault.kind is Kind.NOT_FOUND:
            raise JudgeError(
                f"{server} answered {said!r}. Check the address (most end in /v1), the model's "
                f"name {quote(self._model)} and your account."
            )


def _withheld_headers(base_url: str) -> list[str]:
    """What the client would take from the environment, though it is meant for OpenAI alone."""
    if f".{urlsplit(base_url).hostname}".endswith(".api.openai.com"):
        return []
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    custom = [line.partition(":")[0].strip() for line in lines if ":" in line]
    return ["OpenAI-Organization", "OpenAI-Project", *custom]
