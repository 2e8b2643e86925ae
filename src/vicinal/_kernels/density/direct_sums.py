"""The sum of weighted windows over every row, for rows too few to repay a tree."""

import math
from typing import NamedTuple

from vicinal._kernels.density.window_sums import Job, Tally, datum_for
from vicinal._kernels.density.windows import Ruler, depths, heights
from vicinal._kernels.simd import item, lane_sum, load, minimum, spread, store, where
from vicinal._kernels.simd.elementary import multiply_add
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# The keys of TILE queries to a block of rows stay in registers, and those to a run of rows in the nearest cache.
TILE, BLOCK, RUN = 4, 8, 512
# Heights are taken this many at a time, and the rows are padded to a multiple of it.
LANES = 32


class Blocks(NamedTuple):
    rows: Array  # [block, column, row]
    weights: Array
    stretches: Array  # as in WeightedTree, and it may be empty


@inline
def write_keys(
    rows: Array, start: int, stop: int, ruler: Ruler, points: Array, first: int, keys: Array, at: int, stride: int
) -> None:
    """From TILE points to a run of rows in blocks, a line for each. The last point stands in for any missing."""
    width, last = points.shape[1], len(points) - 1
    second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    for row in range(start, stop, BLOCK):
        a = b = c = d = spread(points, 0, BLOCK)
        for column in range(width):
            x = load(rows, row * width + column * BLOCK, BLOCK)
            a = ruler.norm.add(a, x, item(points, first * width + column))
            b = ruler.norm.add(b, x, item(points, second * width + column))
            c = ruler.norm.add(c, x, item(points, third * width + column))
            d = ruler.norm.add(d, x, item(points, fourth * width + column))
        store(keys, at + row - start, a)
        store(keys, at + row - start + stride, b)
        store(keys, at + row - start + 2 * stride, c)
        store(keys, at + row - start + 3 * stride, d)


@inline
def _add_run(blocks: Blocks, start: int, stop: int, job: Job, keys: Array, at: int, query: int, tally: Tally) -> None:
    """The key of row i is keys[at + i], where its depth is then kept."""
    least, total = spread(keys, math.inf, LANES), spread(keys, 0, LANES)
    for row in range(start, stop, LANES):
        depth = depths(job.ruler, job.profile, load(keys, at + row, LANES))
        if len(blocks.stretches):
            depth = depth * load(blocks.stretches, row, LANES)
        if job.skips_own:
            depth = where(depth > 0.0, depth, math.inf)
        store(keys, at + row, depth)
        least = minimum(depth, least)
    datum = datum_for(tally, query, job.profile, least)
    for row in range(start, stop, LANES):
        terms = heights(job.profile, load(keys, at + row, LANES), datum)
        total = multiply_add(terms, load(blocks.weights, row, LANES), total)
    store(tally.sums, query, item(tally.sums, query) + lane_sum(total))


@kernel
def sum_directly(blocks: Blocks, job: Job, points: Array, tally: Tally, keys: Array) -> None:
    """Fill the queries' tally. `keys` is scratch space for TILE × RUN numbers."""
    for start in range(0, len(blocks.weights), RUN):
        stop = min(start + RUN, len(blocks.weights))
        for first in range(0, len(points), TILE):
            write_keys(blocks.rows, start, stop, job.ruler, points, first, keys, 0, RUN)
            for query in range(first, min(first + TILE, len(points))):
                _add_run(blocks, start, stop, job, keys, (query - first) * RUN - start, query, tally)
