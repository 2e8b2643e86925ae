"""From votes to what can be relied on: probabilities for classes, and intervals for numbers.

Both are fitted to held-out votes, and have so few parameters that they do not flatter those.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from vicinal._data.sampling import sample_numbers, sample_of
from vicinal._runtime.arrays import Array

COVERAGE = 0.9
_MOST_CELLS, _MOST_SCORES = 400_000, 20_000
_ROWS_IN_BAND, _MOST_BANDS = 100, 12


class Calibration(NamedTuple):
    """p ∝ (vote + smoothing · frequency)^power · frequency^tilt, and `doubt` of it goes back to the frequencies."""

    frequencies: Array
    smoothing: float
    power: float
    tilt: float
    doubt: float

    @classmethod
    def fit(cls, votes: Array, labels: Array, frequencies: Array) -> "Calibration":
        doubt, chosen = 0.5 / (len(labels) + 1), sample_numbers(len(labels), max(_MOST_CELLS // len(frequencies), 2000))
        votes, logs = votes[chosen], np.log(frequencies)
        # As in Platt's scaling, labels are a little unsure, or votes without a mistake would become certainties.
        truths = np.tile(frequencies / (len(votes) + 1), (len(votes), 1))
        truths[np.arange(len(votes)), labels[chosen]] += len(votes) / (len(votes) + 1)

        def loss(parameters: Array) -> tuple[float, Array]:
            log_smoothing, power, tilt = parameters
            smoothed = votes + (extra := np.exp(log_smoothing) * frequencies)
            found = log_softmax(power * (log_votes := np.log(smoothed)) + tilt * logs, axis=1)
            slopes = np.exp(found) - truths
            gradient = [power * (slopes * extra / smoothed).sum(), (slopes * log_votes).sum(), (slopes * logs).sum()]
            offsets = np.array([0, power - 1, tilt])  # A few rows leave the votes much as they are.
            return (offsets @ offsets - (truths * found).sum()) / len(votes), (gradient + 2 * offsets) / len(votes)

        bounds = (-14, 6), (0.01, 30), (-30, 30)
        log_smoothing, power, tilt = minimize(loss, [-3, 1, 0], jac=True, method="L-BFGS-B", bounds=bounds).x.tolist()
        return cls(frequencies, float(np.exp(log_smoothing)), power, tilt, doubt)

    def apply(self, votes: Array) -> Array:
        logits = self.power * np.log(votes + self.smoothing * self.frequencies) + self.tilt * np.log(self.frequencies)
        return (1 - self.doubt) * softmax(logits, axis=1) + self.doubt * self.frequencies


class Intervals(NamedTuple):
    """Conformal intervals, from the sorted held-out residuals, each in a unit of its own.

    The unit is the voters' deviation, plus the usual miss of predictions of that size: `misses` at `levels`.
    """

    levels: Array
    misses: Array
    scores: Array
    floor: float

    @classmethod
    def fit(cls, votes: Array, values: Array, floor: float) -> "Intervals":
        means, residuals = votes[:, 0], values - votes[:, 0]
        bands = np.array_split(means.argsort(kind="stable"), np.clip(len(means) // _ROWS_IN_BAND, 1, _MOST_BANDS))
        levels = np.array([means[band].mean() for band in bands])
        misses = np.array([_usual(np.abs(residuals[band])) for band in bands])
        draft = cls(levels, misses + (misses.mean() / 100 or 1.0), np.empty(0), floor)
        return draft._replace(scores=sample_of(np.sort(residuals / draft._units(votes)), _MOST_SCORES))

    def apply(self, votes: Array, coverage: float = COVERAGE) -> Array:
        """Three columns: the prediction, and the ends of its interval."""
        low, high = np.quantile(self.scores, [(1 - coverage) / 2, (1 + coverage) / 2], method="weibull")
        answers = votes[:, :1] + self._units(votes)[:, None] * [0, min(low, 0), max(high, 0)]
        return np.maximum(answers, self.floor)

    def _units(self, votes: Array) -> Array:
        return votes[:, 1] + np.interp(votes[:, 0], self.levels, self.misses)


def _usual(misses: Array) -> float:
    """Their mean, in which one wild value cannot outweigh all the others."""
    return float(misses.clip(max=10 * np.quantile(misses, COVERAGE) or np.inf).mean())
