"""Hart's rule on rounded rows. A row is correct if its nearest kept friend is nearer than its nearest kept enemy.

Both squared distances are tracked in float32, for a block of rows at a time. Where their error could change the
verdict, the exact distance decides.
"""

import math
from typing import NamedTuple

import numpy as np

from vicinal._kernels.learning.condensing import Cells, Ruler, is_misclassified, offer_directly
from vicinal._kernels.simd import Lanes, convert, item, lane_sum, load, minimum, spread, store, where
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine

BLOCK = 16
_EPSILON = 2.0**-23
# More than underflow can take from a length.
_UNDERFLOW = 1e-15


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


@kernel
def fingerprint(rows: Array, weights: Array, out: Array) -> None:
    """Weighted sums. Unlike those of BLAS, they are sure to be equal for equal rows."""
    width = rows.shape[1]
    for row in range(len(rows)):
        sums = spread(weights, 0, 8)
        for column in range(0, width - 7, 8):
            sums += convert(load(rows, row * width + column, 8), weights) * load(weights, column, 8)
        total = lane_sum(sums)
        for column in range(width & ~7, width):
            total += item(rows, row * width + column) * item(weights, column)
        out[row] = total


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
def _is_wrong(margins: Margins, cells: Cells, ruler: Ruler, row: int, count: int) -> bool:
    # Rounding moves a row by ε/2 of its length, and a row at the distance D is at most D longer than this one.
    slack = 4 * _EPSILON * math.sqrt(item(margins.sizes, row)) + _UNDERFLOW
    factor = 1 + (margins.blocks.shape[1] + 8) * _EPSILON
    friend, enemy = math.sqrt(item(margins.friends, row)), math.sqrt(item(margins.enemies, row))
    if (friend + slack) * factor < enemy:
        return False
    if (enemy + slack) * factor < friend:
        return True
    margins.kept[count] = row  # The free place serves as a list of one row.
    offer_directly(cells, ruler, margins.kept[margins.measured[row] : count], margins.kept[count : count + 1])
    margins.measured[row] = count
    return is_misclassified(cells, row)


@kernel
def keep_wrong(margins: Margins, cells: Cells, ruler: Ruler, start: int, stop: int, count: int) -> int:
    """Hart's step on the rows from `start` to `stop`, with `count` rows kept so far. Return their new number."""
    width = margins.blocks.shape[1]
    for row in range(start, stop):
        block, lane = row // BLOCK, row % BLOCK
        if item(margins.screened, block) < count:
            _catch_up(margins, block, count)
        if not cells.is_kept[row] and _is_wrong(margins, cells, ruler, row, count):
            cells.is_kept[row], margins.kept[count] = True, row
            for column in range(width):
                margins.kept_points[count, column] = margins.blocks[block, column, lane]
            count += 1
    return count
