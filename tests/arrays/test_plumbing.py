"""The loops that stand in for plain sums and plain indexing, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankrefine_jax._arrays import fusion
from rankrefine_jax._arrays.stragglers import redo_once, redo_rows

ROWS = 333


@pytest.mark.parametrize("k", [1, 511, 512, 2047, 2048])
def test_bounded_sums_neither_overflow_nor_round_more_than_they_say(k):
    terms = np.float32([np.ones(k), -np.ones(k), np.random.default_rng(0).uniform(-1, 1, k)])
    (sums,) = jax.jit(fusion.bounded_sums)([terms])
    allowed = k * fusion.rounding(k) * np.finfo("float32").eps
    np.testing.assert_allclose(sums, terms.sum(axis=1, dtype=float), rtol=1e-7, atol=allowed)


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
