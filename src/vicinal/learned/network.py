"""The map from features to images: a linear part, plus one hidden layer of rectifiers."""

from typing import NamedTuple

import numpy as np

from vicinal._kernels.learning.descent import HIDDEN
from vicinal._kernels.learning.linear_map import add_product
from vicinal._kernels.learning.soft_votes import WIDTH
from vicinal._runtime.arrays import Array, frozen


class Network(NamedTuple):
    """x → x·A + max(x·B + bias, 0)·second, where `first` is A beside B."""

    first: Array
    bias: Array
    second: Array

    @classmethod
    def random(cls, n_features: int, rng: np.random.Generator) -> "Network":
        def draw(n_inputs: int, *shape: int) -> Array:
            return (rng.uniform(-1, 1, shape) / np.sqrt(n_inputs)).astype(np.float32)

        return cls(draw(n_features, n_features, WIDTH + HIDDEN), draw(n_features, HIDDEN), draw(HIDDEN, HIDDEN, WIDTH))

    @property
    def width(self) -> int:
        return int(self.second.shape[1])

    def apply(self, features: Array) -> Array:
        """The images, each the same in any batch."""
        sums = np.zeros((len(features), self.first.shape[1]), np.float32)
        add_product(features, frozen(self.first), sums)
        images = sums[:, : self.width].copy()
        add_product(self._hidden(sums), frozen(self.second), images)
        return images

    def forward(self, features: Array) -> Array:
        """The images by BLAS, which is quicker."""
        sums = features @ self.first
        return sums[:, : self.width] + self._hidden(sums) @ self.second

    def _hidden(self, sums: Array) -> Array:
        hidden = sums[:, self.width :] + self.bias
        return np.maximum(hidden, 0, out=hidden)
