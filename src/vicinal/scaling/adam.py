"""Gradient descent by Kingma and Ba's method."""

from typing import Any

import numpy as np

from vicinal._runtime.arrays import Array


class Adam:
    """Each value has its own step size, or shares one along `axis`, so that turning the data changes nothing."""

    def __init__(self, values: Array, rate: Any, axis: Any = (), decays: tuple[float, float] = (0.1, 0.01)) -> None:
        self.values, self._rate, self._axis, self._decays = values, rate, axis, decays
        self._mean, self._square, self._age = np.zeros_like(values), np.zeros(1, values.dtype), 0

    def descend(self, gradient: Array, pace: float) -> None:
        self._age += 1
        square = np.square(gradient) if self._axis == () else np.square(gradient).mean(self._axis, keepdims=True)
        self._square = self._square + max(self._decays[1], 1 / self._age) * (square - self._square)
        # The constant keeps an idle mean from decaying into subnormal numbers, which are very slow.
        self._mean += self._decays[0] * (gradient - self._mean) + 1e-20
        self.values -= self._mean * (pace * self._rate / (np.sqrt(self._square) + 1e-6))
