"""Error and coverage under each simulated judge."""

import polars as pl
from matplotlib.figure import Figure

_METHODS = {
    "RankRefine++ (gated)": ("gated", "gated coverage", "#999999"),
    "the stack": ("stack", None, "#e69f00"),
    "Projection": ("projection", None, "#cc79a7"),
    "calibrated": ("beta", "coverage", "#0072b2"),
}


def by_judge(scores: pl.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    error, coverage = figure.subplots(1, 2, sharey=True)
    for axes, column, title, ideal in (
        (error, 0, "Error, as a share of the regressor's", 1.0),
        (coverage, 1, "How often the 90% interval holds the truth", 0.9),
    ):
        axes.axvline(ideal, color="black", linewidth=0.8, linestyle=":")
        axes.grid(axis="y", color="#eeeeee")
        for name, (*columns, colour) in _METHODS.items():
            if shown := columns[column]:
                axes.plot(scores[shown], scores["case"], "o", color=colour, label=name)
        axes.set(title=title, xlim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    error.set_ylabel("simulated judge and its accuracy")
    error.invert_yaxis()
    figure.legend(
        *error.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure
