"""All that one query's posterior depends on."""

from typing import NamedTuple

from jax import Array

from rankrefine_jax._arrays.calibrated.judge import Opinion
from rankrefine_jax._arrays.calibrated.perception import Met
from rankrefine_jax._arrays.calibrated.regressor import Prior
from rankrefine_jax._arrays.calibrated.scale import Scale


class Problem(NamedTuple):
    prior: Prior
    standing: Array
    met: Met
    opinion: Opinion
    scale: Scale
