"""Keys between any points and a fixed few, on the calling thread."""

import numpy as np

from vicinal._kernels.search.blocks import all_keys, least_keys, pack
from vicinal._kernels.search.norms import Norm
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array, aligned, frozen, round_up

BLOCK_SHIFT = BLOCK.bit_length() - 1


class Products:
    def __init__(self, points: Array, norm: Norm) -> None:
        self.norm, self.count = norm, len(points)
        # The last point fills the rest of the slots: whole blocks, and whole vectors of 16.
        self.slots = round_up(self.count, max(BLOCK, 16))
        order = np.minimum(np.arange(self.slots, dtype=np.int32), self.count - 1)
        self._blocks = aligned((self.slots * points.shape[1],), points.dtype)
        pack(frozen(points), order, 0, self.slots, BLOCK_SHIFT, self._blocks)

    def padded_keys(self, others: Array) -> Array:
        keys = np.empty((len(others), self.slots), self._blocks.dtype)
        all_keys(self.norm, frozen(others), self._blocks, keys)
        return keys

    def keys(self, others: Array) -> Array:
        """keys[i, j] for others[i] and the j-th fixed point."""
        return self.padded_keys(others)[:, : self.count]

    def nearest(self, others: Array) -> tuple[Array, Array]:
        """For each of the others, the nearest fixed point and the key to it."""
        places, least = np.empty(len(others), np.int32), np.empty(len(others), self._blocks.dtype)
        least_keys(self.padded_keys(others), places, least)
        return places, least
