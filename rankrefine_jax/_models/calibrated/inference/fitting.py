"""Climb the log evidence plus the log prior, and take the curvature at the top."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from rankrefine_jax._models.calibrated.inference.objective import Data, Evaluation, log_evidence
from rankrefine_jax._models.calibrated.inference.propagation import Sites
from rankrefine_jax._models.calibrated.inference.regression import Effect, Regression
from rankrefine_jax._models.calibrated.model import priors
from rankrefine_jax._models.calibrated.model.priors import Parameters, Prior
from rankrefine_jax._models.calibrated.model.terms import spread_name
from rankrefine_jax._numerics.normal import matmul

MAX_STEPS = 1000
# The fit stops when the objective's mean over a round of steps has changed by less than this.
ROUND, TOLERANCE = 20, 0.1
_SWEEPS = 3  # with the parameters held, before the first step and after the last
_DIFFERENCE = 0.01  # for the curvature, in the priors' widths


class Mode(NamedTuple):
    """Where a climb ended."""

    parameters: Parameters
    evaluation: Evaluation
    steps: Array
    change: Array  # of the objective, in the last round

    @property
    def has_converged(self) -> Array:
        return jnp.abs(self.change) <= TOLERANCE


class Laplace(NamedTuple):
    """A normal posterior of the parameters: a draw adds to each its `root @ n`."""

    root: dict[str, Float[Array, "... directions"]]
    coefficients: Effect  # with a further column in the root for each direction
    random_effects: tuple[Effect, ...]


def fit(data: Data, prior: Prior, start: Parameters) -> tuple[Mode, Laplace]:
    """The curvature is that in the parameters of the items, by differences of the gradient.

    For each, a parameter is moved from the mode. The labels' sites follow, and the answers' stay.
    """
    terms = [name for name, columns in data.design.terms.items() if len(columns)]
    names = [*priors.OF_ITEMS, *map(spread_name, terms)]
    widths, unflatten = ravel_pytree({name: prior.width[name] for name in names})
    evaluate = jax.jit(lambda *state: log_evidence(state[0], data, *state[1:]))

    # The climb and the differences share one loop, so that the objective is compiled once.
    def run(mode: Mode, job: tuple[Array, Array]) -> tuple[Mode, tuple[Array, Array]]:
        is_climb, move = job
        moved = {name: mode.parameters[name] + x for name, x in unflatten(move).items()}
        found = _climb(evaluate, prior, mode._replace(parameters=mode.parameters | moved), is_climb)
        slope = ravel_pytree({name: found.evaluation.gradient[name] for name in names})[0]
        means = jnp.concatenate([x.mean for x in _effects(found.evaluation.regression)])
        return lax.cond(is_climb, lambda: found, lambda: mode), (slope * widths, means)

    sites = Sites.flat(len(data.labels.item), len(data.design.columns), data.graph)
    blank = jax.tree.map(jnp.zeros_like, evaluate.eval_shape(start, sites, jnp.bool_(True)))
    moves = _DIFFERENCE * widths[None] * jnp.eye(len(widths) + 2, len(widths), -2, widths.dtype)
    first = Mode(start, blank, jnp.int32(0), blank.value)
    mode, results = lax.scan(run, first, (jnp.arange(len(moves)) == 0, moves))
    hessian, responses = ((x[2:] - x[1:2]) / _DIFFERENCE for x in results)

    # In the priors' widths. Where the evidence is convex, the prior alone counts.
    curvatures, axes = jnp.linalg.eigh(-(hessian + hessian.T) / 2)
    root = axes * lax.rsqrt(1 + jnp.maximum(curvatures, 0))[None]
    further, effects = matmul(responses.T, root), []
    for effect in _effects(mode.evaluation.regression):
        own, further = further[: len(effect.mean)], further[len(effect.mean) :]
        effects.append(effect._replace(root=jnp.hstack([effect.root, own])))
    directions = jax.vmap(unflatten, 1, -1)(widths[:, None] * root)
    return mode, Laplace(directions, effects[0], tuple(effects[1:]))


class _State(NamedTuple):
    flat: Array  # the parameters
    moments: optax.OptState
    evaluation: Evaluation
    steps: Array
    end: Array  # the step at which to stop
    drift: Array  # the parameters' mean over this round so far, less their present value
    last: Array  # the objective's mean over the last round
    total: Array  # of its excess over that, so far in this round
    change: Array


def _climb(evaluate: Callable[..., Evaluation], prior: Prior, start: Mode, is_climb: Array) -> Mode:
    """Adam, with one sweep of the sites for each step. If it is no climb, it only sweeps.

    Adam circles the top and never rests, so the result is its mean over the last round.
    """
    flat, unflatten = ravel_pytree(start.parameters)
    flat_prior = Prior(*(ravel_pytree(part)[0] for part in prior))
    optimiser = optax.adam(_learning_rate, b1=0.8, b2=0.9, eps=0.1)

    def log_prior(flat: Array) -> Array:
        return flat_prior.log_density(ravel_pytree(priors.folded(unflatten(flat)))[0]).sum()

    def step(state: _State) -> _State:
        found = evaluate(unflatten(state.flat), state.evaluation.sites, is_climb)
        value, slope = jax.value_and_grad(log_prior)(state.flat)
        slope = jnp.where(flat_prior.width > 0, slope + ravel_pytree(found.gradient)[0], 0)
        update, moments = optimiser.update(-slope, state.moments)
        total, steps = state.total + found.value + value - state.last, state.steps + 1
        ends_round = steps % ROUND == 0
        change = jnp.where(ends_round & (steps > ROUND), total / ROUND, state.change)
        stops = ends_round & ~((jnp.abs(change) > TOLERANCE) & (steps < MAX_STEPS))
        update = jnp.where(stops, state.drift, jnp.where(state.end - steps < _SWEEPS, 0, update))
        place = (steps % ROUND).astype(flat.dtype)
        return _State(
            state.flat + update,
            moments,
            found,
            steps,
            jnp.where(stops, steps + _SWEEPS, state.end),
            (state.drift - update) * place / (place + 1),
            jnp.where(ends_round, state.last + total / ROUND, state.last),
            jnp.where(ends_round, 0, total),
            change,
        )

    zero, end = jnp.zeros((), flat.dtype), jnp.int32(is_climb) * MAX_STEPS + _SWEEPS
    moments, steps = optimiser.init(flat), jnp.int32(0)
    state = _State(
        flat, moments, start.evaluation, steps, end, 0 * flat, zero, zero, zero + jnp.inf
    )
    state = lax.while_loop(lambda x: x.steps < x.end, step, state)
    return Mode(unflatten(state.flat), state.evaluation, state.steps, state.change)


def _effects(regression: Regression) -> tuple[Effect, ...]:
    return regression.coefficients, *regression.random_effects


def _learning_rate(step: Array) -> Array:
    return jnp.where(step < _SWEEPS, 0, 0.1 / (1 + step.astype(float) / 100))
