"""The k-nearest-neighbour regressor that chooses its own parameters."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import column_or_1d

from vicinal._runtime.arrays import Array
from vicinal.classify import KNeighborsRegressor, inputs
from vicinal.classify.estimator import CheckedScore
from vicinal.selection.scoring import FOR_NUMBERS
from vicinal.selection.tuner import Tuner


class KNeighborsRegressorCV(CheckedScore, RegressorMixin, Tuner):
    """Choose k, the weighting, the metric and the scaling by leave-one-out error, and predict a number with the best.

    Parameters
    ----------
    n_neighbors, weights, metric, scaling, repeats, n_jobs, device, verbose
        As for `KNeighborsClassifierCV`.
    scoring : {"neg_mean_squared_error", "neg_mean_absolute_error"}, default="neg_mean_squared_error"

    Attributes
    ----------
    error_ : float
        The mean squared or absolute error to expect on new rows. The choice has not flattered it.
    estimator_ : KNeighborsRegressor
        Fitted to `map_.apply(X)`.
    n_neighbors_, weights_, metric_, scaling_, best_params_, best_score_, curve_, cv_results_, map_
        As for `KNeighborsClassifierCV`.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> model = KNeighborsRegressorCV([1, 2], "uniform", "euclidean", "none").fit([[0], [1], [2], [3]], [0, 2, 4, 6])
    >>> model.curve_.errors
    array([[[2. , 4.5]]])
    """

    _scorings = FOR_NUMBERS

    def __init__(
        self,
        n_neighbors: Iterable[int] | int | None = None,
        weights: Iterable[str] | None = None,
        metric: Iterable[str] | None = None,
        scaling: Iterable[str] | None = None,
        *,
        scoring: str = "neg_mean_squared_error",
        repeats: str = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        super().__init__(n_neighbors, weights, metric, scaling, scoring, repeats, n_jobs, verbose, device)

    def predict(self, X: ArrayLike) -> Array:
        """Return the weighted mean of the targets of each query's neighbours."""
        self._check_fitted()
        return self.estimator_.predict(self._map_queries(X))

    def _check_target(self, y: ArrayLike, n_rows: int) -> tuple[Array, None]:
        return column_or_1d(inputs.check_targets(self, y, n_rows, np.float64), warn=True), None

    def _fit_choice(self, points: Any, labels: Array, pseudocount: float, **options: Any) -> KNeighborsRegressor:
        return KNeighborsRegressor(**options).fit(points, labels)
