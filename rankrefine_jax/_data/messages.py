"""How the table layer speaks: one error, one warning and one logger."""

import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from types import FrameType

logger = logging.getLogger("rankrefine_jax")

_LONGEST_QUOTE = 80

_noted: ContextVar[list[str] | None] = ContextVar("noted", default=None)


class InputError(ValueError):
    """A table, a file or an option cannot be used. The message gives the place and the remedy."""


class DataWarning(UserWarning):
    """The result stands, but something in the data limits it or was left out."""


def warn(message: str) -> None:
    """Issue a `DataWarning` that points at the user's own line."""
    if (noted := _noted.get()) is not None:
        noted.append(message)
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("rankrefine_jax"):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, DataWarning, stacklevel=level)


@contextmanager
def noting_warnings(earlier: list[str] | None = None) -> Iterator[list[str]]:
    """Keep the text of the block's warnings, whether or not the user's filters let them show."""
    noted = [] if earlier is None else earlier
    token = _noted.set(noted)
    try:
        yield noted
    finally:
        _noted.reset(token)


def quote(text: str) -> str:
    """A user's text, shortened, with control and invisible characters spelled out."""
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def quote_all(texts: Iterable[str], most: int = 12) -> str:
    shown = [quote(text) for text in islice(texts, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def listed(words: list[str]) -> str:
    """'a', 'a and b' or 'a, b and c'."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    """'1 query' or '1,200 queries'."""
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def option(name: str) -> str:
    """An option as both the command and Python spell it."""
    return f"--{name.replace('_', '-')} ({name}= in Python)"
