"""Normal beliefs and the sites that update them, for expectation propagation. Elementwise."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc

# Taking a site out can round to a negative precision. That never takes more than this share.
_MOST_TAKEN = 0.7

# A GPU would otherwise round the factors to 10 bits.
matmul = functools.partial(jnp.matmul, precision="highest")


class Site(NamedTuple):
    """The factor `exp(shift * x - precision * x^2 / 2)`."""

    precision: Array
    shift: Array

    def minus(self, other: "Site") -> "Site":
        return Site(self.precision - other.precision, self.shift - other.shift)

    @property
    def location(self) -> Array:
        """Where it peaks."""
        return self.shift / jnp.maximum(self.precision, 1e-30)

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

    def log_expectation(self, site: Site) -> Array:
        """The log of the site's mean under this belief."""
        growth = jnp.maximum(1 + self.var * site.precision, 1 - _MOST_TAKEN)
        slope = site.shift - site.precision * self.mean
        spread = self.var * slope**2 / growth - jnp.log(growth)
        return (self.mean * (site.shift + slope) + spread) / 2

    def log_overlap(self, site: Site) -> Array:
        """The same of the site scaled to a peak of 1, which keeps the digits of a sharp one."""
        growth = 1 + self.var * site.precision
        return -(site.precision * (site.location - self.mean) ** 2 / growth + jnp.log(growth)) / 2

    def matching_site(self, slope: Array, curvature: Array) -> Site:
        """The site that moves this cavity as a likelihood does.

        `slope` and `-curvature` are the derivatives in the mean of the log of its expectation.
        """
        gain = 1 / (1 - self.var * curvature)
        return Site(curvature * gain, (slope + self.mean * curvature) * gain)


def log_between(low: Array, high: Array) -> Array:
    """The log of a standard normal's probability between two points, far into either tail."""
    # Mirrored into the upper tail, where `erfc` keeps its digits until it is continued by hand.
    ends = jnp.stack([jnp.maximum(low, -high), jnp.maximum(high, -low)]) * math.sqrt(0.5)
    within, beyond = jnp.minimum(ends, 5), jnp.maximum(ends, 5)
    near, far = jnp.log(erfc(within) / 2) + 25 - beyond**2 - jnp.log(beyond / 5)
    return near + jnp.log(-jnp.expm1(jnp.minimum(far - near, -1e-6)))


def slope_and_curvature(function: Callable[[Array], Array], at: Array) -> tuple[Array, Array]:
    """An elementwise function's first derivative, and minus its second."""
    ones = jnp.ones_like(at)
    slope, second = jax.jvp(lambda x: jax.jvp(function, (x,), (ones,))[1], (at,), (ones,))
    return slope, -second
