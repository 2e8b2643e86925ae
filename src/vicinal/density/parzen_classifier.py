"""Posteriors directly: P(ωᵢ|x) ≈ kᵢ/k in a window of fixed size."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import check_n_jobs
from vicinal.classify import inputs
from vicinal.density.bandwidth import as_parameter, given_window
from vicinal.density.base import finite_rows
from vicinal.density.geometry import Geometry, geometry_of
from vicinal.density.kernels import Kernel, kernel_named
from vicinal.density.sample import distinct
from vicinal.density.sums import WindowSums
from vicinal.search import Index
from vicinal.search.sampling import sample_of

# Rows are left out one at a time for about this many operations for each width, but between these numbers of rows.
_EFFORT, _LEAST_PROBES, _MOST_PROBES = 1 << 32, 500, 10_000


class Electorate:
    """The distinct training points, and the votes that each holds for each class."""

    def __init__(self, points: Array, votes: csr_array, geometry: Geometry, kernel: Kernel, n_jobs: int | None) -> None:
        self.points, self.votes, self.geometry, self.kernel, self.n_jobs = points, votes, geometry, kernel, n_jobs
        self.index = Index(points, "minkowski", n_jobs=n_jobs, p=geometry.p, expected_k=2)
        by_class = votes.tocsc()
        members, weights = (np.split(each, by_class.indptr[1:-1]) for each in (by_class.indices, by_class.data))
        self._sums = [
            WindowSums(points[rows], geometry, kernel, its) for rows, its in zip(members, weights, strict=True)
        ]

    def log_votes(self, points: Array, width: float, **options: Any) -> Array:
        columns = np.full((len(points), len(self._sums)), -np.inf)
        for number, sums in enumerate(self._sums):
            if len(sums.points):
                columns[:, number] = sums.log_sums(points, width, n_jobs=self.n_jobs, **options)
        return columns

    def nearest_votes(self, points: Array, skip_own: bool = False) -> Array:
        """The votes in the smallest window that is not empty."""
        radii = self.index.query(points, 1 + skip_own)[0][:, -1]
        distances, rows, offsets = self.index.query_radius(points, radii)
        counted = distances > 0 if skip_own else np.ones(len(rows))
        return (csr_array((counted, rows, offsets), (len(points), len(self.points))) @ self.votes).toarray()


class ParzenClassifier(ClassifierMixin, BaseEstimator):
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

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the rows and choose the width. Weights multiply votes; if all are whole numbers, they count copies."""
        check_n_jobs(self.n_jobs)
        rows, kernel = finite_rows(self, X, fitting=True), kernel_named(self.kernel)
        classes, labels = inputs.check_classes(self, y, len(rows))
        weights, ballots = _weights_and_ballots(sample_weight, len(rows))
        given = None if sample_weight is None else np.array(sample_weight, np.float64)
        self._training = rows.copy(), classes[labels], given  # for model files
        if not weights.all():
            rows, labels, ballots, weights = (each[weights > 0] for each in (rows, labels, ballots, weights))
        totals, priors = np.bincount(labels, weights, len(classes)), inputs.check_priors(self.priors, [classes])[0]
        if priors is not None:
            factors = (priors / np.where(totals > 0, totals, 1))[labels]
            weights, ballots = weights * factors, ballots * factors
            if not weights.any():
                raise ValueError("priors give no probability to any class that has weight")
            rows, labels, ballots, weights = (each[weights > 0] for each in (rows, labels, ballots, weights))
        geometry = geometry_of(rows, self.metric, self.metric_params, kernel)
        is_auto = isinstance(self.bandwidth, str) and self.bandwidth == "auto"
        window = _spread(geometry, rows) if is_auto else given_window(self.bandwidth, rows.shape[1], ("auto",))
        geometry, width = geometry.in_units_of(window)
        points = geometry.points(rows)
        firsts, groups = distinct(points)
        votes = csr_array((weights, (groups, labels)), (len(firsts), len(classes)))
        self._electorate, self._width = Electorate(points[firsts], votes, geometry, kernel, self.n_jobs), width
        self.bandwidths_ = self.loo_errors_ = np.empty(0)
        if is_auto and len(firsts) > 1:
            trial = LeaveOneOut(self._electorate, groups, labels, weights, ballots)
            self._width, widths, self.loo_errors_ = trial.choose(width)
            self.bandwidths_, window = widths * (window / width), np.asarray(self._width * (window / width))
        self.classes_, self.bandwidth_ = classes, as_parameter(window)
        return self

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return each class's share of the vote, with shape (n_queries, n_classes)."""
        rows = finite_rows(self, X, fitting=False)
        points = self._electorate.geometry.points(rows)
        log_votes = self._electorate.log_votes(points, self._width)
        if (empty := log_votes.max(axis=1) == -np.inf).any():
            with np.errstate(divide="ignore"):
                log_votes[empty] = np.log(self._electorate.nearest_votes(points[empty]))
        return softmax(log_votes, axis=1)

    def predict(self, X: ArrayLike) -> Array:
        """Return the class with the most votes. Of equal ones, the lowest label."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")


class LeaveOneOut:
    """Classifying training rows by the others. A row gives up its `ballot`, and its copies keep theirs."""

    def __init__(self, electorate: Electorate, groups: Array, labels: Array, weights: Array, ballots: Array) -> None:
        count = _EFFORT // (len(electorate.points) * (electorate.points.shape[1] + 8))
        rows = sample_of(np.arange(len(groups)), min(max(count, _LEAST_PROBES), _MOST_PROBES))
        probes, self._places = np.unique(groups[rows], return_inverse=True)
        self._electorate, self._points = electorate, electorate.points[probes]
        self._truths = labels[rows, None] == np.arange(electorate.votes.shape[1])
        self._shares = weights[rows] / weights[rows].sum()
        here = electorate.votes[groups[rows]].toarray()
        copies = here - self._truths * ballots[rows, None]
        with np.errstate(divide="ignore"):
            self._log_copies = np.log(np.where(copies > 1e-12 * here, copies, 0.0))
            self._log_nearest = np.log(electorate.nearest_votes(self._points, skip_own=True))[self._places]

    def losses(self, width: float) -> tuple[float, float]:
        """The error and the Brier score, rounded so that the order of a sum cannot decide between widths."""
        log_votes = self._electorate.log_votes(self._points, width, rtol=1e-6, skip_own=True)[self._places]
        log_votes = np.logaddexp(log_votes, self._log_copies)
        empty = log_votes.max(axis=1, keepdims=True) == -np.inf
        posteriors = softmax(np.where(empty, self._log_nearest, log_votes), axis=1)
        winners = posteriors > posteriors.max(axis=1, keepdims=True) - 1e-12
        errors = 1 - (winners & self._truths).sum(axis=1) / winners.sum(axis=1)
        squares = ((posteriors - self._truths) ** 2).sum(axis=1)
        return round(float((self._shares * errors).sum()), 12), round(float((self._shares * squares).sum()), 4)

    def choose(self, spread: float) -> tuple[float, Array, Array]:
        """The best width, all that were tried, and their errors. They span the rows' spacing and spread."""
        electorate = self._electorate
        spacing = float(np.median(electorate.geometry.lengths(electorate.index.query(self._points, 2)[0][:, 1])))
        dimension = electorate.geometry.dimension
        unit = 1 / math.sqrt(electorate.kernel.mean_square(dimension))
        least = unit * spacing / 4
        widths = np.geomspace(least, max(4 * unit * min(spread, 1e6 * spacing), 16 * least), 12)
        tried = {width: self.losses(width) for width in widths.tolist()}

        def best() -> float:
            return min(tried, key=lambda width: (tried[width], -width))

        for ratio in (widths[1] / widths[0]) ** np.array([1 / 2, 1 / 4, 1 / 8]):
            tried |= {width: self.losses(width) for width in (best() / ratio, best() * ratio)}
        return best(), np.array(sorted(tried)), np.array([tried[width][0] for width in sorted(tried)])


def _weights_and_ballots(sample_weight: ArrayLike | None, n_rows: int) -> tuple[Array, Array]:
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
