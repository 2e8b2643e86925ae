"""Held-out posteriors by every route: neighbours, Parzen windows and parametric densities, in several representations.

No posterior has seen the label of its own row. Scalings use no labels and are fitted once; learned metrics and
densities are fitted without the row's fold.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from vicinal._kernels.learning.every_k import N_FOLDS
from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import run
from vicinal.bounds.mixtures import parametric_posteriors
from vicinal.bounds.vicinity import local_posteriors
from vicinal.scaling import LinearMap, standard
from vicinal.scaling.learned import MOST_DIMENSIONS, learn_metrics, principal_axes
from vicinal.selection.progress import Progress
from vicinal.selection.sample import deal_folds, training_rows

_ROWS_FOR_DENSITIES, _ROWS_FOR_AXES = 12_000, 5_000
_PRINCIPAL_AXES = 40


class Opinions(NamedTuple):
    """What each route makes of some rows."""

    posteriors: dict[str, Array]  # For each route, of shape (rows, classes).
    labels: Array
    folds: Array
    frequencies: Array  # Of the classes.


_remembered: ContextVar[list[tuple[Array, Array, Opinions]] | None] = ContextVar("remembered", default=None)


@contextmanager
def remembering() -> Iterator[None]:
    """Within this block, `consult` works only once on the same rows."""
    token = _remembered.set([])
    try:
        yield
    finally:
        _remembered.reset(token)


def consult(
    rows: Array, labels: Array, n_classes: int, n_scored: int, n_jobs: int | None, report: Progress
) -> Opinions:
    """Classify the first `n_scored` rows by every route. The rows must be in random order."""
    memory = _remembered.get()
    for known_rows, known_labels, opinions in memory or ():
        is_alike = (len(opinions.labels), len(opinions.frequencies)) == (n_scored, n_classes)
        if is_alike and np.array_equal(known_labels, labels) and np.array_equal(known_rows, rows):
            return opinions
    opinions = _ask_all(rows, labels, n_classes, n_scored, n_jobs, report)
    if memory is not None:
        memory.append((rows, labels, opinions))
    return opinions


def _ask_all(
    rows: Array, labels: Array, n_classes: int, n_scored: int, n_jobs: int | None, report: Progress
) -> Opinions:
    panel = _Panel(labels, n_classes, n_scored, n_jobs)
    is_wide = rows.shape[1] > MOST_DIMENSIONS
    if is_wide:
        plain = {"principal axes": _project(rows, n_jobs)}
    else:
        plain = {"standardised columns": standard(rows).apply(rows, n_jobs), "normal scores": _scores(rows)}
    report(f"neighbours of {n_scored:,} among {len(rows):,} rows")
    panel.ask_neighbors("given columns", [rows])
    for name, points in plain.items():
        report(f"neighbours and densities in {name}")
        panel.ask_neighbors(name, [points])
        panel.ask_densities(name, [points] * N_FOLDS)

    report("learning a metric")
    source = rows if is_wide else plain["normal scores"]
    maps = learn_metrics(source, labels, None, panel.training, n_jobs)
    report("neighbours and densities in the learned metric")
    images = [each.apply(source, n_jobs) for each in maps]
    panel.ask_neighbors("a learned metric", images)
    panel.ask_densities("a learned metric", [_leading_axes(each) for each in images])
    if not is_wide:
        for name, points in plain.items():
            panel.ask_densities(f"the useful {name}", [points[:, _useful_columns(each)] for each in maps])
    return panel.opinions()


class _Panel:
    """Collects posteriors. Points come as one array for each fold, or as one for all."""

    def __init__(self, labels: Array, n_classes: int, n_scored: int, n_jobs: int | None) -> None:
        sample = deal_folds(labels, np.arange(len(labels)))
        self.training, self._folds = training_rows(sample), sample.folds[:n_scored]
        self._scored = [np.flatnonzero(self._folds == fold) for fold in range(N_FOLDS)]
        self._labels, self._n_jobs, self._shape = labels, n_jobs, (n_scored, n_classes)
        self._posteriors: dict[str, Array] = {}

    def ask_neighbors(self, space: str, points: list[Array]) -> None:
        scored = self._scored if len(points) > 1 else [np.arange(self._shape[0])]
        for each, queries in zip(points, scored, strict=True):
            self._note(space, queries, local_posteriors(each, self._labels, queries, self._shape[1], self._n_jobs))

    def ask_densities(self, space: str, points: list[Array]) -> None:
        answers: dict[int, list[tuple[str, Array]]] = {}

        def fit(fold: int) -> None:
            known, queries = self.training[fold][:_ROWS_FOR_DENSITIES], points[fold][self._scored[fold]]
            answers[fold] = list(
                parametric_posteriors(points[fold][known], self._labels[known], queries, self._shape[1])
            )

        with single_threaded():
            run(fit, range(N_FOLDS), self._n_jobs)
        for fold, queries in enumerate(self._scored):
            self._note(space, queries, answers[fold])

    def opinions(self) -> Opinions:
        frequencies = np.bincount(self._labels, minlength=self._shape[1]) / len(self._labels)
        return Opinions(self._posteriors, self._labels[: self._shape[0]], self._folds, frequencies)

    def _note(self, space: str, queries: Array, answers: Iterable[tuple[str, Array]]) -> None:
        for rule, posteriors in answers:
            self._posteriors.setdefault(f"{rule} in {space}", np.empty(self._shape, np.float32))[queries] = posteriors


def _scores(rows: Array) -> Array:
    """Each column made normal through its ranks, which undoes any increasing function of it."""
    return ndtri(rankdata(rows, axis=0) / (len(rows) + 1))


def _project(rows: Array, n_jobs: int | None) -> Array:
    sample = rows[:_ROWS_FOR_AXES].astype(np.float64)
    centre, unit = sample.mean(axis=0), np.ptp(sample, axis=0).max() or 1
    with single_threaded():
        axes = principal_axes((sample - centre) / unit, _PRINCIPAL_AXES)
    return LinearMap(centre, np.full(len(centre), unit), np.ascontiguousarray(axes)).apply(rows, n_jobs)


def _leading_axes(images: Array) -> Array:
    """Drop the directions that a learned metric has all but flattened: a density would blow them up again."""
    with single_threaded():
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(images[:_ROWS_FOR_AXES], rowvar=False)))
        n_flat = np.count_nonzero(variances.cumsum() < 0.05 * variances.sum())
        return images @ axes[:, n_flat:][:, -_PRINCIPAL_AXES:]


def _useful_columns(learned: LinearMap) -> Array:
    """Split the columns in two by the weight that a learned metric gives them, and keep the heavier part."""
    assert learned.matrix is not None
    weights = np.sqrt(np.linalg.norm(learned.matrix, axis=1))
    order, width = np.argsort(-weights, kind="stable"), len(weights)
    sizes = np.arange(1, width + 1)
    separation = (weights[order] - weights.mean()).cumsum() ** 2 / (sizes * np.maximum(width - sizes, 1))
    return order[: separation.argmax() + 1]
