"""Rounding points to bytes, so that a key is an integer sum * (row's step) * (query's step) + two squares."""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.simd import (
    Lanes,
    convert,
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
)
from vicinal._kernels.simd.byte_dot import LIMIT, NARROW_SUMS, OFFSET, add_products, larger_bytes
from vicinal._kernels.simd.methods import with_methods
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline

# Past this, a dot product could overflow 32 bits.
WIDEST = 60_000
# Words, of four coordinates each, that go into the running sums before these are finished.
SEGMENT = 16 if NARROW_SUMS else WIDEST
# Keeps the product of two steps clear of underflow.
SMALLEST_STEP = 1e-15
OFFSET_WORD = int(np.full(4, OFFSET, np.uint8).view(np.int32)[0])

# A 16-bit sum takes 32 coordinates. It fits if their norms are at most 181 after rounding, which adds up to √32 / 2.
_PER_NORM, _PER_LIMIT = np.float32(1 / 178), np.float32(1 / max(LIMIT, 1))
_HALVES = np.array([1, 1, 0, 0, 1, 1, 0, 0, 1, 1], np.float32)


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
    code = np.empty(-(-width // 8) * 8, np.int8)
    return CodeScratch(np.zeros(len(code), np.float32), code, code.view(np.int32))


@inline
def _eight(residual: Residual, at: int) -> Lanes:
    width = residual.points.shape[1]
    x = load_first(residual.points, residual.point * width + at, width - at, 8)
    return convert(x - load_first(residual.centres, residual.cell * width + at, width - at, 8), np.float32)


@with_methods
class EuclideanCoder(NamedTuple):
    """‖q̂ - x̂‖² = ‖q̂‖² + ‖x̂‖² - 2 q̂·x̂. Each point has its own step, so an outlier spoils no other row."""

    least_step: float

    def encoded(self, residual: Residual, is_query: bool, scratch: CodeScratch) -> Any:
        """Leave the bytes in the scratch, and return the step, the square and the error.

        The square is lowered by more than float32 rounding can add to a key.
        """
        width, peaks, fullest = residual.points.shape[1], spread(np.float32, 0, 8), np.float32(0)
        for start in range(0, width, 4 * SEGMENT):
            squares = spread(np.float32, 0, 8)
            for at in range(start, min(start + 4 * SEGMENT, width), 8):
                lanes = _eight(residual, at)
                store(scratch.residual, at, lanes)
                peaks, squares = maximum(peaks, magnitude(lanes)), squares + lanes * lanes
            if NARROW_SUMS:
                fullest = max(fullest, lane_sum(squares * load(_HALVES, 0, 8)), lane_sum(squares * load(_HALVES, 2, 8)))
        step = max(largest(peaks) * _PER_LIMIT, math.sqrt(fullest) * _PER_NORM, np.float32(self.least_step))
        inverse = np.float32(1) / step
        squares = misses = spread(np.float32, 0, 8)
        for at in range(0, width, 8):
            lanes = load(scratch.residual, at, 8) * inverse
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
        sums = misses = excesses = spread(np.float32, 0, 8)
        for at in range(0, width, 8):
            lanes = _eight(residual, at) * (1 / step)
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
