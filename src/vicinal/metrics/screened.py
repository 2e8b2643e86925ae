"""Each metric's exact distance, and how a screen may see it as a norm."""

import math
import sys
from typing import Any

import numpy as np

from vicinal._data.compact import as_floats
from vicinal._data.sampling import sample_of
from vicinal._data.validation import largest_magnitude
from vicinal._kernels.search import distances as exact
from vicinal._kernels.search import norms
from vicinal._runtime.arrays import Array, frozen
from vicinal.metrics.products import Products

NO_NUMBERS = np.empty(0)

# Powers above this leave too little of float64's range to screen with.
_LARGEST_SCREENED_P = 32
_NAMED = {1: norms.MANHATTAN, 2: norms.EUCLIDEAN, math.inf: norms.CHEBYSHEV}


class Metric:
    """A p-norm of the differences, each times its column's factor if there are `factors`.

    Screens work on *transformed* rows, whose differences times `factors` have a *length* under `screen`. The length
    of a distance is never below that, nor above `looseness` times it.
    """

    transforms = False
    is_symmetric = True  # queries are transformed as rows are
    measures_unit_rows = False  # then the transformed rows are the very ones that the exact distance compares
    scales_rows = False  # see `row_scales`
    # Lengths beyond these two may have distances that underflow or overflow, and so tie.
    shortest, longest = 1e-320, sys.float_info.max / 2

    def __init__(self, name: str, width: int, p: float = 2.0, factors: Array | None = None) -> None:
        self.name, self.width, self.factors = name, width, factors
        norm = _NAMED.get(p) or norms.Minkowski(p)
        self.exact = exact.Distance(norm, NO_NUMBERS) if factors is None else exact.WeightedDistance(norm, factors)
        screen_p = 1 if p < 1 else math.inf if p > _LARGEST_SCREENED_P else p
        self.screen: norms.Norm = _NAMED.get(screen_p) or norms.RoughMinkowski(p)
        # Past the cap, the screen's floor alone puts every row in reach.
        self.looseness = 2.0 ** min(math.log2(width) * (1 / p - 1 / screen_p), 500)
        self.cost = width if p in _NAMED else 100 * width  # of one exact distance, in additions
        # For each column, the magnitude up to which weighted differences cannot overflow.
        self._largest = None if factors is None else self.longest / 2 / np.maximum(factors, 1)

    def check(self, rows: Array, name: str, first_row: int = 0) -> float:
        """Refuse rows that have no distances, and return the largest magnitude."""
        are_many_bytes = rows.itemsize == 1 and rows.size >= 1 << 12  # whose extremes are found without floats
        peak = largest_magnitude(rows if are_many_bytes else as_floats(rows), name, first_row)
        if self._largest is not None and peak > self._largest.min() and (np.abs(as_floats(rows)) > self._largest).any():
            raise ValueError(f"{name} has a value of magnitude {peak:g}, too large for weighted differences")
        return peak

    def for_rows(self, rows: Array) -> "Metric":
        """The same distance, with screens that suit other rows."""
        return self

    def exact_form(self, rows: Array) -> Array:
        """Queries as the exact distance takes them."""
        return frozen(rows.astype(np.float64, copy=False))

    def canonical(self, rows: Array) -> Array:
        """Rows whose canonical forms are identical have the same distances."""
        return rows

    def transform(self, rows: Array) -> Array:
        return rows

    def row_scales(self, squares: Array) -> Array:
        """What transforming multiplies rows of these squared norms by, under a metric that `scales_rows`.

        A transformed row then has unit length, perhaps by one more column in which queries have 0.
        """
        raise NotImplementedError

    def transform_queries(self, rows: Array) -> Array:
        return self.transform(rows)

    def transform_error(self, rows: Array) -> Array | float:
        """For each query, the most by which transforming can change its length to any row."""
        return 0.0

    def length(self, distance: Array) -> Array:
        return distance

    def lengths(self, distances: Any, queries: Array) -> Array:
        """The `length` of each query's distance, for a metric under which that depends on the query."""
        return self.length(distances)


class SquaredEuclidean(Metric):
    shortest, longest = 1e-155, 1e153

    def __init__(self, width: int) -> None:
        super().__init__("sqeuclidean", width)
        self.exact = exact.KeyDistance(norms.EUCLIDEAN, np.ones(1))

    def length(self, distance: Array) -> Array:
        return np.sqrt(distance)


class Cosine(Metric):
    """Transformed rows have unit length. Rows of zeros get an axis of their own, if the index holds any."""

    transforms, measures_unit_rows, shortest = True, True, 1e-155

    def __init__(self, rows: Array) -> None:
        super().__init__("cosine", rows.shape[1])
        self.exact, self.cost = exact.CosineDistance(norms.EUCLIDEAN, NO_NUMBERS), 4 * self.width
        self._axes = self.width + (not rows[:, 0].all() and not rows.any(axis=1).all())
        self.scales_rows = self._axes == self.width

    def for_rows(self, rows: Array) -> Metric:
        return Cosine(rows)

    def exact_form(self, rows: Array) -> Array:
        return frozen(self._unit_rows(rows, self.width + 1))

    def canonical(self, rows: Array) -> Array:
        return self.exact_form(as_floats(rows))

    def row_scales(self, squares: Array) -> Array:
        return squares**-0.5

    def transform(self, rows: Array) -> Array:
        return self._unit_rows(rows, self._axes)

    def transform_error(self, rows: Array) -> Array | float:
        return 0.0 if self._axes > self.width or rows[:, 0].all() else np.where(rows.any(axis=1), 0.0, np.inf)

    def length(self, distance: Array) -> Array:
        return np.sqrt(2 * np.minimum(distance, 3.0))

    def _unit_rows(self, rows: Array, axes: int) -> Array:
        unit = np.empty((len(rows), axes))
        exact.unit_rows(frozen(rows), unit, exact.scratch_for(self.width))
        return unit


class Haversine(Metric):
    """Transformed rows are points on the unit sphere, and lengths are chords."""

    transforms = True

    def __init__(self, rows: Array) -> None:
        if rows.shape[1] != 2:
            raise ValueError(f"The haversine metric needs 2 columns, latitude and longitude, not {rows.shape[1]}")
        super().__init__("haversine", 2)
        self.exact, self.cost = exact.HaversineDistance(norms.EUCLIDEAN, NO_NUMBERS), 300
        self._error = self._error_of(rows)

    def check(self, rows: Array, name: str, first_row: int = 0) -> float:
        peak = super().check(rows, name, first_row)
        if peak > 2 * math.pi + 1e-6:
            raise ValueError(f"The haversine metric takes radians, but {name} holds ±{peak:g}; use np.radians({name})")
        return peak

    def for_rows(self, rows: Array) -> Metric:
        return Haversine(rows)

    def exact_form(self, rows: Array) -> Array:
        return frozen(np.column_stack([rows, np.cos(rows[:, 0], dtype=np.float64)]))

    def transform(self, rows: Array) -> Array:
        points = np.empty((len(rows), 3))
        exact.sphere_points(frozen(rows), points)
        return points

    def transform_error(self, rows: Array) -> float:
        return max(self._error, self._error_of(rows))

    def length(self, distance: Array) -> Array:
        return 2 * np.sin(np.minimum(distance, math.pi) / 2)

    @staticmethod
    def _error_of(rows: Array) -> float:
        # Past a pole the formula's two terms cancel, and half the digits go.
        return 1e-14 if float(np.abs(rows[:, 0]).max()) <= math.pi / 2 else 1e-7


class Mahalanobis(Metric):
    """The Euclidean length of the differences times a square matrix."""

    transforms = True

    def __init__(self, rows: Array, whitening: Array) -> None:
        super().__init__("mahalanobis", rows.shape[1])
        self.exact, self.cost = exact.WhitenedDistance(norms.EUCLIDEAN, whitening.ravel()), self.width**2
        self._axes = Products(np.ascontiguousarray(whitening.T), norms.INNER_PRODUCT)
        self._centre = np.sort(sample_of(rows, 15), axis=0)[min(len(rows), 15) // 2].astype(np.float64)
        self._extent = np.maximum(rows.max(axis=0) - self._centre, self._centre - rows.min(axis=0))
        # Rounding follows the sizes of the products, however much of them cancels.
        self._gains = np.abs(whitening).sum(axis=1) * (self.width + 4) * 2.0**-51
        self._largest = self.longest / 2 / self.width / np.maximum(np.abs(whitening).max(axis=1), 1)

    def for_rows(self, rows: Array) -> Metric:
        return Mahalanobis(rows, self.exact.numbers.reshape(self.width, self.width))

    def transform(self, rows: Array) -> Array:
        return np.ascontiguousarray(self._axes.keys(rows - self._centre))

    def transform_error(self, rows: Array) -> Array:
        error: Array = np.einsum("ij,j->i", np.abs(rows - self._centre) + self._extent, self._gains)
        return error
