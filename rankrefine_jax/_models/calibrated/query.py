"""The model of one query against references of which only the values are known."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp, ndtr

from rankrefine_jax._models.calibrated.calibration import Panel, StudyModel
from rankrefine_jax._models.calibrated.gap_table import ENTRIES_PER_JUDGE, GapTable
from rankrefine_jax._models.calibrated.inference import marginals
from rankrefine_jax._models.calibrated.inference.marginals import Window
from rankrefine_jax._models.calibrated.model import judges
from rankrefine_jax._models.calibrated.model.covariates import place_in
from rankrefine_jax._models.calibrated.model.items import Joint, Noise
from rankrefine_jax._models.calibrated.model.judges import Curve, curves, directions
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._models.calibrated.model.tables import Items
from rankrefine_jax._models.calibrated.model.warp import Warp
from rankrefine_jax._numerics import cells
from rankrefine_jax._numerics.normal import Normal

CELLS = 128
NO_JUDGES = -(2**31)  # in place of every judge, where the caller names none
_FIRST_CELLS, _FIRST_REACH = 64, 8.0  # in the prior's standard deviations
# Raised to this power, a posterior shows the long tails that lapses leave in its variance.
_TEMPERING = 1 / 3
_REACH = 2.7  # in the tempered posterior's standard deviations
_NORMAL_NODES = np.linspace(-4.2, 4.2, 56)
_MOST_ENTRIES = 2**25  # in a table


class Comparisons(NamedTuple):
    """One query and the references that it met. The last five have shape `(k,)`."""

    prediction: Array
    std: Array  # NaN if there is none
    ref_values: Array
    outcomes: Array
    weights: Array  # 0 for padding
    judges: Array  # negative for the typical judge
    sides: Array  # the query's: 1 left, -1 right, 0 unknown


class Marginal(NamedTuple):
    """The query's posterior, and what its status rests on."""

    nodes: Array
    cdf: Array
    said: Array  # above 0 where the query is found greater, allowing for a reversed judge
    is_highest: Array  # whether the reference is among the outermost
    is_lowest: Array
    is_extrapolated: Array


class Query(NamedTuple):
    """Its opponents' beliefs are given, so it needs no sites, and only the solver's last step."""

    parameters: Parameters
    warp: Warp
    reference_line: Array
    prior: Joint
    noise: Noise
    is_extrapolated: Array
    comparisons: Comparisons
    judge: Array  # each comparison's place in the panel
    voice: Array  # 0 for the crowd
    voice_variances: Array
    table: GapTable | None

    @classmethod
    def of(
        cls, model: StudyModel, panel: Panel, table: GapTable | None, comparisons: Comparisons
    ) -> "Query":
        scores = jnp.full((1, model.widths["scores"]), jnp.nan, comparisons.prediction.dtype)
        groups = jnp.full((1, model.widths["groups"]), -1, jnp.int32)
        item = Items(comparisons.prediction[None], comparisons.std[None], scores, groups, {})
        predictive = model.predict(item, jnp.ones(1, bool), groups[:, :1])
        return cls(
            parameters=model.parameters,
            warp=model.warp,
            reference_line=model.reference_line,
            prior=jax.tree.map(lambda x: x[0], predictive.prior),
            noise=predictive.noise.of_rows(0),
            is_extrapolated=predictive.is_extrapolated[0],
            comparisons=comparisons,
            judge=place_in(panel.judges, comparisons.judges),
            voice=_voice(panel, comparisons.judges),
            voice_variances=judges.voice_variances(model.parameters, len(panel.voices)),
            table=table,
        )

    def opponents(self, ref_values: Array) -> Normal:
        """How references of these values are perceived, with a pair's own noise."""
        intercept, slope, var = self.reference_line
        var += judges.pair_variance(self.parameters)
        return Normal(intercept + slope * self.warp(ref_values), jnp.full_like(ref_values, var))

    def log_likelihoods(self, perceived: Array) -> Array:
        """Of each voice's answers, if it perceives the query so: `(voices, n)` to the same."""
        compared, other = self.comparisons, self.opponents(self.comparisons.ref_values)
        curve = curves(self.parameters, self.judge, compared.sides)

        def add(total: Array, one: tuple[Curve, Normal, Array, Array, Array]) -> tuple[Array, None]:
            curve, other, outcome, weight, voice = one
            is_own = (jnp.arange(len(total)) == voice)[:, None]
            own = jnp.sum(jnp.where(is_own, perceived, 0), axis=0)
            gaps = Normal(own - other.mean, other.var + self.voice_variances[voice])
            return total + jnp.where(
                is_own, weight * curve.log_likelihood(gaps, outcome)[None], 0
            ), None

        # The loop keeps memory at one array of that shape, whatever the number of comparisons.
        return lax.scan(
            add, 0 * perceived, (curve, other, compared.outcomes, compared.weights, self.voice)
        )[0]

    def perceive(self) -> tuple[Window, Array]:
        """A window on the perception, found by a first look, and the posterior in its cells."""
        belief = self.prior.perception
        wide = Window(belief.mean, _FIRST_REACH * jnp.sqrt(belief.var))
        nodes, cell = wide.middles(_FIRST_CELLS), 2 * wide.half / _FIRST_CELLS
        tempered = marginals.perception_masses(
            Normal(belief.mean, belief.var / _TEMPERING),
            wide,
            _TEMPERING * self._log_likelihood(wide, _FIRST_CELLS),
        )
        mean = jnp.sum(tempered * nodes)
        var = jnp.sum(tempered * (nodes - mean) ** 2) + cell**2 / 8
        window = Window(mean, _REACH * jnp.sqrt(var))
        return window, marginals.perception_masses(
            belief, window, self._log_likelihood(window, CELLS)
        )

    def marginal(self) -> Marginal:
        edges, cdf = marginals.value_cdf(self.prior, self.noise, *self.perceive())
        (lowest, highest), values = self.warp.scale.outer, self.comparisons.ref_values
        return Marginal(
            *marginals.in_labels(self.warp, edges, cdf),
            said=(self.comparisons.outcomes - 0.5) * directions(self.parameters)[self.judge],
            is_highest=values >= highest,
            is_lowest=values <= lowest,
            is_extrapolated=self.is_extrapolated,
        )

    def wins(self, candidates: Array) -> tuple[Array, Array, Array]:
        """Labels across the posterior, their masses, and at each the chance to beat a candidate."""
        (window, masses), normal = self.perceive(), jnp.asarray(_NORMAL_NODES, candidates.dtype)
        edges, cdf = marginals.value_cdf(self.prior, self.noise, window, masses)
        latent, nodes = jnp.interp(ndtr(normal), cdf, edges), window.middles(CELLS)
        signal = self.prior.signal_at(nodes)
        variances = signal.var + self.noise.variances
        misses = (latent[:, None] - signal.mean[None])[None] ** 2 / variances[:, None, None]
        heights = jnp.log(self.noise.shares * lax.rsqrt(variances))[:, None, None]
        given = jax.nn.softmax(
            logsumexp(heights - misses / 2, 0) + jnp.log(masses + 1e-30)[None], 1
        )

        other = self.opponents(candidates)
        gaps = Normal(nodes[None] - other.mean[:, None], other.var[:, None])
        win, tie, _ = judges.typical_curve(self.parameters).chances(gaps)
        labels = self.warp.scale.observed(self.warp.inverse(latent))
        wins = jnp.matmul(win + tie / 2, given.T, precision="highest")
        return labels, jax.nn.softmax(-(normal**2) / 2), wins

    def pair_wins(self) -> Array:
        """The chance that each reference in the first half beats its match in the second."""
        left, right = (
            Normal(*x)
            for x in zip(
                *(jnp.split(x, 2) for x in self.opponents(self.comparisons.ref_values)), strict=True
            )
        )
        judge, voice = (jnp.split(x, 2)[0] for x in (self.judge, self.voice))
        pair_noise = judges.pair_variance(self.parameters)
        gaps = Normal(
            left.mean - right.mean,
            left.var + right.var - pair_noise + 2 * self.voice_variances[voice],
        )
        win, tie, _ = curves(self.parameters, judge, jnp.ones_like(judge)).chances(gaps)
        return win + tie / 2

    def _log_likelihood(self, window: Window, count: int) -> Array:
        """The log-likelihood of all answers, in so many cells."""
        # A voice's own error reaches past the window, so its answers are taken on a wider one.
        reach = Window(
            jnp.full_like(self.voice_variances, window.centre),
            window.half + 4 * _root(self.voice_variances),
        )
        tables = self._by_voice(reach, count)

        def blurred(table: Array, own: Window, var: Array) -> Array:
            likelihood = jnp.exp(table - lax.stop_gradient(table.max()))
            width = (2 * own.half / count) ** 2
            smooth = cells.blurred(likelihood, (var / width)[None], jnp.ones(1, table.dtype))
            return jnp.interp(window.middles(count), own.middles(count), jnp.log(smooth + 1e-6))

        voiced = jax.vmap(blurred)(
            *jax.tree.map(lambda x: x[1:], (tables, reach, self.voice_variances))
        )
        return tables[0] + voiced.sum(0)

    def _by_voice(self, windows: Window, count: int) -> Array:
        """`log_likelihoods` in the cells of each voice's window."""
        compared, table = self.comparisons, self.table
        if table is None:
            return self.log_likelihoods(windows.middles(count))
        answers = (
            self.opponents(compared.ref_values).mean,
            self.judge,
            compared.sides,
            compared.outcomes,
        )

        def total(window: Window, voice: Array) -> Array:
            weights = jnp.where(self.voice == voice, compared.weights, 0)
            return table.total(window, count, *answers, weights)

        return jax.vmap(total)(windows, jnp.arange(len(self.voice_variances)))


def query_maker(model: StudyModel, panel: Panel, answers: int) -> Callable[[Comparisons], Query]:
    """With a table for all the queries, if it has fewer entries than their answers have cells."""
    table, p = None, model.parameters
    if (len(panel.judges) + 1) * ENTRIES_PER_JUDGE <= min(answers * CELLS, _MOST_ENTRIES):
        own = judges.voice_variances(p, len(panel.voices))[
            jnp.pad(_voice(panel, panel.judges), (0, 1))
        ]
        table = GapTable.of(p, model.reference_line[2] + judges.pair_variance(p) + own)
    return functools.partial(Query.of, model, panel, table)


def _voice(panel: Panel, ids: Array) -> Array:
    return (place_in(panel.voices, ids) + 1) % (len(panel.voices) + 1)


def _root(variances: Array) -> Array:
    return jnp.pad(jnp.sqrt(variances[1:]), (1, 0))
