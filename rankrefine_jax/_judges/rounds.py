"""Which pairs go to the judge: a given list, or rounds that each build on the answers so far."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from rankrefine_jax._data.inputs import Inputs
from rankrefine_jax._data.messages import DataWarning, InputError, counted, logger, option
from rankrefine_jax._data.progress import reporting_to
from rankrefine_jax._data.study import Study
from rankrefine_jax._data.table import Table
from rankrefine_jax._judges.interview import Interview, Pair
from rankrefine_jax._workflows.options import Options
from rankrefine_jax._workflows.suggesting import suggest


@dataclass(frozen=True, kw_only=True)
class Rounds:
    """The options of the loop, checked on creation. `ask_in_rounds` describes each."""

    rounds: int
    per_query: int
    budget: int | None
    seed: int
    options: Options

    def __post_init__(self) -> None:
        for name in ("rounds", "per_query", "budget"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | np.integer) and value >= 1):
                raise InputError(f"{option(name)} must be a whole number of 1 or more.")


def listed_pairs(inputs: Inputs, table: Table | None) -> list[Pair]:
    """The pairs in a table's `left` and `right`, refusing any that would be paid for in vain."""
    if table is None or not table.height:
        return []
    items = inputs.items
    left, right = items.require(table, "left"), items.require(table, "right")
    table.check("right", left == right, "is also the left item", "Remove the row.")
    return list(zip(left.tolist(), right.tolist(), strict=True))


def ask_chosen(interview: Interview, inputs: Inputs, plan: Rounds) -> tuple[list[Pair], int]:
    """Run the rounds. A rerun plays them again from the first, and finds the answers in the log.

    Returns:
        The rounds' pairs followed by any others that the log has answers for, and an estimate of
        the pairs in the rounds that were not reached because calls were withheld.
    """
    earlier = earlier_comparisons(inputs)
    pairs: list[Pair] = []
    later = 0
    for done in range(plan.rounds):
        share = None
        if plan.budget is not None:
            share = -(-(plan.budget - len(pairs)) // (plan.rounds - done))
            if share <= 0:
                break
        outcomes = interview.outcomes(pairs, first=True)
        so_far = pl.concat([earlier, as_comparisons(pairs, outcomes, interview.judge.name)])
        chosen = _choose(inputs, so_far, plan, share)
        logger.info("Round %d of %d: %s.", done + 1, plan.rounds, counted(len(chosen), "pair"))
        if not chosen:
            break
        interview.ask(chosen)
        pairs += chosen
        if interview.withheld:
            later = _later_pairs(inputs.whole_study, plan, plan.rounds - done - 1, len(pairs))
            break

    given = earlier.filter(judge=interview.judge.name).select("left", "right").rows()
    covered = {frozenset(pair) for pair in [*pairs, *given]}
    for call in interview.answers:
        if call[::-1] in interview.answers and frozenset(call) not in covered:
            covered.add(frozenset(call))
            pairs.append(call)
    return pairs, later


def as_comparisons(pairs: Any, outcomes: np.ndarray, judges: str | np.ndarray) -> pl.DataFrame:
    """A comparisons table that holds the items' numbers in place of their ids."""
    left, right = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    return pl.DataFrame(
        {
            "left": left,
            "right": right,
            "outcome": pl.Series(outcomes, dtype=pl.Float64, nan_to_null=True),
            "judge": pl.Series(np.broadcast_to(judges, left.shape).tolist(), dtype=pl.String),
        }
    )


def earlier_comparisons(inputs: Inputs) -> pl.DataFrame:
    """The answered comparisons that the user gave."""
    if inputs.rankings:
        inputs = inputs.with_answers(inputs.comparisons, ())
    study = inputs.whole_study
    links = study.links
    return as_comparisons(
        np.column_stack([links.left, links.right]),
        links.outcome.astype(float).round(6),  # so that 0.7 is not 0.699999988
        np.array(study.judges, object)[links.judge],
    )


def with_ids(inputs: Inputs, comparisons: pl.DataFrame) -> pl.DataFrame:
    return comparisons.with_columns(
        left=inputs.ids.gather(comparisons["left"]), right=inputs.ids.gather(comparisons["right"])
    )


def with_comparisons(inputs: Inputs, comparisons: pl.DataFrame) -> Inputs:
    """The same items, with these comparisons in place of the user's."""
    frame = with_ids(inputs, comparisons)
    table = Table(
        role="comparisons",
        name="The judge's answers",
        headers=frame.columns,
        height=frame.height,
        load=lambda position: frame.lazy().select(cell=pl.nth(position)),
        place=lambda row: f"position {row}",
    )
    return inputs.with_answers([table], inputs.rankings)


def _choose(inputs: Inputs, so_far: pl.DataFrame, plan: Rounds, budget: int | None) -> list[Pair]:
    # Whatever is worth a warning at the end is warned of when the results are refined.
    with warnings.catch_warnings(), reporting_to(lambda done, total: None):
        warnings.simplefilter("ignore", DataWarning)
        left, right = suggest(
            with_comparisons(inputs, so_far),
            plan.options,
            per_query=plan.per_query,
            budget=budget,
            seed=plan.seed,
        )
    return list(zip(left.tolist(), right.tolist(), strict=True))


def _later_pairs(study: Study, plan: Rounds, rounds_left: int, spent: int) -> int:
    """About how many pairs the remaining rounds will ask, if every query stays in doubt."""
    if plan.budget is not None:
        n = study.n_references
        possible = study.n_queries * n + n * (n - 1) // 2
        return min(plan.budget, possible) - spent if rounds_left else 0
    unasked = max(study.n_references - plan.per_query, 0)
    return study.n_queries * min(rounds_left * plan.per_query, unasked)
