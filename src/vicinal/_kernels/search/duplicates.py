"""Identical rows, which a search visits once for all of them."""

import math
from typing import NamedTuple

import numpy as np

from vicinal._kernels.search.ranking import OVERRUN, Entries, Neighborhoods
from vicinal._kernels.simd import item, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import kernel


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


@kernel
def list_members(found: Neighborhoods, copies: Duplicates, k: int, ends: Array, out: Entries) -> None:
    """Replace groups by their members: those that can be among the first k, or all if k is 0.

    If `out` is too short, only `ends` comes out whole, and tells the room that is needed.
    """
    at = 0
    store(ends, 0, 0)
    for query in range(len(found.queries)):
        start, previous, wanted = at, math.nan, 0
        for entry in range(item(found.offsets, query), item(found.offsets, query + 1)):
            distance, group = item(found.distances, entry), item(found.rows, entry)
            # Tied groups come in the order of their first rows, so each one stands in for a member of the next.
            wanted = wanted - 1 if distance == previous else k - (at - start)
            first, last = item(copies.offsets, group), item(copies.offsets, group + 1)
            for position in range(first, min(last, first + wanted) if k else last):
                if at + OVERRUN < len(out.rows):
                    store(out.distances, at, distance)
                    store(out.rows, at, item(copies.members, position))
                at += 1
            previous = distance
        store(ends, query + 1, at)
