"""Gradient descent by Kingma and Ba's method."""

import numpy as np

from vicinal._runtime.arrays import Array


class Adam:
    """Each value has its own step size, or shares one along `axis`, so that turning the data changes nothing."""

    def __init__(self, values: Array, rate: float, axis: int | tuple[()] | None = ()) -> None:
        self.values, self._rate, self._axis = values, rate, axis
        self._mean, self._square, self._age = np.zeros_like(values), np.zeros(1, values.dtype), 0

    def descend(self, gradient: Array, pace: float) -> None:
        self._age += 1
        square = np.square(gradient).mean(self._axis, keepdims=True)
        self._square = self._square + max(0.01, 1 / self._age) * (square - self._square)
        # The constant keeps an idle mean from decaying into subnormal numbers, which are very slow.
        self._mean += 0.1 * (gradient - self._mean) + 1e-20
        self.values -= self._mean * (pace * self._rate / (np.sqrt(self._square) + 1e-6))
