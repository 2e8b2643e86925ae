"""The sum of weighted windows over the rows of a tree, to a guaranteed tolerance.

A box's rows sum to something between a lower and an upper bound. Where the two differ by less than the box's share of
the tolerance, the lower one stands for the box; elsewhere the box is opened. Sums are kept relative to a near row
already seen, so they neither underflow nor lose digits, however far out the query lies.
"""

import math
from typing import Any, NamedTuple

from vicinal._kernels.density.products import (
    Expansion,
    add_expanded_leaf,
    expand_query,
    is_central,
    start_totals,
    take_total,
)
from vicinal._kernels.density.windows import EXPONENTIAL, Lengths, Profile, depths, heights
from vicinal._kernels.search.build_tree import FAN, LEAF
from vicinal._kernels.simd import (
    Lanes,
    bits,
    item,
    lane_sum,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    spread,
    store,
    where,
)  # fmt: skip
from vicinal._kernels.simd.atomics import advance_from, shared_item
from vicinal._kernels.simd.elementary import EXPONENT_LIMIT, multiply_add
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine

# Queries that walk together, one bit each, so that a leaf is fetched once for all of them.
GROUP = 60
# The offset of a query that has met no row yet.
UNSEEN = 1e300


class WeightedTree(NamedTuple):
    """`leaves`, `boxes` and `levels` are the search tree's. The arrays after `weights` may be empty."""

    leaves: Array
    boxes: Array
    levels: Array
    masses: Array  # [node, child]: the weight in each box
    weights: Array  # [slot]
    stretches: Array  # [slot]: the factor on a row's depths, where windows differ in width
    stretch_ranges: Array  # [node, least or greatest, child]
    moments: Array  # [node, column, child]: the centroid, from the box's low corner; in a last column, the variance


class RunningSums(NamedTuple):
    """A number for each query. Sums and floors are in units of the height at the offset."""

    offsets: Array
    sums: Array
    floors: Array  # lower bounds on the final sums
    log2_slacks: Array  # the absolute error allowed for each unit of weight


class SumOptions(NamedTuple):
    metric: Lengths
    profile: Profile
    slack: float  # the relative error allowed for each unit of weight
    skips_own: bool  # whether rows at the query itself are left out


@inline
def offset_for(running: RunningSums, query: int, profile: Profile, depth: Lanes) -> Any:
    """The query's offset, first moved up to the least of these depths if that is above it."""
    offset, least = item(running.offsets, query), smallest(depth)
    if least < offset and profile.shape <= EXPONENTIAL:
        factor = 2.0 ** ((least - offset) * profile.slope)
        store(running.sums, query, item(running.sums, query) * factor)
        store(running.floors, query, item(running.floors, query) * factor)
        store(running.offsets, query, least)
    return item(running.offsets, query)


@inline
def _leaf_keys(tree: WeightedTree, leaf: int, metric: Lengths, points: Array, query: int) -> Lanes:
    width, keys = points.shape[1], spread(points, 0, LEAF)
    for column in range(width):
        # With the rows as the second operand they need no registers, and no running total is spilled.
        x = spread(points, item(points, query * width + column), LEAF)
        keys = metric.norm.add(keys, x, load(tree.leaves, (leaf * width + column) * LEAF, LEAF))
    return keys


@subroutine
def _add_leaf(
    tree: WeightedTree, leaf: int, options: SumOptions, points: Array, queries: int, running: RunningSums
) -> None:
    profile = options.profile
    while queries:
        query, queries = lowest_bit(queries), queries & queries - 1
        keys = _leaf_keys(tree, leaf, options.metric, points, query)
        depth = depths(options.metric, profile, keys)
        if len(tree.stretches):
            depth = depth * load(tree.stretches, leaf * LEAF, LEAF)
        if options.skips_own:
            depth = where(depth > 0.0, depth, math.inf)
        terms = heights(profile, depth, offset_for(running, query, profile, depth))
        total = lane_sum(terms * load(tree.weights, leaf * LEAF, LEAF))
        store(running.sums, query, item(running.sums, query) + total)


@inline
def _box_keys(tree: WeightedTree, node: int, metric: Lengths, points: Array, query: int) -> Any:
    """For each child, the least, mean and greatest key of its rows. Without moments the mean is the greatest."""
    width = points.shape[1]
    near = far = zero = spread(points, 0, FAN)
    for column in range(width):
        at, x = (node * width + column) * 2 * FAN, item(points, query * width + column)
        below, above = load(tree.boxes, at, FAN) - x, (zero + x) - load(tree.boxes, at + FAN, FAN)
        near = metric.norm.add(near, maximum(maximum(below, above), 0.0), 0.0)
        far = metric.norm.add(far, minimum(below, above), 0.0)
    if not len(tree.moments):
        return near, far, far
    mean = load(tree.moments, (node * (width + 1) + width) * FAN, FAN)
    for column in range(width):
        corner = load(tree.boxes, (node * width + column) * 2 * FAN, FAN) - item(points, query * width + column)
        centroid = corner + load(tree.moments, (node * (width + 1) + column) * FAN, FAN)
        mean = mean + centroid * centroid
    # In this order, a mean that overflowed to NaN becomes the greatest key.
    return near, maximum(minimum(mean, far), near), far


@inline
def _settle(tree: WeightedTree, node: int, options: SumOptions, points: Array, query: int, running: RunningSums) -> Any:
    """Add the children whose bounds are tight enough. Return a mask of the others, and the keys to them."""
    profile, masses = options.profile, load(tree.masses, node * FAN, FAN)
    near, mean, far = _box_keys(tree, node, options.metric, points, query)
    top, middle = depths(options.metric, profile, near), depths(options.metric, profile, mean)
    if len(tree.stretches):
        top = top * load(tree.stretch_ranges, node * 2 * FAN, FAN)
        middle = middle * load(tree.stretch_ranges, (node * 2 + 1) * FAN, FAN)
    middle = where(masses > 0.0, middle, math.inf)
    if options.skips_own:
        middle = where(top > 0.0, middle, math.inf)
    offset = offset_for(running, query, profile, middle)
    lower = heights(profile, middle, offset)
    upper = heights(profile, top, offset)
    if len(tree.moments) and not options.skips_own:
        # The height is convex in the key, so the mean height lies between the height at the mean key and the chord.
        share = minimum((far - mean) / (far - near) + 1e-13, 1.0)
        upper = upper * share - heights(profile, depths(options.metric, profile, far), offset) * (share - 1.0)
    total = item(running.sums, query)
    floor = max(item(running.floors, query), total + lane_sum(lower * masses))
    store(running.floors, query, floor)
    allowed, log2_slack = options.slack * floor, item(running.log2_slacks, query)
    gaps = upper - lower
    if profile.shape <= EXPONENTIAL:
        # A box that comes this much nearer than the offset has an upper bound that may have overflowed.
        gaps = where((top - offset) * profile.slope > -EXPONENT_LIMIT / 2, gaps, math.inf)
    if log2_slack > -math.inf:
        allowed += 2.0 ** min(log2_slack + offset * profile.slope, EXPONENT_LIMIT)
    loose = where(masses > 0.0, gaps, 0.0) > allowed
    store(running.sums, query, total + lane_sum(where(loose, masses * 0.0, lower * masses)))
    return loose, near


@inline
def _are_wide(tree: WeightedTree, node: int, slope: float) -> bool:
    """Whether a Gaussian window halves across every child, so that bounds settle little but what is negligible."""
    width, diagonals = tree.boxes.shape[1], spread(tree.boxes, 0, FAN)
    for column in range(width):
        at = (node * width + column) * 2 * FAN
        sides = load(tree.boxes, at + FAN, FAN) - load(tree.boxes, at, FAN)
        diagonals = multiply_add(sides, sides, diagonals)
    return not bits(diagonals * slope < 1.0)


@inline
def _matter(tree: WeightedTree, node: int, options: SumOptions, points: Array, query: int, running: RunningSums) -> Any:
    """A mask of the children that are too near for a Gaussian sum to leave out. It takes no heights."""
    width, slope = points.shape[1], options.profile.slope
    near = spread(points, 0, FAN)
    for column in range(width):
        at, x = (node * width + column) * 2 * FAN, item(points, query * width + column)
        gaps = minimum(maximum(load(tree.boxes, at, FAN), x), load(tree.boxes, at + FAN, FAN)) - x
        near = multiply_add(gaps, gaps, near)
    floor = max(item(running.floors, query), item(running.sums, query))
    least = math.log2(options.slack * floor) - item(running.offsets, query) * slope
    return near * -slope > max(least, item(running.log2_slacks, query))


@inline
def _add_leaves(
    tree: WeightedTree,
    node: int,
    options: SumOptions,
    points: Array,
    queries: int,
    central: int,
    running: RunningSums,
    expansion: Expansion,
    wanted: Array,
) -> None:
    """Those of a lowest node, for some queries. `central` has a bit for each that the expansion serves."""
    slope, openers, central = options.profile.slope, spread(wanted, 0, FAN), central & queries
    place = tree.levels[0, 0] + node
    only_near = central if central and _are_wide(tree, place, slope) else 0
    while queries:
        query, queries = lowest_bit(queries), queries & queries - 1
        if only_near >> query & 1:
            loose = _matter(tree, place, options, points, query, running)
        else:
            loose = _settle(tree, place, options, points, query, running)[0]
        if central >> query & 1:
            start_totals(expansion, query, item(running.offsets, query) * slope)
        openers = where(loose, openers + (1 << query), openers)
    store(wanted, 0, openers)
    children = bits(openers > 0)
    while children:
        child, children = lowest_bit(children), children & children - 1
        leaf, queries = node * FAN + child, item(wanted, child)
        if queries & central:
            add_expanded_leaf(tree.leaves, tree.weights, leaf, slope, expansion, queries & central)
        if queries & ~central:
            _add_leaf(tree, leaf, options, points, queries & ~central, running)
    while central:
        query, central = lowest_bit(central), central & central - 1
        store(running.sums, query, item(running.sums, query) + take_total(expansion, query))


@inline
def _push_nearest_last(keys: Lanes, wanted: Array, level: int, first: int, stack: Array, top: int) -> int:
    left = where(load(wanted, 0, FAN) > 0, minimum(keys, UNSEEN), -1.0)
    while largest(left) >= 0:
        children = bits(left == largest(left))
        left = where(left < largest(left), left, -1.0)
        while children:
            child, children = lowest_bit(children), children & children - 1
            stack[top, 0], stack[top, 1], stack[top, 2] = level, first + child, item(wanted, child)
            top += 1
    return top


@inline
def _walk(
    tree: WeightedTree,
    options: SumOptions,
    points: Array,
    homes: Array,
    running: RunningSums,
    expansion: Expansion,
    stack: Array,
    wanted: Array,
) -> None:
    central, slope = 0, options.profile.slope
    for query in range(len(points)):
        _add_leaf(tree, item(homes, query), options, points, 1 << query, running)
        store(running.floors, query, item(running.sums, query))
        store(running.sums, query, 0.0)
        # The expansion never moves an offset, so even a row at the query itself must not overflow.
        if len(expansion.centre) and item(running.offsets, query) * slope < EXPONENT_LIMIT / 2:
            central |= is_central(expand_query(expansion, points, query, slope), points.shape[1]) << query
    stack[0, 0], stack[0, 1], stack[0, 2] = len(tree.levels) - 1, 0, (1 << len(points)) - 1
    top = 1
    while top:
        top -= 1
        level, number, queries = stack[top, 0], stack[top, 1], stack[top, 2]
        if not level:
            _add_leaves(tree, number, options, points, queries, central, running, expansion, wanted)
            continue
        openers, nearest = spread(wanted, 0, FAN), spread(points, math.inf, FAN)
        while queries:
            query, queries = lowest_bit(queries), queries & queries - 1
            loose, keys = _settle(tree, tree.levels[level, 0] + number, options, points, query, running)
            openers, nearest = where(loose, openers + (1 << query), openers), minimum(keys, nearest)
        store(wanted, 0, openers)
        top = _push_nearest_last(nearest, wanted, level - 1, number * FAN, stack, top)


@kernel
def sum_windows(
    tree: WeightedTree,
    options: SumOptions,
    points: Array,
    homes: Array,
    running: RunningSums,
    expansion: Expansion,
    stack: Array,
    wanted: Array,
    turns: Array,
) -> None:
    """Fill the running sums of some groups of queries. `homes` holds a leaf near each, which gives it a first floor.

    Threads share `turns`: the number of the next group, the size of each, and the most that one call takes.
    """
    group, left = turns[1], turns[2]
    while left > 0:
        turn = shared_item(turns, 0)
        first = turn * group
        if first >= len(points):
            break
        if advance_from(turns, 0, turn):
            part = RunningSums(
                running.offsets[first:], running.sums[first:], running.floors[first:], running.log2_slacks[first:]
            )
            _walk(tree, options, points[first : first + group], homes[first:], part, expansion, stack, wanted)
            left -= 1
