"""The numbers that the optimiser moves, their priors, and the model that they stand for.

They form one vector. Each is unconstrained, free of the labels' unit, and 0 at its prior's centre.
The priors are Student-t, which holds a parameter near 0 until the data insist and then lets it go.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rankrefine_jax._arrays.calibrated.judge import Judges, Opinion
from rankrefine_jax._arrays.calibrated.regressor import Regressor

_SHARPEST = 0.025  # in scores: a sharper judge would tell no more between 50 references
_NORMAL_PER_LOGISTIC = 1.7  # the normal whose distribution function is nearest the logistic's

_SCALES = {
    # The regressor, on the references.
    "direct_share": 100.0,  # its prior is in `log_prior`
    "direct_width": 0.4,
    "direct_power": 0.25,
    "correlation": 0.2,  # of the scores with the predictions' standings
    "ranked_width": 0.1,
    "ranked_power": 0.2,
    # How the queries differ from the references.
    "pool_share": 1.0,
    "pool_shift": 0.12,
    "pool_width": 0.1,
    # The error in perception.
    "consistency": 1.5,  # the share of a judge's noise that is a fixed opinion
    "error_correlation": 0.12,  # with the regressor's errors
    "blunder": 1.5,
    "reference_luck": 1.0,  # the mean error in how the references are perceived
}
_UNANCHORED_SHIFT = 0.4  # With no reference predictions, the shift is the regressor's offset too.
# Then come the judges' habits: the typical judge's, and each judge's departure from them.
_TYPICAL = {"skill": 3.0, "temperature": 2.0, "lean": 0.5, "nudge": 0.5, "own_opinion": 1.5}
_DEPARTURES = {"skill": 0.7, "temperature": 0.3, "lean": 0.3, "nudge": 0.3, "own_opinion": 1.0}


class Setting(NamedTuple):
    """What the parameters are relative to."""

    regressor: Regressor
    n_references: float
    n_predicted: float  # the references that have a prediction
    sides_matter: np.ndarray


class Model(NamedTuple):
    for_references: Regressor
    for_queries: Regressor
    judges: Judges
    opinion: Opinion  # for the queries; the references' has no offset
    consistency: Array
    repeat_correlation: Array


def first_parameters(skill: np.ndarray) -> np.ndarray:
    habits = [skill if name == "skill" else 0 * skill for name in Judges._fields]
    return np.concatenate([np.zeros(len(_SCALES)), *habits])


def prior_scales(n_entries: int, *, is_anchored: bool) -> np.ndarray:
    scales = _SCALES if is_anchored else _SCALES | {"pool_shift": _UNANCHORED_SHIFT}
    habits = ([_TYPICAL[name]] + [_DEPARTURES[name]] * (n_entries - 1) for name in Judges._fields)
    return np.concatenate([list(scales.values()), *habits])


def log_prior(vector: Array, scales: np.ndarray, setting: Setting) -> Array:
    # Pseudo-observations that favour taking the regressor at its word.
    share = vector[list(_SCALES).index("direct_share")]
    for_ranked = jnp.minimum(0.02 * setting.n_predicted, 1)
    of_share = (6 + for_ranked) * jax.nn.log_sigmoid(share) - for_ranked * share
    return of_share - 2 * jnp.sum(jnp.log1p((vector / scales) ** 2 / 3))


def model_of(vector: Array, setting: Setting) -> Model:
    free = {name: vector[index] for index, name in enumerate(_SCALES)}
    first = setting.regressor
    correlation = jnp.tanh(jnp.arctanh(first.slope) + free["correlation"])
    unexplained = jnp.sqrt(1 - correlation**2 + 1e-4)
    for_references = first._replace(
        direct_share=_share(free["direct_share"]),
        direct_std=first.direct_std * jnp.exp(free["direct_width"]),
        direct_power=first.direct_power + free["direct_power"],
        slope=correlation,
        ranked_std=unexplained * jnp.exp(free["ranked_width"]),
        ranked_power=first.ranked_power + free["ranked_power"],
    )
    widening = jnp.exp(free["pool_width"])
    for_queries = for_references._replace(
        direct_share=_share(free["direct_share"] + free["pool_share"]),
        offset=first.offset + free["pool_shift"] * for_references.direct_std,
        direct_std=for_references.direct_std * widening,
        intercept=free["pool_shift"] * for_references.ranked_std,
        slope=correlation * widening,
        ranked_std=for_references.ranked_std * widening,
    )
    judges = _judges(vector[len(_SCALES) :].reshape(len(Judges._fields), -1), setting)

    # A reference's own misjudgement shows as temperature, which therefore bounds the query's.
    consistency = 1.5 * jax.nn.sigmoid(free["consistency"] - 0.5)
    error = consistency * reference_noise(judges)
    error_correlation = jnp.tanh(free["error_correlation"])
    echo = error * error_correlation / jnp.maximum(unexplained, 0.3)
    opinion = Opinion(
        offset=free["reference_luck"] * error / jnp.sqrt(setting.n_references),
        gain=1 - echo * correlation,
        echo=echo,
        std=error * jnp.sqrt(1 - error_correlation**2 + 1e-4),
        blunder=3e-4 + 0.2 * jax.nn.sigmoid(free["blunder"] - 5),
        range=0.7 * jnp.sqrt(1 + error**2),
    )
    # Two answers to one pair share the reference's error; lapses dilute the correlation.
    shared = jnp.arcsin(jnp.minimum(consistency**2, 0.99)) * 2 / jnp.pi
    repeat_correlation = shared * jnp.tanh(judges.skill[0] / 2) ** 2
    return Model(for_references, for_queries, judges, opinion, consistency, repeat_correlation)


def reference_noise(judges: Judges) -> Array:
    """The typical judge's temperature, as the standard deviation of a normal error."""
    return _NORMAL_PER_LOGISTIC * judges.temperature[0]


def _judges(rows: Array, setting: Setting) -> Judges:
    is_departure = np.arange(rows.shape[1])[None] > 0
    habits = Judges(*(rows + jnp.where(is_departure, rows[:, :1], 0)))
    return Judges(
        skill=habits.skill,
        temperature=_SHARPEST + 0.3 * jnp.exp(habits.temperature),
        lean=jnp.where(setting.sides_matter, habits.lean, 0),
        nudge=jnp.where(setting.sides_matter, habits.nudge, 0),
        # One judge's own opinion is the shared one.
        own_opinion=jax.nn.sigmoid(habits.own_opinion - 4) * float(is_departure.any()),
    )


def _share(log_odds: Array) -> Array:
    return 1e-5 + (1 - 2e-5) * jax.nn.sigmoid(log_odds)
