"""Expectation propagation: messages from the answers to their pairs, and from pairs to items.

A pair's gap has a noise of its own, which all its answers share, so many answers to one pair stay
one fact about its two items. A judge with a voice perceives each item with a further error.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from rankrefine_jax._models.calibrated.model.items import Labels, Noise
from rankrefine_jax._models.calibrated.model.judges import Curve, curves
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._numerics import fusion
from rankrefine_jax._numerics.normal import Normal, Site, slope_and_bend

DAMPING = 0.5
_LEAST_PRECISION = 1e-3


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
    voices: Int[Array, " voices"]  # only its length matters

    @property
    def slots(self) -> Int[Array, "2 pairs"]:
        """Each end's place in a flat table of the items by the voices."""
        return (
            self.ends * len(self.voices) + self.voice[None] if len(self.voices) > 1 else self.ends
        )

    def oriented(self, outcomes: Array) -> Array:
        """From outcomes for the left item to outcomes for the first, with no NaN."""
        outcomes = jnp.where(self.weight > 0, outcomes, 1)
        return jnp.where(self.first_is_left, outcomes, 1 - outcomes)


class Joint(NamedTuple):
    """A normal belief about each item's signal and perception."""

    signal: Normal
    perception: Normal
    covariance: Array

    def perception_given(self, label: Site) -> Normal:
        return _conditional(self.perception, self.signal, self.covariance, label)

    def signal_given(self, heard: Site) -> Normal:
        return _conditional(self.signal, self.perception, self.covariance, heard)


class Messages(NamedTuple):
    labels: Site  # on each item's signal
    heard: Site  # on each item's perception, from all its pairs
    voiced: Site  # (items, voices): the sum of `ends`, before the voice's own error
    ends: Site  # (2, pairs), on the perceptions
    paired: Site  # the sum of each pair's `answers`
    answers: Site  # on the gaps

    @classmethod
    def silent(cls, items: Array, graph: Graph) -> "Messages":
        of_items = items.shape, items.shape, (len(items), len(graph.voices))
        shapes = *of_items, graph.ends.shape, graph.voice.shape, graph.pair.shape
        return cls(*(Site(*jnp.zeros((2, *shape), items.dtype)) for shape in shapes))


class Cavities(NamedTuple):
    """The belief about each thing without its own message."""

    signal: Normal
    perception: Normal  # without any answers
    voices: Normal  # (items, voices), before the voice's own error
    ends: Normal
    pairs: Normal  # before the pair's own noise
    answers: Normal


def belief(prior: Joint, labels: Labels, noise: Noise, messages: Messages) -> Normal:
    """Roughly, each query's value, and what a reference's would be without its own data."""
    heard = Site(*(jnp.where(labels.is_known, 0, x) for x in messages.heard))
    signal = prior.signal_given(heard)
    return Normal(signal.mean, signal.var + noise.var)


def opinion_variances(p: Parameters, graph: Graph) -> Array:
    return jnp.pad(jnp.exp(2 * p["log_opinion"]), (1, 0))[None, : len(graph.voices)]


def cavities(p: Parameters, prior: Joint, graph: Graph, messages: Messages) -> Cavities:
    perception = prior.perception_given(messages.labels)
    voiced, paired = messages.voiced, messages.paired
    opinion = opinion_variances(p, graph)
    blurred = voiced.blurred(opinion)
    others = Site(*(x.sum(axis=1, keepdims=True) - x for x in blurred))
    voices = Normal(*(x[:, None] for x in perception)).times(others)

    def at_ends(table: Array) -> Array:
        return table.reshape(-1)[graph.slots]

    ends = Normal(at_ends(voices.mean), at_ends(voices.var + opinion))
    ends = ends.times(Site(*map(at_ends, voiced)).minus(messages.ends))
    pairs = Normal(ends.mean[0] - ends.mean[1], ends.var.sum(axis=0))
    answers = Normal(pairs.mean[graph.pair], with_pair_noise(p, pairs).var[graph.pair])
    answers = answers.times(Site(*(x[graph.pair] for x in paired)).minus(messages.answers))
    signal = prior.signal_given(messages.heard)
    return Cavities(signal, perception, voices, ends, pairs, answers)


def log_answers(p: Parameters, graph: Graph, outcomes: Array, gaps: Normal) -> Array:
    """Each answer's weighted log-likelihood. `outcomes` are 1 where the pair's first item won."""
    return graph.weight * curves(p, graph.judge, graph.side).log_likelihood(gaps, outcomes)


def log_shared_noises(p: Parameters, graph: Graph, found: Cavities, messages: Messages) -> Array:
    """The terms of the evidence that hold the pairs' noise and the voices' errors."""
    voices = Normal(found.voices.mean, found.voices.var + opinion_variances(p, graph))
    pairs = with_pair_noise(p, found.pairs)
    return voices.log_overlap(messages.voiced).sum() + pairs.log_overlap(messages.paired).sum()


def sweep(
    p: Parameters,
    prior: Joint,
    labels: Labels,
    trust: Array,
    noise: Noise,
    graph: Graph,
    outcomes: Array,
    messages: Messages,
    found: Cavities,
) -> Messages:
    """Update every message at once, from the cavities of the present ones."""
    fresh = _answer_sites(curves(p, graph.judge, graph.side), found.answers, outcomes, graph.weight)
    answers = Site(
        *(old + DAMPING * (new - old) for old, new in zip(messages.answers, fresh, strict=True))
    )
    paired = by_pair(answers, graph)
    ends = to_ends(p, paired, found.ends)
    voiced = by_voice(ends, graph, len(noise.var))
    blurred = voiced.blurred(opinion_variances(p, graph))
    heard = _proper(Site(*(x.sum(axis=1) for x in blurred)), found.perception)
    of_labels = _label_sites(labels, trust, noise, prior, heard)
    return Messages(of_labels, heard, voiced, ends, paired, answers)


def _proper(heard: Site, perception: Normal) -> Site:
    """The message with a precision above 0, and the same effect on the mean."""
    return heard.at_least(_LEAST_PRECISION, perception.times(heard).mean)


def to_ends(p: Parameters, paired: Site, ends: Normal) -> Site:
    """What a pair says of each of its items, given the other's cavity."""
    other = with_pair_noise(p, Normal(ends.mean[::-1], ends.var[::-1]))
    shift = jnp.stack([paired.shift, -paired.shift]) + paired.precision[None] * other.mean
    return Site(paired.precision[None], shift).blurred(other.var)


def by_pair(answers: Site, graph: Graph) -> Site:
    return _sums(answers, graph.pair, len(graph.voice))


def by_voice(ends: Site, graph: Graph, items: int) -> Site:
    voices = len(graph.voices)
    sums = _sums(ends, graph.slots, items * voices)
    return Site(*(x.reshape(items, voices) for x in sums))


def _sums(sites: Site, slots: Array, count: int) -> Site:
    """One scatter of both parts takes half the time of two."""
    sums = jax.ops.segment_sum(fusion.pack(*sites).reshape(-1), slots.reshape(-1), count)
    return Site(sums.real, sums.imag)


def _answer_sites(curve: Curve, gaps: Normal, outcomes: Array, weight: Array) -> Site:
    """Each moves its gap's mean exactly as its answer does.

    Lapses make the observed curvature swing and turn negative, and messages that follow it circle
    for ever around an item with two modes. So the expected curvature stands in, as in Fisher
    scoring. Only a judge who hardly lapses is believed where an upset shows more than that.
    """
    slope, observed = slope_and_bend(
        lambda mean: curve.log_likelihood(Normal(mean, gaps.var), outcomes), gaps.mean
    )
    expected = curve.information(gaps)
    bend = expected + (curve.ceiling - curve.floor) ** 4 * jnp.maximum(observed - expected, 0)
    # Unpacked, XLA writes these over its inputs, and then uses no vector instructions.
    both = fusion.stored(fusion.pack(weight * slope, jnp.minimum(weight * bend, 0.9 / gaps.var)))
    return gaps.matching_site(both.real, both.imag)


def _label_sites(labels: Labels, trust: Array, noise: Noise, prior: Joint, heard: Site) -> Site:
    """A label counts as far as it is trusted, which is judged before any answer is heard."""
    cavity = prior.signal_given(heard)
    slope, bend = slope_and_bend(
        lambda mean: labels.log_likelihood(Normal(mean, cavity.var), noise), cavity.mean
    )
    sharpest = 1 / (cavity.var + noise.variances[0])
    bend = jnp.clip(bend, _LEAST_PRECISION * sharpest, sharpest)
    precision = trust / (1 / bend - cavity.var)
    return Site(precision, precision * (cavity.mean + slope / bend))


def with_pair_noise(p: Parameters, belief: Normal) -> Normal:
    return Normal(belief.mean, belief.var + jnp.exp(2 * p["log_pair_noise"]))


def _conditional(wanted: Normal, other: Normal, covariance: Array, on_other: Site) -> Normal:
    gain = covariance / (1 + other.var * on_other.precision)
    return Normal(
        wanted.mean + gain * (on_other.shift - on_other.precision * other.mean),
        jnp.maximum(wanted.var - gain * covariance * on_other.precision, 1e-6 * wanted.var),
    )
