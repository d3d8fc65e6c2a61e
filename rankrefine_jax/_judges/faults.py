"""What a server's error means. Servers agree on neither the status nor the shape of the body."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any, NamedTuple

LONGEST_WAIT = 300  # seconds


class Kind(Enum):
    PASSING = auto()  # another attempt may go better
    RATE_LIMIT = auto()
    REJECTED = auto()  # the request's options may be to blame
    FILTERED = auto()
    OUT_OF_TOKENS = auto()
    BAD_KEY = auto()
    NO_QUOTA = auto()
    NOT_FOUND = auto()


class Fault(NamedTuple):
    kind: Kind
    status: int | None  # None without a response
    message: str
    delay: float | None = None  # the seconds that the server asks us to wait

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}" if self.status else self.message


_BAD_KEY = r"(invalid|incorrect|valid)[ _]api[ _]key|api[ _]key[ _](not valid|invalid|expired)"
# Not "exceeded your current quota", which Gemini also says of its limit per minute.
_NO_QUOTA = (
    r"insufficient[ _](quota|balance|credits)|billing_hard_limit|credit balance is too low"
    r"|credits are depleted"
)
_FILTERED = (
    r"content[ _](filter|policy|management policy)|prohibited_content|requires moderation"
    r"|was flagged|data_inspection_failed"
)
_OUT_OF_TOKENS = r"could not finish the message|output limit was reached"
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")


def find_fault(status: int, body: str, headers: Mapping[str, str]) -> Fault | None:
    """None if the response reports no error, which its status alone does not show."""
    error = _error(body)
    if status == 200:
        if error is None:
            return None
        code = str(error.get("code"))
        status = int(code) if re.fullmatch(r"[45][0-9][0-9]", code) else 502
    error = error or {}
    message = str(error.get("message") or body)
    match error:  # A gateway's own message says only that the provider failed.
        case {"metadata": {"raw": raw}} if raw:
            message += f": {(_error(str(raw)) or {}).get('message') or raw}"
    words = f"{error.get('code')} {error.get('type')} {message}".lower()
    delay = _delay(body, headers)
    return Fault(_kind(status, words, body, delay), status, message, delay)


def _kind(status: int, words: str, body: str, delay: float | None) -> Kind:
    if status == 402 and "in_flight_budget" in body:
        status = 429  # The credit is only held for the calls in flight.
    if status == 402 or re.search(_NO_QUOTA, words):
        return Kind.NO_QUOTA
    if status == 401 or (status in (400, 403) and re.search(_BAD_KEY, words)):
        return Kind.BAD_KEY
    if status in (404, 405):
        return Kind.NOT_FOUND
    if status == 429:
        # Gemini names a short delay even when the day's quota is used up.
        is_daily = "PerDay" in body or (delay is None and re.search(r"per.day", words))
        return Kind.NO_QUOTA if is_daily or (delay or 0) > LONGEST_WAIT else Kind.RATE_LIMIT
    if re.search(_FILTERED, words):
        return Kind.FILTERED
    if re.search(_OUT_OF_TOKENS, words):
        return Kind.OUT_OF_TOKENS
    return Kind.PASSING if status in (408, 409) or status >= 500 else Kind.REJECTED


def _error(body: str) -> dict[str, Any] | None:
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError):
        return None
    match parsed:
        case {"error": error} | [{"error": error}, *_] if error:
            pass
        case {"choices": [{"error": error}, *_]} if error:
            pass
        case {"choices": [{"finish_reason": reason}, *_]} if reason in _BROKEN_OFF:
            error = f"the reply broke off ({reason})"
        case {"message": str()} if "choices" not in parsed:
            error = parsed
        case _:
            return None
    return error if isinstance(error, dict) else {"message": error}


def _delay(body: str, headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]+(\.[0-9]*)?", headers.get(name, "")):
            return float(headers[name]) * unit
    with suppress(ValueError, OverflowError):
        return max(
            parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time(), 1
        )
    # A gateway may pass the body on as a string, with its quotes escaped.
    if stated := re.search(r"""retryDelay[\\"': ]+([0-9]+(?:\.[0-9]+)?)s""", body):
        return float(stated[1]) + 1  # it is rounded down
    return None
