"""Climb the log evidence plus the log prior, with one sweep of the messages for each step.

At the messages' fixed point the evidence's gradient is the sum of each factor's own, taken with
the messages held still. `_log_evidence` is that sum.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from rankrefine_jax._models.calibrated.inference import propagation
from rankrefine_jax._models.calibrated.inference.propagation import Graph, Messages
from rankrefine_jax._models.calibrated.inference.regression import Effects, regress
from rankrefine_jax._models.calibrated.model.features import Features, Standards
from rankrefine_jax._models.calibrated.model.items import Design, Labels, design_of, labels_of
from rankrefine_jax._models.calibrated.model.priors import Parameters, Prior
from rankrefine_jax._models.calibrated.model.warp import Scale, Warp
from rankrefine_jax._numerics.normal import Normal

MAX_STEPS = 1000
# The fit has converged when a whole round of steps moves the items' beliefs by less than this many
# standard deviations, and the answers' log-likelihoods by less than thrice this.
# Both are root mean squares.
ROUND, TOLERANCE = 20, 0.01
_WARM_UP = 3  # sweeps before the first step


class Evidence(NamedTuple):
    """The part of a study that the fit sees."""

    values: Array
    censored: Array
    features: Features
    graph: Graph
    outcomes: Array
    scale: Scale
    standards: Standards

    def at(self, p: Parameters) -> tuple[Design, Labels]:
        warp = Warp.of(self.scale, p)
        design = design_of(self.features, self.standards, warp, p)
        return design, labels_of(self.values, self.censored, design.offset, warp)


class Model(NamedTuple):
    """A fitted model: all that it takes to solve a study."""

    scale: Scale
    standards: Standards
    parameters: Parameters
    effects: Effects
    reference_line: Array  # intercept, slope and variance of a perception, given only the label


class _Snapshot(NamedTuple):
    effects: Effects
    trust: Array  # each label's chance of being no blunder
    perception: Normal  # given the item's label, and no answer
    belief: Normal
    answers: Array  # their log-likelihoods


class _State(NamedTuple):
    flat: Array  # the parameters
    moments: optax.OptState
    messages: Messages
    now: _Snapshot
    milestone: tuple[Normal, Array]  # the beliefs and the answers when the last round ended
    movement: Array  # during that round
    steps: Array


def fit(problem: Evidence, prior: Prior) -> tuple[Model, Array, Array]:
    """The model, the steps that it took, and whether it converged."""
    start, unflatten = ravel_pytree(prior.centre)
    flat_prior = Prior(*(ravel_pytree(part)[0] for part in prior))
    optimiser = optax.adam(_learning_rate, b1=0.8, b2=0.95, eps=0.1)
    answered = jnp.maximum(jnp.sum(problem.graph.weight), 1)

    @jax.jit  # Traced once, for the state's types and for the loop.
    def gradient(flat: Array, messages: Messages) -> tuple[Array, tuple[Messages, _Snapshot]]:
        def loss(flat: Array) -> tuple[Array, tuple[Messages, _Snapshot]]:
            evidence, swept = _log_evidence(unflatten(flat), problem, messages)
            return -evidence - flat_prior.log_density(flat).sum(), swept

        return jax.grad(loss, has_aux=True)(flat)

    def step(state: _State) -> _State:
        slope, (messages, now) = gradient(state.flat, state.messages)
        updates, moments = optimiser.update(slope, state.moments)
        belief, answers = state.milestone
        change = jnp.sqrt(jnp.sum((now.answers - answers) ** 2) / answered) / 3
        milestone, movement = jax.tree.map(
            lambda new, old: jnp.where(state.steps % ROUND == ROUND - 1, new, old),
            ((now.belief, now.answers), jnp.maximum(now.belief.distance(belief), change)),
            (state.milestone, state.movement),
        )
        flat = state.flat + updates
        return _State(flat, moments, messages, now, milestone, movement, state.steps + 1)

    silent = Messages.silent(problem.values, problem.graph)
    blank = jax.tree.map(jnp.zeros_like, gradient.eval_shape(start, silent)[1][1])
    far = jnp.asarray(jnp.inf, start.dtype)
    state = _State(
        start,
        optimiser.init(start),
        silent,
        blank,
        (blank.belief, blank.answers),
        far,
        jnp.int32(0),
    )
    state = lax.while_loop(lambda s: (s.movement > TOLERANCE) & (s.steps < MAX_STEPS), step, state)
    p = unflatten(state.flat)
    line = _reference_line(p, problem, state.now)
    model = Model(problem.scale, problem.standards, p, state.now.effects, line)
    return model, state.steps, state.movement <= TOLERANCE


def _learning_rate(step: Array) -> Array:
    return jnp.where(step < _WARM_UP, 0, 0.1 / (1 + step.astype(float) / 100))


def _log_evidence(
    p: Parameters, problem: Evidence, messages: Messages
) -> tuple[Array, tuple[Messages, _Snapshot]]:
    graph, outcomes, slots = problem.graph, problem.outcomes, len(problem.standards.groups) + 1
    design, labels = problem.at(p)
    evidence, (effects, prior) = regress(design, problem.features.slot, slots, messages)

    still, prior, held, noise = lax.stop_gradient((p, prior, labels, design.noise))
    found = propagation.cavities(still, prior, graph, messages)
    trust = held.trust(prior.signal, noise)
    answers = propagation.log_answers(p, graph, outcomes, found.answers)
    evidence += jnp.sum(trust * labels.log_likelihood(found.signal, design.noise))
    evidence += answers.sum() + propagation.log_shared_noises(p, graph, found, messages)

    swept = propagation.sweep(still, prior, held, trust, noise, graph, outcomes, messages, found)
    belief = propagation.belief(prior, held, noise, messages)
    return evidence, (swept, _Snapshot(effects, trust, found.perception, belief, answers))


def _reference_line(p: Parameters, problem: Evidence, found: _Snapshot) -> Array:
    """For `posterior`, which is told a reference's value and nothing else of it."""
    shares = found.trust / jnp.maximum(found.trust.sum(), 1e-6)
    latent = Warp.of(problem.scale, p)(jnp.where(found.trust > 0.01, problem.values, 0))
    latent = jnp.where(found.trust > 0.01, latent, 0)
    rho = jnp.tanh(p["correlation"])
    excess = found.perception.mean - rho * latent
    level, centre = jnp.sum(shares * excess), jnp.sum(shares * latent)
    excess, latent = excess - level, latent - centre
    tilt = jnp.sum(shares * excess * latent) / (jnp.sum(shares * latent**2) + 0.01)
    var = jnp.sum(shares * ((excess - tilt * latent) ** 2 + found.perception.var))
    return jnp.stack([level - tilt * centre, rho + tilt, var])
