"""A factor on each row's window, for data that no one width suits.

A row in a long tail has no other within many widths, so a new row there would get a density of nearly 0. Its window
widens towards its neighbours, as Breiman, Meisel and Purcell's does. A value that many rows share is an atom, which
the bandwidth rules discount, and its window narrows. All other rows keep the bandwidth.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal.density.geometry import Geometry
from vicinal.density.kernels import GAUSSIAN, Kernel
from vicinal.density.sums import WindowSums
from vicinal.density.weighted_rows import WeightedRows
from vicinal.search import Index

_MOST_REFERENCE_ROWS, _MOST_NEIGHBORS = 4096, 32
# So many rows close together are a mode, however far they are from the rest.
_MODE = 8
_LEAST_ATOM = 0.01
# The mean log-density of a row that is left out must rise by this much for each column.
_LEAST_GAIN = 0.01


def local_factors(
    sample: WeightedRows, geometry: Geometry, kernel: Kernel, width: float, n_jobs: int | None
) -> Array | None:
    """Powers of √2, so that few widths occur. None if one width predicts about as well."""
    reference, deviation = sample.thinned(_MOST_REFERENCE_ROWS), width * geometry.deviation(kernel)
    if len(reference.rows) <= _MODE or not reference.denoised().ranges.any():
        return None
    k = min(max(math.isqrt(len(reference.rows)), _MODE), _MOST_NEIGHBORS)
    points = geometry.points(reference.rows.read())
    index = Index(points, "minkowski", p=geometry.p, n_jobs=n_jobs, expected_k=k + 1)
    rule = _Rule(index, k, geometry, np.empty(0), np.empty(0), 0.0)
    if sample.dimension == 1:
        column = reference.denoised().marginal(0)
        # With equal quartiles a few rows decide the spread, and the reference may lack them.
        spread = column.robust_deviation(1.34) if column.quartile_spread() else sample.deviations()[0]
        silverman = 0.9 * spread * sample.count**-0.2 / geometry.column_units()[0]
        rule = rule._replace(silverman=silverman)
        if silverman > deviation:
            rule = rule._replace(ends=sample.rows.extremes().ravel())
        elif silverman < 0.95 * deviation:
            rule = rule._replace(atoms=column.values[column.shares >= max(_LEAST_ATOM, _MODE / column.count)])
    if rule.silverman <= deviation:
        # The reference rows are judged with the width that so few would get.
        judged = deviation * (sample.count / reference.count) ** (1 / (sample.dimension + 4))
        factors = rule.factors(judged, reference.rows.read())
        if _gain(points, reference.weights, factors, geometry, judged, n_jobs) < _LEAST_GAIN * sample.dimension:
            return None
    return np.concatenate(list(sample.rows.each(functools.partial(rule.factors, deviation))))


class _Rule(NamedTuple):
    """`atoms` and `ends` are values of a single column, and `silverman` is its width by that rule."""

    reference: Index
    k: int
    geometry: Geometry
    atoms: Array
    ends: Array
    silverman: float

    def factors(self, deviation: float, rows: Array, span: slice | None = None) -> Array:
        lengths = self.geometry.lengths(self.reference.query(self.geometry.points(rows), self.k + 1)[0])
        with np.errstate(over="ignore"):
            radii = np.minimum(lengths[:, self.k], 2 * self.k / _MODE * lengths[:, _MODE - 1])
            factors = np.clip(radii / (2 * math.sqrt(rows.shape[1]) * deviation), 1, 1e100)
        noise = 1e-3 * self.silverman * self.geometry.column_units()[0]
        for atom in self.atoms:
            factors[np.abs(rows[:, 0] - atom) < noise] = self.silverman / deviation / 2**0.25
        # Fine structure among the rows is no sign that nothing lies beyond them.
        for end in self.ends:
            first = np.flatnonzero(rows[:, 0] == end)[:1]
            factors[first] = np.maximum(factors[first], 2 * self.silverman / deviation)
        return np.exp2(np.rint(2 * np.log2(factors)) / 2)


def _gain(
    points: Array, weights: Array | None, factors: Array, geometry: Geometry, deviation: float, n_jobs: int | None
) -> float:
    """What the factors add to the mean log-density of a row that is left out, counting the rows that have one."""
    changed = factors != 1
    if not changed.any():
        return 0.0
    queries, firsts, copies = np.unique(points[changed], axis=0, return_index=True, return_counts=True)
    shares = np.ones(len(points)) if weights is None else weights
    shares, logs = shares / shares.sum(), []
    for widths in (np.ones(len(points)), factors):
        log_heights = np.log(shares) - geometry.log_mass(GAUSSIAN, deviation * widths)
        sums = WindowSums(points, geometry, GAUSSIAN, np.exp(np.maximum(log_heights - log_heights.max(), -700)), widths)
        others = sums.log_sums(queries, deviation, rtol=1e-3, skip_own=True, n_jobs=n_jobs) + log_heights.max()
        with np.errstate(divide="ignore"):
            logs.append(np.logaddexp(others, np.log(copies - 1) + log_heights[changed][firsts]).clip(-1e300))
    return float((logs[1] - logs[0]) @ (copies * shares[changed][firsts]))
