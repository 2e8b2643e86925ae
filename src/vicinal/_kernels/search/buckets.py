"""Sorting long lists of neighbours in linear time, where their distances are spread out."""

import math

from vicinal._kernels.search.ranking import RUN, Entries
from vicinal._kernels.simd import item, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# An entry may move this many places on average before a list is given up.
_PATIENCE = 8


@inline
def _insert_all(source: Entries, target: Entries, start: int, stop: int) -> None:
    """An insertion sort, which only copies once it has lost patience."""
    moves_left = _PATIENCE * (stop - start)
    for at in range(start, stop):
        distance, row, place = item(source.distances, at), item(source.rows, at), at
        while place > start and moves_left > 0:
            before, its_row = item(target.distances, place - 1), item(target.rows, place - 1)
            if (before < distance) | (before == distance) & (its_row < row):
                break
            store(target.distances, place, before)
            store(target.rows, place, its_row)
            place, moves_left = place - 1, moves_left - 1
        store(target.distances, place, distance)
        store(target.rows, place, row)


@kernel
def presort(ends: Array, listed: Entries, scratch: Entries, buckets: Array) -> None:
    """Try to put each long list in order, so that `rank` finds nothing to do. `buckets` is twice the longest list."""
    for query in range(len(ends) - 1):
        start, stop, least, most = item(ends, query), item(ends, query + 1), math.inf, 0.0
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
