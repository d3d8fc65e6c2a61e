"""Standard error: notes, warnings, errors and progress. Users' text is never taken for markup."""

import errno
import functools
import logging
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ParamSpec

import typer
from typer.core import TyperCommand

from rankrefine_jax._data.messages import DataWarning, InputError, logger
from rankrefine_jax._data.progress import Progress, reporting_to

_Arguments = ParamSpec("_Arguments")

_LARGE_JOB, _LONG_SECONDS = 500_000, 15
_WRITE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)


def say(message: str) -> None:
    """Print on standard error, with any control characters spelled out."""
    plain = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in message)
    print("".join(plain), file=sys.stderr)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


class Command(TyperCommand):
    """Says so when an option that takes one value is given several times."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for option, count in Counter(self.make_parser(ctx).parse_args(args[:])[2]).items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                say(f"Warning: {option.opts[0]} is given {count} times, and only the last counts.")
        return super().parse_args(ctx, args)


def reported(command: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """Have a command print its log and warnings as plain lines, and bad input as one message."""

    @functools.wraps(command)
    def run(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
        notes, level, propagate = _Notes(), logger.level, logger.propagate
        logger.addHandler(notes)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always", DataWarning)
                warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
                command(*args, **kwargs)
            if sys.stdout:
                sys.stdout.flush()
        except InputError as error:
            say(f"Error: {error}")
            raise typer.Exit(1) from None
        except OSError as error:
            # A named file's faults are input errors by now, which leaves standard output.
            if error.errno not in _WRITE_FAULTS or error.filename:
                raise
            say(
                f"Error: Standard output cannot be written: {error.strerror}. "
                "What it holds is incomplete. Make room, or send it elsewhere."
            )
            with suppress(OSError):
                sys.stdout.close()  # or Python tries again as it exits
            raise typer.Exit(1) from None
        finally:
            logger.removeHandler(notes)
            logger.setLevel(level)
            logger.propagate = propagate

    return run


@contextmanager
def progress_bar(description: str) -> Iterator[Progress]:
    """Show a bar, which batches of queries drive by themselves; or call it with (done, total).

    The bar pulses until the first report. Where standard error is no terminal, a long job
    prints a line at each tenth instead.
    """
    from rich.console import Console
    from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    console = Console(stderr=True, soft_wrap=True)
    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    bar = Bar(*columns, console=console, transient=True, redirect_stdout=False)
    task, shown = bar.add_task(description, total=None), 0

    def report(done: int, total: int) -> None:
        nonlocal shown
        bar.update(task, completed=done, total=total)
        tenths = 10 * done // max(total, 1)
        is_long = total >= _LARGE_JOB or (bar.tasks[0].elapsed or 0) > _LONG_SECONDS
        if is_long and tenths != shown and not console.is_interactive:
            say(f"{description} [{'#' * tenths:<10}] {10 * tenths}%")
            shown = tenths

    if console.is_interactive:
        bar.start()
    try:
        with reporting_to(report):
            yield report
    finally:
        if console.is_interactive:
            bar.stop()
