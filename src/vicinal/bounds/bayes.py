"""How low the error can go: an estimate of the Bayes error, and an interval."""

import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri, stdtrit

from vicinal import theory
from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import side_by_side
from vicinal.bounds import stacking
from vicinal.bounds.cross_fitting import Learner, OutOfFold, out_of_fold, useful_threads
from vicinal.bounds.learners import learned_vote
from vicinal.bounds.table import DistinctRows, distinct_rows
from vicinal.classify import KNeighborsClassifier
from vicinal.search.gpu.devices import require_device
from vicinal.selection.progress import Progress

FEWEST_ROWS = 20
# Every row trains, but scoring more than these would add time and little precision.
_MOST_SCORED, _MOST_CELLS = 20_000, 1_000_000
# All further rows would remove a multiple of what the last doubling did, which grows as the root of the error: a high
# one falls slowly. The factors, for `estimate` and `lower`, were fitted to problems whose Bayes error is known.
_FALL_EXPECTED, _FALL_ALLOWED = 4.75, 8.0
# Held-out rows train each other's classifiers, so their mistakes vary more than those of independent trials.
_DEPENDENCE = 1.5
_LOWER_RISK = 0.05
# The part of the upper bound's risk that is spent on the stack, which is seldom beaten.
_STACKS_PART = 0.8
# The weight of one more, imagined, group whose rows all err together. A few flawless groups prove little.
_PRIOR_GROUPS = 0.25
# A learned space trains on one thread a fold. With so many, that of half the rows starts before it is known to be used.
_THREADS_TO_SPARE = 12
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
    n_effective : int
        How many independent rows the scored ones are worth. It is fewer if the rows of a group err together.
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
    n_effective: int

    @property
    def best(self) -> str:
        return next(iter(self.errors))

    @property
    def best_error(self) -> float:
        return self.errors[self.best]

    def summary(self) -> str:
        paragraphs = [
            f"Bayes error: about {_percent(self.estimate)}, from {_percent(self.lower)} to {_percent(self.upper)}.",
            f"Upper: the best of {len(self.errors)} classifiers ({self.best}) erred on {_percent(self.best_error)} of "
            f"{self.n_scored:,} held-out rows. The bound allows for that choice, at {100 * self.confidence:g}% "
            "confidence.",
            "Lower: that error, less an allowance for chance and for what more rows would teach"
            + (f". Doubling the rows still gained {_percent(self.gain)}." if self.gain > 5e-4 else "."),
            "No lower bound can be certain: a pattern that none of these classifiers sees would lower the error.",
        ]
        if self.n_distinct < self.n_rows:
            paragraphs.append(
                f"{self.n_rows - self.n_distinct:,} of {self.n_rows:,} rows are copies and were set aside."
            )
        if self.n_effective < self.n_scored:
            paragraphs.append(f"The rows of a group err together, so they count as {self.n_effective:,} rows.")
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
    device: str = "cpu",
    verbose: bool = False,
) -> BayesError:
    """Estimate the least error that any classifier can reach with these columns.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        At least 20 distinct rows, drawn independently or in `groups`.
    y : array-like of shape (n_samples,)
        At least two classes.
    groups : array-like of shape (n_samples,), optional
        Rows with the same entry are held out together, so the result is the least error on new groups.
    confidence : float, default=0.95
        That of the upper bound, from 0.5 up to 1.
    repeats, n_jobs, device, verbose
        As for `KNeighborsClassifierCV`. Of a set of copies, only one, drawn at random, is used.
    """
    if not isinstance(confidence, Real) or not 0.5 <= confidence < 1:
        raise ValueError(f"confidence must be at least 0.5 and less than 1, not {confidence!r}.")
    require_device(device)
    table = distinct_rows(X, y, groups, repeats, n_jobs)._replace(device=device)
    return estimate_bayes_error(table, None, confidence, n_jobs, Progress("bayes_error", verbose))


def estimate_bayes_error(
    table: DistinctRows,
    base: OutOfFold | None,
    confidence: float,
    n_jobs: int | None,
    report: Progress,
    vote_from_half: Callable[[Array], Array] | None = None,
) -> BayesError:
    """`base` holds the out-of-fold probabilities of all of the table's rows, if the caller has them.

    A caller that handed a learned space to `base` also gives that space's held-out votes, as learnt from half of the
    groups, for any numbers of rows of X. Otherwise longer training would pass for a gain from more rows.
    """
    n_classes = len(table.classes)
    if n_classes < 2:
        raise ValueError(f"y has the single class {table.classes[0]}, and an error needs at least two.")
    if table.n_distinct < FEWEST_ROWS:
        raise ValueError(f"X has {table.n_distinct} distinct rows, and a Bayes error needs at least {FEWEST_ROWS}.")
    n_scored = min(table.n_distinct, _MOST_SCORED, _MOST_CELLS // n_classes)
    learned = None
    if base is None and table.sparse_rows is None and useful_threads(table.rows, n_jobs) >= _THREADS_TO_SPARE:
        early = partial(learned_vote, table.halved(n_scored, n_jobs, None))
        with single_threaded():
            base, learned = side_by_side([partial(table.out_of_fold, n_scored, n_jobs, report), early], n_jobs)
    base = (base or table.out_of_fold(n_scored, n_jobs, report)).first(n_scored)
    if len(np.unique(base.folds)) < 2:
        raise ValueError("Nearly all rows are in one group, so too few can be held out.")
    posteriors, weights = stacking.cross_fit(base, n_jobs)
    answers = {_STACK: posteriors, **base.probabilities}
    mistakes = {name: each.argmax(axis=1) != base.labels for name, each in answers.items()}
    errors = dict(sorted(((name, float(each.mean())) for name, each in mistakes.items()), key=lambda pair: pair[1]))
    best = next(iter(errors))
    n_effective = min(_effective_rows(mistakes[name], base.groups, confidence) for name in (_STACK, best))

    report("again with half the rows, to see whether the error is still falling")
    learned = learned if vote_from_half is None else vote_from_half(table.kept[:n_scored])
    halved = out_of_fold(table.halved(n_scored, n_jobs, learned), _leading(base, weights), report)
    from_half = stacking.cross_fit(halved, n_jobs)[0]
    gain, most_gain = _gain(from_half, posteriors, base.labels, n_effective)
    # Where labels are a coin's toss, decisions change with the rows and nothing is learned.
    regret = min(_regret(from_half, posteriors), most_gain)

    upper = min(_upper_bound(errors, n_effective, 1 - confidence), 1 - 1 / n_classes)
    # What the posteriors expect of themselves is steadier than the count of their mistakes, but a little hopeful.
    reached = (1 - float(posteriors.max(axis=1).mean()) + errors[_STACK]) / 2
    by_chance = 1 - _upper_limit(1 - min(reached, errors[best], upper), n_effective, _LOWER_RISK)
    root = math.sqrt(max(reached, 0))
    lower = max(0.0, by_chance - _FALL_ALLOWED * root * regret)
    # A steep fall is as often one that is about to end, so one doubling cannot speak for most of the error.
    to_come = min(_FALL_EXPECTED * root * min(gain, regret), reached / 2)
    estimate = max(lower, min(reached - to_come, errors[best], upper))
    inversions = _invert(posteriors, base.labels, n_jobs)
    sizes = len(table.stand_ins), table.n_distinct, n_scored, n_effective
    return BayesError(lower, estimate, upper, confidence, errors, inversions, gain, *sizes)


def _leading(base: OutOfFold, weights: Array) -> list[Learner]:
    """The learners that have a say in the stack. The others need not be fitted again."""
    totals: dict[Learner, float] = {}
    for learner, weight in zip(base.sources.values(), weights, strict=True):
        totals[learner] = totals.get(learner, 0) + weight
    return [learner for learner, total in totals.items() if total >= max(totals.values()) / 10]


def _effective_rows(mistakes: Array, groups: Array, confidence: float) -> int:
    """The rows over Kish's design effect, with Korn and Graubard's allowance for a variance from few groups."""
    groups = np.unique(groups, return_inverse=True)[1]
    sizes, rate, n_rows = np.bincount(groups), mistakes.mean(), len(groups)
    if len(sizes) == n_rows:
        return n_rows
    typical = (sizes**2).sum() / n_rows  # The size of a random row's group.
    between = (np.bincount(groups, mistakes - rate) ** 2).sum() * len(sizes) / (len(sizes) - 1)
    effect = (between + _PRIOR_GROUPS * typical**2) / (n_rows * rate * (1 - rate) + _PRIOR_GROUPS * typical)
    level = max(confidence, 0.75)
    effect *= (stdtrit(max(n_rows / typical - 1, 1), level) / ndtri(level)) ** 2
    return round(n_rows / float(np.clip(effect, 1, typical)))


def _invert(posteriors: Array, labels: Array, n_jobs: int | None) -> dict[int, tuple[float, float]]:
    """The posteriors hold all that the learners found, in so few dimensions that the limit is nearly reached."""
    n_classes, inversions = posteriors.shape[1], {}
    for k in (1, 3, 9) if n_classes == 2 else (1,):
        error = 1 - KNeighborsClassifier(k, n_jobs=n_jobs).fit(posteriors, labels).score(None, labels)
        least = theory.cover_hart_inverse(error, n_classes) if k == 1 else theory.knn_bound_inverse(error, k)
        inversions[k] = float(error), float(least)
    return inversions


def _gain(from_half: Array, from_all: Array, labels: Array, n_effective: int) -> tuple[float, float]:
    """How far the error falls when the rows are doubled, shrunk if that may be chance; and the most that it may."""

    def smooth_errors(posteriors: Array) -> Array:
        """The mean of the Brier score and the expected error, which changes more steadily than a count."""
        own = posteriors[np.arange(len(labels)), labels]
        return 1 + ((posteriors**2).sum(axis=1) - 2 * own - posteriors.max(axis=1)) / 2

    falls = smooth_errors(from_half) - smooth_errors(from_all)
    fall, variance = float(falls.mean()), _DEPENDENCE * float(falls.var()) / n_effective
    return fall**3 / (fall**2 + variance) if fall > 1e-9 else 0.0, max(fall, 0) + 2 * math.sqrt(variance)


def _regret(from_half: Array, from_all: Array) -> float:
    """What the decisions made with half the rows lose, if the posteriors from all rows are right."""
    return float((from_all.max(axis=1) - from_all[np.arange(len(from_all)), from_half.argmax(axis=1)]).mean())


def _upper_bound(errors: dict[str, float], n_rows: int, risk: float) -> float:
    """The risk that is not spent on the stack is shared among all classifiers."""
    of_best = _upper_limit(min(errors.values()), n_rows, risk * (1 - _STACKS_PART) / len(errors))
    return min(_upper_limit(errors[_STACK], n_rows, risk * _STACKS_PART), of_best)


def _upper_limit(rate: float, n_rows: int, risk: float) -> float:
    """Clopper and Pearson's one-sided limit for a rate seen in n held-out rows."""
    trials = n_rows / _DEPENDENCE
    return float(betaincinv(rate * trials + 1, (1 - rate) * trials, 1 - risk)) if rate < 1 else 1.0


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.01 or share == 0 else f"{100 * share:.2g}%"
