"""From scikit-learn's metric names and parameters to a Metric."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vicinal._far import AnyRows, FarRows, each_piece, extremes
from vicinal._runtime.arrays import Array, largest_magnitude
from vicinal._runtime.blas import single_threaded
from vicinal.search.metrics import Cosine, Hamming, Haversine, Mahalanobis, Metric, SquaredEuclidean

_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev", "p": "minkowski"}
_POWERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": math.inf}
_PARAMETERS = {"minkowski": {"p", "w"}, "seuclidean": {"V"}, "mahalanobis": {"V", "VI"}}
NAMES = sorted([*_POWERS, *_PARAMETERS, "cosine", "hamming", "haversine", "sqeuclidean"])


class IndefiniteMatrixError(ValueError):
    """A matrix for the Mahalanobis metric gives some differences a negative square."""


def main_name(name: str) -> str:
    return _ALIASES.get(name, name)


def make_metric(name: str, p: float, parameters: Mapping[str, Any], rows: AnyRows) -> Metric:
    """Variances that are not given are those of `rows`. For far rows it is only a pattern for `Metric.for_rows`."""
    if not isinstance(name, str) or main_name(name) not in NAMES:
        raise ValueError(f"Unknown metric {name!r}; choose one of {', '.join(NAMES)}")
    name, width = main_name(name), rows.shape[1]
    given = {key: value for key, value in parameters.items() if value is not None}
    if unknown := given.keys() - _PARAMETERS.get(name, set()):
        raise ValueError(f"The {name} metric takes no parameter {', '.join(sorted(unknown))}")
    held = np.zeros((1, width)) if isinstance(rows, FarRows) else rows
    match name:
        case "minkowski":
            return _minkowski(given.get("p", p), given.get("w"), width)
        case "seuclidean":
            with np.errstate(all="ignore"):
                return Metric(name, width, factors=_in_range(1 / _deviations(given.get("V"), rows)))
        case "mahalanobis":
            largest_magnitude(held, "X")
            with np.errstate(all="ignore"):
                return Mahalanobis(held, _in_range(_whitening(given, rows)))
        case "cosine":
            return Cosine(held)
        case "haversine":
            return Haversine(held)
        case "hamming":
            return Hamming(width)
        case "sqeuclidean":
            return SquaredEuclidean(width)
    return Metric(name, width, _POWERS[name])


def depends_on_rows(name: str, parameters: Mapping[str, Any]) -> bool:
    """Whether the distance between two rows changes with the others."""
    return name in ("seuclidean", "mahalanobis") and all(value is None for value in parameters.values())


def _numbers(values: Any, name: str, shape: tuple[int, ...]) -> Array:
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


def _minkowski(p: Any, weights: Any, width: int) -> Metric:
    if not isinstance(p, numbers.Real) or not float(p) > 0:
        raise ValueError(f"p must be a number above 0, not {p!r}")
    power = float(p)
    if weights is None:
        return Metric(next((name for name, its in _POWERS.items() if its == power), "minkowski"), width, power)
    weights = _numbers(weights, "w", (width,))
    if (weights < 0).any():
        raise ValueError("w must not hold negative weights")
    with np.errstate(over="ignore"):
        factors = np.where(weights > 0, weights ** (1 / power), 0.0)
    if ((factors == np.inf) | (factors == 0) & (weights > 0)).any():
        raise ValueError(f"w ** (1 / p) is out of float64's range for p = {power:g}; bring the weights nearer to 1")
    return Metric("minkowski", width, power, factors)


def _standardised(rows: AnyRows, moment: Callable[[Array], Array]) -> tuple[Array, Any]:
    """Each column's range, and a sum over pieces of the rows, centred and in that unit so that no square overflows."""
    low, high = ends = extremes(rows)
    if (peak := np.abs(ends).max()) > Metric.longest:
        raise ValueError(f"X has a value of magnitude {peak:g}, too large for weighted differences")
    unit = np.where(high > low, high / 2 - low / 2, 1.0)
    mean = sum(each_piece(rows, lambda piece, _: ((piece - low) / unit).sum(axis=0))) / len(rows)
    return unit, sum(each_piece(rows, lambda piece, _: moment((piece - low) / unit - mean)))


def _products(piece: Array) -> Array:
    with single_threaded():
        return piece.T @ piece


def _deviations(variances: Any, rows: AnyRows) -> Array:
    if variances is None:
        unit, squares = _standardised(rows, lambda piece: (piece**2).sum(axis=0))
        # A constant column adds the same to a query's every distance, so its unit orders nothing.
        return np.where(squares > 0, unit * np.sqrt(squares / max(len(rows) - 1, 1)), 1.0)
    given = _numbers(variances, "V", rows.shape[1:])
    if (given <= 0).any():
        raise ValueError(f"V must hold variances above 0, but column {np.argmax(given <= 0)} has {given.min():g}")
    return np.sqrt(given)


def _whitening(given: Mapping[str, Any], rows: AnyRows) -> Array:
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
