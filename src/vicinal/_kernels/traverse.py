"""The search tree's walk: it lists, for each query, the rows that its boxes and keys cannot rule out."""

import math
from typing import NamedTuple

import numpy as np

from vicinal._kernels.build_tree import FAN, FAN_SHIFT, LEAF
from vicinal._kernels.distances import Pairs
from vicinal._kernels.norms import Norm
from vicinal._kernels.selection import SPARE, kth_smallest
from vicinal._kernels.simd import (
    Lanes,
    append_lanes,
    bit_count,
    bits,
    folded,
    item,
    lane_numbers,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    smallest,
    spread,
    store,
    where,
)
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
    # The true k nearest are within stretch * (the k-th smallest length + 2 * slack), if that key is below `ceiling`.
    stretch: float
    slack: Array
    ceiling: float


class WalkScratch(NamedTuple):
    gaps: Array  # [level, child]: keys to the boxes not yet visited
    keys: Array  # of the pairs
    candidates: Array
    visits: Array  # one number, to which the leaves visited are added


@inline
def _box_keys(tree: Tree, level: int, node: int, points: Array, query: int) -> Lanes:
    """Keys to the nearest point of each child's box."""
    width, keys = points.shape[1], spread(points, 0, FAN)
    at, column = (item(tree.levels, 2 * level) + node) * width * 2 * FAN, 0
    while column < width:
        q = item(points, query * width + column)
        keys = tree.norm.add(keys, minimum(maximum(load(tree.boxes, at, FAN), q), load(tree.boxes, at + FAN, FAN)), q)
        at, column = at + 2 * FAN, column + 1
    return where(lane_numbers(FAN) < item(tree.levels, 2 * level + 1) - node * FAN, keys, math.inf)


@inline
def _leaf_keys(tree: Tree, leaf: int, points: Array, query: int) -> Lanes:
    width, keys, column = points.shape[1], spread(points, 0, LEAF), 0
    while column < width:
        lanes = load(tree.leaves, (leaf * width + column) * LEAF, LEAF)
        keys, column = tree.norm.add(keys, lanes, item(points, query * width + column)), column + 1
    return keys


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
def traverse(
    tree: Tree, points: Array, homes: Array, first: int, goal: Goal, pairs: Pairs, ends: Array, scratch: WalkScratch
) -> int:
    """List pairs for queries from `first` on; query i's end at ends[i + 1]. Return the first query left undone.

    A query starts in its home leaf and climbs, descending into the nearest boxes that are still in reach. The walk
    stops early when the pairs are full, or when it is time to let Python see signals.
    """
    norm, gaps, keys, slots = tree.norm, scratch.gaps, scratch.keys, pairs.slots
    top, room = len(tree.levels) - 1, len(slots) - LEAF - SPARE
    most_visits, stop = scratch.visits[0] + 5_000_000 // (points.shape[1] + 8), 0
    store(ends, first, 0)
    for query in range(first, len(points)):
        limit, inner, counted = item(goal.outer, query), item(goal.inner, query), 0
        visits = 0
        start, trimmed, crowd = stop, stop, goal.k if goal.k else len(slots)
        leaf, due = item(homes, query), 0
        level, climbed, node, came_from, entering = 0, 0, leaf >> FAN_SHIFT, leaf & FAN - 1, True
        while True:
            if leaf >= 0:
                visits += 1
                lanes = _leaf_keys(tree, leaf, points, query)
                if bits(folded(lanes) <= limit):
                    within = bits(lanes <= limit) & (1 << min(tree.size - leaf * LEAF, LEAF)) - 1
                    if inner > 0:
                        certain = within & bits(lanes < inner)
                        counted, within = counted + bit_count(certain), within ^ certain
                    append_lanes(slots, stop, lane_numbers(LEAF) + leaf * LEAF, within)
                    stop = append_lanes(keys, stop, lanes, within)
                    if stop > room:
                        return query
            if stop - start >= crowd or (leaf < 0 and stop > trimmed and goal.k):
                kth = kth_smallest(keys, start, stop - start, goal.k, scratch.candidates)
                reach = norm.key(goal.stretch * (norm.length(kth) + 2 * item(goal.slack, query)))
                if reach < goal.ceiling:
                    limit = keys.dtype.type(reach)
                trimmed = stop = _keep_within(limit, keys, slots, start, stop)
                # Lists are trimmed only when they have grown by a share, which keeps the cost linear.
                crowd = stop - start + 1 + (stop - start >> 1)
            if leaf < 0:
                break
            leaf = -1
            if due:
                leaf, due = node * FAN + lowest_bit(due), due & due - 1
                if due:
                    for line in range(min(2 * points.shape[1], 8)):
                        prefetch(tree.leaves, (node * FAN + lowest_bit(due)) * points.shape[1] * LEAF + 16 * line)
            while leaf < 0:
                if entering:
                    gap = where(lane_numbers(FAN) != came_from, _box_keys(tree, level, node, points, query), math.inf)
                else:
                    gap = load(gaps, level * FAN, FAN)
                within = bits(gap <= limit)
                if within and level == 0 and climbed:
                    store(gaps, 0, spread(gaps, math.inf, FAN))
                    leaf, due, entering = node * FAN + lowest_bit(within), within & within - 1, False
                elif within:
                    child = lowest_bit(bits(gap == smallest(gap)))
                    store(gaps, level * FAN, where(lane_numbers(FAN) != child, gap, math.inf))
                    entering, came_from = level > 0, -1
                    if entering:
                        level, node = level - 1, node * FAN + child
                    else:
                        leaf = node * FAN + child
                elif level < top:
                    level, node, came_from = level + 1, node >> FAN_SHIFT, node & FAN - 1
                    entering, climbed = level > climbed, max(level, climbed)
                else:
                    break
        at = start
        while at < stop:
            store(pairs.queries, at, spread(np.int32, query, 16))
            at += 16
        store(ends, query + 1, stop)
        store(goal.counts, query, counted)
        scratch.visits[0] += visits
        if scratch.visits[0] > most_visits:
            return query + 1
    return len(points)
