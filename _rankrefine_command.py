"""Start the command. This stands outside the package, whose own import already loads JAX."""

import os
import signal
import sys
from typing import Any

_INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    """JAX runs Python code at each garbage collection, where a `KeyboardInterrupt` is dropped."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # There is nothing to tidy up yet.
    from rankrefine_jax import _cli

    sys.unraisablehook = _stop_if_interrupted
    signal.signal(signal.SIGINT, handler)
    try:
        _cli.main()
    except SystemExit as end:
        if end.code == _INTERRUPTED:  # All is tidied up, and Python would wait for the compiler.
            sys.stderr.flush()
            os._exit(_INTERRUPTED)
        raise


def _stop_if_interrupted(dropped: Any) -> None:
    if dropped.exc_type is KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    sys.__unraisablehook__(dropped)
