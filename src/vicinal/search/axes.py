"""Principal axes, roughly: partial distance needs the variance early, but any orthonormal axes give exact answers."""

import numpy as np

from vicinal._data.sampling import middle_of, sample_of
from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded

_SAMPLES_PER_AXIS = 8


def _orthonormal(rows: Array) -> Array:
    """The rows' main directions, strongest first, without those that are mere rounding."""
    wide = rows.astype(np.float64)
    strengths, mixes = np.linalg.eigh(wide @ wide.T)
    kept = np.flatnonzero(strengths > strengths[-1] * 1e-11)[::-1]
    directions: Array = (mixes[:, kept] / np.sqrt(strengths[kept])).T @ wide
    return directions.astype(np.float32)


def principal_axes(points: Array, count: int) -> tuple[Array, Array]:
    """Up to `count` axes as rows, by subspace iteration on a sample, and the points' coordinates along them."""
    sample = sample_of(points, count * _SAMPLES_PER_AXIS)
    sample = sample - middle_of(sample_of(sample, 32))
    # An outlier counts for no more than a typical row.
    sizes = np.sqrt(np.einsum("ij,ij->i", sample, sample))
    sample /= np.maximum(sizes, max(np.sort(sizes)[len(sizes) * 3 // 4], 1e-15))[:, None]
    with single_threaded():
        axes = _orthonormal(sample_of(sample, count))
        if len(axes):
            axes = _orthonormal((sample @ axes.T).T @ sample)
        return axes, points @ axes.T
