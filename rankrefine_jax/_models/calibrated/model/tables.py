"""A study as three flat tables. NaN marks whatever is unknown, and padding is all unknown."""

from typing import NamedTuple

from jax import Array
from jaxtyping import Bool, Float, Int


class Items(NamedTuple):
    prediction: Float[Array, " items"]
    std: Float[Array, " items"]
    scores: Float[Array, "items scores"]
    groups: Int[Array, "items groupings"]  # negative for an item in no group
    features: dict[str, Array]  # named blocks, each `(items, features)`, of numbers or of bits


class Labels(NamedTuple):
    """Any number for an item, which they make a reference. An item's rows are adjacent."""

    item: Int[Array, " labels"]
    first: Int[Array, " labels"]  # the row of the item's first label
    value: Float[Array, " labels"]
    censored: Float[Array, " labels"]  # -1 if the value is at most that, 1 if at least, or else 0
    std: Float[Array, " labels"]  # of its own error: 0 if it is exact, and NaN if that is fitted


class Answers(NamedTuple):
    left: Int[Array, " answers"]
    right: Int[Array, " answers"]
    outcome: Float[Array, " answers"]
    weight: Float[Array, " answers"]
    judge: Int[Array, " answers"]

    @property
    def is_used(self) -> Array:
        return (self.outcome >= 0) & (self.weight > 0) & (self.left != self.right)


class Tables(NamedTuple):
    """Whatever was out of range has become unknown."""

    items: Items
    labels: Labels
    answers: Answers
    is_sound: Bool[Array, " items"]  # the item's own inputs were in range
    is_valid: Bool[Array, ""]  # the labels and the answers were
