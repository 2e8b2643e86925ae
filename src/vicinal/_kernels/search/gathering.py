"""Copying rows: in a new order, or as bytes."""

import numpy as np

from vicinal._kernels.simd import Lanes, bits, convert, item, load, load_like, maximum, minimum, prefetch, spread, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# A row is asked for about so many bytes early, and no more of it than that: the processor follows on by itself.
_LEAD = 2048


@kernel
def gather(rows: Array, order: Array, out: Array) -> None:
    """out[i] = rows[order[i]]. Both are viewed as bytes, so that one kernel serves all types."""
    width, count = rows.shape[1], len(order)
    lead, fetched = _LEAD // (width + 64) + 1, min(width, _LEAD)
    for place in range(count):
        ahead = item(order, min(place + lead, count - 1)) * width
        for column in range(0, fetched, 64):
            prefetch(rows, ahead + column)
        prefetch(rows, ahead + fetched - 1)
        source, target = item(order, place) * width, place * width
        for step in range(0, width * (width >= 32), 32):
            column = min(step, width - 32)
            store(out, target + column, load(rows, source + column, 32))
        for column in range(width * (width < 32)):
            store(out, target + column, item(rows, source + column))


@inline
def _narrowed(values: Array, at: int, like: Lanes, out: Array) -> int:
    lanes = load_like(values, at, 1, like)
    store(out, at, convert(convert(minimum(maximum(lanes, -128), 255), np.int32), out))
    return bits(load_like(out, at, 1, like) != lanes)


@kernel
def narrow(values: Array, out: Array) -> bool:
    """Write floats as bytes, and return whether that loses nothing. If it does, stop early."""
    for at in range(0, out.size & -16, 16):
        if _narrowed(values, at, spread(values, 0, 16), out):
            return False
    lost = 0
    for at in range(out.size & -16, out.size):
        lost |= _narrowed(values, at, spread(values, 0, 1), out)
    return not lost
