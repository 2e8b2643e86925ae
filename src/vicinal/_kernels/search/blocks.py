"""Points in transposed blocks, where one vector holds the same coordinate of many points."""

import math
from typing import Any

from vicinal._kernels.search.norms import Norm
from vicinal._kernels.simd import (
    bits,
    item,
    lane_sum,
    load,
    load_first,
    lowest_bit,
    minimum,
    prefetch,
    smallest,
    spread,
    store,
)
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# The most rows in a panel, and the distance between the keys of a tile's queries to them.
PANEL = 512
PITCH = PANEL + 48

# Four queries share each load of a block.
Tile = tuple[int, int, int, int]


@kernel
def place(rows: Array, centre: Array, factors: Array, scale: float, limit: float, points: Array) -> None:
    """points = (rows - centre) * factors * scale, held within ±limit. Halves are subtracted, which cannot overflow."""
    width = rows.shape[1]
    for row in range(rows.shape[0]):
        for column in range(width):
            at = row * width + column
            value = (item(rows, at) * 0.5 - item(centre, column) * 0.5) * item(factors, column) * (2 * scale)
            value = value if value < limit else limit
            store(points, at, value if value > -limit else -limit)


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


@inline
def add_columns(
    norm: Norm, blocks: Array, at: int, points: Array, starts: Tile, columns: Any, span: range, keys: Any
) -> Any:
    """The keys of a tile to the block at `at`, with the terms of some more columns."""
    a, b, c, d = norm.resumed(keys[0]), norm.resumed(keys[1]), norm.resumed(keys[2]), norm.resumed(keys[3])
    for position in span:
        column = position if columns is None else item(columns, position)
        x = load(blocks, at + column * BLOCK, BLOCK)
        a, b = norm.add(a, x, item(points, starts[0] + column)), norm.add(b, x, item(points, starts[1] + column))
        c, d = norm.add(c, x, item(points, starts[2] + column)), norm.add(d, x, item(points, starts[3] + column))
    return norm.settled(keys[0], a), norm.settled(keys[1], b), norm.settled(keys[2], c), norm.settled(keys[3], d)


@kernel
def all_keys(norm: Norm, points: Array, blocks: Array, keys: Array) -> None:
    """keys[i, j] for point i and slot j."""
    count, width, slots = points.shape[0], points.shape[1], keys.shape[1]
    zero, stretch = spread(blocks, 0, BLOCK), norm.longest_stretch()
    for i in range(0, count, 4):
        a, b, c, d = i, min(i + 1, count - 1), min(i + 2, count - 1), min(i + 3, count - 1)
        starts = a * width, b * width, c * width, d * width
        for slot in range(0, slots, BLOCK):
            totals, done = (zero, zero, zero, zero), 0
            while done < width:
                span = range(done, min(done + stretch, width))
                totals, done = (
                    add_columns(norm, blocks, slot * width, points, starts, None, span, totals),
                    done + stretch,
                )
            store(keys, a * slots + slot, totals[0])
            store(keys, b * slots + slot, totals[1])
            store(keys, c * slots + slot, totals[2])
            store(keys, d * slots + slot, totals[3])


@kernel
def least_keys(keys: Array, places: Array, least: Array) -> None:
    """The smallest key in each row, whose length is a multiple of 16, and its first place."""
    count = keys.shape[1]
    for row in range(len(keys)):
        lanes = load(keys, row * count, 16)
        for at in range(16, count, 16):
            lanes = minimum(lanes, load(keys, row * count + at, 16))
        key, place = smallest(lanes), 0
        for at in range(count - 16, -1, -16):
            equal = bits(load(keys, row * count + at, 16) == key)
            place = at + lowest_bit(equal) if equal else place
        store(places, row, place)
        store(least, row, key)
