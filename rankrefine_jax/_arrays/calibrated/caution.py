"""From the best fit to a calibration: allow for a small sample, and say what deserves a warning."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from rankrefine_jax._arrays.calibrated.model import Calibration
from rankrefine_jax._arrays.calibrated.parameters import Model
from rankrefine_jax._arrays.calibrated.scale import Scale
from rankrefine_jax._arrays.status import Status

FEW_REFERENCES = 15
FEW_ANSWERS = 30


class Support(NamedTuple):
    """How much the fit had to go on."""

    n_references: Array
    n_predicted: Array
    n_pairs: Array
    n_answers: Array
    gain_over_chance: Array  # in log-likelihood, over judges with no skill
    sides_are_confounded: Array


def cautious_calibration(model: Model, scale: Scale, support: Support) -> Calibration:
    """Shrink a judge's skill by its significance, and widen the prior by its estimation error.

    A judge can be useless in two ways: the answers may be noise, or they may follow firm opinions
    that owe nothing to the labels. The answers measure the first, and the references the second.
    """
    judges, opinion = model.judges, model.opinion
    skill_kept = jnp.maximum(1 - 3 / jnp.maximum(support.gain_over_chance, 1e-3), 0)
    opinion_noise = opinion.std**2 / support.n_references
    opinion_kept = jnp.maximum(1 - 1.5 * opinion_noise, 0)
    is_useless = (support.gain_over_chance < 5) | (opinion_noise > 1 / 4)
    judges = judges._replace(skill=jnp.where(opinion_kept > 0.05, skill_kept * judges.skill, 0))
    variance = (1 + opinion.std**2) / jnp.maximum(opinion_kept, 0.05) - 1
    opinion = opinion._replace(std=jnp.sqrt(variance))

    widening = jnp.where(support.n_predicted > 0, 1 + 1.5 / (support.n_predicted + 1), 1)
    regressor = model.for_queries._replace(
        direct_std=model.for_queries.direct_std * widening,
        ranked_std=model.for_queries.ranked_std * widening,
    )

    has_answers = support.n_answers > 0
    findings = {  # the gravest first
        Status.ONE_SIDED_PAIRS: support.sides_are_confounded,
        Status.LITTLE_DATA: (support.n_references < FEW_REFERENCES)
        | (support.n_answers < FEW_ANSWERS),
        Status.USELESS_JUDGE: has_answers & is_useless,
        Status.REVERSED_JUDGE: ~is_useless & jnp.any(judges.skill < -0.2),
        Status.NO_PAIRS: has_answers & (support.n_pairs == 0),
    }
    codes, applies = jnp.array(list(findings), jnp.int32), jnp.stack(list(findings.values()))
    return Calibration(
        status=jnp.where(applies.any(), codes[jnp.argmax(applies)], 0),
        findings=jnp.sum(jnp.where(applies, 1 << codes, 0), dtype=jnp.int32),
        scale=scale,
        regressor=regressor,
        judges=judges,
        opinion=opinion,
        repeat_correlation=model.repeat_correlation,
    )
