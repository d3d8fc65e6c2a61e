"""Choose the landmarks and the columns that stand for the kernel on a study's features."""

from typing import Any

import numpy as np

from rankrefine_jax._models.calibrated.model.kernel import Basis, Kernel, is_described, summed
from rankrefine_jax._models.calibrated.model.tables import Labels

LANDMARKS = 512
RANKS = 128, 256  # the larger is for more references than the smaller could span
STANDARD_ITEMS = 2048  # on which the features are standardised
_REFERENCE_WEIGHT = 1000.0
_NUGGET = 1e-4  # keeps the projection small where landmarks repeat each other


def basis_of(features: dict[str, np.ndarray], labels: Labels, *, room: int) -> Basis:
    """The leading eigenvectors of the landmarks' kernel, with `room` for so many.

    The references weigh so much that the first columns span their kernel functions. So with labels
    alone, the result is that of the exact Gaussian process.
    """
    rows, sample = chosen_rows(features, labels)
    kernels = kernels_of({name: (x[rows], x[sample]) for name, x in features.items()})
    is_measured = np.isin(rows, labels.item[np.isfinite(labels.value)])

    matrix, _ = summed(kernels, {name: kernel.landmarks for name, kernel in kernels.items()})
    root = np.sqrt(np.where(is_measured, _REFERENCE_WEIGHT, 1))
    spectrum, axes = np.linalg.eigh(root[:, None] * (matrix + _NUGGET * np.eye(len(rows))) * root)
    projection = (root[:, None] * axes / np.sqrt(spectrum))[:, ::-1][
        :, : rank_for(is_measured.sum())
    ]
    mean = (matrix @ projection).sum(axis=0) / max(len(rows), 1)
    return Basis(
        {
            name: x._replace(landmarks=_padded(x.landmarks, LANDMARKS))
            for name, x in kernels.items()
        },
        _padded(projection, LANDMARKS, room),
        _padded(mean, room),
    )


def chosen_rows(features: dict[str, np.ndarray], labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """The items that are the landmarks, and those on which the features are standardised."""
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(is_described(features)))
    measured = labels.item[np.isfinite(labels.value)]
    references = shuffled[np.isin(shuffled, measured)][: 3 * LANDMARKS // 4]
    rows = np.append(references, shuffled[~np.isin(shuffled, references)])[:LANDMARKS]
    return rows, shuffled[:STANDARD_ITEMS]


def kernels_of(blocks: dict[str, tuple[Any, ...]], is_used: Any = True) -> dict[str, Kernel]:
    """From each block's landmarks and sample. JAX's arrays work too, if padded with NaN."""
    kernels = {name: _kernel(x, sample, is_used) for name, (x, sample) in blocks.items()}
    total = sum((kernel.weights > 0).sum() for kernel in kernels.values())
    total += total == 0
    return {name: x._replace(weights=x.weights / total) for name, x in kernels.items()}


def rank_for(references: int) -> int:
    return RANKS[int(references > RANKS[0])]


def _kernel(landmarks: Any, sample: Any, is_used: Any) -> Kernel:
    """Each of its parts is weighted to a variance of 1 about its mean, or to 0 if it has none."""
    xp = sample.__array_namespace__()
    none = xp.zeros(sample.shape[1])
    kernel = Kernel(landmarks, none, none, none, none, none)
    if sample.dtype != bool and len(sample):
        # A feature that is mostly one number is measured by how far the others lie from that.
        centre = _medians(sample)
        away = xp.abs(sample - centre[None])
        spread = 1.4826 * _medians(xp.where(away > 0, away, np.nan))
        kernel = kernel._replace(centre=centre, per_spread=1 / xp.where(spread > 0, spread, np.inf))
        counts = xp.maximum(xp.isfinite(sample).sum(axis=0), 1)
        kernel = kernel._replace(mean=kernel.compressed(sample).sum(axis=0) / counts)
        kernel = kernel._replace(variance=xp.sum(kernel.compressed(sample) ** 2, axis=0) / counts)
    both = xp.outer(is_used, is_used)
    variances = xp.array(
        [
            own.mean(where=is_used) - across.mean(where=both) if len(own) else 0
            for across, own in kernel.parts(landmarks)
        ]
    )
    return kernel._replace(weights=1 / xp.where(variances > _NUGGET, variances, np.inf))


def _medians(columns: Any) -> Any:
    """Of the numbers that are given, or 0."""
    xp = columns.__array_namespace__()
    ordered, counts = xp.sort(columns, axis=0), xp.isfinite(columns).sum(axis=0)
    middle = xp.take_along_axis(ordered, xp.stack([(counts - 1) // 2, counts // 2]), axis=0)
    return xp.nan_to_num(middle.mean(axis=0))


def _padded(array: np.ndarray, *sizes: int) -> np.ndarray:
    shape = (*sizes, *array.shape[len(sizes) :])
    return np.pad(array, [(0, size - own) for size, own in zip(shape, array.shape, strict=True)])
