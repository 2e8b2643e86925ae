"""Building the search tree: median splits, and the boxes around runs of slots."""

from typing import NamedTuple

from vicinal._kernels.search.selection import kth_smallest
from vicinal._kernels.simd import (
    append_lanes,
    bits,
    item,
    largest,
    load,
    lowest_bit,
    magnitude,
    smallest,
    spread,
    store,
)
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

LEAF_SHIFT, FAN_SHIFT = 5, 4
LEAF, FAN = 1 << LEAF_SHIFT, 1 << FAN_SHIFT


class Splits(NamedTuple):
    """Entry 1 is the first split, and entries 2i and 2i + 1 split the halves of entry i. Unused values are infinite."""

    columns: Array
    values: Array


class SplitScratch(NamedTuple):
    keys: Array
    candidates: Array
    equal: Array
    above: Array
    spreads: Array


@inline
def _widest_column(points: Array, order: Array, start: int, count: int, spreads: Array) -> int:
    """The column in which sampled rows differ most. Roots of the differences keep a few outliers from deciding."""
    width = points.shape[1]
    samples = 16 if count <= 256 else 32 if count <= 4096 else 256
    step, last = count // samples, (len(points) * width) - 8
    if last < 0 or width == 1:
        return 0
    for column in range(0, width, 8):
        totals = spread(spreads, 0, 8)
        previous = load(points, min(item(order, start + count - 1) * width + column, last), 8)
        for sample in range(samples):
            lanes = load(points, min(item(order, start + sample * step) * width + column, last), 8)
            totals, previous = totals + magnitude(lanes - previous), lanes
        store(spreads, column, totals)
    # Where the sample shows no spread, nodes try different columns.
    widest, most = (start + count >> LEAF_SHIFT) % width, 0.0
    for column in range(width):
        widest, most = (column, item(spreads, column)) if item(spreads, column) > most else (widest, most)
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
            column = _widest_column(points, order, start, count, scratch.spreads)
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
            entry = (len(splits.values) * LEAF + start) >> lowest_bit(size)
            store(splits.columns, entry, column)
            store(splits.values, entry, median)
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
def locate(points: Array, splits: Splits, leaves: Array) -> None:
    """The leaf that the splits lead each point to."""
    width, entries = points.shape[1], len(splits.values)
    # Level by level, so that the processor works on many descents at once.
    for first in range(0, len(leaves), 128):
        last = min(first + 128, len(leaves))
        for point in range(first, last):
            store(leaves, point, 1)
        for _ in range(lowest_bit(entries)):
            for point in range(first, last):
                entry = item(leaves, point)
                beyond = item(points, point * width + item(splits.columns, entry)) > item(splits.values, entry)
                store(leaves, point, 2 * entry + beyond)
        for point in range(first, last):
            store(leaves, point, item(leaves, point) - entries)
