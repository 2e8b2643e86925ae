"""The k-nearest-neighbour regressor."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin

from vicinal._runtime.arrays import Array
from vicinal.classify import inputs, voting
from vicinal.classify.ballots import make_targets
from vicinal.classify.neighbors import KNeighborsQueries, NeighborsEstimator


class NeighborsRegressor(MultiOutputMixin, RegressorMixin, NeighborsEstimator):
    """A mean over the neighbours that `_rule` picks."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Index a copy of the training rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's weight in a mean. Among k neighbours, a row takes one place whatever its weight.
        """
        rows = self._start_fit(X)
        self._rule()
        targets = inputs.check_targets(self, y, rows.shape[0], np.float64)
        weights = inputs.check_sample_weight(sample_weight, rows.shape[0])
        index = self._build_index(rows)
        self._targets, self._scales = make_targets(targets.reshape(rows.shape[0], -1), weights, index.copies)
        self._output_shape = targets.shape[1:]
        self._training = targets.copy(), weights  # for model files
        return self._finish_fit(index)

    def predict(self, X: ArrayLike | None) -> Array:
        """Return the mean for each query, with shape (n_queries,) or (n_queries, n_outputs).

        If X is None, predict each training row from the others.
        """
        means = voting.regress(*self._prepare_search(X), self._rule(), self._targets) * self._scales
        return means.reshape(-1, *self._output_shape)

    def _rule(self) -> voting.Rule:
        raise NotImplementedError


class KNeighborsRegressor(KNeighborsQueries, NeighborsRegressor):
    """Give each query the mean target of its k nearest training rows.

    Parameters
    ----------
    n_neighbors, weights
        As for `KNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As for `NearestNeighbors`.
    ties : {"nearest", "first"}, default="nearest"
        With "nearest", rows tied at the k-th distance share the remaining places, so row order never matters.
        With "first", the lowest rows take them.

    Attributes
    ----------
    index_, effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As for `NearestNeighbors`.

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [-1]], [0, 4, 8]).predict([[0]])
    array([3.])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: voting.Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: inputs.Metric = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: str = "nearest",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.ties = ties

    def _rule(self) -> voting.Rule:
        return inputs.check_rule(self.n_neighbors, self.weights, self.ties)
