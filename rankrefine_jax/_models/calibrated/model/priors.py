"""The parameters and their priors. Each term brings one more, in `terms`."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

Parameters = dict[str, Array]

COSINES = 8  # in the warp's log slope
VOICES = 4  # the most judges with an error of their own about each item


class Prior(NamedTuple):
    """A Student-t distribution. A width of 0 fixes the parameter at the centre."""

    centre: Any
    width: Any
    freedom: Any = 30.0

    def distance(self, value: Array) -> Array:
        return (value - self.centre) / jnp.where(self.width > 0, self.width, 1)

    def log_density(self, value: Array) -> Array:
        """Up to a constant."""
        return -(self.freedom + 1) / 2 * jnp.log1p(self.distance(value) ** 2 / self.freedom)


# What the items' values and perceptions depend on. Their uncertainty reaches the posteriors.
OF_ITEMS: dict[str, Prior] = {
    "log_error": Prior(1.15, 0.6, 4.0),
    "warp_cosines": Prior(0.0, tuple(0.3 / np.arange(1, COSINES + 1)), 3.0),
    "warp_power": Prior(0.0, 0.2, 3.0),
    "prediction_slope": Prior(0.0, 0.15, 2.0),
    "correlation": Prior(0.7, 0.3, 2.0),
    "logit_wide": Prior(-2.0, 1.0),
    "std_power": Prior(0.3, 0.3, 4.0),
    "perceived_std_power": Prior(0.0, 0.3, 4.0),
    "log_label_noise": Prior(-0.5, 1.5),
    "log_group_spread": Prior(-0.7, 0.5, 3.0),
    "between_groups": Prior(0.0, 0.7),
}
# Each score's share of its terms' variance.
RELEVANCE = {"log_relevance": Prior(0.0, 0.5, 3.0)}
# The typical judge's habits.
HABITS: dict[str, Prior] = {
    "skill": Prior(2.0, 2.0),
    "log_temperature": Prior(-1.0, 1.5),
    "side_bias": Prior(0.0, 0.5, 3.0),
    "side_offset": Prior(0.0, 0.5, 3.0),
    "log_tie_width": Prior(-2.5, 2.0),
    "logit_tie_rate": Prior(-4.0, 2.0),
}
# How each judge departs from those, and the noises that several answers share.
OF_JUDGES: dict[str, Prior] = {
    "own_skill": Prior(0.0, 1.0, 3.0),
    "own_log_temperature": Prior(0.0, 0.2, 3.0),
    "own_side_bias": Prior(0.0, 0.4, 3.0),
    "own_side_offset": Prior(0.0, 0.2, 3.0),
    "own_log_tie_width": Prior(0.0, 0.3, 3.0),
    "own_logit_tie_rate": Prior(0.0, 0.7, 3.0),
    "log_pair_noise": Prior(-1.5, 1.0),
    "log_voice_noise": Prior(-1.0, 1.0),
}


def joint_prior(of_terms: dict[str, Prior], *, scores: int, groupings: int, judges: int) -> Prior:
    """One prior of all the parameters. Its centre, width and freedom are each a `Parameters`."""
    priors = OF_ITEMS | of_terms | RELEVANCE | HABITS | OF_JUDGES
    sizes = {f"own_{name}": judges for name in HABITS}
    sizes |= {"warp_cosines": COSINES, "log_voice_noise": VOICES}
    sizes |= {"log_relevance": scores, "log_group_spread": groupings}
    return Prior(
        *(
            {name: np.full(sizes.get(name, ()), getattr(x, part)) for name, x in priors.items()}
            for part in Prior._fields
        )
    )


def folded(p: Parameters) -> Parameters:
    """The parameters as the prior sees them: a judge is as likely reversed as not."""
    return {name: jnp.abs(x) if name == "skill" else x for name, x in p.items()}
