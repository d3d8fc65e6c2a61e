"""The likelihood of one query's comparisons, as a function of where its perception is centred."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rankrefine_jax._models.calibrated.judge import Curve, Opinion
from rankrefine_jax._numerics.fusion import neighbours

NODES = 256
_NEGLIGIBLE = 18.0  # in log-likelihood, below the peak
_MAX_ZOOMS = 6

_FREQUENCIES = np.pi * np.arange(NODES) / NODES
_COSINES = np.cos(np.outer(np.arange(NODES) + 0.5, _FREQUENCIES))
_COSINES /= np.linalg.norm(_COSINES, axis=0)


class Met(NamedTuple):
    """One query's comparisons, each leaf of shape `(k,)`. Padding has weight 0."""

    position: Array
    outcome: Array
    weight: Array
    curve: Curve

    def log_likelihood(self, perceived: Array) -> Array:
        """At each perception. The loop keeps memory at one array of that shape, whatever `k`."""

        def add(total: Array, one: Met) -> tuple[Array, None]:
            term = one.curve.log_likelihood(perceived - one.position, one.outcome)
            return total + one.weight * term, None

        return lax.scan(add, 0 * perceived, self)[0]

    def at_once(self, perceived: Array) -> Array:
        """The same with no loop, for a few perceptions."""
        terms = jax.vmap(lambda z: self.curve.log_likelihood(z - self.position, self.outcome))
        return jnp.sum(self.weight[None] * terms(perceived), axis=1)


class Window(NamedTuple):
    """The ends of an even grid, outside which the likelihood is constant or negligible."""

    low: Array
    high: Array

    @property
    def spacing(self) -> Array:
        return (self.high - self.low) / (NODES - 1)

    @property
    def nodes(self) -> Array:
        return self.low + self.spacing * jnp.arange(NODES, dtype=self.low.dtype)

    def read(self, table: Array, at: Array) -> Array:
        """Interpolate by the cubic through four nodes."""
        index = jnp.clip((at - self.low) * (1 / self.spacing), 0, NODES - 1)
        whole = jnp.floor(index)
        padded = jnp.concatenate([table[:1], table, table[-1:], table[-1:]])
        before, start, end, after = neighbours(padded, whole.astype(jnp.int32), 4)
        share = index - whole
        bend = (2 - share) * (before - 2 * start + end) + (1 + share) * (start - 2 * end + after)
        # Where the table falls off a cliff, a cubic would overshoot.
        return start + share * (end - start) - share * (1 - share) * jnp.clip(bend / 6, -1, 1)


def find_window(met: Met, opinion: Opinion) -> tuple[Window, Array]:
    """Close in on where the likelihood varies, and return its log on the window's nodes."""
    used = met.weight > 0
    reach = met.curve.reach + 3 * opinion.std
    low = jnp.min(met.position - reach, where=used, initial=jnp.inf)
    high = jnp.max(met.position + reach, where=used, initial=-jnp.inf)
    widest = Window(jnp.where(used.any(), low, -4), jnp.where(used.any(), high, 4))

    def zoom(carry: tuple[Window, Window, Array, Array]) -> tuple[Window, Window, Array, Array]:
        _, window, _, zooms = carry
        nodes = window.nodes
        values = met.log_likelihood(opinion.within_horizon(nodes))
        matters = values > jnp.max(values) - _NEGLIGIBLE
        margin = 2 * window.spacing + 5 * opinion.std
        closer = Window(
            jnp.maximum(jnp.min(nodes, where=matters, initial=jnp.inf) - margin, window.low),
            jnp.minimum(jnp.max(nodes, where=matters, initial=-jnp.inf) + margin, window.high),
        )
        return window, closer, values, zooms + 1

    def is_worthwhile(carry: tuple[Window, Window, Array, Array]) -> Array:
        window, closer, _, zooms = carry
        return (zooms == 0) | ((closer.spacing < window.spacing / 4) & (zooms < _MAX_ZOOMS))

    start = (widest, widest, 0 * widest.nodes, (0 * widest.low).astype(jnp.int32))
    window, _, values, _ = lax.while_loop(is_worthwhile, zoom, start)
    return window, values


def blur(log_likelihood: Array, window: Window, opinion: Opinion) -> Array:
    """Integrate the perception out: the log-likelihood, up to a constant, of each centre."""
    likelihood = jnp.exp(log_likelihood - lax.stop_gradient(jnp.max(log_likelihood)))
    # Diffusion on the grid stays positive and has the right variance even when `std` is far below
    # the spacing, which a sampled Gaussian does not.
    cosines = jnp.asarray(_COSINES, likelihood.dtype)
    decay = jnp.asarray(1 - np.cos(_FREQUENCIES), likelihood.dtype)
    damping = jnp.exp(-decay * (opinion.std / window.spacing) ** 2)
    blurred = (likelihood @ cosines * damping) @ cosines.T
    # Far from the peak there is only rounding, which would pass for a chance of a blunder.
    noise = 4 * float(jnp.finfo(likelihood.dtype).eps)
    blurred = jnp.where(blurred > noise, blurred, jnp.minimum(likelihood, noise))
    blurred = jnp.where(opinion.std > 0, blurred, likelihood)
    return jnp.log(opinion.with_blunders(blurred, window.nodes, likelihood) + 1e-30)
