"""A judge behind any server that speaks OpenAI's chat completions."""

from dataclasses import KW_ONLY, dataclass
from urllib.parse import urlsplit

from rankrefine_jax._data.messages import InputError, option
from rankrefine_jax._judges.connection import KEY_VARIABLE


class Unset:
    """Marks a default, which a run may raise, apart from the same number given by the user."""


class _UnsetInt(Unset, int):
    pass


class _UnsetFloat(Unset, float):
    pass


_MAX_TOKENS, _TIMEOUT = _UnsetInt(1024), _UnsetFloat(60)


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
        max_tokens: The longest reply, reasoning included. Unless you set it, it is raised when
            replies are cut off, up to 16,384.
        timeout: Seconds to wait for the server, at each attempt. Unless you set it, it grows in
            step with a raised `max_tokens`.
        retries: Further attempts after a time-out, a rate limit or a fault of the server.
        temperature: The model's sampling temperature. By default 0, or the server's own if it
            rejects that.
        reasoning_effort: Sent as it is, such as `"low"`. By default the server's own.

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
    max_tokens: int = _MAX_TOKENS
    timeout: float = _TIMEOUT
    retries: int = 4
    temperature: float | None = None
    reasoning_effort: str | None = None

    def __post_init__(self) -> None:
        for name in ("model", "property"):
            if not getattr(self, name).strip():
                raise InputError(f"{option(name)} is empty.")
        for name, least in (("max_tokens", 2), ("retries", 0)):
            if getattr(self, name) < least:
                raise InputError(f"{option(name)} must be {least} or more.")
        if not 0 < self.timeout <= 86_400:
            raise InputError(f"{option('timeout')} must be above 0 seconds, and at most a day.")
        if self.temperature is not None and not 0 <= self.temperature < float("inf"):
            raise InputError(f"{option('temperature')} must be a number of 0 or more.")
        if self.reasoning_effort is not None and not str(self.reasoning_effort).isalpha():
            raise InputError(f"{option('reasoning_effort')} must be a word, such as low or high.")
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
