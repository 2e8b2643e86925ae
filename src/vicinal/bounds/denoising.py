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
from vicinal.bounds.learners import OutOfFold
from vicinal.bounds.noise import ANCHOR_POWER, Labelling, Noise, fit_noise

_CANDIDATES = 10
# The learners × candidates × rows that are held at once.
_MOST_CELLS = 12_000_000
_ROUNDS, _STEPS, _HALVINGS = 10, 3, 6
# Unmixing leaves this part of a probability, since a learner's own error is as large as what it takes away.
_LEFT = 0.1
_STIFFNESS = 0.1
# Of a squared weight, in nats. It shares the weight among learners that agree.
_LEAST_PRICE = 4
# A far-apart class with wrong labels fits no better than one of constant doubt. These nats decide for the first.
_SEPARATION, _SEPARATION_POWER = 20.0, 6


class Denoised(NamedTuple):
    rows: Labelling
    posteriors: Array  # Of the candidates, before the row's own label is seen.
    noise: Noise


def denoise(base: OutOfFold, multiplicities: Array, novelties: Array) -> Denoised:
    """The rows must be in random order, since the first ones decide the weights."""
    n_rows, n_classes = len(base.labels), len(base.frequencies)
    pieces = list(spans(n_rows, _MOST_CELLS // (len(base.probabilities) * min(n_classes, _CANDIDATES))))
    candidates = np.hstack([_candidates(base, at) for at in spans(n_rows, 1_000_000 // n_classes)])

    def labelling(at: slice) -> Labelling:
        return Labelling(
            candidates[:, at], base.labels[at], base.groups[at], multiplicities[at], novelties[at], n_classes
        )

    with single_threaded():
        rows, first = labelling(pieces[0]), _Votes(base, candidates, pieces[0])
        weights, noise = _fit(rows, first)
        posteriors = np.hstack([_stack(weights, _Votes(base, candidates, at).logs(noise)) for at in pieces])
        if len(pieces) > 1:
            rows = labelling(slice(None))
        return Denoised(rows, posteriors, fit_noise(rows, posteriors, None if len(pieces) > 1 else noise))


def _candidates(base: OutOfFold, at: slice) -> Array:
    """The classes that the learners favour, the likeliest first. A row's label is last, if not among them."""
    votes, labels = np.sum([each[at] for each in base.probabilities.values()], axis=0), base.labels[at]
    kept = np.argpartition(-votes, min(_CANDIDATES, votes.shape[1]) - 1)[:, :_CANDIDATES]
    found = np.take_along_axis(kept, np.argsort(-np.take_along_axis(votes, kept, 1), kind="stable"), 1).T
    found[-1] = np.where((found == labels).any(axis=0), found[-1], labels)
    return found


class _Votes:
    """The learners' probabilities for some rows, as [learner, candidate, row]."""

    def __init__(self, base: OutOfFold, candidates: Array, at: slice) -> None:
        self._candidates, self._frequencies = candidates[:, at], base.frequencies
        cells = np.arange(at.start, at.stop) * len(base.frequencies) + self._candidates
        self._probabilities = [each.take(cells) for each in base.probabilities.values()]

    def logs(self, noise: Noise | None) -> Array:
        """Their logarithms, unmixed, and then those of the class frequencies. Noise that all pairs share stays in."""
        at, n_classes = self._candidates, len(self._frequencies)
        logs = np.empty((len(self._probabilities) + 1, *at.shape), np.float32)
        excess = noise.matrix - noise.matrix.min() if noise else np.zeros((n_classes, n_classes))
        np.fill_diagonal(excess, 0)
        scales = (1 / (1 - excess.sum(axis=1)))[at].astype(np.float32)
        # Only the two likeliest classes have enough probability to leak.
        first, second = (excess[at[i], at].astype(np.float32) * scales[i] for i in range(2))
        for layer, each in zip(logs, self._probabilities, strict=False):
            np.maximum(scales * (each - first * each[0] - second * each[1]), _LEFT * each, out=layer)
        logs[-1] = self._frequencies[at]
        logs += 1e-4 / max(n_classes, 10)  # No learner has a veto, but T explains a surprise more cheaply.
        return np.log(logs, out=logs)


def _stack(weights: Array, logs: Array) -> Array:
    return softmax(np.tensordot(weights.astype(np.float32), logs, 1).astype(float), axis=0)


def _fit(rows: Labelling, votes: _Votes) -> tuple[Array, Noise]:
    logs = votes.logs(None)
    # With T to explain every surprise, the likelihood hardly minds a poor learner. So each pays for its mistakes.
    mistakes = (logs[:-1].max(axis=1) > (logs[:-1] * rows.is_given).sum(axis=1)) @ rows.multiplicities
    prices = np.append(_LEAST_PRICE + mistakes - mistakes.min(), 1)
    weights = np.append(1 / prices[:-1], 0) / (1 / prices[:-1]).sum()
    # Less noise and more doubt often fit as well. Starting from a sharp stack finds the most noise that does.
    noise = fit_noise(rows, _stack(3 * weights, logs), None)
    for _ in range(_ROUNDS):
        logs, before = votes.logs(noise), noise.matrix.diagonal()
        weights = _improve(weights, _Loss(logs, noise.likelihoods, rows.multiplicities, prices))
        noise = fit_noise(rows, _stack(weights, logs), noise)
        if np.abs(noise.matrix.diagonal() - before).max() < 5e-4:
            break
    return weights, noise


class _Loss(NamedTuple):
    """The negative log-likelihood of the labels as a function of the weights, with its penalties."""

    logs: Array
    likelihoods: Array
    multiplicities: Array
    prices: Array

    def at(self, weights: Array) -> tuple[float, Array, Array]:
        """Its value, its gradient, and the outer-product estimate of its Hessian."""
        checkpoint()
        p = _stack(weights, self.logs)
        seen, purity = (p * self.likelihoods).sum(axis=0) + 1e-12, (p**2).sum(axis=0)
        scores = np.einsum("kcn,cn->kn", self.logs, (p - p * self.likelihoods / seen).astype(np.float32)).astype(float)
        value = self.prices @ weights**2 - self.multiplicities @ np.log(seen)
        gradient = 2 * self.prices * weights + scores @ self.multiplicities
        hessian = np.diag(2 * self.prices) + (scores * self.multiplicities) @ scores.T

        # Weights that add up to under 1 blur the stack, which passes wrong labels off as doubt.
        blur, stiffness = 1 - weights[:-1].sum(), _STIFFNESS * self.multiplicities.sum()
        value += stiffness * max(blur, 0) ** 2
        gradient[:-1] -= 2 * stiffness * max(blur, 0)
        hessian[:-1, :-1] += 2 * stiffness * (blur > -0.05)

        anchors = self.multiplicities * purity**ANCHOR_POWER / self.multiplicities.sum()
        reward = _SEPARATION * anchors.sum() ** _SEPARATION_POWER
        pull = (2 * ANCHOR_POWER * anchors * p * (p / purity - 1)).astype(np.float32)
        gradient -= reward * _SEPARATION_POWER / (anchors.sum() + 1e-300) * np.tensordot(self.logs, pull, 2)
        return value - reward, gradient, hessian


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
