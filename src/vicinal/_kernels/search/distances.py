"""The float64 distances that define every answer. Screens only decide which rows are worth measuring."""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.search.norms import CHEBYSHEV, EUCLIDEAN, Norm
from vicinal._kernels.search.summation import STACK, Differences, DifferingBits, Multiplied, Stored, Weighted, key_of
from vicinal._kernels.simd import item, lane_sum, load_like, spread, store
from vicinal._kernels.simd.methods import with_methods
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine

# A key below this may have lost terms to underflow.
SMALLEST_SAFE_KEY = 1e-280
# A key is compared with its limit after so many columns.
_STRETCH = 64
# Two numbers that are each this much smaller have a product, and sums of such, within float64's range.
_SHRINK = 2.0**-530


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


@inline
def _products(values: Array, start: int, others: Array, other_start: int, width: int) -> float:
    """An inner product, summed in whatever order is quick."""
    sums, one, column = spread(np.float64, 0, 8), spread(np.float64, 0, 1), 0
    while column + 8 <= width:
        sums += load_like(values, start + column, 1, sums) * load_like(others, other_start + column, 1, sums)
        column += 8
    while column < width:
        one += load_like(values, start + column, 1, one) * load_like(others, other_start + column, 1, one)
        column += 1
    return lane_sum(sums) + lane_sum(one)


@kernel
def row_norms(rows: Array, out: Array) -> None:
    width = rows.shape[1]
    for row in range(len(rows)):
        store(out, row, math.sqrt(_products(rows, row * width, rows, row * width, width)))


@kernel
def lifted_rows(rows: Array, unit: float, longest: float, out: Array) -> None:
    """rows * unit / longest, with one more column that brings each to unit length."""
    width, inverse = rows.shape[1], 1 / longest
    for row in range(len(rows)):
        start = row * (width + 1)
        for column in range(width):
            store(out, start + column, item(rows, row * width + column) * unit * inverse)
        store(out, start + width, math.sqrt(max(1 - _products(out, start, out, start, width), 0.0)))


@inline
def _exceeds(norm: Norm, terms: Any, width: int, key: float) -> bool:
    """Whether some leading columns alone give a larger key, by more than rounding and underflow can explain."""
    totals, column, reach = spread(np.float64, 0, 8), 0, key * (1 + 1e-9) + 1e-270
    while column + 8 <= width:
        stop = min(column + _STRETCH, width)
        while column + 8 <= stop:
            totals, column = norm.add(totals, terms.lanes(column, totals), 0), column + 8
        if lane_sum(norm.fold(totals)) > reach:
            return True
    return False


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

    def is_beyond(self, pair: Differences, width: int, limit: float, scratch: Array) -> bool:
        """A quick screen for a row that is not laid out: if true, the distance is above the limit."""
        key = self.norm.key(limit * (1 + 1e-11) + 1e-300)
        return _exceeds(self.norm, self.terms(pair, width, scratch), width, key)


class WeightedDistance(Distance):
    """Each column's difference times its number."""

    def terms(self, pair: Differences, width: int, scratch: Array) -> Any:
        return Weighted(pair, self.numbers)


class BitDistance(Distance):
    """The number of bits that differ between rows of bytes."""

    def terms(self, pair: Differences, width: int, scratch: Array) -> Any:
        return DifferingBits(pair)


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

    def is_beyond(self, pair: Differences, width: int, limit: float, scratch: Array) -> bool:
        return False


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

    def is_beyond(self, pair: Differences, width: int, limit: float, scratch: Array) -> bool:
        return _exceeds(self.norm, pair, width, limit * item(self.numbers, 0))


class NegatedProduct(Distance):
    """Minus the inner product. It is infinite only if the sum is out of range, and not if just some terms are."""

    def between(self, pair: Differences, width: int, scratch: Array) -> float:
        product = key_of(self.norm, Multiplied(pair, 1.0), width, scratch)
        if not abs(product) < math.inf:
            product = key_of(self.norm, Multiplied(pair, _SHRINK), width, scratch) / _SHRINK / _SHRINK
        return 0.0 - product

    def is_beyond(self, pair: Differences, width: int, limit: float, scratch: Array) -> bool:
        return False


class CosineDistance(Distance):
    """Half the squared distance between unit rows: 1 - cos, without its cancellation. Queries come from `unit_rows`."""

    def between(self, pair: Differences, width: int, scratch: Array) -> float:
        for column in range(0, width & -8, 8):
            store(scratch, STACK + column, pair.row_lanes(column, spread(np.float64, 0, 8)))
        for column in range(width & -8, width):
            store(scratch, STACK + column, pair.row_lanes(column, spread(np.float64, 0, 1)))
        row_is_zero, query_is_zero = not _normalise(scratch, width), item(pair.queries, pair.query_start + width) == 1
        if row_is_zero or query_is_zero:
            return 0.0 if row_is_zero and query_is_zero else 1.0
        return key_of(self.norm, Differences(scratch, STACK, 1, pair.queries, pair.query_start), width, scratch) / 2

    def is_beyond(self, pair: Differences, width: int, limit: float, scratch: Array) -> bool:
        square = _products(pair.values, pair.start, pair.values, pair.start, width)
        product = _products(pair.values, pair.start, pair.queries, pair.query_start, width)
        return SMALLEST_SAFE_KEY < square < math.inf and product < (1 - limit - 1e-9) * math.sqrt(square)


class HaversineDistance(Distance):
    """The angle between (latitude, longitude) pairs. Queries carry the cosine of their latitude as a third column."""

    def between(self, pair: Differences, width: int, scratch: Array) -> float:
        north, east = math.sin(_term(pair, 0) / 2), math.sin(_term(pair, 1) / 2)
        latitude = lane_sum(pair.row_lanes(0, spread(np.float64, 0, 1)))
        cosines = math.cos(latitude) * item(pair.queries, pair.query_start + 2)
        haversine = north * north + cosines * (east * east)
        return 2 * math.asin(math.sqrt(min(max(haversine, 0.0), 1.0)))
