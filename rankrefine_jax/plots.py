"""Four figures, each drawn on the Matplotlib axes `ax` or on new ones, which it returns.

Drawing needs the extra `[plot]`.
"""

from rankrefine_jax._plots.accuracy import judge
from rankrefine_jax._plots.changes import before_after
from rankrefine_jax._plots.curves import query
from rankrefine_jax._plots.intervals import coverage

__all__ = ["before_after", "coverage", "judge", "query"]
