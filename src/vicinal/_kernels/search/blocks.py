"""Points in transposed blocks, where one vector holds the same coordinate of many points."""

import math

import numpy as np

from vicinal._kernels.simd import (
    Lanes,
    convert,
    item,
    lane_sum,
    load_first,
    load_like,
    maximum,
    minimum,
    prefetch,
    spread,
    store,
)
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel


@inline
def _placed(rows: Array, at: int, centre: Array, factors: Array, column: int, scale: float, like: Lanes) -> Lanes:
    """Halves are subtracted, which cannot overflow."""
    halves = load_like(rows, at + column, 1, like) * 0.5 - load_like(centre, column, 1, like) * 0.5
    return halves * load_like(factors, column, 1, like) * (2 * scale)


@kernel
def place(rows: Array, centre: Array, factors: Array, scale: float, limit: float, points: Array) -> None:
    """points = (rows - centre) * factors * scale, held within ±limit."""
    width, one, eight = rows.shape[1], spread(np.float64, 0, 1), spread(np.float64, 0, 8)
    for at in range(0, rows.size, width):
        for step in range(0, width * (width >= 8), 8):
            column = min(step, width - 8)
            lanes = _placed(rows, at, centre, factors, column, scale, eight)
            store(points, at + column, convert(maximum(minimum(lanes, limit), -limit), points))
        for column in range(width * (width < 8)):
            lane = _placed(rows, at, centre, factors, column, scale, one)
            store(points, at + column, convert(maximum(minimum(lane, limit), -limit), points))


@kernel
def slacks(points: Array, share: float, floor: float, far: float, out: Array) -> bool:
    """floor + share * (each point's Euclidean length), or infinity if that is `far`. Return whether none is."""
    width, all_near = points.shape[1], True
    for point in range(len(out)):
        squares = spread(points, 0, 8)
        for column in range(0, width, 8):
            lanes = load_first(points, point * width + column, width - column, 8)
            squares += lanes * lanes
        length = math.sqrt(lane_sum(squares))
        store(out, point, floor + share * length if length < far else math.inf)
        all_near &= length < far
    return all_near


@inline
def block_start(slot: int, shift: int, width: int) -> int:
    """Where a slot's first coordinate lies, in blocks of 2**shift."""
    return ((slot >> shift) * width << shift) + (slot & (1 << shift) - 1)


@kernel
def pack(points: Array, order: Array, first: int, last: int, shift: int, blocks: Array) -> None:
    """Put point order[slot] in each slot from `first` to `last` of blocks of 2**shift."""
    width = points.shape[1]
    for slot in range(first, last):
        ahead = item(order, min(slot + 12, last - 1)) * width
        prefetch(points, ahead)
        prefetch(points, ahead + width - 1)
        source, at = item(order, slot) * width, block_start(slot, shift, width)
        for column in range(width):
            store(blocks, at + (column << shift), item(points, source + column))
