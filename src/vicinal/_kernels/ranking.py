"""Putting each query's neighbours in order of (distance, row)."""

from typing import NamedTuple

import numpy as np

from vicinal._kernels.simd import convert, item, load, reinterpret, spread, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine

# Lists are sorted in runs of this length by counting, and longer ones by merging the runs.
RUN = 64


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
def _sort_run(source: Entries, start: int, stop: int, target: Entries, shift: int, places: Array) -> None:
    """An entry's place is the number of entries before it. Distances are not negative, so their bits order them."""
    for at in range(start, stop, 12):
        distances, rows = reinterpret(load(source.distances, at, 12)), load(source.rows, at, 12)
        later = spread(np.int64, 0, 12)
        for other in range(start, stop):
            distance = reinterpret(spread(np.float64, item(source.distances, other), 12))
            later += convert(distances + convert(rows > item(source.rows, other), rows) > distance, rows)
        store(places, at - start, later)
    for at in range(start, stop):
        place = shift + start + item(places, at - start)
        store(target.distances, place, item(source.distances, at))
        store(target.rows, place, item(source.rows, at))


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


@kernel
def rank(
    ends: Array, listed: Entries, ids: Array, limits: Array, k: int, out: Neighborhoods, scratch: Entries, places: Array
) -> None:
    """Sort list i, listed[ends[i] : ends[i + 1]] with its rows given as positions in `ids`, into `out`.

    Entries past limits[i] are dropped; so, unless k is 0, are those past the k-th distance.
    """
    target, at = Entries(out.distances, out.rows), 0
    store(out.offsets, 0, 0)
    for query in range(len(limits)):
        count = 0
        for entry in range(item(ends, query), item(ends, query + 1)):
            distance = item(listed.distances, entry)
            store(scratch.distances, count, distance)
            store(scratch.rows, count, item(ids, item(listed.rows, entry)))
            count += distance <= item(limits, query)
        for start in range(0, count, RUN):
            _sort_run(scratch, start, min(start + RUN, count), target, at, places)
        run = RUN
        while run < count:
            _merge_runs(target, at, scratch, 0, count, run)
            if 2 * run < count:
                _merge_runs(scratch, 0, target, at, count, 2 * run)
            else:
                for entry in range(count):
                    store(target.distances, at + entry, item(scratch.distances, entry))
                    store(target.rows, at + entry, item(scratch.rows, entry))
            run *= 4
        while 0 < k < count and item(target.distances, at + count - 1) > item(target.distances, at + k - 1):
            count -= 1
        at += count
        store(out.offsets, query + 1, at)


@inline
def _copy_list(
    found: Neighborhoods, position: int, skip_self: bool, start: int, stop: int, distances: Array, rows: Array
) -> None:
    at, own_row = item(found.offsets, position), item(found.queries, position) if skip_self else -1
    for place in range(start, stop):
        at += item(found.rows, at) == own_row
        store(distances, place, item(found.distances, at))
        store(rows, place, item(found.rows, at))
        at += 1


@kernel
def tabulate(found: Neighborhoods, skip_self: bool, distances: Array, rows: Array) -> None:
    """Copy the head of each list to its query's row of the two tables."""
    k = rows.shape[1]
    for position in range(len(found.queries)):
        start = item(found.queries, position) * k
        _copy_list(found, position, skip_self, start, start + k, distances, rows)


@kernel
def scatter(found: Neighborhoods, skip_self: bool, offsets: Array, distances: Array, rows: Array) -> None:
    """Copy each whole list to its query's stretch of the two flat arrays."""
    for position in range(len(found.queries)):
        query = item(found.queries, position)
        _copy_list(found, position, skip_self, item(offsets, query), item(offsets, query + 1), distances, rows)
