"""Densities with known formulas: Marron and Wand's fifteen normal mixtures, and skewed and heavy-tailed ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

Components = list[tuple[float, float, float]]  # weight, mean, standard deviation

MARRON_WAND: dict[str, Components] = {
    "normal": [(1, 0, 1)],
    "skewed": [(0.2, 0, 1), (0.2, 1 / 2, 2 / 3), (0.6, 13 / 12, 5 / 9)],
    "strongly skewed": [(1 / 8, 3 * ((2 / 3) ** i - 1), (2 / 3) ** i) for i in range(8)],
    "kurtotic": [(2 / 3, 0, 1), (1 / 3, 0, 0.1)],
    "outlier": [(0.1, 0, 1), (0.9, 0, 0.1)],
    "bimodal": [(0.5, -1, 2 / 3), (0.5, 1, 2 / 3)],
    "separated bimodal": [(0.5, -1.5, 0.5), (0.5, 1.5, 0.5)],
    "skewed bimodal": [(0.75, 0, 1), (0.25, 1.5, 1 / 3)],
    "trimodal": [(0.45, -1.2, 0.6), (0.45, 1.2, 0.6), (0.1, 0, 0.25)],
    "claw": [(0.5, 0, 1), *((0.1, i / 2 - 1, 0.1) for i in range(5))],
    "double claw": [(0.49, -1, 2 / 3), (0.49, 1, 2 / 3), *((1 / 350, (i - 3) / 2, 0.01) for i in range(7))],
    "asymmetric claw": [(0.5, 0, 1), *((2 ** (1 - i) / 31, i + 0.5, 2.0**-i / 10) for i in range(-2, 3))],
    "asymmetric double claw": [
        *((0.46, 2 * i - 1, 2 / 3) for i in range(2)),
        *((1 / 300, -i / 2, 0.01) for i in range(1, 4)),
        *((7 / 300, i / 2, 0.07) for i in range(1, 4)),
    ],
    "smooth comb": [(2 ** (5 - i) / 63, (65 - 96 / 2**i) / 21, 32 / 63 / 2**i) for i in range(6)],
    "discrete comb": [
        *((2 / 7, (12 * i - 15) / 7, 2 / 7) for i in range(3)),
        *((1 / 21, 2 * i / 7, 1 / 21) for i in range(8, 11)),
    ],
}


class Mixture:
    def __init__(self, components: Components) -> None:
        self.weights, self.means, self.deviations = np.array(components, float).T

    def pdf(self, x: np.ndarray) -> np.ndarray:
        return stats.norm.pdf(x[:, None], self.means, self.deviations) @ self.weights

    def rvs(self, size: int, random_state: np.random.Generator) -> np.ndarray:
        chosen = random_state.choice(len(self.weights), size, p=self.weights)
        return random_state.normal(self.means[chosen], self.deviations[chosen])


KNOWN: dict[str, Any] = {name: Mixture(components) for name, components in MARRON_WAND.items()} | {
    "lognormal": stats.lognorm(1),
    "exponential": stats.expon(),
    "gamma(2)": stats.gamma(2),
    "Student t(3)": stats.t(3),
    "Cauchy": stats.cauchy(),
}

# Fine near the origin, where the narrowest features are, and long enough for the widest estimates.
_GRID = 3 * np.sinh(np.linspace(-8, 8, 16001))


def squared_error(truth: Any, estimate: Callable[[np.ndarray], np.ndarray]) -> float:
    return float(np.trapezoid((estimate(_GRID) - truth.pdf(_GRID)) ** 2, _GRID))
