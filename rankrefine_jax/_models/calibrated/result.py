"""`Posterior`: what an integral says of a query, and how to read it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from rankrefine_jax._models.calibrated.cells import Integral
from rankrefine_jax._models.calibrated.perception import Met
from rankrefine_jax._models.calibrated.query import Posed
from rankrefine_jax._numerics import fusion, shapes
from rankrefine_jax._numerics.status import Status


class Posterior(NamedTuple):
    """What `posterior` returns. The summaries have the shape of the batch.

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
        return 1 - _read(at, self.nodes, self.cdf)


def summarise(posed: Posed, integral: Integral, dtype: np.dtype) -> Posterior:
    """One query's result, with its status."""
    nodes = jnp.where(posed.is_certain, posed.prediction, integral.labels)
    median = _quantile(nodes, integral.below, jnp.asarray(0.5, nodes.dtype))
    mean = jnp.where(posed.is_certain, posed.prediction, integral.mean)
    std = jnp.where(posed.is_certain, 0, integral.std)

    status = jnp.where(
        integral.error > 1, Status.COARSE_QUADRATURE.value, _beyond(posed.problem.met)
    )
    status = jnp.where(posed.is_certain, Status.OK.value, status)
    status = jnp.where(jnp.isfinite(median + mean + std), status, Status.NOT_CONVERGED.value)
    status = jnp.where(posed.is_valid, status, Status.INVALID_INPUT.value).astype(jnp.int32)
    median, mean, std, nodes, below = (
        jnp.where(status < Status.INVALID_INPUT.value, x, jnp.nan).astype(dtype)
        for x in (median, mean, std, nodes, integral.below)
    )
    count = jnp.sum(posed.problem.met.weight > 0, dtype=jnp.int32)
    return Posterior(median, mean, std, status, count, nodes, below)


def _beyond(met: Met) -> Array:
    """Flag a clean sweep of wins or of losses, if it is long or reaches the outer references."""
    used = met.weight > 0
    greater = jnp.where(met.curve.ceiling < met.curve.floor, 1 - met.outcome, met.outcome)
    count = jnp.sum(used)

    def swept(won: Array, height: Array) -> Array:
        return jnp.all(won | ~used) & ((count >= 10) | jnp.any(used & (height > 1.5)))

    above, below = swept(greater > 0.5, met.position), swept(greater < 0.5, -met.position)
    flag = jnp.where(below, Status.BELOW_REFERENCES.value, Status.OK.value)
    return jnp.where(above, Status.ABOVE_REFERENCES.value, flag)


@jax.jit
def _quantile(nodes: Array, cdf: Array, levels: Array) -> Array:
    return jnp.where((levels >= 0) & (levels <= 1), _read(levels, cdf, nodes), jnp.nan)


@jax.jit
def _read(at: Array, across: Array, up: Array) -> Array:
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
