"""Expectation propagation: each factor's normal site, its cavity, and their update.

An answer is a factor on its pair's gap. The gap is the difference of the pair's two ends plus a
noise that its answers share. An end is an item's perception, plus the judge's own error if the
judge has a voice. A reference's labels are a factor on its signal.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from rankrefine_jax._models.calibrated.model.items import Joint, Noise
from rankrefine_jax._models.calibrated.model.judges import (
    Curve,
    curves,
    pair_variance,
    voice_variances,
)
from rankrefine_jax._models.calibrated.model.labels import References
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._numerics import fusion
from rankrefine_jax._numerics.fixed_point import fixed_point
from rankrefine_jax._numerics.normal import Normal, Site, slope_and_curvature

DAMPING, MAX_SWEEPS = 0.5, 400
_LEAST_PRECISION = 1e-6  # so that every site has a location


class Graph(NamedTuple):
    """The answers, gathered in pairs. Padding has weight 0."""

    ends: Int[Array, "2 pairs"]  # the first item and the second
    voice: Int[Array, " pairs"]  # 0 for the crowd
    pair: Int[Array, " answers"]
    first_is_left: Bool[Array, " answers"]
    side: Int[Array, " answers"]  # of the first item: 1 left, -1 right, 0 if the order is no side
    judge: Int[Array, " answers"]
    weight: Float[Array, " answers"]
    is_single: Bool[Array, " answers"]  # its pair's only answer, and the crowd's
    voices: Int[Array, " voices"]  # only its length matters, which counts the crowd too
    outcome: Any = None  # of each answer: 1 where the first item won

    @property
    def slots(self) -> Int[Array, "2 pairs"]:
        """Each end's place in a flat table of the items by the voices."""
        return (
            self.ends * len(self.voices) + self.voice[None] if len(self.voices) > 1 else self.ends
        )

    def with_outcomes(self, of_left: ArrayLike) -> "Graph":
        given = jnp.where(self.weight > 0, of_left, 1)
        return self._replace(outcome=jnp.where(self.first_is_left, given, 1 - given))

    def voice_variances(self, p: Parameters) -> Float[Array, "1 voices"]:
        return voice_variances(p, len(self.voices) - 1)[None]


class FactorGraph(NamedTuple):
    """A study at fixed parameters."""

    parameters: Parameters
    prior: Joint  # each item before its own labels and answers
    noise: Noise
    references: References
    graph: Any  # a `Graph`, unless only the items are wanted


class Sites(NamedTuple):
    labels: Site  # on each reference's signal
    items: Site  # on each item's perception, from all its answers
    voices: Site  # (items, voices): the sum of `ends`, before the voice's own error
    ends: Site  # (2, pairs)
    pairs: Site  # the sum of each pair's `answers`
    answers: Site  # on the gaps

    @classmethod
    def flat(cls, labels: int, items: int, graph: Graph) -> "Sites":
        of_items = (labels,), (items,), (items, len(graph.voices))
        shapes = *of_items, graph.ends.shape, graph.voice.shape, graph.pair.shape
        return cls(*(Site(*jnp.zeros((2, *shape), graph.outcome.dtype)) for shape in shapes))


class Cavities(NamedTuple):
    """The belief about what each of the answers' `Sites` acts on, without that site."""

    items: Normal
    ends: Normal
    pairs: Normal  # before the pair's own noise
    answers: Normal


class Propagation(NamedTuple):
    sites: Sites
    sweeps: Array
    has_converged: Array


def propagate(factors: FactorGraph) -> Propagation:
    """The sites' fixed point, which is differentiable."""
    tolerance = tolerance_for(factors.noise.var.dtype)
    start = Sites.flat(len(factors.references.item), len(factors.noise.var), factors.graph)
    return Propagation(*fixed_point(sweep, distance, tolerance, MAX_SWEEPS, factors, start))


def tolerance_for(dtype: Any) -> float:
    return 5e-4 if dtype == jnp.float32 else 1e-8


def cavities(factors: FactorGraph, sites: Sites) -> Cavities:
    p, graph = factors.parameters, factors.graph
    items, own_errors = perception_cavities(factors, sites.labels), graph.voice_variances(p)
    others = Site(*(x.sum(axis=1, keepdims=True) - x for x in sites.voices.blurred(own_errors)))
    voices = Normal(*(x[:, None] for x in items)).times(others)

    def at_ends(table: Array) -> Array:
        return table.reshape(-1)[graph.slots]

    ends = Normal(at_ends(voices.mean), at_ends(voices.var + own_errors))
    ends = ends.times(Site(*map(at_ends, sites.voices)).minus(sites.ends))
    pairs = Normal(ends.mean[0] - ends.mean[1], ends.var.sum(axis=0))
    answers = Normal(pairs.mean[graph.pair], pairs.var[graph.pair] + pair_variance(p))
    answers = answers.times(Site(*(x[graph.pair] for x in sites.pairs)).minus(sites.answers))
    return Cavities(items, ends, pairs, answers)


def perception_cavities(factors: FactorGraph, on_labels: Site) -> Normal:
    """Each item's perception given its labels, and none of its answers."""
    items = len(factors.noise.var)
    on_signals = Site(*(factors.references.by_item(x, items) for x in on_labels))
    return factors.prior.perception_given(on_signals)


def label_cavities(factors: FactorGraph, on_items: Site) -> tuple[Normal, Noise]:
    """Each reference's signal given its answers, and not its labels; and its noise."""
    rows = factors.references.item
    signal = factors.prior.signal_given(on_items)
    return Normal(signal.mean[rows], signal.var[rows]), factors.noise.of_rows(rows)


def sweep_answers(factors: FactorGraph, sites: Sites, cavity: Cavities) -> Sites:
    """Update all the answers' sites at once, from the cavities of the present ones."""
    p, graph = factors.parameters, factors.graph
    fresh = _answer_sites(curves(p, graph.judge, graph.side), cavity.answers, graph)
    answers = jax.tree.map(lambda old, new: old + DAMPING * (new - old), sites.answers, fresh)
    pairs, ends, voices, items = gathered(p, graph, answers, cavity.ends, len(factors.noise.var))
    return Sites(sites.labels, items, voices, ends, pairs, answers)


def gathered(
    p: Parameters, graph: Graph, answers: Site, end_cavities: Normal, items: int
) -> tuple[Site, Site, Site, Site]:
    """What these answers say of the pairs, the ends, the voices and the items."""
    pairs = _sums(answers, graph.pair, len(graph.voice))
    other = Normal(end_cavities.mean[::-1], end_cavities.var[::-1] + pair_variance(p))
    shift = jnp.stack([pairs.shift, -pairs.shift]) + pairs.precision[None] * other.mean
    ends = Site(pairs.precision[None], shift).blurred(other.var)
    voices = by_voice(ends, graph, items)
    return pairs, ends, voices, by_item(voices, graph.voice_variances(p))


def by_voice(ends: Site, graph: Graph, items: int) -> Site:
    voices = len(graph.voices)
    return Site(*(x.reshape(items, voices) for x in _sums(ends, graph.slots, items * voices)))


def by_item(voices: Site, own_errors: Array) -> Site:
    precision, shift = (x.sum(axis=1) for x in voices.blurred(own_errors))
    return Site(jnp.maximum(precision, _LEAST_PRECISION), shift)


def sweep_labels(factors: FactorGraph, sites: Sites) -> Sites:
    """Update the labels' sites. Each moves its signal's mean exactly as its labels do.

    The curvature is that of labels which are no blunders, times the probability that they are none.
    """
    references, (cavity, noise) = factors.references, label_cavities(factors, sites.items)
    slope, curvature = slope_and_curvature(
        lambda mean: references.log_trusted(Normal(mean, cavity.var), noise), cavity.mean
    )
    # Heavy tails can turn the curvature negative, and the regression needs it positive.
    sharpest = 1 / (cavity.var + noise.variances[0])
    curvature = jnp.clip(curvature, 1e-3 * sharpest, sharpest * (1 - 1e-5))
    trust = references.trust(cavity, noise)
    return sites._replace(labels=cavity.matching_site(trust * slope, trust * curvature))


def _answer_sites(curve: Curve, gaps: Normal, graph: Graph) -> Site:
    """Each moves its gap's mean exactly as its answer does.

    Lapses make the observed curvature swing and turn negative, and sites that follow it circle for
    ever around an item with two modes. So the expected curvature stands in, as in Fisher scoring.
    Only a judge who hardly lapses is believed where an upset shows more than that.
    """
    slope, observed = slope_and_curvature(
        lambda mean: curve.log_likelihood(Normal(mean, gaps.var), graph.outcome), gaps.mean
    )
    expected = curve.information(gaps)
    curvature = expected + (curve.ceiling - curve.floor) ** 4 * jnp.maximum(observed - expected, 0)
    # A curvature of `1 / var` would leave the gap no variance at all.
    curvature = jnp.minimum(graph.weight * curvature, 0.9 / gaps.var)
    both = fusion.stored(fusion.pack(graph.weight * slope, curvature))
    return gaps.matching_site(both.real, both.imag)


def _sums(sites: Site, slots: Array, count: int) -> Site:
    """One scatter of both parts takes half the time of two."""
    sums = jax.ops.segment_sum(fusion.pack(*sites).reshape(-1), slots.reshape(-1), count)
    return Site(sums.real, sums.imag)


def sweep(factors: FactorGraph, sites: Sites) -> Sites:
    return sweep_labels(factors, sweep_answers(factors, sites, cavities(factors, sites)))


def distance(factors: FactorGraph, old: Sites, new: Sites) -> Array:
    signals = (factors.prior.signal_given(sites.items) for sites in (old, new))
    before, after = (Normal(x.mean, x.var + factors.noise.var) for x in signals)
    return after.distance(before)
