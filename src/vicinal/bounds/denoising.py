"""Posteriors of the true classes, from base learners that have learned the wrong labels too.

Where the true posteriors are p, labels follow pT, and so do the base learners. Their probabilities are unmixed and
stacked, with the weights that make the labels most likely under T. T and the weights are fitted in turn.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear
from scipy.special import softmax

from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import checkpoint
from vicinal.bounds.cross_fitting import OutOfFold
from vicinal.bounds.noise import ANCHOR_POWER, CLEAR_LEAD, Labelling, Noise, fit_noise

# Of a row's candidate classes, so many stand for themselves, and the others for ever more of the unlikely ones.
_CANDIDATES, _EXACT = 16, 8
# The learners × candidates × rows that are held at once, unless the classes need more rows to show their noise.
_MOST_CELLS, _ROWS_PER_CLASS = 12_000_000, 50
_ROUNDS, _STEPS, _HALVINGS = 10, 3, 6
# Unmixing leaves this part of a probability, since a learner's own error is as large as what it takes away.
_LEFT = 0.1
# A rate that all pairs share favours no class, so up to this it is not unmixed.
_MOST_LEFT_IN = 0.1
_STIFFNESS = 0.1
# Of a squared weight, in nats. It shares the weight among learners that agree.
_LEAST_PRICE = 4
# A far-apart class with wrong labels fits no better than one of constant doubt. These nats decide for the first.
_SEPARATION, _SEPARATION_POWER = 20.0, 6


class Denoised(NamedTuple):
    rows: Labelling
    posteriors: Array  # Of the candidates, before the row's own label is seen.
    sizes: Array  # How many classes each candidate stands for.
    noise: Noise


def denoise(base: OutOfFold, multiplicities: Array, novelties: Array) -> Denoised:
    """The rows must be in random order, since the first ones decide the weights."""
    n_rows, n_classes = len(base.labels), len(base.frequencies)
    length = _MOST_CELLS // (len(base.probabilities) * min(n_classes, _CANDIDATES))
    pieces = list(spans(n_rows, max(length, _ROWS_PER_CLASS * n_classes)))
    chosen = [_candidates(base, at) for at in spans(n_rows, 1_000_000 // n_classes)]
    candidates, sizes = (np.hstack(parts) for parts in zip(*chosen, strict=True))

    def labelling(at: slice) -> Labelling:
        return Labelling(
            candidates[:, at], base.labels[at], base.groups[at], multiplicities[at], novelties[at], n_classes
        )

    def votes(at: slice) -> _Votes:
        return _Votes(base, candidates[:, at], sizes[:, at], at)

    with single_threaded():
        weights, posteriors, noise = _fit(rows := labelling(pieces[0]), votes(pieces[0]))
        if len(pieces) > 1:
            rows = labelling(slice(None))
            for _ in range(2):
                posteriors = np.hstack([votes(at).unmixed(noise).stack(weights) for at in pieces])
                noise = fit_noise(rows, posteriors, None)
    return Denoised(rows, posteriors, sizes, noise)


def _candidates(base: OutOfFold, at: slice) -> tuple[Array, Array]:
    """Each row's label and other classes, the likeliest first; and how many of about its rank each stands for."""
    votes, labels = np.sum([each[at] for each in base.probabilities.values()], axis=0), base.labels[at, None]
    n_classes = votes.shape[1]
    edges = np.append(np.zeros(_EXACT), np.geomspace(_EXACT, n_classes - 1, _CANDIDATES - _EXACT)).round().astype(int)
    edges = np.maximum(edges, np.arange(_CANDIDATES)) if n_classes > _CANDIDATES else np.arange(n_classes)
    others = np.argsort(np.where(np.arange(n_classes) == labels, np.inf, -votes), kind="stable")
    found = np.hstack([others[:, (edges[:-1] + edges[1:] - 1) // 2], labels])
    order = np.argsort(-np.take_along_axis(votes, found, 1), kind="stable")
    return np.take_along_axis(found, order, 1).T.copy(), np.append(np.diff(edges), 1)[order].T.copy()


class _Logs(NamedTuple):
    layers: Array  # For each learner, and last for the class frequencies, as [candidate, row].
    sizes: Array

    def stack(self, weights: Array) -> Array:
        return softmax(np.tensordot(weights.astype(np.float32), self.layers, 1) + self.sizes, axis=0)


class _Votes:
    """The learners' probabilities for the candidates of some rows."""

    def __init__(self, base: OutOfFold, candidates: Array, sizes: Array, at: slice) -> None:
        self._candidates, self._sizes, self._frequencies = candidates, sizes, base.frequencies
        cells = np.arange(at.start, at.stop) * len(base.frequencies) + candidates
        self._probabilities = [each.take(cells) for each in base.probabilities.values()]

    def unmixed(self, noise: Noise | None) -> _Logs:
        at, n_classes = self._candidates, len(self._frequencies)
        logs = np.empty((len(self._probabilities) + 1, *at.shape), np.float32)
        excess = noise.matrix - min(noise.matrix.min(), _MOST_LEFT_IN) if noise else np.zeros((n_classes, n_classes))
        np.fill_diagonal(excess, 0)
        scales = (1 / (1 - excess.sum(axis=1)))[at].astype(np.float32)
        # Only the two likeliest classes have enough probability to leak.
        first, second = (excess[at[i], at].astype(np.float32) * scales[i] for i in range(2))
        for layer, each in zip(logs, self._probabilities, strict=False):
            np.maximum(scales * (each - first * each[0] - second * each[1]), _LEFT * each, out=layer)
        logs[-1] = self._frequencies[at]
        logs += 1e-4 / max(n_classes, 10)  # No learner has a veto, but T explains a surprise more cheaply.
        return _Logs(np.log(logs, out=logs), np.log(self._sizes))


def _fit(rows: Labelling, votes: _Votes) -> tuple[Array, Array, Noise]:
    """The weights, the posteriors and the noise."""
    logs = votes.unmixed(None)
    # With T to explain every surprise, the likelihood hardly minds a poor learner. So each pays for its mistakes.
    learners = logs.layers[:-1]
    mistakes = (learners.max(axis=1) > (learners * rows.is_given).sum(axis=1)) @ rows.multiplicities
    prices = np.append(_LEAST_PRICE + mistakes - mistakes.min(), 1)
    weights = np.append(1 / prices[:-1], 0) / (1 / prices[:-1]).sum()
    # Less noise and more doubt often fit as well. Starting from a sharp stack finds the most noise that does.
    noise = fit_noise(rows, logs.stack(3 * weights), None)
    for _ in range(_ROUNDS):
        logs, before = votes.unmixed(noise), noise.matrix.diagonal()
        # Two classes that merely coincide could pass for far apart, with labels that are wrong nearly half the time.
        rewards = _SEPARATION / rows.n_classes * (noise.leads() / CLEAR_LEAD - 1).clip(0, 1)
        weights = _improve(weights, _Loss(rows, logs, noise.likelihoods, prices, rewards))
        noise = fit_noise(rows, posteriors := logs.stack(weights), noise)
        if np.abs(noise.matrix.diagonal() - before).max() < 5e-4:
            break
    return weights, posteriors, noise


class _Loss(NamedTuple):
    """The negative log-likelihood of the labels as a function of the weights, with its penalties."""

    rows: Labelling
    logs: _Logs
    likelihoods: Array
    prices: Array
    rewards: Array  # For each class, if all of it is beyond doubt.

    def at(self, weights: Array) -> tuple[float, Array, Array]:
        """Its value, its gradient, and the outer-product estimate of its Hessian."""
        checkpoint()
        p, layers, counts = self.logs.stack(weights), self.logs.layers, self.rows.multiplicities
        seen, purity = (p * self.likelihoods).sum(axis=0) + 1e-12, (p**2).sum(axis=0)
        scores = np.einsum("kcn,cn->kn", layers, (p - p * self.likelihoods / seen).astype(np.float32)).astype(float)
        value = self.prices @ weights**2 - counts @ np.log(seen)
        gradient = 2 * self.prices * weights + scores @ counts
        hessian = np.diag(2 * self.prices) + (scores * counts) @ scores.T

        # Weights that add up to under 1 blur the stack, which passes wrong labels off as doubt.
        blur, stiffness = 1 - weights[:-1].sum(), _STIFFNESS * counts.sum()
        value += stiffness * max(blur, 0) ** 2
        gradient[:-1] -= 2 * stiffness * max(blur, 0)
        hessian[:-1, :-1] += 2 * stiffness * (blur > -0.05)

        homes, anchors = self.rows.candidates[0], counts * purity**ANCHOR_POWER
        sizes = np.bincount(homes, counts, len(self.rewards)) + 1e-9
        breadths = np.bincount(homes, anchors, len(sizes)) / sizes
        slopes = self.rewards * breadths ** (_SEPARATION_POWER - 1)
        pull = 2 * ANCHOR_POWER * _SEPARATION_POWER * (slopes / sizes)[homes] * anchors * p * (p / purity - 1)
        return value - slopes @ breadths, gradient - np.tensordot(layers, pull.astype(np.float32), 2), hessian


def _improve(weights: Array, loss: _Loss) -> Array:
    """Newton steps that keep the learners' weights from falling below 0. The learners are too alike for L-BFGS."""
    value, gradient, hessian = loss.at(weights)
    for _ in range(_STEPS):
        root, least = np.linalg.cholesky(hessian), np.append(-weights[:-1], -np.inf)
        step, before = lsq_linear(root.T, -np.linalg.solve(root, gradient), (least, np.inf), "bvls").x, value
        for halving in range(_HALVINGS):
            if (found := loss.at(trial := weights + step / 2**halving))[0] < value:
                weights, (value, gradient, hessian) = trial, found
                break
        if before - value < 0.05:
            break
    return weights
