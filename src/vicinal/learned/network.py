"""The map from features to images: a linear part, plus one hidden layer of rectifiers."""

from typing import NamedTuple

import numpy as np

from vicinal._kernels.learning.linear_map import add_product
from vicinal._runtime.arrays import Array, frozen

WIDTH, HIDDEN = 32, 64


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

    def flat(self) -> Array:
        return np.concatenate(self, axis=None)

    def over(self, flat: Array) -> "Network":
        """A network of the same shapes, whose weights are views of a flat array."""
        parts = np.split(flat, np.cumsum([each.size for each in self[:-1]]))
        return Network(*(part.reshape(each.shape) for part, each in zip(parts, self, strict=True)))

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

    def forward(self, features: Array) -> tuple[Array, Array]:
        """The images by BLAS, and the hidden layer."""
        sums = features @ self.first
        hidden = self._hidden(sums)
        return sums[:, : self.width] + hidden @ self.second, hidden

    def backward(self, features: Array, hidden: Array, pull: Array) -> "Network":
        """The gradient of the weights, given that of the images."""
        inner = pull @ self.second.T
        inner *= hidden > 0
        return Network(features.T @ np.hstack([pull, inner]), inner.sum(axis=0), hidden.T @ pull)

    def _hidden(self, sums: Array) -> Array:
        hidden = sums[:, self.width :] + self.bias
        return np.maximum(hidden, 0, out=hidden)
