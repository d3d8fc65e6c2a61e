"""What the figures share: their axes and their colours."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rankrefine_jax._data.extras import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

# From Okabe and Ito's palette, which readers with colour blindness can tell apart.
REGRESSOR, RANKING, REFINED, GUIDE = "#D55E00", "#009E73", "#0072B2", "#555555"
SIZE = (6.0, 4.0)


def require_matplotlib() -> None:
    import_extra("matplotlib", extra="plot", purpose="Plotting")


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    require_matplotlib()
    return import_module("matplotlib.pyplot").subplots(figsize=SIZE, layout="constrained")[1]


def finish(ax: Axes, title: str, xlabel: str, ylabel: str, **legend: Any) -> Axes:
    """Label the axes. The title may hold a user's id, so it is never read as mathematics."""
    ax.set_title(title, loc="left", fontsize="medium", parse_math=False, usetex=False)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(fontsize="small", framealpha=0.8, edgecolor="none", **legend)
    return ax
