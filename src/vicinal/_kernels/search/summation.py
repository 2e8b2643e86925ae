"""The key of a vector of differences, with its terms added in the order of NumPy's `sum`.

So a Euclidean distance equals `np.sqrt(((x - q) ** 2).sum())` bit for bit, where that stays within float64's range.
"""

from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.search.norms import Norm
from vicinal._kernels.simd import Lanes, differing_bits, item, joined, lane_sum, load_like, spread, store
from vicinal._kernels.simd.methods import with_methods
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline

_LONGEST_RUN = 128
# Elements at the start of a scratch array that `keys_of` uses as its stack: a frame for each halving.
_FRAME = 5
STACK = 32 * _FRAME


@with_methods
class Differences(NamedTuple):
    """A row less a query."""

    values: Array
    start: int
    stride: int  # 1, except in subclasses
    queries: Array
    query_start: int

    def row_lanes(self, column: int, like: Lanes) -> Lanes:
        return load_like(self.values, self.start + column, 1, like)

    def query_lanes(self, column: int, like: Lanes) -> Lanes:
        return load_like(self.queries, self.query_start + column, 1, like)

    def lanes(self, column: int, like: Lanes) -> Lanes:
        return self.row_lanes(column, like) - self.query_lanes(column, like)


class StridedDifferences(Differences):
    def row_lanes(self, column: int, like: Lanes) -> Lanes:
        return load_like(self.values, self.start + column * self.stride, self.stride, like)


class Weighted(NamedTuple):
    differences: Differences
    factors: Array

    def lanes(self, column: int, like: Lanes) -> Lanes:
        return self.differences.lanes(column, like) * load_like(self.factors, column, 1, like)


class Multiplied(NamedTuple):
    """A row times a query, each first times a factor."""

    pair: Differences
    factor: float

    def lanes(self, column: int, like: Lanes) -> Lanes:
        return self.pair.row_lanes(column, like) * self.factor * (self.pair.query_lanes(column, like) * self.factor)


class DifferingBits(NamedTuple):
    """For each byte of a row, the number of bits in which it differs from the query's."""

    pair: Differences

    def lanes(self, column: int, like: Lanes) -> Lanes:
        return differing_bits(self.pair.row_lanes(column, like), self.pair.query_lanes(column, like))


class Stored(NamedTuple):
    """Numbers that follow the stack in a scratch array."""

    scratch: Array

    def lanes(self, column: int, like: Lanes) -> Lanes:
        return load_like(self.scratch, STACK + column, 1, like)


class FourPairs(NamedTuple):
    """Side by side, so that no sum waits for the one before."""

    pairs: tuple[Differences, Differences, Differences, Differences]

    def lanes(self, column: int, like: Lanes) -> Lanes:
        a, b, c, d = self.pairs
        return joined((a.lanes(column, like), b.lanes(column, like), c.lanes(column, like), d.lanes(column, like)))


@inline
def add_few(norm: Norm, total: Lanes, terms: Any, start: int, stop: int) -> Lanes:
    """Under eight terms are added one by one."""
    while start < stop:
        total = norm.add(total, terms.lanes(start, spread(np.float64, 0, 1)), 0)
        start += 1
    return total


@inline
def _run_keys(norm: Norm, terms: Any, start: int, stop: int, zeros: Lanes) -> Lanes:
    total = zeros
    if stop - start >= 8:
        totals = joined((zeros, zeros, zeros, zeros, zeros, zeros, zeros, zeros))
        while start + 8 <= stop:
            totals = norm.add(totals, terms.lanes(start, spread(np.float64, 0, 8)), 0)
            start += 8
        total = norm.fold(totals)
    return add_few(norm, total, terms, start, stop)


@inline
def keys_of(norm: Norm, terms: Any, width: int, stack: Array, zeros: Lanes) -> Lanes:
    """A key in each lane of `zeros`. The columns are halved until runs are short.

    The stack holds, for each split, the size of its right half, or else zero and then the keys of its left.
    """
    top, start, size = 0, 0, width
    while True:
        while size > _LONGEST_RUN:
            half = size >> 4 << 3
            store(stack, top, size - half)
            top, size = top + _FRAME, half
        keys = _run_keys(norm, terms, start, start + size, zeros)
        start += size
        while top and item(stack, top - _FRAME) == 0:
            top -= _FRAME
            keys = norm.join(load_like(stack, top + 1, 1, keys), keys)
        if not top:
            return keys
        size = int(item(stack, top - _FRAME))
        store(stack, top - _FRAME, 0)
        store(stack, top - _FRAME + 1, keys)


@inline
def key_of(norm: Norm, terms: Any, width: int, stack: Array) -> float:
    return lane_sum(keys_of(norm, terms, width, stack, spread(np.float64, 0, 1)))
