"""Three simulated judges, which err at random, on close pairs, or by fixed opinions."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri
from jax.scipy.stats import rankdata
from jax.typing import ArrayLike


def flip(
    key: Array, values: ArrayLike, left: ArrayLike, right: ArrayLike, *, accuracy: ArrayLike
) -> Array:
    """Simulate a judge who gives the true order, reversed with probability `1 - accuracy`.

    This is the oracle of the RankRefine papers: its errors are independent and ignore the gap.

    Args:
        key: A JAX random key.
        values: The true values of all the items, shape `(n,)`.
        left: Indices into `values`, of any shape.
        right: Indices into `values`, which broadcast against `left`.
        accuracy: The share of right answers, a scalar. 0.5 is a coin, and less a reversed judge.

    Returns:
        For each pair, 1.0 where `left` is judged greater and 0.0 where not. The judge must
        choose, so equal values get a coin's answer. An index outside `0..n-1` or a NaN value
        gives NaN, which reads as "not asked".

    >>> values = jnp.array([1.0, 5.0, 3.0])
    >>> flip(jax.random.key(0), values, 2, jnp.array([0, 1]), accuracy=1.0).tolist()
    [1.0, 0.0]
    """
    values, left, right, accuracy = _checked(values, left, right, accuracy)
    error_key, coin_key = jax.random.split(key)
    gaps = values[left] - values[right]
    is_right = jax.random.bernoulli(error_key, accuracy, gaps.shape)
    return _answer(coin_key, jnp.where(is_right, gaps, -gaps), values, left, right)


def gap(
    key: Array, values: ArrayLike, left: ArrayLike, right: ArrayLike, *, accuracy: ArrayLike
) -> Array:
    """Simulate a judge who errs more often on close pairs, afresh for every comparison.

    With `z` the items' normal scores and `n = tan(pi (1 - accuracy))`, the answer is
    `z_left - z_right + Normal(0, 2 n^2) > 0`, so that `accuracy` holds over random pairs.
    The arguments and the result are those of `flip`.

    >>> values, items = jnp.arange(200.0), jnp.arange(200)
    >>> outcomes = gap(jax.random.key(0), values, items[1:], items[:-1], accuracy=0.8)
    >>> bool(outcomes.mean() < 0.6)  # neighbours are hard to tell apart
    True
    """
    values, left, right, accuracy = _checked(values, left, right, accuracy)
    noise_key, coin_key = jax.random.split(key)
    signal, noise_std = _signal_and_noise(values, accuracy)
    noise = jax.random.normal(noise_key, left.shape, values.dtype)
    margins = signal[left] - signal[right] + 2**0.5 * noise_std * noise
    return _answer(coin_key, margins, values, left, right)


def opinion(
    key: Array, values: ArrayLike, left: ArrayLike, right: ArrayLike, *, accuracy: ArrayLike
) -> Array:
    """Simulate a judge who misjudges each item once, and holds to it in every comparison.

    With `z` the items' normal scores and `n = tan(pi (1 - accuracy))`, the answer is
    `z_left + e_left > z_right + e_right`, where `e ~ Normal(0, n^2)` is drawn once per item.
    The same `key` and `values` give the same opinions, whichever pairs are asked.
    The arguments and the result are those of `flip`.

    >>> left = jnp.zeros(100, dtype=int)
    >>> outcomes = opinion(jax.random.key(0), jnp.arange(9.0), left, 1, accuracy=0.6)
    >>> jnp.unique(outcomes).size  # asking again teaches nothing
    1
    """
    values, left, right, accuracy = _checked(values, left, right, accuracy)
    noise_key, coin_key = jax.random.split(key)
    signal, noise_std = _signal_and_noise(values, accuracy)
    perceived = signal + noise_std * jax.random.normal(noise_key, values.shape, values.dtype)
    return _answer(coin_key, perceived[left] - perceived[right], values, left, right)


def _checked(
    values: ArrayLike, left: ArrayLike, right: ArrayLike, accuracy: ArrayLike
) -> tuple[Array, Array, Array, Array]:
    values = jnp.asarray(values)
    if not jnp.issubdtype(values.dtype, jnp.floating):
        values = values.astype(float)
    if values.ndim != 1:
        raise ValueError(f"values must have shape (n,), one per item, not {values.shape}")
    left, right = jnp.asarray(left), jnp.asarray(right)
    for name, indices in (("left", left), ("right", right)):
        if not jnp.issubdtype(indices.dtype, jnp.integer):
            raise TypeError(f"{name} must hold integer indices into values, not {indices.dtype}")
    accuracy = jnp.asarray(accuracy, values.dtype)
    if accuracy.ndim:
        raise ValueError(f"accuracy must be a scalar, not of shape {accuracy.shape}")
    if not isinstance(accuracy, jax.core.Tracer) and not 0 <= float(accuracy) <= 1:
        raise ValueError(f"accuracy must lie between 0 and 1, not {float(accuracy):g}")
    shape = jnp.broadcast_shapes(left.shape, right.shape)
    return values, jnp.broadcast_to(left, shape), jnp.broadcast_to(right, shape), accuracy


@jax.jit
def _signal_and_noise(values: Array, accuracy: Array) -> tuple[Array, Array]:
    """The docstrings' `z` and `n`, scaled alike so that both stay finite at accuracy 0.5."""
    known = ~jnp.isnan(values)
    ranks = rankdata(jnp.where(known, values, jnp.inf)).astype(values.dtype)
    z = ndtri((ranks - 0.5) / known.sum(dtype=values.dtype))
    angle = jnp.pi * (1 - accuracy)
    return jnp.cos(angle) * z, jnp.sin(angle)


@jax.jit
def _answer(key: Array, margins: Array, values: Array, left: Array, right: Array) -> Array:
    def is_known(item: Array) -> Array:
        return (item >= 0) & (item < values.size) & ~jnp.isnan(values[item])

    coin = jax.random.bernoulli(key, shape=margins.shape)
    left_wins = jnp.where(margins == 0, coin, margins > 0).astype(values.dtype)
    return jnp.where(is_known(left) & is_known(right), left_wins, jnp.nan)
