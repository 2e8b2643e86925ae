"""Stacking: a weighted geometric mean of the base learners' probabilities, weighted to make the labels most likely.

It may allow for wrong labels. With a share ε of them changed at random, a row is seen with label j with probability
(1 − ε)·p(j) + ε·(1 − p(j)) / (c − 1).
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import checkpoint, run
from vicinal.bounds.learners import OutOfFold

# Added to each probability, so that no learner has a veto. Where labels may be wrong, ε should explain surprises.
_FLOOR, _FLOOR_WITH_NOISE = 0.003, 1e-5
# The rows × classes that are fitted.
_MOST_CELLS = 150_000
_MOST_NOISE = 0.45
_STIFFNESS = 0.1
# The mean of an exponential prior on ε, which decides where the columns say nothing of the labels.
_USUAL_NOISE = 0.1


def cross_fit(base: OutOfFold, n_jobs: int | None) -> tuple[Array, Array]:
    """Each row's stacked posteriors, under weights fitted without its fold; and each base learner's mean weight."""
    stacked = np.empty((len(base.labels), len(base.frequencies)))
    weights: dict[int, Array] = {}

    def fit(fold: int) -> None:
        is_held = base.folds == fold
        weights[fold], _ = _fit(base, np.flatnonzero(~is_held), _FLOOR, 0.0)
        stacked[is_held] = _posteriors(weights[fold], _log_probabilities(base, is_held, _FLOOR))

    with single_threaded():
        run(fit, np.unique(base.folds), n_jobs)
    return stacked, np.mean([weights[fold][:-1] for fold in sorted(weights)], axis=0)


def fit_with_noise(base: OutOfFold, rows: Array) -> tuple[Array, float]:
    """Each row's posteriors for its true class, and ε, as fitted to the rows with these numbers."""
    pieces = spans(len(base.labels), _MOST_CELLS // len(base.frequencies))
    with single_threaded():
        weights, noise = _fit(base, rows, _FLOOR_WITH_NOISE, _MOST_NOISE)
        return np.vstack(
            [_posteriors(weights, _log_probabilities(base, at, _FLOOR_WITH_NOISE)) for at in pieces]
        ), noise


def _log_probabilities(base: OutOfFold, rows: Array | slice, floor: float) -> Array:
    """The logarithms of each learner's probabilities for some rows, followed by those of the class frequencies."""
    shape = len(base.probabilities) + 1, len(base.labels[rows]), len(base.frequencies)
    logs = np.empty(shape, np.float32)
    for layer, posteriors in zip(logs, base.probabilities.values(), strict=False):
        np.log(np.add(posteriors[rows], floor, out=layer), out=layer)
    logs[-1] = np.log(base.frequencies + floor)
    return logs


def _posteriors(weights: Array, logs: Array) -> Array:
    # With a line for each class, NumPy's inner loops are long.
    terms = np.array(np.tensordot(weights.astype(np.float32), logs, 1).T, np.float64, order="C")
    terms -= terms.max(axis=0)
    np.exp(terms, out=terms)
    terms /= terms.sum(axis=0)
    return terms.T


def _fit(base: OutOfFold, rows: Array, floor: float, most_noise: float) -> tuple[Array, float]:
    n_weights, n_classes = len(base.probabilities) + 1, len(base.frequencies)
    rows = rows[: max(_MOST_CELLS // n_classes, 500)]
    logs, given = _log_probabilities(base, rows, floor), (np.arange(len(rows)), base.labels[rows])
    penalise = _penalty(logs, base.labels[rows], most_noise > 0)

    def loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        checkpoint()
        weights, noise = parameters[:-1], most_noise * np.exp(parameters[-1])
        posteriors = _posteriors(weights, logs)
        own, kept = posteriors[given], 1 - noise * n_classes / (n_classes - 1)
        seen = kept * own + noise / (n_classes - 1) + 1e-12
        posteriors[given] -= 1
        posteriors *= (kept * own / seen)[:, None]
        by_weight = np.tensordot(logs, posteriors.astype(np.float32, order="C"), 2)
        by_noise = noise * ((n_classes * own - 1) / seen).sum() / (n_classes - 1)
        penalty, slopes = penalise(weights)
        penalty, by_noise = penalty + noise / _USUAL_NOISE, by_noise + noise / _USUAL_NOISE
        return (penalty - np.log(seen).sum()) / len(rows), np.append(by_weight + slopes, by_noise) / len(rows)

    # ε is searched by its logarithm: near 0 the loss is so steep in ε itself that the search stalls.
    start = np.append(np.full(n_weights, 1 / n_weights), -2)
    limits = [*[(0, None)] * (n_weights - 1), (None, None), (-14, 0)]
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=limits, options={"maxiter": 60}).x
    return best[:-1], most_noise * float(np.exp(best[-1]))


def _penalty(logs: Array, labels: Array, with_noise: bool) -> Callable[[Array], tuple[float, Array]]:
    """A function of the weights, with its gradient. Their squares share the weight among learners that agree.

    With ε to explain every surprise, the likelihood needs help twice more. It hardly minds a poor learner, so each
    pays for its mistakes. And weights that add up to under 1 blur the stack, which passes wrong labels off as doubt.
    """
    mistakes = (logs[:-1].argmax(axis=2) != labels).sum(axis=1)
    prices, stiffness = 1 + with_noise * np.append(mistakes - mistakes.min(), 0), with_noise * _STIFFNESS * len(labels)

    def penalty(weights: Array) -> tuple[float, Array]:
        blur, slopes = max(0.0, 1 - weights[:-1].sum()), 2 * prices * weights
        slopes[:-1] -= 2 * stiffness * blur
        return prices @ weights**2 + stiffness * blur**2, slopes

    return penalty
