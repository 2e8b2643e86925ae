"""The error of the k-nearest-neighbour rule as the number of rows grows without limit, against the Bayes error P*.

Each function takes a number or an array. None of them holds for a finite sample: see `vicinal.bayes_error` for that.

>>> print(f"{cover_hart_bound(0.1):.4f} {knn_bound(0.1, k=3):.4f} {knn_bound_inverse(0.1316, k=3):.4f}")
0.1800 0.1316 0.1000
"""

import functools
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import betainc, betaln

from vicinal._runtime.arrays import Array

__all__ = ["cover_hart_bound", "cover_hart_inverse", "knn_bound", "knn_bound_inverse", "knn_local_error"]


def cover_hart_bound(bayes_error: ArrayLike, n_classes: int = 2) -> Any:
    """The most that the nearest-neighbour rule can err with c classes: P*·(2 − P*·c/(c−1)), for P* ≤ (c−1)/c."""
    chance = _chance_error(n_classes)
    least = _probabilities(bayes_error, "bayes_error", chance)
    return least * (2 - least / chance)


def cover_hart_inverse(nn_error: ArrayLike, n_classes: int = 2) -> Any:
    """The least Bayes error that the nearest-neighbour error P allows: (c−1)/c · (1 − √(1 − P·c/(c−1))).

    A measured error above (c−1)/c, which is that of guessing, gives (c−1)/c.
    """
    chance = _chance_error(n_classes)
    error = np.minimum(_probabilities(nn_error, "nn_error", 1), chance)
    return error / (1 + np.sqrt(1 - error / chance))  # The same, without cancellation.


def knn_local_error(posterior: ArrayLike, k: int) -> Any:
    """f_k: the error of k neighbours at a point where either of two classes has this posterior.

    With p the smaller posterior, it is p + (1 − 2p)·Pr[Binomial(k, p) > k/2]. An even k behaves as k − 1.
    """
    p, majority = _probabilities(posterior, "posterior", 1), _majority(k)
    p = np.minimum(p, 1 - p)
    return p + (1 - 2 * p) * betainc(majority, majority, p)


def knn_bound(bayes_error: ArrayLike, k: int) -> Any:
    """C_k: the most that k neighbours can err with two classes. It is the smallest concave function above f_k."""
    least, touch = _probabilities(bayes_error, "bayes_error", 0.5), _tangent_point(_majority(k))
    if touch == 0:
        return knn_local_error(least, k)
    return knn_local_error(np.maximum(least, touch), k) * np.minimum(least / touch, 1)


def knn_bound_inverse(knn_error: ArrayLike, k: int) -> Any:
    """The least Bayes error that the error of k neighbours allows with two classes. An error above ½ gives ½."""
    majority, error = _majority(k), np.minimum(_probabilities(knn_error, "knn_error", 1), 0.5)
    if majority == 1:
        return cover_hart_inverse(error)
    touch = _tangent_point(majority)
    least = np.array(error * (touch / knn_local_error(touch, k)))  # On the tangent.
    is_beyond = least > touch
    least[is_beyond] = _invert_local_error(error[is_beyond], touch, majority)
    return least[()]


def _invert_local_error(error: Array, touch: float, majority: int) -> Array:
    """Newton's method on ½ − f_k(½ − u) = 2u·(½ − Pr[majority]), whose square root is nearly straight in u."""
    wanted, most = np.sqrt(0.5 - error), 0.5 - touch
    u = wanted * (most / np.sqrt(0.5 - knn_local_error(touch, 2 * majority - 1)))
    for _ in range(5):
        margin = betainc(0.5, majority, 4 * u * u) / 2  # ½ − Pr[majority], without cancellation.
        density = 2 * np.exp((majority - 1) * np.log1p(-4 * u * u) - betaln(0.5, majority))
        root = np.sqrt(2 * u * margin)
        u -= (root - wanted) * root / np.maximum(margin + u * density, 1e-300)
    return 0.5 - u


@functools.cache
def _tangent_point(majority: int) -> float:
    """f_k is convex and then concave, so C_k is its tangent through the origin and then f_k itself."""
    if majority == 1:
        return 0.0
    # The point nears ½ as 1/√k, and further out f_k(p)/p is too flat to search.
    k = 2 * majority - 1
    bounds = (max(0.01, 0.5 - 1 / k**0.5), 0.5)
    return float(minimize_scalar(lambda p: -knn_local_error(p, k) / p, bounds=bounds, options={"xatol": 1e-12}).x)


def _majority(k: Any) -> int:
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k must be an integer of at least 1, not {k!r}.")
    return (int(k) + 1) // 2


def _chance_error(n_classes: Any) -> float:
    if not isinstance(n_classes, Integral) or n_classes < 2:
        raise ValueError(f"n_classes must be an integer of at least 2, not {n_classes!r}.")
    return (int(n_classes) - 1) / int(n_classes)


def _probabilities(values: ArrayLike, name: str, most: float) -> Array:
    array = np.asarray(values, np.float64)
    if (is_outside := ~((array >= 0) & (array <= most + 1e-12))).any():
        raise ValueError(f"{name} must lie between 0 and {most:.4g}, not {array[is_outside][0]}.")
    return np.minimum(array, most)
