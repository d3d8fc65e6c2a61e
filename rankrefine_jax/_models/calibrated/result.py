"""`Posterior`: each item's whole distribution, and how to read it."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from rankrefine_jax._numerics import fusion, shapes
from rankrefine_jax._numerics.status import Status

_LONG_SWEEP = 10


class Posterior(NamedTuple):
    """What `posterior` returns, and `infer` for all items. The summaries have the batch's shape.

    Attributes:
        median: the estimate with the least expected absolute error.
        mean: the posterior mean.
        std: the posterior standard deviation.
        status: `Status` codes. With an error code, the summaries are NaN.
        count: the comparisons used, those with an outcome and a weight above 0.
        nodes: ascending labels, on one more axis. They may differ between queries.
        cdf: the distribution function at `nodes`, between which it is linear.
    """

    median: Float[Array, "*batch"]
    mean: Float[Array, "*batch"]
    std: Float[Array, "*batch"]
    status: Int[Array, "*batch"]
    count: Int[Array, "*batch"]  # type: ignore[assignment]
    nodes: Float[Array, "*batch nodes"]
    cdf: Float[Array, "*batch nodes"]

    def quantile(self, q: ArrayLike) -> Float[Array, "..."]:
        """The label below which lies probability `q`; NaN unless `0 <= q <= 1`.

        As in `numpy.quantile`, the result has the axes of `q` and then those of the batch.
        """
        levels = shapes.as_array("q", q).astype(self.cdf.dtype)
        return _quantile(self.nodes, self.cdf, levels.reshape(levels.shape + (1,) * self.std.ndim))

    def prob_above(self, threshold: ArrayLike) -> Float[Array, "..."]:
        """The probability that the value exceeds `threshold`, which broadcasts with the batch."""
        at = shapes.as_array("threshold", threshold).astype(self.nodes.dtype)
        return 1 - read(at, self.nodes, self.cdf)

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        """Draws from each item's own posterior, independently. They are differentiable."""
        levels = jax.random.uniform(key, (*shape, *self.std.shape), self.cdf.dtype)
        return _quantile(self.nodes, self.cdf, levels)

    def log_prob(self, y: ArrayLike) -> Float[Array, "..."]:
        """The log density at `y`, which broadcasts with the batch.

        A label that has a probability of its own, such as a grade or a bound, gets the log of that.
        The density is interpolated between the cells' middles, so that it has a useful gradient.
        Beyond the outer nodes it is 0.
        """
        return _log_prob(shapes.as_array("y", y).astype(self.nodes.dtype), self.nodes, self.cdf)


def summarised(nodes: Array, cdf: Array, status: Array, count: Array) -> Posterior:
    """One item's result. With an error for its status, every number is NaN."""
    median = _quantile(nodes, cdf, jnp.asarray(0.5, cdf.dtype))
    # About the median and in the nodes' own unit, so that no digit is lost and no square overflows.
    unit = jax.lax.stop_gradient(jnp.where(nodes[-1] > nodes[0], nodes[-1] - nodes[0], 1))
    edges, masses = (nodes - median) / unit, jnp.diff(cdf)
    middles = (edges[1:] + edges[:-1]) / 2
    offset = jnp.sum(masses * middles)
    var = jnp.sum(masses * ((middles - offset) ** 2 + jnp.diff(edges) ** 2 / 12))
    mean, std = median + unit * offset, jnp.where(var > 0, unit * jnp.sqrt(var + 1e-30), 0)

    is_lost = ~jnp.isfinite(mean + std) & (status < Status.INVALID_INPUT.value)
    status = jnp.where(is_lost, Status.NOT_CONVERGED.value, status).astype(jnp.int32)
    median, mean, std, nodes, cdf = (
        jnp.where(status < Status.INVALID_INPUT.value, x, jnp.nan)
        for x in (median, mean, std, nodes, cdf)
    )
    return Posterior(median, mean, std, status, count.astype(jnp.int32), nodes, cdf)


def query_status(met: Array, marks: Iterable[Array], is_extrapolated: Array) -> Array:
    """Flag a clean sweep of the references met, if it is long or reaches one of the outer ones.

    The four `marks` say whether any of those comparisons was no win, was no loss, and so on.
    """
    no_win, no_loss, highest, lowest = marks
    above = ~no_win & ((met >= _LONG_SWEEP) | highest)
    below = ~no_loss & ((met >= _LONG_SWEEP) | lowest)
    status = jnp.where(is_extrapolated, Status.EXTRAPOLATED.value, Status.OK.value)
    status = jnp.where(below, Status.BELOW_REFERENCES.value, status)
    return jnp.where(above, Status.ABOVE_REFERENCES.value, status)


@jax.jit
def read(at: Array, across: Array, up: Array) -> Array:
    """Interpolate along the last axis. At a vertical step, the result is the step's top."""
    shape = jnp.broadcast_shapes(at.shape, across.shape[:-1])
    at = jnp.broadcast_to(at, shape)
    across, up = (x.reshape((1,) * (len(shape) + 1 - x.ndim) + x.shape) for x in (across, up))
    passed = fusion.count(across <= at[..., None])[..., None]
    ends = jnp.clip(jnp.concatenate([passed - 1, passed], axis=-1), 0, across.shape[-1] - 1)
    (x0, x1), (y0, y1) = (
        jnp.moveaxis(jnp.take_along_axis(x, ends, axis=-1), -1, 0) for x in (across, up)
    )
    share = jnp.where(x1 > x0, at - x0, 0) / jnp.where(x1 > x0, x1 - x0, 1)
    return jnp.where(jnp.isnan(at), jnp.nan, y0 + share * (y1 - y0))


@jax.jit
def _quantile(nodes: Array, cdf: Array, levels: Array) -> Array:
    return jnp.where((levels >= 0) & (levels <= 1), read(levels, cdf, nodes), jnp.nan)


@jax.jit
def _log_prob(at: Array, nodes: Array, cdf: Array) -> Array:
    shape = jnp.broadcast_shapes(at.shape, nodes.shape[:-1])
    at = jnp.broadcast_to(at, shape)
    nodes, cdf = (x.reshape((1,) * (len(shape) + 1 - x.ndim) + x.shape) for x in (nodes, cdf))
    masses, widths = jnp.diff(cdf), jnp.diff(nodes)
    middles = nodes[..., :-1] + widths / 2

    rounding = 8 * jnp.finfo(at.dtype).eps * jnp.abs(nodes).max(axis=-1, keepdims=True)
    is_here = (widths == 0) & (jnp.abs(middles - at[..., None]) <= rounding)
    own = jnp.sum(jnp.where(is_here, masses, 0), axis=-1)
    # Point masses leave the density of the nearest cell that has a width.
    densities = masses / jnp.where(widths > 0, widths, jnp.inf)
    cells = jnp.arange(widths.shape[-1]).reshape((1,) * len(shape) + (-1,))
    first = jnp.min(jnp.where(widths > 0, cells, cells.size - 1), axis=-1, keepdims=True)
    last = jnp.max(jnp.where(widths > 0, cells, 0), axis=-1, keepdims=True)
    density = read(at, middles, jnp.take_along_axis(densities, jnp.clip(cells, first, last), -1))
    is_inside = (at >= nodes[..., 0]) & (at <= nodes[..., -1])
    chance = jnp.where(own > 0, own, jnp.where(is_inside, density, 0))
    log = jnp.where(chance > 0, jnp.log(jnp.where(chance > 0, chance, 1)), -jnp.inf)
    return jnp.where(jnp.isnan(at + nodes[..., 0]), jnp.nan, log)
