"""Keys between any points and a fixed few, on the calling thread."""

import numpy as np

from vicinal._kernels.search.blocks import pack
from vicinal._kernels.search.norms import INNER_PRODUCT, Euclidean, Norm
from vicinal._kernels.search.products import LANES, Scores, all_keys, least_scores, squared_lengths
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array, aligned, frozen, round_up

BLOCK_SHIFT = BLOCK.bit_length() - 1
# Keys are padded to whole blocks, and to whole vectors of 16.
PADDING = max(LANES, 16)


class Products:
    def __init__(self, points: Array, norm: Norm) -> None:
        self.norm, self.count, self.slots = norm, len(points), round_up(len(points), PADDING)
        order = np.minimum(np.arange(self.slots, dtype=np.int32), self.count - 1)
        self.blocks = aligned((self.slots * points.shape[1],), points.dtype)
        pack(frozen(points), order, 0, self.slots, LANES.bit_length() - 1, self.blocks)

    def padded_keys(self, others: Array, out: Array | None = None) -> Array:
        keys = np.empty((len(others), self.slots), self.blocks.dtype) if out is None else out
        all_keys(self.norm, frozen(others), self.blocks, keys)
        return keys

    def keys(self, others: Array) -> Array:
        """keys[i, j] for others[i] and the j-th fixed point."""
        return self.padded_keys(others)[:, : self.count]


class Centres:
    """A few points, among which others look for their nearest. Rounding may pick one that is nearly as near."""

    def __init__(self, points: Array, norm: Norm) -> None:
        self._points, self._by_products = frozen(points), isinstance(norm, Euclidean)
        if self._by_products:
            # Products take half the arithmetic of differences. About a point amid the centres, little cancels.
            middle = np.sort(points[:: len(points) // 8 + 1], axis=0)
            middle = middle[len(middle) // 2].astype(np.float64)
            arms = points - middle
            fixed, biases = Products((-2 * arms).astype(points.dtype), INNER_PRODUCT), (arms * (points + middle)).sum(1)
        else:
            fixed, biases = Products(points, norm), np.zeros(len(points))
        self._scores = Scores(fixed.norm, fixed.blocks, np.full(fixed.slots, np.inf, points.dtype))
        self._scores.biases[: len(points)] = biases

    def nearest(self, others: Array, places: Array | None = None, keys: Array | None = None) -> tuple[Array, Array]:
        """For each of the others, the nearest centre and the key to it."""
        places = np.empty(len(others), np.int32) if places is None else places
        keys, others = np.empty(len(others), others.dtype) if keys is None else keys, frozen(others)
        least_scores(self._scores, others, places, keys)
        if self._by_products:
            squared_lengths(others, self._points, places, keys)
        return places, keys
