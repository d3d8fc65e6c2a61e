"""The predictions before refinement, and after."""

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike

from rankrefine_jax._data.frames import Frame, table_of
from rankrefine_jax._data.messages import InputError, counted, quote_all
from rankrefine_jax._plots import canvas
from rankrefine_jax._plots.canvas import Axes
from rankrefine_jax._plots.subject import as_truth
from rankrefine_jax._workflows.paper.methods import Columns

_COLUMNS = ("prediction", "refined", "lower", "upper")
_MOST_POINTS, _MOST_LINES = 5000, 500


def before_after(result: Frame, *, truth: ArrayLike | None = None, ax: Axes | None = None) -> Axes:
    """Draw the refined values against the predictions or, given `truth`, both against it.

    Args:
        result: what `refine_table` returned. Past 5,000 rows, a seeded sample is drawn.
        truth: the true values, in the order of the result's rows, with NaN where unknown. A
            table of `id` and `value`, or a pandas Series with ids for its index, is matched by id.
        ax: the axes to draw on. By default, those of a new figure.

    >>> import polars as pl
    >>> from matplotlib.figure import Figure
    >>> result = pl.DataFrame({"prediction": [1], "refined": [3], "lower": [2], "upper": [5]})
    >>> before_after(result, truth=[4], ax=Figure().subplots()).get_legend_handles_labels()[1]
    ['Before: mean error 3', 'After: mean error 1']
    """
    frame = nw.from_native(result, eager_only=True)
    if missing := [name for name in _COLUMNS if name not in frame.columns]:
        raise InputError(f"result lacks {quote_all(missing)}. Pass what refine_table returned.")
    columns = {name: frame[name].cast(nw.Float64).to_numpy() for name in _COLUMNS}
    ids = table_of(result, "result") if "id" in frame.columns else None
    return draw(columns, None if truth is None else as_truth(truth, ids, len(frame)), ax)


def draw(columns: Columns, truth: np.ndarray | None, ax: Axes | None) -> Axes:
    before, after, lower, upper = (columns[name] for name in _COLUMNS)
    across = before if truth is None else truth
    usable = np.flatnonzero(np.isfinite(across + after))
    if not len(usable):
        raise InputError("There is no refined query to draw.")
    rows = np.sort(np.random.default_rng(0).permutation(usable)[:_MOST_POINTS])
    is_sparse = len(rows) <= _MOST_LINES
    size = 4 if is_sparse else 2
    title = f"{len(rows):,} of " * (len(rows) < len(before)) + counted(len(before), "query")

    ax = canvas.axes(ax)
    middle = across[rows[0]]
    no_change = "No change" if truth is None else None
    ax.axline((middle, middle), slope=1, color=canvas.GUIDE, lw=1, ls=":", label=no_change)
    if truth is None:
        if is_sparse and np.isfinite(lower[rows]).any():
            ends = lower[rows], upper[rows]
            ax.vlines(before[rows], *ends, color=canvas.REFINED, alpha=0.2, lw=1, label="Interval")
        ax.plot(before[rows], after[rows], "o", ms=size, color=canvas.REFINED, label="Refined")
        return canvas.finish(ax, title, "Prediction, before", "Refined, after", loc="upper left")

    if is_sparse:
        ax.vlines(truth[rows], before[rows], after[rows], color=canvas.GUIDE, alpha=0.2, lw=0.6)
    for name, values, colour, fill in (
        ("Before", before, canvas.REGRESSOR, "none"),
        ("After", after, canvas.REFINED, canvas.REFINED),
    ):
        label = f"{name}: mean error {np.abs(values - truth)[usable].mean():.3g}"
        ax.plot(truth[rows], values[rows], "o", ms=size, color=colour, mfc=fill, label=label)
    return canvas.finish(ax, title, "True value", "Estimate", loc="upper left")
