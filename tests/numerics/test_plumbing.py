"""The loops that stand in for plain sums and plain indexing, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankrefine_jax._models.paper.solver import tally
from rankrefine_jax._numerics import fusion
from rankrefine_jax._numerics.blocks import Block
from rankrefine_jax._numerics.shapes import ComparisonArrays
from rankrefine_jax._numerics.stragglers import redo_once, redo_rows

ROWS = 333


@pytest.mark.parametrize("k", [1, 511, 512, 2047, 2048])
def test_bounded_sums_neither_overflow_nor_round_more_than_they_say(k):
    terms = np.float32([np.ones(k), -np.ones(k), np.random.default_rng(0).uniform(-1, 1, k)])
    (sums,) = jax.jit(fusion.bounded_sums)([terms])
    allowed = k * fusion.rounding(k) * np.finfo("float32").eps
    np.testing.assert_allclose(sums, terms.sum(axis=1, dtype=float), rtol=1e-7, atol=allowed)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("k", [1, tally.FEW - 2, tally.FEW])
def test_a_tally_adds_up_the_outcomes_and_hides_no_invalid_one(k, dtype):
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    fills = [0, 1, np.nan, 1 + eps, -1e-30, np.inf]
    repeated = [np.where(np.arange(k) < times, x, 0) for x in fills for times in range(1, k + 1)]
    graded = np.where(rng.random((50, k)) < 0.02, np.nan, rng.random((50, k)))
    outcomes = np.concatenate([repeated, graded]).astype(dtype)

    @jax.jit
    def tallies(outcomes):
        block = Block((len(outcomes),), 0, len(outcomes))
        few, _ = tally.of_few(block, ComparisonArrays(outcomes, outcomes, None), outcomes.dtype)
        return few, tally.of_complete(block, outcomes, outcomes.dtype)

    with jax.enable_x64(dtype == "float64"):
        few, complete = jax.device_get(tallies(outcomes))
    spoiled = np.where(((outcomes < 0) | (outcomes > 1)).any(axis=1), np.nan, 0)
    np.testing.assert_array_equal(few.n_used, (~np.isnan(outcomes)).sum(axis=1))
    for wins, add in (few.wins, np.nansum), (complete.wins, np.sum):
        expected = add(outcomes, axis=1, dtype=float) + spoiled
        np.testing.assert_allclose(wins, expected, rtol=eps, atol=2 * k * eps)


@jax.jit
def counted_down(turns):
    """Rows with turns left lose one at a time. Only then are the negative ones set to 100."""

    def redo(rows, draft):
        turns, visits = draft
        is_sooner = waiting(draft)[0]
        return jnp.where(is_sooner.any(), turns - 1, 100), visits + 1

    def waiting(draft):
        return (draft[0] > 0) & (draft[0] < 100), draft[0] < 0

    return redo_rows(redo, (turns, jnp.zeros_like(turns)), waiting, 4)


@jax.jit
def numbered(is_waiting):
    return redo_once(lambda rows: rows, jnp.full(ROWS, -1), is_waiting, 7)


@settings(max_examples=20)
@given(seed=st.integers(0, 2**32), share=st.sampled_from([0, 0.01, 0.5, 1]))
def test_each_waiting_row_is_redone_as_often_as_it_needs_and_no_other(seed, share):
    rng = np.random.default_rng(seed)
    turns = rng.choice([-1, 1, 3], ROWS) * (rng.random(ROWS) < share)
    left, visits = counted_down(turns)
    np.testing.assert_array_equal(left, np.where(turns < 0, 100, 0))
    np.testing.assert_array_equal(visits, np.abs(turns))
    np.testing.assert_array_equal(numbered(turns != 0), np.where(turns, np.arange(ROWS), -1))
