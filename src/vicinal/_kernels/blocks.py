"""Points in transposed blocks, where one vector holds the same coordinate of many points."""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.methods import with_methods
from vicinal._kernels.norms import Norm
from vicinal._kernels.simd import bits, convert, item, lane_sum, load, spread, store
from vicinal._kernels.target import BLOCK
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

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
def magnitudes(points: Array, out: Array) -> None:
    """The Euclidean length of each point."""
    width = points.shape[1]
    for point in range(len(out)):
        at, stop, total = point * width, point * width + width, 0.0
        if width >= 16:
            squares = spread(out, 0, 16)
            while at + 16 <= stop:
                lanes = convert(load(points, at, 16), out)
                squares, at = squares + lanes * lanes, at + 16
            total = lane_sum(squares)
        while at < stop:
            total, at = total + np.float64(item(points, at)) * item(points, at), at + 1
        store(out, point, math.sqrt(total))


@kernel
def pack(points: Array, order: Array, first: int, last: int, shift: int, blocks: Array) -> None:
    """Put point order[slot] in each slot from `first` to `last` of blocks of 2**shift."""
    width = points.shape[1]
    for slot in range(first, last):
        source, at = item(order, slot) * width, ((slot >> shift) * width << shift) + (slot & (1 << shift) - 1)
        for column in range(width):
            store(blocks, at + (column << shift), item(points, source + column))


@inline
def _tile_keys(norm: Norm, blocks: Array, at: int, points: Array, starts: Tile, totals: Any) -> Any:
    x = load(blocks, at, BLOCK)
    return (
        norm.add(totals[0], x, item(points, starts[0])),
        norm.add(totals[1], x, item(points, starts[1])),
        norm.add(totals[2], x, item(points, starts[2])),
        norm.add(totals[3], x, item(points, starts[3])),
    )


@kernel
def all_keys(norm: Norm, points: Array, blocks: Array, keys: Array) -> None:
    """keys[i, j] for point i and slot j."""
    count, width, slots = points.shape[0], points.shape[1], keys.shape[1]
    zero = spread(blocks, 0, BLOCK)
    for i in range(0, count, 4):
        a, b, c, d = i, min(i + 1, count - 1), min(i + 2, count - 1), min(i + 3, count - 1)
        for slot in range(0, slots, BLOCK):
            totals = zero, zero, zero, zero
            for column in range(width):
                starts = a * width + column, b * width + column, c * width + column, d * width + column
                totals = _tile_keys(norm, blocks, slot * width + column * BLOCK, points, starts, totals)
            store(keys, a * slots + slot, totals[0])
            store(keys, b * slots + slot, totals[1])
            store(keys, c * slots + slot, totals[2])
            store(keys, d * slots + slot, totals[3])


@with_methods
class FloatScreen(NamedTuple):
    """Keys from floating-point blocks, by partial distance: a tile stops as soon as all its rows are out of reach."""

    norm: Norm
    blocks: Array
    columns: Array  # in the order in which to add them
    stretch: int

    def aim(self, batch: Any, query: int, cell: int) -> None:
        """Nothing here depends on the cell."""

    def fill(self, batch: Any, tile: Tile, limits: Any, first: int, count: int, keys: Array) -> None:
        """Row i of `keys` gets tile[i]'s keys to `count` slots, or lower ones that are still above limits[i]."""
        width, stride = batch.points.shape[1], len(keys) // 4
        a, b, c, d = tile[0] * width, tile[1] * width, tile[2] * width, tile[3] * width
        zero = spread(keys, 0, BLOCK)
        for slot in range(0, count, BLOCK):
            totals, done, alive = (zero, zero, zero, zero), 0, 1
            while done < width and alive:
                for position in range(done, min(done + self.stretch, width)):
                    column = item(self.columns, position)
                    at, starts = (
                        (first + slot) * width + column * BLOCK,
                        (a + column, b + column, c + column, d + column),
                    )
                    totals = _tile_keys(self.norm, self.blocks, at, batch.points, starts, totals)
                done += self.stretch
                if done < width:
                    alive = bits(totals[0] <= limits[0]) | bits(totals[1] <= limits[1])
                    alive |= bits(totals[2] <= limits[2]) | bits(totals[3] <= limits[3])
            store(keys, slot, totals[0])
            store(keys, stride + slot, totals[1])
            store(keys, 2 * stride + slot, totals[2])
            store(keys, 3 * stride + slot, totals[3])
