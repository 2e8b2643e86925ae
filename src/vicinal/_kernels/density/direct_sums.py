"""Sums of weighted windows over every row, for rows too few to repay a tree.

For one sum, each lane holds a row. For the sums of many classes, each holds a query, so that a class may be of any
size and a distance serves several widths.
"""

import math
from typing import NamedTuple

from vicinal._kernels.density.products import BLOCK, TILE
from vicinal._kernels.density.window_sums import UNSEEN, RunningSums, SumOptions, offset_for
from vicinal._kernels.density.windows import EXPONENTIAL, Lengths, Profile, depths, heights
from vicinal._kernels.simd import Lanes, item, lane_sum, load, minimum, spread, store, where
from vicinal._kernels.simd.elementary import EXPONENT_LIMIT, multiply_add
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# The keys of TILE queries to a run of rows stay in the nearest cache.
RUN = 512
# Heights are taken this many at a time, and the rows are padded to a multiple of it.
LANES = 32
# Rows whose depths are kept in the cache while each width is applied to them.
CLASS_RUN = 128
_LEAST_HEIGHT = 2 * 2.0**-EXPONENT_LIMIT


class Blocks(NamedTuple):
    rows: Array  # [block, column, row]
    weights: Array
    stretches: Array  # as in WeightedTree, and it may be empty


@inline
def write_keys(
    rows: Array, start: int, stop: int, metric: Lengths, points: Array, first: int, keys: Array, at: int, stride: int
) -> None:
    """From TILE points to a run of rows in blocks, a line for each. The last point stands in for any missing."""
    width, last = points.shape[1], len(points) - 1
    second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    for row in range(start, stop, BLOCK):
        a = b = c = d = spread(points, 0, BLOCK)
        for column in range(width):
            x = load(rows, row * width + column * BLOCK, BLOCK)
            a = metric.norm.add(a, x, item(points, first * width + column))
            b = metric.norm.add(b, x, item(points, second * width + column))
            c = metric.norm.add(c, x, item(points, third * width + column))
            d = metric.norm.add(d, x, item(points, fourth * width + column))
        store(keys, at + row - start, a)
        store(keys, at + row - start + stride, b)
        store(keys, at + row - start + 2 * stride, c)
        store(keys, at + row - start + 3 * stride, d)


@inline
def _add_run(
    blocks: Blocks, start: int, stop: int, options: SumOptions, keys: Array, at: int, query: int, running: RunningSums
) -> None:
    """The key of row i is keys[at + i], where its depth is then kept."""
    least, total = spread(keys, math.inf, LANES), spread(keys, 0, LANES)
    for row in range(start, stop, LANES):
        depth = depths(options.metric, options.profile, load(keys, at + row, LANES))
        if len(blocks.stretches):
            depth = depth * load(blocks.stretches, row, LANES)
        if options.skips_own:
            depth = where(depth > 0.0, depth, math.inf)
        store(keys, at + row, depth)
        least = minimum(depth, least)
    offset = offset_for(running, query, options.profile, least)
    for row in range(start, stop, LANES):
        terms = heights(options.profile, load(keys, at + row, LANES), offset)
        total = multiply_add(terms, load(blocks.weights, row, LANES), total)
    store(running.sums, query, item(running.sums, query) + lane_sum(total))


@kernel
def sum_directly(blocks: Blocks, options: SumOptions, points: Array, running: RunningSums, keys: Array) -> None:
    """Fill the queries' running sums. `keys` is scratch space for TILE × RUN numbers."""
    for start in range(0, len(blocks.weights), RUN):
        stop = min(start + RUN, len(blocks.weights))
        for first in range(0, len(points), TILE):
            write_keys(blocks.rows, start, stop, options.metric, points, first, keys, 0, RUN)
            for query in range(first, min(first + TILE, len(points))):
                _add_run(blocks, start, stop, options, keys, (query - first) * RUN - start, query, running)


class ClassRows(NamedTuple):
    """Those of class c are numbered from starts[c] up to starts[c + 1]."""

    points: Array
    weights: Array
    starts: Array


class Profiles(NamedTuple):
    metric: Lengths
    shape: int
    widths: Array  # with `shape` and `slopes`, a Profile for each width
    slopes: Array
    skips_own: bool  # whether rows at the query itself are left out


@inline
def _write_depths(
    class_rows: ClassRows, start: int, stop: int, profiles: Profiles, blocks: Array, query: int, out: Array
) -> Lanes:
    """From a vector of queries to a run of rows. Returns the least."""
    for first in range(start, stop, TILE):
        write_keys(
            blocks, query, query + LANES, profiles.metric, class_rows.points, first, out, (first - start) * LANES, LANES
        )
    least = spread(out, UNSEEN, LANES)
    for at in range(0, (stop - start) * LANES, LANES):
        depth = depths(profiles.metric, Profile(profiles.shape, 0.0, 0.0), load(out, at, LANES))
        if profiles.skips_own:
            depth = where(depth > 0.0, depth, math.inf)
        store(out, at, depth)
        least = minimum(depth, least)
    return least


@inline
def _rebased(sums: Lanes, profile: Profile, old: Lanes, new: Lanes) -> Lanes:
    """Sums in units of the height at one offset, in units of that at a nearer one."""
    if profile.shape > EXPONENTIAL:
        return sums
    # The height at the offset itself is not quite 1, which would part two classes that only rounding separates.
    factors = heights(profile, old, new) / heights(profile, new, new)
    return sums * where(factors > _LEAST_HEIGHT, factors, 0.0)


@kernel
def count_votes(
    class_rows: ClassRows,
    profiles: Profiles,
    blocks: Array,
    first: int,
    stop: int,
    votes: Array,
    offsets: Array,
    scratch: Array,
) -> None:
    """Add to the zeros in votes[width, class, query], in units of the height at offsets[query], for some queries.

    `scratch` has room for CLASS_RUN vectors and one for each class.
    """
    _, n_classes, size = votes.shape
    for query in range(first, stop, LANES):
        nearest = spread(votes, UNSEEN, LANES)
        for label in range(n_classes):
            offset = spread(votes, UNSEEN, LANES)
            for start in range(class_rows.starts[label], class_rows.starts[label + 1], CLASS_RUN):
                end = min(start + CLASS_RUN, class_rows.starts[label + 1])
                old, offset = (
                    offset,
                    minimum(_write_depths(class_rows, start, end, profiles, blocks, query, scratch), offset),
                )
                for number in range(len(votes)):
                    profile = Profile(profiles.shape, profiles.widths[number], profiles.slopes[number])
                    at = (number * n_classes + label) * size + query
                    total = _rebased(load(votes, at, LANES), profile, old, offset)
                    for row in range(start, end):
                        terms = heights(profile, load(scratch, (row - start) * LANES, LANES), offset)
                        total = multiply_add(terms, item(class_rows.weights, row), total)
                    store(votes, at, total)
            store(scratch, (CLASS_RUN + label) * LANES, offset)
            nearest = minimum(offset, nearest)
        store(offsets, query, nearest)
        for line in range(len(votes) * n_classes):
            profile = Profile(profiles.shape, profiles.widths[line // n_classes], profiles.slopes[line // n_classes])
            at, offset = line * size + query, load(scratch, (CLASS_RUN + line % n_classes) * LANES, LANES)
            store(votes, at, _rebased(load(votes, at, LANES), profile, offset, nearest))
