"""The search tree's walk: it lists, for each query, the rows that its boxes and keys cannot rule out."""

import math
from typing import NamedTuple

import numpy as np

from vicinal._kernels.build_tree import FAN, FAN_SHIFT, LEAF
from vicinal._kernels.norms import Norm
from vicinal._kernels.pairs import Pairs
from vicinal._kernels.selection import SPARE, kth_smallest
from vicinal._kernels.simd import (
    append_lanes, bit_count, bits, item, lane_numbers, load, lowest_bit, maximum, minimum, smallest, spread, store, where,
)  # fmt: skip
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel


class Tree(NamedTuple):
    norm: Norm
    leaves: Array  # [leaf, column, row]
    boxes: Array  # [node, column, low or high, child]; the leaves' parents come first, the root last
    levels: Array  # for each level: its first node, and the number of its nodes' children
    size: int


class Goal(NamedTuple):
    """What to look for. Per query: keys above `outer` are out of reach, and keys below `inner` are only counted."""

    k: int  # 0 leaves `outer` as it is
    outer: Array
    inner: Array
    counts: Array
    # The true k nearest have lengths within stretch * (the k-th smallest length) + slack, if that key is below `ceiling`.
    stretch: float
    slack: Array
    ceiling: float


class WalkScratch(NamedTuple):
    gaps: Array  # [level, child]: keys to the boxes not yet visited
    keys: Array  # of the pairs
    candidates: Array


@inline
def _keep_within(limit: float, keys: Array, slots: Array, start: int, stop: int) -> int:
    kept = start
    for at in range(start, stop, 16):
        lanes, rows = load(keys, at, 16), load(slots, at, 16)
        within = bits(lanes <= limit) & (1 << min(stop - at, 16)) - 1
        append_lanes(slots, kept, rows, within)
        kept = append_lanes(keys, kept, lanes, within)
    return kept


@kernel
def traverse(tree: Tree, points: Array, first: int, goal: Goal, pairs: Pairs, ends: Array, scratch: WalkScratch) -> int:
    """List pairs for queries from `first` on; query i's end at ends[i + 1]. Return the first query left undone.

    It stops early when the pairs are full, or when it is time to let Python see signals.
    """
    norm, leaves, boxes, levels = tree.norm, tree.leaves, tree.boxes, tree.levels
    gaps, keys, slots = scratch.gaps, scratch.keys, pairs.slots
    width, top, room = points.shape[1], len(levels) - 1, len(slots) - LEAF - SPARE
    visits_left, stop = 4_000_000 // (width + 8), 0
    store(ends, first, 0)
    for query in range(first, len(points)):
        start, origin = stop, query * width
        limit, inner = item(goal.outer, query), item(goal.inner, query)
        crowd = goal.k if goal.k else room
        level, node, entering, counted, settled = top, 0, True, 0, stop
        while True:
            if entering:
                gap, at = spread(gaps, 0, FAN), (item(levels, 2 * level) + node) * width * 2 * FAN
                for column in range(width):
                    q = item(points, origin + column)
                    low, high = load(boxes, at + column * 2 * FAN, FAN), load(boxes, at + column * 2 * FAN + FAN, FAN)
                    gap = norm.add(gap, minimum(maximum(low, q), high), q)
                gap = where(lane_numbers(FAN) < item(levels, 2 * level + 1) - node * FAN, gap, math.inf)
                entering = False
            else:
                gap = load(gaps, level * FAN, FAN)
            if bits(gap <= limit):
                child = lowest_bit(bits(gap == smallest(gap)))
                store(gaps, level * FAN, where(lane_numbers(FAN) != child, gap, math.inf))
                child += node * FAN
                if level:
                    level, node, entering = level - 1, child, True
                    continue
                visits_left -= 1
                lanes = spread(keys, 0, LEAF)
                for column in range(width):
                    lanes = norm.add(
                        lanes, load(leaves, (child * width + column) * LEAF, LEAF), item(points, origin + column)
                    )
                within = bits(lanes <= limit) & (1 << min(tree.size - child * LEAF, LEAF)) - 1
                if not within:
                    continue
                if inner > 0:
                    certain = within & bits(lanes < inner)
                    counted, within = counted + bit_count(certain), within ^ certain
                append_lanes(slots, stop, lane_numbers(LEAF) + child * LEAF, within)
                stop = append_lanes(keys, stop, lanes, within)
                if stop > room:
                    return query
                if stop - start < crowd:
                    continue
            elif level < top:
                level, node = level + 1, node >> FAN_SHIFT
                continue
            elif stop == settled or not goal.k:
                break
            kth = kth_smallest(keys, start, stop - start, goal.k, scratch.candidates)
            reach = norm.key(goal.stretch * norm.length(kth) + item(goal.slack, query))
            if reach < goal.ceiling:
                limit = leaves.dtype.type(reach)
            settled = stop = _keep_within(limit, keys, slots, start, stop)
            # Long lists are trimmed only when they have grown by a share, which keeps the cost linear.
            crowd = stop - start + 1 + (stop - start >> 4 << 2)
        for at in range(start, stop, 16):
            store(pairs.queries, at, spread(np.int32, query, 16))
        store(ends, query + 1, stop)
        store(goal.counts, query, counted)
        if visits_left < 0:
            return query + 1
    return len(points)
