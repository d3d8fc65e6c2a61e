"""The model that calibration files of version 2 hold. It is frozen.

Its warp, its judges and its solver are today's. What it predicts of an item is its own: the
columns below have one coefficient each, and its parameters have no uncertainty.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr

from rankrefine_jax._models.calibrated.calibration import Panel, Predictive
from rankrefine_jax._models.calibrated.model.covariates import (
    group_means,
    place_in,
    relative_log_std,
)
from rankrefine_jax._models.calibrated.model.items import Residual, private_variance
from rankrefine_jax._models.calibrated.model.labels import References, references_of
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._models.calibrated.model.tables import Items, Labels
from rankrefine_jax._models.calibrated.model.warp import Scale, Warp
from rankrefine_jax._models.calibrated.query import Comparisons, Query, query_maker
from rankrefine_jax._numerics.normal import Normal, matmul

_UNIQUENESS = 0.3


class SecondModel(NamedTuple):
    """The tables' entries have their names in the file, but for the parameters that live on."""

    scale: Scale
    standards: dict[str, Array]
    parameters: Parameters
    effects: dict[str, Array]
    reference_line: Array

    @property
    def warp(self) -> Warp:
        return Warp.of(self.scale, self.parameters)

    @property
    def widths(self) -> dict[str, int]:
        return {
            "scores": len(self.standards["centre"]) - 1,
            "groups": len(self.parameters["groups"]),
        }

    @property
    def kernels(self) -> dict[str, Any]:
        return {}

    @property
    def quantiles(self) -> Array:
        return self.standards["quantiles"]

    def predict(self, items: Items, is_query: Array, members: Array) -> Predictive:
        p, warp, effects = self.parameters, self.warp, SimpleNamespace(**self.effects)
        s, has_prediction = SimpleNamespace(**self.standards), jnp.isfinite(items.prediction)
        offset = warp(jnp.where(has_prediction, items.prediction, self.scale.middle))
        usual, reach = warp(s.quantiles[0, 1:-1]), warp(s.measured)
        tested, typical = jnp.clip(offset, *reach), jnp.clip(usual, *reach)
        standing = jnp.where(has_prediction, tested - typical.mean(), 0)
        standing /= jnp.sqrt(typical.var() + 0.01)

        blocks, echo, gaps = _columns(items, s, members)
        blocks["prediction"] = jnp.column_stack([blocks["prediction"], standing])
        for name in gaps:
            blocks[name] = jnp.exp(p["log_reach"]) * jnp.tanh(
                blocks[name] / jnp.exp(p["log_reach"])
            )
        shift = jnp.where(is_query, jnp.exp(-2 * (offset - tested) ** 2) / (1 + usual.var()), 0)
        blocks |= {"shift": shift[:, None], "drift": shift[:, None] * s.drift}
        spreads = {name: jnp.exp(p[name]) / max(x.shape[1], 1) ** 0.5 for name, x in blocks.items()}
        shared = jnp.hstack([spreads[name] * block for name, block in sorted(blocks.items())])
        untested = jnp.where(s.per_spread[0] > 0, offset - tested, 0)
        echo = jnp.exp(p["echo"]) * jnp.column_stack([echo, standing, untested])
        echo = jnp.column_stack([echo, jnp.full_like(offset, 0.5)])

        group_spreads, count = jnp.exp(p["groups"]), items.groups.shape[1]
        first = jnp.pad(items.groups, ((0, 0), (0, 1)), constant_values=-1)[:, 0]
        slot, is_minor = (
            place_in(s.groups, first),
            items.groups[:, 1:, None] == s.minor_groups[None],
        )
        is_listed = jnp.column_stack([slot < len(s.groups), is_minor.any(axis=2)])[:, :count]
        minor = jnp.where(is_minor, group_spreads[None, 1:, None], 0).reshape(len(offset), -1)
        listed, unlisted = (jnp.where(x, group_spreads[None], 0) for x in (is_listed, ~is_listed))
        group = listed[:, :1].sum(axis=1)

        log_std = relative_log_std(items.std, s.typical_std)
        error = jnp.exp(2 * p["std_power"] * log_std) + jnp.where(has_prediction, 0, usual.var())
        error += sum(
            x * (spreads[name] * jnp.exp(p["log_gap_noise"])) ** 2 for name, x in gaps.items()
        )
        private = private_variance(log_std, p)
        residual = Residual.of(offset, error, private, jnp.sum(unlisted**2, axis=1), p)
        signal = jnp.hstack([shared, minor, jnp.zeros_like(echo)])
        perception = jnp.hstack([residual.rho * shared, jnp.zeros_like(minor), echo])
        of_signal = matmul(signal - group[:, None] * effects.group_slopes[slot], effects.root)
        of_perception = matmul(perception, effects.root)
        of_group = group * jnp.sqrt(effects.group_var[slot])
        prior = residual.joint(
            Normal(
                matmul(signal, effects.mean) + group * effects.group_mean[slot],
                jnp.sum(of_signal**2, axis=1) + of_group**2,
            ),
            Normal(matmul(perception, effects.mean), jnp.sum(of_perception**2, axis=1)),
            jnp.sum(of_signal * of_perception, axis=1),
        )
        of_groups, never = unlisted.at[:, :1].add(of_group[:, None]), jnp.zeros_like(is_query)
        return Predictive(prior, residual.noise, never, of_signal, of_perception, of_groups)

    def references(self, labels: Labels, predictive: Predictive) -> References:
        """This model decides on a blunder before it hears any answer."""
        scale, value = self.scale, jnp.nan_to_num(labels.value)
        found = references_of(labels, self.warp, jnp.zeros_like(scale.unit))
        width = 3 * (scale.knots[-3] - scale.knots[2] + scale.unit)
        is_limit = (labels.censored != 0) | (value <= scale.low) | (value >= scale.high)
        span = jnp.where(is_limit, width, jnp.where(scale.resolution > 0, scale.resolution, 1))
        log_blunder = jnp.log(1e-3 * span / (np.pi * width))
        log_blunder -= 2 * jnp.log(jnp.hypot(1, (value - scale.middle) / width))
        signal = Normal(*(x[labels.item] for x in predictive.prior.signal))
        is_sound = found.log_trusted(signal, predictive.noise.of_rows(labels.item)) > log_blunder
        return found._replace(log_blunder=jnp.where(is_sound, -1e30, 1e30).astype(value.dtype))

    def queries(self, panel: Panel, answers: int) -> Callable[[Comparisons], Query]:
        return query_maker(self, panel, answers)

    def in_units(self, origins: np.ndarray, units: np.ndarray) -> "SecondModel":
        old = self.standards
        standards = old | {
            "quantiles": origins[:, None] + units[:, None] * old["quantiles"],
            "centre": origins + units * old["centre"],
            "per_spread": old["per_spread"] / units,
            "typical_std": units[0] * old["typical_std"],
            "measured": origins[0] + units[0] * old["measured"],
        }
        return self._replace(scale=self.scale.in_units(origins[0], units[0]), standards=standards)


def _columns(
    items: Items, s: Any, members: Array
) -> tuple[dict[str, Array], Array, dict[str, Array]]:
    """The value's blocks, the perception's own columns, and the variance that gaps leave."""
    given = jnp.column_stack([items.prediction, items.scores])
    is_given, dtype = jnp.isfinite(given), given.dtype
    given = jnp.where(is_given, given, s.centre[None])
    given = given.at[:, 0].set(jnp.clip(given[:, 0], *s.measured))
    ranked = jax.vmap(jnp.interp, (1, 0, 0), 1)(given, s.quantiles, s.normal_scores)
    plain = jnp.clip((given - s.centre[None]) * s.per_spread[None], -4, 4)
    straight, skew = (jnp.where(is_given, x, 0) for x in ((plain + ranked) / 2, plain - ranked))

    loadings = jnp.where(is_given, s.loadings[None], 0)
    unsure = _UNIQUENESS / (jnp.sum(loadings**2, 1, keepdims=True) + _UNIQUENESS)
    consensus = jnp.sum(loadings * straight, 1, keepdims=True) * unsure / _UNIQUENESS
    straight = jnp.where(is_given, straight, consensus * s.loadings[None])
    consensus = consensus[:, : int(items.scores.shape[1] > 1)]
    echo, leading = (
        jnp.hstack([straight, consensus]),
        consensus if consensus.size else straight[:, 1:],
    )
    level = jnp.pi * ndtr(ranked[:, :1]) * jnp.arange(1, 7, dtype=dtype)[None]
    waves = jnp.where(is_given[:, :1] & (s.per_spread[0] > 0), jnp.cos(level), 0) / 2
    bowl = jnp.where(leading != 0, 3 * (jnp.sqrt(leading**2 + 1) - 1.3545), 0)
    means = [group_means(echo, is_given.any(axis=1), group) for group in members.T]
    blocks = {
        "intercept": jnp.column_stack([is_given[:, 0], ~is_given[:, 0]]).astype(dtype),
        "prediction": straight[:, :1],
        "scores": straight[:, 1:],
        "consensus": consensus,
        "curves": jnp.hstack([skew[:, 1:], bowl]),
        "group_means": jnp.hstack([echo[:, :0], *means]),
    }
    is_missing = (~is_given & (s.per_spread[None] > 0))[:, 1:]
    lost = jnp.maximum(1 - s.loadings[None, 1:] ** 2 * (1 - unsure), 0.1)
    at_best = _UNIQUENESS / (jnp.sum(s.loadings**2) + _UNIQUENESS)
    gaps = {
        "scores": jnp.sum(jnp.where(is_missing, lost, 0), axis=1),
        "consensus": jnp.where(is_missing.any(axis=1), unsure[:, 0] - at_best, 0),
    }
    return blocks, jnp.hstack([echo, waves]), gaps
