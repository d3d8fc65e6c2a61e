"""`suggest_table`: the pairs that are worth asking next."""

from numbers import Integral

import numpy as np

from rankrefine_jax._data.frames import Frame, from_frames, pair_frame
from rankrefine_jax._data.ids import Items
from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import InputError, option
from rankrefine_jax._workflows.calibrated.choosing import Asked, choose_pairs
from rankrefine_jax._workflows.calibrated.method import with_std
from rankrefine_jax._workflows.options import Options


def suggest_table(
    predictions: Frame,
    references: Frame,
    comparisons: Frame | None,
    *,
    per_query: int = 1,
    budget: int | None = None,
    top: int | None = None,
    lower_is_better: bool = False,
    calibration: object = None,
    std: float | None = None,
    seed: int = 0,
) -> Frame:
    """List the pairs to put to the judge next, the most useful first.

    Pairs of references come first, until 150 are answered. Then each query meets the references
    whose answers would tell most about it; see `information_gain`. Several small rounds learn more
    than one large one. A pair that `comparisons` holds, answered or not, is never listed again, and
    a query that more answers would not help gets none.

    Args:
        predictions: the queries, as for `refine_table`.
        references: the items of known value.
        comparisons: all that has been asked so far, or None.
        per_query: how many comparisons each query gets. With a `budget`, a number above 1 is the
            most that a query may get.
        budget: the most pairs to list, shared out where they lower the error most. Reference
            pairs take at most half of it.
        top: spend on the queries whose place among the best `top` is in doubt.
        lower_is_better: with `top`, the best are the smallest.
        calibration: as for `refine_table`. No reference pairs are then listed.
        std: as for `refine_table`.
        seed: picks the reference pairs, and the side on which each item stands.

    Returns:
        A frame of the same kind as `predictions`, with the ids in columns `left` and `right`.
    """
    options = Options(top=top, lower_is_better=lower_is_better, calibration=calibration, std=std)
    inputs = from_frames(predictions, references, comparisons)
    left, right = suggest(inputs, options, per_query=per_query, budget=budget, seed=seed)
    return pair_frame(predictions, references, inputs, left, right)


def suggest(
    inputs: Inputs, options: Options, *, per_query: int, budget: int | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The left and the right items, numbered as in `inputs`."""
    for name, number in {"per_query": per_query, "budget": budget or 0, "seed": seed}.items():
        if not isinstance(number, Integral) or number < 0:
            raise InputError(f"{option(name)} must be a whole number from 0, not {number!r}.")
    study = with_std(inputs.study, options.std)
    items = Items(inputs.ids, study.n_queries)
    left, right = (
        np.concatenate(
            [np.zeros(0, np.int32)]
            + [items.require(table, side) for table in inputs.comparisons if table.height]
        )
        for side in ("left", "right")
    )
    asked = Asked(np.minimum(left, right), np.maximum(left, right))
    return choose_pairs(study, asked, options, per_query, budget, seed)
