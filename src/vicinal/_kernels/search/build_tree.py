"""Building the search tree: median splits, and the boxes around runs of slots.

Halves are powers of two, so every aligned run of leaves is a compact region and the tree needs no pointers.
"""

import math
from typing import NamedTuple

import numpy as np

from vicinal._kernels.search.norms import Norm
from vicinal._kernels.search.selection import SPARE, kth_smallest
from vicinal._kernels.simd import (
    Lanes,
    append_lanes,
    bit_count,
    bits,
    item,
    lane_numbers,
    largest,
    load,
    load_first,
    lowest_bit,
    magnitude,
    prefetch,
    smallest,
    spread,
    store,
    where,
)
from vicinal._kernels.steps import carved
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

LEAF_SHIFT, FAN_SHIFT = 5, 4
LEAF, FAN = 1 << LEAF_SHIFT, 1 << FAN_SHIFT
MOST_LEVELS = 8


class Tree(NamedTuple):
    norm: Norm
    leaves: Array  # [leaf, column, row]
    boxes: Array  # [node, column, low or high, child]; the leaves' parents come first, the root last
    levels: Array  # for each level: its first node, and the number of its nodes' children
    size: int
    # Only groups of queries need these: the columns, widest first, and the key across the tree from each one on.
    columns: Array = np.empty(0, np.int64)
    tails: Array = np.empty(0)


class Splits(NamedTuple):
    """Entry 1 is the first split, and entries 2i and 2i + 1 split the halves of entry i. Unused values are infinite."""

    columns: Array
    values: Array


class Sapling(NamedTuple):
    """A tree while it is built."""

    points: Array
    order: Array  # the point in each slot
    splits: Splits
    leaves: Array
    boxes: Array
    levels: Array


class SplitScratch(NamedTuple):
    spreads: Array
    keys: Array
    candidates: Array
    equal: Array
    above: Array
    numbers: Array  # of the points that lie nearby
    nearby: Array


@inline
def split_scratch_in(workspace: Array, points: Array, count: int, nearby: int) -> tuple[SplitScratch, int]:
    spreads, at = carved(workspace, 0, (points.shape[1] + 8,), points)
    keys, at = carved(workspace, at, (count + SPARE,), points)
    candidates, at = carved(workspace, at, (count + SPARE,), points)
    equal, at = carved(workspace, at, (count + SPARE,), np.int32)
    above, at = carved(workspace, at, (count + SPARE,), np.int32)
    numbers, at = carved(workspace, at, (nearby,), np.int32)
    copies, at = carved(workspace, at, (nearby + 8 * (nearby > 0), points.shape[1]), points)
    return SplitScratch(spreads, keys, candidates, equal, above, numbers, copies), at


@inline
def _eight(points: Array, at: int) -> Lanes:
    return load(points, at, 8) if at + 8 <= points.size else load_first(points, at, points.size - at, 8)


@inline
def _widest_column(points: Array, order: Array, start: int, count: int, spreads: Array) -> int:
    """The column in which sampled rows differ most."""
    width = points.shape[1]
    samples = 16 if count <= 256 else 32 if count <= 4096 else 256
    step = count // samples
    if width == 1:
        return 0
    for column in range(0, width, 8):
        totals = spread(spreads, 0, 8)
        previous = _eight(points, item(order, start + count - 1) * width + column)
        for sample in range(samples):
            lanes = _eight(points, item(order, start + sample * step) * width + column)
            totals, previous = totals + magnitude(lanes - previous), lanes
        store(spreads, column, totals)
    # Where the sample shows no spread, nodes try different columns.
    widest, most = (start + count >> LEAF_SHIFT) % width, 0.0
    for column in range(width):
        widest, most = (column, item(spreads, column)) if item(spreads, column) > most else (widest, most)
    return widest


@inline
def _take_keys(points: Array, order: Array, start: int, count: int, column: int, keys: Array, to: int) -> None:
    for at in range(count):
        store(keys, to + at, item(points, item(order, start + at) * points.shape[1] + column))


@inline
def _partition(
    keys: Array, at: int, order: Array, start: int, count: int, median: float, scratch: SplitScratch
) -> tuple[int, int]:
    """Those below the median stay in `order`; the others go to the scratch. Return how many are below, and equal."""
    low = equal = high = 0
    for done in range(0, count, 16):
        lanes, rows = load(keys, at + done, 16), load(order, start + done, 16)
        present = (1 << min(count - done, 16)) - 1
        below, above = bits(lanes < median) & present, bits(lanes > median) & present
        high = append_lanes(scratch.above, high, rows, above)
        if below | above != present:
            equal = append_lanes(scratch.equal, equal, rows, present ^ below ^ above)
        low = append_lanes(order, start + low, rows, below) - start
    return low, equal


@inline
def _copy(source: Array, start: int, target: Array, to: int, count: int) -> None:
    done = 0
    while done + 16 <= count:
        store(target, to + done, load(source, start + done, 16))
        done += 16
    while done < count:
        store(target, to + done, item(source, start + done))
        done += 1


@inline
def _split(points: Array, tree: Sapling, start: int, count: int, size: int, scratch: SplitScratch) -> None:
    """Halve an aligned run of `size` slots, of which `count` are filled. The cut falls among those at the median."""
    order, column = tree.order, _widest_column(points, tree.order, start, count, scratch.spreads)
    _take_keys(points, order, start, count, column, scratch.keys, 0)
    median = kth_smallest(scratch.keys, 0, count, size >> 1, scratch.candidates)
    low, equal = _partition(scratch.keys, 0, order, start, count, median, scratch)
    _copy(scratch.equal, 0, order, start + low, equal)
    _copy(scratch.above, 0, order, start + low + equal, count - low - equal)
    entry = (len(tree.splits.values) * LEAF + start) >> lowest_bit(size)
    store(tree.splits.columns, entry, column)
    store(tree.splits.values, entry, median)


@inline
def _copy_rows(rows: Array, order: Array, start: int, stop: int, out: Array, to: int) -> None:
    width = rows.shape[1]
    for slot in range(start, stop):
        ahead, source = item(order, min(slot + 16, stop - 1)) * width, item(order, slot) * width
        prefetch(rows, ahead)
        prefetch(rows, ahead + width - 1)
        # A vector may spill into the next row, which is yet to be written.
        if source + width + 4 <= rows.size and (stop - slot - 1) * width >= 4:
            column = 0
            while column < width:
                store(out, to + column, load(rows, source + column, 4))
                column += 4
        else:
            _copy(rows, source, out, to, width)
        to += width


@kernel
def copy_rows(rows: Array, order: Array, start: int, stop: int, out: Array) -> None:
    """out[slot] = rows[order[slot]] for the slots from `start` to `stop`."""
    _copy_rows(rows, order, start, stop, out, start * rows.shape[1])


@inline
def _bound(boxes: Array, child: int, column: int, low: float, high: float) -> None:
    """`child` counts on from that of the first node."""
    at = ((child >> FAN_SHIFT) * boxes.shape[1] + column) * 2 * FAN + (child & FAN - 1)
    store(boxes, at, low)
    store(boxes, at + FAN, high)


@inline
def _fill_leaves(points: Array, tree: Sapling, start: int, stop: int) -> None:
    """The last leaf is padded with its last point."""
    width, last = points.shape[1], item(tree.order, stop - 1)
    for slot in range(stop, stop + (-stop & LEAF - 1)):
        store(tree.order, slot, last)
    for first in range(start, stop, LEAF):
        for row in range(LEAF):
            at, column = item(tree.order, first + row) * width, 0
            prefetch(points, item(tree.order, min(first + row + 8, stop - 1)) * width)
            while column < width:
                store(tree.leaves, first * width + column * LEAF + row, item(points, at + column))
                column += 1
        for column in range(width):
            lanes = load(tree.leaves, first * width + column * LEAF, LEAF)
            _bound(tree.boxes, first >> LEAF_SHIFT, column, smallest(lanes), largest(lanes))


@inline
def _bound_nodes(boxes: Array, levels: Array) -> None:
    """The boxes above the leaves'. Those that a level's last node lacks are empty, and so widen nothing."""
    width = boxes.shape[1]
    for level in range(len(levels)):
        first, children = item(levels, 2 * level), item(levels, 2 * level + 1)
        for column in range(width):
            at = ((first + (children - 1 >> FAN_SHIFT)) * width + column) * 2 * FAN
            is_present = lane_numbers(FAN) <= children - 1 & FAN - 1
            store(boxes, at, where(is_present, load(boxes, at, FAN), math.inf))
            store(boxes, at + FAN, where(is_present, load(boxes, at + FAN, FAN), -math.inf))
        for node in range(item(levels, 2 * level + 3) if level + 1 < len(levels) else 0):
            for column in range(width):
                at, child = ((first + node) * width + column) * 2 * FAN, item(levels, 2 * level + 2) * FAN + node
                _bound(boxes, child, column, smallest(load(boxes, at, FAN)), largest(load(boxes, at + FAN, FAN)))


@kernel
def grow(tree: Sapling, start: int, stop: int, longest: int, shortest: int, nearby: int, workspace: Array) -> None:
    """Halve each aligned run of `longest` slots from `start` to `stop`, and so on down to runs of `shortest`.

    If those are leaves, it fills them; and if it was given all slots, or none, it finishes the tree. A run of `nearby`
    slots, unless that is 0, first has its points copied together, where they stay in the cache.
    """
    scratch = split_scratch_in(workspace, tree.points, min(longest, stop - start), nearby)[0]
    finishes = shortest == LEAF and (stop - start == len(tree.points) or stop == start)
    points, size, run = tree.points, longest, min(nearby or FAN * LEAF, longest)
    while start < stop:
        count = min(size, stop - start)
        if size == run and nearby:
            _copy_rows(tree.points, tree.order, start, start + count, scratch.nearby, 0)
            for at in range(count):
                store(scratch.numbers, at, item(tree.order, start + at))
                store(tree.order, start + at, at)
            points = scratch.nearby
        if 2 * count > size:
            _split(points, tree, start, count, size, scratch)
        # Depth first, so that a subtree is finished while its points are in the cache.
        if size > 2 * shortest:
            size >>= 1
            continue
        first, start = start & -run, start + size
        if shortest == LEAF and (start >= stop or not start & run - 1):
            _fill_leaves(points, tree, first, min(start, stop))
            for slot in range(first, min(start, stop + LEAF - 1 & -LEAF) if nearby else first):
                store(tree.order, slot, item(scratch.numbers, item(tree.order, slot)))
            points = tree.points
        size = min(start & -start, longest)
    if finishes:
        _bound_nodes(tree.boxes, tree.levels)


@kernel
def widest_column(points: Array, order: Array, start: int, count: int, spreads: Array) -> int:
    return _widest_column(points, order, start, count, spreads)


@kernel
def sift_keys(
    tree: Sapling, start: int, stop: int, column: int, low: float, high: float, keys: Array, rows: Array, between: Array
) -> tuple[int, int]:
    """A thread's first part in a large split: it notes the keys and rows of some slots.

    Return how many keys are below `low`, and how many from there to `high`, which it also lists.
    """
    _take_keys(tree.points, tree.order, start, stop - start, column, keys, start)
    _copy(tree.order, start, rows, start, stop - start)
    below = count = 0
    for at in range(start, stop, 16):
        lanes, present = load(keys, at, 16), (1 << min(stop - at, 16)) - 1
        lower = bits(lanes < low) & present
        below, count = (
            below + bit_count(lower),
            append_lanes(between, count, lanes, bits(lanes <= high) & present ^ lower),
        )
    return below, count


@kernel
def share_out(
    tree: Sapling, start: int, stop: int, median: float, keys: Array, rows: Array, places: Array, workspace: Array
) -> None:
    """Its second part: the rows below the median, at it and above it go to the slots from three `places` on."""
    scratch = split_scratch_in(workspace, tree.points, stop - start, 0)[0]
    low, equal = _partition(keys, start, rows, start, stop - start, median, scratch)
    _copy(rows, start, tree.order, item(places, 0), low)
    _copy(scratch.equal, 0, tree.order, item(places, 1), equal)
    _copy(scratch.above, 0, tree.order, item(places, 2), stop - start - low - equal)


@inline
def descend(points: Array, splits: Splits, leaves: Array) -> None:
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


@kernel
def locate(points: Array, splits: Splits, leaves: Array) -> None:
    descend(points, splits, leaves)
