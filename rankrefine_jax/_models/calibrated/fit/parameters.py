"""The numbers that the optimiser moves, their priors, and the model that they stand for.

They form one vector. Each is unconstrained, free of the labels' unit, and 0 at its prior's centre.
The priors are Student-t, which holds a parameter near 0 until the data insist and then lets it go.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._models.calibrated.judge import Judges, Opinion
from rankrefine_jax._models.calibrated.regressor import Regressor

RANGE_PER_STD = 0.7  # makes a blunder a little more widely spread than a perception
_SHARPEST = 0.015  # in scores: a sharper judge would tell no more between 50 references
_NORMAL_PER_LOGISTIC = 1.7  # the normal whose distribution function is nearest the logistic's

# A scale of 100 marks a parameter whose prior is in `log_prior`.
_SCALES = {
    # The regressor, on the references.
    "direct_share": 100.0,
    "direct_width": 0.4,
    "direct_power": 0.25,
    "correlation": 0.2,  # of the scores with the predictions' standings
    "ranked_width": 0.1,
    "ranked_power": 0.2,
    # How the queries differ from the references.
    "pool_shift": np.nan,  # set by the number of references
    "pool_width": 0.1,
    # The error in perception.
    "consistency": 1.5,  # the share of a judge's noise that is a fixed opinion
    "error_correlation": 0.12,  # with the regressor's errors
    "blunder": 1.5,
    "reference_luck": 100.0,  # the mean error in how the references are perceived
}
_WORD = 4.0  # how many references the regressor's own word counts for
# Then come the judges' habits: the typical judge's, and each judge's departure from them.
_TYPICAL = {"skill": 3.0, "temperature": 2.0, "lean": 0.5, "nudge": 0.5, "own_opinion": 1.5}
_DEPARTURES = {"skill": 0.7, "temperature": 0.3, "lean": 0.3, "nudge": 0.3, "own_opinion": 1.0}


class Setting(NamedTuple):
    """What the parameters are relative to."""

    regressor: Regressor
    spread: float  # of the labels
    n_references: float  # as good as independent
    n_opponents: float  # the same, of those that the queries meet
    n_predicted: float  # the references that have a prediction
    sides_matter: np.ndarray


class Model(NamedTuple):
    for_references: Regressor
    for_queries: Regressor
    judges: Judges
    opinion: Opinion  # for the queries; the references' has no offset
    consistency: Array
    error_correlation: Array
    repeat_correlation: Array


def first_parameters(skill: np.ndarray) -> np.ndarray:
    habits = [skill if name == "skill" else 0 * skill for name in Judges._fields]
    return np.concatenate([np.zeros(len(_SCALES)), *habits])


def prior_scales(n_entries: int, shift_scale: float) -> np.ndarray:
    habits = ([_TYPICAL[name]] + [_DEPARTURES[name]] * (n_entries - 1) for name in Judges._fields)
    return np.concatenate([list((_SCALES | {"pool_shift": shift_scale}).values()), *habits])


def log_prior(vector: Array, scales: np.ndarray, setting: Setting) -> Array:
    free = _named(vector)
    # Pseudo-observations that favour taking the regressor at its word.
    share, for_ranked = free["direct_share"], jnp.minimum(0.02 * setting.n_predicted, 1)
    of_share = (_WORD + for_ranked) * jax.nn.log_sigmoid(share) - for_ranked * share
    of_luck = -(free["reference_luck"] ** 2) / 2  # a mean of many errors, so normal
    return of_share + of_luck - 2 * jnp.sum(jnp.log1p((vector / scales) ** 2 / 3))


def model_of(vector: Array, setting: Setting) -> Model:
    free, is_anchored = _named(vector), setting.n_predicted > 0
    judges = _judges(vector[len(_SCALES) :].reshape(len(Judges._fields), -1), setting)
    # A reference's own misjudgement shows as temperature, which therefore bounds the query's.
    consistency = 1.5 * jax.nn.sigmoid(free["consistency"] - 0.5)
    error = consistency * reference_noise(judges)

    # A judge who merely agrees with the regressor would make it look precise. So where labels
    # measure the regressor, comparisons have no say in its widths, and a say in its correlation
    # and in the pool's width only as far as the judge is free of opinions.
    say = lax.stop_gradient(freedom_from_opinion(error))
    heard = _named(_damped(vector, jnp.where(is_anchored, say, 1)))
    held = _named(_damped(vector, jnp.where(is_anchored, 0, jnp.ones_like(say))))
    alike = _regressor(held, heard["correlation"], setting)
    widening = jnp.exp(jnp.where(is_anchored, jnp.maximum(heard["pool_width"], 0), 0))

    error_correlation = jnp.tanh(free["error_correlation"])
    echo = error * error_correlation / jnp.sqrt(jnp.maximum(1 - alike.slope**2, 0.1))
    opinion = Opinion(
        offset=free["reference_luck"] * error / jnp.sqrt(setting.n_opponents),
        gain=1 - echo * alike.slope,
        echo=echo,
        std=error * jnp.sqrt(1 - error_correlation**2 + 1e-4),
        blunder=3e-4 + 0.2 * jax.nn.sigmoid(free["blunder"] - 5),
        range=RANGE_PER_STD * jnp.sqrt(1 + error**2),
    )
    # Two answers to one pair share the reference's error, which lapses dilute, and a little more.
    shared = jnp.arcsin(jnp.minimum(consistency**2, 0.99)) * 2 / jnp.pi
    return Model(
        for_references=_regressor(free, free["correlation"], setting),
        for_queries=_in_pool(alike, free["pool_shift"], widening, setting),
        judges=judges,
        opinion=opinion,
        consistency=consistency,
        error_correlation=error_correlation,
        repeat_correlation=0.03 + shared * jnp.tanh(judges.skill[0] / 2) ** 2,
    )


def _named(vector: Array) -> dict[str, Array]:
    return {name: vector[index] for index, name in enumerate(_SCALES)}


def _damped(vector: Array, share: Array) -> Array:
    """The same numbers, through which only this share of the gradient passes."""
    fixed = lax.stop_gradient(vector)
    return fixed + share * (vector - fixed)


def _regressor(free: dict[str, Array], correlation: Array, setting: Setting) -> Regressor:
    first = setting.regressor
    slope = jnp.tanh(jnp.arctanh(first.slope) + correlation)
    return first._replace(
        direct_share=1e-5 + (1 - 1e-3) * jax.nn.sigmoid(free["direct_share"]),
        direct_std=first.direct_std * jnp.exp(free["direct_width"]),
        direct_power=jnp.clip(first.direct_power + free["direct_power"], 0, 1),
        slope=slope,
        ranked_std=jnp.sqrt(1 - slope**2 + 1e-4) * jnp.exp(free["ranked_width"]),
        ranked_power=jnp.clip(first.ranked_power + free["ranked_power"], 0, 1),
    )


def _in_pool(alike: Regressor, shift: Array, widening: Array, setting: Setting) -> Regressor:
    """The regressor for a pool that is shifted and widened, in scores, against the references.

    A shift moves a prior by the share of the variance that it leaves unexplained, and makes the
    references' ranks a poor guide. With no reference predictions it is the regressor's offset too.
    """
    is_anchored, bounded = setting.n_predicted > 0, 4 * jnp.tanh(shift / 4)
    rough = jnp.minimum(alike.direct_std / setting.spread, 1)
    unshifted = jnp.where(is_anchored, 1 / (1 + (3 * bounded) ** 4), 1)
    return alike._replace(
        direct_share=1 - (1 - alike.direct_share) * (0.02 + 0.98 * unshifted),
        shift=jnp.where(is_anchored, bounded * rough, shift) * alike.direct_std,
        direct_std=alike.direct_std * widening**rough,
        intercept=bounded * lax.stop_gradient(1 - alike.slope**2),
        slope=alike.slope * widening,
        ranked_std=alike.ranked_std * widening,
    )


def freedom_from_opinion(error: Array) -> Array:
    """1 for a judge who perceives items where they are, and near 0 from an error of 0.5."""
    return jnp.exp(-((error / 0.25) ** 2))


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
