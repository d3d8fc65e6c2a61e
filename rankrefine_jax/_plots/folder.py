"""All four figures as files, for `rankrefine refine --plots`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from rankrefine_jax._data.files.atomic import check_destination, replacing
from rankrefine_jax._data.messages import InputError, logger, warn
from rankrefine_jax._data.progress import report_progress, reporting_to
from rankrefine_jax._plots import accuracy, canvas, changes, curves, intervals
from rankrefine_jax._plots.canvas import Axes
from rankrefine_jax._plots.subject import Subject, quietly
from rankrefine_jax._workflows.paper.methods import Columns

_FIGURES: dict[str, Callable[[Subject, Columns, Axes], Axes]] = {
    "query.png": lambda subject, result, ax: curves.draw(
        subject, _moved_most(result), True, None, ax
    ),
    "judge.png": lambda subject, _, ax: accuracy.draw(subject, ax),
    "before-after.png": lambda _, result, ax: changes.draw(result, None, ax),
    "coverage.png": lambda subject, _, ax: intervals.draw(subject, None, ax),
}


def prepare(folder: Path, inputs: Sequence[Path]) -> None:
    """Make the folder, or refuse before any work is done."""
    canvas.require_matplotlib()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"{folder} cannot be a folder for the plots: {error.strerror}. Choose another."
        ) from None
    for name in _FIGURES:
        check_destination(folder / name, inputs)


def write(folder: Path, subject: Subject, result: Columns) -> None:
    """Draw what can be drawn, and warn of the rest."""
    from matplotlib.figure import Figure

    written = []
    for done, (name, draw) in enumerate(_FIGURES.items()):
        report_progress(done, len(_FIGURES))
        figure = Figure(figsize=canvas.SIZE, layout="constrained")
        try:
            with quietly(), reporting_to(lambda *_: None):
                draw(subject, result, figure.subplots())
            with replacing(folder / name) as partial:
                figure.savefig(partial, format="png", dpi=150)
            written.append(name)
        except Exception as error:  # No figure is worth failing a run whose result is written.
            cause = error if isinstance(error, InputError) else repr(error)
            is_stale = (folder / name).exists()
            warn(f"Left out {name}. {cause}" + " The file of that name is older." * is_stale)
    if written:
        logger.info("Wrote %s to %s.", ", ".join(written), folder)


def _moved_most(result: Columns) -> int:
    moved = np.abs(result["refined"] - np.nan_to_num(result["prediction"]))
    if not np.isfinite(moved).any():
        raise InputError("There is no refined query to draw.")
    # A query that has comparisons comes before any that has none.
    return int(np.lexsort((np.nan_to_num(moved, nan=-1), result["n_comparisons"] > 0))[-1])
