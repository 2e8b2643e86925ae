"""The key of a vector of differences, with its terms added in the order of NumPy's `sum`.

So a Euclidean distance equals `np.sqrt(((x - q) ** 2).sum())` bit for bit, where that stays within float64's range.
"""

from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.methods import with_methods
from vicinal._kernels.norms import Norm
from vicinal._kernels.simd import Lanes, item, load_like, spread, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline

_LONGEST_RUN = 128
# Elements at the start of a scratch array that `key_of` uses as its stack.
STACK = 128


@with_methods
class Differences(NamedTuple):
    """A row, whose columns lie `stride` apart, less a query."""

    values: Array
    start: int
    stride: int
    queries: Array
    query_start: int

    def lanes(self, column: int, like: Lanes) -> Lanes:
        query = load_like(self.queries, self.query_start + column, 1, like)
        if self.stride == 1:
            return load_like(self.values, self.start + column, 1, like) - query
        return load_like(self.values, self.start + column * self.stride, self.stride, like) - query


class Weighted(NamedTuple):
    differences: Differences
    factors: Array

    def lanes(self, column: int, like: Lanes) -> Lanes:
        return self.differences.lanes(column, like) * load_like(self.factors, column, 1, like)


class Stored(NamedTuple):
    """Numbers that follow the stack in a scratch array."""

    scratch: Array

    def lanes(self, column: int, like: Lanes) -> Lanes:
        return load_like(self.scratch, STACK + column, 1, like)


@inline
def _run_key(norm: Norm, terms: Any, start: int, stop: int) -> float:
    total = spread(np.float64, 0, 1)
    if stop - start >= 8:
        totals = spread(np.float64, 0, 8)
        while start + 8 <= stop:
            totals = norm.add(totals, terms.lanes(start, totals), 0)
            start += 8
        total = spread(np.float64, norm.fold(totals), 1)
    for step in range(7):  # a constant count unrolls
        if start + step >= stop:
            break
        total = norm.add(total, terms.lanes(start + step, total), 0)
    return norm.fold(total)


@inline
def key_of(norm: Norm, terms: Any, width: int, stack: Array) -> float:
    """Halve the columns until runs are short. The stack holds, for each split, its right size or else its left key."""
    if width <= _LONGEST_RUN:
        return _run_key(norm, terms, 0, width)
    top, start, size = 0, 0, width
    while True:
        while size > _LONGEST_RUN:
            half = size >> 4 << 3
            store(stack, top, size - half)
            top, size = top + 2, half
        key = _run_key(norm, terms, start, start + size)
        start += size
        while top and item(stack, top - 2) == 0:
            key = norm.join(item(stack, top - 1), key)
            top -= 2
        if not top:
            return key
        size = int(item(stack, top - 2))
        store(stack, top - 2, 0)
        store(stack, top - 1, key)
