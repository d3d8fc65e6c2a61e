"""Where a batch contradicts the saved fit that it is given: in its columns, labels or answers."""

from collections.abc import Iterator

import jax
import numpy as np
from jax import Array
from scipy.special import bdtr

from rankrefine_jax._data.messages import quote
from rankrefine_jax._data.study import Study
from rankrefine_jax._models.calibrated import programs
from rankrefine_jax._models.calibrated.inference.propagation import Graph
from rankrefine_jax._models.calibrated.model.covariates import LEVELS
from rankrefine_jax._models.calibrated.model.judges import curves, pair_variance
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._numerics.normal import Normal
from rankrefine_jax._workflows.calibrated.fit import Fit
from rankrefine_jax._workflows.calibrated.trials import Trial, manageable

_FEWEST = 15  # numbers in a column, or answers, before they can contradict anything
_FACTOR = 2.5  # kilojoules for kilocalories give 4.2
_STAND_INS = 200  # for the fit's items, of which only quantiles are kept
_LEAST_COVERAGE, _BY_CHANCE = 0.8, 1e-3
_CLEAR = 3.0  # standard errors
_BUSY = 0.1  # the share of the answers from which a judge is also tested alone


def contradictions(fit: Fit, whole: Study) -> Iterator[str]:
    """A sentence for each."""
    if fit.limitation:
        return
    study, _ = manageable(whole)
    unheard = Trial.of(study, fit).without(answers=...)
    yield from _in_columns(fit, unheard)
    if study.n_references:
        yield from _in_labels(unheard.without(values=unheard.tables.labels.item))
    if len(study.links):
        yield from _in_answers(fit, unheard)


def _in_columns(fit: Fit, trial: Trial) -> Iterator[str]:
    items, names = trial.tables.items, [f"The score {quote(name)}" for name in fit.scores]
    columns = zip(
        ["The prediction", *names],
        [fit.labels, *fit.scores.values()],
        np.column_stack([items.prediction, items.scores]).T,
        np.asarray(fit.calibration.model.quantiles),
        strict=True,
    )
    for name, units, column, quantiles in columns:
        found, known = (units.restored(x) for x in (column[np.isfinite(column)], quantiles))
        usual = np.interp(np.linspace(0, 1, _STAND_INS), LEVELS, known)
        if len(found) >= _FEWEST and np.ptp(usual) and _is_in_another_unit(found, usual):
            here, there = (
                "{:.3g} to {:.3g}".format(*np.quantile(x, [0.1, 0.9])) for x in (found, usual)
            )
            yield f"{name} runs mostly from {here}, and in the fit from {there}. Check its unit."


def _is_in_another_unit(found: np.ndarray, usual: np.ndarray) -> bool:
    """A factor changes both the spread and the size. A batch of the best changes only one."""
    from scipy.stats import iqr, ks_2samp  # Slow to import.

    spreads, sizes = (
        np.array([measure(x) for x in (found, usual)])
        for measure in (iqr, lambda x: np.quantile(np.abs(x), 0.75))
    )
    is_scaled = np.all([x > _FACTOR * x[::-1] for x in (spreads, sizes)], axis=0).any()
    is_beyond = not usual[0] <= np.median(found) <= usual[-1]
    return bool((is_scaled or is_beyond) and ks_2samp(found, usual).pvalue < _BY_CHANCE)


def _in_labels(unmeasured: Trial) -> Iterator[str]:
    study = unmeasured.study
    lower, upper = unmeasured.solution.quantiles(np.array([0.05, 0.95]))[study.n_queries :].T
    slack = 1.645 * study.measurements.std_of_means if study.measurements else 0
    limit = np.nan_to_num(study.of_items(None, study.reference_censored))[study.n_queries :]
    is_held = (study.reference_value + slack >= lower) | (limit > 0)
    is_held &= (study.reference_value - slack <= upper) | (limit < 0)
    if bdtr(held := int(is_held.sum()), len(is_held), _LEAST_COVERAGE) < _BY_CHANCE:
        yield (
            f"The fit's 90% intervals hold only {held:,} of {len(is_held):,} measured values. "
            "Check that the columns have the units and the signs that they had."
        )


def _in_answers(fit: Fit, unheard: Trial) -> Iterator[str]:
    """Of answers that the fit foretells clearly worse than if it knew nothing of the items."""
    study, links = unheard.study, unheard.study.links
    answers = fit.tables(study).answers
    graph = programs.graph_of(unheard.tables._replace(answers=answers), fit.calibration.panel)
    given = fit.calibration.model.parameters, unheard.solution.perceptions, graph, answers.outcome
    gains = np.nan_to_num(np.asarray(_log_gains(*given), float)[: len(links)])
    busy = np.flatnonzero(np.bincount(links.judge) >= _BUSY * len(links))
    panels = {quote(study.judges[i]): links.judge == i for i in busy if study.judges[i]}
    for name, rows in (panels | {"the judges": np.full(len(links), True)}).items():
        # Answers about one item share its error.
        own, ends = gains[rows], np.append(links.left[rows], links.right[rows])
        by_item = np.bincount(ends, np.tile(own - own.mean(), 2))
        if len(own) >= _FEWEST and own.sum() < -_CLEAR * np.linalg.norm(by_item) - _CLEAR**2:
            yield (
                f"The answers of {name} do not follow the items as they did in the fit. Check "
                "that outcome 1 still means 'left is greater', and that the question is the same."
            )
            return


@jax.jit
def _log_gains(p: Parameters, perception: Normal, graph: Graph, outcomes: Array) -> Array:
    first, second = graph.ends[:, graph.pair]
    gap = perception.mean[first] - perception.mean[second]
    var = perception.var[first] + perception.var[second] + pair_variance(p)
    curve, outcome = curves(p, graph.judge, graph.side), graph.with_outcomes(outcomes).outcome
    foretold, blind = (curve.log_likelihood(Normal(x, var), outcome) for x in (gap, 0 * gap))
    return graph.weight * (foretold - blind)
