"""The model of one query against references of which only the values are known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from rankrefine_jax._models.calibrated.arrangement.pairs import Panel
from rankrefine_jax._models.calibrated.gap_table import GapTable
from rankrefine_jax._models.calibrated.inference import marginals
from rankrefine_jax._models.calibrated.inference.fitting import Model
from rankrefine_jax._models.calibrated.inference.marginals import Window
from rankrefine_jax._models.calibrated.inference.propagation import Joint
from rankrefine_jax._models.calibrated.inference.regression import prior_of
from rankrefine_jax._models.calibrated.met import Marginal, Met
from rankrefine_jax._models.calibrated.model.features import ItemArrays, features_of
from rankrefine_jax._models.calibrated.model.items import Noise, design_of
from rankrefine_jax._models.calibrated.model.judges import Curve, curves, directions
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._numerics import cells
from rankrefine_jax._numerics.normal import Normal

CELLS = 128
_FIRST_CELLS, _FIRST_REACH = 64, 8.0  # in the prior's standard deviations
# Raised to this power, a posterior shows the long tails that lapses leave in its variance.
_TEMPERING = 1 / 3
_REACH = 2.7  # in the tempered posterior's standard deviations


class Single(NamedTuple):
    model: Model
    warp: Warp
    offset: Array
    prior: Joint
    noise: Noise
    met: Met
    judge: Array  # each comparison's place in the panel
    voice: Array  # 0 for the crowd
    opinions: Array  # the variance of each voice's own error; the crowd has none
    table: GapTable | None

    @classmethod
    def of(cls, model: Model, panel: Panel, met: Met, table: GapTable | None) -> "Single":
        p, standards, dtype = model.parameters, model.standards, met.prediction.dtype
        unknown = jnp.full(1, jnp.nan, dtype)
        scores = jnp.full((1, len(standards.centre) - 1), jnp.nan, dtype)
        groups = jnp.full((1, len(p["groups"])), -1, jnp.int32)
        item = ItemArrays(unknown, unknown, met.prediction[None], met.std[None], scores, groups)
        features, warp = features_of(item, standards, groups[:, :1]), Warp.of(model.scale, p)
        design = design_of(features, standards, warp, p)
        prior = jax.tree.map(lambda x: x[0], prior_of(design, features.slot, model.effects))
        noise = design.noise._replace(var=design.noise.var[0])
        judged = _place(met.judges, panel.judges), *_voices(model, panel, met.judges)
        return cls(model, warp, design.offset[0], prior, noise, met, *judged, table)

    def opponents(self, ref_values: Array) -> Normal:
        """How references of these values are perceived, with a pair's own noise."""
        (intercept, slope, _), var = self.model.reference_line, _opponent_var(self.model)
        return Normal(intercept + slope * self.warp(ref_values), jnp.full_like(ref_values, var))

    def log_likelihoods(self, perceived: Array) -> Array:
        """Of each voice's answers, if it perceives the query so: `(voices, n)` to the same."""
        met, other = self.met, self.opponents(self.met.ref_values)
        curve = curves(self.model.parameters, self.judge, met.sides)

        def add(total: Array, one: tuple[Curve, Normal, Array, Array, Array]) -> tuple[Array, None]:
            curve, other, outcome, weight, voice = one
            is_own = (jnp.arange(len(total)) == voice)[:, None]
            own = jnp.sum(jnp.where(is_own, perceived, 0), axis=0)
            gaps = Normal(own - other.mean, other.var + self.opinions[voice])
            return total + jnp.where(
                is_own, weight * curve.log_likelihood(gaps, outcome)[None], 0
            ), None

        # The loop keeps memory at one array of that shape, whatever the number of comparisons.
        return lax.scan(add, 0 * perceived, (curve, other, met.outcomes, met.weights, self.voice))[
            0
        ]

    def perceive(self) -> tuple[Window, Array]:
        """A window on the perception, found by a first look, and the posterior in its cells."""
        belief = self.prior.perception
        wide = Window(belief.mean, _FIRST_REACH * jnp.sqrt(belief.var))
        nodes, cell = wide.middles(_FIRST_CELLS), 2 * wide.half / _FIRST_CELLS
        tempered = marginals.perception_masses(
            Normal(belief.mean, belief.var / _TEMPERING),
            wide,
            _TEMPERING * self._heard(wide, _FIRST_CELLS),
        )
        mean = jnp.sum(tempered * nodes)
        var = jnp.sum(tempered * (nodes - mean) ** 2) + cell**2 / 8
        window = Window(mean, _REACH * jnp.sqrt(var))
        return window, marginals.perception_masses(belief, window, self._heard(window, CELLS))

    def marginal(self) -> Marginal:
        edges, cdf = marginals.value_cdf(self.prior, self.noise, *self.perceive())
        knots, values = self.model.scale.knots, self.met.ref_values
        return Marginal(
            *marginals.in_labels(self.warp, self.offset + edges, cdf),
            (self.met.outcomes - 0.5) * directions(self.model.parameters)[self.judge],
            values >= knots[-2],
            values <= knots[1],
        )

    def wins(self, levels: Array, candidates: Array) -> tuple[Array, Array]:
        """The labels at these quantiles, and at each the chance to beat each candidate."""
        window, masses = self.perceive()
        latent = jnp.interp(
            levels, *marginals.value_cdf(self.prior, self.noise, window, masses)[::-1]
        )
        nodes = window.middles(CELLS)
        slope, variances = marginals.given_perception(self.prior, self.noise)
        signal = self.prior.signal.mean + slope * (nodes - self.prior.perception.mean)
        misses = (latent[:, None] - signal[None])[None] ** 2 / variances[:, None, None]
        heights = jnp.log(self.noise.shares * lax.rsqrt(variances))[:, None, None]
        given = jax.nn.softmax(
            logsumexp(heights - misses / 2, 0) + jnp.log(masses + 1e-30)[None], 1
        )

        p, other = self.model.parameters, self.opponents(candidates)
        typical = curves(p, jnp.int32(len(p["own_skill"])), jnp.int32(0))
        win, tie, _ = typical.chances(Normal(nodes[None] - other.mean[:, None], other.var[:, None]))
        labels = self.model.scale.observed(self.warp.inverse(self.offset + latent))
        return labels, jnp.matmul(win + tie / 2, given.T, precision="highest")

    def pair_wins(self) -> Array:
        """The chance that each reference in the first half beats its match in the second."""
        left, right = (
            Normal(*x)
            for x in zip(
                *(jnp.split(x, 2) for x in self.opponents(self.met.ref_values)), strict=True
            )
        )
        judge, voice = (jnp.split(x, 2)[0] for x in (self.judge, self.voice))
        pair_noise = jnp.exp(2 * self.model.parameters["log_pair_noise"])
        gaps = Normal(
            left.mean - right.mean, left.var + right.var - pair_noise + 2 * self.opinions[voice]
        )
        win, tie, _ = curves(self.model.parameters, judge, jnp.ones_like(judge)).chances(gaps)
        return win + tie / 2

    def _heard(self, window: Window, count: int) -> Array:
        """The log-likelihood of all answers, in so many cells."""
        # A voice's own error reaches past the window, so its answers are taken on a wider one.
        reach = Window(
            jnp.full_like(self.opinions, window.centre), window.half + 4 * _root(self.opinions)
        )
        tables = self._by_voice(reach, count)

        def blurred(table: Array, own: Window, var: Array) -> Array:
            likelihood = jnp.exp(table - lax.stop_gradient(table.max()))
            width = (2 * own.half / count) ** 2
            smooth = cells.blurred(likelihood, (var / width)[None], jnp.ones(1, table.dtype))
            return jnp.interp(window.middles(count), own.middles(count), jnp.log(smooth + 1e-6))

        voiced = jax.vmap(blurred)(*jax.tree.map(lambda x: x[1:], (tables, reach, self.opinions)))
        return tables[0] + voiced.sum(0)

    def _by_voice(self, windows: Window, count: int) -> Array:
        """`log_likelihoods` in the cells of each voice's window."""
        met, table = self.met, self.table
        if table is None:
            return self.log_likelihoods(windows.middles(count))
        answers = self.opponents(met.ref_values).mean, self.judge, met.sides, met.outcomes

        def total(window: Window, voice: Array) -> Array:
            weights = jnp.where(self.voice == voice, met.weights, 0)
            return table.total(window, count, *answers, weights)

        return jax.vmap(total)(windows, jnp.arange(len(self.opinions)))


def tabulated(model: Model, panel: Panel) -> GapTable:
    """For each judge of the panel, and last the typical judge."""
    voice, opinions = _voices(model, panel, panel.judges)
    return GapTable.of(model.parameters, _opponent_var(model) + opinions[jnp.pad(voice, (0, 1))])


def _opponent_var(model: Model) -> Array:
    return model.reference_line[2] + jnp.exp(2 * model.parameters["log_pair_noise"])


def _voices(model: Model, panel: Panel, judges: Array) -> tuple[Array, Array]:
    """`Single.voice` for these judges, and `Single.opinions`."""
    count = len(panel.voices)
    opinions = jnp.pad(jnp.exp(2 * model.parameters["log_opinion"][:count]), (1, 0))
    return (_place(judges, panel.voices) + 1) % (count + 1), opinions


def _root(variances: Array) -> Array:
    return jnp.pad(jnp.sqrt(variances[1:]), (1, 0))


def _place(ids: Array, listed: Array) -> Array:
    """Each id's place in an ascending list, or the list's length if it is not there."""
    if not len(listed):
        return jnp.zeros_like(ids)
    at = jnp.searchsorted(listed, ids).astype(ids.dtype)
    return jnp.where(listed.at[at].get(mode="clip") == ids, at, len(listed))
