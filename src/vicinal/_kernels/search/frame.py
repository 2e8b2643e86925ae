"""The frame in which a `Space` sees rows as points, and its margins, for kernels."""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.simd import item, store
from vicinal._kernels.simd.methods import with_methods
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# Coordinates are held within ±LIMIT, which keeps squares finite in float32 and only ever shortens a length.
LIMIT = 1e15


@with_methods
class Frame(NamedTuple):
    centre: Array
    factors: Array
    scale: float
    points_are_rows: bool
    rounding: float
    floor: float
    ceiling: float
    stretch: float  # by which a screen may overstate a length
    looseness: float
    largest_key: float
    power: float  # of a length, in its key

    def key(self, length: float) -> float:
        """That of the norm, for kernels that are not compiled for each."""
        return length * length if self.power == 2 else length if self.power == 1 else length**self.power

    def reach(self, length: Any, slack: Any) -> Any:
        """The screened length beyond which rows are certainly further than a true one, if that is below the ceiling."""
        return np.minimum(length, self.ceiling / self.scale) * (self.scale * self.stretch) + 2 * slack

    def certainty(self, length: Any, slack: Any) -> Any:
        """The screened length below which rows are certainly within a true one."""
        scaled = np.minimum(length, self.ceiling / self.scale) * self.scale
        return np.maximum(scaled / self.looseness / self.stretch - 2 * slack, 0.0)


@inline
def _insert(values: Array, count: int, value: float) -> None:
    while count and item(values, count - 1) > value:
        store(values, count, item(values, count - 1))
        count -= 1
    store(values, count, value)


@kernel
def find_middle(rows: Array, factors: Array, median: Array, scratch: Array) -> float:
    """Write the median of each column of a few rows, and return a typical distance from it. Outliers move neither."""
    (count, width), sizes = rows.shape, 0
    for column in range(width):
        for row in range(count):
            _insert(scratch, row, item(rows, row * width + column))
        store(median, column, item(scratch, count // 2) if math.isfinite(item(scratch, count // 2)) else 0.0)
    for row in range(count):
        size = 0.0
        for column in range(width):
            size = max(size, abs((item(rows, row * width + column) - item(median, column)) * item(factors, column)))
        if 0 < size < math.inf:
            _insert(scratch, sizes, size)
            sizes += 1
    return item(scratch, sizes // 2) if sizes else 1.0
