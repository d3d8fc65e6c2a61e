"""Choose the landmarks and the columns that stand for the kernel on a study's features."""

import numpy as np

from rankrefine_jax._models.calibrated.model.kernel import Basis, Kernel, is_described, summed
from rankrefine_jax._models.calibrated.model.tables import Labels

LANDMARKS = 512
RANKS = 128, 256  # the larger is for more references than the smaller could span
_STANDARD_ITEMS = 2048  # on which the features are standardised
_REFERENCE_WEIGHT = 1000.0
_NUGGET = 1e-4  # keeps the projection small where landmarks repeat each other


def basis_of(features: dict[str, np.ndarray], labels: Labels, *, room: int) -> Basis:
    """The leading eigenvectors of the landmarks' kernel, with `room` for so many.

    The references weigh so much that the first columns span their kernel functions. So with labels
    alone, the result is that of the exact Gaussian process.
    """
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(is_described(features)))
    measured = labels.item[np.isfinite(labels.value)]
    references = shuffled[np.isin(shuffled, measured)][: 3 * LANDMARKS // 4]
    rows = np.append(references, shuffled[~np.isin(shuffled, references)])[:LANDMARKS]
    kernels = {
        name: _kernel(x[rows], x[shuffled[:_STANDARD_ITEMS]]) for name, x in features.items()
    }
    total = sum(np.count_nonzero(kernel.weights) for kernel in kernels.values())
    kernels = {name: x._replace(weights=x.weights / max(total, 1)) for name, x in kernels.items()}

    matrix, _ = summed(kernels, {name: kernel.landmarks for name, kernel in kernels.items()})
    root = np.sqrt(np.where(np.isin(rows, measured), _REFERENCE_WEIGHT, 1))
    spectrum, axes = np.linalg.eigh(root[:, None] * (matrix + _NUGGET * np.eye(len(rows))) * root)
    projection = (root[:, None] * axes / np.sqrt(spectrum))[:, ::-1][:, : rank_for(len(references))]
    mean = (matrix @ projection).sum(axis=0) / max(len(rows), 1)
    return Basis(
        {
            name: x._replace(landmarks=_padded(x.landmarks, LANDMARKS))
            for name, x in kernels.items()
        },
        _padded(projection, LANDMARKS, room),
        _padded(mean, room),
    )


def rank_for(references: int) -> int:
    return RANKS[references > RANKS[0]]


def _kernel(landmarks: np.ndarray, sample: np.ndarray) -> Kernel:
    """Each of its parts is weighted to a variance of 1 about its mean, or to 0 if it has none."""
    none = np.zeros(sample.shape[1])
    kernel = Kernel(landmarks, none, none, none, none, none)
    if sample.dtype != bool and len(sample):
        # A feature that is mostly one number is measured by how far the others lie from that.
        centre = _medians(sample)
        away = np.abs(sample - centre)
        spread = 1.4826 * _medians(np.where(away > 0, away, np.nan))
        kernel = kernel._replace(centre=centre, per_spread=1 / np.where(spread > 0, spread, np.inf))
        counts = np.maximum(np.isfinite(sample).sum(axis=0), 1)
        kernel = kernel._replace(mean=kernel.compressed(sample).sum(axis=0) / counts)
        kernel = kernel._replace(variance=np.sum(kernel.compressed(sample) ** 2, axis=0) / counts)
    variances = np.array(
        [own.mean() - across.mean() if len(own) else 0 for across, own in kernel.parts(landmarks)]
    )
    return kernel._replace(weights=1 / np.where(variances > _NUGGET, variances, np.inf))


def _medians(columns: np.ndarray) -> np.ndarray:
    """Of the numbers that are given, or 0."""
    ordered, counts = np.sort(columns, axis=0), np.isfinite(columns).sum(axis=0)
    middle = np.take_along_axis(ordered, np.stack([(counts - 1) // 2, counts // 2]), axis=0)
    return np.nan_to_num(middle.mean(axis=0))


def _padded(array: np.ndarray, *sizes: int) -> np.ndarray:
    shape = (*sizes, *array.shape[len(sizes) :])
    return np.pad(array, [(0, size - own) for size, own in zip(shape, array.shape, strict=True)])
