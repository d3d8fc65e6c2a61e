"""From the best fit to a calibration: allow for a small sample, and say what deserves a warning."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from rankrefine_jax._models.calibrated.fit.arrangement import Arrangement, Support
from rankrefine_jax._models.calibrated.fit.parameters import (
    RANGE_PER_STD,
    Model,
    freedom_from_opinion,
)
from rankrefine_jax._models.calibrated.judge import Judges
from rankrefine_jax._models.calibrated.model import Calibration
from rankrefine_jax._numerics.status import Status

_FEW_REFERENCES = 15
_FEW_ANSWERS = 30
_DOUBT_PER_SHIFT = 2.5
REVERSED_SKILL = -0.3
_WITNESSES = 7.5  # references that must be perceived beyond a point for the model to hold up to it


def cautious_calibration(model: Model, data: Arrangement, gain_over_chance: Array) -> Calibration:
    """Shrink a judge's skill by its significance, and widen the prior by its estimation error.

    A judge can be useless in two ways: the answers may be noise, or they may follow firm opinions
    that owe nothing to the labels. The answers' gain in log-likelihood over a judge with no skill
    measures the first, and the number of references bounds the second.
    """
    opinion, setting, support = model.opinion, data.setting, data.support
    judges, n_answers = _pooled(model.judges, support.n_answers), support.n_answers.sum()
    skill_kept = jnp.maximum(1 - 3 / jnp.maximum(gain_over_chance, 1e-3), 0)
    opinion_noise = opinion.std**2 / setting.n_references
    opinion_kept = jnp.maximum(1 - 1.5 * opinion_noise, 0)
    is_useless = (gain_over_chance < 5) | (opinion_noise > 1 / 4)
    judges = judges._replace(skill=jnp.where(opinion_kept > 0.05, skill_kept * judges.skill, 0))
    variance = (1 + opinion.std**2) / jnp.maximum(opinion_kept, 0.05) - 1
    opinion = opinion._replace(std=jnp.sqrt(variance), horizon=_horizon(model, support))

    widening = jnp.where(setting.n_predicted > 0, 0.97 + 45 / (setting.n_predicted + 3) ** 2, 1)
    # A pool that has moved away from the references is uncertain by more than it moved.
    regressor = model.for_queries
    moved = jnp.where(setting.n_predicted > 0, regressor.shift, 0)
    regressor = regressor._replace(
        direct_std=jnp.hypot(regressor.direct_std * widening, _DOUBT_PER_SHIFT * moved),
        ranked_std=jnp.hypot(
            regressor.ranked_std * widening, _DOUBT_PER_SHIFT * regressor.intercept
        ),
    )

    has_answers = n_answers > 0
    is_little = (support.n_references < _FEW_REFERENCES) | (n_answers < _FEW_ANSWERS)
    findings = {  # the gravest first
        Status.ONE_SIDED_PAIRS: support.sides_are_confounded,
        Status.LITTLE_DATA: is_little,
        Status.USELESS_JUDGE: has_answers & is_useless,
        Status.REVERSED_JUDGE: ~is_useless & jnp.any(judges.skill < REVERSED_SKILL),
        Status.NO_PAIRS: has_answers & (support.n_pairs == 0),
    }
    codes, applies = jnp.array(list(findings), jnp.int32), jnp.stack(list(findings.values()))
    status = jnp.where(applies.any(), codes[jnp.argmax(applies)], Status.OK.value)
    is_finite = jnp.isfinite(gain_over_chance + sum(map(jnp.sum, jax.tree.leaves(judges))))
    status = jnp.where(is_finite, status, Status.NOT_CONVERGED.value)
    return Calibration(
        status=jnp.where(support.is_valid, status, Status.INVALID_INPUT.value),
        findings=jnp.sum(jnp.where(applies, 1 << codes, 0), dtype=jnp.int32),
        scale=data.scale,
        regressor=regressor,
        judges=judges,
        opinion=opinion,
        repeat_correlation=model.repeat_correlation,
    )


def _pooled(judges: Judges, n_answers: Array) -> Judges:
    """Make a judge with few answers safe.

    Their skill is drawn to the panel's mean, which is low if the panel is split. They are also
    taken to hold opinions of their own, which so few answers could not show.
    """
    if len(judges.skill) == 1:
        return judges
    known, own = n_answers / (n_answers + _FEW_ANSWERS), judges.skill[1:]
    mean = known @ own / (known.sum() + 1e-6)
    return judges._replace(
        skill=jnp.append(mean, mean + known * (own - mean)),
        own_opinion=jnp.maximum(judges.own_opinion, jnp.pad(0.5 * (1 - known) ** 2, (1, 0))),
    )


def _horizon(model: Model, support: Support) -> Array:
    """How far out a judge's opinions are taken at face value.

    A real judge's most extreme opinions are often artefacts, such as the logP of a salt. Too few
    references lie there to show it, and those very queries would be picked. Reading an extreme
    perception as censored costs a sound judge a little, and keeps the intervals honest either way.
    """
    spread = model.opinion.range / RANGE_PER_STD
    error = jnp.sqrt(jnp.maximum(spread**2 - 1, 0)) * jnp.minimum(model.consistency / 0.6, 1)
    witnessed = -ndtri(jnp.minimum(_WITNESSES / support.n_references, 0.125))
    # A judge who shares the regressor's errors reads features, and features have outliers.
    witnessed -= 0.5 * jnp.maximum(model.error_correlation, 0)
    return spread * (witnessed + 0.1 * jnp.expm1(5 * freedom_from_opinion(error)))
