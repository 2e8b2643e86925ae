"""Condensing: each row's nearest kept row, and the choice of the next rows to keep.

A row is correct if its nearest kept friend is nearer than its nearest kept enemy. `Margins` tracks both squared
distances in float32, for a block of rows at a time. Where their error could change the verdict, the exact one decides.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._kernels.search.summation import Differences
from vicinal._kernels.simd import Lanes, item, load, minimum, spread, store, where
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine

BLOCK = 16
_EPSILON = 2.0**-23
# More than underflow can take from a length.
_UNDERFLOW = 1e-15


class Cells(NamedTuple):
    """Each row's *owner* is its nearest kept row, or -1. Among equals it is an enemy if any is, then the lowest."""

    labels: Array
    owners: Array
    distances: Array
    is_kept: Array


class ExactDistances(NamedTuple):
    """What an index needs to measure an exact distance."""

    distance: Any
    rescaled: Any
    rows: Array
    queries: Array  # The same rows, in the metric's exact form.
    scratch: Array


@inline
def _offer(cells: Cells, row: int, kept: int, distance: float) -> None:
    if distance > cells.distances[row]:
        return
    owner, label = cells.owners[row], cells.labels[row]
    if owner >= 0 and distance == cells.distances[row]:
        is_friend, was_friend = cells.labels[kept] == label, cells.labels[owner] == label
        if is_friend > was_friend or (is_friend == was_friend and kept > owner):
            return
    cells.owners[row], cells.distances[row] = kept, distance


@inline
def is_misclassified(cells: Cells, row: int) -> bool:
    return cells.owners[row] < 0 or cells.labels[cells.owners[row]] != cells.labels[row]


@subroutine
def _measure_again(exact: ExactDistances, pair: Differences) -> float:
    return exact.rescaled.between(pair, exact.rows.shape[1], exact.scratch)


@kernel
def offer_directly(cells: Cells, exact: ExactDistances, kept: Array, rows: Array) -> None:
    """Offer every one of `kept` to every one of `rows`."""
    width = exact.rows.shape[1]
    for row in rows:
        for candidate in kept:
            pair = Differences(exact.rows, candidate * width, 1, exact.queries, row * exact.queries.shape[1])
            distance = exact.distance.between(pair, width, exact.scratch)
            _offer(cells, row, candidate, distance if distance == distance else _measure_again(exact, pair))


@kernel
def offer_found(cells: Cells, found: Neighborhoods, kept: Array, rows: Array) -> None:
    """Offer what an index of `kept` found for `rows`."""
    for i in range(len(found.queries)):
        for entry in range(found.offsets[i], found.offsets[i + 1]):
            _offer(cells, rows[found.queries[i]], kept[found.rows[entry]], found.distances[entry])


@kernel
def keep_misclassified(cells: Cells, exact: ExactDistances, rows: Array, added: Array) -> int:
    """Hart's step on each row in turn. List the rows that it keeps in `added`, and return their number."""
    count = 0
    for at in range(len(rows)):
        row = rows[at]
        if not cells.is_kept[row] and is_misclassified(cells, row):
            cells.is_kept[row], added[count] = True, row
            offer_directly(cells, exact, added[count : count + 1], rows[at:])
            count += 1
    return count


@kernel
def central_members(rows: Array, unit: float, members: Array, offsets: Array, mean: Array, out: Array) -> None:
    """For each group members[offsets[g] : offsets[g + 1]], the first of the rows nearest to its mean."""
    for group in range(len(out)):
        first, stop = offsets[group], offsets[group + 1]
        for column in range(len(mean)):
            mean[column] = 0.0
        for at in range(first, stop):
            for column in range(len(mean)):
                mean[column] += rows[members[at], column] * unit
        for column in range(len(mean)):
            mean[column] /= stop - first
        least = np.inf
        for at in range(first, stop):
            key = 0.0
            for column in range(len(mean)):
                key += (rows[members[at], column] * unit - mean[column]) ** 2
            if key < least:
                least, out[group] = key, members[at]


class Margins(NamedTuple):
    blocks: Array  # The rounded rows, of shape (n_blocks, width, BLOCK).
    labels: Array
    sizes: Array  # Each rounded row's squared length.
    friends: Array
    enemies: Array
    kept: Array  # The kept rows, in the order of their keeping.
    kept_points: Array
    screened: Array  # How many of them each block has met.
    measured: Array  # To how many of them each row knows its exact distance.


@kernel
def round_rows(rows: Array, centre: Array, unit: float, blocks: Array, sizes: Array) -> None:
    """The last row also fills the rest of its block."""
    width = rows.shape[1]
    for block in range(len(blocks)):
        start = block * width * BLOCK
        for lane in range(BLOCK):
            row = min(block * BLOCK + lane, len(rows) - 1)
            for column in range(width):
                value = (item(rows, row * width + column) - item(centre, column)) * unit
                store(blocks, start + column * BLOCK + lane, np.float32(value))
        squares = spread(blocks, 0, BLOCK)
        for column in range(width):
            values = load(blocks, start + column * BLOCK, BLOCK)
            squares += values * values
        store(sizes, block * BLOCK, squares)


@inline
def _note(margins: Margins, first: int, place: int, keys: Lanes) -> None:
    labels, label = load(margins.labels, first, BLOCK), item(margins.labels, item(margins.kept, place))
    friends, enemies = load(margins.friends, first, BLOCK), load(margins.enemies, first, BLOCK)
    store(margins.friends, first, where(labels == label, minimum(keys, friends), friends))
    store(margins.enemies, first, where(labels == label, enemies, minimum(keys, enemies)))


@inline
def _squares(margins: Margins, values: Lanes, place: int, column: int) -> Lanes:
    steps = values - item(margins.kept_points, place * margins.blocks.shape[1] + column)
    return steps * steps


@subroutine
def _catch_up(margins: Margins, block: int, count: int) -> None:
    """Let a block meet the kept rows that are new to it, three at a time: more would not fit AVX2's registers."""
    width = margins.blocks.shape[1]
    for first in range(margins.screened[block], count, 3):
        second, third = min(first + 1, count - 1), min(first + 2, count - 1)
        first_keys = second_keys = third_keys = spread(margins.blocks, 0, BLOCK)
        for column in range(width):
            values = load(margins.blocks, (block * width + column) * BLOCK, BLOCK)
            first_keys += _squares(margins, values, first, column)
            second_keys += _squares(margins, values, second, column)
            third_keys += _squares(margins, values, third, column)
        _note(margins, block * BLOCK, first, first_keys)
        _note(margins, block * BLOCK, second, second_keys)
        _note(margins, block * BLOCK, third, third_keys)
    margins.screened[block] = count


@inline
def _is_wrong(margins: Margins, cells: Cells, exact: ExactDistances, row: int, count: int) -> bool:
    # Rounding moves a row by ε/2 of its length, and a row at the distance D is at most D longer than this one.
    slack = 4 * _EPSILON * math.sqrt(item(margins.sizes, row)) + _UNDERFLOW
    factor = 1 + (margins.blocks.shape[1] + 8) * _EPSILON
    friend, enemy = math.sqrt(item(margins.friends, row)), math.sqrt(item(margins.enemies, row))
    if (friend + slack) * factor < enemy:
        return False
    if (enemy + slack) * factor < friend:
        return True
    margins.kept[count] = row  # The free place serves as a list of one row.
    offer_directly(cells, exact, margins.kept[margins.measured[row] : count], margins.kept[count : count + 1])
    margins.measured[row] = count
    return is_misclassified(cells, row)


@kernel
def keep_wrong(margins: Margins, cells: Cells, exact: ExactDistances, start: int, stop: int, count: int) -> int:
    """Hart's step on the rows from `start` to `stop`, with `count` rows kept so far. Return their new number."""
    width = margins.blocks.shape[1]
    for row in range(start, stop):
        block, lane = row // BLOCK, row % BLOCK
        if item(margins.screened, block) < count:
            _catch_up(margins, block, count)
        if not cells.is_kept[row] and _is_wrong(margins, cells, exact, row, count):
            cells.is_kept[row], margins.kept[count] = True, row
            for column in range(width):
                margins.kept_points[count, column] = margins.blocks[block, column, lane]
            count += 1
    return count
