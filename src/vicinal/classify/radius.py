"""The vote of all training rows within a radius."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from vicinal._kernels.learning.votes import NO_WINNER
from vicinal._runtime.arrays import Array
from vicinal.classify import inputs, voting
from vicinal.classify.classifier import NeighborsClassifier
from vicinal.classify.neighbors import RadiusQueries
from vicinal.classify.regressor import NeighborsRegressor


class RadiusNeighborsClassifier(RadiusQueries, NeighborsClassifier):
    """Give each query the class with the most votes among the training rows within a radius, its edge included.

    Parameters
    ----------
    radius : float, default=1.0
    weights : {"uniform", "distance"} or callable, default="uniform"
        As for `KNeighborsClassifier`, but a function gets an object array that holds an array of sorted distances for
        each of some queries, and returns an array of weights for each.
    outlier_label : label, "most_frequent", or a list with a label for each output, optional
        The answer for a query that gets no vote. By default such a query raises a ValueError. "most_frequent" is the
        class with the greatest total `sample_weight`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As for `NearestNeighbors`.
    priors
        As for `KNeighborsClassifier`.
    ties : {"nearest", "first"}, default="nearest"
        A tied vote goes to the class with more votes at the nearest distance where they differ, or to the lowest label.

    Attributes
    ----------
    outlier_label_ : list with a label for each output, or None
    classes_, outputs_2d_
        As for `KNeighborsClassifier`.
    index_, effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As for `NearestNeighbors`.

    Examples
    --------
    >>> model = RadiusNeighborsClassifier(1.0, outlier_label="most_frequent").fit([[0], [3], [4]], ["a", "b", "b"])
    >>> model.predict([[1], [-9]]).tolist()
    ['a', 'b']
    """

    _saved_attributes = ("classes_", "outlier_label_")
    _fixed_by_fit = ("priors", "outlier_label")

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: voting.Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: inputs.Metric = "minkowski",
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        priors: inputs.Priors | list[inputs.Priors] = None,
        ties: str = "nearest",
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.outlier_label = outlier_label
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.priors = priors
        self.ties = ties

    def predict(self, X: ArrayLike | None) -> Array:
        """Return the class of each query, with shape (n_queries,) or (n_queries, n_outputs).

        If X is None, classify each training row by the others.
        """
        model, answers = self._snapshot(), []
        for output, winners in enumerate(voting.classify(*model._prepare_vote(X))):
            answers.append(model._classes_by_output()[output][winners])
            if len(outliers := np.flatnonzero(winners == NO_WINNER)):
                label = model._label_for(outliers, output)
                answers[-1] = answers[-1].astype(np.append(answers[-1][:0], label).dtype)  # It may be a longer string.
                answers[-1][outliers] = label
        return np.column_stack(answers) if self.outputs_2d_ else answers[0]

    def predict_proba(self, X: ArrayLike | None) -> Any:
        """Return each class's share of the vote, with shape (n_queries, n_classes), or a list for several outputs.

        Where there is no vote, `outlier_label` has it all, or no class has any if that label is not one of them.
        If X is None, classify each training row by the others.
        """
        model = self._snapshot()
        posteriors = NeighborsClassifier.predict_proba(model, X)
        for output, shares in enumerate(posteriors if self.outputs_2d_ else [posteriors]):
            if len(outliers := np.flatnonzero(~shares.any(axis=1))):
                shares[outliers] = model._classes_by_output()[output] == model._label_for(outliers, output)
        return posteriors

    def _finish_fit(self, index: Any) -> Self:
        outputs, given = self._classes_by_output(), self.outlier_label
        if isinstance(given, str) and given == "most_frequent":
            counts = (np.bincount(codes.values, self._labels.weights.scaled()) for codes in self._labels.codes)
            given = [classes[sizes.argmax()] for classes, sizes in zip(outputs, counts, strict=True)]
        self.outlier_label_ = None if given is None else _check_outlier_labels(given, outputs)
        return super()._finish_fit(index)

    def _classes_by_output(self) -> list[Array]:
        return self.classes_ if self.outputs_2d_ else [self.classes_]

    def _label_for(self, outliers: Array, output: int) -> Any:
        if self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for test samples {np.array2string(outliers, threshold=10)}: no row within "
                f"radius={self.radius} has a vote. Give a larger radius, or an outlier_label such as 'most_frequent'."
            )
        label = self.outlier_label_[output]
        if label not in self._classes_by_output()[output]:
            message = (
                f"Outlier label {label} is not in training classes, so outliers have probability 0 in every class."
            )
            warnings.warn(message, stacklevel=3)
        return label

    def _rule(self) -> voting.Rule:
        return inputs.check_radius_rule(self.radius, self.weights, self.ties)


class RadiusNeighborsRegressor(RadiusQueries, NeighborsRegressor):
    """Give each query the mean target of the training rows within a radius, its edge included.

    Parameters
    ----------
    radius, weights
        As for `RadiusNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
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
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs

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

    def _rule(self) -> voting.Rule:
        return inputs.check_radius_rule(self.radius, self.weights, "nearest")


def _check_outlier_labels(given: Any, classes_by_output: list[Array]) -> list[Any]:
    labels: list[Any] = [given] * len(classes_by_output) if np.isscalar(given) else list(given)
    if len(labels) != len(classes_by_output):
        raise ValueError(f"outlier_label has {len(labels)} labels for {len(classes_by_output)} outputs.")
    for label, classes in zip(labels, classes_by_output, strict=True):
        if np.ndim(label):
            raise TypeError(f"outlier_label must be one label for each output, not {label!r}.")
        if classes.dtype == object:  # as pandas gives strings; the answers can then hold anything
            continue
        if isinstance(label, str) != isinstance(classes[0], str) or (classes.dtype.kind in "biu" and label % 1):
            raise TypeError(f"outlier_label {label!r} is not of the same kind as the classes, such as {classes[0]}.")
    return labels
