"""The 8-bit screen.

A point, less its cell's centre, is rounded to whole steps. With x̂ and q̂ the rounded points,
‖q - x‖ ≥ ‖q̂ - x̂‖ - ‖q - q̂‖ - ‖x - x̂‖. The first term needs only sums over bytes, and the others, the *errors*, are
measured when rounding. A key is an integer sum * (row's step) * (query's step) + two squares.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.search.norms import Norm
from vicinal._kernels.search.tiles import RUN, Tile, TileKeys, write_keys
from vicinal._kernels.simd import (
    Lanes,
    convert,
    item,
    lane_numbers,
    lane_sum,
    largest,
    load,
    load_first,
    magnitude,
    maximum,
    minimum,
    nearest_integer,
    spread,
    store,
    where,
)
from vicinal._kernels.simd.byte_dot import LIMIT, NARROW_SUMS, OFFSET, add_products, cancelling, finished, larger_bytes
from vicinal._kernels.simd.methods import with_methods
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine

# Past this, a dot product could overflow 32 bits.
WIDEST = 60_000
# Words, of four coordinates each, that go into the running sums before these are finished.
SEGMENT = 16 if NARROW_SUMS else WIDEST
# Keeps the product of two steps clear of underflow.
SMALLEST_STEP = 1e-15
OFFSET_WORD = int(np.full(4, OFFSET, np.uint8).view(np.int32)[0])

# A 16-bit sum takes 32 coordinates. It fits if their norms are at most 181 after rounding, which adds up to √32 / 2.
_PER_NORM, _PER_LIMIT = np.float32(1 / 178), np.float32(1 / max(LIMIT, 1))


class Residual(NamedTuple):
    """A point less a centre."""

    points: Array
    point: int
    centres: Array
    cell: int


class CodeScratch(NamedTuple):
    residual: Array
    code: Array
    code_words: Array  # the same bytes


def code_scratch(width: int) -> CodeScratch:
    code = np.empty(-(-width // 16) * 16, np.int8)
    return CodeScratch(np.zeros(len(code), np.float32), code, code.view(np.int32))


@inline
def _subtract(residual: Residual, out: Array) -> float:
    """Write the residual, padded with zeros, and return its largest magnitude."""
    width, peaks = residual.points.shape[1], spread(np.float32, 0, 16)
    start, centre, at = residual.point * width, residual.cell * width, 0
    while at < width:
        if at + 16 <= width:
            exact = load(residual.points, start + at, 16) - load(residual.centres, centre + at, 16)
        else:
            exact = load_first(residual.points, start + at, width - at, 16)
            exact -= load_first(residual.centres, centre + at, width - at, 16)
        lanes = convert(exact, np.float32)
        store(out, at, lanes)
        peaks, at = maximum(peaks, magnitude(lanes)), at + 16
    return largest(peaks)


@inline
def _fullest_sum(residual: Array, width: int) -> float:
    """The largest norm of the coordinates that go into one 16-bit sum."""
    fullest, half = np.float32(0), lane_numbers(16) & 2
    for start in range(0, width, 4 * SEGMENT):
        squares = spread(np.float32, 0, 16)
        for at in range(start, min(start + 4 * SEGMENT, width), 16):
            squares += load(residual, at, 16) * load(residual, at, 16)
        fullest = max(fullest, lane_sum(where(half == 0, squares, 0)), lane_sum(where(half == 2, squares, 0)))
    return math.sqrt(fullest)


@with_methods
class EuclideanCoder(NamedTuple):
    """‖q̂ - x̂‖² = ‖q̂‖² + ‖x̂‖² - 2 q̂·x̂. Each point has its own step, so an outlier spoils no other row."""

    least_step: float
    per_limit: np.float32 = _PER_LIMIT
    per_norm: np.float32 = _PER_NORM

    def encoded(self, residual: Residual, is_query: bool, scratch: CodeScratch) -> Any:
        """Leave the bytes in the scratch, and return the step, the square and the error.

        The square is lowered by more than float32 rounding can add to a key.
        """
        width = residual.points.shape[1]
        step = max(_subtract(residual, scratch.residual) * self.per_limit, np.float32(self.least_step))
        if NARROW_SUMS:
            step = max(step, _fullest_sum(scratch.residual, width) * self.per_norm)
        inverse = np.float32(1) / step
        squares = misses = spread(np.float32, 0, 16)
        for at in range(0, width, 16):
            lanes = load(scratch.residual, at, 16) * inverse
            rounded = nearest_integer(lanes)
            squares, misses = squares + rounded * rounded, misses + (lanes - rounded) * (lanes - rounded)
            store(scratch.code, at, convert(convert(rounded, np.int32) + (0 if is_query else OFFSET), np.int8))
        rounding = np.float32((width / 8 + 24) * 2.0**-23)
        # The residual and its division by the step were rounded too, each coordinate by under 4e-7 of the limit.
        error = math.sqrt(lane_sum(misses)) * (np.float32(1) + rounding) + np.float32(4e-7 * LIMIT * math.sqrt(width))
        square = lane_sum(squares) * step * step * (np.float32(1) - rounding)
        return np.float32(-2) * step if is_query else step, square, error * step

    def add_words(self, sums: Lanes, rows: Lanes, query: int) -> Lanes:
        return add_products(sums, rows, query)

    def add_offset(self, sums: Lanes, offsets: Lanes, query: int) -> Lanes:
        """Add what the offset of the bytes adds to `add_words`."""
        return add_products(sums, offsets, query)


class ManhattanCoder(EuclideanCoder):
    """Σ|q̂ - x̂| = 2 Σ max(q̂, x̂) - Σ q̂ - Σ x̂, which needs one step for all points.

    What a coordinate exceeds the limit by counts as a row's error. For a query it is a known part of every length.
    """

    def encoded(self, residual: Residual, is_query: bool, scratch: CodeScratch) -> Any:
        width, step = residual.points.shape[1], self.least_step
        sums = misses = excesses = spread(np.float32, 0, 16)
        _subtract(residual, scratch.residual)
        for at in range(0, width, 16):
            lanes = load(scratch.residual, at, 16) * (1 / step)
            held = minimum(maximum(lanes, -LIMIT), LIMIT)
            rounded = nearest_integer(held)
            sums, misses, excesses = (
                sums + rounded,
                misses + magnitude(held - rounded),
                excesses + magnitude(lanes - held),
            )
            store(scratch.code, at, convert(convert(rounded, np.int32) + OFFSET, np.int8))
        rounding, excess = (width / 8 + 24) * 2.0**-23, lane_sum(excesses) * step
        error = (lane_sum(misses) * (1 + rounding) + 2e-6 * LIMIT * width) * step
        if is_query:
            return 2.0, excess * (1 - rounding) - lane_sum(sums) * step, error
        return step, -lane_sum(sums) * step, error + excess * (1 + rounding)

    def add_words(self, sums: Lanes, rows: Lanes, query: int) -> Lanes:
        return add_products(sums, larger_bytes(rows, query), 0x01010101)

    def add_offset(self, sums: Lanes, offsets: Lanes, query: int) -> Lanes:
        return add_products(sums, offsets, 0x01010101)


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
def encode(screen: Any, points: Array, first: int, spans: Array, scratch: CodeScratch) -> None:
    """Code the points of the slots from `first` on. `spans` holds every panel's (first slot, last slot, cell)."""
    codes, words, stop, panel, beyond = screen.codes, screen.codes.words.shape[1], first + len(points), 0, len(spans)
    while panel + 1 < beyond:
        middle = panel + beyond >> 1
        panel, beyond = (middle, beyond) if spans[middle, 0] <= first else (panel, middle)
    while panel < len(spans) and spans[panel, 0] < stop:
        start, last, cell = spans[panel, 0], spans[panel, 1], spans[panel, 2]
        panel += 1
        for slot in range(max(start, first), min(last, stop)):
            step, square, error = screen.coder.encoded(
                Residual(points, slot - first, screen.centres, cell), False, scratch
            )
            store(codes.steps, slot, step)
            store(codes.squares, slot, square)
            store(codes.errors, slot, error)
            at = (slot & -BLOCK) * words + (slot & BLOCK - 1)
            for word in range(words):
                store(codes.words, at + word * BLOCK, item(scratch.code_words, word))


@inline
def _segment_sums(
    coder: EuclideanCoder, rows: Array, at: int, queries: Array, starts: Tile, words: int, segment: int
) -> Any:
    first, opening, (p, q, r, s) = segment * SEGMENT, words + segment, starts
    a, b = spread(rows, item(queries, p + opening), BLOCK), spread(rows, item(queries, q + opening), BLOCK)
    c, d = spread(rows, item(queries, r + opening), BLOCK), spread(rows, item(queries, s + opening), BLOCK)
    word, stop = first, min(first + SEGMENT, words)
    while True:
        x = load(rows, at + word * BLOCK, BLOCK)
        a, b = coder.add_words(a, x, item(queries, p + word)), coder.add_words(b, x, item(queries, q + word))
        c, d = coder.add_words(c, x, item(queries, r + word)), coder.add_words(d, x, item(queries, s + word))
        word += 1
        if word >= stop:
            return finished(a), finished(b), finished(c), finished(d)


@subroutine
def _tile_keys(
    coder: EuclideanCoder, rows: Codes, first: int, count: int, queries: Array, tile: Any, out: TileKeys
) -> None:
    """`tile` holds the members' places in `queries`, their steps and their limits."""
    words, (starts, steps, limits) = rows.words.shape[1], tile
    for slot in range(0, count, BLOCK):
        at = (first + slot) * words
        a, b, c, d = _segment_sums(coder, rows.words, at, queries, starts, words, 0)
        if NARROW_SUMS:
            for segment in range(1, queries.shape[1] - words):
                more = _segment_sums(coder, rows.words, at, queries, starts, words, segment)
                a, b, c, d = a + more[0], b + more[1], c + more[2], d + more[3]
        row_steps, squares = load(rows.steps, first + slot, BLOCK), load(rows.squares, first + slot, BLOCK)
        write_keys(out, 0, slot, convert(a, out.keys) * row_steps * steps[0] + squares, limits[0])
        write_keys(out, 1, slot, convert(b, out.keys) * row_steps * steps[1] + squares, limits[1])
        write_keys(out, 2, slot, convert(c, out.keys) * row_steps * steps[2] + squares, limits[2])
        write_keys(out, 3, slot, convert(d, out.keys) * row_steps * steps[3] + squares, limits[3])


@with_methods
class ByteScreen(NamedTuple):
    """Keys between codes, less the query's square."""

    norm: Norm
    coder: EuclideanCoder
    codes: Codes
    centres: Array
    zeros: Array  # [cell, word]: the code of each centre; one line may serve all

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
        at, zero = query * codes.words.shape[1], min(cell, len(self.zeros) - 1) * words
        for segment in range(codes.words.shape[1] - words):
            sums = spread(np.int32, 0, 16)
            for word in range(segment * SEGMENT, min(segment * SEGMENT + SEGMENT, words)):
                store(codes.words, at + word, item(batch.scratch.code_words, word))
                offsets = spread(np.int32, item(self.zeros, zero + word), 16)
                sums = self.coder.add_offset(sums, offsets, item(batch.scratch.code_words, word))
            store(codes.words, at + words + segment, cancelling(sums))

    def fill(self, batch: Any, tile: Tile, limits: Any, first: int, count: int, out: TileKeys) -> None:
        """Write each member's keys to `count` slots."""
        (a, b, c, d), steps, pitch = tile, batch.codes.steps, batch.codes.words.shape[1]
        members = (
            (a * pitch, b * pitch, c * pitch, d * pitch),
            (item(steps, a), item(steps, b), item(steps, c), item(steps, d)),
            limits,
        )
        _tile_keys(self.coder, self.codes, first, count, batch.codes.words, members, out)

    def budget(self) -> int:
        """Terms that take some tens of milliseconds at most."""
        return BLOCK * 100_000_000

    def errors_from(self, slot: int) -> Any:
        return load(self.codes.errors, slot, RUN)

    def key_limits(self, errors: Any, reach: float) -> Any:
        return self.norm.key(errors + reach)
