"""Choosing a window by how well it predicts rows that were left out.

A row is left out together with its copies, and no column's width falls below its rounding step. Otherwise repeated or
rounded values would make an ever narrower window look ever better.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vicinal._data.duplicates import distinct
from vicinal._data.sampling import sample_of
from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import run
from vicinal.density.geometry import Geometry
from vicinal.density.kernels import GAUSSIAN
from vicinal.density.marginal import SPIKE
from vicinal.density.sums import WindowSums
from vicinal.density.weighted_rows import WeightedRows

_STRIDE = math.log(1.4)
_MOST_STRIDES = 60


class Window(NamedTuple):
    """A width, in the geometry of some sums. All multiples of a window share those, and so one tree."""

    sums: WindowSums
    width: float


class CrossValidation:
    """Losses of Gaussian windows, from up to `probes` of the distinct rows, each judged by all the others."""

    def __init__(self, sample: WeightedRows, geometry: Geometry, steps: Array, probes: int, n_jobs: int | None) -> None:
        firsts, groups = distinct(rows := sample.rows.read())
        copies = np.bincount(groups)
        totals = np.bincount(groups, sample.weights) * np.minimum(SPIKE * np.quantile(copies, 0.9) / copies, 1)
        self.rows, self.shares = rows.take(firsts, axis=0), totals / totals.sum()
        self.geometry, self.n_jobs, self.count = geometry, n_jobs, sample.count
        self.log_cell = float(np.log(steps).sum()) if steps.all() else -math.inf
        self.probes = sample_of(np.arange(len(firsts)), probes)
        self.votes = self.shares[self.probes] / self.shares[self.probes].sum()

    def window(self, shape: Array) -> Window:
        geometry, width = self.geometry.in_units_of(shape)
        return Window(WindowSums(geometry.points(self.rows), geometry, GAUSSIAN, self.shares), width)

    def negative_likelihood(self, window: Window, trimmed: float = 0.0) -> float:
        """A few far rows decide the mean unless the share `trimmed` of the worst ones is dropped."""
        logs = self._left_out(*self._others(*window))
        kept = np.argsort(logs)[int(trimmed * len(logs)) :]
        return -float(np.average(logs[kept], weights=self.votes[kept]))

    def squared_error(self, window: Window) -> float:
        """Minus the logarithm of ∫ density² - ∫ (estimate - density)², which no unit makes overflow."""
        (log_sums, log_peak), narrow = self._others(window.sums, math.sqrt(2) * window.width), self._others(*window)
        squares = self.shares[self.probes] + np.exp(log_sums)
        gain = float((self.votes * (2 * np.exp(self._left_out(*narrow) - log_peak) - squares)).sum())
        return -math.log(gain) - log_peak if gain > 0 else math.inf

    def _left_out(self, log_sums: Array, log_peak: float) -> Array:
        """Log-densities. Leaving out a row's copies empties its rounding cell, a hole that the rest must fill."""
        hole = math.exp(min(self.log_cell + log_peak, -0.3))
        return log_sums + log_peak - math.log1p(-hole) - math.log1p(-1 / max(self.count, 2))

    def _others(self, sums: WindowSums, width: float) -> tuple[Array, float]:
        """The logarithms of the others' heights at each probe, and of the window's own peak."""
        log_sums = sums.log_sums(sums.points[self.probes], width, rtol=1e-4, skip_own=True, n_jobs=self.n_jobs)
        return log_sums, -float(sums.geometry.log_mass(GAUSSIAN, width))


def widened(shape: Array, least: Array) -> Array:
    """A window with at least these widths along the columns. A matrix R stands for the covariance RᵀR."""
    if shape.ndim < 2:
        return np.asarray(np.maximum(shape, least))
    widths = np.hypot.reduce(shape, axis=0)
    missing = np.diag(widths * np.sqrt(np.maximum((least / widths) ** 2 - 1, 0)))
    with single_threaded():
        return np.asarray(np.linalg.qr(np.vstack([shape, missing]), mode="r"))


def best_scale(
    validation: CrossValidation, loss: Callable[[Window], float], shape: Array, least: Array, n_jobs: int | None
) -> tuple[float, float]:
    """The loss at the nearest minimum downhill from the shape as it is, and the factor on the shape there."""
    losses, (sums, width) = dict[int, float](), validation.window(shape)
    widths = np.hypot.reduce(shape, axis=0) if shape.ndim == 2 else shape

    def at(stride: int) -> float:
        if stride not in losses:
            factor = math.exp(stride * _STRIDE)
            is_multiple = (widths * factor >= least).all()
            window = Window(sums, width * factor) if is_multiple else validation.window(widened(shape * factor, least))
            losses[stride] = loss(window)
        return losses[stride]

    run(at, (0, -1), n_jobs)
    best, direction = 0, -1 if at(-1) < at(0) - 1e-9 else 1
    while abs(best) < _MOST_STRIDES and (at(best + direction) < at(best) - 1e-9 or at(best) == math.inf):
        best += direction
    before, here, after = at(best - 1), at(best), at(best + 1)
    if not 1e-8 < (bend := before - 2 * here + after) < math.inf:
        return here, math.exp(best * _STRIDE)
    offset = min(max((before - after) / (2 * bend), -0.5), 0.5)
    return here - bend * offset**2 / 2, math.exp((best + offset) * _STRIDE)
