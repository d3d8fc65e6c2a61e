import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rankrefine_jax import simulate

N_ITEMS, N_PAIRS = 16_000, 160_000
RNG = np.random.default_rng(0)
VALUES = RNG.lognormal(sigma=2.0, size=N_ITEMS).astype(np.float32)
LEFT = RNG.integers(N_ITEMS, size=N_PAIRS)
RIGHT = (LEFT + RNG.integers(1, N_ITEMS, size=N_PAIRS)) % N_ITEMS
KEY = jax.random.key(0)
JUDGES = {name: jax.jit(getattr(simulate, name)) for name in simulate.__all__}

each_judge = pytest.mark.parametrize("judge", JUDGES)


def ask(judge, accuracy, values=VALUES, left=LEFT, right=RIGHT):
    return np.asarray(JUDGES[judge](KEY, values, left, right, accuracy=accuracy))


def is_right(outcomes):
    return outcomes == (VALUES[LEFT] > VALUES[RIGHT])


@each_judge
@pytest.mark.parametrize("accuracy", [0.2, 0.5, 0.65, 0.95])
def test_a_judge_has_the_accuracy_asked_for(judge, accuracy):
    # Opinions are drawn per item, which gives a standard error near 0.0025.
    assert is_right(ask(judge, accuracy)).mean() == pytest.approx(accuracy, abs=0.015)


@each_judge
def test_accuracy_one_is_faultless(judge):
    assert is_right(ask(judge, 1.0)).all()


@pytest.mark.parametrize(("judge", "on_close_pairs"), [("flip", 0.8), ("gap", 0.5)])
def test_only_flip_ignores_the_gap(judge, on_close_pairs):
    ranks = VALUES.argsort().argsort()
    close = np.abs(ranks[LEFT] - ranks[RIGHT]) < N_ITEMS / 50
    assert is_right(ask(judge, 0.8))[close].mean() == pytest.approx(on_close_pairs, abs=0.05)


def test_opinions_outlast_the_call_and_the_side():
    swapped = ask("opinion", 0.65, left=RIGHT[::-1], right=LEFT[::-1])
    np.testing.assert_array_equal(swapped[::-1], 1 - ask("opinion", 0.65))


@each_judge
def test_equal_values_get_a_coin(judge):
    outcomes = ask(judge, 1.0, values=np.ones_like(VALUES))
    assert set(outcomes) == {0, 1}
    assert outcomes.mean() == pytest.approx(0.5, abs=0.01)


@each_judge
def test_unknown_items_are_not_asked(judge):
    values, right = VALUES.copy(), RIGHT.copy()
    values[7], right[:2] = np.nan, [-1, N_ITEMS]
    unknown = (LEFT == 7) | (right == 7) | (np.arange(N_PAIRS) < 2)
    outcomes = ask(judge, 1.0, values=values, right=right)
    np.testing.assert_array_equal(np.isnan(outcomes), unknown)
    assert is_right(outcomes)[~unknown].all()


@pytest.mark.parametrize(
    ("values", "left", "accuracy", "cause"),
    [
        (jnp.ones(2), 0, 65, "accuracy must lie between"),
        (jnp.ones((2, 2)), 0, 0.6, "values must have shape"),
        (jnp.ones(2), 0.5, 0.6, "left must hold integer"),
    ],
)
def test_bad_input_is_named(values, left, accuracy, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        simulate.flip(KEY, values, left, 1, accuracy=accuracy)
