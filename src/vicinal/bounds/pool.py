"""One posterior from all routes: a weighted geometric mean, with the weights that make the labels most likely.

It may allow for wrong labels. With a share ε of them changed at random, a row is seen with label j with probability
(1 − ε)·p(j) + ε·(1 − p(j)) / (c − 1).
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from vicinal._kernels.learning.every_k import N_FOLDS
from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import checkpoint, run
from vicinal.bounds.routes import Opinions

# Added to each posterior, so that no route has a veto. Where labels may be wrong, ε should explain surprises instead.
_FLOOR, _FLOOR_WITH_NOISE = 0.003, 1e-5
# The rows × classes that are fitted.
_MOST_CELLS = 150_000
_MOST_NOISE = 0.45
_STIFFNESS = 0.1
# The mean of an exponential prior on ε, which decides where the columns say nothing of the labels.
_USUAL_NOISE = 0.1


def cross_fit(opinions: Opinions, n_jobs: int | None) -> Array:
    """Each row's pooled posteriors, under weights that were fitted without its fold."""
    pooled = np.empty((len(opinions.labels), len(opinions.frequencies)))

    def fit(fold: int) -> None:
        is_held = opinions.folds == fold
        weights, _ = _fit(opinions, np.flatnonzero(~is_held), _FLOOR, 0.0)
        pooled[is_held] = _posteriors(weights, _evidence(opinions, is_held, _FLOOR))

    with single_threaded():
        run(fit, range(N_FOLDS), n_jobs)
    return pooled


def fit_with_noise(opinions: Opinions, rows: Array) -> tuple[Array, float]:
    """Each row's posteriors for its true class, and ε, as fitted to the rows with these numbers."""
    pieces = spans(len(opinions.labels), _MOST_CELLS // len(opinions.frequencies))
    with single_threaded():
        weights, noise = _fit(opinions, rows, _FLOOR_WITH_NOISE, _MOST_NOISE)
        return np.vstack([_posteriors(weights, _evidence(opinions, at, _FLOOR_WITH_NOISE)) for at in pieces]), noise


def _evidence(opinions: Opinions, rows: Array | slice, floor: float) -> Array:
    """The logarithms of each route's posteriors for some rows, followed by those of the class frequencies."""
    shape = len(opinions.posteriors) + 1, len(opinions.labels[rows]), len(opinions.frequencies)
    evidence = np.empty(shape, np.float32)
    for layer, posteriors in zip(evidence, opinions.posteriors.values(), strict=False):
        np.log(np.add(posteriors[rows], floor, out=layer), out=layer)
    evidence[-1] = np.log(opinions.frequencies + floor)
    return evidence


def _posteriors(weights: Array, evidence: Array) -> Array:
    # With a line for each class, NumPy's inner loops are long.
    terms = np.array(np.tensordot(weights.astype(np.float32), evidence, 1).T, np.float64, order="C")
    terms -= terms.max(axis=0)
    np.exp(terms, out=terms)
    terms /= terms.sum(axis=0)
    return terms.T


def _fit(opinions: Opinions, rows: Array, floor: float, most_noise: float) -> tuple[Array, float]:
    n_weights, n_classes = len(opinions.posteriors) + 1, len(opinions.frequencies)
    rows = rows[: max(_MOST_CELLS // n_classes, 500)]
    evidence, given = _evidence(opinions, rows, floor), (np.arange(len(rows)), opinions.labels[rows])
    penalise = _penalty(evidence, opinions.labels[rows], most_noise > 0)

    def loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        checkpoint()
        weights, noise = parameters[:-1], most_noise * np.exp(parameters[-1])
        posteriors = _posteriors(weights, evidence)
        own, kept = posteriors[given], 1 - noise * n_classes / (n_classes - 1)
        seen = kept * own + noise / (n_classes - 1) + 1e-12
        posteriors[given] -= 1
        posteriors *= (kept * own / seen)[:, None]
        by_weight = np.tensordot(evidence, posteriors.astype(np.float32, order="C"), 2)
        by_noise = noise * ((n_classes * own - 1) / seen).sum() / (n_classes - 1)
        penalty, slopes = penalise(weights)
        penalty, by_noise = penalty + noise / _USUAL_NOISE, by_noise + noise / _USUAL_NOISE
        return (penalty - np.log(seen).sum()) / len(rows), np.append(by_weight + slopes, by_noise) / len(rows)

    # ε is searched by its logarithm: near 0 the loss is so steep in ε itself that the search stalls.
    start = np.append(np.full(n_weights, 1 / n_weights), -2)
    limits = [*[(0, None)] * (n_weights - 1), (None, None), (-14, 0)]
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=limits, options={"maxiter": 60}).x
    return best[:-1], most_noise * float(np.exp(best[-1]))


def _penalty(evidence: Array, labels: Array, with_noise: bool) -> Callable[[Array], tuple[float, Array]]:
    """A function of the weights, with its gradient. Their squares share the weight among routes that agree.

    With ε to explain every surprise, the likelihood needs help twice more. It hardly minds a poor route, so each pays
    for its mistakes. And weights that add up to less than 1 blur the pool, which passes wrong labels off as its doubt.
    """
    mistakes = (evidence[:-1].argmax(axis=2) != labels).sum(axis=1)
    prices, stiffness = 1 + with_noise * np.append(mistakes - mistakes.min(), 0), with_noise * _STIFFNESS * len(labels)

    def penalty(weights: Array) -> tuple[float, Array]:
        blur, slopes = max(0.0, 1 - weights[:-1].sum()), 2 * prices * weights
        slopes[:-1] -= 2 * stiffness * blur
        return prices @ weights**2 + stiffness * blur**2, slopes

    return penalty
