"""The log-likelihood of an answer, tabulated once for a large batch of queries.

Against a reference of known value, it depends only on the gap, the judge, the side and the outcome.
On an even grid of the query's perception it is therefore a run of consecutive entries, which costs
a tenth as much to add as to compute. The table has a level for each spacing of that grid.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from rankrefine_jax._models.calibrated.inference.marginals import Window
from rankrefine_jax._models.calibrated.model.judges import curves
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._numerics import fusion
from rankrefine_jax._numerics.normal import Normal

_LEVELS, _GAPS, _LONGEST_RUN = 32, 1024, 256
_SIDES, _OUTCOMES = np.array([-1, 0, 1], np.int32), np.array([0, 0.5, 1])
_SATURATED = 5  # widths from its middle, past which a curve is flat
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", **fusion.NO_WRAPPING}
ENTRIES_PER_JUDGE = len(_SIDES) * _LEVELS * len(_OUTCOMES) * _GAPS


class GapTable(NamedTuple):
    entries: Float[Array, "judges sides levels outcomes gaps"]
    finest: Array  # the spacing of the gaps at level 0, which doubles every two levels

    @classmethod
    def of(cls, p: Parameters, variances: Float[Array, " judges"]) -> "GapTable":
        """`variances` are those of each judge's gaps."""
        judge, side, level, outcome, step = np.ix_(
            np.arange(len(variances)), _SIDES, np.arange(_LEVELS), _OUTCOMES, np.arange(_GAPS)
        )
        curve, var = curves(p, jnp.asarray(judge), jnp.asarray(side)), variances[judge]
        # A whole run fits past each end of every curve, so it stands for any gap that is larger.
        width = jnp.sqrt(curve.temperature**2 + var)
        reach = jnp.max(_SATURATED * width + curve.tie_width + jnp.abs(curve.side_offset))
        finest = lax.stop_gradient(reach) / (_GAPS // 2 - _LONGEST_RUN)
        spacing = finest * jnp.asarray(2 ** (level / 2), var.dtype)
        gaps = spacing * jnp.asarray(step - _GAPS // 2, var.dtype)
        return cls(curve.log_likelihood(Normal(gaps, var), jnp.asarray(outcome, var.dtype)), finest)

    def total(
        self,
        window: Window,
        count: int,
        opponents: Array,
        judges: Array,
        sides: Array,
        outcomes: Array,
        weights: Array,
    ) -> Array:
        """The log-likelihood of one query's `k` answers, in `count` cells of the window."""
        # The run is on the finest level at which it spans the window, at up to 2 entries a cell.
        run = 2 * count
        assert run <= _LONGEST_RUN
        level = jnp.ceil(2 * jnp.log2(2 * window.half / ((run - 2) * self.finest)))
        level = jnp.clip(level, 0, _LEVELS - 1)
        spacing = self.finest * jnp.exp2(level / 2)
        first = spacing * (jnp.floor(window.centre / spacing) + 1 - count)

        # An answer is linear in its outcome on either side of a tie, and nearly so between entries.
        start, onward = _split((first - opponents) / spacing + _GAPS // 2, _GAPS - run)
        verdict, upward = _split(2 * outcomes, len(_OUTCOMES) - 1)
        place = judges, sides + 1, level.astype(jnp.int32), verdict, start
        corner = jnp.ravel_multi_index(place, self.entries.shape, mode="clip")
        flat = self.entries.reshape(-1)

        def add(total: Array, answer: tuple[Array, ...]) -> tuple[Array, None]:
            corner, weight, onward, upward = answer
            a, b, c, d = (
                lax.dynamic_slice(flat, [corner + step], [run], allow_negative_indices=False)
                for step in (0, 1, _GAPS, _GAPS + 1)
            )
            return total + weight * _mix(_mix(a, b, onward), _mix(c, d, onward), upward), None

        answers = corner, weights, onward, upward
        total, _ = lax.scan(add, jnp.zeros_like(weights * onward, shape=run), answers)
        below, share = _split((window.middles(count) - first) / spacing, run - 1)
        low, high = (total.at[below + step].get(**_IN_BOUNDS) for step in (0, 1))
        return _mix(low, high, share)


def _split(place: Array, intervals: int) -> tuple[Array, Array]:
    """Which of so many unit intervals holds each place, and how far along it that is."""
    # Unless it is stored, each gather finds it again, without vector instructions.
    below = fusion.stored(jnp.clip(place, 0, intervals - 1).astype(jnp.int32))
    share = place - below.astype(place.dtype)
    return below, jnp.where(share < 0, 0, jnp.where(share > 1, 1, share))


def _mix(low: Array, high: Array, share: Array) -> Array:
    return low + share * (high - low)
