"""The local outlier factor (Breunig, Kriegel, Ng and Sander, 2000): how much denser a row's neighbours lie than it."""

import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors as sklearn_neighbors
from sklearn.utils.metaestimators import available_if

from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import map_spans
from vicinal.classify import inputs
from vicinal.classify.neighbors import KNeighborsQueries
from vicinal.metrics import require_distance
from vicinal.search import Index

# scikit-learn adds this to each mean distance, so that duplicates have a finite density.
_LEAST_REACH = 1e-10
_ABSURD_FACTOR = 1e7
_PIECE = 1 << 16


class LocalOutlierFactor(KNeighborsQueries, sklearn_neighbors.LocalOutlierFactor):
    """Score each row by the density of its k neighbours over its own, as scikit-learn does.

    Parameters
    ----------
    n_neighbors : int, default=20
    algorithm, leaf_size, metric, p, metric_params, n_jobs, device
        As for `NearestNeighbors`, whose attributes it also has.
    contamination : "auto" or float, default="auto"
        The share of the training rows to call outliers, at most 0.5. "auto" takes those with a factor above 1.5.
    novelty : bool, default=False
        Whether it judges new rows, by `predict`, `decision_function` and `score_samples`, or its own, by `fit_predict`.

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        About -1 for an ordinary training row, and lower for an outlier.
    offset_ : float
        Rows that score lower are outliers.
    n_neighbors_ : int
        Less than `n_neighbors` if there are too few rows.

    Examples
    --------
    >>> LocalOutlierFactor(2).fit_predict([[0], [1], [2], [3], [20]])
    array([ 1,  1,  1,  1, -1])
    """

    _fixed_by_fit = ("n_neighbors", "contamination")

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: inputs.Metric = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        options = {"algorithm": algorithm, "leaf_size": leaf_size, "p": p, "metric": metric, "n_jobs": n_jobs}
        super().__init__(
            n_neighbors, contamination=contamination, novelty=novelty, metric_params=metric_params, **options
        )
        self.device = device

    @available_if(sklearn_neighbors.LocalOutlierFactor._check_novelty_score_samples)
    def score_samples(self, X: ArrayLike) -> Array:
        """Return minus the outlier factor of each new row."""
        model = self._snapshot()
        model._check_fitted()
        distances, rows = model.kneighbors(X, model.n_neighbors_)
        return -model._mean_density(rows) * model._mean_reach(distances, rows)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        inputs.check_neighbor_count(self.n_neighbors)
        require_distance(self.metric, "An outlier factor")
        share = self.contamination
        if not (0 < float(share) <= 0.5 if isinstance(share, Real) else share == "auto"):
            raise ValueError(f"contamination must be 'auto' or a share above 0 and up to 0.5, not {share!r}.")

    def _keep_index(self, index: Index) -> Self:
        super()._keep_index(index)
        if index.n_rows == 1:
            raise ValueError("An outlier needs other rows to stand out from, but n_samples = 1.")
        if self.n_neighbors > index.n_rows:
            message = f"X has only {index.n_rows} rows, so n_neighbors will be set to (n_samples - 1)."
            warnings.warn(message, stacklevel=4)
        self.n_neighbors_ = min(self.n_neighbors, index.n_rows - 1)
        distances, rows = index.query(None, self.n_neighbors_)
        self._k_distances = distances[:, -1].copy()
        reaches = self._mean_reach(distances, rows)
        self._densities = 1 / reaches
        scores = self.negative_outlier_factor_ = -self._mean_density(rows) * reaches
        self.offset_ = -1.5 if self.contamination == "auto" else np.percentile(scores, 100 * self.contamination)
        if scores.min() < -_ABSURD_FACTOR and not self.novelty and not self._k_distances.all():
            message = "Duplicate values are leading to incorrect results. Increase the number of neighbors for more "
            warnings.warn(message + "accurate results.", stacklevel=4)  # scikit-learn's words, which programs filter
        return self

    def _mean_reach(self, distances: Array, rows: Array) -> Array:
        """A neighbour counts as no nearer than its own k-th neighbour is to it."""
        return self._means(lambda at: np.maximum(distances[at], self._k_distances.take(rows[at])), rows) + _LEAST_REACH

    def _mean_density(self, rows: Array) -> Array:
        return self._means(lambda at: self._densities.take(rows[at]), rows)

    def _means(self, terms: Callable[[slice], Array], rows: Array) -> Array:
        """Over each list of neighbours, in pieces that stay in the cache."""
        size = _PIECE // rows.shape[1] + 1
        return np.concatenate(map_spans(lambda at: terms(at).mean(axis=1), len(rows), size, self.n_jobs))
