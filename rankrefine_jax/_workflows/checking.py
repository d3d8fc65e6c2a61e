"""Hold a method's results for a sample of a study's queries against NUTS."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from rankrefine_jax._data.messages import InputError, quote_all
from rankrefine_jax._data.study import Study
from rankrefine_jax._models.sampling import paper
from rankrefine_jax._models.sampling.checking import Check
from rankrefine_jax._models.sampling.nuts import Settings
from rankrefine_jax._workflows.batches import Batch, check_in_batches
from rankrefine_jax._workflows.calibrated.method import choose_fit
from rankrefine_jax._workflows.calibrated.solution import solve
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.paper.methods import Columns, reference_prior
from rankrefine_jax._workflows.paper.settings import choose_std, choose_temperature

_METHODS = ("calibrated", "gated", "temp", "mle", "map")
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


def choose_queries(study: Study, size: int, seed: int) -> np.ndarray:
    """At most `size` of the queries that were compared or scored. The others are as predicted."""
    compared = np.union1d(study.links.left, study.links.right)
    compared = (
        np.arange(study.n_queries)
        if study.scores or study.features
        else compared[compared < study.n_queries]
    )
    if not len(compared):
        raise InputError("No query is compared with a reference, so there is nothing to check.")
    return np.sort(np.random.default_rng(seed).permutation(compared)[:size])


def check_queries(study: Study, options: Options, queries: np.ndarray, seed: int) -> Columns:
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
        return _paper_variant(key, study, options, queries)
    fit = choose_fit(study, options.calibration)
    check = solve(fit, study).check(key, queries, settings)
    return Scaled(check, np.full(len(queries), fit.labels.origin), fit.labels.unit)


def _paper_variant(key: Array, study: Study, options: Options, queries: np.ndarray) -> Scaled:
    std = choose_std(study, options)
    temperature = choose_temperature(study, options)
    prior = reference_prior(study) if options.method == "map" else None

    def check(key: Array, batch: Batch) -> Check:
        origin = batch.take(study.prediction)
        ref_values = study.reference_value[batch.pad(study.comparisons.reference, 0)]
        return paper.check(
            key,
            0.0,
            batch.take(std) / temperature,
            (ref_values - origin[:, None]) / temperature,
            batch.pad(study.comparisons.outcome, np.nan),
            temperature=1.0,
            prior=prior and ((prior[0] - origin) / temperature, prior[1] / temperature),
            level=options.level,
        )

    found = check_in_batches(check, key, study, queries)
    return Scaled(found, study.prediction[queries], temperature)
