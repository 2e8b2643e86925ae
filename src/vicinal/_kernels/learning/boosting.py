"""One tree of gradient boosting, grown best leaf first from histograms of binned columns.

The rows to learn from come first, and the others are carried along into the leaves, so no tree need be kept.
"""

from typing import NamedTuple

import numpy as np

from vicinal._kernels.simd import item, load, spread, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine

# The loss's first and second derivatives, a count, and a fourth number that makes them a vector.
SUMS = 4
# Added to a leaf's second derivative, which shrinks its step.
_RIDGE = 1.0

# A leaf's rows lie from `start` to `stop`. Its best split sends those up to `bin` in `column` to one side.
LEAF = np.dtype([("start", "i8"), ("stop", "i8"), ("column", "i8"), ("bin", "i8"), ("gain", "f8"), ("step", "f8")])


class Binned(NamedTuple):
    bins: Array  # [row, column]
    labels: Array  # of the rows to learn from
    least_rows: int  # in a leaf
    rate: float


class Scratch(NamedTuple):
    leaves: Array
    histograms: Array  # [leaf, column, bin, SUMS]
    terms: Array  # [row to learn from, SUMS], ones at first
    rows: Array  # by leaf, and ascending within each
    spare: Array


@kernel
def add_tree(table: Binned, label: int, probabilities: Array, logits: Array, scratch: Scratch) -> None:
    """Add to a class's logits a Newton step on the log-loss of its `probabilities`."""
    leaves, count = scratch.leaves, 1
    for row in range(len(table.labels)):
        share = item(probabilities, row)
        store(scratch.terms, row * SUMS, share - (item(table.labels, row) == label))
        store(scratch.terms, row * SUMS + 1, share * (1 - share))
    for row in range(len(logits)):
        store(scratch.rows, row, row)
    leaves[0].start, leaves[0].stop = 0, len(logits)
    _count(table, 0, scratch)
    _find_split(table, 0, scratch)
    while count < len(leaves):
        best = 0
        for leaf in range(count):
            best = leaf if leaves[leaf].gain > leaves[best].gain else best
        if leaves[best].gain <= 0:
            break
        _split(table, best, count, scratch)
        count += 1
    for leaf in range(count):
        for at in range(leaves[leaf].start, leaves[leaf].stop):
            logits[item(scratch.rows, at)] += table.rate * leaves[leaf].step


@inline
def _split(table: Binned, old: int, new: int, scratch: Scratch) -> None:
    """The smaller side becomes the new leaf, and is counted. The larger one's histograms are then the remainder."""
    leaves, histograms, _, rows, spare = scratch
    start, stop, column, last = leaves[old].start, leaves[old].stop, leaves[old].column, leaves[old].bin
    middle = start
    for at in range(start, stop):
        row = item(rows, at)
        store(spare, at - middle, row)
        store(rows, middle, row)
        middle += item(table.bins, row * table.bins.shape[1] + column) <= last
    for at in range(middle, stop):
        store(rows, at, item(spare, at - middle))
    low, high = (new, old) if middle - start < stop - middle else (old, new)
    leaves[low].start, leaves[low].stop, leaves[high].start, leaves[high].stop = start, middle, middle, stop
    _count(table, new, scratch)
    whole, part = histograms[old], histograms[new]
    for at in range(0, whole.size, SUMS):
        store(whole, at, load(whole, at, SUMS) - load(part, at, SUMS))
    _find_split(table, old, scratch)
    _find_split(table, new, scratch)


@subroutine
def _count(table: Binned, leaf: int, scratch: Scratch) -> None:
    histogram = scratch.histograms[leaf]
    width, n_bins, _ = histogram.shape
    for at in range(0, histogram.size, SUMS):
        store(histogram, at, spread(histogram, 0, SUMS))
    for place in range(scratch.leaves[leaf].start, scratch.leaves[leaf].stop):
        row = item(scratch.rows, place)
        if row >= len(table.labels):
            break
        terms = load(scratch.terms, row * SUMS, SUMS)
        for column in range(width):
            at = (column * n_bins + item(table.bins, row * width + column)) * SUMS
            store(histogram, at, load(histogram, at, SUMS) + terms)


@subroutine
def _find_split(table: Binned, number: int, scratch: Scratch) -> None:
    """A leaf's step lowers the loss by half of slope² / bend, so the best split has the greatest sum of those."""
    histogram, leaf = scratch.histograms[number], scratch.leaves[number]
    width, line = len(histogram), histogram[0].size
    slope, bend, size = 0.0, _RIDGE, 0.0
    for at in range(0, line, SUMS):
        slope, bend, size = slope + item(histogram, at), bend + item(histogram, at + 1), size + item(histogram, at + 2)
    best = unsplit = slope**2 / bend
    for column in range(width):
        low_slope, low_bend, low_size = 0.0, _RIDGE, 0.0
        for at in range(column * line, (column + 1) * line, SUMS):
            low_slope, low_bend = low_slope + item(histogram, at), low_bend + item(histogram, at + 1)
            low_size += item(histogram, at + 2)
            high_bend = bend + _RIDGE - low_bend
            scaled = low_slope**2 * high_bend + (slope - low_slope) ** 2 * low_bend
            # An empty bin holds only the rounding of subtractions.
            is_better = scaled > best * (low_bend * high_bend) and item(histogram, at + 2) > 0
            if is_better and table.least_rows <= low_size <= size - table.least_rows:
                best, leaf.column, leaf.bin = scaled / (low_bend * high_bend), column, (at - column * line) // SUMS
    leaf.gain, leaf.step = best - unsplit, -slope / bend
