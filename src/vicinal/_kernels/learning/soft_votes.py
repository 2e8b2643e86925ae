"""The gradient of a Parzen vote within a batch, where each row weighs the others by exp(-distance).

The loss is -log(limit + the vote for the own class), or Huber's loss with its corner at `limit`. Rows of one group do
not vote for each other.
"""

import math
from typing import NamedTuple

from vicinal._kernels.learning.matrices import COLUMNS, clear, multiply, multiply_transposed, transpose
from vicinal._kernels.learning.picking import LANES
from vicinal._kernels.simd import Lanes, convert, item, lane_sum, load, maximum, minimum, smallest, spread, store, where
from vicinal._kernels.simd.elementary import halvings, square_root
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, subroutine

# The width of an image, and the rows that are voted on together.
WIDTH, TILE = COLUMNS, 16
_FAR = 1e15
# The length has a corner at 0, and squares that come from products are rough there.
_LEAST_SQUARE = 1e-3


class Batch(NamedTuple):
    """Rows, of which those that only fill up a multiple of COLUMNS come last. After `groups` all is scratch."""

    images: Array
    targets: Array
    groups: Array
    pulls: Array  # the gradient at each image
    columns: Array  # the images, transposed
    table: Array  # [row of a tile, row]
    squares: Array
    weights: Array
    totals: Array


@subroutine
def vote_gradient(batch: Batch, count: int, are_classes: bool, limit: float) -> float:
    """Fill the pulls of the first `count` rows' mean loss, and return the mean square of its slope."""
    images, pulls, table, slopes = batch.images, batch.pulls, batch.table, 0.0
    for row in range(len(images)):
        image = load(images, row * WIDTH, WIDTH)
        store(batch.squares, row, lane_sum(image * image) if row < count else _FAR**2)
    transpose(images, batch.columns)
    clear(pulls)
    clear(batch.totals)
    for first in range(0, count, TILE):
        tile = images[first : first + TILE]
        clear(table)
        multiply(tile, batch.columns, table)
        for query in range(first, min(first + TILE, count)):
            slopes += _weigh(table[query - first], batch, query, count, are_classes, limit) ** 2
        clear(table[count - first :])
        multiply(table, images, pulls[first : first + TILE])
        multiply_transposed(table, tile, pulls)
    for row in range(len(images)):
        own = load(images, row * WIDTH, WIDTH) * item(batch.totals, row)
        store(pulls, row * WIDTH, own - load(pulls, row * WIDTH, WIDTH))
    return slopes / count


@inline
def _responses(batch: Batch, row: int, own: float, are_classes: bool) -> Lanes:
    targets = load(batch.targets, row, LANES)
    return convert(targets == own, batch.targets) if are_classes else targets


@inline
def _weigh(line: Array, batch: Batch, query: int, count: int, are_classes: bool, limit: float) -> float:
    """Turn each xᵢ·xⱼ into pᵢⱼ, such that pᵢⱼ·(xᵢ - xⱼ) is the pair's gradient at xᵢ. Return the loss's slope.

    Each pᵢⱼ is added to the totals of both its rows.
    """
    own, square, group = item(batch.targets, query), item(batch.squares, query), item(batch.groups, query)
    nearest = spread(line, _FAR, LANES)
    for row in range(0, len(line), LANES):
        squares = load(line, row, LANES) * -2.0 + load(batch.squares, row, LANES) + square
        is_other = load(batch.groups, row, LANES) != group
        distances = where(is_other, square_root(maximum(squares, 0.0) + _LEAST_SQUARE), _FAR)
        store(line, row, distances)
        nearest = minimum(distances, nearest)
    least = smallest(nearest)
    total = weighted = spread(line, 0, LANES)
    for row in range(0, len(line), LANES):
        window = halvings((load(line, row, LANES) - least) * (-1 / math.log(2)))
        store(batch.weights, row, window)
        total += window
        weighted += window * _responses(batch, row, own, are_classes)
    vote = lane_sum(weighted) / lane_sum(total)
    slope = -1 / (vote + limit) if are_classes else min(max(vote - own, -limit), limit)
    scale = -slope / (lane_sum(total) * count)
    total = spread(line, 0, LANES)
    for row in range(0, len(line), LANES):
        distances = load(line, row, LANES)
        pulls = load(batch.weights, row, LANES) * (_responses(batch, row, own, are_classes) - vote) * scale
        pulls = where(distances < _FAR / 2, pulls, 0.0) / distances
        store(line, row, pulls)
        store(batch.totals, row, load(batch.totals, row, LANES) + pulls)
        total += pulls
    store(batch.totals, query, item(batch.totals, query) + lane_sum(total))
    return slope
