"""One query and the references that it met, which is all that `posterior` knows of a study."""

from typing import NamedTuple

from jax import Array

NO_JUDGES = -(2**31)  # in place of every judge, where the caller names none


class Met(NamedTuple):
    """Safe to compute with, whatever the inputs were. The last five have shape `(k,)`."""

    prediction: Array
    std: Array  # NaN if there is none
    ref_values: Array
    outcomes: Array
    weights: Array  # 0 for padding
    judges: Array  # negative for the typical judge
    sides: Array  # the query's: 1 left, -1 right, 0 unknown


class Marginal(NamedTuple):
    """The query's posterior, and which way each of its comparisons points."""

    nodes: Array
    cdf: Array
    said: Array  # above 0 where the query is found greater, allowing for a reversed judge
    is_highest: Array  # whether the reference is among the outermost
    is_lowest: Array
