"""Posteriors directly: P(ωᵢ|x) ≈ kᵢ/k in a window of fixed size."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from vicinal._data.sampling import sample_of
from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.threads import check_n_jobs
from vicinal.classify import inputs
from vicinal.classify.estimator import Classifier, State, atomic
from vicinal.density.bandwidth import as_parameter, given_window
from vicinal.density.base import finite_rows
from vicinal.density.class_sums import ClassSums
from vicinal.density.geometry import Geometry, geometry_of
from vicinal.density.kernels import kernel_named

# Rows are left out one at a time for about this many operations for each width, but between these numbers of rows.
_EFFORT, _LEAST_PROBES, _MOST_PROBES = 1 << 32, 500, 10_000
# Votes that are held at once in leaving rows out.
_MOST_VOTES = 1 << 21


class ParzenClassifier(Classifier):
    """Give each query the class with the most votes in a window around it, each vote weighted by the kernel.

    A window that is empty grows until it reaches the nearest row, so those queries follow the nearest-neighbour rule.

    Parameters
    ----------
    bandwidth : "auto", or a numeric bandwidth as for `KernelDensity`, default="auto"
        "auto" is the one width with the least leave-one-out error. Ties go to the best Brier score.
    kernel, metric, metric_params, n_jobs
        As for `KernelDensity`.
    priors : "uniform", array-like of shape (n_classes,) or dict, optional
        As for `KNeighborsClassifier`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    bandwidth_ : float or ndarray
    bandwidths_, loo_errors_ : ndarray
        The widths that "auto" tried, in rising order, and the leave-one-out error of each. Otherwise empty.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = ParzenClassifier(bandwidth=3, kernel="hypercube").fit([[0.0], [1.0], [2.0], [6.0]], [0, 0, 1, 1])
    >>> model.predict_proba([[1.0], [9.0]]).round(2)
    array([[0.67, 0.33],
           [0.  , 1.  ]])
    """

    _saved_attributes = ("bandwidth_", "bandwidths_", "loo_errors_")
    _fixed_by_fit = ("kernel", "metric", "metric_params", "priors")

    def __init__(
        self,
        bandwidth: str | ArrayLike = "auto",
        *,
        kernel: str = "gaussian",
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        priors: inputs.Priors = None,
        n_jobs: int | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.metric = metric
        self.metric_params = metric_params
        self.priors = priors
        self.n_jobs = n_jobs

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the rows and choose the width. Weights multiply votes; if all are whole numbers, they count copies."""
        check_n_jobs(self.n_jobs)
        rows, kernel = finite_rows(self, X, fitting=True), kernel_named(self.kernel)
        classes, labels = inputs.check_classes(self, y, len(rows))
        weights, units = _weights_and_units(sample_weight, len(rows))
        given = None if sample_weight is None else np.full(len(rows), np.asarray(sample_weight, np.float64))
        self._training = rows.copy(), classes[labels], given  # for model files
        if not weights.all():
            rows, labels, units, weights = (each[weights > 0] for each in (rows, labels, units, weights))
        totals, priors = np.bincount(labels, weights, len(classes)), inputs.check_priors(self.priors, [classes])[0]
        if priors is not None:
            factors = (priors / np.where(totals > 0, totals, 1))[labels]
            weights, units = weights * factors, units * factors
            if not weights.any():
                raise ValueError("priors give no probability to any class that has weight")
            rows, labels, units, weights = (each[weights > 0] for each in (rows, labels, units, weights))
        geometry = geometry_of(rows, self.metric, self.metric_params, kernel)
        is_auto = isinstance(self.bandwidth, str) and self.bandwidth == "auto"
        window = _spread(geometry, rows) if is_auto else given_window(self.bandwidth, rows.shape[1], ("auto",))
        geometry, width = geometry.in_units_of(window)
        class_sums = ClassSums(geometry.points(rows), labels, weights, len(classes), geometry, kernel, self.n_jobs)
        self._class_sums, self._width = class_sums, width
        self.bandwidths_ = self.loo_errors_ = np.empty(0)
        if is_auto and len(class_sums.points) > 1:
            self._width, widths, self.loo_errors_ = LeaveOneOut(class_sums, labels, weights, units).choose(width)
            self.bandwidths_, window = widths * (window / width), np.asarray(self._width * (window / width))
        self.classes_, self.bandwidth_ = classes, as_parameter(window)
        return self

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return each class's share of the vote, with shape (n_queries, n_classes)."""
        if not len(rows := finite_rows(self, X, fitting=False)):
            return np.empty((0, len(self.classes_)))
        points = self._class_sums.geometry.points(rows)
        votes = np.ascontiguousarray(self._class_sums.votes(points, [self._width])[0][0].T)
        if (is_empty := ~votes.any(axis=1)).any():
            votes[is_empty] = self._class_sums.nearest_votes(points[is_empty]).toarray()
        votes /= votes.sum(axis=1, keepdims=True)
        return votes

    def predict(self, X: ArrayLike) -> Array:
        """Return the class with the most votes. Of equal ones, the lowest label."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def _saved_data(self) -> State:
        return dict(zip(("X", "y", "sample_weight"), self._training, strict=True))

    def _restore(self, state: State) -> None:
        self.set_params(bandwidth=self.bandwidth_).fit(state["X"], state["y"], state["sample_weight"])


class LeaveOneOut:
    """Classifying training rows by the others. A row gives up one unit of weight; its duplicates keep theirs."""

    def __init__(self, class_sums: ClassSums, labels: Array, weights: Array, units: Array) -> None:
        count = _EFFORT // (len(class_sums.points) * (class_sums.points.shape[1] + 8))
        rows = sample_of(np.arange(len(labels)), min(max(count, _LEAST_PROBES), _MOST_PROBES))
        rows = rows[np.argsort(class_sums.groups[rows], kind="stable")]
        self._class_sums, self._groups, self._labels = class_sums, class_sums.groups[rows], labels[rows]
        self._shares, self._units = weights[rows] / weights[rows].sum(), units[rows]

    def losses(self, widths: Sequence[float]) -> dict[float, tuple[float, float]]:
        """Each width's error and Brier score, rounded so that the order of a sum cannot decide between widths."""
        errors, squares = np.zeros((2, len(widths)))
        for piece in spans(len(self._groups), _MOST_VOTES // (len(widths) * self._class_sums.n_classes) + 1):
            labels, shares = self._labels[piece], self._shares[piece]
            for at, votes in enumerate(self._votes(piece, widths)):
                totals, own = votes.sum(axis=0), votes[labels, np.arange(len(labels))]
                votes /= totals
                own /= totals
                least = votes.max(axis=0) - 1e-12
                errors[at] += np.einsum("i,i", shares, 1 - (own > least) / (votes > least).sum(axis=0))
                squares[at] += np.einsum("i,i", shares, np.einsum("ij,ij->j", votes, votes) - 2 * own + 1)
        return dict(zip(widths, zip(errors.round(12).tolist(), squares.round(4).tolist(), strict=True), strict=True))

    def _votes(self, piece: slice, widths: Sequence[float]) -> Iterator[Array]:
        """For each width, the other rows' votes by [class, row]."""
        groups, places = np.unique(self._groups[piece], return_inverse=True)
        found = self._class_sums.votes(self._class_sums.points[groups], widths, rtol=1e-6, skip_own=True)
        copies = self._class_sums.class_weights[self._groups[piece]].tocoo()
        left = copies.data - (copies.col == self._labels[piece][copies.row]) * self._units[piece][copies.row]
        rows, labels, left = (each[left > 1e-12 * copies.data] for each in (copies.row, copies.col, left))
        for votes, log_units in zip(*found, strict=True):
            if len(groups) < len(places):
                votes, log_units = votes.take(places, axis=1), log_units[places]
            votes[:, rows] *= np.exp(log_units[rows])
            votes[labels, rows] += left
            if (is_empty := ~votes.any(axis=0)).any():
                votes[:, is_empty] = self._nearest_votes[piece][is_empty].toarray().T
            yield votes

    @functools.cached_property
    def _nearest_votes(self) -> csr_array:
        return self._class_sums.nearest_votes(self._class_sums.points[self._groups], skip_own=True)

    def choose(self, spread: float) -> tuple[float, Array, Array]:
        """The best width, all that were tried, and their errors. They span the rows' spacing and spread."""
        class_sums = self._class_sums
        gaps = class_sums.index.query(class_sums.points[np.unique(self._groups)], 2)[0][:, 1]
        spacing = float(np.median(class_sums.geometry.lengths(gaps)))
        dimension = class_sums.geometry.dimension
        unit = 1 / math.sqrt(class_sums.kernel.mean_square(dimension))
        least = unit * spacing / 4
        widths = np.geomspace(least, max(4 * unit * min(spread, 1e6 * spacing), 16 * least), 12)
        tried = self.losses(widths.tolist())

        def best() -> float:
            return min(tried, key=lambda width: (tried[width], -width))

        for ratio in (widths[1] / widths[0]) ** np.array([1 / 2, 1 / 4, 1 / 8]):
            tried |= self.losses([best() / ratio, best() * ratio])
        return best(), np.array(sorted(tried)), np.array([tried[width][0] for width in sorted(tried)])


def _weights_and_units(sample_weight: ArrayLike | None, n_rows: int) -> tuple[Array, Array]:
    """Each row's weight, and the part of it that leaving one row out takes away."""
    weights = inputs.check_sample_weight(sample_weight, n_rows)
    if weights is None:
        return np.ones(n_rows), np.ones(n_rows)
    given = np.asarray(sample_weight, np.float64)
    return weights, weights if (given % 1).any() else np.full(n_rows, weights.max() / given.max())


def _spread(geometry: Geometry, rows: Array) -> Array:
    """Half the diagonal of the box around the rows, or 1 if they are all equal."""
    halves = np.ptp(geometry.points(rows), axis=0) / 2
    return np.array(halves.max() * np.linalg.norm(halves / halves.max(), geometry.p) if halves.any() else 1.0)
