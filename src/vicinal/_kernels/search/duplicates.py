"""Identical rows, which a search visits once for all of them."""

from typing import NamedTuple

import numpy as np

from vicinal._kernels.search.ranking import OVERRUN, Entries, Neighborhoods
from vicinal._kernels.simd import item, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine


class Duplicates(NamedTuple):
    """Group g holds the rows members[offsets[g] : offsets[g + 1]], ascending. Groups go by their first member."""

    offsets: Array
    members: Array
    group_of: Array


@kernel
def number_groups(words: Array, first: int, last: int, table: Array, group_of: Array, groups: int) -> int:
    """Give groups to the rows from `first` to `last`, seen as integers, and return how many groups there now are.

    `table` is a hash table of each group's first row, -1 where empty, whose size is a power of two.
    """
    width, mask = words.shape[1], len(table) - 1
    for row in range(first, last):
        code = np.uint64(0)
        for column in range(width):
            code = (code ^ np.uint64(item(words, row * width + column))) * np.uint64(0x9E3779B97F4A7C15)
            code ^= code >> np.uint64(32)
        at = np.int64(code * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(32)) & mask
        while True:
            other = item(table, at)
            if other < 0:
                store(table, at, row)
                store(group_of, row, groups)
                groups += 1
                break
            same = 0
            while same < width and item(words, row * width + same) == item(words, other * width + same):
                same += 1
            if same == width:
                store(group_of, row, item(group_of, other))
                break
            at = at + 1 & mask
    return groups


@inline
def _end_of_run(values: Array, start: int, stop: int) -> int:
    """Where the values stop ascending."""
    at = min(start + 1, stop)
    while at < stop and item(values, at - 1) <= item(values, at):
        at += 1
    return at


@inline
def _merge_runs(source: Array, target: Array, start: int, stop: int) -> None:
    """Merge ascending runs in pairs."""
    while start < stop:
        middle = _end_of_run(source, start, stop)
        left, right, end = start, middle, _end_of_run(source, middle, stop)
        for at in range(start, end):
            a, b = item(source, min(left, middle - 1)), item(source, min(right, end - 1))
            takes_left = (right == end) | ((left < middle) & (a < b))
            store(target, at, a if takes_left else b)
            left, right = left + takes_left, right + 1 - takes_left
        start = end


@subroutine
def _sort_tied(rows: Array, spare: Array, start: int, stop: int) -> None:
    while _end_of_run(rows, start, stop) < stop:
        _merge_runs(rows, spare, start, stop)
        _merge_runs(spare, rows, start, stop)


@kernel
def list_members(found: Neighborhoods, copies: Duplicates, k: int, ends: Array, out: Entries, spare: Array) -> None:
    """Replace groups by their members, ranked: those that can be among the first k, or all if k is 0.

    `spare` is `out.distances` seen as integers. If `out` is too short, only `ends` comes out whole, and tells the room
    that is needed.
    """
    at, room = 0, len(out.rows) - OVERRUN
    store(ends, 0, 0)
    for query in range(len(found.queries)):
        start, entry, stop = at, item(found.offsets, query), item(found.offsets, query + 1)
        while entry < stop:
            distance, tied, first_entry, wanted = item(found.distances, entry), at, entry, k - (at - start)
            while entry == first_entry or (entry < stop and item(found.distances, entry) == distance):
                group = item(found.rows, entry)
                first, last = item(copies.offsets, group), item(copies.offsets, group + 1)
                count = max(min(last - first, wanted), 0) if k else last - first
                for place in range(count if at + count <= room else 0):
                    store(out.rows, at + place, item(copies.members, first + place))
                # Tied groups come in the order of their first rows, so each one stands in for a member of the next.
                at, entry, wanted = at + count, entry + 1, wanted - 1
            if at <= room:
                if entry > first_entry + 1:
                    _sort_tied(out.rows, spare, tied, at)
                for place in range(tied, at):
                    store(out.distances, place, distance)
        store(ends, query + 1, at)
