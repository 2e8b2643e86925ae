"""Measuring the pairs that a screen has left. All its kernels give the same distances, bit for bit."""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.search.blocks import block_start
from vicinal._kernels.search.distances import SMALLEST_SAFE_KEY, Distance, safe_key
from vicinal._kernels.search.ranking import Entries
from vicinal._kernels.search.summation import Differences, FourPairs, StridedDifferences, add_few, keys_of
from vicinal._kernels.simd import bits, item, lane_sum, load, lowest_bit, prefetch, spread, squared_differences, store
from vicinal._kernels.simd.methods import with_methods
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# Up to this width, the squared differences of bytes add up within 31 bits.
WIDEST_BYTES = 1 << 15
# A row is fetched this many pairs early, and no more of it than this many bytes: the processor follows on by itself.
_LEAD, _FETCHED = 8, 1024


@with_methods
class StoredRows(NamedTuple):
    """An index's copy of its rows, one after another. A *slot* is a place in the screen."""

    values: Array
    width: int
    shift: int  # 0, except in the subclass
    ids: Array  # the number of the row in each slot
    by_slot: bool  # if not, rows lie in their first order

    def less_query(self, slot: int, queries: Array, query: int) -> Differences:
        place = slot if self.by_slot else item(self.ids, slot)
        return Differences(self.values, place * self.width, 1, queries, query * queries.shape[1])


class BlockRows(StoredRows):
    """Rows that are the screen's own points: by slot, in transposed blocks of 2**shift."""

    def less_query(self, slot: int, queries: Array, query: int) -> Differences:
        start = block_start(slot, self.shift, self.width)
        return StridedDifferences(self.values, start, 1 << self.shift, queries, query * queries.shape[1])


class Pairs(NamedTuple):
    """What a screen could not rule out."""

    queries: Array
    slots: Array


@inline
def _fetch(rows: StoredRows, pairs: Pairs, start: int, stop: int) -> None:
    """Narrow rows that lie by slot were mostly sorted along with their neighbours, and are in the cache."""
    if not rows.by_slot or (not rows.shift and rows.width >= 16):
        line = 64 >> lowest_bit(rows.values.itemsize)
        last = min(rows.width, line * (_FETCHED // 64)) - 1
        for at in range(start, stop):
            slot = item(pairs.slots, at)
            first, column = (slot if rows.by_slot else item(rows.ids, slot)) * rows.width, 0
            while column < last:
                prefetch(rows.values, first + column)
                column += line
            prefetch(rows.values, first + last)


@inline
def _pair(rows: StoredRows, queries: Array, pairs: Pairs, at: int, out: Entries) -> Differences:
    """Also note the pair's row."""
    store(out.rows, at, item(rows.ids, item(pairs.slots, at)))
    return rows.less_query(item(pairs.slots, at), queries, item(pairs.queries, at))


@kernel
def measure(
    distance: Any, rows: StoredRows, queries: Array, pairs: Pairs, count: int, out: Entries, scratch: Array
) -> int:
    """Write the distance and row of the first `count` pairs, and return how many distances are NaN."""
    failures = 0
    for at in range(count):
        _fetch(rows, pairs, at + _LEAD, min(at + _LEAD + 1, count))
        result = distance.between(_pair(rows, queries, pairs, at, out), rows.width, scratch)
        store(out.distances, at, result)
        failures += result != result
    return failures


@kernel
def measure_narrow(
    distance: Distance, rows: StoredRows, queries: Array, pairs: Pairs, count: int, out: Entries, _: Array
) -> int:
    """`measure` for a plain Distance and under eight columns."""
    for at in range(count):
        pair = _pair(rows, queries, pairs, at, out)
        store(out.distances, at, lane_sum(add_few(distance.norm, spread(np.float64, 0, 1), pair, 0, rows.width)))
    return _take_roots(distance, rows, queries, pairs, count, out)


@kernel
def measure_wide(
    distance: Distance, rows: StoredRows, queries: Array, pairs: Pairs, count: int, out: Entries, scratch: Array
) -> int:
    """`measure` for a plain Distance, four pairs at a time."""
    for at in range(0, count, 4):
        _fetch(rows, pairs, at + _LEAD, min(at + _LEAD + 4, count))
        four = (
            _pair(rows, queries, pairs, at, out),
            _pair(rows, queries, pairs, min(at + 1, count - 1), out),
            _pair(rows, queries, pairs, min(at + 2, count - 1), out),
            _pair(rows, queries, pairs, min(at + 3, count - 1), out),
        )
        keys = keys_of(distance.norm, FourPairs(four), rows.width, scratch, spread(np.float64, 0, 4))
        store(out.distances, at, keys)
    return _take_roots(distance, rows, queries, pairs, count, out)


@inline
def _take_roots(distance: Distance, rows: StoredRows, queries: Array, pairs: Pairs, count: int, out: Entries) -> int:
    """Turn keys into distances, in a pass of its own so that no sum waits for a root. Return how many are NaN."""
    failures = 0
    for at in range(0, count, 16):
        keys = load(out.distances, at, 16)
        unsafe = ~bits((keys > SMALLEST_SAFE_KEY) & (keys < math.inf)) & (1 << min(count - at, 16)) - 1
        while unsafe:
            one, unsafe = at + lowest_bit(unsafe), unsafe & unsafe - 1
            key = safe_key(item(out.distances, one), _pair(rows, queries, pairs, one, out), rows.width)
            store(out.distances, one, key)
            failures += key != key
    for at in range(count):
        store(out.distances, at, distance.norm.length(item(out.distances, at)))
    return failures


@kernel
def measure_bytes(
    distance: Distance, rows: StoredRows, queries: Array, pairs: Pairs, count: int, out: Entries, _: Array
) -> int:
    """`measure` for Euclidean distances between rows of bytes. Their sums are whole, so any order gives the same."""
    for at in range(count):
        _fetch(rows, pairs, at + _LEAD, min(at + _LEAD + 1, count))
        pair, sums, column = _pair(rows, queries, pairs, at, out), spread(np.int32, 0, 16), 0
        while column + 32 <= rows.width:
            q = load(queries, pair.query_start + column, 32)
            sums, column = sums + squared_differences(pair.row_lanes(column, q), q), column + 32
        rest = spread(np.float64, 0, 8)
        while column + 8 <= rows.width:
            rest, column = distance.norm.add(rest, pair.lanes(column, rest), 0), column + 8
        last = add_few(distance.norm, spread(np.float64, 0, 1), pair, column, rows.width)
        store(out.distances, at, math.sqrt(lane_sum(sums) + lane_sum(rest) + lane_sum(last)))
    return 0
