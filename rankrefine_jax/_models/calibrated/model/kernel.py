"""A kernel on the items' features, and the low-rank basis in which it becomes a term.

The kernel's formulas work on NumPy's arrays too, since the basis is chosen outside JAX.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

_REACH = 5.0  # in robust standard deviations: the most by which one feature counts as unusual
_ITEMS_AT_ONCE = 4096


class Kernel(NamedTuple):
    """On one block: Tanimoto's kernel for bits, and for numbers a linear and a Gaussian one."""

    landmarks: Float[Array, "landmarks features"]  # as they were given
    centre: Float[Array, " features"]
    per_spread: Float[Array, " features"]  # 0 for a feature that is constant or empty
    mean: Float[Array, " features"]  # of the compressed features
    variance: Float[Array, " features"]
    weights: Float[Array, " parts"]

    def compressed(self, features: Any) -> Any:
        """Nearly straight for two standard deviations, and logarithmic beyond. A gap gives 0."""
        xp = features.__array_namespace__()
        given = xp.where(xp.isnan(features), self.centre[None], features)
        standard = (given - self.centre[None]) * self.per_spread[None]
        compressed = xp.clip(2 * xp.arcsinh(standard / 2), -_REACH, _REACH)
        return xp.where(xp.isnan(features), 0, compressed - self.mean[None])

    def points(self, features: Any) -> tuple[Any, Any]:
        """Coordinates, and their expected squared length, which for numbers is 1 on average."""
        xp = features.__array_namespace__()
        if features.dtype == bool:
            bits = features.astype(self.weights.dtype)
            return bits, bits.sum(axis=1)
        total, x = xp.maximum(self.variance.sum(), 1e-6), self.compressed(features)
        squares = x**2 + xp.where(xp.isnan(features), self.variance[None], 0)
        return x / xp.sqrt(total), squares.sum(axis=1) / total

    def parts(self, features: Any) -> list[tuple[Any, Any]]:
        """Each part's values between the items and the landmarks, and of each item with itself."""
        xp = features.__array_namespace__()
        (x, own), (landmarks, theirs) = self.points(features), self.points(self.landmarks)
        products, squares = x @ landmarks.T, own[:, None] + theirs[None]
        if features.dtype == bool:
            return [(products / xp.maximum(squares - products, 1), xp.ones_like(own))]
        return [(products, own), (xp.exp(products - squares / 2), xp.ones_like(own))]


def summed(kernels: dict[str, Kernel], features: dict[str, Any]) -> tuple[Any, Any]:
    """The whole kernel, in the form of `Kernel.parts`."""
    across = own = 0
    for name, kernel in kernels.items():
        for weight, part in zip(kernel.weights, kernel.parts(features[name]), strict=True):
            across, own = across + weight * part[0], own + weight * part[1]
    return across, own


def similarities(kernels: dict[str, Kernel], name: str, features: Any) -> Any:
    """Among these items in one block: 1 for twins, and 0 for a pair as far apart as the usual."""
    parts = {block: (kernel.weights > 0).sum() for block, kernel in kernels.items()}
    across, own = summed({name: kernels[name]._replace(landmarks=features)}, {name: features})
    apart = (own[:, None] + own[None]) / 2 - across
    return (parts[name] > 0) * (1 - apart * sum(parts.values()) / max(parts[name], 1))


def is_described(features: dict[str, Any]) -> Any:
    """Whether each item has any feature."""
    return sum((x if x.dtype == bool else x == x).any(axis=1) for x in features.values()) > 0


class Basis(NamedTuple):
    """Nyström's approximation. The products of two items' columns are nearly their kernel."""

    kernels: dict[str, Kernel]
    projection: Float[Array, "landmarks rank"]
    mean: Float[Array, " rank"]

    def columns(
        self, features: dict[str, Array], items: int
    ) -> tuple[Float[Array, "items rank"], Float[Array, " items"]]:
        """The columns, and the variance outside them. An item with no features has only that."""
        if not features:
            none = jnp.zeros((items, len(self.mean)), self.mean.dtype)
            return none, jnp.ones(items, none.dtype)

        def one(item: dict[str, Array]) -> tuple[Array, Array]:
            across, own = summed(self.kernels, {name: x[None] for name, x in item.items()})
            columns = across[0] @ self.projection
            return columns - self.mean, jnp.maximum(own[0] - jnp.sum(columns**2), 0)

        with jax.default_matmul_precision("highest"):
            columns, outside = lax.map(one, features, batch_size=_ITEMS_AT_ONCE)
        has_any = is_described(features)
        return jnp.where(has_any[:, None], columns, 0), jnp.where(has_any, outside, 1)

    def in_units(self, origins: Any, units: Any) -> "Basis":
        """For `origin + unit * x` in place of each number in the block `features`."""
        old = self.kernels["features"]
        kernel = old._replace(
            landmarks=origins[None] + units[None] * old.landmarks,
            centre=origins + units * old.centre,
            per_spread=old.per_spread / units,
        )
        return self._replace(kernels=self.kernels | {"features": kernel})
