"""The likelihood of one comparison, shared by every method in the package.

Everything here is elementwise. `gap` is `(query - reference) / temperature`, and `outcome` lies in
[0, 1]. With `F` the link's distribution function, the log-likelihood is

    outcome * log F(gap) + (1 - outcome) * log F(-gap).

Values and derivatives of every order keep their relative accuracy far into both tails. Inputs are
floats of one dtype; mask NaNs before calling.
"""

import functools
import math
from collections.abc import Callable
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc, log_ndtr

from rankrefine_jax._numerics.fusion import inline

Link = Literal["logistic", "probit"]
LogFunction = Callable[[Array], Array]  # a caller's own, elementwise
_NEGLIGIBLE = -20.0  # a log probability whose square does not yet underflow


def check_link(link: str) -> None:
    """Refuse an unknown link."""
    if not isinstance(link, str) or link not in get_args(Link):
        raise ValueError(f"link must be 'logistic' or 'probit', not {link!r}.")


def win_probability(gap: Array, link: Link = "logistic") -> Array:
    """`F(gap)`: the chance that the query is judged greater."""
    return _sigmoids(gap)[0] if link == "logistic" else _normal_cdf(gap)


def log_likelihood(gap: Array, outcome: Array, link: Link = "logistic") -> Array:
    """The log-probability of `outcome`."""
    return outcome * log_win(gap, link) + (1 - outcome) * log_win(-gap, link)


def weighted_log_likelihood(
    gap: Array, outcome: Array, weight: Array, link: Link | LogFunction
) -> Array:
    """`weight * log_likelihood`, where `link` may be `log F` itself. NaN if it is no such thing."""
    if not callable(link):
        return weight * log_likelihood(gap, outcome, link)

    def term(gap: Array, share: Array) -> Array:
        # Far in its tail the function may underflow, and a share of 0 would not cancel that.
        is_idle = (share == 0) & ~(link(gap) > _NEGLIGIBLE)
        return share * link(jnp.where(is_idle, 0, gap))

    total = term(gap, weight * outcome) + term(-gap, weight * (1 - outcome))
    return jnp.where(link(jnp.zeros_like(gap)) <= 0, total, jnp.nan)


def gradient(gap: Array, outcome: Array, link: Link = "logistic") -> Array:
    """The log-likelihood's derivative in `gap`."""
    return outcome * _win_gradient(gap, link) - (1 - outcome) * _win_gradient(-gap, link)


def gradient_parts(gap: Array, outcome: Array, link: Link = "logistic") -> tuple[Array, Array]:
    """`gradient` as a plateau and a remainder, to be summed over comparisons separately.

    Far from its reference, a wrong answer has a logistic gradient of almost exactly 1 or -1. Two of
    them cancel, and would take with them the small terms that decide where the maximum is.
    """
    if link == "probit":
        return jnp.zeros_like(gap * outcome), gradient(gap, outcome, link)
    win, loss = _sigmoids(gap)
    above = gap > 0
    return outcome - above.astype(gap.dtype), jnp.where(above, loss, -win)


def curvature(gap: Array, outcome: Array, link: Link = "logistic") -> Array:
    """Minus the log-likelihood's second derivative in `gap`; never negative."""
    if link == "logistic":
        win, loss = _sigmoids(gap)
        return jnp.broadcast_to(win * loss, jnp.broadcast_shapes(gap.shape, jnp.shape(outcome)))
    return outcome * _probit_win(gap)[1] + (1 - outcome) * _probit_win(-gap)[1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def log_win(gap: Array, link: Link = "logistic") -> Array:
    """`log F(gap)`, kept finite so that an outcome or a weight of 0 can cancel it."""
    value = jax.nn.log_sigmoid(gap) if link == "logistic" else log_ndtr(gap)
    return jnp.maximum(value, jnp.finfo(value.dtype).min)


@log_win.defjvp
def _log_win_jvp(link: Link, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (gap,), (d_gap,) = primals, tangents
    return log_win(gap, link), _win_gradient(gap, link) * d_gap


def _win_gradient(gap: Array, link: Link) -> Array:
    return _sigmoids(gap)[1] if link == "logistic" else _probit_win(gap)[0]


@jax.custom_jvp
def _sigmoids(gap: Array) -> tuple[Array, Array]:
    """`s(gap)` and `s(-gap)` from one exponential, neither by subtraction from 1."""
    odds = inline(jnp.exp(-jnp.abs(gap)))
    likely = inline(1 / (1 + odds))
    unlikely = odds * likely
    return jnp.where(gap > 0, likely, unlikely), jnp.where(gap > 0, unlikely, likely)


@_sigmoids.defjvp
def _sigmoids_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    win, loss = _sigmoids(primals[0])
    d_win = win * loss * tangents[0]
    return (win, loss), (d_win, -d_win)


def _normal_cdf(gap: Array) -> Array:
    return erfc(-gap * math.sqrt(0.5)) / 2


def _probit_win(gap: Array) -> tuple[Array, Array]:
    """The gradient `h = pdf / cdf` of a probit win, and its curvature `h (h + gap)`."""
    switch, terms = (8.0, 18) if gap.dtype == jnp.float64 else (3.0, 14)
    in_tail = gap < -switch

    near = jnp.where(in_tail, -switch, jnp.minimum(gap, 40.0))  # The density is 0 beyond 40.
    near_gradient = jnp.exp(-near * near / 2) / (math.sqrt(2 * math.pi) * _normal_cdf(near))

    # In the tail `h + gap` cancels, so it comes from Laplace's continued fraction instead.
    depth = jnp.where(in_tail, jnp.minimum(-gap, float(jnp.finfo(gap.dtype).max) / 16), switch)
    excess = jnp.zeros_like(depth)
    for term in range(terms, 0, -1):
        excess = term / (depth + excess)

    win_gradient = jnp.where(in_tail, depth + excess, near_gradient)
    return win_gradient, win_gradient * jnp.where(in_tail, excess, near_gradient + near)
