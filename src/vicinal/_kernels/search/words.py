"""Rows of bytes that lie in a screen's transposed blocks, four to a word."""

from vicinal._kernels.search.measuring import StoredRows
from vicinal._kernels.search.summation import Differences
from vicinal._kernels.simd import Lanes
from vicinal._kernels.simd.byte_dot import load_from_words
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array


class WordDifferences(Differences):
    def row_lanes(self, column: int, like: Lanes) -> Lanes:
        return load_from_words(self.values, self.start, column, like)


class WordRows(StoredRows):
    """By slot. `values` is [block, word, 4 * BLOCK], in the rows' type, but flipped as `byte_dot.flip_for` says."""

    def less_query(self, slot: int, queries: Array, query: int) -> Differences:
        start = 4 * ((slot & -BLOCK) * self.values.shape[1] + (slot & BLOCK - 1))
        return WordDifferences(self.values, start, 4 * BLOCK, queries, query * queries.shape[1])
