"""One query: what the regressor says, what the ranking says, and the two together."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr
from scipy.stats import norm

from rankrefine_jax._data.frames import Frame, cell_text
from rankrefine_jax._data.messages import InputError, counted, quote
from rankrefine_jax._data.study import Links, Study, subset
from rankrefine_jax._numerics import likelihood
from rankrefine_jax._plots import canvas
from rankrefine_jax._plots.canvas import Axes
from rankrefine_jax._plots.subject import Subject, quietly
from rankrefine_jax._workflows.calibrated.solution import solve
from rankrefine_jax._workflows.paper.methods import reference_prior
from rankrefine_jax._workflows.paper.settings import choose_std
from rankrefine_jax._workflows.refining import refine_study

_LEVELS = ndtr(np.linspace(-3.5, 3.5, 561))
_CELLS, _POINTS = 120, 600


class Curves(NamedTuple):
    """Each curve is a pair of labels and densities."""

    regressor: tuple[np.ndarray, np.ndarray]
    ranking: tuple[np.ndarray, np.ndarray]
    posterior: tuple[np.ndarray, np.ndarray]
    window: tuple[float, float]
    refined: float
    interval: tuple[float, float]


def query(
    predictions: Frame,
    references: Frame,
    comparisons: Frame | None,
    id: object,
    *,
    samples: ArrayLike | bool = False,
    truth: float | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw one query's regressor, ranking and posterior curves, above the references that it met.

    Args:
        predictions, references, comparisons: the tables of `refine_table`.
        id: the query's id.
        samples: draws from its posterior, in any shape, for a histogram. True draws them by NUTS.
        truth: its true value, if that is known.
        ax: the axes to draw on. By default, those of a new figure.
        **options: those of `refine_table`. The two baselines have no posterior to draw.
    """
    subject, _ = Subject.from_frames(predictions, references, comparisons, options)
    found = np.flatnonzero(np.asarray(subject.study.query_ids) == cell_text(id))
    if not len(found):
        raise InputError(f"{quote(cell_text(id))} is no id in predictions. Name one of its rows.")
    return draw(subject, int(found[0]), samples, truth, ax)


def draw(
    subject: Subject, index: int, samples: ArrayLike | bool, truth: float | None, ax: Axes | None
) -> Axes:
    canvas.require_matplotlib()
    method, level = subject.options.method, subject.options.level
    if method in ("rankrefine", "projection"):
        raise InputError(f"The method {method!r} has no posterior to draw.")
    one = _only(subject.study, index)
    assert one.query_ids is not None
    name = quote(one.query_ids[0])
    std = one.std if subject.options.std is None else subject.options.std
    if std == 0 and (not subject.is_calibrated or subject.fit.limitation):
        raise InputError(f"The query {name} has std 0, so it has no curves to draw.")
    curves = _calibrated(subject, index, one) if subject.is_calibrated else _paper(subject, one)
    if samples is True:
        samples = _sample(subject, index)

    ax = canvas.axes(ax)
    peak = max(density.max() for _, density in curves[:3])
    if samples is not False and samples is not None:
        draws = np.ravel(np.asarray(samples, float))
        counts, edges = np.histogram(draws, 40, tuple(np.nanquantile(draws, [0.001, 0.999])))
        heights = counts / (len(draws) * np.diff(edges))
        ax.stairs(heights, edges, fill=True, color=canvas.REFINED, alpha=0.2, label="NUTS samples")
        peak = max(peak, min(heights.max(), 1.5 * peak))
    regressor = "Regressor, recalibrated" if subject.is_calibrated else "Regressor"
    ax.plot(*curves.regressor, color=canvas.REGRESSOR, label=regressor)
    if len(one.comparisons):
        ax.plot(*curves.ranking, color=canvas.RANKING, ls="--", label="Ranking alone")
    ax.plot(*curves.posterior, color=canvas.REFINED, lw=2, label="Posterior")

    # The estimate and the references stand in a strip below zero.
    label = f"Refined, with {100 * level:g}% interval"
    ax.plot(curves.interval, [-0.04 * peak] * 2, color=canvas.REFINED, lw=2)
    ax.plot(curves.refined, -0.04 * peak, "o", color=canvas.REFINED, label=label)
    ax.plot(one.prediction, -0.04 * peak, "D", ms=5, color=canvas.REGRESSOR, label="Prediction")
    met, outcome = one.reference_value[one.comparisons.reference], one.comparisons.outcome
    for marker, height, which, label in (
        (">", -0.10, outcome > 0.5, "Query judged greater"),
        ("<", -0.15, outcome < 0.5, "Query judged smaller"),
        ("s", -0.125, outcome == 0.5, "Tie"),
    ):
        if which.any():
            heights = np.full(which.sum(), height * peak)
            ax.plot(met[which], heights, marker, ms=4, color=canvas.RANKING, alpha=0.7, label=label)
    low, high = curves.window
    if truth is not None:
        ax.axvline(truth, color="black", lw=1, ls=":", label="True value")
        low, high = min(low, truth - 0.03 * (high - low)), max(high, truth + 0.03 * (high - low))
    ax.axhline(0, color=canvas.GUIDE, lw=0.5)
    ax.set(xlim=(low, high), ylim=(-0.19 * peak, 1.08 * peak))
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= 1.08 * peak])
    title = f"Query {name}, {counted(len(outcome), 'comparison')} ({method})"
    below = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.5, "ncols": 3}
    return canvas.finish(ax, title, "Value", "Density", columnspacing=1, **below)


def _only(study: Study, index: int) -> Study:
    own = subset(study.comparisons, study.comparisons.query == index)
    return replace(
        study,
        prediction=study.prediction[[index]],
        std=None if study.std is None else study.std[[index]],
        query_ids=None if study.query_ids is None else study.query_ids[[index]],
        comparisons=replace(own, query=0 * own.query),
        others=Links.of(),
    )


def _window(one: Study, *ends: float) -> tuple[float, float]:
    """A range that holds these labels, the prediction, and the references near them."""
    low, high = np.nanmin([*ends, *one.prediction]), np.nanmax([*ends, *one.prediction])
    met = one.reference_value[one.comparisons.reference]
    near = met[(met > low - (high - low) / 2) & (met < high + (high - low) / 2)]
    low, high = near.min(initial=low), near.max(initial=high)
    margin = 0.04 * (high - low) or 0.5
    return low - margin, high + margin


def _calibrated(subject: Subject, index: int, one: Study) -> Curves:
    fit, study, level = subject.fit, subject.study, subject.options.level
    others = subset(study.links, (study.links.left != index) & (study.links.right != index))
    whole = solve(fit, study)
    solutions = solve(fit, study.with_links(others)), whole.without_regressor(index), whole
    prior, ranking, both = (solution.only(index).quantiles(_LEVELS)[0] for solution in solutions)
    levels = np.array([0.5, (1 - level) / 2, (1 + level) / 2])
    refined, lower, upper = solutions[-1].only(index).quantiles(levels)[0]
    ends = np.interp([0.05, 0.95], _LEVELS, prior), np.interp([0.01, 0.99], _LEVELS, both)
    low, high = _window(one, lower, upper, *np.ravel(ends))

    def density(quantiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Smoothed over a cell or two, so that a point mass is a spike of the right area."""
        start, stop = np.clip([quantiles[0], quantiles[-1]], low, high)
        margin = max(stop - start, (high - low) / 10) / 15
        edges = np.linspace(start - margin, stop + margin, _CELLS + 1)
        masses = gaussian_filter1d(np.diff(np.interp(edges, quantiles, _LEVELS)), 1.5)
        return (edges[1:] + edges[:-1]) / 2, masses / np.diff(edges)

    return Curves(
        density(prior), density(ranking), density(both), (low, high), refined, (lower, upper)
    )


def _paper(subject: Subject, one: Study) -> Curves:
    options, temperature = subject.options, subject.temperature
    with quietly():
        result = refine_study(one, options)
        mean, std = one.prediction[0], choose_std(one, options)[0]
        prior = reference_prior(one) if options.method == "map" else None
    refined, width, lower, upper = (
        result[name][0] for name in ("refined", "refined_std", "lower", "upper")
    )
    # The posterior is no wider than the regressor, and may be far narrower.
    near = refined + width * np.linspace(-6, 6, _POINTS // 2)
    span = np.linspace(min(mean, refined) - 5 * std, max(mean, refined) + 5 * std, _POINTS // 2)
    labels = np.sort(np.append(near, span))
    gaps = (labels[:, None] - one.reference_value[one.comparisons.reference]) / temperature
    outcomes = np.broadcast_to(one.comparisons.outcome, gaps.shape)
    terms = likelihood.log_likelihood(jnp.asarray(gaps), jnp.asarray(outcomes))
    ranking: np.ndarray = np.asarray(terms).astype(float).sum(axis=1)
    regressor = norm.logpdf(labels, mean, std)
    both = regressor + ranking + (norm.logpdf(labels, *prior) if prior else 0)

    def density(log: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        heights = np.exp(log - log.max())
        return labels, heights / np.trapezoid(heights, labels)

    window = _window(one, mean - 3 * std, mean + 3 * std, refined - 4 * width, refined + 4 * width)
    return Curves(
        density(regressor), density(ranking), density(both), window, refined, (lower, upper)
    )


def _sample(subject: Subject, index: int) -> np.ndarray:
    """The draws that `rankrefine check` would make."""
    from rankrefine_jax._workflows.checking import sampled

    with quietly():
        check, origin, scale = sampled(subject.study, subject.fitted_options, np.array([index]), 0)
    return origin[0] + scale * np.asarray(check.samples, float)[..., 0]
