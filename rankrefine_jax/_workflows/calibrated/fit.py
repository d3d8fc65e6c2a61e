"""A study's calibration, fitted on a sample of bounded size that is padded to a few shapes."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from rankrefine_jax._data.messages import InputError
from rankrefine_jax._data.study import Study
from rankrefine_jax._models.calibrated.calibration import prepare
from rankrefine_jax._models.calibrated.fit.optimisation import optimise
from rankrefine_jax._models.calibrated.model import Calibration
from rankrefine_jax._numerics.compiling import run_in_haste
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows.calibrated.repeats import own_weights, pair_weights

_MOST_REFERENCES = 4096
_MOST_QUERIES, _USUAL_QUERIES = 1024, 256
_MOST_PER_QUERY = 256
_MOST_JUDGES = 1024
_ENOUGH_ANSWERS = 4000
_MOST_ANSWERS = 16384  # half of them pairs, and half the queries' comparisons


@dataclass(frozen=True)
class Fit:
    """A calibration of `(label - origin) / unit`, in which float32 keeps the digits that matter."""

    model: Calibration
    origin: float = 0.0
    unit: float = 1.0
    judges: tuple[str, ...] | None = None  # their names, in the model's order

    def scaled(self, labels: np.ndarray) -> np.ndarray:
        return (labels - self.origin) / self.unit

    def found(self, status: Status) -> bool:
        return bool(int(self.model.findings) >> status & 1)

    def judge_codes(self, study: Study) -> np.ndarray:
        """The model's number for each of the study's judges, or -1 for one that it never met."""
        known = {name: code for code, name in enumerate(self.judges or ())}
        return np.array([known.get(name, -1) for name in study.judges], np.int32)


def fit_study(study: Study, meanwhile: Callable[[Fit], None] = lambda _: None) -> Fit:
    """Calibrate on the study, or on a seeded sample of a large one.

    While the fit compiles, `meanwhile` is called with a blank one of the same shapes.
    """
    rng = np.random.default_rng(0)
    values, groups = study.reference_value, study.reference_group
    origin = float(np.median(values))
    unit = float(np.abs(values - origin).max() or np.abs(study.prediction - origin).max(initial=0))
    unit = unit or 1.0

    # Every sampled answer needs its references in the sample too.
    room = _MOST_ANSWERS // 2 if len(values) <= _MOST_REFERENCES else _MOST_REFERENCES // 4
    pairs = np.sort(rng.permutation(len(study.pairs))[:room])
    queries, compared = _sample_queries(study, room, rng)
    own, paired = study.comparisons, study.pairs
    met = np.concatenate([paired.left[pairs], paired.right[pairs], own.reference[compared]])
    rank = rng.random(len(values)) - np.isin(np.arange(len(values)), met)
    references = np.sort(np.argsort(rank)[:_MOST_REFERENCES])

    n_references = _padded(len(references), 64)
    n_queries = _padded(len(queries), _USUAL_QUERIES)
    query = n_references + np.searchsorted(queries, own.query[compared])
    left, right, reference = np.split(
        np.searchsorted(references, met), [len(pairs), 2 * len(pairs)]
    )
    on_left, outcome = own.query_on_left[compared], own.outcome[compared]
    names, judge = _busiest(study, np.append(paired.judge[pairs], own.judge[compared]))
    # One judge's answers are tallied once, so their padding is free. A panel's is not.
    n_answers = _MOST_ANSWERS if len(names) < 2 else _padded(len(judge), 2048, step=2)

    def per_item(array: np.ndarray | None, rows: np.ndarray, size: int, zero: float) -> np.ndarray:
        return _pad([] if array is None else (array[rows] - zero) / unit, size, np.nan)

    def per_answer(of_pairs: np.ndarray, of_queries: np.ndarray, fill: float) -> np.ndarray:
        return _pad(np.append(of_pairs, of_queries), n_answers, fill)

    data = prepare(
        per_item(values, references, n_references, origin),
        per_answer(left, np.where(on_left, query, reference), 0),
        per_answer(right, np.where(on_left, reference, query), 0),
        per_answer(paired.outcome[pairs], np.where(on_left, outcome, 1 - outcome), np.nan),
        ref_prediction=per_item(study.reference_prediction, references, n_references, origin),
        ref_std=per_item(study.reference_std, references, n_references, 0),
        groups=None if groups is None else _pad(groups[references], n_references, 0),
        prediction=per_item(study.prediction, queries, n_queries, origin),
        std=per_item(study.std, queries, n_queries, 0),
        weights=per_answer(pair_weights(paired, pairs), own_weights(own, compared), 0.0),
        judges=_pad(judge, n_answers, 0),
        n_judges=_padded(len(names), 1),
    )
    model = jax.device_get(run_in_haste(optimise, data, lambda blank: meanwhile(Fit(blank))))
    if Status(model.status).is_error:
        raise InputError(
            "The calibration failed. Check that the predictions and the references' values are in "
            "the same unit, or choose another method."
        )
    return Fit(model, origin, unit, names)


def _sample_queries(
    study: Study, room: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Some queries, those with comparisons first, and the indices of their comparisons."""
    counts = np.minimum(study.counts, _MOST_PER_QUERY)
    order = np.argsort(rng.random(study.n_queries) - (counts > 0))[:_MOST_QUERIES]
    answers = np.cumsum(counts[order])
    if len(order) > _USUAL_QUERIES and answers[_USUAL_QUERIES - 1] >= min(
        _ENOUGH_ANSWERS, answers[-1]
    ):
        order = order[:_USUAL_QUERIES]
    queries = np.sort(order[answers[: len(order)] <= room])
    starts = np.cumsum(study.counts) - study.counts
    chosen = [
        starts[query] + np.sort(rng.permutation(study.counts[query])[:_MOST_PER_QUERY])
        for query in queries
    ]
    return queries, np.concatenate([np.zeros(0, int), *chosen])


def _busiest(study: Study, judge: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """The names of the judges who get a reliability of their own, and each answer's new code."""
    answers = np.bincount(judge, minlength=len(study.judges))
    kept = np.sort(
        np.argsort(-answers, kind="stable")[: min(np.sum(answers > 0), _MOST_JUDGES - 1)]
    )
    codes = np.full(len(answers), len(kept), np.int32)  # Any others share one code.
    codes[kept] = np.arange(len(kept))
    return tuple(study.judges[code] for code in kept), codes[judge]


def _padded(size: int, least: int, step: int = 4) -> int:
    while least < size:
        least *= step
    return least


def _pad(array: np.ndarray | list[float], size: int, fill: float) -> np.ndarray:
    padded = np.full(size, fill)
    padded[: len(array)] = array
    return padded
