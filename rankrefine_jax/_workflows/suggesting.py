"""`suggest_table`: the pairs that are worth asking next."""

from collections.abc import Sequence

import numpy as np

from rankrefine_jax._data.frames import Frame, from_frames, pair_frame
from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import logger, quote_all
from rankrefine_jax._workflows.calibrated.choosing import Request, choose_pairs
from rankrefine_jax._workflows.calibrated.fit import fit_study
from rankrefine_jax._workflows.calibrated.measuring import worth_measuring
from rankrefine_jax._workflows.calibrated.solution import SolvedStudy, solve
from rankrefine_jax._workflows.calibrated.stored import stored_fit
from rankrefine_jax._workflows.gathering import study_of
from rankrefine_jax._workflows.options import Options, check_counts

_NAMED = 3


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
    score: str | Sequence[str] | None = None,
    within: str | None = None,
) -> Frame:
    """List the pairs to put to the judge next, the most useful first.

    Each query meets the items whose answers would tell most about it, and pairs of references are
    mixed in until 150 are answered. Several small rounds learn more than one large one. A pair that
    `comparisons` holds, answered or not, is never listed again, and a query that more answers would
    not help gets none.

    Args:
        predictions: the queries, as for `refine_table`.
        references: the items of known value.
        comparisons: all that has been asked so far, or None.
        per_query: how many comparisons each query gets. With a `budget`, a number above 1 is the
            most that a query may get.
        budget: the most pairs to list, shared out where they lower the error most. Two
            queries may then meet. Reference pairs take at most half of it.
        top: spend on the queries whose place among the best `top` is in doubt.
        lower_is_better: with `top`, the best are the smallest.
        calibration: as for `refine_table`. No reference pairs are then listed.
        std: as for `refine_table`.
        seed: picks the reference pairs, and the side on which each item stands.
        score: as for `refine_table`.
        within: a column of both tables. Only items that share its value are paired.

    Returns:
        A frame of the same kind as `predictions`, with the ids in columns `left` and `right`.
    """
    options = Options(
        top=top, lower_is_better=lower_is_better, calibration=calibration, std=std, score=score
    )
    inputs = from_frames(predictions, references, comparisons)
    left, right = suggest(
        inputs, options, per_query=per_query, budget=budget, seed=seed, within=within
    )
    return pair_frame(predictions, references, inputs, left, right)


def to_measure(inputs: Inputs, options: Options, n: int, by: str | None) -> np.ndarray:
    """The queries that are most worth measuring, numbered as in `inputs`."""
    check_counts(measure=n)
    return worth_measuring(_solve(inputs, options), n, options, by)


def suggest(
    inputs: Inputs,
    options: Options,
    *,
    per_query: int,
    budget: int | None,
    seed: int,
    within: str | None = None,
    solution: SolvedStudy | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The left and the right items, numbered as in `inputs`."""
    check_counts(per_query=per_query, budget=budget or 0, seed=seed)
    groups = np.zeros(len(inputs.ids), int)
    if within is not None:
        inputs.predictions.require(within)
        groups = inputs.grouping(within).codes
    solution = solution or _solve(inputs, options)
    if solution.study.n_queries > _NAMED:
        named = inputs.ids.gather(worth_measuring(solution, _NAMED, options))
        logger.info("Most worth measuring: %s.", quote_all(named))
    asked = [np.stack([solution.study.others.left, solution.study.others.right])] + [
        np.stack([inputs.items.require(table, side) for side in ("left", "right")])
        for table in inputs.comparisons
        if table.height
    ]
    return choose_pairs(
        solution, options, Request(np.hstack(asked), per_query, budget, seed, groups)
    )


def _solve(inputs: Inputs, options: Options) -> SolvedStudy:
    study, given = study_of(inputs, options), options.calibration
    return solve(fit_study(study) if given is None else stored_fit(given), study)
