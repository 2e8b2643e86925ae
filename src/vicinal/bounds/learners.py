"""The base learners, and their out-of-fold probabilities.

A base learner is a rule in a space. No probability has seen a label of its own row's group: neighbours come from other
groups, and all that is fitted to labels is fitted without the row's fold. Scalings use no labels and are fitted once.

To add a learner, write its rule or its space, and list the pair in `base_learners`.
"""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning

from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded, without_openmp
from vicinal._runtime.threads import run
from vicinal.bounds.discriminative import (
    Fold,
    boosted_posteriors,
    kernel_posteriors,
    logistic_posteriors,
    sparse_logistic_posteriors,
)
from vicinal.bounds.local import KS, WIDTHS, local_posteriors, neighbor_table
from vicinal.bounds.mixtures import parametric_posteriors
from vicinal.learned import LearnedNeighborsClassifier
from vicinal.scaling import LinearMap, standard
from vicinal.scaling.learned import MOST_DIMENSIONS, learn_metrics, principal_axes
from vicinal.search.pairwise.shard import Matrix
from vicinal.selection.folds import Partition, deal_folds
from vicinal.selection.progress import Progress

# Fits take more rows where columns and classes are few.
_ROWS_FOR_FITS, _CELLS_FOR_FITS = 15_000, 800_000
_ROWS_FOR_AXES, _PRINCIPAL_AXES = 5_000, 40
_STEPS_FOR_SPACE = 400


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
        self.rows, self.n_classes, self.n_scored, self.n_jobs = rows, n_classes, n_scored, n_jobs
        self.partition: Partition = deal_folds(labels, np.unique(groups, return_inverse=True)[1])
        self.is_known = _every_other_group(self.partition) if halved else np.ones(len(rows), bool)
        folds, most = self.partition.folds, max(_ROWS_FOR_FITS, _CELLS_FOR_FITS // (rows.shape[1] + 4 * n_classes))
        training = [np.flatnonzero(folds != fold)[:most] for fold in np.unique(folds[:n_scored])]
        self.training = [each[self.is_known[each]] for each in training]
        self.scored = [np.flatnonzero(folds[:n_scored] == fold) for fold in np.unique(folds[:n_scored])]
        self.learned, self.n_fitted = learned, max(most, n_scored)
        self.rivals: list[Array] = []  # The probabilities found so far.
        self._points: dict[Representation, list[Array]] = {}
        self._maps: list[LinearMap] = []

    @property
    def is_wide(self) -> bool:
        return self.rows.shape[1] > MOST_DIMENSIONS

    def is_outdone(self, candidates: list[Array]) -> bool:
        """Whether some probabilities for the first fold all err far more than a rival, and by more than chance."""
        first = self.scored[0]

        def fewest_mistakes(answers: Iterable[Array]) -> int:
            return min(
                (int((each.argmax(axis=1) != self.partition.labels[first]).sum()) for each in answers),
                default=len(first),
            )

        best = fewest_mistakes(each[first] for each in self.rivals)
        return bool(self.is_known.all() and fewest_mistakes(candidates) > 1.2 * best + 2 * np.sqrt(best) + 2)

    def points(self, space: "Representation") -> list[Array]:
        """All rows in a space: one array for each fold, or one for all if the space used no labels."""
        if space not in self._points:
            self._points[space] = space.make(self)
        return self._points[space]

    def metrics(self) -> tuple[Array, list[LinearMap]]:
        """Points, and for each fold the metric that was learned for them."""
        source = self.rows if self.is_wide else self.points(SCORES)[0]
        self._maps = self._maps or learn_metrics(source, *self.partition[:2], self.training, self.n_jobs)
        return source, self._maps


def _every_other_group(partition: Partition) -> Array:
    """Mark half of the groups in each fold, class by class, and at least one."""
    firsts = np.unique(partition.groups, return_index=True)[1]
    order = np.lexsort((firsts, partition.labels[firsts], partition.folds[firsts]))
    folds = partition.folds[firsts[order]]
    return np.isin(partition.groups, order[(np.arange(len(order)) - np.searchsorted(folds, folds)) % 2 == 0])


class Representation(NamedTuple):
    name: str
    make: Callable[[CrossFitting], list[Array]]


# Given the points of a space, a rule yields the name of each variant, some scored rows, and their probabilities.
Rule = Callable[[CrossFitting, list[Array]], Iterable[tuple[str, Array, Array]]]
Learner = tuple[Rule, Representation]


def out_of_fold(task: CrossFitting, learners: Sequence[Learner], report: Progress) -> OutOfFold:
    found: dict[str, Array] = {}
    sources: dict[str, Learner] = {}
    for number, (rule, space) in enumerate(learners, 1):
        report(f"base learners {number} of {len(learners)}, in {space.name}")
        for variant, rows, probabilities in rule(task, task.points(space)):
            if (name := f"{variant} in {space.name}") not in found:
                found[name] = np.empty((task.n_scored, task.n_classes), np.float32)
            found[name][rows], sources[name] = probabilities, (rule, space)
        task.rivals = list(found.values())
    frequencies = np.bincount(task.partition.labels, minlength=task.n_classes) / len(task.rows)
    return OutOfFold(found, *task.partition, frequencies, sources).first(task.n_scored)


def base_learners(task: CrossFitting, cheap: bool = False) -> list[Learner]:
    """The cheap ones give three arrays of probabilities in place of some seventy, and fit nothing by iteration."""
    plain = [PRINCIPAL] if task.is_wide else [STANDARD, SCORES]
    if cheap:
        return [(_local([16], {}), GIVEN), (_local([16], {}), plain[0]), (_fitted(_discriminant), plain[0])]
    neighbors, densities = _local(KS, WIDTHS), _fitted(_densities)
    if task.sparse_rows is not None:
        on_axes = [(neighbors, GIVEN), (densities, plain[0]), (_smooth(by_column=False), GIVEN)]
        return [(neighbors, SPARSE), (_fitted(sparse_logistic_posteriors), SPARSE), *on_axes]
    # Many columns are often on one scale, as pixels and embeddings are, and then their spreads say what matters.
    wide = [(_smooth(by_column=True), STANDARD_BY_RULE), (_smooth(by_column=False, n_stretches=1), GIVEN)]
    narrow = [(_smooth(by_column=True), STANDARD), (_smooth(by_column=True, n_stretches=3), SCORES)]
    return [
        *((neighbors, space) for space in (GIVEN, *plain, LEARNED)),
        *((densities, space) for space in (*plain, LEARNED_AXES, *([] if task.is_wide else USEFUL))),
        *(wide if task.is_wide else narrow),
        (_fitted(boosted_posteriors, is_costly=True), GIVEN),
        (_learned_vote, NETWORK_BY_RULE),
    ]


def _local(ks: Sequence[int], widths: dict[str, float]) -> Rule:
    def rule(task: CrossFitting, points: list[Array]) -> Iterator[tuple[str, Array, Array]]:
        scored = task.scored if len(points) > 1 else [np.arange(task.n_scored)]
        for each, queries in zip(points, scored, strict=True):
            distances, rows = neighbor_table(
                each, task.partition, queries, max(ks), task.n_jobs, task.is_known, task.device
            )
            for name, found in local_posteriors(distances, task.partition.labels[rows], task.n_classes, ks, widths):
                yield name, queries, found

    return rule


def _fitted(fit: Callable[[Fold], Iterable[tuple[str, Array]]], is_costly: bool = False) -> Rule:
    """The rule that calls `fit` for each fold, each on one thread, so that the thread count changes no result.

    A costly one is given up if it is outdone in the first fold, since stacking would hardly use it.
    """

    def rule(task: CrossFitting, points: list[Array]) -> Iterator[tuple[str, Array, Array]]:
        answers: dict[int, list[tuple[str, Array]]] = {}
        (labels, groups, _), given_up = task.partition, threading.Event()

        def fit_fold(at: int) -> None:
            if given_up.is_set():
                return
            known, own = task.training[at], points[at % len(points)]
            fold = Fold(own[known], labels[known], groups[known], own[task.scored[at]], task.n_classes)
            with without_openmp():
                answers[at] = list(fit(fold))
            if is_costly and at == 0 and task.is_outdone([found for _, found in answers[0]]):
                given_up.set()

        with single_threaded(), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # The steps are limited on purpose.
            warnings.filterwarnings("ignore", "The number of unique classes")
            run(fit_fold, range(len(task.scored)), task.n_jobs)
        for at, queries in enumerate([] if given_up.is_set() else task.scored):
            yield from ((name, queries, found) for name, found in answers.pop(at))

    return rule


def _learned_vote(task: CrossFitting, points: list[Array]) -> Iterator[tuple[str, Array, Array]]:
    """The estimator holds out folds of its own. A row that it has not learned from is scored in any fold's space."""
    (labels, groups, _), scored = task.partition, np.arange(task.n_scored)
    known, others = np.flatnonzero(task.is_known[: task.n_fitted]), scored[~task.is_known[scored]]
    if task.learned is not None:
        yield "Parzen window", scored, task.learned[scored]
    elif np.ptp(groups[known]):
        model = LearnedNeighborsClassifier(max_steps=_STEPS_FOR_SPACE, repeats="independent", n_jobs=task.n_jobs)
        model.fit(points[0][known], labels[known], groups[known])
        found = np.zeros((len(task.is_known[: task.n_fitted]), task.n_classes))
        found[np.ix_(known, model.classes_)] = model.held_out_proba_
        if len(others):
            found[np.ix_(others, model.classes_)] = model.predict_proba_held_out(points[0][others], others % len(known))
        yield "Parzen window", scored, found[scored]


def _smooth(by_column: bool, n_stretches: int = 0) -> Rule:
    def fit(fold: Fold) -> Iterator[tuple[str, Array]]:
        fold = fold.scaled(by_column)
        yield from logistic_posteriors(fold)
        yield from kernel_posteriors(fold, n_stretches)

    return _fitted(fit, is_costly=True)


def _densities(fold: Fold) -> Iterator[tuple[str, Array]]:
    return parametric_posteriors(fold.points, fold.labels, fold.queries, fold.n_classes)


def _discriminant(fold: Fold) -> list[tuple[str, Array]]:
    return [next(_densities(fold))]


def _normal_scores(task: CrossFitting) -> list[Array]:
    """Each column made normal through its ranks, which undoes any increasing function of it."""
    return [ndtri(rankdata(task.rows, axis=0) / (len(task.rows) + 1))]


def _principal(task: CrossFitting) -> list[Array]:
    sample = task.rows[:_ROWS_FOR_AXES].astype(np.float64)
    centre, unit = sample.mean(axis=0), np.ptp(sample, axis=0).max() or 1
    with single_threaded():
        axes = principal_axes((sample - centre) / unit, _PRINCIPAL_AXES)
    return [LinearMap(centre, np.full(len(centre), unit), np.ascontiguousarray(axes)).apply(task.rows, task.n_jobs)]


def _learned(task: CrossFitting) -> list[Array]:
    source, maps = task.metrics()
    return [each.apply(source, task.n_jobs) for each in maps]


def _leading_axes(images: Array) -> Array:
    """Drop the directions that a learned metric has all but flattened: a density would blow them up again."""
    with single_threaded():
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(images[:_ROWS_FOR_AXES], rowvar=False)))
        n_flat = np.count_nonzero(variances.cumsum() < 0.05 * variances.sum())
        return images @ axes[:, n_flat:][:, -_PRINCIPAL_AXES:]


def _useful(space: Representation) -> Representation:
    def make(task: CrossFitting) -> list[Array]:
        return [task.points(space)[0][:, _useful_columns(each)] for each in task.metrics()[1]]

    return Representation(f"the useful {space.name}", make)


def _useful_columns(learned: LinearMap) -> Array:
    """Split the columns in two by the weight that a learned metric gives them, and keep the heavier part."""
    assert learned.matrix is not None
    weights = np.sqrt(np.linalg.norm(learned.matrix, axis=1))
    order, width = np.argsort(-weights, kind="stable"), len(weights)
    sizes = np.arange(1, width + 1)
    separation = (weights[order] - weights.mean()).cumsum() ** 2 / (sizes * np.maximum(width - sizes, 1))
    return order[: separation.argmax() + 1]


GIVEN = Representation("given columns", lambda task: [task.rows])
SPARSE = Representation("sparse columns", lambda task: [task.sparse_rows])
STANDARD = Representation("standardised columns", lambda task: [standard(task.rows).apply(task.rows, task.n_jobs)])
STANDARD_BY_RULE = Representation(STANDARD.name, GIVEN.make)  # Saves a copy of all the rows.
NETWORK_BY_RULE = Representation("a learned space", GIVEN.make)
SCORES = Representation("normal scores", _normal_scores)
PRINCIPAL = Representation("principal axes", _principal)
LEARNED = Representation("a learned metric", _learned)
LEARNED_AXES = Representation(LEARNED.name, lambda task: [_leading_axes(each) for each in task.points(LEARNED)])
USEFUL = _useful(STANDARD), _useful(SCORES)
