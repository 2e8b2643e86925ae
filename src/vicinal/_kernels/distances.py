"""The float64 distances that define every answer. Screens only decide which rows are worth measuring.

Terms are added in the order of NumPy's `sum`, so a Euclidean distance equals `np.sqrt(((x - q) ** 2).sum())` bit for
bit, wherever that neither overflows nor underflows.
"""

import math
from typing import NamedTuple

import numpy as np

from vicinal._kernels.methods import with_methods
from vicinal._kernels.norms import CHEBYSHEV, EUCLIDEAN, Norm
from vicinal._kernels.pairs import Pairs
from vicinal._kernels.simd import item, load, prefetch, spread, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine

# A key below this may have lost terms to underflow.
_SMALLEST_SAFE_KEY = 1e-280
_LONGEST_RUN = 128
_LOOKAHEAD = 6


class Rows(NamedTuple):
    """An index's copy of its rows. A *slot* is a place in it; blocks of 2**shift slots lie transposed."""

    values: Array
    width: int
    shift: int


def scratch_for(width: int) -> Array:
    """Room for two rows, and behind them the stack of `_long_key`."""
    return np.empty(2 * width + 128)


@inline
def _run_key(norm: Norm, terms: Array, start: int, stop: int) -> float:
    total = spread(terms, 0, 1)
    if stop - start >= 8:
        totals = spread(terms, 0, 8)
        while start + 8 <= stop:
            totals = norm.add(totals, load(terms, start, 8), 0)
            start += 8
        total = spread(terms, norm.fold(totals), 1)
    while start < stop:
        total = norm.add(total, load(terms, start, 1), 0)
        start += 1
    return norm.fold(total)  # type: ignore[no-any-return]


@subroutine
def _long_key(norm: Norm, terms: Array, width: int) -> float:
    """Halve the columns until runs are short. The stack holds, for each split, its right size or else its left key."""
    top, start, size = 2 * width, 0, width
    while True:
        while size > _LONGEST_RUN:
            half = size >> 4 << 3
            store(terms, top, size - half)
            top, size = top + 2, half
        key = _run_key(norm, terms, start, start + size)
        start += size
        while top > 2 * width and item(terms, top - 2) == 0:
            key = norm.join(item(terms, top - 1), key)
            top -= 2
        if top == 2 * width:
            return key
        size = int(item(terms, top - 2))
        store(terms, top - 2, 0)
        store(terms, top - 1, key)


@inline
def key_of(norm: Norm, terms: Array, width: int) -> float:
    return _run_key(norm, terms, 0, width) if width <= _LONGEST_RUN else _long_key(norm, terms, width)


@subroutine
def _rescaled_length(norm: Norm, terms: Array, width: int) -> float:
    peak = 0.0
    for column in range(width):
        size = abs(item(terms, column))
        if not size < math.inf:
            return math.inf
        peak = size if size > peak else peak
    if peak == 0:
        return 0.0
    # A power of two rounds nothing, so ties stay ties; but under a large p only the peak itself keeps terms in range.
    unit = math.ldexp(0.5, math.frexp(peak)[1]) if norm.p <= 512 else peak
    for column in range(width):
        store(terms, column, item(terms, column) / unit)
    return unit * norm.length(_long_key(norm, terms, width))  # type: ignore[no-any-return]


@inline
def length_of(norm: Norm, terms: Array, width: int) -> float:
    key = key_of(norm, terms, width)
    if _SMALLEST_SAFE_KEY < key < math.inf:
        return norm.length(key)  # type: ignore[no-any-return]
    return _rescaled_length(norm, terms, width)


@inline
def _subtract(rows: Rows, at: int, queries: Array, query_at: int, out: Array) -> None:
    if rows.shift == 0:
        for column in range(rows.width):
            store(out, column, np.float64(item(rows.values, at + column)) - item(queries, query_at + column))
    else:
        for column in range(rows.width):
            value = item(rows.values, at + (column << rows.shift))
            store(out, column, np.float64(value) - item(queries, query_at + column))


@subroutine
def _normalise(values: Array, width: int) -> bool:
    """Scale to unit length, unless all is zero. Dividing by the peak first makes parallel rows equal to the last bit."""
    peak = key_of(CHEBYSHEV, values, width)
    if peak == 0:
        return False
    for column in range(width):
        store(values, column, item(values, column) / peak)
    factor = 1 / math.sqrt(key_of(EUCLIDEAN, values, width))
    for column in range(width):
        store(values, column, item(values, column) * factor)
    return True


@kernel
def unit_rows(rows: Array, out: Array, scratch: Array) -> None:
    """Rows of unit length. If `out` has one more column, it is 1 for a row of zeros and otherwise 0."""
    width, axes = rows.shape[1], out.shape[1]
    for row in range(rows.shape[0]):
        for column in range(width):
            store(scratch, column, item(rows, row * width + column))
        store(scratch, width, 0.0 if _normalise(scratch, width) else 1.0)
        for column in range(axes):
            store(out, row * axes + column, item(scratch, column))


@kernel
def sphere_points(rows: Array, out: Array) -> None:
    """(latitude, longitude) rows as points on the unit sphere."""
    for row in range(len(rows)):
        latitude, longitude = np.float64(rows[row, 0]), np.float64(rows[row, 1])
        ring = math.cos(latitude)
        out[row, 0], out[row, 1], out[row, 2] = (
            ring * math.cos(longitude),
            ring * math.sin(longitude),
            math.sin(latitude),
        )


@with_methods
class Distance(NamedTuple):
    """The norm of the differences. Subclasses give `numbers` a meaning."""

    norm: Norm
    numbers: Array

    def between(self, rows: Rows, at: int, queries: Array, query_at: int, scratch: Array) -> float:
        _subtract(rows, at, queries, query_at, scratch)
        return length_of(self.norm, scratch, rows.width)


class KeyDistance(Distance):
    """The key over numbers[0]: the squared Euclidean and Hamming distances."""

    def between(self, rows: Rows, at: int, queries: Array, query_at: int, scratch: Array) -> float:
        _subtract(rows, at, queries, query_at, scratch)
        return key_of(self.norm, scratch, rows.width) / item(self.numbers, 0)  # type: ignore[no-any-return]


class WeightedDistance(Distance):
    """Each column's difference times its number."""

    def between(self, rows: Rows, at: int, queries: Array, query_at: int, scratch: Array) -> float:
        _subtract(rows, at, queries, query_at, scratch)
        for column in range(rows.width):
            store(scratch, column, item(scratch, column) * item(self.numbers, column))
        return length_of(self.norm, scratch, rows.width)


class WhitenedDistance(Distance):
    """The differences times a square matrix."""

    def between(self, rows: Rows, at: int, queries: Array, query_at: int, scratch: Array) -> float:
        width = rows.width
        _subtract(rows, at, queries, query_at, scratch)
        for column in range(width):
            store(scratch, width + column, item(scratch, column))
            store(scratch, column, 0.0)
        for column in range(width):
            difference = item(scratch, width + column)
            for axis in range(width):
                store(scratch, axis, item(scratch, axis) + difference * item(self.numbers, column * width + axis))
        return length_of(self.norm, scratch, width)


class CosineDistance(Distance):
    """Half the squared distance between unit rows: 1 - cos, without its cancellation. Queries come from `unit_rows`."""

    def between(self, rows: Rows, at: int, queries: Array, query_at: int, scratch: Array) -> float:
        for column in range(rows.width):
            store(scratch, column, item(rows.values, at + (column << rows.shift)))
        row_is_zero, query_is_zero = not _normalise(scratch, rows.width), item(queries, query_at + rows.width) == 1
        if row_is_zero or query_is_zero:
            return 0.0 if row_is_zero and query_is_zero else 1.0
        for column in range(rows.width):
            store(scratch, column, item(scratch, column) - item(queries, query_at + column))
        return key_of(self.norm, scratch, rows.width) / 2


class HaversineDistance(Distance):
    """The angle between (latitude, longitude) pairs. Queries carry the cosine of their latitude as a third column."""

    def between(self, rows: Rows, at: int, queries: Array, query_at: int, scratch: Array) -> float:
        latitude, longitude = np.float64(item(rows.values, at)), np.float64(item(rows.values, at + (1 << rows.shift)))
        north = math.sin((latitude - item(queries, query_at)) / 2)
        east = math.sin((longitude - item(queries, query_at + 1)) / 2)
        haversine = north * north + math.cos(latitude) * item(queries, query_at + 2) * (east * east)
        return 2 * math.asin(math.sqrt(0.0 if haversine < 0 else 1.0 if haversine > 1 else haversine))


@inline
def _start_of(rows: Rows, slot: int) -> int:
    return ((slot >> rows.shift) * rows.width << rows.shift) + (slot & (1 << rows.shift) - 1)


@kernel
def measure(
    distance: Distance, rows: Rows, queries: Array, pairs: Pairs, start: int, stop: int, scratch: Array
) -> None:
    """Fill in the distances of some pairs."""
    for pair in range(start, stop):
        if rows.shift == 0 and pair + _LOOKAHEAD < stop:
            ahead = item(pairs.slots, pair + _LOOKAHEAD) * rows.width
            for column in range(0, min(rows.width, 128), 16):
                prefetch(rows.values, ahead + column)
        at, query_at = _start_of(rows, item(pairs.slots, pair)), item(pairs.queries, pair) * queries.shape[1]
        store(pairs.distances, pair, distance.between(rows, at, queries, query_at, scratch))
