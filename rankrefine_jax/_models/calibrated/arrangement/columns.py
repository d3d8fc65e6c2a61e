"""The tables that standardise a study's predictions, scores and groups."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from rankrefine_jax._models.calibrated.arrangement.labels import robust_spread
from rankrefine_jax._models.calibrated.model.covariates import LEVELS, Standards
from rankrefine_jax._models.calibrated.model.tables import Items
from rankrefine_jax._models.calibrated.model.warp import Scale

_FEWEST = 15  # items in a pool whose mean is worth comparing
_WILD = 1000  # median deviations from the median, past which a score can only be a code
NO_ID = np.iinfo(np.int32).max  # pads a list of ids, and sorts last


def standards_of(
    items: Items, is_reference: np.ndarray, scale: Scale, level_counts: tuple[int, ...]
) -> Standards:
    given = np.column_stack([items.prediction, items.scores])
    given = np.column_stack([_without_codes(column) for column in given.T])
    tables = [_standard(column[np.isfinite(column)], scale.middle) for column in given.T]
    quantiles, normal_scores, centre, per_spread = map(np.array, zip(*tables, strict=True))
    ranked = np.column_stack(list(map(np.interp, given.T, quantiles, normal_scores)))
    ranked = np.where(np.isfinite(given), ranked, np.nan)
    # A column that no reference has is tested, if at all, by the comparisons.
    tested = [x[np.isfinite(x)] for x in given[is_reference].T]
    tested = [x if len(x) else of_all for x, of_all in zip(tested, quantiles, strict=True)]
    std, measured = np.asarray(items.std), np.asarray(items.groups)[is_reference].T
    return Standards(
        quantiles=quantiles,
        normal_scores=normal_scores,
        centre=centre,
        per_spread=per_spread,
        loadings=_loadings(ranked),
        tested=np.array([(x.min(), x.max()) for x in tested]).T,
        typical_std=robust_spread(std[np.isfinite(std)]) or 1.0,
        unexplained=1 / (1 + np.var(quantiles[0, 1:-1] / scale.unit)),
        pool_distance=pool_distance(given, is_reference),
        levels=tuple(map(most_frequent, (x[x >= 0] for x in measured), level_counts)),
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


def _without_codes(column: np.ndarray) -> np.ndarray:
    """With gaps for numbers such as 1e10, which would otherwise set the column's spread."""
    away = np.abs(column - np.nanmedian(column)) if np.isfinite(column).any() else column
    usual = np.median(away[away > 0]) if np.any(away > 0) else 0
    return np.where(away <= _WILD * usual, column, np.nan)


def _standard(column: np.ndarray, middle: float) -> tuple[np.ndarray, np.ndarray, float, float]:
    ordered = np.sort(column) if len(column) else np.array([middle])
    quantiles = np.quantile(ordered, LEVELS)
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


def pool_distance(columns: np.ndarray, is_known: np.ndarray) -> float:
    """The largest gap between the two pools' mean normal scores, less what chance would give."""
    excess, chance = [0.0], 2 * np.log(columns.shape[1]) + 5
    for column in columns.T:
        ordered = np.sort(column[np.isfinite(column)])
        ranks = sum(np.searchsorted(ordered, column, side) for side in ("left", "right")) / 2
        column = np.where(np.isfinite(column), ndtri(ranks / max(len(ordered), 1)), np.nan)
        measured, wanted = (column[rows & np.isfinite(column)] for rows in (is_known, ~is_known))
        # References that spread wider than the queries, as they do with picks added, cover them.
        if min(len(measured), len(wanted)) >= _FEWEST and measured.std() < 1.1 * wanted.std():
            noise = np.nanvar(column) * (1 / len(measured) + 1 / len(wanted))
            excess.append((measured.mean() - wanted.mean()) ** 2 - chance * noise)
    return float(np.sqrt(max(excess)))
