"""The 8-bit screen.

A point, less its cell's centre, is rounded to whole steps. With x̂ and q̂ the rounded points,
‖q - x‖ ≥ ‖q̂ - x̂‖ - ‖q - q̂‖ - ‖x - x̂‖. The first term needs only sums over bytes, and the others, the *errors*, are
measured when rounding.
"""

from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.search.blocks import PITCH, Tile
from vicinal._kernels.search.coders import OFFSET_WORD, SEGMENT, CodeScratch, EuclideanCoder, Residual
from vicinal._kernels.search.norms import Norm
from vicinal._kernels.simd import convert, item, load, prefetch, spread, store
from vicinal._kernels.simd.byte_dot import cancelling, finished
from vicinal._kernels.simd.methods import with_methods
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine


class Codes(NamedTuple):
    words: Array
    steps: Array
    squares: Array  # the part of a key that depends on this point alone
    errors: Array


def words_for(width: int) -> int:
    return -(-width // 4)


def segments_for(width: int) -> int:
    return -(-words_for(width) // SEGMENT)


@kernel
def encode(screen: Any, points: Array, order: Array, span: Array, scratch: CodeScratch) -> None:
    """For each (first slot, last slot, cell) in `span`, put the code of point order[slot] in each slot."""
    codes, words = screen.codes, screen.codes.words.shape[1]
    for panel in range(len(span)):
        for slot in range(span[panel, 0], span[panel, 1]):
            point, ahead = item(order, slot), item(order, min(slot + 6, len(order) - 1)) * points.shape[1]
            for column in range(0, min(points.shape[1], 128), 16):
                prefetch(points, ahead + column)
            step, square, error = screen.coder.encoded(
                Residual(points, point, screen.centres, span[panel, 2]), False, scratch
            )
            store(codes.steps, slot, step)
            store(codes.squares, slot, square)
            store(codes.errors, slot, error)
            at = (slot & -BLOCK) * words + (slot & BLOCK - 1)
            for word in range(words):
                store(codes.words, at + word * BLOCK, item(scratch.code_words, word))


@inline
def _segment_sums(coder: EuclideanCoder, rows: Array, at: int, tile: Array, words: int, segment: int) -> Any:
    first, opening = segment * SEGMENT, 4 * (words + segment)
    a, b = spread(rows, item(tile, opening), BLOCK), spread(rows, item(tile, opening + 1), BLOCK)
    c, d = spread(rows, item(tile, opening + 2), BLOCK), spread(rows, item(tile, opening + 3), BLOCK)
    word, stop = first, min(first + SEGMENT, words)
    while True:
        x = load(rows, at + word * BLOCK, BLOCK)
        a, b = coder.add_words(a, x, item(tile, 4 * word)), coder.add_words(b, x, item(tile, 4 * word + 1))
        c, d = coder.add_words(c, x, item(tile, 4 * word + 2)), coder.add_words(d, x, item(tile, 4 * word + 3))
        word += 1
        if word >= stop:
            return finished(a), finished(b), finished(c), finished(d)


@subroutine
def _tile_keys(
    coder: EuclideanCoder, rows: Codes, first: int, count: int, tile: Array, steps: Any, keys: Array
) -> None:
    words, segments = rows.words.shape[1], len(tile) // 4 - rows.words.shape[1]
    for slot in range(0, count, BLOCK):
        at = (first + slot) * words
        a, b, c, d = _segment_sums(coder, rows.words, at, tile, words, 0)
        for segment in range(1, segments):
            more = _segment_sums(coder, rows.words, at, tile, words, segment)
            a, b, c, d = a + more[0], b + more[1], c + more[2], d + more[3]
        row_steps, squares = load(rows.steps, first + slot, BLOCK), load(rows.squares, first + slot, BLOCK)
        store(keys, slot, convert(a, keys) * row_steps * steps[0] + squares)
        store(keys, PITCH + slot, convert(b, keys) * row_steps * steps[1] + squares)
        store(keys, 2 * PITCH + slot, convert(c, keys) * row_steps * steps[2] + squares)
        store(keys, 3 * PITCH + slot, convert(d, keys) * row_steps * steps[3] + squares)


@with_methods
class ByteScreen(NamedTuple):
    """Keys between codes, less the query's square."""

    norm: Norm
    coder: EuclideanCoder
    codes: Codes
    centres: Array

    def aim(self, batch: Any, query: int, cell: int) -> None:
        """Round a query about a cell's centre. Behind its words go those that cancel the bytes' offset."""
        if item(batch.cells, query) == cell + 1:
            return
        store(batch.cells, query, cell + 1)
        step, square, error = self.coder.encoded(Residual(batch.points, query, self.centres, cell), True, batch.scratch)
        codes, words = batch.codes, self.codes.words.shape[1]
        store(codes.steps, query, step)
        store(codes.squares, query, square)
        store(codes.errors, query, error)
        at, offsets = query * codes.words.shape[1], spread(np.int32, OFFSET_WORD, BLOCK)
        for segment in range(codes.words.shape[1] - words):
            sums = spread(np.int32, 0, BLOCK)
            for word in range(segment * SEGMENT, min(segment * SEGMENT + SEGMENT, words)):
                store(codes.words, at + word, item(batch.scratch.code_words, word))
                sums = self.coder.add_offset(sums, offsets, item(batch.scratch.code_words, word))
            store(codes.words, at + words + segment, cancelling(sums))

    def fill(self, batch: Any, tile: Tile, reach: Array, first: int, count: int, keys: Array) -> None:
        """Row i of `keys` gets tile[i]'s keys to `count` slots."""
        queries, pitch = batch.codes, batch.codes.words.shape[1]
        # Side by side, the four queries' words need one pointer.
        for word in range(pitch):
            for member in range(4):
                store(batch.tile, 4 * word + member, item(queries.words, tile[member] * pitch + word))
        steps = queries.steps
        four_steps = item(steps, tile[0]), item(steps, tile[1]), item(steps, tile[2]), item(steps, tile[3])
        _tile_keys(self.coder, self.codes, first, count, batch.tile, four_steps, keys)

    def budget(self) -> int:
        """Terms that take some tens of milliseconds at most."""
        return 2_000_000_000

    def errors_from(self, slot: int) -> Any:
        return load(self.codes.errors, slot, 32)

    def key_limits(self, errors: Any, reach: float) -> Any:
        return self.norm.key(errors + reach)
