"""All that one query's posterior depends on."""

from typing import NamedTuple

from jax import Array

from rankrefine_jax._models.calibrated.judge import Opinion
from rankrefine_jax._models.calibrated.perception import Met
from rankrefine_jax._models.calibrated.regressor import Prior
from rankrefine_jax._models.calibrated.scale import Scale


class Problem(NamedTuple):
    prior: Prior
    standing: Array
    met: Met
    opinion: Opinion
    scale: Scale
