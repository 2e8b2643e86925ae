"""The shapes of Parzen's window. Each is a function K(r) of the length r in bandwidths, with K(0) = 1."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from vicinal._kernels.density import windows
from vicinal._runtime.arrays import Array

Random = np.random.Generator | np.random.RandomState


@dataclass(frozen=True)
class Kernel:
    name: str
    shape: int
    height: Callable[[Array], Array]  # K(r), for r up to `reach`
    log_mass: Callable[[int], float]  # of the window in d dimensions, over the volume of the unit ball
    tail: Callable[[Array], Array]  # in one dimension, the share of the mass beyond r, for r up to `reach`
    draw: Callable[[Random, int, int], Array]  # so many lengths, of points drawn from the window in d dimensions
    reach: float  # where the window ends or underflows

    def __reduce__(self) -> tuple[Any, ...]:
        return kernel_named, (self.name,)

    def profile(self, bandwidth: float) -> windows.Profile:
        if self.name == "hypercube":  # its faces belong to it, unlike the top hat's rim
            return windows.Profile(self.shape, math.nextafter(bandwidth / 2, math.inf), 0.0)
        slopes = {windows.GAUSSIAN: 0.5 / bandwidth / bandwidth, windows.EXPONENTIAL: 1 / bandwidth}
        return windows.Profile(self.shape, float(bandwidth), slopes.get(self.shape, 0.0) / math.log(2))

    def extent(self, height: float) -> float:
        """The length at which the window ends or falls to this height."""
        decays = {windows.GAUSSIAN: math.sqrt(-2 * math.log(height)), windows.EXPONENTIAL: -math.log(height)}
        return decays.get(self.shape, self.reach)

    def mean_square(self, dimension: int) -> float:
        """The mean of r² over the window."""
        return dimension / (dimension + 2) * math.exp(self.log_mass(dimension + 2) - self.log_mass(dimension))

    def mass_between(self, start: Array, stop: Array) -> Array:
        """In one dimension. Only tails are subtracted, so the result keeps its digits far from the centre."""
        first, last = (self.tail(np.minimum(np.abs(end), self.reach)) for end in (start, stop))
        return np.where((start < 0) & (stop > 0), 1 - first - last, np.abs(first - last))


def _log_cosine_mass(dimension: int) -> float:
    """d ∫ r^(d-1) cos(πr/2) dr, from the series of the sine about r = 1, which has no cancellation."""
    terms = np.cumprod(math.pi / 2 / (dimension + np.arange(1, 25)))
    return math.log(terms[0::4].sum() - terms[2::4].sum())


def _draw_cosine(random: Random, count: int, dimension: int) -> Array:
    """By rejection from the linear kernel, which accepts at least 2 in π."""
    lengths = np.empty(0)
    while len(lengths) < count:
        drawn = random.beta(dimension, 2, count)
        lengths = np.append(lengths, drawn[random.random(count) < np.sinc((1 - drawn) / 2)])
    return lengths[:count]


_KERNELS = [
    Kernel(
        "gaussian",
        windows.GAUSSIAN,
        height=lambda r: np.exp(-r * r / 2),
        log_mass=lambda d: d / 2 * math.log(2) + math.lgamma(d / 2 + 1),
        tail=lambda r: ndtr(-r),
        draw=lambda random, count, d: np.sqrt(random.chisquare(d, count)),
        reach=39.0,
    ),
    Kernel(
        "exponential",
        windows.EXPONENTIAL,
        height=lambda r: np.exp(-r),
        log_mass=lambda d: math.lgamma(d + 1),
        tail=lambda r: np.exp(-r) / 2,
        draw=lambda random, count, d: random.standard_gamma(d, count),
        reach=746.0,
    ),
    Kernel(
        "tophat",
        windows.FLAT,
        height=np.ones_like,
        log_mass=lambda d: 0.0,
        tail=lambda r: (1 - r) / 2,
        draw=lambda random, count, d: random.beta(d, 1, count),
        reach=1.0,
    ),
    Kernel(
        "hypercube",
        windows.FLAT,
        height=np.ones_like,
        log_mass=lambda d: -d * math.log(2),
        tail=lambda r: 0.5 - r,
        draw=lambda random, count, d: random.beta(d, 1, count) / 2,
        reach=0.5,
    ),
    Kernel(
        "linear",
        windows.LINEAR,
        height=lambda r: 1 - r,
        log_mass=lambda d: -math.log(d + 1),
        tail=lambda r: (1 - r) ** 2 / 2,
        draw=lambda random, count, d: random.beta(d, 2, count),
        reach=1.0,
    ),
    Kernel(
        "epanechnikov",
        windows.PARABOLIC,
        height=lambda r: 1 - r * r,
        log_mass=lambda d: math.log(2 / (d + 2)),
        tail=lambda r: (1 - r) ** 2 * (2 + r) / 4,
        draw=lambda random, count, d: np.sqrt(random.beta(d / 2, 2, count)),
        reach=1.0,
    ),
    Kernel(
        "cosine",
        windows.COSINE,
        height=lambda r: np.cos(math.pi / 2 * r),
        log_mass=_log_cosine_mass,
        tail=lambda r: np.sin(math.pi / 4 * (1 - r)) ** 2,
        draw=_draw_cosine,
        reach=1.0,
    ),
]
KERNELS = {kernel.name: kernel for kernel in _KERNELS}
GAUSSIAN = KERNELS["gaussian"]


def kernel_named(name: str) -> Kernel:
    if not isinstance(name, str) or name not in KERNELS:
        raise ValueError(f"Unknown kernel {name!r}; choose one of {', '.join(KERNELS)}")
    return KERNELS[name]
