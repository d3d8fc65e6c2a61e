"""Whether a judge favours the left or the right item, and whether the data could show it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from rankrefine_jax._arrays.calibrated.sample import Observations


class Sides(NamedTuple):
    matter: Array  # for the typical judge and then each judge, whether to model a liking
    are_confounded: Array


def examine_sides(seen: Observations, n_judges: int) -> Sides:
    """Test the left item's win rate, balanced over which side is greater or holds the query.

    A liking is modelled only where it is significant, so that sides otherwise change nothing.
    """
    n_references = len(seen.ref_values)
    left, right = (
        seen.ref_values[jnp.minimum(item, n_references - 1)] for item in (seen.left, seen.right)
    )
    is_pair = jnp.maximum(seen.left, seen.right) < n_references
    on_left = jnp.where(is_pair, left > right, seen.left >= n_references)
    weights = jnp.where(is_pair & (left == right), 0, seen.weights)

    def tally(values: Array) -> Array:
        cell = (seen.judges, is_pair.astype(jnp.int32), on_left.astype(jnp.int32))
        each = jnp.zeros((n_judges, 2, 2), values.dtype).at[cell].add(values)
        return jnp.concatenate([each.sum(axis=0, keepdims=True), each])

    counts, wins = tally(weights), tally(weights * seen.outcomes)
    has_both = jnp.all(counts > 0, axis=-1)
    safe = jnp.where(counts > 0, counts, 1)
    excess = jnp.mean(wins / safe, axis=-1) - 0.5
    precision = jnp.where(has_both, 16 / jnp.sum(1 / safe, axis=-1), 0)
    statistic = jnp.sum(precision * excess, axis=-1) ** 2 / (jnp.sum(precision, axis=-1) + 1e-9)
    is_significant = statistic > 9 + 2 * jnp.log(jnp.asarray(n_judges, statistic.dtype))

    # Tables that list the winner first say nothing of the side on which the judge saw it.
    unanimous = (wins.sum(axis=-1) == counts.sum(axis=-1)) | (wins.sum(axis=-1) == 0)
    winner_first = unanimous.all(axis=-1) & (has_both[:, 0] | (counts[:, 0].sum(axis=-1) == 0))

    pairs_one_sided = (counts[0, 1].sum() >= 4) & ~has_both[0, 1]
    return Sides(
        (is_significant | is_significant[0]) & ~winner_first,
        pairs_one_sided & (unanimous[0, 1] | ~has_both[0, 0]),
    )
