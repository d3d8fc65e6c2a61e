"""Hold a method's results for a sample of a study's queries against NUTS."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from rankrefine_jax._data.messages import InputError, quote_all
from rankrefine_jax._data.study import Study
from rankrefine_jax._models.calibrated.queries import Given
from rankrefine_jax._models.sampling import calibrated, neighbourhood, paper
from rankrefine_jax._models.sampling.checking import Check
from rankrefine_jax._models.sampling.nuts import Settings
from rankrefine_jax._workflows.batches import Batch, map_batches
from rankrefine_jax._workflows.calibrated import version1
from rankrefine_jax._workflows.calibrated.method import choose_fit
from rankrefine_jax._workflows.calibrated.solution import solve
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.paper.methods import Columns, reference_prior
from rankrefine_jax._workflows.paper.settings import choose_std, choose_temperature

_METHODS = ("calibrated", "gated", "temp", "mle", "map")
_QUERIES_AT_ONCE = 32
_PLACES = {
    "refined": "value",
    "sampled_mean": "mean",
    "sampled_median": "median",
    "sampled_lower": "lower",
    "sampled_upper": "upper",
}
_MEASURES = ("mean_distance", "median_distance", "width_ratio", "r_hat", "ess")
_VERDICTS = ("divergences", "converged", "agrees")


class Scaled(NamedTuple):
    """Some queries' check, made on `(label - origin) / scale` so that float32 keeps the digits."""

    check: Check
    origin: np.ndarray
    scale: float


Checker = Callable[[Array, Batch], Scaled]


def choose_queries(study: Study, size: int, seed: int) -> np.ndarray:
    """At most `size` of the queries that were compared or scored. The others are as predicted."""
    compared = np.union1d(study.links.left, study.links.right)
    compared = np.arange(study.n_queries) if study.scores else compared[compared < study.n_queries]
    if not len(compared):
        raise InputError("No query is compared with a reference, so there is nothing to check.")
    return np.sort(np.random.default_rng(seed).permutation(compared)[:size])


def check_study(study: Study, options: Options, queries: np.ndarray, seed: int) -> Columns:
    """Fit the method on the whole study, as `refine_study` does, and check it on `queries`."""
    check, origin, scale = sampled(study, options, queries, seed)
    fields = check._asdict()
    columns = {
        name: origin + scale * fields[field].astype(float) for name, field in _PLACES.items()
    }
    columns["sampled_std"] = scale * fields["std"].astype(float)
    return columns | {name: fields[name] for name in (*_MEASURES, *_VERDICTS)}


def sampled(study: Study, options: Options, queries: np.ndarray, seed: int) -> Scaled:
    if options.method not in _METHODS:
        raise InputError(
            f"The method {options.method!r} has no posterior to sample. "
            f"Choose from {quote_all(_METHODS)}."
        )
    key, settings = jax.random.key(seed), Settings(level=options.level)
    if options.method != "calibrated":
        return _in_batches(_paper_variant(study, options), key, study, queries)
    fit = choose_fit(study, options.calibration)
    origin, unit = np.full(len(queries), fit.labels.origin), fit.labels.unit

    def check_batch(key: Array, batch: Batch) -> Scaled:
        given = Given.of(**version1.arguments(fit, study, batch))
        result = calibrated.check_version_1(key, fit.calibration, given, settings)
        return Scaled(result, np.full(len(batch.mask), fit.labels.origin), unit)

    if fit.is_version_1:
        return _in_batches(check_batch, key, study, queries)
    arrays, found = fit.arrays(study), solve(fit, study).posterior
    check = neighbourhood.check_items(key, fit.calibration, arrays, found, queries, settings)
    return Scaled(jax.device_get(check), origin, unit)


def _in_batches(checker: Checker, key: Array, study: Study, queries: np.ndarray) -> Scaled:
    """For a method that takes each query alone."""
    counts = study.counts[queries]
    skipped = np.cumsum(study.counts)[queries] - np.cumsum(counts)

    def run(batch: Batch) -> list[np.ndarray]:
        in_study = replace(
            batch,
            queries=queries[batch.queries],
            positions=batch.positions + batch.take(skipped)[:, None],
        )
        check, origin, scale = checker(jax.random.fold_in(key, batch.queries[0]), in_study)
        *fields, samples = jax.device_get(check)
        return [*fields, np.moveaxis(samples, -1, 0), origin, np.full(len(origin), scale)]

    *fields, samples, origin, scale = map_batches(run, counts, max_rows=_QUERIES_AT_ONCE)
    return Scaled(Check._make([*fields, np.moveaxis(samples, 0, -1)]), origin, scale[0])


def _paper_variant(study: Study, options: Options) -> Checker:
    std = choose_std(study, options)
    temperature = choose_temperature(study, options)
    prior = reference_prior(study) if options.method == "map" else None

    def check(key: Array, batch: Batch) -> Scaled:
        origin = batch.take(study.prediction)
        ref_values = study.reference_value[batch.pad(study.comparisons.reference, 0)]
        result = paper.check(
            key,
            0.0,
            batch.take(std) / temperature,
            (ref_values - origin[:, None]) / temperature,
            batch.pad(study.comparisons.outcome, np.nan),
            temperature=1.0,
            prior=prior and ((prior[0] - origin) / temperature, prior[1] / temperature),
            level=options.level,
        )
        return Scaled(result, origin, temperature)

    return check
