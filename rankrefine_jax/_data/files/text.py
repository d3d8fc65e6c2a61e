"""Opening a text file in the encoding that the user named."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from rankrefine_jax._data.files.grid import Reading
from rankrefine_jax._data.messages import InputError, quote


@contextmanager
def opened(path: Path, reading: Reading) -> Iterator[TextIO]:
    try:
        is_utf8 = codecs.lookup(reading.encoding).name == "utf-8"
        file = path.open(encoding="utf-8-sig" if is_utf8 else reading.encoding, newline="")
    except LookupError:
        raise InputError(
            f"There is no text encoding {quote(reading.encoding)}. Try utf-8, cp1252 or utf-16."
        ) from None
    try:
        with file:
            yield file
    except UnicodeError:
        raise wrong_encoding(str(path), reading) from None


def wrong_encoding(name: str, reading: Reading) -> InputError:
    return InputError(
        f"{name} is not {reading.encoding} text. Save it as UTF-8, or name its encoding: "
        f"--encoding {reading.role}=cp1252 for a Western Windows file, "
        f"--encoding {reading.role}=utf-16 for Excel's Unicode text."
    )
