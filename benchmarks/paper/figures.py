"""The scores as figures. Bands are one standard deviation over the seeds."""

from collections.abc import Sequence
from itertools import product

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.datasets import NAMES
from benchmarks.paper.runs import ABLATION_ACCURACIES, ABLATION_SET, HEADLINE_K, NARROW_SET

AGAINST_BASELINES = ("gated", "gated (labels)", "rankrefine", "projection", "projection (plain)")
VARIANTS = ("gated", "gated (labels)", "temp", "temp (labels)", "mle", "map")
_COLOURS = {
    "gated": "#0072B2",
    "temp": "#009E73",
    "mle": "#D55E00",
    "map": "#CC79A7",
    "rankrefine": "#E69F00",
    "projection": "#777777",
}


def beta_by_accuracy(runs: pl.DataFrame) -> Figure:
    runs = runs.filter(regressor="forest", k=HEADLINE_K)
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    for axes, name in zip(figure.subplots(3, 4, sharex=True, sharey=True).flat, NAMES, strict=True):
        _curves(axes, runs.filter(dataset=name), "accuracy", AGAINST_BASELINES)
        axes.set_ylim(0, 2)
        axes.set_title(name, fontsize=10)
    return _labelled(figure, f"accuracy of the simulated judge (k = {HEADLINE_K})")


def ablation(runs: pl.DataFrame) -> Figure:
    runs = runs.filter(regressor="forest")
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    panels = figure.subplots(2, len(ABLATION_ACCURACIES), sharex=True, sharey=True).flat
    cases = product((ABLATION_SET, NARROW_SET), ABLATION_ACCURACIES)
    ks = runs["k"].unique().to_list()
    for axes, (name, accuracy) in zip(panels, cases, strict=True):
        _curves(axes, runs.filter(dataset=name, accuracy=accuracy), "k", VARIANTS)
        axes.set_xscale("log")
        axes.set_xticks(ks, map(str, ks))
        axes.minorticks_off()
        axes.set_title(f"{name}, accuracy {accuracy:.2f}", fontsize=10)
    return _labelled(figure, "comparisons per query, k")


def _curves(axes: Axes, runs: pl.DataFrame, along: str, methods: Sequence[str]) -> None:
    axes.axhline(1, color="black", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    for method in methods:
        scores = runs.filter(method=method).group_by(along)
        x, mean, spread = scores.agg(mean=pl.mean("beta"), spread=pl.std("beta")).sort(along)
        name, _, reading = method.partition(" ")
        colour = _COLOURS.get(name, "black")
        axes.plot(x, mean, "--" if reading else "-", color=colour, label=method)
        axes.fill_between(x, mean - spread, mean + spread, color=colour, alpha=0.08, linewidth=0)


def _labelled(figure: Figure, x_label: str) -> Figure:
    figure.supxlabel(x_label, fontsize=11)
    figure.supylabel("beta: refined MAE / regressor's MAE", fontsize=11)
    lines, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(lines, labels, loc="outside upper center", ncols=len(lines), frameon=False)
    return figure
