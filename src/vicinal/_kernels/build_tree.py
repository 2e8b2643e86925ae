"""Building the search tree: median splits, and the boxes around runs of slots."""

from typing import NamedTuple

from vicinal._kernels.selection import kth_smallest
from vicinal._kernels.simd import append_lanes, bits, item, largest, load, smallest, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

LEAF_SHIFT, FAN_SHIFT = 5, 4
LEAF, FAN = 1 << LEAF_SHIFT, 1 << FAN_SHIFT


class Splits(NamedTuple):
    """Entry i is the split that falls between leaves i - 1 and i."""

    columns: Array
    values: Array


class SplitScratch(NamedTuple):
    keys: Array
    candidates: Array
    equal: Array
    above: Array
    moments: Array


@inline
def _widest_column(points: Array, order: Array, start: int, count: int, moments: Array) -> int:
    """The column of greatest variance in a sample, which grows with the node."""
    width = points.shape[1]
    samples = 16 if count <= 256 else 32 if count <= 4096 else 256
    step, origin = count // samples, item(order, start) * width
    for column in range(2 * width):
        store(moments, column, 0)
    for sample in range(1, samples):
        at = item(order, start + sample * step) * width
        for column in range(width):
            difference = item(points, at + column) - item(points, origin + column)
            store(moments, column, item(moments, column) + difference)
            store(moments, width + column, item(moments, width + column) + difference * difference)
    # Where the sample shows no spread, nodes try different columns.
    widest, most = (start // LEAF + count // LEAF) % width, 0.0
    for column in range(width):
        variance = item(moments, width + column) - item(moments, column) * item(moments, column) / samples
        if variance > most:
            widest, most = column, variance
    return widest


@kernel
def split(
    points: Array,
    order: Array,
    start: int,
    stop: int,
    longest: int,
    shortest: int,
    splits: Splits,
    scratch: SplitScratch,
) -> None:
    """Within order[start:stop], halve each aligned run of `longest` slots, and so on down to runs of `shortest`.

    Halves are powers of two, so every aligned run of leaves is a compact region and the tree needs no pointers.
    """
    width, keys = points.shape[1], scratch.keys
    size = longest
    while start < stop:
        count, half = min(size, stop - start), size >> 1
        if count > half:
            column = _widest_column(points, order, start, count, scratch.moments)
            for at in range(count):
                store(keys, at, item(points, item(order, start + at) * width + column))
            median = kth_smallest(keys, 0, count, half, scratch.candidates)
            # Rows equal to the median go between the others, and the cut falls among them.
            low = equal = high = 0
            for at in range(0, count, 16):
                lanes, rows, present = load(keys, at, 16), load(order, start + at, 16), (1 << min(count - at, 16)) - 1
                below, above = bits(lanes < median) & present, bits(lanes > median) & present
                high = append_lanes(scratch.above, high, rows, above)
                if below | above != present:
                    equal = append_lanes(scratch.equal, equal, rows, present ^ below ^ above)
                low = append_lanes(order, start + low, rows, below) - start
            for at in range(equal):
                store(order, start + low + at, item(scratch.equal, at))
            for at in range(high):
                store(order, start + low + equal + at, item(scratch.above, at))
            store(splits.columns, start + half >> LEAF_SHIFT, column)
            store(splits.values, start + half >> LEAF_SHIFT, median)
        # Depth first, so that a subtree is finished while its points are in the cache.
        if half > shortest:
            size = half
        else:
            start += size
            size = min(start & -start, longest)


@kernel
def bound_leaves(leaves: Array, first: int, last: int, boxes: Array) -> None:
    """boxes[node, column, 0 or 1, child] gets the lowest and highest coordinates in each leaf."""
    width = boxes.shape[1]
    for leaf in range(first, last):
        for column in range(width):
            lanes = load(leaves, (leaf * width + column) * LEAF, LEAF)
            at = ((leaf >> FAN_SHIFT) * width + column) * 2 * FAN + (leaf & FAN - 1)
            store(boxes, at, smallest(lanes))
            store(boxes, at + FAN, largest(lanes))


@kernel
def locate(points: Array, splits: Splits, half: int, finest: int, leaves: Array) -> None:
    """The run of `finest` leaves that the splits lead each point to; `leaves` starts as zeros."""
    width, count = points.shape[1], len(splits.values)
    # Level by level, so that the processor works on many descents at once.
    for first in range(0, len(leaves), 256):
        step = half
        while step >= finest:
            for point in range(first, min(first + 256, len(leaves))):
                leaf = 2 * step * item(leaves, point)
                middle = min(leaf + step, count - 1)
                beyond = item(points, point * width + item(splits.columns, middle)) > item(splits.values, middle)
                store(leaves, point, 2 * item(leaves, point) + (beyond & (leaf + step < count)))
            step >>= 1
