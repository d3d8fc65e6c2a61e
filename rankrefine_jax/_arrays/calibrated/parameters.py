"""The numbers that the optimiser moves, their priors, and the model that they stand for.

Each is unconstrained, free of the labels' unit, and 0 at its prior's centre. A heavy-tailed prior
holds its parameter at 0 until the data insist, and then lets it go.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rankrefine_jax._arrays.calibrated.judge import Judges, Opinion
from rankrefine_jax._arrays.calibrated.regressor import Regressor

SHARPEST = 0.025  # in scores: a sharper judge would tell no more between 50 references
_NORMAL_PER_LOGISTIC = 1.7  # the normal whose distribution function is nearest the logistic's


class Parameters(NamedTuple):
    direct_share: Array
    direct_width: Array
    direct_power: Array
    correlation: Array  # of the scores with the predictions' standings
    ranked_width: Array
    ranked_power: Array

    pool_share: Array  # how the queries differ from the references
    pool_shift: Array
    pool_width: Array

    consistency: Array  # the share of a judge's noise that is a fixed opinion
    error_correlation: Array  # of the judge's errors with the regressor's
    blunder: Array
    reference_luck: Array  # the mean error in how the references are perceived

    habits: Judges  # entry 0 is the typical judge, and the others are departures from it


class Setting(NamedTuple):
    """What the parameters are relative to."""

    regressor: Regressor
    n_references: Array
    n_predicted: Array  # the references that have a prediction
    sides_matter: Array


class Model(NamedTuple):
    for_references: Regressor
    for_queries: Regressor
    judges: Judges
    opinion: Opinion  # for the queries; the references' has no offset
    repeat_correlation: Array


def zero_parameters(n_entries: int, like: Array) -> Parameters:
    habits = Judges(*[jnp.zeros(n_entries, like.dtype)] * len(Judges._fields))
    return Parameters(*[jnp.zeros_like(like)] * (len(Parameters._fields) - 1), habits)  # type: ignore[call-arg]


def consistency_of(free: Parameters) -> Array:
    return 1.5 * jax.nn.sigmoid(free.consistency - 0.5)


def model_of(free: Parameters, setting: Setting) -> Model:
    first = setting.regressor
    correlation = jnp.tanh(jnp.arctanh(first.slope) + free.correlation)
    unexplained = jnp.sqrt(1 - correlation**2 + 1e-4)
    for_references = first._replace(
        direct_share=_share(free.direct_share),
        direct_std=first.direct_std * jnp.exp(free.direct_width),
        direct_power=first.direct_power + free.direct_power,
        slope=correlation,
        ranked_std=unexplained * jnp.exp(free.ranked_width),
        ranked_power=first.ranked_power + free.ranked_power,
    )
    widening = jnp.exp(free.pool_width)
    for_queries = for_references._replace(
        direct_share=_share(free.direct_share + free.pool_share),
        offset=first.offset + free.pool_shift * for_references.direct_std,
        direct_std=for_references.direct_std * widening,
        intercept=free.pool_shift * for_references.ranked_std,
        slope=correlation * widening,
        ranked_std=for_references.ranked_std * widening,
    )

    habits = jax.tree.map(lambda habit: habit.at[1:].add(habit[0]), free.habits)
    judges = Judges(
        skill=habits.skill,
        temperature=SHARPEST + 0.3 * jnp.exp(habits.temperature),
        lean=jnp.where(setting.sides_matter, habits.lean, 0),
        nudge=jnp.where(setting.sides_matter, habits.nudge, 0),
        own_opinion=jax.nn.sigmoid(habits.own_opinion - 4) * float(len(habits.skill) > 1),
    )

    # A reference's own misjudgement shows as temperature, which therefore bounds the query's.
    consistency = consistency_of(free)
    error = consistency * _NORMAL_PER_LOGISTIC * judges.temperature[0]
    error_correlation = jnp.tanh(free.error_correlation)
    echo = error * error_correlation / jnp.maximum(unexplained, 0.3)
    opinion = Opinion(
        offset=free.reference_luck * error / jnp.sqrt(setting.n_references),
        gain=1 - echo * correlation,
        echo=echo,
        std=error * jnp.sqrt(1 - error_correlation**2 + 1e-4),
        blunder=3e-4 + 0.2 * jax.nn.sigmoid(free.blunder - 5),
        range=0.7 * jnp.sqrt(1 + error**2),
    )
    # Two answers to one pair share the reference's error; lapses dilute the correlation.
    shared = jnp.arcsin(jnp.minimum(consistency**2, 0.99)) * 2 / jnp.pi
    repeat_correlation = shared * jnp.tanh(judges.skill[0] / 2) ** 2
    return Model(for_references, for_queries, judges, opinion, repeat_correlation)


def log_prior(free: Parameters, setting: Setting) -> Array:
    is_anchored = setting.n_predicted > 0
    typical, departures = (
        jax.tree.map(lambda x, s=s: x[s], free.habits) for s in (0, slice(1, None))
    )
    terms = [
        # Pseudo-observations that favour taking the regressor at its word.
        6 * jax.nn.log_sigmoid(free.direct_share),
        jnp.minimum(0.02 * setting.n_predicted, 1) * jax.nn.log_sigmoid(-free.direct_share),
        _heavy(free.direct_width, 0.4),
        _normal(free.direct_power, 0.25),
        _heavy(free.correlation, 0.2),
        _heavy(free.ranked_width, 0.1),
        _normal(free.ranked_power, 0.2),
        _heavy(free.pool_share, 1.0),
        _heavy(free.pool_shift, jnp.where(is_anchored, 0.12, 0.4)),
        _heavy(free.pool_width, 0.1),
        _normal(free.consistency, 1.5),
        _heavy(free.error_correlation, 0.12),
        _normal(free.blunder, 1.5),
        _normal(free.reference_luck, 1.0),
        _normal(typical.skill, 3.0),
        _normal(typical.temperature, 2.0),
        _heavy(typical.lean, 0.5),
        _heavy(typical.nudge, 0.5),
        _normal(typical.own_opinion, 1.5),
        _heavy(departures.skill, 0.7),
        _heavy(departures.temperature, 0.3),
        _heavy(departures.lean, 0.3),
        _heavy(departures.nudge, 0.3),
        _heavy(departures.own_opinion, 1.0),
    ]
    return jnp.sum(jnp.stack([jnp.sum(term) for term in terms]))


def _share(log_odds: Array) -> Array:
    return jnp.clip(jax.nn.sigmoid(log_odds), 1e-5, 1 - 1e-5)


def _normal(value: Array, scale: float) -> Array:
    return -((value / scale) ** 2) / 2


def _heavy(value: Array, scale: Array | float) -> Array:
    """A Student-t with three degrees of freedom."""
    return -2 * jnp.log1p((value / scale) ** 2 / 3)
