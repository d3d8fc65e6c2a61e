"""Every parameter that is fitted, with its prior. `docs/mathematics.md` has the same table."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

Parameters = dict[str, Array]

BENDS = 8
VOICES = 4  # the most judges with an opinion of their own


class Prior(NamedTuple):
    """A Student-t distribution, or else the log of a gamma with this mode and shape `width^-2`."""

    centre: Any
    width: Any
    freedom: Any = 30.0
    is_gamma: Any = 0.0

    def log_density(self, value: Array) -> Array:
        """Up to a constant."""
        away = value - self.centre
        student = -(self.freedom + 1) / 2 * jnp.log1p((away / self.width) ** 2 / self.freedom)
        return jnp.where(self.is_gamma > 0, (away - jnp.exp(away)) / self.width**2, student)


PRIORS: dict[str, Prior] = {
    # The warp. A mode is too small as an estimate of a scale, unless its prior leans away from 0.
    "log_error": Prior(1.0, 0.4, is_gamma=1.0),
    "bends": Prior(0.0, tuple(0.3 / np.arange(1, BENDS + 1)), 3.0),
    "power": Prior(0.0, 0.2, 3.0),
    # An item's own error.
    "correlation": Prior(0.7, 0.3, 2.0),
    "logit_wide": Prior(-2.0, 1.0),
    "std_power": Prior(0.3, 0.3, 4.0),
    "opinion_power": Prior(0.0, 0.3, 4.0),
    "log_gap_noise": Prior(0.3, 0.5),
    # Where a score's effect levels off, in its standard deviations.
    "log_reach": Prior(0.8, 0.7),
    # The log spread of each block of coefficients, in the value and then in the perception.
    "intercept": Prior(-1.1, 0.7, 4.0),
    "shift": Prior(-2.0, 2.0, is_gamma=1.0),
    "drift": Prior(1.4, 0.5),
    "prediction": Prior(-1.6, 1.0),
    "scores": Prior(-0.5, 0.7, 4.0),
    "consensus": Prior(-0.4, 0.5, 4.0),
    "curves": Prior(-1.2, 0.6, 4.0),
    "group_means": Prior(-1.0, 0.7, 4.0),
    "groups": Prior(-0.7, 0.3, 3.0),
    "echo": Prior(-1.2, 1.0),
    # The typical judge.
    "skill": Prior(2.0, 2.0),
    "log_temperature": Prior(-1.0, 1.5),
    "lean": Prior(0.0, 0.5, 3.0),
    "nudge": Prior(0.0, 0.5, 3.0),
    "log_tie_width": Prior(-2.5, 2.0),
    "logit_tie_rate": Prior(-4.0, 2.0),
    # How each judge departs from the typical one.
    "own_skill": Prior(0.0, 1.0, 3.0),
    "own_log_temperature": Prior(0.0, 0.2, 3.0),
    "own_lean": Prior(0.0, 0.4, 3.0),
    "own_nudge": Prior(0.0, 0.2, 3.0),
    "own_log_tie_width": Prior(0.0, 0.3, 3.0),
    "own_logit_tie_rate": Prior(0.0, 0.7, 3.0),
    # What several answers share.
    "log_pair_noise": Prior(-1.5, 1.0),
    "log_opinion": Prior(-1.0, 1.0),
}


def spelled_out(priors: dict[str, Prior], judges: int, groupings: int) -> Prior:
    """One prior of all the parameters, for so many judges and ways of grouping the items.

    Each of its parts is a `Parameters`, so its centre is where a fit starts.
    """
    shapes = {name: (judges,) for name in priors if name.startswith("own_")}
    shapes |= {"bends": (BENDS,), "groups": (groupings,), "log_opinion": (VOICES,)}
    return Prior(
        *(
            {
                name: np.full(shapes.get(name, ()), prior[part], float)
                for name, prior in priors.items()
            }
            for part in range(len(Prior._fields))
        )
    )
