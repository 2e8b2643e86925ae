"""Keys between any points and a fixed few, which lie in transposed blocks."""

import math
from typing import Any, NamedTuple

from vicinal._kernels.search.norms import Norm
from vicinal._kernels.search.tiles import add_columns
from vicinal._kernels.simd import (
    Lanes,
    item,
    lane_numbers,
    lane_sum,
    load,
    load_first,
    minimum,
    smallest,
    spread,
    store,
    where,
)
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# Fixed points in a block: as few as keep the arithmetic units busy, since the last block is padded.
LANES = min(BLOCK, 32)
_RUN, _COLUMNS = 32, 128


@inline
def _four(first: int, count: int) -> Any:
    return first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)


@inline
def _added(norm: Norm, points: Array, tile: Any, blocks: Array, slot: int, totals: Any, done: int, stop: int) -> Any:
    """A tile's totals for a block, with the terms of the columns from `done` to `stop`."""
    width = points.shape[1]
    starts = tile[0] * width, tile[1] * width, tile[2] * width, tile[3] * width
    while done < stop:
        span = range(done, min(done + norm.longest_stretch(), stop))
        totals, done = add_columns(norm, blocks, slot * width, points, starts, None, span, totals), span.stop
    return totals


@kernel
def all_keys(norm: Norm, points: Array, blocks: Array, keys: Array) -> None:
    """keys[i, j] for point i and slot j. Part of a block stays in the first cache while a run of points passes."""
    (count, width), slots, zero = points.shape, keys.shape[1], spread(blocks, 0, LANES)
    for run in range(0, count, _RUN):
        for done in range(0, width, _COLUMNS):
            for slot in range(0, slots, LANES):
                for first in range(run, min(run + _RUN, count), 4):
                    tile, totals = _four(first, count), (zero, zero, zero, zero)
                    a, b = tile[0] * slots + slot, tile[1] * slots + slot
                    c, d = tile[2] * slots + slot, tile[3] * slots + slot
                    if done:
                        totals = load(keys, a, LANES), load(keys, b, LANES), load(keys, c, LANES), load(keys, d, LANES)
                    totals = _added(norm, points, tile, blocks, slot, totals, done, min(done + _COLUMNS, width))
                    store(keys, a, totals[0])
                    store(keys, b, totals[1])
                    store(keys, c, totals[2])
                    store(keys, d, totals[3])


class Scores(NamedTuple):
    """A point's score for a slot is the slot's bias plus the terms. It is least for the nearest fixed point."""

    terms: Norm
    blocks: Array
    biases: Array


@inline
def _lesser(best: Any, scores: Lanes, slots: Lanes) -> Any:
    return minimum(scores, best[0]), where(scores < best[0], slots, best[1])


@inline
def _note(best: Any, point: int, places: Array, least: Array) -> None:
    score = smallest(best[0])
    store(least, point, score)
    store(places, point, smallest(where(best[0] == score, best[1], 1 << 30)))


@kernel
def least_scores(scores: Scores, points: Array, places: Array, least: Array) -> None:
    """For each point, the least score and its first slot."""
    slots, start = len(scores.biases), (spread(scores.biases, math.inf, LANES), spread(places, 0, LANES))
    width = points.shape[1]
    for first in range(0, len(points), 4):
        tile, a, b, c, d = _four(first, len(points)), start, start, start, start
        for slot in range(0, slots, LANES):
            bias = load(scores.biases, slot, LANES)
            totals = _added(scores.terms, points, tile, scores.blocks, slot, (bias, bias, bias, bias), 0, width)
            numbers = lane_numbers(LANES) + slot
            a, b = _lesser(a, totals[0], numbers), _lesser(b, totals[1], numbers)
            c, d = _lesser(c, totals[2], numbers), _lesser(d, totals[3], numbers)
        _note(a, tile[0], places, least)
        _note(b, tile[1], places, least)
        _note(c, tile[2], places, least)
        _note(d, tile[3], places, least)


@kernel
def squared_lengths(points: Array, others: Array, places: Array, keys: Array) -> None:
    """Between each point and others[place]."""
    width = points.shape[1]
    for point in range(len(points)):
        squares, other = spread(points, 0, 16), item(places, point) * width
        for column in range(0, width, 16):
            left = width - column
            steps = load_first(points, point * width + column, left, 16) - load_first(others, other + column, left, 16)
            squares += steps * steps
        store(keys, point, lane_sum(squares))
