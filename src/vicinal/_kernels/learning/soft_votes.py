"""The gradient of a Parzen vote within a batch, where each row weighs the others by exp(-distance)."""

import math
from typing import NamedTuple

from vicinal._kernels.learning.picking import LANES
from vicinal._kernels.simd import Lanes, convert, item, lane_sum, load, maximum, minimum, smallest, spread, store, where
from vicinal._kernels.simd.elementary import halvings, square_root
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

_FAR = 1e15
# The length has a corner at 0, and squares that come from products are rough there.
_LEAST_SQUARE = 1e-3


class Batch(NamedTuple):
    """The squared length of each image, and its row's target and group. The size is a multiple of LANES."""

    squares: Array
    targets: Array
    groups: Array


@inline
def _responses(batch: Batch, row: int, own: float, are_classes: bool) -> Lanes:
    targets = load(batch.targets, row, LANES)
    return convert(targets == own, batch.targets) if are_classes else targets


@kernel
def weigh_votes(table: Array, batch: Batch, are_classes: bool, limit: float, weights: Array, totals: Array) -> float:
    """Turn each -2·xᵢ·xⱼ of the table into the pull pᵢⱼ, such that pᵢⱼ·(xᵢ - xⱼ) is the pair's gradient at xᵢ.

    The loss is -log(limit + the vote for the own class), or Huber's loss with its corner at `limit`. Rows of one group
    do not vote for each other. Each pull is added to the `totals` of both its rows. `weights` is scratch.
    Returns the mean square of the loss's slope.
    """
    (n_queries, size), slopes = table.shape, 0.0
    for query in range(n_queries):
        at, own, nearest = query * size, item(batch.targets, query), spread(table, _FAR, LANES)
        for row in range(0, size, LANES):
            squares = load(table, at + row, LANES) + load(batch.squares, row, LANES) + item(batch.squares, query)
            is_other = load(batch.groups, row, LANES) != item(batch.groups, query)
            distances = where(is_other, square_root(maximum(squares, 0.0) + _LEAST_SQUARE), _FAR)
            store(table, at + row, distances)
            nearest = minimum(distances, nearest)
        least = smallest(nearest)
        total = weighted = spread(table, 0, LANES)
        for row in range(0, size, LANES):
            window = halvings((load(table, at + row, LANES) - least) * (-1 / math.log(2)))
            store(weights, row, window)
            total += window
            weighted += window * _responses(batch, row, own, are_classes)
        vote = lane_sum(weighted) / lane_sum(total)
        slope = -1 / (vote + limit) if are_classes else min(max(vote - own, -limit), limit)
        slopes += slope**2
        scale = -slope / (lane_sum(total) * n_queries)
        total = spread(table, 0, LANES)
        for row in range(0, size, LANES):
            distances = load(table, at + row, LANES)
            pulls = load(weights, row, LANES) * (_responses(batch, row, own, are_classes) - vote) * scale
            pulls = where(distances < _FAR / 2, pulls, 0.0) / distances
            store(table, at + row, pulls)
            store(totals, row, load(totals, row, LANES) + pulls)
            total += pulls
        totals[query] += lane_sum(total)
    return slopes / n_queries
