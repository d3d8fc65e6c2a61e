"""`threshold=` and `top=`."""

import numpy as np
import pytest
from scipy.stats import norm

import rankrefine_jax as rr
from rankrefine_jax._workflows import picking
from tests.world import World, flip

WORLD = World.normal()


@pytest.mark.parametrize(("top", "lower"), [(1, False), (3, False), (3, True)])
def test_the_chance_of_the_top_matches_plain_simulation(top, lower):
    rng = np.random.default_rng(0)
    mean, std = rng.normal(size=8), rng.uniform(0.05, 2, 8)
    draws = (-1 if lower else 1) * rng.normal(mean, std, (200_000, 8))
    expected = np.mean(draws >= np.sort(draws, axis=1)[:, [-top]], axis=0)
    found = picking.prob_top(mean[:, None] + std[:, None] * picking.SCORES, top, lower)
    np.testing.assert_allclose(found, expected, atol=0.015)


def test_ties_share_the_places_and_failures_take_none():
    quantiles = np.repeat([[150.0], [150.0], [150.0], [150.0], [3.0], [np.nan]], 33, axis=1)
    found = picking.prob_top(quantiles, 2, False)
    np.testing.assert_allclose(found, [0.5, 0.5, 0.5, 0.5, 0, np.nan], atol=0.03)


@pytest.mark.parametrize("lower", [False, True])
def test_the_probabilities_come_true(lower):
    result, _ = WORLD.refine(WORLD.ask(flip(0.8)), threshold=0.3, top=40, lower_is_better=lower)
    merit = -WORLD.truth if lower else WORLD.truth
    events = {
        "prob_below" if lower else "prob_above": (WORLD.truth < 0.3) == lower,
        "prob_top": merit >= np.sort(merit)[-40],
    }
    for column, happened in events.items():
        chance = result[column].to_numpy()
        assert chance.mean() == pytest.approx(happened.mean(), abs=0.04)
        for rows in (chance > 0.8, chance < 0.2):
            noise = np.sqrt(np.sum((chance * (1 - chance))[rows]))
            assert rows.sum() > 10
            assert abs(np.sum((happened - chance)[rows])) < 4 * noise


def test_the_papers_method_picks_by_its_normal_posterior():
    result, _ = WORLD.refine(WORLD.ask(flip(0.8)), method="gated", threshold=0.3)
    expected = norm.sf(0.3, result["refined"], result["refined_std"])
    np.testing.assert_allclose(result["prob_above"], expected)


@pytest.mark.parametrize(
    "options",
    [
        {"top": 0},
        {"top": 2.5},
        {"threshold": np.nan},
        {"lower_is_better": True},
        {"calibration": 3},
    ],
)
def test_options_out_of_range_are_refused(options):
    with pytest.raises(rr.InputError, match=next(iter(options))):
        WORLD.refine(None, **options)
