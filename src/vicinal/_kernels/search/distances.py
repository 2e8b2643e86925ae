"""The float64 distances that define every answer. Screens only decide which rows are worth measuring."""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.search.norms import CHEBYSHEV, EUCLIDEAN, Norm
from vicinal._kernels.search.summation import STACK, Differences, Stored, Weighted, key_of
from vicinal._kernels.simd import item, lane_sum, spread, store
from vicinal._kernels.simd.methods import with_methods
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine

# A key below this may have lost terms to underflow.
SMALLEST_SAFE_KEY = 1e-280


def scratch_for(width: int) -> Array:
    return np.empty(STACK + width)


@inline
def _term(terms: Any, column: int) -> float:
    return lane_sum(terms.lanes(column, spread(np.float64, 0, 1)))


@inline
def safe_key(key: float, terms: Any, width: int) -> float:
    """The key, or NaN if it is out of float64's range."""
    if SMALLEST_SAFE_KEY < key < math.inf:
        return key
    column = 0
    while column < width and _term(terms, column) == 0:
        column += 1
    return 0.0 if column == width else math.nan


@subroutine
def _normalise(scratch: Array, width: int) -> bool:
    """Scale a stored row to unit length, unless it is zero. Dividing by the peak first makes parallel rows equal."""
    peak = key_of(CHEBYSHEV, Stored(scratch), width, scratch)
    if peak == 0:
        return False
    for at in range(STACK, STACK + width):
        store(scratch, at, item(scratch, at) / peak)
    factor = 1 / math.sqrt(key_of(EUCLIDEAN, Stored(scratch), width, scratch))
    for at in range(STACK, STACK + width):
        store(scratch, at, item(scratch, at) * factor)
    return True


@kernel
def unit_rows(rows: Array, out: Array, scratch: Array) -> None:
    """Rows of unit length. If `out` has one more column, it is 1 for a row of zeros and otherwise 0."""
    width, axes = rows.shape[1], out.shape[1]
    for row in range(rows.shape[0]):
        for column in range(width):
            store(scratch, STACK + column, item(rows, row * width + column))
        store(out, row * axes + axes - 1, 0.0 if _normalise(scratch, width) else 1.0)
        for column in range(width):
            store(out, row * axes + column, item(scratch, STACK + column))


@kernel
def sphere_points(rows: Array, out: Array) -> None:
    """(latitude, longitude) rows as points on the unit sphere."""
    for row in range(len(rows)):
        latitude, longitude = np.float64(rows[row, 0]), np.float64(rows[row, 1])
        ring = math.cos(latitude)
        out[row, 0], out[row, 1] = ring * math.cos(longitude), ring * math.sin(longitude)
        out[row, 2] = math.sin(latitude)


@with_methods
class Distance(NamedTuple):
    """The norm of the differences. Subclasses give `numbers` a meaning."""

    norm: Norm
    numbers: Array

    def terms(self, pair: Differences, width: int, scratch: Array) -> Any:
        return pair

    def between(self, pair: Differences, width: int, scratch: Array) -> float:
        """The distance, or NaN if it must be `Rescaled`."""
        terms = self.terms(pair, width, scratch)
        return self.norm.length(safe_key(key_of(self.norm, terms, width, scratch), terms, width))


class WeightedDistance(Distance):
    """Each column's difference times its number."""

    def terms(self, pair: Differences, width: int, scratch: Array) -> Any:
        return Weighted(pair, self.numbers)


class WhitenedDistance(Distance):
    """The differences times a square matrix."""

    def terms(self, pair: Differences, width: int, scratch: Array) -> Any:
        for axis in range(width):
            store(scratch, STACK + axis, 0.0)
        for column in range(width):
            difference = _term(pair, column)
            for axis in range(width):
                product = difference * item(self.numbers, column * width + axis)
                store(scratch, STACK + axis, item(scratch, STACK + axis) + product)
        return Stored(scratch)


class Rescaled(NamedTuple):
    """A distance whose terms are first brought near 1, for the few pairs whose keys overflow or underflow."""

    distance: Distance

    def between(self, pair: Differences, width: int, scratch: Array) -> float:
        norm, terms, peak = self.distance.norm, self.distance.terms(pair, width, scratch), 0.0
        for column in range(width):
            size = abs(_term(terms, column))
            if not size < math.inf:
                return math.inf
            peak = max(peak, size)
        # A power of two rounds nothing, so ties stay ties; but under a large p only the peak keeps the terms in range.
        unit = math.ldexp(0.5, math.frexp(peak)[1]) if norm.p <= 512 else peak
        for column in range(width):
            store(scratch, STACK + column, _term(terms, column) / unit)
        return unit * norm.length(key_of(norm, Stored(scratch), width, scratch))


class KeyDistance(Distance):
    """The key over numbers[0]: the squared Euclidean and Hamming distances."""

    def between(self, pair: Differences, width: int, scratch: Array) -> float:
        return key_of(self.norm, pair, width, scratch) / item(self.numbers, 0)


class CosineDistance(Distance):
    """Half the squared distance between unit rows: 1 - cos, without its cancellation. Queries come from `unit_rows`."""

    def between(self, pair: Differences, width: int, scratch: Array) -> float:
        for column in range(width):
            store(scratch, STACK + column, item(pair.values, pair.start + column * pair.stride))
        row_is_zero, query_is_zero = not _normalise(scratch, width), item(pair.queries, pair.query_start + width) == 1
        if row_is_zero or query_is_zero:
            return 0.0 if row_is_zero and query_is_zero else 1.0
        return key_of(self.norm, Differences(scratch, STACK, 1, pair.queries, pair.query_start), width, scratch) / 2


class HaversineDistance(Distance):
    """The angle between (latitude, longitude) pairs. Queries carry the cosine of their latitude as a third column."""

    def between(self, pair: Differences, width: int, scratch: Array) -> float:
        north, east = math.sin(_term(pair, 0) / 2), math.sin(_term(pair, 1) / 2)
        cosines = math.cos(np.float64(item(pair.values, pair.start))) * item(pair.queries, pair.query_start + 2)
        haversine = north * north + cosines * (east * east)
        return 2 * math.asin(math.sqrt(min(max(haversine, 0.0), 1.0)))
