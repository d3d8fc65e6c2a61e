"""A judge behind any server that speaks OpenAI's chat completions."""

import os
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from rankrefine_jax._data.extras import import_extra
from rankrefine_jax._data.messages import InputError, logger, option, quote
from rankrefine_jax._judges.judge import Answer, JudgeError, Problem
from rankrefine_jax._judges.replies import PROMPT, prompt, read_completion

KEY_VARIABLE = "OPENAI_API_KEY"
_LONGEST_REPLY = 200
_NEVER_CONNECTED = 0  # in place of an HTTP status


@dataclass(frozen=True)
class LanguageModel:
    """A language model as the judge, for `ask` and `ask_in_rounds`.

    It is asked which of items A and B has the greater `property`. Where the server gives token
    probabilities, the outcome of a call is `P(A) / (P(A) + P(B))`; otherwise it is 1 or 0. The key,
    if the server needs one, is read from the environment variable `OPENAI_API_KEY`.

    Args:
        model: The model's name on the server.
        base_url: The server, which is sent the key and the items' descriptions.
        property: Words that complete "which item has the greater ...?".
        max_tokens: The longest reply, reasoning included.
        timeout: Seconds to wait for the server, at each attempt.
        retries: Further attempts after a time-out, a rate limit or a fault of the server.

    Example:
        >>> import rankrefine_jax as rr
        >>> judge = rr.judges.LanguageModel(
        ...     "my-model", base_url="http://127.0.0.1:8000/v1", property="solubility in water"
        ... )
        >>> judge.timeout
        60.0
    """

    model: str
    _: KW_ONLY
    base_url: str
    property: str
    max_tokens: int = 1024
    timeout: float = 60.0
    retries: int = 4

    def __post_init__(self) -> None:
        for name in ("model", "property"):
            if not getattr(self, name).strip():
                raise InputError(f"{option(name)} is empty.")
        for name, least in (("max_tokens", 2), ("retries", 0)):
            if getattr(self, name) < least:
                raise InputError(f"{option(name)} must be {least} or more.")
        if not 0 < self.timeout <= 86_400:
            raise InputError(f"{option('timeout')} must be above 0 seconds, and at most a day.")
        # The address is not repeated in these messages, since it may hold a secret.
        if not _is_web_address(self.base_url):
            raise InputError(
                f"{option('base_url')} must be an address such as http://127.0.0.1:8000/v1."
            )
        if any(mark in self.base_url for mark in "@?#"):
            raise InputError(
                f"{option('base_url')} must hold no password or query. "
                f"Put the key in the environment variable {KEY_VARIABLE}."
            )


def _is_web_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    return valid and text.isprintable() and " " not in text


class ModelJudge:
    """One run's connection to a `LanguageModel`, which learns what its server does not support."""

    concurrency = 4

    def __init__(self, model: LanguageModel, name: str) -> None:
        self.name = name
        self.identity = ["chat", model.base_url.rstrip("/"), model.model, PROMPT, model.property]
        self._model = model
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that no key has. Set it again.")
        self._openai = import_extra("openai", extra="llm", purpose="Asking a language model")
        self._client = self._openai.OpenAI(
            base_url=model.base_url,
            api_key=self._key or "none",  # the client insists on one, though local servers do not
            timeout=model.timeout,
            max_retries=model.retries,
        )
        self._options: dict[str, Any] = {
            "logprobs": True,
            "top_logprobs": 20,
            "temperature": 0,
            "max_tokens": model.max_tokens,
        }
        self._has_connected = False

    def close(self) -> None:
        self._client.close()

    def would_retry(self, answer: Answer) -> bool:
        if answer.problem is Problem.CUT_OFF:
            return (answer.max_tokens or 0) < self._model.max_tokens
        return answer.problem is Problem.FAILED

    def answer(self, first: Any, second: Any) -> Answer:
        question, options = prompt(self._model.property, first, second), self._options
        status, text = self._post(question, options)
        while plainer := _plainer(options, status, text):
            options = plainer
            status, text = self._post(question, options)
        if status != 200:
            self._stop_if_hopeless(status, text)
            cause = f"HTTP {status}: {text}" if status else text
            return Answer(problem=Problem.FAILED, reply=self._excerpt(cause))
        if dropped := self._options.keys() - options.keys():
            logger.info("The server rejects %s: asking without.", ", ".join(sorted(dropped)))
        self._options = options
        answer = read_completion(text, self._model.max_tokens)
        return replace(answer, reply=answer.reply and self._excerpt(answer.reply))

    def _post(self, question: str, options: dict[str, Any]) -> tuple[int | None, str]:
        """The status, or None without a response, and the body or the error's message.

        The client's exceptions end here, so that no traceback carries a key that a server echoed.
        """
        try:
            body = self._client.chat.completions.with_raw_response.create(
                model=self._model.model, messages=[{"role": "user", "content": question}], **options
            ).text
            status = 200
        except self._openai.APIStatusError as error:
            message = error.body.get("message") if isinstance(error.body, dict) else None
            status, body = error.status_code, str(message or error.body or "")
        except self._openai.APITimeoutError:
            status, body = None, f"no reply in {self._model.timeout:g} seconds"
        except self._openai.APIConnectionError as error:
            cause = f"no connection ({error.__cause__})"
            return (None if self._has_connected else _NEVER_CONNECTED), cause
        self._has_connected = True
        return status, body

    def _stop_if_hopeless(self, status: int | None, text: str) -> None:
        server = self._model.base_url
        if status == _NEVER_CONNECTED:
            raise JudgeError(
                f"{server}: {self._excerpt(text)}. Check the address, and that the server is up."
            )
        if status == 401:  # its message is left out, since servers quote parts of the key in it
            fault = "did not accept the key in" if self._key else "needs a key. Set"
            raise JudgeError(f"{server} {fault} the environment variable {KEY_VARIABLE}.")
        if status in (402, 404, 405):
            raise JudgeError(
                f"{server} answered HTTP {status}: {self._excerpt(text)!r}. Check the address "
                f"(most end in /v1), the model's name {quote(self._model.model)} and your account."
            )

    def _excerpt(self, text: str) -> str:
        """A server's words, fit to store: the key goes first, or cutting could leave half of it."""
        return (text.replace(self._key, "[key]") if self._key else text)[:_LONGEST_REPLY]


def _plainer(options: dict[str, Any], status: int | None, message: str) -> dict[str, Any] | None:
    """The options to try after a rejection, or None if they cannot have caused it."""
    if status not in (400, 403, 422, 500, 501):
        return None
    message = message.lower()
    plainer = dict(options)
    if "max_tokens" in options and "max_completion_tokens" in message:
        plainer["max_completion_tokens"] = plainer.pop("max_tokens")
    elif "temperature" in options and "temperature" in message and "logprob" not in message:
        del plainer["temperature"]
    elif "logprobs" in options and ("logprob" in message or status in (400, 422)):
        # Not every server names what it rejects, and this is what most of them lack.
        if options["top_logprobs"] > 5:
            plainer["top_logprobs"] = 5  # the limit of some servers
        else:
            del plainer["logprobs"], plainer["top_logprobs"]
    else:
        return None
    return plainer
