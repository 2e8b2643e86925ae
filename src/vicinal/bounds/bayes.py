"""How low the error can go: an estimate of the Bayes error, and an interval."""

import textwrap
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from vicinal import theory
from vicinal._runtime.arrays import Array
from vicinal.bounds import stacking
from vicinal.bounds.learners import OutOfFold
from vicinal.bounds.table import DistinctRows, distinct_rows
from vicinal.classify import KNeighborsClassifier
from vicinal.selection.progress import Progress

FEWEST_ROWS = 20
# Every row trains, but scoring more than these would add time and little precision.
_MOST_SCORED, _MOST_CELLS = 20_000, 1_000_000
# How much of the gain from the last doubling of the rows is expected from all further doublings, and is allowed for.
_GAIN_EXPECTED, _GAIN_ALLOWED = 1.5, 2.0
# Held-out rows train each other's classifiers, so their mistakes vary more than those of independent trials.
_DEPENDENCE = 1.5
_LOWER_RISK = 0.05
_STACK = "all classifiers stacked"


@dataclass(frozen=True, repr=False)
class BayesError:
    """The result of `bayes_error`. Printing it gives a summary.

    Attributes
    ----------
    lower, estimate, upper : float
        `upper` is a confidence bound. `lower` is a judgement: no lower bound from a sample can be certain.
    confidence : float
    errors : dict of str to float
        The held-out error of each classifier, best first. `best` and `best_error` are the first pair.
    inversions : dict of int to (float, float)
        For each k, the k-NN error among the held-out posteriors, and the least Bayes error that it allows in the limit.
    gain : float
        How much the error fell from half the rows to all of them. It is 0 if more rows did not help.
    n_rows, n_distinct, n_scored : int
        The rows given, those left without copies, and those on which the errors were measured.
    """

    lower: float
    estimate: float
    upper: float
    confidence: float
    errors: dict[str, float]
    inversions: dict[int, tuple[float, float]]
    gain: float
    n_rows: int
    n_distinct: int
    n_scored: int

    @property
    def best(self) -> str:
        return next(iter(self.errors))

    @property
    def best_error(self) -> float:
        return self.errors[self.best]

    def summary(self) -> str:
        nn_error, inversion = self.inversions[1]
        paragraphs = [
            f"Bayes error: about {_percent(self.estimate)}, from {_percent(self.lower)} to {_percent(self.upper)}.",
            f"Upper: the best of {len(self.errors)} classifiers ({self.best}) erred on {_percent(self.best_error)} of "
            f"{self.n_scored:,} held-out rows. The bound allows for that choice, at {100 * self.confidence:g}% "
            "confidence.",
            f"Lower: among the held-out posteriors, one neighbour errs on {_percent(nn_error)}, which in the limit "
            f"means at least {_percent(inversion)}. That is lowered for chance"
            + (f", and because doubling the rows still gained {_percent(self.gain)}." if self.gain > 5e-4 else "."),
            "No lower bound can be certain: a pattern that none of these classifiers sees would lower the error.",
        ]
        if self.n_distinct < self.n_rows:
            paragraphs.append(
                f"{self.n_rows - self.n_distinct:,} of {self.n_rows:,} rows are copies and were set aside."
            )
        return "\n".join(textwrap.fill(each, 100, subsequent_indent="  ") for each in paragraphs)

    __repr__ = summary


def bayes_error(
    X: ArrayLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    confidence: float = 0.95,
    repeats: str = "auto",
    n_jobs: int | None = None,
    verbose: bool = False,
) -> BayesError:
    """Estimate the least error that any classifier can reach with these columns.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        At least 20 distinct rows, drawn independently.
    y : array-like of shape (n_samples,)
        At least two classes.
    groups : array-like of shape (n_samples,), optional
        Rows with the same entry are held out together, so the result is the least error on new groups.
    confidence : float, default=0.95
        That of the upper bound, from 0.5 up to 1.
    repeats, n_jobs, verbose
        As for `KNeighborsClassifierCV`. Of a set of copies, only one, drawn at random, is used.
    """
    if not isinstance(confidence, Real) or not 0.5 <= confidence < 1:
        raise ValueError(f"confidence must be at least 0.5 and less than 1, not {confidence!r}.")
    table = distinct_rows(X, y, groups, repeats, n_jobs)
    return estimate_bayes_error(table, None, confidence, n_jobs, Progress("bayes_error", verbose))


def estimate_bayes_error(
    table: DistinctRows, base: OutOfFold | None, confidence: float, n_jobs: int | None, report: Progress
) -> BayesError:
    """`base` holds the out-of-fold probabilities of all of the table's rows, if the caller has them."""
    labels, n_classes, half = table.labels, len(table.classes), table.n_distinct // 2
    if n_classes < 2:
        raise ValueError(f"y has the single class {table.classes[0]}, and an error needs at least two.")
    if table.n_distinct < FEWEST_ROWS:
        raise ValueError(f"X has {table.n_distinct} distinct rows, and a Bayes error needs at least {FEWEST_ROWS}.")
    n_scored = min(table.n_distinct, _MOST_SCORED, _MOST_CELLS // n_classes)
    errors, posteriors = _stack((base or table.out_of_fold(n_scored, n_jobs, report)).first(n_scored), n_jobs)
    report("again with half the rows, to see whether the error is still falling")
    halved = table._replace(rows=table.rows[:half], labels=labels[:half], groups=table.groups[:half])
    from_half = _stack(halved.out_of_fold(min(n_scored, half), n_jobs, report), n_jobs)[1]
    gain, inversions = _gain(from_half, posteriors, labels), _invert(posteriors, labels[:n_scored], n_jobs)

    upper = min(_upper_bound(errors, n_scored, 1 - confidence), 1 - 1 / n_classes)
    floor = min(*errors.values(), *(least for _, least in inversions.values()))
    lower = max(0.0, 1 - _upper_limit(1 - floor, n_scored, _LOWER_RISK) - _GAIN_ALLOWED * gain)
    # What the posteriors expect of themselves is steadier than the count of their mistakes, but a little hopeful.
    reached = (1 - float(posteriors.max(axis=1).mean()) + errors[_STACK]) / 2
    estimate = max(lower, min(reached - _GAIN_EXPECTED * gain, *errors.values(), upper))
    sizes = len(table.stand_ins), table.n_distinct, n_scored
    return BayesError(lower, estimate, upper, confidence, errors, inversions, gain, *sizes)


def _stack(base: OutOfFold, n_jobs: int | None) -> tuple[dict[str, float], Array]:
    """The error of every classifier, best first, and the stacked posteriors."""
    stacked = stacking.cross_fit(base, n_jobs)
    answers = {_STACK: stacked, **base.probabilities}
    errors = {name: float((each.argmax(axis=1) != base.labels).mean()) for name, each in answers.items()}
    return dict(sorted(errors.items(), key=lambda pair: pair[1])), stacked


def _invert(posteriors: Array, labels: Array, n_jobs: int | None) -> dict[int, tuple[float, float]]:
    """The posteriors hold all that the learners found, in so few dimensions that the limit is nearly reached."""
    n_classes, inversions = posteriors.shape[1], {}
    for k in (1, 3, 9) if n_classes == 2 else (1,):
        error = 1 - KNeighborsClassifier(k, n_jobs=n_jobs).fit(posteriors, labels).score(None, labels)
        least = theory.cover_hart_inverse(error, n_classes) if k == 1 else theory.knn_bound_inverse(error, k)
        inversions[k] = float(error), float(least)
    return inversions


def _gain(from_half: Array, from_all: Array, labels: Array) -> float:
    """How far the error of the first rows falls when the rows are doubled. A fall that may be chance is shrunk."""

    def smooth_errors(posteriors: Array) -> Array:
        """The mean of the Brier score and the expected error, which changes more steadily than a count."""
        own = posteriors[np.arange(len(posteriors)), labels[: len(posteriors)]]
        return 1 + ((posteriors**2).sum(axis=1) - 2 * own - posteriors.max(axis=1)) / 2

    falls = smooth_errors(from_half) - smooth_errors(from_all[: len(from_half)])
    fall, variance = float(falls.mean()), _DEPENDENCE * float(falls.var()) / len(falls)
    return fall**3 / (fall**2 + variance) if fall > 1e-9 else 0.0


def _upper_bound(errors: dict[str, float], n_rows: int, risk: float) -> float:
    """Half of the risk is spent on the stack, which is seldom beaten, and half is shared among all classifiers."""
    of_best = _upper_limit(min(errors.values()), n_rows, risk / 2 / len(errors))
    return min(_upper_limit(errors[_STACK], n_rows, risk / 2), of_best)


def _upper_limit(rate: float, n_rows: int, risk: float) -> float:
    """Clopper and Pearson's one-sided limit for a rate seen in n held-out rows."""
    trials = n_rows / _DEPENDENCE
    return float(betaincinv(rate * trials + 1, (1 - rate) * trials, 1 - risk)) if rate < 1 else 1.0


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.01 or share == 0 else f"{100 * share:.2g}%"
