"""Metrics that have parameters: checking those that are given, and taking the others from the rows."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vicinal._data import Rows
from vicinal._data.rows import ArrayRows
from vicinal._data.validation import refuse_masked
from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded
from vicinal.metrics.screened import Mahalanobis, Metric

_NAMED_POWERS = {2.0: "euclidean", 1.0: "manhattan", math.inf: "chebyshev"}


class IndefiniteMatrixError(ValueError):
    """A matrix for the Mahalanobis metric gives some differences a negative square."""


def minkowski(rows: Rows, p: Any, w: Any = None) -> Metric:
    if not isinstance(p, (int, float, numbers.Real)) or not float(p) > 0:
        raise ValueError(f"p must be a number above 0, not {p!r}")
    power, width = float(p), rows.shape[1]
    if w is None:
        return Metric(_NAMED_POWERS.get(power, "minkowski"), width, power)
    weights = _numbers(w, "w", (width,))
    if (weights < 0).any():
        raise ValueError("w must not hold negative weights")
    with np.errstate(over="ignore"):
        factors = np.where(weights > 0, weights ** (1 / power), 0.0)
    if ((factors == np.inf) | (factors == 0) & (weights > 0)).any():
        raise ValueError(f"w ** (1 / p) is out of float64's range for p = {power:g}; bring the weights nearer to 1")
    return Metric("minkowski", width, power, factors)


def seuclidean(rows: Rows, V: Any = None) -> Metric:
    with np.errstate(all="ignore"):
        return Metric("seuclidean", rows.shape[1], factors=_in_range(1 / _deviations(V, rows)))


def mahalanobis(rows: Rows, **given: Any) -> Metric:
    if rows.in_memory:
        rows.extremes()  # refuses NaN
    with np.errstate(all="ignore"):
        return Mahalanobis(at_hand(rows), _in_range(_whitening(given, rows)))


def at_hand(rows: Rows) -> Array:
    """The rows that screens are suited to. Rows out of core leave that to each shard's `Metric.for_rows`."""
    return rows.array if isinstance(rows, ArrayRows) else np.zeros((1, rows.shape[1]))


def _numbers(values: Any, name: str, shape: tuple[int, ...]) -> Array:
    refuse_masked(values, name)
    array = np.array(values, np.float64)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape} for {shape[0]} columns, not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return array


def _in_range(factors: Array) -> Array:
    if not np.isfinite(factors).all():
        raise ValueError("A column of X varies too little for float64 to hold the inverse of its spread; rescale it")
    return factors


def _standardised(rows: Rows, moment: Callable[[Array], Array]) -> tuple[Array, Any]:
    """Each column's range, and a sum over pieces of the rows, centred and in that unit so that no square overflows."""
    low, high = ends = rows.extremes()
    if (peak := np.abs(ends).max()) > Metric.longest:
        raise ValueError(f"X has a value of magnitude {peak:g}, too large for weighted differences")
    unit = np.where(high > low, high / 2 - low / 2, 1.0)
    mean = sum(rows.each(lambda piece, _: ((piece - low) / unit).sum(axis=0))) / len(rows)
    return unit, sum(rows.each(lambda piece, _: moment((piece - low) / unit - mean)))


def _products(piece: Array) -> Array:
    with single_threaded():
        return piece.T @ piece


def _deviations(variances: Any, rows: Rows) -> Array:
    if variances is None:
        unit, squares = _standardised(rows, lambda piece: (piece**2).sum(axis=0))
        # A constant column adds the same to a query's every distance, so its unit orders nothing.
        return np.where(squares > 0, unit * np.sqrt(squares / max(len(rows) - 1, 1)), 1.0)
    given = _numbers(variances, "V", rows.shape[1:])
    if (given <= 0).any():
        raise ValueError(f"V must hold variances above 0, but column {np.argmax(given <= 0)} has {given.min():g}")
    return np.sqrt(given)


def _whitening(given: Mapping[str, Any], rows: Rows) -> Array:
    """A matrix W with W Wᵀ = VI, the inverse covariance."""
    width = rows.shape[1]
    name, unit = "VI" if "VI" in given else "V", np.ones(width)
    if name in given:
        matrix = _numbers(given[name], name, (width, width))
    else:
        name, (unit, products) = "The covariance of X", _standardised(rows, _products)
        matrix = np.divide(products, max(len(rows) - 1, 1))
    # With a unit diagonal, columns of very different scale cost no digits.
    diagonal = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1.0))
    matrix = matrix / diagonal / diagonal[:, None]
    with single_threaded():
        values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    if values[0] < -1e-6 * width:
        raise IndefiniteMatrixError(f"{name} must be positive semi-definite, but it has a negative eigenvalue")
    if name == "VI":
        return np.array(diagonal[:, None] * vectors * np.sqrt(np.maximum(values, 0)), order="C")
    if values[0] <= 1e-14 * width:
        raise ValueError(f"{name} is singular: a column is constant or follows from others. Drop it, or pass VI")
    return np.array(vectors / np.sqrt(values) / (diagonal * unit)[:, None], order="C")
