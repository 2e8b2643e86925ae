"""Applying a user's function from distances to weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal._kernels.learning.votes import Floats, Integers
from vicinal._runtime.arrays import Array, split_at
from vicinal.search import Neighborhoods


def weigh_places(function: Callable[[Floats], ArrayLike], distances: Floats) -> Floats:
    """The weights for a table of distances."""
    weights = np.array(function(distances.copy()), np.float64, order="C")
    if weights.shape == distances[:1].shape:  # one line for all queries, such as weights by rank
        weights = weights.repeat(len(distances), axis=0)
    if weights.shape != distances.shape:
        raise ValueError(
            f"The weights function returned shape {weights.shape} for distances of shape {distances.shape}."
        )
    return _scaled(weights.ravel(), np.arange(0, weights.size + 1, weights.shape[1])).reshape(weights.shape)


def weigh_lists(function: Any, found: Neighborhoods) -> Floats:
    """The weights for lists of any lengths. The function sees an array of those that are not empty."""
    offsets = np.unique(found.offsets)
    lists = function(split_at(found.distances.copy(), offsets))
    if not np.iterable(lists) or [np.shape(each) for each in lists] != [(size,) for size in np.diff(offsets).tolist()]:
        raise ValueError("The weights function must return weights in the shape of each array of distances.")
    return _scaled(np.concatenate(list(lists)).astype(np.float64), offsets)


def without_own_rows(found: Neighborhoods) -> Neighborhoods:
    """For leave-one-out within a radius, where each list holds its query's row once."""
    kept = found.rows != found.queries.repeat(np.diff(found.offsets))
    offsets = found.offsets - np.arange(len(found.offsets))
    return Neighborhoods(found.queries, offsets, found.distances[kept], found.rows[kept])


def _scaled(weights: Array, offsets: Integers) -> Floats:
    """Scale each query's weights to at most 1, so that no sum overflows. Infinite ones take the whole vote."""
    if not (weights >= 0).all():
        raise ValueError("The weights function returned a negative weight or NaN.")
    largest = np.maximum.reduceat(weights, offsets[:-1]).repeat(np.diff(offsets))
    return np.where(largest == np.inf, weights == np.inf, np.ldexp(weights, -np.frexp(largest)[1]))
