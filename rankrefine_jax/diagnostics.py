"""The paper's failure mode as numbers: where the ranking pulls a query, and how hard.

The arguments are those of `refine`, and `y`, the point to look at, broadcasts to the batch. Each
field of a result has the shape of the batch, and is NaN for a query whose input is invalid.
"""

from rankrefine_jax._models.paper.diagnostics import (
    Counts,
    Information,
    NewtonStep,
    RankTarget,
    counts,
    information,
    newton_step,
    rank_target,
)

__all__ = [
    "Counts",
    "Information",
    "NewtonStep",
    "RankTarget",
    "counts",
    "information",
    "newton_step",
    "rank_target",
]
