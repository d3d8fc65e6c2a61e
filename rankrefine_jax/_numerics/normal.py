"""Normal beliefs and the messages that update them, for expectation propagation. Elementwise."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc

# A message may have negative precision, but never takes more than this share of a belief's.
_MOST_TAKEN = 0.7


class Site(NamedTuple):
    """The factor `exp(shift * x - precision * x^2 / 2)`."""

    precision: Array
    shift: Array

    def plus(self, other: "Site") -> "Site":
        return Site(self.precision + other.precision, self.shift + other.shift)

    def minus(self, other: "Site") -> "Site":
        return Site(self.precision - other.precision, self.shift - other.shift)

    def at_least(self, precision: Array | float, at: Array) -> "Site":
        """With no less than this precision, and the same slope at one point."""
        raised = jnp.maximum(self.precision, precision)
        return Site(raised, self.shift + (raised - self.precision) * at)

    def blurred(self, var: Array) -> "Site":
        """What this says of `x`, if it is a factor on `x` plus normal noise."""
        kept = 1 / jnp.maximum(1 + var * self.precision, 1 - _MOST_TAKEN)
        return Site(self.precision * kept, self.shift * kept)


class Normal(NamedTuple):
    mean: Array
    var: Array

    def times(self, site: Site) -> "Normal":
        var = self.var / jnp.maximum(1 + self.var * site.precision, 1 - _MOST_TAKEN)
        return Normal(self.mean + var * (site.shift - site.precision * self.mean), var)

    def distance(self, other: "Normal") -> Array:
        """The root mean square of the changes in mean and in width, over this one's widths."""
        moved = (self.mean - other.mean) ** 2 + (jnp.sqrt(self.var) - jnp.sqrt(other.var)) ** 2
        return jnp.sqrt(jnp.mean(moved / self.var))

    def log_overlap(self, site: Site) -> Array:
        """The part of the log of the product's integral that depends on the variance."""
        growth = jnp.maximum(1 + self.var * site.precision, 1 - _MOST_TAKEN)
        slope = site.shift - site.precision * self.mean
        return (self.var * slope**2 / growth - jnp.log(growth)) / 2

    def matching_site(self, slope: Array, bend: Array) -> Site:
        """The site that moves this cavity as a likelihood does.

        `slope` and `-bend` are the derivatives in the mean of the log of its expectation.
        """
        gain = 1 / (1 - self.var * bend)
        return Site(bend * gain, (slope + self.mean * bend) * gain)


def log_between(low: Array, high: Array) -> Array:
    """The log of a standard normal's probability between two points, far into either tail."""
    # Mirrored into the upper tail, where `erfc` keeps its digits until it is continued by hand.
    ends = jnp.stack([jnp.maximum(low, -high), jnp.maximum(high, -low)]) * math.sqrt(0.5)
    within, beyond = jnp.minimum(ends, 5), jnp.maximum(ends, 5)
    near, far = jnp.log(erfc(within) / 2) + 25 - beyond**2 - jnp.log(beyond / 5)
    return near + jnp.log(-jnp.expm1(jnp.minimum(far - near, -1e-6)))


def slope_and_bend(function: Callable[[Array], Array], at: Array) -> tuple[Array, Array]:
    """An elementwise function's first derivative, and minus its second."""
    ones = jnp.ones_like(at)
    slope, second = jax.jvp(lambda x: jax.jvp(function, (x,), (ones,))[1], (at,), (ones,))
    return slope, -second
