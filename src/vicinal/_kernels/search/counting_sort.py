"""Sorting by small integer keys, in linear time."""

import numpy as np

from vicinal._kernels.simd import item, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import kernel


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
