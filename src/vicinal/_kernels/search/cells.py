"""The order of the scan's slots."""

import math
from typing import NamedTuple

from vicinal._kernels.simd import item, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# A float32's leading bits order it well enough, and sort by counting.
_DROPPED_BITS = 18
LEVELS = 1 << 31 - _DROPPED_BITS


@kernel
def stride(step: int, size: int, order: Array) -> None:
    """Multiples of a step, modulo the size. The last of them fills the rest."""
    point = 0
    for slot in range(len(order)):
        store(order, slot, point)
        point += step * (slot + 1 < size)
        point -= size * (point >= size)


class Members(NamedTuple):
    """Cell c holds points[ends[c] : ends[c + 1]], in the slots from starts[c] on and the panels from panels[c] on."""

    points: Array
    ends: Array
    starts: Array
    panels: Array
    keys: Array  # from each point to its centre
    key_bits: Array  # the same as float32, read as integers


@inline
def _sort_outward(members: Members, first: int, last: int, start: int, order: Array, counts: Array) -> None:
    low, high = LEVELS, 0
    for at in range(first, last):
        level = item(members.key_bits, item(members.points, at)) >> _DROPPED_BITS
        low, high = min(low, level), max(high, level)
        store(counts, level, item(counts, level) + 1)
    for level in range(low, high + 1):
        start, place = start + item(counts, level), start
        store(counts, level, place)
    for at in range(first, last):
        point = item(members.points, at)
        level = item(members.key_bits, point) >> _DROPPED_BITS
        store(order, item(counts, level), point)
        store(counts, level, item(counts, level) + 1)
    for level in range(low, high + 1):
        store(counts, level, 0)


@kernel
def arrange(
    members: Members, first: int, last: int, spans: Array, order: Array, extremes: Array, counts: Array
) -> None:
    """Fill the slots of some cells, and note each panel's least and greatest key. `counts` holds LEVELS zeros."""
    for cell in range(first, last):
        start, size = item(members.starts, cell), item(members.ends, cell + 1) - item(members.ends, cell)
        _sort_outward(members, item(members.ends, cell), item(members.ends, cell + 1), start, order, counts)
        for slot in range(start + size, item(members.starts, cell + 1)):
            store(order, slot, item(order, slot - 1))
        for panel in range(item(members.panels, cell), item(members.panels, cell + 1)):
            least, most = math.inf, 0.0
            for slot in range(spans[panel, 0], spans[panel, 1]):
                key = item(members.keys, item(order, slot))
                least, most = min(least, key), max(most, key)
            extremes[panel, 0], extremes[panel, 1] = least, most
