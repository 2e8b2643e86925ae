"""Choosing a window by how well it predicts rows that were left out.

A row is left out together with its copies, and no column's width falls below its rounding step. Otherwise repeated or
rounded values would make an ever narrower window look ever better.
"""

import functools
import math
from collections.abc import Callable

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


class CrossValidation:
    """Losses of Gaussian windows, from up to `probes` of the distinct rows, each judged by all the others."""

    def __init__(self, sample: WeightedRows, geometry: Geometry, steps: Array, probes: int, n_jobs: int | None) -> None:
        firsts, groups = distinct(rows := sample.rows.read())
        copies = np.bincount(groups)
        totals = np.bincount(groups, sample.weights) * np.minimum(SPIKE * np.quantile(copies, 0.9) / copies, 1)
        self.rows, self.shares = rows[firsts], totals / totals.sum()
        self.geometry, self.n_jobs, self.count = geometry, n_jobs, sample.count
        self.log_cell = float(np.log(steps).sum()) if steps.all() else -math.inf
        self.probes = sample_of(np.arange(len(firsts)), probes)
        self.votes = self.shares[self.probes] / self.shares[self.probes].sum()

    def negative_likelihood(self, window: Array, trimmed: float = 0.0) -> float:
        """A few far rows decide the mean unless the share `trimmed` of the worst ones is dropped."""
        logs = self._left_out(*self._others(window, [1.0])[0])
        kept = np.argsort(logs)[int(trimmed * len(logs)) :]
        return -float(np.average(logs[kept], weights=self.votes[kept]))

    def squared_error(self, window: Array) -> float:
        """Minus the logarithm of ∫ density² - ∫ (estimate - density)², which no unit makes overflow."""
        (log_sums, log_peak), narrow = self._others(window, [math.sqrt(2), 1.0])
        squares = self.shares[self.probes] + np.exp(log_sums)
        gain = float((self.votes * (2 * np.exp(self._left_out(*narrow) - log_peak) - squares)).sum())
        return -math.log(gain) - log_peak if gain > 0 else math.inf

    def _left_out(self, log_sums: Array, log_peak: float) -> Array:
        """Log-densities. Leaving out a row's copies empties its rounding cell, a hole that the rest must fill."""
        hole = math.exp(min(self.log_cell + log_peak, -0.3))
        return log_sums + log_peak - math.log1p(-hole) - math.log1p(-1 / max(self.count, 2))

    def _others(self, window: Array, factors: list[float]) -> list[tuple[Array, float]]:
        """For a window's multiples, the logarithms of the others' heights at each probe and of its own peak."""
        geometry, width = self.geometry.in_units_of(window)
        points = geometry.points(self.rows)
        sums = WindowSums(points, geometry, GAUSSIAN, self.shares)
        at_probes = functools.partial(sums.log_sums, points[self.probes], rtol=1e-4, skip_own=True, n_jobs=self.n_jobs)
        return [(at_probes(width * each), -float(geometry.log_mass(GAUSSIAN, width * each))) for each in factors]


def widened(shape: Array, least: Array) -> Array:
    """A window with at least these widths along the columns. A matrix R stands for the covariance RᵀR."""
    if shape.ndim < 2:
        return np.asarray(np.maximum(shape, least))
    widths = np.hypot.reduce(shape, axis=0)
    missing = np.diag(widths * np.sqrt(np.maximum((least / widths) ** 2 - 1, 0)))
    with single_threaded():
        return np.asarray(np.linalg.qr(np.vstack([shape, missing]), mode="r"))


def best_scale(loss: Callable[[Array], float], shape: Array, least: Array, n_jobs: int | None) -> tuple[float, float]:
    """The loss at the nearest minimum downhill from the shape as it is, and the factor on the shape there."""
    losses: dict[int, float] = {}

    def at(stride: int) -> float:
        if stride not in losses:
            losses[stride] = loss(widened(shape * math.exp(stride * _STRIDE), least))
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
