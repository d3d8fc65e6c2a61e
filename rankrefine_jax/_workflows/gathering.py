"""From the user's tables to the study that their method takes."""

from dataclasses import replace

import numpy as np

from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import InputError, logger, option, quote, quote_all, warn
from rankrefine_jax._data.numbers import values_or_limits
from rankrefine_jax._data.study import Study
from rankrefine_jax._data.table import Table, header_key
from rankrefine_jax._workflows.calibrated.features import with_features
from rankrefine_jax._workflows.calibrated.fit import Fit
from rankrefine_jax._workflows.calibrated.stored import stored_fit
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.scores import with_scores


def study_of(inputs: Inputs, options: Options) -> Study:
    if options.method != "calibrated":
        return _query_by_query(inputs, options, f"The method {options.method!r}")
    fit = None if options.calibration is None else stored_fit(options.calibration)
    if fit and fit.limitation:
        return _with_std(_query_by_query(inputs, options, fit.limitation), options.std)
    if fit is None:
        inputs.require_references()
    elif inputs.sheet and not (inputs.sheet.has("value") or inputs.measurements):
        logger.info("%s has no column 'value', so every item is a query.", inputs.sheet.name)

    groups = options.groups
    if groups is None:
        names = fit.groups if fit else ["group"]
        table = inputs.references if inputs.references.height else inputs.predictions
        groups = [name for name in names if table.is_filled(name)]
    elif fit and (unknown := set(groups) - set(fit.groups)):
        raise InputError(f"The calibration has no grouping {quote(min(unknown))}. Calibrate again.")
    study = replace(
        inputs.whole_study_with(fit.pairing) if fit else inputs.whole_study,
        scores={name: inputs.scores(name) for name in _score_names(inputs, options, fit)},
        groups={name: inputs.grouping(name, fit.groups[name] if fit else ()) for name in groups},
        bounds=options.bounds or (None, None),
    )
    study = with_features(study, inputs, options, fit)
    for labels in filter(None, (inputs.sheet or inputs.references, inputs.measurements)):
        _check_bounds(labels, study.bounds)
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
    for name, given in {"rankings": inputs.rankings, "measurements": inputs.measurements}.items():
        if given:
            raise InputError(f"{who} takes no {name}. Fit the method 'calibrated' afresh.")
    study = inputs.study
    for name in options.score or ():
        study = with_scores(study, inputs.numbers(name), f"score: {name}")
    return study


def _with_std(study: Study, std: float | None) -> Study:
    """One `std` that the user gave stands for the queries' own, and the references'."""
    if std is None:
        return study
    return replace(study, std=np.full(study.n_queries, float(std)), reference_std=None)


def _check_bounds(table: Table, bounds: tuple[float | None, float | None]) -> None:
    for end, word, passes in zip(bounds, ("below", "above"), (np.less, np.greater), strict=True):
        if end is not None:
            faulty = passes(values_or_limits(table)[0], end)
            remedy = f"Correct it, or widen {option('bounds')}."
            table.check("value", faulty, f"is {word} the bound {end:g}", remedy)
