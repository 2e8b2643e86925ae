"""Putting each query's neighbours in order of (distance, row)."""

import math
from typing import NamedTuple

import numpy as np

from vicinal._kernels.simd import (
    bit_count,
    bits,
    convert,
    item,
    lane_numbers,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    spread,
    store,
    where,
)
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine

# Lists are sorted in runs of this length by counting, and longer ones by merging the runs.
RUN = 256
# The lists and the scratch have this many spare elements, which whole vectors may read.
OVERRUN = 16

_FEW, _LEVELS = 12, 2.0**22
# In `presort`, an entry may move this many places on average before a list is given up.
_PATIENCE = 8


class Neighborhoods(NamedTuple):
    """The neighbours of query queries[i] lie at offsets[i] : offsets[i + 1] of `distances` and `rows`."""

    queries: Array
    offsets: Array
    distances: Array
    rows: Array


class Entries(NamedTuple):
    distances: Array
    rows: Array


@inline
def _farthest(distances: Array, start: int, stop: int) -> float:
    peaks = spread(distances, -math.inf, 8)
    for at in range(start, stop, 8):
        peaks = maximum(peaks, where(lane_numbers(8) < stop - at, load(distances, at, 8), -math.inf))
    return largest(peaks)


@inline
def _nearest(distances: Array, start: int, stop: int) -> float:
    least = spread(distances, math.inf, 8)
    for at in range(start, stop, 8):
        least = minimum(least, where(lane_numbers(8) < stop - at, load(distances, at, 8), math.inf))
    return smallest(least)


@inline
def _descents(entries: Entries, at: int, stop: int) -> int:
    """A bit for each of eight entries that belongs after the next one."""
    these, following = load(entries.distances, at, 8), load(entries.distances, at + 1, 8)
    tied = (these == following) & (load(entries.rows, at, 8) > load(entries.rows, at + 1, 8))
    return bits((these > following) | tied) & (1 << min(stop - 1 - at, 8)) - 1


@inline
def insert(entries: Entries, start: int, at: int, distance: float, row: int) -> int:
    """Into the sorted entries from `start` to `at`. Return how many had to move."""
    place = at
    while place > start:
        before, its_row = item(entries.distances, place - 1), item(entries.rows, place - 1)
        if (before < distance) | (before == distance) & (its_row < row):
            break
        store(entries.distances, place, before)
        store(entries.rows, place, its_row)
        place -= 1
    store(entries.distances, place, distance)
    store(entries.rows, place, row)
    return at - place


@inline
def _mend(entries: Entries, start: int, stop: int) -> bool:
    """Sort a list that is nearly in order, as a group's walk leaves it. Return whether it was."""
    at, descents, most = start, 0, stop - start >> 3
    while at < stop - 1:
        descents += bit_count(_descents(entries, at, stop))
        if descents > most:
            return False
        at += 8
    at, moves = start if descents else stop, 0
    while at < stop - 1:
        misplaced = _descents(entries, at, stop)
        at += lowest_bit(misplaced) + 1 if misplaced else 8
        if misplaced:
            moves += insert(entries, start, at, item(entries.distances, at), item(entries.rows, at))
            if moves > stop - start:
                return False
    return True


@inline
def _sort_run(
    source: Entries, start: int, count: int, extremes: tuple[float, float], target: Entries, to: int, marks: Array
) -> None:
    """Place each entry by counting the smaller marks, which are rough distances made distinct. Then mend the order."""
    nearest, scale = extremes[0], _LEVELS / (extremes[1] - extremes[0])
    for at in range(0, count, 16):
        levels = convert(minimum((load(source.distances, start + at, 16) - nearest) * scale, _LEVELS), marks)
        store(marks, at, levels * RUN + lane_numbers(16) + at)
    for at in range(0, count, 16):
        lanes, smaller = load(marks, at, 16), spread(marks, 0, 16)
        for other in range(count):
            smaller += convert(lanes > item(marks, other), marks)
        store(marks, RUN + at, smaller)
    for at in range(count):
        place = to + item(marks, RUN + at)
        store(target.distances, place, item(source.distances, start + at))
        store(target.rows, place, item(source.rows, start + at))
    for at in range(to + 1, to + count):
        distance = item(target.distances, at)
        if distance <= item(target.distances, at - 1):
            insert(target, to, at, distance, item(target.rows, at))


@inline
def _copy(source: Entries, start: int, target: Entries, to: int, count: int) -> None:
    for at in range(0, count, 8):
        store(target.distances, to + at, load(source.distances, start + at, 8))
        store(target.rows, to + at, load(source.rows, start + at, 8))


@subroutine
def _merge_runs(source: Entries, start: int, target: Entries, at: int, count: int, run: int) -> None:
    for first in range(start, start + count, 2 * run):
        middle, stop = min(first + run, start + count), min(first + 2 * run, start + count)
        left, right = first, middle
        for _ in range(first, stop):
            a, b = item(source.distances, left), item(source.distances, right)
            ahead = (a < b) | (a == b) & (item(source.rows, left) < item(source.rows, right))
            from_left = (left < middle) & (ahead | (right == stop))
            taken = right + (left - right) * from_left
            store(target.distances, at, item(source.distances, taken))
            store(target.rows, at, item(source.rows, taken))
            left, right, at = left + from_left, right + 1 - from_left, at + 1


@inline
def _sort_few(source: Entries, start: int, count: int, target: Entries, to: int, marks: Array) -> None:
    """Place each entry by counting those before it."""
    for at in range(0, count, 4):
        distances = load(source.distances, start + at, 4)
        # With its place in the list, even a row that is listed twice is distinct.
        rows = (load(source.rows, start + at, 4) << 4) + convert(lane_numbers(4), np.int64) + at
        before = spread(np.int64, 0, 4)
        for other in range(count):
            distance, row = item(source.distances, start + other), (item(source.rows, start + other) << 4) + other
            before += convert((distances > distance) | (distances == distance) & (rows > row), before)
        store(marks, at, convert(before, marks))
    for at in range(count):
        store(target.distances, to + item(marks, at), item(source.distances, start + at))
        store(target.rows, to + item(marks, at), item(source.rows, start + at))


@inline
def _sort_many(source: Entries, first: int, count: int, target: Entries, at: int, marks: Array) -> None:
    """Spoils the source."""
    extremes = _nearest(source.distances, first, first + count), _farthest(source.distances, first, first + count)
    for start in range(0, count, RUN):
        _sort_run(source, first + start, min(RUN, count - start), extremes, target, at + start, marks)
    run = RUN
    while run < count:
        _merge_runs(target, at, source, first, count, run)
        if 2 * run < count:
            _merge_runs(source, first, target, at, count, 2 * run)
        else:
            _copy(source, first, target, at, count)
        run *= 4


@kernel
def rank(ends: Array, listed: Entries, limits: Array, k: int, out: Neighborhoods, marks: Array) -> None:
    """Sort each list, listed[ends[i] : ends[i + 1]], into `out`, and spoil `listed`.

    Entries past limits[i] are dropped; so, unless k is 0, are those past the k-th distance, which becomes the limit.
    """
    target, at = Entries(out.distances, out.rows), 0
    store(out.offsets, 0, 0)
    for query in range(len(limits)):
        first, stop, limit = item(ends, query), item(ends, query + 1), item(limits, query)
        count = stop - first
        if limit < math.inf and _farthest(listed.distances, first, stop) > limit:
            count = 0
            for entry in range(first, stop):
                distance = item(listed.distances, entry)
                store(listed.distances, first + count, distance)
                store(listed.rows, first + count, item(listed.rows, entry))
                count += distance <= limit
        if _mend(listed, first, first + count):
            _copy(listed, first, target, at, count)
        elif count <= _FEW:
            _sort_few(listed, first, count, target, at, marks)
        else:
            _sort_many(listed, first, count, target, at, marks)
        while 0 < k < count and item(target.distances, at + count - 1) > item(target.distances, at + k - 1):
            count -= 1
        if 0 < k <= count:
            store(limits, query, item(target.distances, at + k - 1))
        at += count
        store(out.offsets, query + 1, at)


@inline
def copy_list(
    found: Neighborhoods, position: int, skip_self: bool, start: int, stop: int, distances: Array, rows: Array
) -> None:
    shift = item(found.offsets, position) - start
    if not skip_self:
        for place in range(start, stop):
            store(distances, place, item(found.distances, place + shift))
            store(rows, place, item(found.rows, place + shift))
        return
    own_row, passed = item(found.queries, position), False
    for place in range(start, stop):
        passed |= item(found.rows, place + shift) == own_row
        store(distances, place, item(found.distances, place + shift + passed))
        store(rows, place, item(found.rows, place + shift + passed))


@kernel
def scatter(found: Neighborhoods, skip_self: bool, offsets: Array, distances: Array, rows: Array) -> None:
    """Copy each whole list to its query's stretch of the two flat arrays."""
    for position in range(len(found.queries)):
        query = item(found.queries, position)
        copy_list(found, position, skip_self, item(offsets, query), item(offsets, query + 1), distances, rows)


@kernel
def append_lists(found: Neighborhoods, cursors: Array, out: Entries) -> None:
    """Copy each whole list to where its query's cursor is, and move the cursor on."""
    for position in range(len(found.queries)):
        query = item(found.queries, position)
        start = item(cursors, query)
        stop = start + item(found.offsets, position + 1) - item(found.offsets, position)
        copy_list(found, position, False, start, stop, out.distances, out.rows)
        store(cursors, query, stop)


@inline
def _insert_all(source: Entries, target: Entries, start: int, stop: int) -> None:
    """An insertion sort, which only copies once it has lost patience."""
    moves_left = _PATIENCE * (stop - start)
    for at in range(start, stop):
        distance, row = item(source.distances, at), item(source.rows, at)
        moves_left -= insert(target, start if moves_left > 0 else at, at, distance, row)


@kernel
def presort(ends: Array, listed: Entries, scratch: Entries, buckets: Array) -> None:
    """Try to sort each long list in linear time, so that `rank` need not. `buckets` is twice the longest list."""
    for query in range(len(ends) - 1):
        start, stop, least, most = item(ends, query), item(ends, query + 1), math.inf, -math.inf
        for at in range(start, stop):
            least, most = min(least, item(listed.distances, at)), max(most, item(listed.distances, at))
        count = 2 * (stop - start)
        scale = (count - 2) / (most - least)
        if stop - start <= RUN or not 0 < scale < math.inf:
            continue
        for bucket in range(count):
            store(buckets, bucket, 0)
        for at in range(start, stop):
            bucket = int((item(listed.distances, at) - least) * scale) + 1
            store(buckets, bucket, item(buckets, bucket) + 1)
        total = 0
        for bucket in range(count):
            total += item(buckets, bucket)
            store(buckets, bucket, total)
        for at in range(start, stop):
            bucket = int((item(listed.distances, at) - least) * scale)
            place = item(buckets, bucket)
            store(buckets, bucket, place + 1)
            store(scratch.distances, start + place, item(listed.distances, at))
            store(scratch.rows, start + place, item(listed.rows, at))
        _insert_all(scratch, listed, start, stop)
