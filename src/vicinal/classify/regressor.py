"""The k-nearest-neighbour regressor."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin

from vicinal._runtime.arrays import Array
from vicinal._runtime.growing import Growing
from vicinal.classify import inputs, voting
from vicinal.classify.estimator import State, atomic
from vicinal.classify.extending import if_extensible
from vicinal.classify.neighbors import KNeighborsQueries, NeighborsEstimator, with_unlisted_weights
from vicinal.classify.records import Responses, Weights


class NeighborsRegressor(MultiOutputMixin, RegressorMixin, NeighborsEstimator):
    """A mean over the neighbours that `_rule` picks."""

    @atomic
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
        weights = Weights.of(rows.shape[0], inputs.check_unscaled_weights(sample_weight, rows.shape[0]))
        index = self._build_index(rows)
        self._responses = Responses(Growing(targets.copy()), weights)
        self._responses.targets(index)  # now, and not in the first prediction
        return self._finish_fit(index)

    @if_extensible
    def partial_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add rows to the training set, with the results of one fit to all of it. Rows without weights weigh 1."""
        return (self._extend if self.__sklearn_is_fitted__() else self.fit)(X, y, sample_weight)

    def predict(self, X: ArrayLike | None) -> Array:
        """Return the mean for each query, with shape (n_queries,) or (n_queries, n_outputs).

        If X is None, predict each training row from the others.
        """
        self._check_fitted()
        model, rule = self._snapshot(), self._rule()
        index, Q = model._prepare_search(X, rule.least_voters)
        targets, scales = model._responses.targets(index)
        return (voting.regress(index, Q, rule, targets) * scales).reshape(-1, *model._responses.y.values.shape[1:])

    def _saved_data(self) -> State:
        return super()._saved_data() | {"y": self._responses.y.values, "sample_weight": self._responses.weights.values}

    def _learn_more(self, n_rows: int, *about_rows: Any) -> None:
        (y, sample_weight), known = about_rows, self._responses.y.values
        targets = inputs.check_targets(self, y, n_rows, np.float64)
        if targets[0].size != known[0].size:
            raise ValueError(f"y has {targets[0].size} outputs, but the estimator has {known[0].size}.")
        weights = inputs.check_unscaled_weights(sample_weight, n_rows, are_all=False)
        self._responses = self._responses.extended(targets.reshape(n_rows, *known.shape[1:]), weights)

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

    fit = with_unlisted_weights(NeighborsRegressor.fit)
    __metadata_request__fit: ClassVar = {"sample_weight": None}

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
