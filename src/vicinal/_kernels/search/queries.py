"""Queries on their way into the tree: their points, their margins, and their order."""

import math
from typing import NamedTuple

import numpy as np

from vicinal._kernels.search.blocks import block_start
from vicinal._kernels.search.build_tree import LEAF_SHIFT, Splits, descend
from vicinal._kernels.search.frame import LIMIT, Frame
from vicinal._kernels.simd import (
    bits,
    convert,
    item,
    lane_sum,
    load_first,
    maximum,
    minimum,
    prefetch,
    spread,
    store,
)
from vicinal._kernels.steps import carved, part
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# Queries are sorted into so many stretches of the tree, and then each batch by itself.
STRETCHES = 1024
# What the rows of `Queries.bounds` hold.
RADII, LENGTHS, SLACK = range(3)


class Queries(NamedTuple):
    """A batch. Its arrays go by position in the batch, apart from the first two."""

    rows: Array  # their points already, if `bounds` has their slack
    exact: Array  # the form in which they are measured
    start: int  # the place of the first query in those two, or -1 if each lies at its number
    own_shift: int  # -1, or for the tree's own rows the `shift` in which they lie; their slots give numbers and homes
    size: int
    numbers: Array  # empty for 0, 1, 2 and so on
    homes: Array  # empty if they are not known
    bounds: Array  # no rows, just RADII, or all three
    radius: float  # unless `bounds` has one for each


class Chunk(NamedTuple):
    """A few queries as the steps of a search take them."""

    points: Array
    exact: Array
    numbers: Array
    homes: Array
    radii: Array
    slack: Array
    outer: Array
    inner: Array


@inline
def chunk_in(workspace: Array, size: int, queries: Queries, points: Array) -> tuple[Chunk, int]:
    """Of the type of `points`. Vectors may spill past the last query."""
    placed, at = carved(workspace, 0, (size + 8, queries.rows.shape[1]), points)
    exact, at = carved(workspace, at, (size + 8, queries.exact.shape[1]), np.float64)
    numbers, at = carved(workspace, at, (size,), np.int64)
    homes, at = carved(workspace, at, (size,), np.int32)
    radii, at = carved(workspace, at, (size,), np.float64)
    slack, at = carved(workspace, at, (size,), np.float64)
    outer, at = carved(workspace, at, (size,), points)
    inner, at = carved(workspace, at, (size,), points)
    return Chunk(placed, exact, numbers, homes, radii, slack, outer, inner), at


@inline
def _place(frame: Frame, rows: Array, place: int, points: Array, query: int) -> float:
    """Make a row's point as `place` does, and give its slack as `slacks` does: the floor, if nothing was rounded."""
    width, squares, column, moved = rows.shape[1], spread(np.float64, 0, 4), 0, 0
    while column < width:
        left = width - column
        row = convert(load_first(rows, place * width + column, left, 4), squares)
        centre, factors = load_first(frame.centre, column, left, 4), load_first(frame.factors, column, left, 4)
        lanes = (row * 0.5 - centre * 0.5) * factors * (2 * frame.scale)
        point = convert(maximum(minimum(lanes, LIMIT), -LIMIT), points)
        store(points, query * width + column, point)
        lanes, column = convert(point, squares), column + 4
        squares, moved = squares + lanes * lanes, moved | bits(lanes != row)
    length = math.sqrt(lane_sum(squares))
    rounding = 0.0 if frame.points_are_rows & (not moved) else frame.rounding
    return frame.floor + rounding * length if length < LIMIT / 4 else math.inf


@inline
def _copy_row(rows: Array, place: int, out: Array, query: int) -> None:
    width, column = rows.shape[1], 0
    while column < width:
        store(out, query * width + column, convert(load_first(rows, place * width + column, width - column, 4), out))
        column += 4


@inline
def _fill(frame: Frame, queries: Queries, position: int, place: int, chunk: Chunk, query: int) -> float:
    """A query's point and exact form. Return its slack."""
    width, column, shift = queries.rows.shape[1], 0, queries.own_shift
    if shift > 0:
        start = block_start(place, shift, width)
        while column < width:
            value = item(queries.rows, start + (column << shift))
            store(chunk.points, query * width + column, value)
            store(chunk.exact, query * width + column, value)
            column += 1
        return frame.floor
    _copy_row(queries.exact, place, chunk.exact, query)
    if len(queries.bounds) <= SLACK:
        return _place(frame, queries.rows, place, chunk.points, query)
    _copy_row(queries.rows, place, chunk.points, query)
    return item(queries.bounds, SLACK * queries.size + position)


@kernel
def prepare(
    frame: Frame, splits: Splits, ids: Array, queries: Queries, first: int, count: int, counts: bool, chunk: Chunk
) -> bool:
    """Fill a chunk with queries from `first` on. Return whether all are finite and near enough to be screened."""
    bounds, are_near = queries.bounds, True
    for query in range(count):
        position = first + query
        if queries.own_shift >= 0:
            number = item(ids, queries.start + position)
            store(chunk.homes, query, queries.start + position >> LEAF_SHIFT)
        else:
            number = item(queries.numbers, position) if len(queries.numbers) else position
        if queries.start < 0:
            ahead = item(queries.numbers, min(position + 16, queries.size - 1)) * queries.rows.shape[1]
            prefetch(queries.rows, ahead)
            prefetch(queries.rows, ahead + queries.rows.shape[1] - 1)
        slack = _fill(frame, queries, position, number if queries.start < 0 else queries.start + position, chunk, query)
        radius = item(bounds, position) if len(bounds) else queries.radius
        length = item(bounds, LENGTHS * queries.size + position) if len(bounds) > LENGTHS else radius
        reach = frame.reach(length, slack) if radius < math.inf else math.inf
        store(chunk.outer, query, min(frame.key(reach) if reach < frame.ceiling else math.inf, frame.largest_key))
        store(chunk.inner, query, frame.key(frame.certainty(length, slack)) if counts else 0)
        store(chunk.numbers, query, number)
        store(chunk.radii, query, radius)
        store(chunk.slack, query, slack)
        are_near &= slack < math.inf
    if not len(queries.homes) and queries.own_shift < 0:
        descend(chunk.points, splits, part(chunk.homes, 0, count))
    for query in range(count if len(queries.homes) else 0):
        store(chunk.homes, query, item(queries.homes, first + query))
    return are_near


@inline
def _stretch_shift(splits: Splits) -> int:
    shift = 0
    while len(splits.values) >> shift > STRETCHES:
        shift += 1
    return shift


@kernel
def find_homes(frame: Frame, splits: Splits, rows: Array, homes: Array, tally: Array, points: Array) -> None:
    """The leaf that each transformed row's point leads to, and how many lie in each stretch. `points` is scratch."""
    step, shift = len(points) - 4, _stretch_shift(splits)
    for first in range(0, len(rows), step):
        count = min(step, len(rows) - first)
        for query in range(count):
            _place(frame, rows, first + query, points, query)
        descend(points, splits, part(homes, first, count))
    for query in range(len(rows)):
        store(tally, item(homes, query) >> shift, item(tally, item(homes, query) >> shift) + 1)


class Sorted(NamedTuple):
    numbers: Array
    homes: Array


@kernel
def distribute(
    splits: Splits, homes: Array, first: int, tallies: Array, piece: int, cursors: Array, out: Sorted
) -> None:
    """One piece's part in a counting sort by stretch. Its queries have the numbers from `first` on."""
    shift, total = _stretch_shift(splits), 0
    for stretch in range(2 * STRETCHES):
        store(cursors, stretch, 0)
    for other in range(len(tallies)):
        side = 0 if other < piece else STRETCHES
        for stretch in range(STRETCHES):
            store(cursors, side + stretch, item(cursors, side + stretch) + item(tallies, other * STRETCHES + stretch))
    for stretch in range(STRETCHES):
        store(cursors, stretch, total := total + item(cursors, stretch))
        total += item(cursors, STRETCHES + stretch)
    for query in range(len(homes)):
        _append(first + query, item(homes, query), cursors, item(homes, query) >> shift, out)


@inline
def _append(number: int, home: int, cursors: Array, key: int, out: Sorted) -> None:
    place = item(cursors, key)
    store(out.numbers, place, number)
    store(out.homes, place, home)
    store(cursors, key, place + 1)


@kernel
def arrange(numbers: Array, homes: Array, spare_numbers: Array, spare_homes: Array, cursors: Array) -> None:
    """Sort some queries by home, as finely as there are `cursors`."""
    least, most, shift, out = 1 << 32, 0, 0, Sorted(numbers, homes)
    for query in range(len(homes)):
        least, most = min(least, item(homes, query)), max(most, item(homes, query))
    while (most >> shift) - (least >> shift) + 2 > len(cursors):
        shift += 1
    least, most = least >> shift, most >> shift
    for key in range(most - least + 2):
        store(cursors, key, 0)
    for query in range(len(homes)):
        key = (item(homes, query) >> shift) - least + 1
        store(cursors, key, item(cursors, key) + 1)
        store(spare_numbers, query, item(numbers, query))
        store(spare_homes, query, item(homes, query))
    for key in range(most - least):
        store(cursors, key + 1, item(cursors, key + 1) + item(cursors, key))
    for query in range(len(homes)):
        home = item(spare_homes, query)
        _append(item(spare_numbers, query), home, cursors, (home >> shift) - least, out)
