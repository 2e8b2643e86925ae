"""A quick look at the data: how far neighbours are, compared with all other rows, and along which axes rows vary."""

import math

import numpy as np

from vicinal._data.sampling import middle_of, sample_of
from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded
from vicinal.metrics.products import Products
from vicinal.search.space import Space

_PROBES, _SAMPLES_PER_AXIS = 32, 8


class SampleStatistics:
    """Lengths from a few probes to a sample of the rows, and each probe's likely k-th length in all: its `radius`."""

    def __init__(self, space: Space, rows: Array, k: int) -> None:
        self.points, self._slack = space.queries(sample := sample_of(rows, min(max(len(rows) // 24, 256), 4096)))
        self._probes = np.arange(_PROBES) * len(self.points) // _PROBES
        self._norm, self._are_probes_rows = space.norm, space.metric.is_symmetric
        if not self._are_probes_rows:
            probes, self.points = self.points[self._probes], space.points(sample).copy()
            self.points[self._probes] = probes
        self.lengths = self.lengths_between(self.points)
        rank = k * len(self.points) / len(rows)
        if rank >= 1:
            place = min(int(rank), len(self.points) - 2)
            self.radius = np.partition(self.lengths, place, axis=1)[:, place]
        else:
            ordered = np.partition(self.lengths, 1, axis=1)
            # In D dimensions the j-th neighbour's length grows as j ** (1 / D), which the first two give away.
            growth = np.sort(ordered[:, 1] / np.maximum(ordered[:, 0], 1e-30, dtype=np.float64))[_PROBES // 2]
            self.radius = ordered[:, 0] * float(np.clip(growth, 1, 2)) ** math.log2(min(1.0, 1.5 * rank))

    def lengths_between(self, points: Array) -> Array:
        """[probe, sampled row], in some view of the sample. A probe is infinitely far from itself."""
        lengths: Array = self._norm.length(
            np.array(Products(points[self._probes], self._norm).keys(points).T, order="C")
        )
        lengths[np.arange(_PROBES) if self._are_probes_rows else slice(None), self._probes] = np.inf
        return lengths

    def share_within(self, radii: float, lengths: Array | None = None) -> float:
        """The share of rows that lie within so many times a query's radius."""
        lengths = self.lengths if lengths is None else lengths
        return np.count_nonzero(lengths <= radii * self.radius[:, None]) / lengths.size

    def busy_columns(self) -> float:
        """How many columns, if all varied alike, would share the variance as evenly as these do."""
        steps = (
            np.abs(np.diff(self.points[self._probes].astype(np.float64).clip(-1e60, 1e60), axis=0)).mean(axis=0) ** 2
        )
        return float(steps.sum() ** 2 / max((steps**2).sum(), 1e-300))

    def byte_range(self) -> float | None:
        """For Manhattan lengths: a range that holds nearly all coordinates, if its steps are fine enough to screen."""
        points = sample_of(self.points, 128)
        sizes = np.abs(points - middle_of(sample_of(points, 32)))
        limit = float(np.partition(sizes.ravel(), sizes.size * 999 // 1000)[sizes.size * 999 // 1000])
        # Both codes of a pair miss by a quarter of a step in each column, on average.
        errors = points.shape[1] * limit / 180 + np.maximum(sizes - limit, 0).sum(axis=1).mean()
        extra = np.count_nonzero(self.lengths <= self.radius[:, None] + errors) / self.lengths.size - self.share_within(
            1
        )
        return limit if extra < 0.03 and limit > 1e-9 else None

    def is_blurred(self) -> bool:
        """Whether rounding to the space's type hides the neighbours of many probes among other rows."""
        hidden = self.lengths < 20 * self._slack[self._probes, None]
        return bool(np.count_nonzero(hidden) > hidden.size / 200)


def _orthonormal(rows: Array) -> Array:
    """The rows' main directions, strongest first, without those that are mere rounding."""
    wide = rows.astype(np.float64)
    strengths, mixes = np.linalg.eigh(wide @ wide.T)
    kept = np.flatnonzero(strengths > strengths[-1] * 1e-11)[::-1]
    directions: Array = (mixes[:, kept] / np.sqrt(strengths[kept])).T @ wide
    return directions.astype(np.float32)


def principal_axes(points: Array, count: int) -> tuple[Array, Array]:
    """Up to `count` axes as rows, by subspace iteration on a sample, and the points' coordinates along them.

    Rough ones will do: partial distance needs the variance early, but any orthonormal axes give exact answers.
    """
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
