"""The walk for a *group* of queries that lie close together, such as a leaf's own rows. Each has a lane of the vectors.

A row that any of them needs is a *candidate* for all. Its keys become *marks*: integers that order as the keys do,
and whose lowest bits hold its number. Sorting networks keep each lane's least marks, so no branch waits for a key, and
the lists come out nearly in order.
"""

import math
from typing import NamedTuple

import numpy as np

from vicinal._kernels.search.build_tree import FAN, FAN_SHIFT, LEAF, MOST_LEVELS, Tree
from vicinal._kernels.search.measuring import Pairs
from vicinal._kernels.search.traverse import Goal, Progress, present
from vicinal._kernels.simd import (
    Lanes,
    append_lanes,
    bit_count,
    bits,
    convert,
    item,
    lane_numbers,
    lane_sum,
    largest,
    load,
    load_first,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    spread,
    store,
    where,
)
from vicinal._kernels.simd.sorting import DEPTH, load_block, merge_block, same_bits, sorted_block
from vicinal._kernels.simd.target import HAS_AVX512
from vicinal._kernels.steps import carved
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

LANES = 16 if HAS_AVX512 else 8
# The longest list that is kept in order. The cost of that grows as its square.
LONGEST = 192
# The bits of a mark that hold its number. No group has more candidates.
_NUMBER = (1 << 12) - 1
_NO_MARK, _LEAST_NORMAL = 0x7FFFFFFF, 1 << 23
# Beside a home, leaves within this share of a limit go first.
_NEAR_SHARE = np.float32(0.15)
# Rows are ruled out without the columns that can together add only this share to a limit.
_SLIGHT_SHARE = np.float32(0.1)
# For so few lanes, the box of the whole group is not worth testing.
_FEW_LANES = 3


class Group(NamedTuple):
    slack: Array
    limits: Array  # the key beyond which rows are out of reach; negative for a lane without a query
    spare: Array  # two vectors of integers
    wanted: Array  # for each leaf of a node, a bit for each row in reach
    gaps: Array  # [level, child]: keys from the group's box to those not yet visited
    leaf_gaps: Array  # [child, lane]
    queue: Array  # pairs of a leaf and a lane, as child * 16 + lane
    best: Array  # [rank, lane]
    slots: Array  # of the candidates
    marks: Array  # [candidate, lane]
    points: Array  # [column, lane]
    box: Array  # [column, low or high]


@inline
def group_in(workspace: Array, width: int) -> tuple[Group, int]:
    slack, at = carved(workspace, 0, (LANES,), np.float32)
    limits, at = carved(workspace, at, (LANES,), np.float32)
    spare, at = carved(workspace, at, (2 * LANES,), np.int32)
    wanted, at = carved(workspace, at, (FAN,), np.int64)
    gaps, at = carved(workspace, at, (MOST_LEVELS * FAN,), np.float32)
    leaf_gaps, at = carved(workspace, at, (FAN * LANES,), np.float32)
    queue, at = carved(workspace, at, (FAN * LANES + LANES,), np.int32)
    best, at = carved(workspace, at, (LONGEST * LANES,), np.int32)
    slots, at = carved(workspace, at, (2 * _NUMBER,), np.int32)
    marks, at = carved(workspace, at, ((_NUMBER + 1) * LANES,), np.int32)
    points, at = carved(workspace, at, (width * LANES,), np.float32)
    box, at = carved(workspace, at, (2 * width,), np.float32)
    return Group(slack, limits, spare, wanted, gaps, leaf_gaps, queue, best, slots, marks, points, box), at


@inline
def _gaps_from_box(tree: Tree, level: int, node: int, used: int, group: Group) -> Lanes:
    """Keys between the nearest points of the group's box and of each child's."""
    start, keys, place = (item(tree.levels, 2 * level) + node) * tree.boxes.shape[1], spread(np.float32, 0, FAN), 0
    while place < used:
        column, place = item(tree.columns, place), place + 1
        low, high = item(group.box, 2 * column), item(group.box, 2 * column + 1)
        at = (start + column) * 2 * FAN
        theirs = minimum(maximum(load(tree.boxes, at, FAN), low), load(tree.boxes, at + FAN, FAN))
        keys = tree.norm.add(keys, theirs, minimum(maximum(theirs, low), high))
    return where(lane_numbers(FAN) < item(tree.levels, 2 * level + 1) - node * FAN, keys, math.inf)


@inline
def _gaps_from_lanes(tree: Tree, level: int, node: int, child: int, used: int, group: Group) -> Lanes:
    """Keys from each query to one child's box."""
    start = (item(tree.levels, 2 * level) + node) * tree.boxes.shape[1] * 2 * FAN + child
    keys, place = spread(np.float32, 0, LANES), 0
    while place < used:
        column, place = item(tree.columns, place), place + 1
        q, at = load(group.points, column * LANES, LANES), start + column * 2 * FAN
        keys = tree.norm.add(keys, minimum(maximum(q, item(tree.boxes, at)), item(tree.boxes, at + FAN)), q)
    return keys


@inline
def _screen_queue(tree: Tree, node: int, leaves: int, queued: int, used: int, count: int, group: Group) -> int:
    """Add to the `count` candidates the rows that the queued pairs reach. Two pairs at a time hide the latency."""
    norm, size = tree.norm, tree.boxes.shape[1] * LEAF
    store(group.wanted, 0, spread(np.int64, 0, FAN))
    store(group.queue, queued, item(group.queue, queued - 1))
    for at in range(0, queued, 2):
        one, other = item(group.queue, at), item(group.queue, at + 1)
        i, j = (node * FAN + (one >> 4)) * size, (node * FAN + (other >> 4)) * size
        a = b = spread(np.float32, 0, LEAF)
        place = 0
        while place < used:
            column, place = item(tree.columns, place), place + 1
            p, q = item(group.points, column * LANES + (one & 15)), item(group.points, column * LANES + (other & 15))
            a = norm.add(a, load(tree.leaves, i + column * LEAF, LEAF), p)
            b = norm.add(b, load(tree.leaves, j + column * LEAF, LEAF), q)
        _want(one, a, group)
        _want(other, b, group)
    while leaves:
        child, leaves = lowest_bit(leaves), leaves & leaves - 1
        count = _add_candidates(tree, node * FAN + child, item(group.wanted, child), count, group)
    return count


@inline
def _want(pair: int, keys: Lanes, group: Group) -> None:
    store(group.wanted, pair >> 4, item(group.wanted, pair >> 4) | bits(keys <= item(group.limits, pair & 15)))


@inline
def _add_candidates(tree: Tree, leaf: int, rows: int, count: int, group: Group) -> int:
    return append_lanes(group.slots, count, lane_numbers(LEAF) + leaf * LEAF, rows & present(tree, leaf))


@inline
def _queue_by_leaf(leaves: int, share: np.float32, group: Group) -> tuple[int, int]:
    """Queue those of a node's leaves that are within a share of some lane's limit. Return them, and how many pairs."""
    limits, queued, due = load(group.limits, 0, LANES), 0, 0
    while leaves:
        child, leaves = lowest_bit(leaves), leaves & leaves - 1
        gaps = load(group.leaf_gaps, child * LANES, LANES)
        lanes = bits(gaps <= limits) * (bits(gaps <= limits * share) != 0)
        queued = append_lanes(group.queue, queued, lane_numbers(LANES) + child * 16, lanes)
        due |= (lanes != 0) << child
    return due, queued


@inline
def _queue_by_lane(tree: Tree, node: int, leaves: int, lanes: int, used: int, group: Group) -> tuple[int, int]:
    """The quicker way to queue them all, where fewer lanes than leaves are left."""
    queued, due, start = 0, 0, node * tree.boxes.shape[1] * 2 * FAN
    while lanes:
        lane, lanes, keys, place = lowest_bit(lanes), lanes & lanes - 1, spread(np.float32, 0, FAN), 0
        while place < used:
            column, place = item(tree.columns, place), place + 1
            q, at = item(group.points, column * LANES + lane), start + column * 2 * FAN
            nearest = minimum(maximum(load(tree.boxes, at, FAN), q), load(tree.boxes, at + FAN, FAN))
            keys = tree.norm.add(keys, nearest, q)
        within = bits(keys <= item(group.limits, lane)) & leaves
        queued, due = append_lanes(group.queue, queued, lane_numbers(FAN) * 16 + lane, within), due | within
    return due, queued


@inline
def _mark(tree: Tree, first: int, group: Group) -> None:
    """A block of candidates."""
    norm, leaves, width = tree.norm, tree.leaves, tree.boxes.shape[1]
    for number in range(first, first + DEPTH, 4):
        i, j = _start(item(group.slots, number), width), _start(item(group.slots, number + 1), width)
        m, n = _start(item(group.slots, number + 2), width), _start(item(group.slots, number + 3), width)
        a = b = c = d = spread(np.float32, 0, LANES)
        column = 0
        while column < width:
            q, at, column = load(group.points, column * LANES, LANES), column * LEAF, column + 1
            a, b = norm.add(a, q, item(leaves, i + at)), norm.add(b, q, item(leaves, j + at))
            c, d = norm.add(c, q, item(leaves, m + at)), norm.add(d, q, item(leaves, n + at))
        _store_marks(a, number, group)
        _store_marks(b, number + 1, group)
        _store_marks(c, number + 2, group)
        _store_marks(d, number + 3, group)


@inline
def _start(slot: int, width: int) -> int:
    return slot + (slot & -LEAF) * (width - 1)


@inline
def _store_marks(keys: Lanes, number: int, group: Group) -> None:
    store(group.marks, number * LANES, same_bits(keys, np.int32) & ~_NUMBER | number)


@inline
def _clear_best(blocks: int, group: Group) -> None:
    for rank in range(blocks * DEPTH):
        store(group.best, rank * LANES, spread(np.int32, _NO_MARK, LANES))


@inline
def _merge(first: int, blocks: int, group: Group) -> None:
    """The marks of a block of candidates, into so many blocks of the best."""
    block = sorted_block(load_block(group.marks, first * LANES, LANES))
    for at in range(min(blocks, first // DEPTH + 1)):
        block = merge_block(group.best, at * DEPTH * LANES, block)


@inline
def _tighten(tree: Tree, goal: Goal, group: Group) -> None:
    """The limits that follow from the k-th marks. One that is missing is NaN. The factor covers float32's rounding."""
    kth = same_bits(maximum(load(group.best, (goal.k - 1) * LANES, LANES) | _NUMBER, _LEAST_NORMAL), np.float32)
    reach = tree.norm.key((tree.norm.length(kth) + load(group.slack, 0, LANES)) * (goal.stretch * (1 + 2e-5)))
    limits = load(group.limits, 0, LANES)
    store(group.limits, 0, where(reach < goal.ceiling, minimum(reach, limits), limits))


@inline
def _columns_used(tree: Tree, group: Group) -> int:
    """Partial distance: the narrowest columns are left out once they can hardly add to any lane's key."""
    limits, used = load(group.limits, 0, LANES), len(tree.columns)
    slight = _SLIGHT_SHARE * smallest(where(limits < 0, spread(np.float32, math.inf, LANES), limits))
    while used > 1 and item(tree.tails, used - 1) < slight:
        used -= 1
    return used


@inline
def _take_runs(tree: Tree, runs: Lanes, shift: int, group: Group) -> int:
    """All rows in some aligned runs of 2**shift leaves, which are compact regions."""
    count, left = 0, (1 << LANES) - 1
    store(group.spare, 0, runs)
    while left:
        run = item(group.spare, lowest_bit(left))
        left &= bits(runs != run)
        for leaf in range(run << shift, min(run + 1 << shift, item(tree.levels, 1))):
            count = _add_candidates(tree, leaf, -1, count, group)
    return count


@inline
def _take_in(tree: Tree, goal: Goal, marked: int, due: int, count: int, group: Group) -> int:
    """Mark and merge whole blocks of the `count` candidates, until `due` are marked. Return how many are."""
    if marked < due:
        store(group.slots, count, spread(np.int32, 0, DEPTH))
        while marked < due:
            _mark(tree, marked, group)
            for missing in range(count, marked + DEPTH):
                store(group.marks, missing * LANES, spread(np.int32, _NO_MARK, LANES))
            if goal.k:
                _merge(marked, _blocks_for(goal.k), group)
            marked += DEPTH
        if goal.k:
            _tighten(tree, goal, group)
    return marked


@inline
def _blocks_for(k: int) -> int:
    """A mark beyond the k-th shows whether ties are complete."""
    return k // DEPTH + 1


@inline
def _enter_leaves(
    tree: Tree, node: int, lanes: int, taken: Lanes, shift: int, used: int, group: Group
) -> tuple[int, int, int]:
    """Queue a node's leaves for some lanes, apart from the runs of 2**shift that were `taken` as homes.

    Return the leaves that wait for a second turn, those that are queued, and how many pairs are.
    """
    is_home = bits(taken >> FAN_SHIFT - shift == node) != 0
    leaves = (1 << min(item(tree.levels, 1) - node * FAN, FAN)) - 1
    if is_home or bit_count(lanes) > _FEW_LANES:
        leaves = bits(_gaps_from_box(tree, 0, node, used, group) <= largest(load(group.limits, 0, LANES)))
    if not is_home and bit_count(lanes) < bit_count(leaves):
        due, queued = _queue_by_lane(tree, node, leaves, lanes, used, group)
        return 0, due, queued
    left = leaves
    while left:
        child, left = lowest_bit(left), left & left - 1
        store(group.leaf_gaps, child * LANES, _gaps_from_lanes(tree, 0, node, child, used, group))
        leaves ^= (bits(taken == node * FAN + child >> shift) != 0) << child
    due, queued = _queue_by_leaf(leaves, _NEAR_SHARE if is_home else np.float32(1), group)
    return (leaves ^ due) * is_home, due, queued


@inline
def _find_candidates(tree: Tree, goal: Goal, homes: Lanes, budget: int, group: Group) -> tuple[int, int]:
    """Return their number, or -1 if there are too many or it takes too long; and the work that was done.

    It takes the homes, and then descends from the root into the boxes that some lane reaches, the nearest first.
    """
    top, shift, count, marked, work, used = len(tree.levels) - 1, 0, 0, 0, 0, 0
    while LEAF << shift < goal.k + (goal.k >> 3):
        shift += 1
    taken = homes >> shift if goal.k else spread(np.int32, -1, LANES)
    if goal.k:
        count = _take_runs(tree, taken, shift, group)
    level, node, entering, lanes, waiting = top, 0, True, (1 << LANES) - 1, 0
    while count < _NUMBER - DEPTH and work <= budget:
        # A block that is part empty takes as long, so it waits for the end.
        marked = _take_in(tree, goal, marked, count if level > top else count & -DEPTH, count, group)
        if level > top:
            return count, work + count // 16
        used, limits = used or _columns_used(tree, group), load(group.limits, 0, LANES)
        if level:
            gaps = _gaps_from_box(tree, level, node, used, group) if entering else load(group.gaps, level * FAN, FAN)
            entering = False
            while not entering and smallest(gaps) <= largest(limits):
                child = lowest_bit(bits(gaps == smallest(gaps)))
                gaps, work = where(lane_numbers(FAN) != child, gaps, math.inf), work + 1
                lanes = bits(_gaps_from_lanes(tree, level, node, child, used, group) <= limits)
                store(group.gaps, level * FAN, gaps)
                if lanes:
                    level, node, entering = level - 1, node * FAN + child, True
        else:
            if entering:
                waiting, due, queued = _enter_leaves(tree, node, lanes, taken, shift, used, group)
            else:
                waiting, (due, queued) = 0, _queue_by_leaf(waiting, np.float32(1), group)
            entering, work = False, work + queued
            if queued:
                count = _screen_queue(tree, node, due, queued, used, count, group)
        if not entering and not waiting:
            level, node = level + 1, node >> FAN_SHIFT
    return -1, work


@inline
def _enter(points: Array, homes: Array, first: int, goal: Goal, group: Group) -> Lanes:
    """Put the queries in their lanes, and return their homes."""
    width, last = points.shape[1], len(points) - 1
    for lane in range(LANES):
        query, column = min(first + lane, last), 0
        while column < width:
            store(group.points, column * LANES + lane, item(points, query * width + column))
            column += 1
        store(group.slack, lane, 2 * item(goal.slack, query))
        store(group.limits, lane, item(goal.outer, query) if first + lane <= last else -1)
        store(group.spare, lane, item(homes, query))
    for column in range(width):
        store(group.box, 2 * column, smallest(load(group.points, column * LANES, LANES)))
        store(group.box, 2 * column + 1, largest(load(group.points, column * LANES, LANES)))
    return load(group.spare, 0, LANES)


@inline
def _count_within(marks: Array, count: int, limits: Lanes) -> Lanes:
    sizes, at = spread(np.int32, 0, LANES), 0
    while at < count:
        sizes, at = sizes + convert(load(marks, at * LANES, LANES) <= limits, sizes), at + 1
    return sizes


@inline
def _count_certain(goal: Goal, first: int, stop: int, count: int, group: Group) -> None:
    """Count the candidates that are within a lane's inner key, and take them out of its list."""
    inner, counts, at = (
        same_bits(load_first(goal.inner, first, stop - first, LANES), np.int32),
        spread(np.int32, 0, LANES),
        0,
    )
    while at < count and bits(inner > 0):
        marks = load(group.marks, at * LANES, LANES)
        is_certain = marks | _NUMBER < inner
        store(group.marks, at * LANES, where(is_certain, spread(np.int32, _NO_MARK, LANES), marks))
        counts, at = counts + convert(is_certain, counts), at + 1
    store(group.spare, 0, counts)
    for lane in range(min(LANES, stop - first)):
        store(goal.counts, first + lane, item(group.spare, lane))


@inline
def _list_lane(lane: int, limit: int, are_best: bool, slots: Array, start: int, stop: int, group: Group) -> None:
    """From the best, or if those are too few, as with many ties, from all candidates."""
    at = lane
    while start < stop and are_best:
        store(slots, start, item(group.slots, item(group.best, at) & _NUMBER))
        start, at = start + 1, at + LANES
    while start < stop:
        store(slots, start, item(group.slots, item(group.marks, at) & _NUMBER))
        start, at = start + (item(group.marks, at) <= limit), at + LANES


@kernel
def traverse_groups(
    tree: Tree, points: Array, homes: Array, first: int, goal: Goal, pairs: Pairs, ends: Array, workspace: Array
) -> Progress:
    """As `traverse`, for float32 points and k below `LONGEST`. It also stops at a group that is too hard."""
    group, work = group_in(workspace, points.shape[1])[0], 0
    store(ends, first, 0)
    while first < len(points):
        blocks, end = _blocks_for(goal.k), item(ends, first)
        _clear_best(blocks, group)
        places = _enter(points, homes, first, goal, group)
        count, more = _find_candidates(tree, goal, places, goal.budget - work, group)
        work, limits = work + more, same_bits(load(group.limits, 0, LANES), np.int32) | _NUMBER
        if not goal.k:
            _count_certain(goal, first, len(points), count, group)
        sizes = _count_within(group.best, blocks * DEPTH, limits)
        if not goal.k or largest(sizes) == blocks * DEPTH:
            sizes = _count_within(group.marks, count, limits)
        if count < 0 or end + lane_sum(sizes) + 16 > len(pairs.slots):
            break
        if not goal.k:
            blocks = (largest(sizes) + DEPTH - 1) // DEPTH * (largest(sizes) <= LONGEST)
            _clear_best(blocks, group)
            for at in range(0, count if blocks else 0, DEPTH):
                _merge(at, blocks, group)
        store(group.spare, 0, sizes)
        store(group.spare, LANES, limits)
        for lane in range(min(LANES, len(points) - first)):
            start, end = end, end + item(group.spare, lane)
            at = start
            while at < end:
                store(pairs.queries, at, spread(np.int32, first, 16))
                at += 16
            are_best = end - start <= blocks * DEPTH
            _list_lane(lane, item(group.spare, LANES + lane), are_best, pairs.slots, start, end, group)
            first += 1
            store(ends, first, end)
    return first, work
