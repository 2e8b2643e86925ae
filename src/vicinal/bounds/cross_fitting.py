"""Out-of-fold probabilities, from base learners that run side by side.

A base learner is a rule in a space. No probability has seen a label of its own row's group: neighbours come from other
groups, and all that is fitted to labels is fitted without the row's fold. Scalings use no labels and are fitted once.
"""

import itertools
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import run, side_by_side, thread_count
from vicinal.scaling import LinearMap
from vicinal.scaling.learned import MOST_DIMENSIONS
from vicinal.search.pairwise.shard import Matrix
from vicinal.selection.folds import Partition, deal_folds
from vicinal.selection.progress import Progress

# Fits take more rows where columns and classes are few.
_ROWS_FOR_FITS, _CELLS_FOR_FITS = 15_000, 800_000
_VALUES_PER_THREAD = 3_000


class OutOfFold(NamedTuple):
    """What each base learner makes of some rows."""

    probabilities: dict[str, Array]  # For each base learner, of shape (rows, classes).
    labels: Array
    groups: Array
    folds: Array
    frequencies: Array  # Of the classes.
    sources: "dict[str, Learner]"  # What gave each array of probabilities.

    def first(self, n_rows: int) -> "OutOfFold":
        cut, probabilities = slice(n_rows), {name: each[:n_rows] for name, each in self.probabilities.items()}
        return self._replace(
            probabilities=probabilities, labels=self.labels[cut], groups=self.groups[cut], folds=self.folds[cut]
        )


class CrossFitting:
    """Rows in random order, dealt into folds, of which the first `n_scored` are to be classified.

    If it is `halved`, the same rows are classified, but only half of the groups are learned from. `learned` holds
    the rows' held-out probabilities from a `LearnedNeighborsClassifier`, if one has been fitted already.
    """

    def __init__(
        self,
        rows: Array,
        labels: Array,
        groups: Array,
        n_classes: int,
        n_scored: int,
        n_jobs: int | None,
        halved: bool = False,
        learned: Array | None = None,
        sparse_rows: Matrix = None,
        device: str = "cpu",
    ) -> None:
        self.sparse_rows, self.device = sparse_rows, device
        self.rows, self.n_classes, self.n_scored, self.n_jobs = rows, n_classes, n_scored, useful_threads(rows, n_jobs)
        self.partition: Partition = deal_folds(labels, np.unique(groups, return_inverse=True)[1])
        self.is_known = _every_other_group(self.partition) if halved else np.ones(len(rows), bool)
        folds, most = self.partition.folds, max(_ROWS_FOR_FITS, _CELLS_FOR_FITS // (rows.shape[1] + 4 * n_classes))
        training = [np.flatnonzero(folds != fold)[:most] for fold in np.unique(folds[:n_scored])]
        self.training = [each[self.is_known[each]] for each in training]
        self.scored = [np.flatnonzero(folds[:n_scored] == fold) for fold in np.unique(folds[:n_scored])]
        self.learned, self.n_fitted = learned, max(most, n_scored)
        self._points: dict[Representation, list[Array]] = {}
        self.maps: list[LinearMap] = []  # Each fold's metric, once learned.

    @property
    def is_wide(self) -> bool:
        return self.rows.shape[1] > MOST_DIMENSIONS

    def points(self, space: "Representation") -> list[Array]:
        """All rows in a space: one array for each fold, or one for all if the space used no labels."""
        if space not in self._points:
            self._points[space] = space.make(self)
        return self._points[space]


def useful_threads(rows: Array, n_jobs: int | None) -> int:
    """On a small table, fits are mostly Python, and further threads would only fight over the GIL."""
    return min(thread_count(n_jobs), 2 + rows.size // _VALUES_PER_THREAD)


def _every_other_group(partition: Partition) -> Array:
    """Mark half of the groups in each fold, class by class, and at least one."""
    firsts = np.unique(partition.groups, return_index=True)[1]
    order = np.lexsort((firsts, partition.labels[firsts], partition.folds[firsts]))
    folds = partition.folds[firsts[order]]
    return np.isin(partition.groups, order[(np.arange(len(order)) - np.searchsorted(folds, folds)) % 2 == 0])


class Representation(NamedTuple):
    name: str
    make: Callable[[CrossFitting], list[Array]]


class Rule(NamedTuple):
    """Given a space's points and a fold, or None for all, `answer` yields each variant's name and probabilities."""

    answer: Callable[[CrossFitting, Array, int | None], Iterable[tuple[str, Array]]]
    is_by_fold: bool = False  # even in a space that all folds share
    is_costly: bool = False  # given up if outdone in the first fold, since stacking would hardly use it
    is_slow: bool = False  # takes about as long as all others side by side, and is no one's rival


Learner = tuple[Rule, Representation]


def out_of_fold(task: CrossFitting, learners: Sequence[Learner], report: Progress) -> OutOfFold:
    found, numbers = {learner: dict[str, Array]() for learner in learners}, itertools.count(1)

    def fit(job: tuple[Learner, int | None]) -> None:
        (rule, space), fold = job
        if not fold:
            report(f"base learners {next(numbers)} of {len(learners)}, in {space.name}")
        points, rows = task.points(space), slice(None) if fold is None else task.scored[fold]
        for variant, probabilities in rule.answer(task, points[(fold or 0) % len(points)], fold):
            blank = np.empty((task.n_scored, task.n_classes), np.float32)
            found[rule, space].setdefault(f"{variant} in {space.name}", blank)[rows] = probabilities

    def fit_all(chosen: list[Learner]) -> None:
        # Making the spaces comes first, since they are shared. The last learners take longest, and so start first.
        jobs = [(learner, fold) for learner in chosen[::-1] for fold in _folds(task, *learner)]
        on_trial = [learner for learner in chosen if learner[0].is_costly and task.is_known.all()]
        run(fit, [(learner, fold) for learner, fold in jobs if not fold or learner not in on_trial], task.n_jobs)
        for learner in on_trial:
            rivals = [each for rival in chosen[: chosen.index(learner)] for each in found[rival].values()]
            if _is_outdone(task, found[learner].values(), rivals):
                found[learner].clear()
        run(fit, [(each, fold) for each, fold in jobs if fold and each in on_trial and found[each]], task.n_jobs)

    with single_threaded(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The steps are limited on purpose.
        warnings.filterwarnings("ignore", "The number of unique classes")
        slow, others = ([each for each in learners if each[0].is_slow == wanted] for wanted in (True, False))
        side_by_side([partial(fit_all, slow), partial(fit_all, others)], task.n_jobs)
    probabilities = {name: each for learner in learners for name, each in found[learner].items()}
    sources = {name: learner for learner in learners for name in found[learner]}
    frequencies = np.bincount(task.partition.labels, minlength=task.n_classes) / len(task.rows)
    return OutOfFold(probabilities, *task.partition, frequencies, sources).first(task.n_scored)


def _folds(task: CrossFitting, rule: Rule, space: Representation) -> Sequence[int | None]:
    return range(len(task.scored)) if len(task.points(space)) > 1 or rule.is_by_fold else [None]


def _is_outdone(task: CrossFitting, candidates: Iterable[Array], rivals: Iterable[Array]) -> bool:
    """Whether some probabilities all err far more in the first fold than a rival, and by more than chance."""
    first = task.scored[0]

    def fewest_mistakes(answers: Iterable[Array]) -> int:
        mistakes = (each[first].argmax(axis=1) != task.partition.labels[first] for each in answers)
        return min((int(each.sum()) for each in mistakes), default=len(first))

    best = fewest_mistakes(rivals)
    return bool(fewest_mistakes(candidates) > 1.2 * best + 2 * np.sqrt(best) + 2)
