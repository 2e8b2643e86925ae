"""The weighted mean of a window on each row. For rows that are not in memory, the mean of their shards' mixtures."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._data import AnyRows, Rows
from vicinal._data.rows import allocated
from vicinal._runtime.arrays import Array, spans
from vicinal.density.box import Box
from vicinal.density.geometry import Geometry
from vicinal.density.kernels import Kernel
from vicinal.density.sums import ROUND, WindowSums


class ParzenWindow(NamedTuple):
    geometry: Geometry
    kernel: Kernel
    width: float
    box: Box


def mixture_of(window: ParzenWindow, rows: AnyRows, weights: Array | None, factors: Array | None) -> Any:
    if isinstance(rows, Rows):
        return ShardedMixture(window, rows, weights, factors)
    return Mixture(window, weights, factors, rows)


class Mixture:
    def __init__(
        self, window: ParzenWindow, weights: Array | None, factors: Array | None, rows: Array, lasting: bool = True
    ) -> None:
        """Fold each window's normalising constant into its row's weight, and keep what they have in common."""
        geometry, kernel, width, box = self._window = window
        total = len(rows) if weights is None else weights.sum()
        log_masses = geometry.log_mass(kernel, width if factors is None else width * factors)
        least = float(log_masses if factors is None else log_masses.min())
        if factors is not None:
            weights = np.exp(np.maximum(least - log_masses, -600)) * (1.0 if weights is None else weights)
        self._log_scale, self._images = -least - math.log(total), 1
        self._sums = WindowSums(geometry.points(rows), geometry, kernel, weights, factors)
        if len(box.limited_columns):
            reach = kernel.extent(1e-10) * width * (1.0 if factors is None else factors.max())
            self._images = box.count_images(reach * geometry.column_units())

    def __sizeof__(self) -> int:
        return allocated(self)  # Dask budgets its workers' memory by this

    def log_density(self, queries: Array, rtol: float, atol: float, n_jobs: int | None) -> Array:
        geometry, _, width, box = self._window

        def log_sums(rows: Array, log_atol: Array | float) -> Array:
            return self._sums.log_sums(geometry.points(rows), width, rtol=0.99 * rtol, log_atol=log_atol, n_jobs=n_jobs)

        log_atol, found = math.log(atol) - self._log_scale if atol else -math.inf, np.empty(len(queries))
        for span in spans(len(queries), 1 + 3 * ROUND // max(queries.shape[1], 3)):
            if self._images > 1:
                found[span] = box.sum_over_images(log_sums, queries[span], self._images, log_atol)
            else:
                found[span] = log_sums(queries[span], log_atol)
        found += self._log_scale
        return found


class ShardedMixture:
    """If each shard's density is within the tolerances, so is their mean."""

    def __init__(self, window: ParzenWindow, rows: Rows, weights: Array | None, factors: Array | None) -> None:
        self._shards = rows.shards(functools.partial(_builder, window, weights, factors))
        totals = [span.stop - span.start if weights is None else weights[span].sum() for span in self._shards.spans]
        self._log_shares = np.log(totals) - math.log(sum(totals))
        self._shards.each(type, 1)  # what fails should fail in the fit

    def log_density(self, queries: AnyRows, rtol: float, atol: float, n_jobs: int | None) -> Array:
        def task(shard: int, block: slice) -> Any:
            return functools.partial(_weighted_log_density, rtol, atol, self._log_shares[shard])

        return np.concatenate([logs for _, logs in self._shards.ask(queries, 1, task, np.logaddexp.reduce, n_jobs)])


def _builder(window: ParzenWindow, weights: Array | None, factors: Array | None, span: slice) -> Any:
    weights, factors = (None if each is None else each[span] for each in (weights, factors))
    return functools.partial(Mixture, window, weights, factors)


def _weighted_log_density(
    rtol: float, atol: float, log_share: float, shard: Mixture, queries: Array, so_far: Any, n_jobs: int | None
) -> Array:
    return shard.log_density(queries, rtol, atol, n_jobs) + log_share
