"""What the three density estimators share: checks on their input, `score`, and grids."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from vicinal._data import Rows, is_out_of_core, rows_of
from vicinal._data.validation import as_rows, largest_magnitude
from vicinal._runtime.arrays import Array
from vicinal.classify import inputs
from vicinal.classify.estimator import Estimator
from vicinal.density.box import Box

_GRID_SIZES = {1: 512, 2: 128, 3: 32}
_MOST_GRID_VALUES = 1 << 28
# Away from the rows, a grid is as coarse as for a window that reaches this many times the distance to them.
_GRADE = 2.0

GridPoints = int | Sequence[int | ArrayLike] | Array | None


def finite_rows(estimator: Any, X: ArrayLike, *, fitting: bool) -> Any:
    """X as float64, which may be X itself, or out-of-core rows if the estimator takes them."""
    if not fitting:
        estimator._check_fitted()
    if getattr(estimator, "_takes_out_of_core", False) and is_out_of_core(X):
        rows = inputs.check_any_rows(estimator, X, fitting=fitting).map(_in_float64)
        peak = np.abs(rows_of(rows).extremes()).max()
    else:
        rows = _in_float64(as_rows(inputs.check_rows(estimator, X, fitting=fitting), "X", may_be_empty=not fitting))
        peak = largest_magnitude(rows, "X") if len(rows) else 0.0
    if fitting and peak > 1e300:
        raise ValueError(f"X has a value of magnitude {peak:g}; above 1e300 its spread could overflow")
    return rows


def _in_float64(rows: Array) -> Array:
    return rows.astype(np.float64, copy=False)


def _score_block(model: "Density", queries: Array, so_far: Array | None, n_jobs: int | None) -> Array:
    return model._log_density(queries)


class Density(DensityMixin, Estimator):
    _takes_out_of_core = False  # whether a Dask array or a large memory map is left where it is
    _is_out_of_core = False
    n_features_in_: int
    _box: Box

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the natural logarithm of the density at each row of X, with shape (n_queries,)."""
        queries = finite_rows(self, X, fitting=False)
        if isinstance(queries, Rows) and not self._is_out_of_core:
            return np.concatenate([logs for _, logs in queries.broadcast(self, 1, lambda _: _score_block, None)])
        return self._log_density(queries) if len(queries) else np.empty(0)

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Return the total log-likelihood of the rows of X."""
        return float(self.score_samples(X).sum())

    def grid(self, points: GridPoints = None, limits: ArrayLike | None = None) -> tuple[list[Array], Array]:
        """Evaluate the density itself, not its logarithm, on a grid. It is as accurate as `score_samples`.

        Parameters
        ----------
        points : int, or for each column an int or an array of coordinates, optional
            By default 512, 128 or 32 along each axis in one, two or three dimensions.
        limits : (low, high), or such a pair for each column, optional
            Points are evenly spaced between these. By default they cover the data and its windows, evenly unless
            that would step over the windows, as when there are outliers: then they gather where the rows are.

        Returns
        -------
        axes : list with the coordinates along each column
        densities : ndarray, where densities[i, j] is at (axes[0][i], axes[1][j])
        """
        check_is_fitted(self)
        dimension = self.n_features_in_
        wanted = _per_axis(points, dimension)
        if dimension * math.prod(each if isinstance(each, int) else len(each) for each in wanted) > _MOST_GRID_VALUES:
            raise ValueError(f"A grid holds at most {_MOST_GRID_VALUES:,} coordinates; ask for fewer points")
        box = Box.of(limits, dimension, "limits")
        axes = [self._axis(at, each, box) if isinstance(each, int) else each for at, each in enumerate(wanted)]
        nodes = np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1)
        return axes, np.exp(self._log_density(nodes.reshape(-1, dimension))).reshape(nodes.shape[:-1])

    def _log_density(self, queries: Array) -> Array:
        raise NotImplementedError

    def _outline(self, column: int) -> tuple[Array, Array | float]:
        """Values in the column near which the mass lies, and how far from each it reaches."""
        raise NotImplementedError

    def _training_rows(self, X: ArrayLike, sample_weight: ArrayLike | None) -> tuple[Array, Array | None]:
        """A copy of the rows that have weight, and their weights unless all are equal."""
        rows = finite_rows(self, X, fitting=True)
        weights = inputs.check_sample_weight(sample_weight, len(rows))
        self._is_out_of_core = isinstance(rows, Rows)
        if weights is None:
            return rows if self._is_out_of_core else rows.copy(), None
        if not (self._is_out_of_core and weights.all()):
            rows, weights = rows[weights > 0], weights[weights > 0]
        return rows, weights if weights.min() < weights.max() else None

    def _axis(self, column: int, count: int, limits: Box) -> Array:
        low, high = limits.low[column], limits.high[column]
        if math.isfinite(low) and math.isfinite(high):
            return np.linspace(low, high, count)
        is_free = math.isinf(low) and math.isinf(high)
        values, reaches = np.broadcast_arrays(*self._outline(column))
        low = low if math.isfinite(low) else max((values - reaches).min(), self._box.low[column])
        high = high if math.isfinite(high) else min((values + reaches).max(), self._box.high[column])
        if not is_free or high - low < count * reaches.min() / 4:
            return np.linspace(low, high, count)
        return _graded(values, reaches, low, high, count)


def _graded(values: Array, reaches: Array, low: float, high: float, count: int) -> Array:
    """Points whose spacing is in proportion to the narrowest window nearby, and grows with the distance from it."""
    nearby = values + reaches * np.array([[-1], [-0.5], [0], [0.5], [1]])
    knots, firsts = np.unique(np.append(nearby, [low, high]).clip(low, high), return_index=True)
    sizes = np.append(np.tile(reaches, 5), [np.inf, np.inf])[firsts]
    rising, falling = (
        np.minimum.accumulate(sizes - _GRADE * knots),
        np.minimum.accumulate((sizes + _GRADE * knots)[::-1]),
    )
    sizes = np.minimum(rising + _GRADE * knots, falling[::-1] - _GRADE * knots).clip(reaches.min())
    steps = np.append(0, np.cumsum(np.diff(knots) / np.maximum(np.minimum(sizes[:-1], sizes[1:]), np.diff(knots))))
    return np.interp(np.linspace(0, steps[-1], count), steps, knots)


def _per_axis(points: Any, dimension: int) -> list[int | Array]:
    if points is None:
        if dimension not in _GRID_SIZES:
            raise ValueError(f"There is no default grid in {dimension} dimensions; say how many points it is to have")
        points = _GRID_SIZES[dimension]
    if np.isscalar(points):
        points = [points] * dimension
    elif dimension == 1 and len(points) > 1:
        points = [points]
    if len(points) != dimension:
        raise ValueError(f"points must have an entry for each of the {dimension} columns, not {len(points)}")
    axes = [int(each) if isinstance(each, int | np.integer) else np.array(each, np.float64) for each in points]
    for axis in axes:
        if axis < 2 if isinstance(axis, int) else axis.ndim != 1 or not axis.size or not np.isfinite(axis).all():
            raise ValueError("Each axis of a grid takes an integer of at least 2, or a 1-D array of finite coordinates")
    return axes
