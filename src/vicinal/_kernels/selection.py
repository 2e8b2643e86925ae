"""The k-th smallest of some keys, almost without branches."""

import math

import numpy as np

from vicinal._kernels.simd import (
    append_lanes,
    bit_count,
    bits,
    convert,
    item,
    lane_numbers,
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
def _kth_of_few(keys: Array, start: int, count: int, k: int) -> float:
    """For up to 32 keys: the smallest that has at most count - k keys above it."""
    lanes = where(lane_numbers(32) < count, load(keys, start, 32), math.inf)
    if k > 1:
        above = spread(np.int32, 0, 32)
        for at in range(start, start + count):
            above += convert(lanes < item(keys, at), above)
        lanes = where(above <= count - k, lanes, math.inf)
    return smallest(lanes)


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
        pivot = max(min(a, b), min(max(a, b), c))
        less = at_most = 0
        for at in range(0, count, 16):
            lanes, present = load(source, start + at, 16), (1 << min(count - at, 16)) - 1
            less += bit_count(bits(lanes < pivot) & present)
            at_most += bit_count(bits(lanes <= pivot) & present)
        if less < k <= at_most:
            return pivot
        side, kept = 1 if k <= less else -1, 0
        for at in range(0, count, 16):
            lanes, present = load(source, start + at, 16), (1 << min(count - at, 16)) - 1
            kept = append_lanes(scratch, kept, lanes, bits(lanes * side < pivot * side) & present)
        source, start, count, k = scratch, 0, kept, k if k <= less else k - at_most
    return _kth_of_few(source, start, count, k)


@inline
def kth_smallest(keys: Array, start: int, count: int, k: int, scratch: Array) -> float:
    """The k-th smallest, from 1, of `count` keys without NaN. The keys stay as they are."""
    return _kth_of_few(keys, start, count, k) if count <= 32 else _kth_of_many(keys, start, count, k, scratch)
