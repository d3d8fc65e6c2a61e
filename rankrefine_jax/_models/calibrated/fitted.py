"""The fitted model, and what it predicts of an item."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rankrefine_jax._models.calibrated.calibration import Panel, Predictive
from rankrefine_jax._models.calibrated.inference import propagation
from rankrefine_jax._models.calibrated.inference.fitting import Laplace, Mode
from rankrefine_jax._models.calibrated.inference.objective import Data
from rankrefine_jax._models.calibrated.inference.propagation import FactorGraph, Sites
from rankrefine_jax._models.calibrated.inference.regression import Effect
from rankrefine_jax._models.calibrated.model.covariates import Standards
from rankrefine_jax._models.calibrated.model.items import (
    Residual,
    residual_of,
    unfitted_variances,
)
from rankrefine_jax._models.calibrated.model.kernel import Kernel
from rankrefine_jax._models.calibrated.model.labels import References, references_of
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._models.calibrated.model.tables import Items, Labels
from rankrefine_jax._models.calibrated.model.terms import Design, design_of
from rankrefine_jax._models.calibrated.model.warp import Scale, Warp
from rankrefine_jax._models.calibrated.query import Comparisons, Query, query_maker
from rankrefine_jax._numerics.normal import Normal, matmul

_EXTRAPOLATED = 0.2  # the share of an item's error variance from which its status says so


class Model(NamedTuple):
    """A `StudyModel`. The last columns of every root stand for the parameters' uncertainty."""

    scale: Scale
    standards: Standards
    parameters: Parameters
    parameter_root: Parameters
    terms: dict[str, Effect]
    random_effects: tuple[Effect, ...]
    reference_line: Array

    @classmethod
    def of(cls, data: Data, mode: Mode, laplace: Laplace) -> "Model":
        terms = {
            name: Effect(*(x[places] for x in laplace.coefficients))
            for name, places in data.design.terms.items()
        }
        line = _reference_line(data, mode.evaluation.factors, mode.evaluation.sites)
        p = mode.parameters
        return cls(data.scale, data.standards, p, laplace.root, terms, laplace.random_effects, line)

    @property
    def warp(self) -> Warp:
        return Warp.of(self.scale, self.parameters)

    @property
    def widths(self) -> dict[str, int]:
        return {"scores": len(self.standards.centre) - 1, "groups": len(self.standards.levels)}

    @property
    def kernels(self) -> dict[str, Kernel]:
        return {} if self.standards.basis is None else self.standards.basis.kernels

    @property
    def quantiles(self) -> Array:
        return self.standards.quantiles

    def design(self, items: Items, is_query: Array, members: Array) -> Design:
        return design_of(self.terms, items, self.standards, is_query, members)

    def predict(self, items: Items, is_query: Array, members: Array) -> Predictive:
        design, p = self.design(items, is_query, members), self.parameters
        residual = residual_of(design, self.standards, self.warp, p)
        coefficients = jax.tree.map(
            lambda *parts: jnp.concatenate(parts), *(x for _, x in sorted(self.terms.items()))
        )
        # The first column holds the means, and the others the loadings.
        table = jnp.column_stack([coefficients.mean, coefficients.root])
        in_value, apart = (matmul(design.at(p).columns, x) for x in design.by_column(table))
        signal, perception = in_value, residual.rho * in_value + apart
        fitted_var = jnp.zeros_like(design.levels, table.dtype)
        for g, effect in enumerate(self.random_effects):
            rows = jnp.column_stack([effect.var, effect.mean, effect.root])
            rows = jnp.pad(rows, ((0, 1), (0, 0)))[design.levels[:, g]]
            signal, fitted_var = signal + rows[:, 1:], fitted_var.at[:, g].set(rows[:, 0])

        moved, perceived, log_widened = self._sensitivities(
            design, residual, in_value[:, 0], signal[:, 0]
        )
        if design.fellows is not None:
            root = self.parameter_root["between_groups"][None]
            more, more_apart = (matmul(design.fellows, x[:, :1]) for x in design.by_column(table))
            moved += more * root
            perceived += (residual.rho * more + more_apart) * root
        of_signal, of_perception = (
            x[:, 1:].at[:, -by.shape[1] :].add(by)
            for x, by in ((signal, moved), (perception, perceived))
        )
        # An error whose log scale is unsure is Student-t. This normal has nearly its 90% interval.
        factor = jnp.exp(4 * jnp.sum(log_widened**2, axis=1))
        # The answers cannot measure that excess, unless the judges see all of the error.
        excess = (factor - 1) * (residual.noise.var + (1 - residual.rho**2) * residual.in_signal**2)
        prior = residual.joint(
            Normal(signal[:, 0], jnp.sum(of_signal**2, axis=1) + fitted_var.sum(axis=1)),
            Normal(perception[:, 0], jnp.sum(of_perception**2, axis=1)),
            jnp.sum(of_signal * of_perception, axis=1),
        )
        group_var = fitted_var + factor[:, None] * unfitted_variances(design, self.standards, p)
        return Predictive(
            prior,
            residual.noise._replace(var=residual.noise.var + excess),
            residual.untested_share > _EXTRAPOLATED,
            of_signal,
            of_perception,
            jnp.sqrt(group_var),
        )

    def references(self, labels: Labels, predictive: Predictive) -> References:
        return references_of(labels, self.warp, self.parameters["log_label_noise"])

    def queries(self, panel: Panel, answers: int) -> Callable[[Comparisons], Query]:
        return query_maker(self, panel, answers)

    def in_units(self, origins: np.ndarray, units: np.ndarray) -> "Model":
        old = self.standards
        standards = old._replace(
            quantiles=origins[:, None] + units[:, None] * old.quantiles,
            centre=origins + units * old.centre,
            per_spread=old.per_spread / units,
            tested=origins[None] + units[None] * old.tested,
            typical_std=units[0] * old.typical_std,
        )
        return self._replace(scale=self.scale.in_units(origins[0], units[0]), standards=standards)

    def _sensitivities(
        self, design: Design, residual: Residual, in_value: Array, signal: Array
    ) -> tuple[Array, Array, Array]:
        """How each direction of the parameters moves an item's two means and its error's log scale.

        The coefficients are held still. As the warp moves too, the value is read at a fixed label.
        Between a fail and a pass, that is the boundary: nothing else of the warp matters to them.
        """
        scale, label = self.scale, self.warp.inverse(residual.offset + signal)
        has_two_grades = scale.high - scale.low < 1.5 * scale.resolution
        label = jnp.where(has_two_grades, scale.low + scale.resolution / 2, label)

        def summaries(varied: Parameters) -> tuple[Array, Array, Array]:
            p = self.parameters | varied
            warp = Warp.of(self.scale, p)
            own = residual_of(design, self.standards, warp, p)
            log_slope = jnp.where(has_two_grades, 0, warp.log_slope(label))
            log_scale = jnp.log(own.in_signal**2 + own.noise.var) / 2 - log_slope
            return own.offset - warp(label), own.rho * (own.offset + in_value), log_scale

        at = {name: self.parameters[name] for name in self.parameter_root}
        along = jax.vmap(lambda direction: jax.jvp(summaries, (at,), (direction,))[1], -1, -1)
        return along(self.parameter_root)


def _reference_line(data: Data, factors: FactorGraph, sites: Sites) -> Array:
    """For `posterior`, which is told a reference's value and nothing else of it.

    It is the regression of the perception on the warped label, among the fit's references.
    """
    p, rows = factors.parameters, factors.references.item
    trust = factors.references.trust(*propagation.label_cavities(factors, sites.items))
    shares = jnp.where(trust > 0.01, trust, 0) / jnp.maximum(trust.sum(), 1e-6)
    latent = Warp.of(data.scale, p)(jnp.where(trust > 0.01, data.labels.value, data.scale.middle))
    perception, rho = (
        propagation.perception_cavities(factors, sites.labels),
        jnp.tanh(p["correlation"]),
    )
    excess = perception.mean[rows] - rho * latent
    level, centre = jnp.sum(shares * excess), jnp.sum(shares * latent)
    excess, latent = excess - level, latent - centre
    tilt = jnp.sum(shares * excess * latent) / (jnp.sum(shares * latent**2) + 0.01)
    var = jnp.sum(shares * ((excess - tilt * latent) ** 2 + perception.var[rows]))
    return jnp.stack([level - tilt * centre, rho + tilt, var])
