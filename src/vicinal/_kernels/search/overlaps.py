"""Distances between rows of bits, from the counts of the columns in which both are set and in which one is."""

from vicinal._kernels.simd import bit_count, item, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

DICE, JACCARD, ROGERS_TANIMOTO, RUSSELL_RAO, SOKAL_SNEATH, YULE = range(6)


@inline
def _fraction(kind: int, both: int, only_x: int, only_q: int, width: int) -> tuple[int, int]:
    one = only_x + only_q
    if kind == JACCARD:
        return one, one + both
    if kind == DICE:
        return one, one + 2 * both
    if kind == SOKAL_SNEATH:
        return 2 * one, 2 * one + both
    if kind == ROGERS_TANIMOTO:
        return 2 * one, one + width
    if kind == RUSSELL_RAO:
        return width - both, width
    return 2 * only_x * only_q, both * (width - both - one) + only_x * only_q


@kernel
def overlap_table(kind: int, width: int, rows: Array, queries: Array, table: Array) -> None:
    """Rows are packed in 64-bit words. 0 / 0 counts as 0."""
    words = rows.shape[1]
    for query in range(len(queries)):
        for row in range(len(rows)):
            both = only_x = only_q = 0
            for word in range(words):
                x, q = item(rows, row * words + word), item(queries, query * words + word)
                both, only_x, only_q = both + bit_count(x & q), only_x + bit_count(x & ~q), only_q + bit_count(q & ~x)
            upper, lower = _fraction(kind, both, only_x, only_q, width)
            store(table, query * len(rows) + row, upper / max(lower, 1))
