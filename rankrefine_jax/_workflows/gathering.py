"""From the user's tables to the study that their method takes."""

from dataclasses import replace

import numpy as np

from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import InputError, option, quote, quote_all, warn
from rankrefine_jax._data.study import Study
from rankrefine_jax._data.table import header_key
from rankrefine_jax._workflows.calibrated.fit import Fit
from rankrefine_jax._workflows.calibrated.method import stored_fit
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.scores import with_scores


def study_of(inputs: Inputs, options: Options) -> Study:
    if options.method != "calibrated":
        return _query_by_query(inputs, options, f"The method {options.method!r}")
    fit = None if options.calibration is None else stored_fit(options.calibration)
    if fit and fit.is_version_1:
        return _with_std(
            _query_by_query(inputs, options, "A calibration of version 1"), options.std
        )

    groups = options.groups
    if groups is None:
        names = fit.groups if fit else ["group"]
        groups = [name for name in names if inputs.references.is_filled(name)]
    elif fit and (unknown := set(groups) - set(fit.groups)):
        raise InputError(f"The calibration has no grouping {quote(min(unknown))}. Calibrate again.")
    study = replace(
        inputs.whole_study,
        scores={name: inputs.scores(name) for name in _score_names(inputs, options, fit)},
        groups={name: inputs.grouping(name) for name in groups},
        bounds=options.bounds or (None, None),
    )
    _check_bounds(inputs, study)
    return _with_std(study, options.std)


def _score_names(inputs: Inputs, options: Options, fit: Fit | None) -> list[str]:
    """A given fit knows its own scores, and can make nothing of others."""
    named = list(options.score or ())
    if fit is None:
        return named
    if new := [x for x in named if header_key(x) not in map(header_key, fit.scores)]:
        warn(f"The calibration has no score {quote_all(new)}, so it is not used. Calibrate again.")
    found = [x for x in fit.scores if inputs.predictions.has(x) and inputs.references.has(x)]
    if lacking := [x for x in fit.scores if x not in found]:
        warn(f"The tables lack the calibration's score {quote_all(lacking)}, which counts as gaps.")
    return found


def _query_by_query(inputs: Inputs, options: Options, who: str) -> Study:
    if inputs.rankings:
        raise InputError(f"{who} takes no rankings. Fit the method 'calibrated' afresh.")
    study = inputs.study
    for name in options.score or ():
        study = with_scores(study, inputs.numbers(name), f"score: {name}")
    return study


def _with_std(study: Study, std: float | None) -> Study:
    """One `std` that the user gave stands for the queries' own, and the references'."""
    if std is None:
        return study
    return replace(study, std=np.full(study.n_queries, float(std)), reference_std=None)


def _check_bounds(inputs: Inputs, study: Study) -> None:
    values = study.reference_value[np.argsort(inputs.reference_rows)]
    for end, word, passes in zip(
        study.bounds, ("below", "above"), (np.less, np.greater), strict=True
    ):
        if end is not None:
            remedy = f"Correct it, or widen {option('bounds')}."
            inputs.references.check(
                "value", passes(values, end), f"is {word} the bound {end:g}", remedy
            )
