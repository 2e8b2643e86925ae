"""Rows of bits, 32 to a word. Words travel as float32, the type of the scan's blocks."""

from typing import Any

import numpy as np

from vicinal._kernels.search.distances import Distance
from vicinal._kernels.search.summation import Differences
from vicinal._kernels.simd import bit_count, bits, item, load_like, spread, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel


@kernel
def pack_two_values(rows: Array, low: float, high: float, words: Array, strangers: Array) -> None:
    """Set a bit of words[row, 0] for each high value. A *stranger* is neither value: mark it in words[row, 1]."""
    width, count = rows.shape[1], words.shape[2]
    for row in range(len(rows)):
        total = 0
        for word in range(count):
            at, size = row * width + 32 * word, min(width - 32 * word, 32)
            if at + 32 <= rows.size:
                values = load_like(rows, at, 1, spread(np.float64, 0, 32))
                ones, zeros = bits(values == high), bits(values == low)
            else:
                ones = zeros = 0
                for place in range(size):
                    value = load_like(rows, at + place, 1, spread(np.float64, 0, 1))
                    ones, zeros = ones | bits(value == high) << place, zeros | bits(value == low) << place
            others = ~(ones | zeros) & (1 << size) - 1
            store(words, 2 * row * count + word, ones & (1 << size) - 1)
            store(words, (2 * row + 1) * count + word, others)
            total += bit_count(others)
        store(strangers, row, total)


@inline
def _word(words: Array, at: int) -> Any:
    return np.float32(item(words, at)).view(np.uint32)


class WordDistance(Distance):
    """The bits that differ, over numbers[0]. A query's words are followed by the marks of its strangers."""

    def between(self, pair: Differences, width: int, scratch: Array) -> float:
        total = 0
        for word in range(width):
            at = pair.query_start + word
            different = _word(pair.values, pair.start + word * pair.stride) ^ _word(pair.queries, at)
            total += bit_count(different | _word(pair.queries, at + width))
        return total / item(self.numbers, 0)
