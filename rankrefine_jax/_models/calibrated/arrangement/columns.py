"""The tables that standardise a study's predictions, scores and groups."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from rankrefine_jax._models.calibrated.arrangement.labels import robust_spread
from rankrefine_jax._models.calibrated.model.features import (
    MINOR_GROUPS,
    QUANTILES,
    ItemArrays,
    Standards,
)

_FEWEST = 15  # items in a pool whose mean is worth comparing
NO_ID = np.iinfo(np.int32).max  # pads a list of ids, and sorts last


def standards_of(items: ItemArrays, middle: float, slots: int) -> Standards:
    """`middle` stands in for predictions if there are none. `slots` bounds the groups."""
    given = np.column_stack([items.prediction, items.scores])
    tables = [_standard(column[np.isfinite(column)], middle) for column in given.T]
    quantiles, normal_scores, centre, per_spread = map(np.array, zip(*tables, strict=True))
    ranked = np.column_stack(list(map(np.interp, given.T, quantiles, normal_scores)))
    std, groups = np.asarray(items.std), np.asarray(items.groups)
    measured = [column[column >= 0] for column in groups[np.isfinite(items.values)].T]
    tested = given[np.isfinite(items.values) & np.isfinite(given[:, 0]), 0]
    tested = tested if len(tested) else quantiles[0]
    ranked = np.where(np.isfinite(given), ranked, np.nan)
    return Standards(
        quantiles,
        normal_scores,
        centre,
        per_spread,
        _loadings(ranked),
        robust_spread(std[np.isfinite(std)]) or 1.0,
        np.array([tested.min(), tested.max()]),
        _drift(ranked, np.isfinite(items.values)),
        most_frequent(measured[0] if measured else np.zeros(0, int), slots),
        np.reshape(
            [most_frequent(x, MINOR_GROUPS) for x in measured[1:]], (-1, MINOR_GROUPS)
        ).astype(int),
    )


def most_frequent(ids: np.ndarray, size: int) -> np.ndarray:
    """The most frequent ids, ascending, and padded to `size`."""
    distinct, counts = np.unique(ids, return_counts=True)
    kept = np.sort(distinct[np.argsort(-counts, kind="stable")[:size]])
    return np.pad(kept, (0, size - len(kept)), constant_values=NO_ID)


def members_of(groups: Any) -> Any:
    """The first grouping, numbered from 0 with no gaps."""
    first = groups[:, :1]
    return np.where(first < 0, -1, np.unique(first, return_inverse=True)[1].reshape(first.shape))


def _standard(column: np.ndarray, middle: float) -> tuple[np.ndarray, np.ndarray, float, float]:
    ordered = np.sort(column) if len(column) else np.array([middle])
    levels = np.linspace(0, 1, QUANTILES)
    quantiles = np.quantile(ordered, np.sin(levels * np.pi / 2) ** 2, method="nearest")
    ranks = sum(np.searchsorted(ordered, quantiles, side) for side in ("left", "right")) / 2
    inner = np.clip(ordered, *np.quantile(ordered, [0.01, 0.99], method="nearest"))
    inner = inner if np.ptp(inner) else ordered
    spread = inner.std() if np.ptp(inner) else np.inf
    return quantiles, ndtri(ranks / len(ordered)), inner.mean(), 1 / spread


def _loadings(ranked: np.ndarray) -> np.ndarray:
    """The first principal component, from each two columns' rows in common."""
    is_given = np.isfinite(ranked).astype(float)
    filled = np.nan_to_num(ranked)
    strengths, axes = np.linalg.eigh(filled.T @ filled / np.maximum(is_given.T @ is_given, 10))
    leading = axes[:, -1] * np.sign(axes[np.abs(axes[:, -1]).argmax(), -1])
    return leading * np.sqrt(max(strengths[-1] - 1, 0) * len(axes) / max(len(axes) - 1, 1))


def _drift(ranked: np.ndarray, is_known: np.ndarray) -> float:
    """The largest gap between the two pools' means of a column, less what chance would give."""
    excess, chance = [0.0], 2 * np.log(ranked.shape[1]) + 5
    for column in ranked.T:
        measured, wanted = (column[rows & np.isfinite(column)] for rows in (is_known, ~is_known))
        # References that spread wider than the queries, as they do with picks added, cover them.
        if min(len(measured), len(wanted)) >= _FEWEST and measured.std() < 1.1 * wanted.std():
            noise = np.nanvar(column) * (1 / len(measured) + 1 / len(wanted))
            excess.append((measured.mean() - wanted.mean()) ** 2 - chance * noise)
    return float(np.sqrt(max(excess)))
