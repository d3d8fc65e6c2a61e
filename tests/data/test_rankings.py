"""The pairs that ranked lists imply."""

import numpy as np
import polars as pl
import pytest

from rankrefine_jax._data.frames import from_sheet
from rankrefine_jax._data.study import subset
from rankrefine_jax._workflows.calibrated.legacy.version2_lists import ring_pairs

IDS = np.array([f"{item:03}" for item in range(500)])
ITEMS = pl.DataFrame({"id": IDS, "value": None}, {"id": str, "value": float})


def inputs(*lists):
    """Each list gives the ranks of the first items."""
    rows = [(name, IDS[i], rank) for name, x in enumerate(lists) for i, rank in enumerate(x)]
    return from_sheet(ITEMS, None, pl.DataFrame(rows, ["list", "id", "rank"], orient="row"))


def test_short_lists_keep_all_their_untied_pairs_and_their_weights():
    given = inputs(range(17), [1, 1, 2, 3, 3, 3], [2, 1], [5, 5, 5])
    found, ring = given.whole_study.links, given.whole_study_with(ring_pairs).links
    assert len(found) == 17 * 8 + 11 + 1
    np.testing.assert_equal(vars(found), vars(subset(ring, ring.outcome != 0.5)))


def test_an_item_s_wins_in_a_long_list_tell_its_rank_and_its_side_does_not():
    links = inputs(range(500)).whole_study.links
    np.testing.assert_array_equal(links.outcome, links.left < links.right)
    met = np.bincount(np.append(links.left, links.right))
    losses = np.bincount(np.maximum(links.left, links.right))
    assert met.max() <= 16
    # With 16 random opponents, the misses would have a standard deviation of 0.1.
    assert np.abs(losses / met - np.arange(500) / 499).max() < 0.1
    assert links.outcome.mean() == pytest.approx(0.5, abs=2 / np.sqrt(len(links)))


def test_the_top_ten_meet_all_the_rest_who_do_not_meet_each_other():
    links = inputs(np.minimum(np.arange(500), 10).tolist()).whole_study.links
    assert np.minimum(links.left, links.right).max() < 10
    met = np.bincount(np.append(links.left, links.right))
    assert met[:10].min() > 200
    assert met[10:].min() >= 8
    assert len(links) <= 8 * 500
