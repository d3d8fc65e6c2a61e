"""The data of a calibration, arranged once so that each step of the fit is cheap."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rankrefine_jax._arrays.calibrated.regressor import Regressor
from rankrefine_jax._arrays.calibrated.scale import Ranks, Scale, at_score


class Observations(NamedTuple):
    """The arguments of `calibrate`, in one dtype. Items are the references, then the queries."""

    ref_values: Array  # (references,), NaN for padding
    prediction: Array  # (items,), NaN where there is none
    std: Array
    left: Array  # (comparisons,)
    right: Array
    outcomes: Array  # finite
    weights: Array  # 0 where the comparison is unusable
    judges: Array


class Answers(NamedTuple):
    """Every comparison from both sides: an item, playing the query, meets a reference."""

    item: Array
    reference: Array
    position: Array  # the reference's
    outcome: Array
    weight: Array  # 0 where the opponent is a query
    side: Array
    judge: Array


class Labelled(NamedTuple):
    """The references' labels, as the prior's likelihood reads them."""

    value: Array
    score: Array
    position: Array
    slope: Array  # of the labels in the scores, nearby
    is_tied: Array
    tie_scores: Array  # (references, 2), where a tie starts and ends
    tie_latent: Array
    weight: Array  # 0 for a reference with no prediction


class Items(NamedTuple):
    prediction: Array
    standing: Array
    doubt: Array
    is_predicted: Array


def answers_of(seen: Observations, position: Array) -> Answers:
    n_references = len(seen.ref_values)
    opponent = jnp.concatenate([seen.right, seen.left])
    reference = jnp.minimum(opponent, n_references - 1)
    ones = jnp.ones_like(seen.outcomes)
    return Answers(
        jnp.concatenate([seen.left, seen.right]),
        reference,
        position[reference],
        jnp.concatenate([seen.outcomes, 1 - seen.outcomes]),
        jnp.where(opponent < n_references, jnp.tile(seen.weights, 2), 0),
        jnp.concatenate([ones, -ones]),
        jnp.tile(seen.judges, 2),
    )


def items_of(seen: Observations, regressor: Regressor) -> Items:
    is_predicted = ~jnp.isnan(seen.prediction)
    prediction = jnp.where(is_predicted, seen.prediction, regressor.pivot)
    standing = jnp.where(is_predicted, regressor.standing(prediction), 0)
    return Items(prediction, standing, regressor.doubt(seen.std), is_predicted)


def labelled_of(seen: Observations, ranks: Ranks, scale: Scale, spread: Array) -> Labelled:
    is_known = ~jnp.isnan(seen.ref_values)
    value = jnp.where(is_known, seen.ref_values, ranks.ordered[0])
    first, last = ranks.span(value)
    window = jnp.clip(jnp.stack([first - 2, last + 2]), 0, ranks.count - 1)
    rise, run = (jnp.diff(at(window), axis=0)[0] for at in (ranks.value, ranks.score))
    tie_scores = ranks.score(jnp.stack([first - 0.5, last + 0.5], axis=1))
    at_end = jnp.stack([first == 0, last == ranks.count - 1], axis=1)
    tie_scores = jnp.where(at_end, jnp.array([[-50, 50]], value.dtype), tie_scores)
    return Labelled(
        value,
        ranks.score((first + last) / 2),
        scale.locate(value),
        jnp.where(rise > 0, rise / jnp.where(rise > 0, run, 1), spread),
        last - first >= 2,
        tie_scores,
        at_score(scale.latent, tie_scores),
        (is_known & ~jnp.isnan(seen.prediction[: len(value)])).astype(value.dtype),
    )


def group_by(first: Array, second: Array) -> Array:
    """A code from 0 for each entry, the same where both keys are."""
    order = jnp.lexsort((second, first))
    is_new = (jnp.diff(first[order]) != 0) | (jnp.diff(second[order]) != 0)
    codes = jnp.cumsum(jnp.concatenate([jnp.zeros(1, bool), is_new]), dtype=jnp.int32)
    return jnp.zeros_like(codes).at[order].set(codes)


def group_totals(values: Array, codes: Array) -> Array:
    """For each entry, the sum over its group."""
    return jax.ops.segment_sum(values, codes, len(codes))[codes]
