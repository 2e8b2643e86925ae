"""What each of the k places weighs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vicinal._kernels.learning.every_k import Rules
from vicinal._runtime.arrays import Array

WEIGHTINGS = ("uniform", "distance", "samworth")


@dataclass(frozen=True)
class SamworthWeights:
    """Samworth's asymptotically optimal weights for ranks in d dimensions, as a `weights` function for a classifier.

    Place i of k weighs (1 + d/2 − d / (2 k^(2/d)) · (i^(1+2/d) − (i−1)^(1+2/d))) / k.

    Examples
    --------
    >>> SamworthWeights(2)(np.zeros((1, 4))) * 16
    array([[7., 5., 3., 1.]])
    """

    dimensions: int

    def __call__(self, distances: Array) -> Array:
        k = distances.shape[1]
        weights = self.ceiling(np.array(k)) - np.diff(self.discounts(k))
        return np.broadcast_to(weights / weights.sum(), distances.shape)

    def ceiling(self, k: Array) -> Array:
        """Up to a factor, place i weighs ceiling(k) − discount(i). Both stay near log k however large d is."""
        return 1 + (1 + self.dimensions / 2) * np.expm1(np.log(k) * 2 / self.dimensions)

    def discounts(self, k: int) -> Array:
        """The sums of the discounts of the first 0, 1, ..., k places."""
        places = np.arange(k + 1)
        return self.dimensions / 2 * places * np.expm1(np.log(np.maximum(places, 1)) * 2 / self.dimensions)


def make_rules(ks: Array, weightings: Sequence[str], dimensions: int) -> Rules:
    samworth, names = SamworthWeights(dimensions), np.array(weightings)
    by_rank = (names == "samworth")[:, None]
    return Rules(
        ks, np.where(by_rank, samworth.ceiling(ks), 1), by_rank * samworth.discounts(ks[-1]), names == "distance"
    )
