"""The k-th smallest of some keys, almost without branches."""

import math

import numpy as np

from vicinal._kernels.simd import (
    Lanes,
    append_lanes,
    bit_count,
    bits,
    convert,
    item,
    lane_numbers,
    lane_sum,
    load,
    smallest,
    spread,
    where,
)  # fmt: skip
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, subroutine

# Arrays handed to `kth_smallest` have this many spare elements, which whole vectors may read or overwrite.
SPARE = 32


@inline
def kth_of_lanes(lanes: Lanes, keys: Array, start: int, count: int, k: int) -> float:
    """The smallest lane with at most count - k keys above it. The lanes hold the keys, and then infinities."""
    if k > 1:
        above = convert(lanes < item(keys, start), np.int32)
        for at in range(start + 1, start + count):
            above += convert(lanes < item(keys, at), above)
        lanes = where(above <= count - k, lanes, math.inf)
    return smallest(lanes)


@subroutine
def _kth_of_few(keys: Array, start: int, count: int, k: int) -> float:
    if count <= 16:
        return kth_of_lanes(where(lane_numbers(16) < count, load(keys, start, 16), math.inf), keys, start, count, k)
    return kth_of_lanes(where(lane_numbers(32) < count, load(keys, start, 32), math.inf), keys, start, count, k)


@subroutine
def _kth_of_many(keys: Array, start: int, count: int, k: int, scratch: Array) -> float:
    """Quickselect, which keeps only the side of the pivot that holds the answer."""
    source, turn = keys, 0
    while count > 32:
        # Probes move from turn to turn, so that no regular layout of the keys gives bad pivots throughout.
        turn = turn * 5 + 3 & 0xFFFFFF
        third = count // 3
        first = start + (turn * 2654435761 & 0xFFFF) * third // 0x10000
        a, b, c = item(source, first), item(source, first + third), item(source, first + 2 * third)
        # Near either end, the outer probe leaves the shorter side to keep.
        pivot = (
            min(a, b, c) if 6 * k < count else max(a, b, c) if 6 * k > 5 * count else max(min(a, b), min(max(a, b), c))
        )
        less, at_most, whole = spread(np.int32, 0, 16), spread(np.int32, 0, 16), count & -16
        for at in range(start, start + whole, 16):
            lanes = load(source, at, 16)
            less, at_most = less + convert(lanes < pivot, less), at_most + convert(lanes <= pivot, less)
        rest, present = load(source, start + whole, 16), (1 << count - whole) - 1
        below = lane_sum(less) + bit_count(bits(rest < pivot) & present)
        up_to = lane_sum(at_most) + bit_count(bits(rest <= pivot) & present)
        if below < k <= up_to:
            return pivot
        side, kept = spread(keys, 1 if k <= below else -1, 16), 0
        for at in range(start, start + whole, 16):
            lanes = load(source, at, 16)
            kept = append_lanes(scratch, kept, lanes, bits(lanes * side < side * pivot))
        kept = append_lanes(scratch, kept, rest, bits(rest * side < side * pivot) & present)
        source, start, count, k = scratch, 0, kept, k if k <= below else k - up_to
    return _kth_of_few(source, start, count, k)


@inline
def kth_smallest(keys: Array, start: int, count: int, k: int, scratch: Array) -> float:
    """The k-th smallest, from 1, of `count` keys without NaN. The keys stay as they are."""
    return _kth_of_few(keys, start, count, k) if count <= 32 else _kth_of_many(keys, start, count, k, scratch)
