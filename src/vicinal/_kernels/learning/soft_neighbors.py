"""The soft nearest-neighbour rule, in which a point picks a prototype with a chance in proportion to exp(-d²)."""

import math
from typing import NamedTuple

import numpy as np

from vicinal._kernels.simd import lane_sum, load, spread, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import kernel

# Points have a multiple of this many columns.
LANES = 8
_NEGLIGIBLE = 1e-4
# Past this squared distance from every prototype a point's pull stops growing, so that no outlier steers the metric.
_FAR = 32.0


class Labelled(NamedTuple):
    points: Array
    labels: Array
    gradients: Array


@kernel
def add_gradients(batch: Labelled, prototypes: Labelled, rivals: Array, leniency: float, chances: Array) -> None:
    """Add the gradient of (1 - pᵠ) / q, where p is a point's chance to pick its own class and q the leniency.

    Each point chooses among its line of `rivals`. As q falls to 0 the loss becomes -log p; above 0, hopeless points
    pull less.
    """
    width = batch.points.shape[1]
    for i in range(len(rivals)):
        least = np.inf
        for place in range(rivals.shape[1]):
            squares, start = spread(batch.points, 0, LANES), rivals[i, place] * width
            for column in range(0, width, LANES):
                step = load(batch.points, i * width + column, LANES) - load(prototypes.points, start + column, LANES)
                squares += step * step
            chances[place] = lane_sum(squares)
            least = min(least, chances[place])
        total, friendly = 0.0, 0.0
        for place in range(rivals.shape[1]):
            chances[place] = math.exp(least - chances[place])
            total += chances[place]
            friendly += chances[place] * (prototypes.labels[rivals[i, place]] == batch.labels[i])
        if friendly < 1e-30 or total - friendly < _NEGLIGIBLE:
            continue
        weight = 2 * (friendly / total) ** leniency / max(1.0, least / _FAR)
        for place in range(rivals.shape[1]):
            is_friend, start = prototypes.labels[rivals[i, place]] == batch.labels[i], rivals[i, place] * width
            pull = weight * chances[place] * (is_friend / friendly - 1 / total)
            if abs(pull) < _NEGLIGIBLE:
                continue
            for column in range(0, width, LANES):
                here, there = i * width + column, start + column
                step = (load(batch.points, here, LANES) - load(prototypes.points, there, LANES)) * pull
                store(batch.gradients, here, load(batch.gradients, here, LANES) + step)
                store(prototypes.gradients, there, load(prototypes.gradients, there, LANES) - step)
