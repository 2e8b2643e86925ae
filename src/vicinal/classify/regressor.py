"""The regressors: a mean over the k nearest training rows, or over all within a radius."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors as sklearn_neighbors

from vicinal._runtime.arrays import Array
from vicinal._runtime.growing import Growing
from vicinal.classify import inputs, voting
from vicinal.classify.estimator import State, atomic
from vicinal.classify.neighbors import (
    KNeighborsQueries,
    NeighborsPredictor,
    RadiusQueries,
    if_extensible,
    with_unlisted_weights,
)
from vicinal.classify.targets import Targets


class NeighborsRegressor(NeighborsPredictor):
    """A mean over the neighbours that `_rule` picks."""

    @atomic
    def fit(self, X: ArrayLike, y: Any, sample_weight: ArrayLike | None = None) -> Self:  # type: ignore[override]
        """Index a copy of the training rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's weight in a mean. Among k neighbours, a row takes one place whatever its weight.
        """
        rows = self._training_rows(X)
        targets = inputs.check_targets(self, y, rows.shape[0], np.float64)
        weights = inputs.check_unscaled_weights(sample_weight, rows.shape[0])
        index, self._target_shape = self._build_index(rows), targets.shape[1:]
        columns = Growing(targets.reshape(len(targets), -1).copy())
        self._targets = Targets(columns, None if weights is None else Growing(weights))
        self._targets.summands(index.copies)  # now, and not in the first prediction
        return self._keep_index(index)

    @if_extensible
    def partial_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Add rows to the training set, with the results of one fit to all of it. Rows without weights weigh 1."""
        return (self._extend if self.__sklearn_is_fitted__() else self.fit)(X, y, sample_weight)

    def predict(self, X: ArrayLike | None) -> Array:
        """Return the mean for each query, with shape (n_queries,) or (n_queries, n_outputs).

        If X is None, predict each training row from the others.
        """
        model, rule = self._snapshot(), self._rule()
        return voting.regress(*model._prepare_search(X, rule), rule, model._targets).reshape(-1, *model._target_shape)

    def _add_targets(self, n_rows: int, *about_rows: Any) -> None:
        (y, sample_weight), n_outputs = about_rows, len(self._targets.scales)
        targets = inputs.check_targets(self, y, n_rows, np.float64).reshape(n_rows, -1)
        if targets.shape[1] != n_outputs:
            raise ValueError(f"y has {targets.shape[1]} outputs, but the estimator has {n_outputs}.")
        weights = inputs.check_unscaled_weights(sample_weight, n_rows, are_all=False)
        self._targets = self._targets.extended(targets, weights)

    def _saved_data(self) -> State:
        y = self._targets.y.values.reshape(-1, *self._target_shape)
        return super()._saved_data() | {"y": y, "sample_weight": self._targets.given_weights}


class KNeighborsRegressor(KNeighborsQueries, NeighborsRegressor, sklearn_neighbors.KNeighborsRegressor):
    """Give each query the mean target of its k nearest training rows.

    Parameters
    ----------
    n_neighbors, weights
        As for `KNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, device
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
        device: str = "cpu",
        ties: str = "nearest",
    ) -> None:
        options = {"algorithm": algorithm, "leaf_size": leaf_size, "p": p, "metric": metric, "n_jobs": n_jobs}
        super().__init__(n_neighbors, weights=weights, metric_params=metric_params, **options)
        self.device, self.ties = device, ties


class RadiusNeighborsRegressor(RadiusQueries, NeighborsRegressor, sklearn_neighbors.RadiusNeighborsRegressor):
    """Give each query the mean target of the training rows within a radius, its edge included.

    Parameters
    ----------
    radius, weights
        As for `RadiusNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, device
        As for `NearestNeighbors`.

    Attributes
    ----------
    index_, effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As for `NearestNeighbors`.

    Examples
    --------
    >>> RadiusNeighborsRegressor(1.0).fit([[0], [1], [3]], [2, 4, 9]).predict([[0]])
    array([3.])
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: voting.Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: inputs.Metric = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        options = {"algorithm": algorithm, "leaf_size": leaf_size, "p": p, "metric": metric, "n_jobs": n_jobs}
        super().__init__(radius, weights=weights, metric_params=metric_params, **options)
        self.device = device

    def predict(self, X: ArrayLike | None) -> Array:
        """Return the mean for each query, or NaN with a warning if no row within the radius has any weight.

        If X is None, predict each training row from the others.
        """
        means = super().predict(X)
        if np.isnan(means).any():
            warnings.warn(
                "One or more samples have no neighbors within specified radius; predicting NaN.", stacklevel=2
            )
        return means
