"""The search tree's walk: it lists, for each query, the rows that its boxes and keys cannot rule out."""

import math
from typing import NamedTuple

import numpy as np

from vicinal._kernels.search.build_tree import FAN, FAN_SHIFT, LEAF, MOST_LEVELS, Tree
from vicinal._kernels.search.measuring import Pairs
from vicinal._kernels.search.selection import SPARE, kth_of_lanes, kth_smallest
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
    smallest,
    spread,
    store,
    where,
)
from vicinal._kernels.steps import carved
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# Queries that take each step in a row.
STRIDE = 32
# Of more boxes than these, those within this share of the way from the nearest to the limit go first.
_FEW_BOXES, _NEAR_SHARE = 3, np.float32(0.2)
# The first query that a walk has left undone, and its work: about the number of leaves that it screened.
Progress = tuple[int, int]


class Goal(NamedTuple):
    """What to look for. Per query: keys above `outer` are out of reach, and keys below `inner` are only counted."""

    k: int  # 0 for all rows in reach
    outer: Array
    inner: Array
    counts: Array
    # The true k nearest are within stretch * (the k-th smallest length + 2 * slack), if that key is below `ceiling`.
    stretch: float
    slack: Array
    ceiling: float
    budget: int  # the work after which it is time to let Python see signals


class WalkScratch(NamedTuple):
    keys: Array  # the lists of a stride of queries
    slots: Array
    candidates: Array
    gaps: Array  # [level, child]: keys to the boxes not yet visited
    queue: Array  # leaves
    leaf_keys: Array  # LEAF for each home leaf of a stride, and then for each leaf in the queue
    limits: Array  # for each query of a stride, the key beyond which rows are out of reach
    visits: Array  # one number, to which the leaves visited are added


@inline
def walk_scratch_in(workspace: Array, points: Array, room: int) -> tuple[WalkScratch, int]:
    gaps, at = carved(workspace, 0, (MOST_LEVELS * FAN,), points)
    queue, at = carved(workspace, at, (FAN * FAN + FAN,), np.int32)
    limits, at = carved(workspace, at, (STRIDE,), points)
    visits, at = carved(workspace, at, (1,), np.int64)
    leaf_keys, at = carved(workspace, at, ((STRIDE + FAN * FAN + 1) * LEAF,), points)
    keys, at = carved(workspace, at, (room,), points)
    slots, at = carved(workspace, at, (room,), np.int32)
    candidates, at = carved(workspace, at, (room,), points)
    return WalkScratch(keys, slots, candidates, gaps, queue, leaf_keys, limits, visits), at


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
def _count_boxes(tree: Tree, level: int, node: int, points: Array, query: int, goal: Goal, gap: Lanes) -> Lanes:
    """Count the rows of each child whose whole box is within the inner key, and return the gaps without those."""
    width, keys = points.shape[1], spread(points, 0, FAN)
    at, column = (item(tree.levels, 2 * level) + node) * width * 2 * FAN, 0
    while column < width:
        q, low, high = item(points, query * width + column), load(tree.boxes, at, FAN), load(tree.boxes, at + FAN, FAN)
        keys = maximum(tree.norm.add(keys, low, q), tree.norm.add(keys, high, q))
        at, column = at + 2 * FAN, column + 1
    is_inside, size = (keys < item(goal.inner, query)) & (gap < math.inf), LEAF << FAN_SHIFT * level
    inside = bits(is_inside)
    while inside:
        child, inside = node * FAN + lowest_bit(inside), inside & inside - 1
        store(goal.counts, query, item(goal.counts, query) + min(size, tree.size - child * size))
    return where(is_inside, spread(points, math.inf, FAN), gap)


@inline
def _leaf_keys(tree: Tree, leaf: int, points: Array, query: int) -> Lanes:
    width, keys, column = points.shape[1], spread(points, 0, LEAF), 0
    while column < width:
        lanes = load(tree.leaves, (leaf * width + column) * LEAF, LEAF)
        keys, column = tree.norm.add(keys, lanes, item(points, query * width + column)), column + 1
    return keys


@inline
def _member(query: int) -> int:
    return query & STRIDE - 1


@inline
def present(tree: Tree, leaf: int) -> int:
    """A bit for each row of a leaf. The last leaf is padded."""
    return (1 << min(tree.size - leaf * LEAF, LEAF)) - 1


@inline
def _limit_for(tree: Tree, goal: Goal, query: int, kth: float, limit: float) -> float:
    """The limit that follows from a key that k rows do not exceed, if it is lower than the old one."""
    reach = tree.norm.key(goal.stretch * (tree.norm.length(kth) + 2 * item(goal.slack, query)))
    return min(tree.leaves.dtype.type(reach), limit) if reach < goal.ceiling else limit


@inline
def _begin(tree: Tree, points: Array, homes: Array, stride: range, goal: Goal, scratch: WalkScratch) -> None:
    """Screen each query's home leaf, and take a first limit from it."""
    for query in stride:
        home = item(homes, query)
        lanes = where(lane_numbers(LEAF) < tree.size - home * LEAF, _leaf_keys(tree, home, points, query), math.inf)
        store(scratch.leaf_keys, _member(query) * LEAF, lanes)
        store(scratch.limits, _member(query), item(goal.outer, query))
    if 0 < goal.k <= LEAF:
        for query in stride:
            start = _member(query) * LEAF
            kth = kth_of_lanes(load(scratch.leaf_keys, start, LEAF), scratch.leaf_keys, start, LEAF, goal.k)
            store(scratch.limits, _member(query), _limit_for(tree, goal, query, kth, item(goal.outer, query)))


@inline
def _list_leaf(tree: Tree, leaf: int, lanes: Lanes, query: int, goal: Goal, scratch: WalkScratch, stop: int) -> int:
    """Add to the list that ends at `stop` the rows of a leaf that are in reach, and return its new end."""
    within, inner = bits(lanes <= item(scratch.limits, _member(query))) & present(tree, leaf), item(goal.inner, query)
    if inner > 0:
        certain = within & bits(lanes < inner)
        store(goal.counts, query, item(goal.counts, query) + bit_count(certain))
        within ^= certain
    append_lanes(scratch.slots, stop, lane_numbers(LEAF) + leaf * LEAF, within)
    return append_lanes(scratch.keys, stop, lanes, within)


@inline
def _screen_queue(tree: Tree, points: Array, query: int, queued: int, limit: float, scratch: WalkScratch) -> int:
    """Keep in the queue, with their keys, the leaves that have a row in reach. No branch waits for a key."""
    hits = 0
    for at in range(queued):
        leaf = item(scratch.queue, at)
        lanes = _leaf_keys(tree, leaf, points, query)
        store(scratch.leaf_keys, (STRIDE + hits) * LEAF, lanes)
        store(scratch.queue, hits, leaf)
        hits += bits(folded(lanes) <= limit) != 0
    scratch.visits[0] += queued
    return hits


@inline
def _queue_leaves(tree: Tree, points: Array, query: int, node: int, children: int, limit: float, queue: Array) -> int:
    """Queue the leaves in reach under some children of a node of level 1, and return their number."""
    queued = 0
    while children:
        parent, children = node * FAN + lowest_bit(children), children & children - 1
        within = bits(_box_keys(tree, 0, parent, points, query) <= limit)
        queued = append_lanes(queue, queued, lane_numbers(FAN) + parent * FAN, within)
    return queued


@inline
def _keep_within(limit: float, scratch: WalkScratch, start: int, stop: int) -> int:
    kept = start
    for at in range(start, stop, 16):
        lanes, rows = load(scratch.keys, at, 16), load(scratch.slots, at, 16)
        within = bits(lanes <= limit) & (1 << min(stop - at, 16)) - 1
        append_lanes(scratch.slots, kept, rows, within)
        kept = append_lanes(scratch.keys, kept, lanes, within)
    return kept


@inline
def _walk(
    tree: Tree, points: Array, query: int, home: int, goal: Goal, scratch: WalkScratch, start: int, room: int
) -> int:
    """List a query's rows from `start` on, and return the end of its list, which is past `room` if that is too small.

    It climbs from its home leaf, and descends into the boxes in reach, the nearest first. In the two lowest levels it
    takes many boxes at a time, which costs a few more leaves and saves most branches.
    """
    gaps, top, limit = scratch.gaps, len(tree.levels) - 1, item(scratch.limits, _member(query))
    stop = _list_leaf(tree, home, load(scratch.leaf_keys, _member(query) * LEAF, LEAF), query, goal, scratch, start)
    crowd = max(goal.k, _crowd(stop - start)) if goal.k else room
    level, climbed, node, came_from, entering = 0, 0, home >> FAN_SHIFT, home & FAN - 1, True
    bounded = stop - start >= goal.k
    while stop <= room:
        if entering:
            gap = where(lane_numbers(FAN) != came_from, _box_keys(tree, level, node, points, query), math.inf)
            if level and bits(gap < item(goal.inner, query)):
                gap = _count_boxes(tree, level, node, points, query, goal, gap)
        else:
            gap = load(gaps, level * FAN, FAN)
        due = bits(gap <= limit)
        if not due:
            if level == top:
                break
            level, node, came_from = level + 1, node >> FAN_SHIFT, node & FAN - 1
            entering, climbed = level > climbed, max(level, climbed)
            continue
        if level > 1 or not bounded:
            due = bits(gap == smallest(gap))
            due &= -due
        elif entering and bit_count(due) > _FEW_BOXES:
            least = smallest(gap)
            due = bits(gap <= least + (limit - least) * _NEAR_SHARE)
        store(gaps, level * FAN, where(spread(np.int32, due, FAN) >> lane_numbers(FAN) & 1 == 0, gap, math.inf))
        if level > 1 or (level == 1 and not bounded):
            level, node, entering, came_from = level - 1, node * FAN + lowest_bit(due), True, -1
            continue
        if level == 1:
            queued = _queue_leaves(tree, points, query, node, due, limit, scratch.queue)
        else:
            queued = append_lanes(scratch.queue, 0, lane_numbers(FAN) + node * FAN, due)
        entering = False
        for hit in range(_screen_queue(tree, points, query, queued, limit, scratch)):
            lanes = load(scratch.leaf_keys, (STRIDE + hit) * LEAF, LEAF)
            stop = _list_leaf(tree, item(scratch.queue, hit), lanes, query, goal, scratch, min(stop, room + 1))
        if crowd <= stop - start and stop <= room and goal.k:
            kth = kth_smallest(scratch.keys, start, stop - start, goal.k, scratch.candidates)
            limit, bounded = _limit_for(tree, goal, query, kth, limit), True
            store(scratch.limits, _member(query), limit)
            stop = _keep_within(limit, scratch, start, stop)
            crowd = _crowd(stop - start)
    return stop


@inline
def _crowd(size: int) -> int:
    """A list is trimmed only when it has grown by a share, which keeps the cost linear."""
    return size + (size >> 1) + 3


@inline
def _finish(tree: Tree, stride: range, goal: Goal, scratch: WalkScratch, pairs: Pairs, ends: Array, end: int) -> None:
    """Trim the lists, whose ends are at ends[query + 1], into the pairs from `end` on."""
    start = 0
    for query in stride:
        stop, place = item(ends, query + 1), _member(query)
        if 0 < goal.k < stop - start:
            kth = kth_smallest(scratch.keys, start, stop - start, goal.k, scratch.candidates)
            store(scratch.limits, place, _limit_for(tree, goal, query, kth, item(scratch.limits, place)))
        start = stop
    start = 0
    for query in stride:
        stop, limit = item(ends, query + 1), item(scratch.limits, _member(query))
        for at in range(start, stop, 16):
            within = bits(load(scratch.keys, at, 16) <= limit) & (1 << min(stop - at, 16)) - 1
            store(pairs.queries, end, spread(np.int32, query, 16))
            end = append_lanes(pairs.slots, end, load(scratch.slots, at, 16), within)
        store(ends, query + 1, end)
        start = stop


@kernel
def traverse(
    tree: Tree, points: Array, homes: Array, first: int, goal: Goal, pairs: Pairs, ends: Array, workspace: Array
) -> Progress:
    """List pairs for queries from `first` on; query i's end at ends[i + 1].

    It stops early when the pairs are full or the budget is spent. Each step is taken for several queries in a row, so
    that the processor works on them at once.
    """
    scratch = walk_scratch_in(workspace, points, len(pairs.slots))[0]
    scratch.visits[0] = 0
    store(ends, first, 0)
    while first < len(points):
        last, end, stop = min(first + STRIDE, len(points)), item(ends, first), 0
        _begin(tree, points, homes, range(first, last), goal, scratch)
        done, room = first, len(pairs.slots) - LEAF - SPARE - 1 - end
        while done < last and scratch.visits[0] <= goal.budget and stop <= room:
            store(goal.counts, done, 0)
            stop = _walk(tree, points, done, item(homes, done), goal, scratch, stop, room)
            store(ends, done + 1, stop)
            done += stop <= room
        _finish(tree, range(first, done), goal, scratch, pairs, ends, end)
        if done < last:
            return done, scratch.visits[0]
        first = last
    return first, scratch.visits[0]
