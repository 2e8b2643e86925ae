"""Cutting long lists of keys down to the smallest few, in one pass."""

import math
from typing import NamedTuple

from vicinal._kernels.search.ranking import Entries
from vicinal._kernels.simd import bits, convert, item, lane_numbers, load, load_first, lowest_bit, minimum, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine


class Cut(NamedTuple):
    """Keep the k smallest keys up to each query's limit and their ties, or all of those if the heap is empty."""

    limits: Array
    heap: Array  # room for k keys
    ends: Array  # the list of query i goes to ends[i] : ends[i + 1] of `listed`, from ends[first] = 0
    listed: Entries


@inline
def replace_largest(heap: Array, key: float) -> None:
    parent, child = 0, 1
    while child < heap.size:
        child += child + 1 < heap.size and item(heap, child + 1) > item(heap, child)
        if item(heap, child) <= key:
            break
        store(heap, parent, item(heap, child))
        parent, child = child, 2 * child + 1
    store(heap, parent, key)


@subroutine
def cut_keys(keys: Array, start: int, count: int, limit: float, growth: float, slack: float, cut: Cut, at: int) -> int:
    """List from `at` on the keys up to growth * bound + slack, with their places, and return the list's end.

    The bound is the k-th smallest key, or the limit if that is smaller. NaN counts as infinity.
    """
    heap, listed, first, reach = cut.heap, cut.listed, at, limit * growth + slack
    for place in range(heap.size):
        store(heap, place, limit)
    for block in range(0, count, 16):
        if count - block >= 16:
            block_keys = minimum(load(keys, start + block, 16), math.inf)
            near = bits(block_keys <= reach)
        else:
            block_keys = minimum(load_first(keys, start + block, count - block, 16), math.inf)
            near = bits(block_keys <= reach) & (1 << count - block) - 1
        if near == 0xFFFF and not (heap.size and bits(block_keys < item(heap, 0))):  # as in a long run of ties
            store(listed.distances, at, block_keys)
            store(listed.rows, at, convert(lane_numbers(16), listed.rows) + block)
            at, near = at + 16, 0
        while near:
            place, near = block + lowest_bit(near), near & near - 1
            key = item(keys, start + place)
            store(listed.distances, at, key if key == key else math.inf)
            store(listed.rows, at, place)
            at += 1
            if heap.size and key < item(heap, 0):
                replace_largest(heap, key)
                reach = item(heap, 0) * growth + slack
    end = first
    for entry in range(first, at):
        key = item(listed.distances, entry)
        store(listed.distances, end, key)
        store(listed.rows, end, item(listed.rows, entry))
        end += key <= reach
    return end


@kernel
def cut_lines(distances: Array, offsets: Array, rows: Array, first: int, room: int, cut: Cut) -> int:
    """Cut the lines of a graph, or of a full table if `rows` is empty. Return the first that there was no room for."""
    at = 0
    for query in range(first, len(cut.limits)):
        start, count = item(offsets, query), item(offsets, query + 1) - item(offsets, query)
        if at + count > room:
            return query
        end = cut_keys(distances, start, count, item(cut.limits, query), 1.0, 0.0, cut, at)
        for entry in range(at, end if rows.size else at):
            store(cut.listed.rows, entry, item(rows, start + item(cut.listed.rows, entry)))
        store(cut.ends, query + 1, end)
        at = end
    return len(cut.limits)
