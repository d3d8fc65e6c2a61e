"""Writing a file whole or not at all, and never over an input."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from rankrefine_jax._data.messages import InputError


def check_destination(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, a path that cannot or must not be written."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Name a file for the output.")
    if not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: there is no folder {path.parent}. Create it.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is one of the inputs. Choose another name for the output.")


def check_writable(path: Path) -> None:
    """Try the folder now, where finding out later would waste long work."""
    try:
        TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Choose another place."
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file takes the place of `path` if the block succeeds."""
    target = path.resolve()
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        partial.touch(exist_ok=False)
        yield partial
        if target.exists():
            shutil.copymode(target, partial)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror or error}. "
            "Close it if it is open, or choose another place."
        ) from None
    finally:
        partial.unlink(missing_ok=True)
