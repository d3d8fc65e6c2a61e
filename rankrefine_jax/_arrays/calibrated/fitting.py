"""Fit the calibrated model by optax."""

import functools

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from rankrefine_jax._arrays.calibrated import evidence
from rankrefine_jax._arrays.calibrated.caution import Support, cautious_calibration
from rankrefine_jax._arrays.calibrated.model import Calibration
from rankrefine_jax._arrays.calibrated.parameters import (
    Parameters,
    Setting,
    consistency_of,
    log_prior,
    model_of,
    zero_parameters,
)
from rankrefine_jax._arrays.calibrated.sample import (
    Answers,
    Observations,
    answers_of,
    items_of,
    labelled_of,
)
from rankrefine_jax._arrays.calibrated.scale import Ranks, fit_scale
from rankrefine_jax._arrays.calibrated.sides import examine_sides
from rankrefine_jax._arrays.calibrated.start import first_regressor, label_spread

_STEPS = 160


@functools.partial(jax.jit, static_argnames="n_judges")
def fit(seen: Observations, n_judges: int) -> Calibration:
    """Maximise the composite likelihood times the prior, then allow for what is still unknown."""
    n_references, n_items = len(seen.ref_values), len(seen.prediction)
    ranks, spread = Ranks.of(seen.ref_values), label_spread(seen)
    scale = fit_scale(ranks, spread)
    labelled = labelled_of(seen, ranks, scale, spread)
    regressor = first_regressor(seen, spread)
    items = items_of(seen, regressor)
    answers = answers_of(seen, labelled.position)
    arranged = (evidence.Tally if n_judges == 1 else evidence.Panel).of(answers, n_items)
    sides = examine_sides(seen, n_judges)
    n_entries = 1 if n_judges == 1 else n_judges + 1
    setting = Setting(regressor, ranks.count, labelled.weight.sum(), sides.matter[:n_entries])
    rivalry = _rivalry(answers, n_references, n_items)

    start = zero_parameters(n_entries, spread)
    start = start._replace(habits=start.habits._replace(skill=_first_skill(answers, n_entries)))
    flat, unflatten = ravel_pytree(start)

    def loss(flat: Array) -> tuple[Array, tuple[Array, Array]]:
        free = unflatten(flat)
        model = model_of(free, setting)
        of_answers = evidence.answers_evidence(model, arranged, items, labelled, scale)
        total = of_answers.sum() + evidence.labels_evidence(model, items, labelled).sum()
        total += _consistency_evidence(free, *rivalry)
        return -total - log_prior(free, setting), (flat, of_answers)

    # The gradients shrink by orders of magnitude on the way, so Adam must forget them quickly.
    optimiser = optax.adam(optax.cosine_decay_schedule(0.15, _STEPS), b1=0.8, b2=0.9, eps=1e-3)

    def step(carry: tuple, _: None) -> tuple[tuple, None]:
        flat, state, _ = carry
        gradient, (_, of_answers) = jax.grad(loss, has_aux=True)(flat)
        update, state = optimiser.update(gradient, state)
        return (flat + update, state, of_answers), None

    carry = (flat, optimiser.init(flat), jnp.zeros_like(seen.prediction))
    (flat, _, of_answers), _ = lax.scan(step, carry, length=_STEPS)
    model = model_of(unflatten(flat), setting)

    is_pair = answers.item < n_references
    once = jnp.where(jnp.arange(n_items) < n_references, 0.5, 1).astype(spread.dtype)
    by_chance = evidence.chance_evidence(model.judges, answers)
    if isinstance(arranged, evidence.Panel):
        by_chance *= evidence.discount(arranged.repeats, model.repeat_correlation)
    support = Support(
        n_references=ranks.count,
        n_predicted=setting.n_predicted,
        n_pairs=jnp.sum(jnp.where(is_pair, answers.weight, 0)) / 2,
        n_answers=seen.weights.sum(),
        gain_over_chance=jnp.sum(once * of_answers) - jnp.sum(once[answers.item] * by_chance),
        sides_are_confounded=sides.are_confounded,
    )
    return cautious_calibration(model, scale, support)


def _first_skill(answers: Answers, n_entries: int) -> Array:
    """Start each judge in the direction of their answers: a lower reference is easier to beat."""
    total = jnp.maximum(answers.weight.sum(), 1)
    centred = answers.position - jnp.sum(answers.weight * answers.position) / total
    trend = -answers.weight * centred * (2 * answers.outcome - 1)
    each = jnp.zeros(n_entries, trend.dtype).at[answers.judge + 1].add(trend, mode="drop")
    sizes = jnp.zeros(n_entries, trend.dtype).at[answers.judge + 1].add(answers.weight, mode="drop")
    typical = jnp.where(trend.sum() < 0, -1.5, 1.5).astype(trend.dtype)
    is_contrary = each * jnp.sign(typical) < -2 * jnp.sqrt(sizes)
    return jnp.where(is_contrary, -2 * typical, 0).at[0].set(typical)


def _rivalry(answers, n_references, n_items):
    return ()


def _consistency_evidence(free: Parameters) -> Array:
    return 0 * consistency_of(free)
