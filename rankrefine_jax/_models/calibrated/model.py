"""The fitted model."""

from typing import NamedTuple

from jax import Array

from rankrefine_jax._models.calibrated.judge import Judges, Opinion
from rankrefine_jax._models.calibrated.regressor import Regressor
from rankrefine_jax._models.calibrated.scale import Scale


class Calibration(NamedTuple):
    """What `calibrate` learned of the labels, the regressor and the judges: a pytree of arrays.

    Pass it whole to `posterior`. Only `status` is meant to be read; the other fields are the
    model's parameters, and may change from one release to the next.

    Attributes:
        status: the gravest `Status` that applies to the fit.
    """

    status: Array
    findings: Array  # bit `code` is set for every warning that applies
    scale: Scale
    regressor: Regressor
    judges: Judges
    opinion: Opinion
    repeat_correlation: Array  # of different judges' answers to one pair
