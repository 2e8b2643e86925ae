"""Loops for rows that are not laid out, and for rows that are removed or not chosen."""

import math
from typing import Any

import numpy as np

from vicinal._kernels.search.cutting import replace_largest
from vicinal._kernels.search.norms import Norm
from vicinal._kernels.search.ranking import OVERRUN
from vicinal._kernels.search.summation import Differences
from vicinal._kernels.simd import bit_count, bits, item, load, load_like, lowest_bit, prefetch, spread, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine

_LANES = 16
# New entries that a list takes by insertion.
_FEW = 64
# Columns of a row that are fetched ahead. Most far rows are known by then.
_FETCHED = 128
SPARE_PLACES = 6


@inline
def _skip_far(norm: Norm, columns: Array, stop: int, queries: Array, query: int, limit: float) -> tuple[int, int]:
    """Go back from `stop` over whole vectors of rows beyond the limit. Return where, and a bit for each near row."""
    width, stride = columns.shape
    reach = norm.key(limit) * (1 + 1e-12) + 1e-270  # margins for rounding and for underflow
    while stop >= _LANES:
        keys = spread(np.float64, 0, _LANES)
        for column in range(width):
            values = load_like(columns, column * stride + stop - _LANES, 1, keys)
            keys = norm.add(keys, values, item(queries, query * width + column))
        near = bits(keys <= reach)
        if near:
            return stop, near
        stop -= _LANES
    return stop, -1


@inline
def _place(places: Array, row: int) -> int:
    return item(places, row) if len(places) else row


@inline
def _fetch(rows: Array, start: int, count: int) -> None:
    column, line = 0, 64 // rows.itemsize
    while column < count:
        prefetch(rows, start + column)
        column += line
    prefetch(rows, start + count - 1)


@inline
def _skip_beyond(
    distance: Any, rows: Array, places: Array, stop: int, queries: Array, query: int, limit: float, scratch: Array
) -> tuple[int, int]:
    """As `_skip_far`, for rows that lie one after another. The processor foresees neither places nor the step back."""
    width = rows.shape[1]
    while stop >= _LANES:
        near = 0
        for row in range(stop - _LANES, stop):
            _fetch(rows, _place(places, max(row - _LANES, 0)) * width, min(width, _FETCHED))
            pair = Differences(rows, _place(places, row) * width, 1, queries, query * queries.shape[1])
            near |= (not distance.is_beyond(pair, width, limit, scratch)) << row - stop + _LANES
        if near:
            return stop, near
        stop -= _LANES
    return stop, -1


@subroutine
def _rank_few(distances: Array, numbers: Array, start: int, stop: int, limit: float) -> int:
    """Sort a short list in place, drop what is past the limit, and return where it then ends."""
    end = start
    for entry in range(start, stop):
        distance, number, place = item(distances, entry), item(numbers, entry), end
        if distance <= limit:
            while place > start and (item(distances, place - 1), item(numbers, place - 1)) > (distance, number):
                store(distances, place, item(distances, place - 1))
                store(numbers, place, item(numbers, place - 1))
                place -= 1
            store(distances, place, distance)
            store(numbers, place, number)
            end += 1
    return end


@kernel
def append_near(
    distance: Any,
    rows: Array,
    places: Array,
    extent: tuple[bool, int, int],
    queries: Array,
    k: int,
    radii: Array,
    found: tuple[Array, Array, Array, Array],
    out: tuple[Array, Array, Array],
    line: Array,
    scratch: Array,
) -> tuple[int, bool]:
    """Copy each list of `found`, with the rows that are within its radius, if any, and among the k nearest, unless 0.

    `extent` says whether the rows lie transposed, for which the distance must be a plain norm; how many there are; and
    the number of the first. If there are `places`, only the rows at those count. `out` gets offsets, distances and row
    numbers, and the scratch has k spare elements at its end. `line` has room for one row. Plain tuples are quicker to
    pass than named ones.

    Return the entries that `out` needs, or -1 if a distance must be rescaled; and whether the lists are ranked already.
    """
    transposed, count, first_number = extent
    asked, offsets, known, known_numbers = found
    ends, distances, numbers = out
    width = rows.shape[0] if transposed else rows.shape[1]
    room, heap = len(numbers) - OVERRUN, scratch[len(scratch) - k :]
    at, needed, are_ranked = 0, 0, True
    store(ends, 0, 0)
    for position in range(len(asked)):
        query, first, last, start = item(asked, position), item(offsets, position), item(offsets, position + 1), at
        limit = item(radii, query) if len(radii) else math.inf
        for place in range(k):
            store(heap, k - 1 - place, item(known, first + place) if first + place < last else limit)
        limit = item(heap, 0) if k else limit
        for entry in range(first, last):
            store(distances, min(at, room), item(known, entry))
            store(numbers, min(at, room), item(known_numbers, entry))
            at += 1
        # Newest first: in data that drifts those are the nearest, and the limit sinks at once.
        stop, near = count, -1
        while stop > 0:
            if transposed:
                stop, near = _skip_far(distance.norm, rows, stop, queries, query, limit)
            else:
                stop, near = _skip_beyond(distance, rows, places, stop, queries, query, limit, scratch)
            for row in range(max(stop - _LANES, 0), stop):  # forwards, as the processor prefetches
                if not near >> row - stop + _LANES & 1:
                    continue
                for column in range(width * transposed):
                    store(line, column, item(rows, column * rows.shape[1] + row))
                values, place = (line, 0) if transposed else (rows, _place(places, row) * width)
                pair = Differences(values, place, 1, queries, query * queries.shape[1])
                result = distance.between(pair, width, scratch)
                if result <= limit:
                    store(distances, min(at, room), result)
                    store(numbers, min(at, room), first_number + row)
                    at += 1
                    if k and result < limit:
                        replace_largest(heap, result)
                        limit = item(heap, 0)
                elif math.isnan(result):
                    return -1, False
            stop -= _LANES
        needed = max(needed, at)
        are_ranked &= at <= room and at - start - (last - first) <= _FEW
        if are_ranked:
            at = _rank_few(distances, numbers, start, at, limit)
        store(ends, position + 1, at)
    return needed, are_ranked


@kernel
def list_chosen(mask: Array, out: Array) -> int:
    """List the places of the bytes that are not 0, and return their number. `out` has SPARE_PLACES more than that."""
    count, whole = 0, len(mask) & -64
    for start in range(0, whole, 64):
        chosen = bits(load(mask, start, 64) != 0)
        at, count = count, count + bit_count(chosen)
        while chosen:
            for _ in range(SPARE_PLACES):  # whether or not there are so many, which no branch could foresee
                store(out, at, start + lowest_bit(chosen))
                at, chosen = at + 1, chosen & chosen - 1
    for place in range(whole, len(mask)):
        if item(mask, place):
            store(out, count, place)
            count += 1
    return count


@kernel
def drop_removed(
    found: tuple[Array, Array, Array],
    remains: Array,
    k: int,
    depth: int,
    out: tuple[Array, Array, Array],
    lacking: Array,
) -> int:
    """Copy each list's k nearest remaining rows and their ties, or all if k is 0.

    Only `depth` entries of a list are sure to be the nearest. If those are all there and fewer than k of them remain,
    the list comes out empty, and its position goes into `lacking`. Return how many do.
    """
    (offsets, distances, places), (ends, kept_distances, kept_places), at, n_lacking = found, out, 0, 0
    store(ends, 0, 0)
    for position in range(len(offsets) - 1):
        start, first = at, item(offsets, position)
        for entry in range(first, item(offsets, position + 1)):
            distance, place = item(distances, entry), item(places, entry)
            if 0 < k <= at - start and distance > item(kept_distances, at - 1):
                break
            store(kept_distances, at, distance)
            store(kept_places, at, place)
            at += remains[place]
            if entry + 1 - first == depth and at - start < k:
                store(lacking, n_lacking, position)
                at, n_lacking = start, n_lacking + 1
                break
        store(ends, position + 1, at)
    return n_lacking
