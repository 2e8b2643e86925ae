"""The 8-bit screen for Euclidean lengths.

A point, less its cell's centre, is rounded to whole steps. With x̂ and q̂ the rounded points,
‖q - x‖ ≥ ‖q̂ - x̂‖ - ‖q - q̂‖ - ‖x - x̂‖. The first term needs only an integer dot product, and the others, the *errors*,
are measured when rounding. Each point has its own step, so an outlier spoils no other row.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.blocks import Tile
from vicinal._kernels.byte_dot import LIMIT, NARROW_SUMS, OFFSET, add_products, cancelling, finished
from vicinal._kernels.methods import with_methods
from vicinal._kernels.norms import Norm
from vicinal._kernels.simd import (
    convert, item, lane_sum, largest, load, magnitude, maximum, nearest_integer, spread, store,
)  # fmt: skip
from vicinal._kernels.target import BLOCK
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine

# Past this, a dot product could overflow 32 bits.
WIDEST = 60_000

# Words, of four coordinates each, that go into the running sums before these are finished.
SEGMENT = 16 if NARROW_SUMS else WIDEST
# A 16-bit sum takes 32 coordinates. It fits if their norms are at most 181 after rounding, which adds up to √32 / 2.
_LARGEST_NORM = 178.0
_HALVES = np.array([1, 1, 0, 0, 1, 1, 0, 0, 1, 1], np.float32)
# Keeps the product of two steps clear of underflow.
_SMALLEST_STEP = 1e-15
_OFFSET_WORD = int(np.full(4, OFFSET, np.uint8).view(np.int32)[0])


class Codes(NamedTuple):
    words: Array
    steps: Array
    squares: Array  # of the norms, lowered by more than float32 rounding can add to a key
    errors: Array


class CodeScratch(NamedTuple):
    residual: Array
    code: Array
    code_words: Array  # the same bytes


def words_for(width: int) -> int:
    return -(-width // 4)


def segments_for(width: int) -> int:
    return -(-words_for(width) // SEGMENT)


def code_scratch(width: int) -> CodeScratch:
    code = np.empty(-(-width // 8) * 8, np.int8)
    return CodeScratch(np.zeros(len(code), np.float32), code, code.view(np.int32))


@subroutine
def _round(points: Array, point: int, centres: Array, cell: int, offset: int, scratch: CodeScratch) -> Any:
    """Leave a point's bytes in the scratch, and return its step, square and error."""
    width, residual = points.shape[1], scratch.residual
    for column in range(width):
        store(residual, column, item(points, point * width + column) - item(centres, cell * width + column))
    peaks, fullest = spread(residual, 0, 8), np.float32(0)
    for start in range(0, width, 4 * SEGMENT):
        squares = spread(residual, 0, 8)
        for at in range(start, min(start + 4 * SEGMENT, width), 8):
            lanes = load(residual, at, 8)
            peaks, squares = maximum(peaks, magnitude(lanes)), squares + lanes * lanes
        if NARROW_SUMS:
            fullest = max(fullest, lane_sum(squares * load(_HALVES, 0, 8)), lane_sum(squares * load(_HALVES, 2, 8)))
    step = np.float32(max(largest(peaks) * (1 / LIMIT), math.sqrt(fullest) * (1 / _LARGEST_NORM), _SMALLEST_STEP))
    inverse = np.float32(1) / step
    squares = misses = spread(residual, 0, 8)
    for at in range(0, width, 8):
        lanes = load(residual, at, 8) * inverse
        rounded = nearest_integer(lanes)
        squares, misses = squares + rounded * rounded, misses + (lanes - rounded) * (lanes - rounded)
        store(scratch.code, at, convert(convert(rounded, np.int32) + offset, np.int8))
    rounding, square = (width / 8 + 24) * 2.0**-23, np.float64(lane_sum(squares))
    # The last term covers the rounding of the residual itself and of its division by the step.
    error = math.sqrt(lane_sum(misses)) * (1 + rounding) + 4e-7 * math.sqrt(square) + 1e-6
    return step, square * step * step * (1 - rounding), error * step


@kernel
def encode(points: Array, order: Array, span: Array, centres: Array, codes: Codes, scratch: CodeScratch) -> None:
    """For each (first slot, last slot, cell) in `span`, put the code of point order[slot] in each slot."""
    words = codes.words.shape[1]
    for panel in range(len(span)):
        for slot in range(span[panel, 0], span[panel, 1]):
            point = np.int64(item(order, slot))
            step, square, error = _round(points, point, centres, span[panel, 2], OFFSET, scratch)
            store(codes.steps, slot, step)
            store(codes.squares, slot, square)
            store(codes.errors, slot, error)
            at = (slot & -BLOCK) * words + (slot & BLOCK - 1)
            for word in range(words):
                store(codes.words, at + word * BLOCK, item(scratch.code_words, word))


@inline
def _segment_products(rows: Array, at: int, queries: Array, starts: Tile, words: int, segment: int) -> Any:
    a, b, c, d = starts
    first, opening = segment * SEGMENT, words + segment
    sa, sb = spread(rows, item(queries, a + opening), BLOCK), spread(rows, item(queries, b + opening), BLOCK)
    sc, sd = spread(rows, item(queries, c + opening), BLOCK), spread(rows, item(queries, d + opening), BLOCK)
    for word in range(first, min(first + SEGMENT, words)):
        x = load(rows, at + word * BLOCK, BLOCK)
        sa, sb = add_products(sa, x, item(queries, a + word)), add_products(sb, x, item(queries, b + word))
        sc, sd = add_products(sc, x, item(queries, c + word)), add_products(sd, x, item(queries, d + word))
    return finished(sa), finished(sb), finished(sc), finished(sd)


@with_methods
class ByteScreen(NamedTuple):
    """Keys ‖q̂ - x̂‖², less ‖q̂‖²."""

    norm: Norm
    codes: Codes
    centres: Array

    def aim(self, batch: Any, query: int, cell: int) -> None:
        """Round a query about a cell's centre. Behind its words go those that cancel the rows' offset."""
        if item(batch.cells, query) == cell:
            return
        store(batch.cells, query, cell)
        step, square, error = _round(batch.points, query, self.centres, cell, 0, batch.scratch)
        codes, words = batch.codes, self.codes.words.shape[1]
        store(codes.steps, query, -2 * step)
        store(codes.squares, query, square)
        store(codes.errors, query, error)
        at, offsets = query * codes.words.shape[1], spread(np.int32, _OFFSET_WORD, BLOCK)
        for segment in range(codes.words.shape[1] - words):
            sums = spread(np.int32, 0, BLOCK)
            for word in range(segment * SEGMENT, min(segment * SEGMENT + SEGMENT, words)):
                store(codes.words, at + word, item(batch.scratch.code_words, word))
                sums = add_products(sums, offsets, item(batch.scratch.code_words, word))
            store(codes.words, at + words + segment, cancelling(sums))

    def fill(self, batch: Any, tile: Tile, limits: Any, first: int, count: int, keys: Array) -> None:
        """Row i of `keys` gets tile[i]'s keys to `count` slots."""
        rows, queries, stride = self.codes, batch.codes, len(keys) // 4
        words, pitch = rows.words.shape[1], queries.words.shape[1]
        starts = tile[0] * pitch, tile[1] * pitch, tile[2] * pitch, tile[3] * pitch
        for slot in range(0, count, BLOCK):
            at = (first + slot) * words
            a, b, c, d = _segment_products(rows.words, at, queries.words, starts, words, 0)
            for segment in range(1, pitch - words):
                more = _segment_products(rows.words, at, queries.words, starts, words, segment)
                a, b, c, d = a + more[0], b + more[1], c + more[2], d + more[3]
            steps, squares = load(rows.steps, first + slot, BLOCK), load(rows.squares, first + slot, BLOCK)
            store(keys, slot, convert(a, steps) * steps * item(queries.steps, tile[0]) + squares)
            store(keys, stride + slot, convert(b, steps) * steps * item(queries.steps, tile[1]) + squares)
            store(keys, 2 * stride + slot, convert(c, steps) * steps * item(queries.steps, tile[2]) + squares)
            store(keys, 3 * stride + slot, convert(d, steps) * steps * item(queries.steps, tile[3]) + squares)
