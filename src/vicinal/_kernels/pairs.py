"""Lists of (query, slot, distance), which screens fill and the exact distance completes."""

from typing import NamedTuple

import numpy as np

from vicinal._kernels.simd import item, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel


class Pairs(NamedTuple):
    queries: Array
    slots: Array
    distances: Array


def room_for(count: int) -> Pairs:
    return Pairs(np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count))


@inline
def put(pairs: Pairs, at: int, query: int, slot: int, distance: float) -> None:
    store(pairs.queries, at, query)
    store(pairs.slots, at, slot)
    store(pairs.distances, at, distance)


@kernel
def admit(new: Pairs, count: int, limits: Array, nearest: Array, kept: Pairs, end: int) -> int:
    """Append to `kept`, from `end` on, the new pairs within their query's limit, and return the new end.

    If `nearest` has columns, each of its rows is a max-heap of a query's least distances, and the limit follows its top.
    """
    k = nearest.shape[1]
    for pair in range(count):
        query, distance = item(new.queries, pair), item(new.distances, pair)
        limit = item(limits, query)
        put(kept, end, query, item(new.slots, pair), distance)
        end += distance <= limit
        if k and distance < limit:
            heap, at, child = query * k, 0, 1
            while child < k:
                child += item(nearest, heap + min(child + 1, k - 1)) > item(nearest, heap + child)
                if item(nearest, heap + child) <= distance:
                    break
                store(nearest, heap + at, item(nearest, heap + child))
                at, child = child, 2 * child + 1
            store(nearest, heap + at, distance)
            store(limits, query, item(nearest, heap))
    return end


@kernel
def _counting_sort(keys: Array, ends: Array, order: Array) -> None:
    for at in range(len(keys)):
        value = item(keys, at) + 2
        store(ends, value, item(ends, value) + 1)
    for value in range(2, len(ends)):
        store(ends, value, item(ends, value) + item(ends, value - 1))
    for at in range(len(keys)):
        value = item(keys, at) + 1
        store(order, item(ends, value), at)
        store(ends, value, item(ends, value) + 1)


def sorted_by_key(keys: Array, values: int) -> tuple[Array, Array]:
    """A stable order of int32 keys below `values`, and ends such that value v is at order[ends[v] : ends[v + 1]]."""
    order, ends = np.empty(len(keys), np.int32), np.zeros(values + 2, np.int64)
    _counting_sort(keys, ends, order)
    return order, ends[:-1]
