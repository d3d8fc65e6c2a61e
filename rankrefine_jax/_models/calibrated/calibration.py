"""`Calibration`: a fit, of today's model or read from a file of the first release."""

from typing import NamedTuple

from jax import Array

from rankrefine_jax._models.calibrated.arrangement.pairs import Panel
from rankrefine_jax._models.calibrated.inference.fitting import Model
from rankrefine_jax._models.calibrated.version1 import FirstModel


class Calibration(NamedTuple):
    """What a fit learned of the labels, the regressor, the scores and the judges: a pytree.

    Pass it whole to `infer` or `posterior`. Only `status` is meant to be read; the other fields
    are the model's parameters, and may change from one release to the next.

    Attributes:
        status: the gravest `Status` that applies to the fit.
    """

    status: Array
    findings: Array  # bit `code` is set for every warning that applies
    panel: Panel
    model: Model | FirstModel


def check_calibration(calibration: object) -> None:
    if not isinstance(calibration, Calibration):
        raise TypeError(f"calibration must come from calibrate, not be a {type(calibration)}.")
    if calibration.status.ndim:
        raise ValueError("calibration holds a batch of fits; use jax.vmap over them.")
