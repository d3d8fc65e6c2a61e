"""The method `calibrated`: from a study to result columns, saying what was fitted."""

import functools
import os
from dataclasses import replace

import jax
import numpy as np
from scipy.special import expit

from rankrefine_jax._data.messages import InputError, counted, logger, quote_all, warn
from rankrefine_jax._data.study import Study
from rankrefine_jax._models.calibrated.fit.caution import REVERSED_SKILL
from rankrefine_jax._models.calibrated.model import Calibration
from rankrefine_jax._numerics.status import Status
from rankrefine_jax._workflows import picking
from rankrefine_jax._workflows.calibrated import held_out
from rankrefine_jax._workflows.calibrated.estimates import compile_ahead, estimate
from rankrefine_jax._workflows.calibrated.fit import Fit, fit_study
from rankrefine_jax._workflows.calibrated.report import judge_accuracy, report_on
from rankrefine_jax._workflows.calibrated.stored import TableCalibration
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.paper.methods import Columns

_WARNINGS = (
    Status.ONE_SIDED_PAIRS,
    Status.LITTLE_DATA,
    Status.USELESS_JUDGE,
    Status.REVERSED_JUDGE,
)


def calibrated(study: Study, options: Options) -> Columns:
    """The posterior's median and central interval."""
    study = with_std(study, options.std)
    fit = choose_fit(study, options.calibration)
    levels = np.array([0.5, (1 - options.level) / 2, (1 + options.level) / 2])
    threshold = options.threshold
    if threshold is not None and options.lower_is_better:
        threshold -= 1e-6 * fit.unit  # A tie with the threshold is not below it.
    found = estimate(
        fit, study, np.append(levels, picking.LEVELS) if options.top else levels, threshold
    )
    refined, lower, upper = found.quantiles[:, :3].T
    _warn_of_shift(fit, study, refined)
    columns = {"refined": refined, "refined_std": found.std, "lower": lower, "upper": upper}
    columns["status"] = found.status
    return columns | picking.columns(options, found.prob_above, found.quantiles[:, 3:])


def calibrate_study(study: Study, level: float) -> TableCalibration:
    study = held_out.without_group_memory(study)
    folds = held_out.cross_fit(study)
    factor = held_out.widening_for_new_groups(study, folds)
    fit = _explained(study, fit_study(study), factor)
    if study.n_queries:
        _warn_of_shift(fit, study, estimate(fit, study, np.array([0.5])).quantiles[:, 0])
    folds = [fold._replace(fit=held_out.widened(fold.fit, factor)) for fold in folds]
    return TableCalibration(report_on(study, folds, level), fit)


def with_std(study: Study, std: float | None) -> Study:
    """One `std` that the user gave stands for the queries' own, and the references'."""
    if std is None:
        return study
    return replace(study, std=np.full(study.n_queries, float(std)), reference_std=None)


def choose_fit(study: Study, calibration: object) -> Fit:
    """The calibration that was given, or else a new one."""
    if isinstance(calibration, Fit):  # Its findings were told when it was made.
        return calibration
    if calibration is None:
        study = held_out.without_group_memory(study)
        folds = held_out.cross_fit(study) if held_out.has_groups(study) else []
        fit = fit_study(study, meanwhile=functools.partial(compile_ahead, study))
        return _explained(study, fit, held_out.widening_for_new_groups(study, folds))
    fit = given_fit(calibration)
    logger.info("Using the calibration as given.")
    strangers = sorted(set(study.judges) - set(fit.judges or ()) - {""})
    if strangers and len(study.comparisons):
        warn(
            f"The calibration does not know {quote_all(strangers)}, and takes them for its typical "
            "judge. Calibrate again if they may differ."
        )
    _warn_of_findings(fit)
    return fit


def given_fit(calibration: object) -> Fit:
    if isinstance(calibration, str | os.PathLike):
        calibration = TableCalibration.load(calibration)
    if isinstance(calibration, Fit):
        return calibration
    if isinstance(calibration, TableCalibration):
        return calibration._fit
    if isinstance(calibration, Calibration):
        return Fit(jax.device_get(calibration))
    raise InputError(
        f"calibration is a {type(calibration).__name__}. Pass what calibrate_table returned, "
        "or the path of a saved calibration."
    )


def _explained(study: Study, fit: Fit, widening: float) -> Fit:
    """Log what was learned, and from what."""
    accuracy, interval = judge_accuracy(study)
    if accuracy is not None and interval:
        logger.info(
            "Judge: accuracy %.3f (%.3f to %.3f) on %s.",
            accuracy,
            *interval,
            counted(len(study.pairs), "reference pair"),
        )
    elif len(study.comparisons):
        warn("There are no reference pairs, so the judge was fitted on the queries' comparisons.")
    if len(study.comparisons) and not fit.found(Status.USELESS_JUDGE):
        judges, opinion = fit.model.judges, fit.model.opinion
        logger.info(
            "Fitted, in normal scores: lapse rate %.3f, temperature %.3f, fixed opinion %.3f%s.",
            expit(-abs(judges.skill[0])),
            judges.temperature[0],
            opinion.std,
            f", for the typical one of {len(fit.judges or ())} judges" * (len(judges.skill) > 1),
        )
    if study.reference_prediction is None:
        logger.info("The references have no predictions, so only comparisons test the regressor.")
        if study.std is None and study.n_queries:
            warn(
                "The regressor's uncertainty is unknown, so it starts from the references' spread. "
                "Add a column 'std' to the predictions, or 'prediction' to the references."
            )
    if held_out.has_groups(study):
        logger.info("The regressor's errors are widened %.2f times for new groups.", widening)
    _warn_of_findings(fit)
    return held_out.widened(fit, widening)


def _warn_of_findings(fit: Fit) -> None:
    for status in filter(fit.found, _WARNINGS):
        message = status.message
        if status == Status.REVERSED_JUDGE:
            skills = fit.model.judges.skill[1:]
            names = [
                name
                for name, skill in zip(fit.judges or (), skills, strict=False)
                if skill < REVERSED_SKILL
            ]
            message += f" This holds for {quote_all(names)}." * bool(names)
            message += " The calibration reads such answers in reverse."
        warn(message)


def _warn_of_shift(fit: Fit, study: Study, refined: np.ndarray) -> None:
    """Compare the queries' mean normal score with the references', which is 0."""
    scale = fit.model.scale
    shift = np.nanmean(np.interp(fit.scaled(refined), scale.label, scale.position))
    noise = np.sqrt(1 / study.n_references + 1 / study.n_queries)
    if abs(shift) > max(2.5 * noise, 0.3):
        direction = "above" if shift > 0 else "below"
        warn(
            f"The pool of queries is shifted: on average {abs(shift):.1f} standard deviations "
            f"{direction} the references. {Status.SHIFTED_POOL.message}"
        )
