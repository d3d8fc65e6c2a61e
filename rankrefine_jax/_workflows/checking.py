"""Hold a method's results for a sample of a study's queries against NUTS."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from rankrefine_jax._data.messages import InputError, quote_all
from rankrefine_jax._data.study import Study
from rankrefine_jax._models.calibrated.query import Given
from rankrefine_jax._models.sampling import calibrated, paper
from rankrefine_jax._models.sampling.checking import Check
from rankrefine_jax._models.sampling.nuts import Settings
from rankrefine_jax._workflows.batches import Batch, map_batches
from rankrefine_jax._workflows.calibrated.estimates import arguments
from rankrefine_jax._workflows.calibrated.method import choose_fit, with_std
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.paper.methods import Columns, reference_prior
from rankrefine_jax._workflows.paper.settings import choose_std, choose_temperature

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
    """A batch's check, made on `(label - origin) / scale` so that float32 keeps the digits."""

    check: Check
    origin: np.ndarray
    scale: float


Checker = Callable[[Array, Batch], Scaled]


def choose_queries(study: Study, size: int, seed: int) -> np.ndarray:
    """At most `size` of the queries that have comparisons. The others have nothing to check."""
    compared = np.flatnonzero(study.counts)
    if not len(compared):
        raise InputError("No query is compared with a reference, so there is nothing to check.")
    return np.sort(np.random.default_rng(seed).permutation(compared)[:size])


def check_study(study: Study, options: Options, queries: np.ndarray, seed: int) -> Columns:
    """Fit the method on the whole study, as `refine_study` does, and check it on `queries`."""
    if options.method not in CHECKERS:
        raise InputError(
            f"The method {options.method!r} has no posterior to sample. "
            f"Choose from {quote_all(CHECKERS)}."
        )
    checker = CHECKERS[options.method](study, options)
    counts = study.counts[queries]
    skipped = np.cumsum(study.counts)[queries] - np.cumsum(counts)

    def solve(batch: Batch) -> list[np.ndarray]:
        in_study = replace(
            batch,
            queries=queries[batch.queries],
            positions=batch.positions + batch.take(skipped)[:, None],
        )
        key = jax.random.fold_in(jax.random.key(seed), batch.queries[0])
        check, origin, scale = checker(key, in_study)
        fields = jax.device_get(check)._asdict()
        return [
            *(origin + scale * fields[name].astype(float) for name in _PLACES.values()),
            scale * fields["std"].astype(float),
            *(fields[name] for name in (*_MEASURES, *_VERDICTS)),
        ]

    names = (*_PLACES, "sampled_std", *_MEASURES, *_VERDICTS)
    return dict(zip(names, map_batches(solve, counts, max_rows=_QUERIES_AT_ONCE), strict=True))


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


def _calibrated(study: Study, options: Options) -> Checker:
    study = with_std(study, options.std)
    fit = choose_fit(study, options.calibration)

    def check(key: Array, batch: Batch) -> Scaled:
        given = Given.of(**arguments(fit, study, batch))
        result = calibrated.check(key, fit.model, given, Settings(level=options.level))
        return Scaled(result, np.full(len(batch.mask), fit.origin), fit.unit)

    return check


CHECKERS: dict[str, Callable[[Study, Options], Checker]] = {
    "calibrated": _calibrated,
    **dict.fromkeys(("gated", "temp", "mle", "map"), _paper_variant),
}
