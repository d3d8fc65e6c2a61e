"""The answer log: one line of JSON for each call, appended as the call returns."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO, Literal, NamedTuple

from filelock import FileLock, Timeout

from rankrefine_jax._data.messages import InputError, logger
from rankrefine_jax._judges.judge import Answer, Problem

VERSION = 1
_LINE_START = f'{{"version": {VERSION}, "judge": "'.encode()


class Entry(NamedTuple):
    judge: str
    question: str  # see `fingerprint`
    first: str  # ids
    second: str
    answer: Answer


def fingerprint(identity: list[str], first: Any, second: Any) -> str:
    """A digest of the judge and of two descriptions in order, under which an answer is reused."""
    try:
        text = json.dumps([identity, first, second])
    except TypeError as error:
        raise InputError(
            f"With a log, the descriptions must be text, numbers or lists ({error}). "
            "Pass description='id', and let the judge look each item up."
        ) from None
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _is_torn(line: bytes) -> bool:
    """Whether this is the start of one of our lines, and so safe to cut from the user's file."""
    return _LINE_START.startswith(line[: len(_LINE_START)])


class AnswerLog:
    """Read it to the end before appending, since reading finds a line that a kill has torn."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._lock = Lock()
        self._torn_at: int | None = None
        self._lacks_newline = False

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs waiting, so that they find this one's answers and do not pay for them."""
        if self.path.exists() and not self.path.is_file():
            yield  # a device holds no answers to share
            return
        lock = FileLock(f"{self.path.resolve()}.lock")
        with self._reporting():
            self.path.parent.stat()  # the lock would create a folder that is missing
            try:
                lock.acquire(timeout=0)
            except Timeout:
                logger.warning("Another run is using %s. Waiting for it to end.", self.path)
                lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def read(self) -> Iterator[Entry]:
        if not self.path.exists():
            return
        with self._open("rb") as file:
            for number, line in enumerate(file, start=1):
                complete = line.endswith(b"\n")
                entry = self._parse(line, number)
                if not (entry or complete) and _is_torn(line):
                    self._torn_at = file.tell() - len(line)
                    return
                if entry:
                    yield entry
                elif line.strip():
                    raise InputError(
                        f"{self.path}, line {number}: this is not a line of an answer log. "
                        "Delete the line if it is damaged, or name another file as the log."
                    )
                self._lacks_newline = not complete

    def prepare(self) -> None:
        """Mend the end of the file. This also fails, before any call, if it cannot be written."""
        with self._open("ab") as file:
            if self._torn_at is not None:
                file.truncate(self._torn_at)
            if self._lacks_newline:
                file.write(b"\n")
        self._torn_at, self._lacks_newline = None, False

    def append(self, entry: Entry) -> None:
        fields = {"version": VERSION, **entry._asdict()}
        fields |= {k: v for k, v in asdict(fields.pop("answer")).items() if v is not None}
        with self._lock, self._open("ab") as file:
            file.write(json.dumps(fields).encode() + b"\n")

    @contextmanager
    def _open(self, mode: Literal["rb", "ab"]) -> Iterator[BinaryIO]:
        with self._reporting(), self.path.open(mode) as file:
            yield file

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"{self.path} cannot be used as the log: {error.strerror or error}."
            ) from None

    def _parse(self, line: bytes, number: int) -> Entry | None:
        try:
            fields = json.loads(line)
        except ValueError:
            return None
        match fields:
            case {"version": int(version)} if version != VERSION:
                raise InputError(
                    f"{self.path}, line {number}: this log is of version {version}, and this "
                    f"release reads version {VERSION}. Upgrade, or name another file as the log."
                )
            case {"reply": reply} if not isinstance(reply, str | None):
                return None
            case {"outcome": int(outcome) | float(outcome)} if 0 <= outcome <= 1:
                answer = Answer(float(outcome), reply=fields.get("reply"))
            case {"problem": problem} if problem in list(Problem):
                answer = Answer(
                    None, Problem(problem), fields.get("reply"), fields.get("max_tokens")
                )
            case _:
                return None
        judge, question, first, second = keys = [fields.get(key) for key in Entry._fields[:4]]
        if "version" not in fields or not all(isinstance(key, str) for key in keys):
            return None
        return Entry(judge, question, first, second, answer)
