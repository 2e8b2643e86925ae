"""Stacking: a geometric mean of the base learners' probabilities, weighted to make the labels most likely."""

import numpy as np
from scipy.optimize import minimize

from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import checkpoint, run
from vicinal.bounds.cross_fitting import OutOfFold

# Added to each probability, so that no learner has a veto.
_FLOOR = 0.003
# The rows × classes that are fitted.
_MOST_CELLS = 150_000


def cross_fit(base: OutOfFold, n_jobs: int | None) -> tuple[Array, Array]:
    """Each row's stacked posteriors, under weights fitted without its fold; and each base learner's mean weight."""
    stacked = np.empty((len(base.labels), len(base.frequencies)))
    weights: dict[int, Array] = {}

    def fit(fold: int) -> None:
        is_held = base.folds == fold
        weights[fold] = _fit(base, np.flatnonzero(~is_held))
        stacked[is_held] = _posteriors(weights[fold], _log_probabilities(base, is_held))

    with single_threaded():
        run(fit, np.unique(base.folds), n_jobs)
    return stacked, np.mean([weights[fold][:-1] for fold in sorted(weights)], axis=0)


def _log_probabilities(base: OutOfFold, rows: Array) -> Array:
    """The logarithms of each learner's probabilities for some rows, followed by those of the class frequencies."""
    shape = len(base.probabilities) + 1, len(base.labels[rows]), len(base.frequencies)
    logs = np.empty(shape, np.float32)
    for layer, posteriors in zip(logs, base.probabilities.values(), strict=False):
        np.log(np.add(posteriors[rows], _FLOOR, out=layer), out=layer)
    logs[-1] = np.log(base.frequencies + _FLOOR)
    return logs


def _posteriors(weights: Array, logs: Array) -> Array:
    # With a line for each class, NumPy's inner loops are long.
    terms = np.array(np.tensordot(weights.astype(np.float32), logs, 1).T, np.float64, order="C")
    terms -= terms.max(axis=0)
    np.exp(terms, out=terms)
    terms /= terms.sum(axis=0)
    return terms.T


def _fit(base: OutOfFold, rows: Array) -> Array:
    n_weights, rows = len(base.probabilities) + 1, rows[: max(_MOST_CELLS // len(base.frequencies), 500)]
    logs, given = _log_probabilities(base, rows), (np.arange(len(rows)), base.labels[rows])

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        """The squares of the weights are a penalty, which shares the weight among learners that agree."""
        checkpoint()
        posteriors = _posteriors(weights, logs)
        own = posteriors[given]
        posteriors[given] -= 1
        posteriors *= (own / (own + 1e-12))[:, None]
        slopes = np.tensordot(logs, posteriors.astype(np.float32, order="C"), 2) + 2 * weights
        return (weights @ weights - np.log(own + 1e-12).sum()) / len(rows), slopes / len(rows)

    start, limits = np.full(n_weights, 1 / n_weights), [*[(0, None)] * (n_weights - 1), (None, None)]
    return minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=limits, options={"maxiter": 60}).x
