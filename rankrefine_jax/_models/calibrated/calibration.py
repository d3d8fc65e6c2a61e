"""`Calibration`, and what the rest of the package asks of the fitted model inside it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from rankrefine_jax._models.calibrated.model.items import Joint, Noise
from rankrefine_jax._models.calibrated.model.kernel import Kernel
from rankrefine_jax._models.calibrated.model.labels import References
from rankrefine_jax._models.calibrated.model.priors import Parameters
from rankrefine_jax._models.calibrated.model.tables import Items, Labels
from rankrefine_jax._models.calibrated.model.warp import Warp


class Panel(NamedTuple):
    """The judges' ids, ascending and padded. Any other counts as the typical judge."""

    judges: Array
    voices: Array  # those who gave so many of the answers that their own errors show


class Predictive(NamedTuple):
    """Each item under a fit, before its own labels and answers."""

    prior: Joint
    noise: Noise
    is_extrapolated: Bool[Array, " items"]
    # What the items share: loadings on standard normals, and on one for each of their groups.
    signal_loadings: Float[Array, "items rank"]
    perception_loadings: Float[Array, "items rank"]
    group_loadings: Float[Array, "items groupings"]


class QueryModel(Protocol):
    """A pytree that gives the posterior of one query against references."""

    def queries(self, panel: Panel, answers: int) -> Callable[[Any], Any]:
        """What makes a `Query` of its `Comparisons`, for a batch with so many answers in all."""

    def in_units(self, origins: np.ndarray, units: np.ndarray) -> Any:
        """For `origin + unit * x` in place of each label, and then of each score."""


class StudyModel(QueryModel, Protocol):
    """One that also solves a whole study."""

    @property
    def parameters(self) -> Parameters: ...

    @property
    def warp(self) -> Warp: ...

    @property
    def reference_line(self) -> Float[Array, "3"]:
        """The intercept, slope and variance of a perception, given only the warped label."""

    @property
    def widths(self) -> dict[str, int]:
        """The number of `scores` and of `groups`."""

    @property
    def kernels(self) -> dict[str, Kernel]:
        """One for each block of features."""

    @property
    def quantiles(self) -> Float[Array, "columns levels"]:
        """Of the prediction and of each score, among the fit's items."""

    def predict(self, items: Items, is_query: Array, members: Array) -> Predictive: ...

    def references(self, labels: Labels, predictive: Predictive) -> References: ...


class Calibration(NamedTuple):
    """What a fit learned of the labels, the regressor, the scores and the judges: a pytree.

    Pass it whole to `infer` or `posterior`. Only `status` is meant to be read; the other fields
    are the model's parameters, and may change from one release to the next.

    Attributes:
        status: the gravest `Status` that applies to the fit.
    """

    status: Array
    findings: Array  # bit `code` is set for every warning that applies
    panel: Panel
    model: Any  # a `StudyModel`, or from an old file a `QueryModel`


def check_calibration(calibration: object) -> None:
    if not isinstance(calibration, Calibration):
        raise TypeError(f"calibration must come from calibrate, not be a {type(calibration)}.")
    if calibration.status.ndim:
        raise ValueError("calibration holds a batch of fits; use jax.vmap over them.")


def in_dtype(tree: Any, dtype: np.dtype) -> Any:
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, tree
    )
