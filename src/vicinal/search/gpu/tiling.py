"""How rows are coded and grouped on a card, the sizes that its kernels can take, and the margin that they need."""

import math
from typing import NamedTuple

from vicinal._runtime.arrays import Array, round_up

# Of each run of LANES * group rows, those at the same place modulo LANES form a group: their best needs no shuffle.
LANES = 8
# In more columns, sums of 8-bit squares could overflow 32 bits.
WIDEST = 1 << 15
# The second axis of a CUDA grid counts the runs.
_MOST_RUNS = 65_535


class Coding(NamedTuple):
    itemsize: int
    peak: float  # the code of the rows' largest coordinate
    limit: float  # queries are clamped to this


BYTES, HALVES = Coding(1, 127, 127), Coding(2, 1 << 14, 6e4)


def padded_width(width: int) -> int:
    return max(32, _power_of_two(width)) if width <= 128 else round_up(width, 128)


def group_size(size: int, width: int, k: int) -> int:
    """Larger groups mean fewer scores to read, and more rows to measure."""
    return _power_of_two(max(16, int(math.sqrt(size / k / width)) + 1, -(-size // (LANES * _MOST_RUNS))))


def margins_for(slack: Array) -> Array:
    """The true k-th length exceeds the card's by at most one slack, and `Space.reach` adds two.

    The card's own relative tolerance is at least twice the space's, and covers the rest.
    """
    return 3 * slack


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
