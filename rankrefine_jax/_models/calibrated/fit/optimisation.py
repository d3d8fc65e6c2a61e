"""Maximise the composite likelihood times the prior, by optax."""

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from rankrefine_jax._models.calibrated.fit import evidence
from rankrefine_jax._models.calibrated.fit.arrangement import Arrangement
from rankrefine_jax._models.calibrated.fit.caution import cautious_calibration
from rankrefine_jax._models.calibrated.fit.parameters import log_prior, model_of
from rankrefine_jax._models.calibrated.model import Calibration

_STEPS = 120


@jax.jit
def optimise(data: Arrangement) -> Calibration:
    def loss(vector: Array, skill: Array) -> tuple[Array, Array]:
        model = model_of(vector, data.setting)
        model = model._replace(judges=model.judges._replace(skill=skill * model.judges.skill))
        of_answers = evidence.of_answers(model, data)
        of_references = evidence.of_labels(model, data) + evidence.of_reference_effects(model, data)
        total = of_answers.sum() + of_references.sum()
        return -total - log_prior(vector, data.prior_scales, data.setting), of_answers

    # The gradients shrink by orders of magnitude on the way, so Adam must forget them quickly.
    optimiser = optax.adam(optax.cosine_decay_schedule(0.2, _STEPS), b1=0.7, b2=0.9, eps=1e-3)

    def step(carry: tuple, skill: Array) -> tuple[tuple, Array]:
        vector, state = carry
        gradient, of_answers = jax.grad(loss, has_aux=True)(vector, skill)
        update, state = optimiser.update(gradient, state)
        # A pair of references is counted once for each of the two.
        once = of_answers.sum() - of_answers[: len(data.labelled.value)].sum() / 2
        return (vector + skill * update, state), once

    # One more step moves nothing: it scores the judges with their skill taken away.
    skills = jnp.append(jnp.ones(_STEPS, data.start.dtype), 0.0)
    (vector, _), scores = lax.scan(step, (data.start, optimiser.init(data.start)), skills)
    return cautious_calibration(model_of(vector, data.setting), data, scores[-2] - scores[-1])
