"""The k-nearest-neighbour classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, MultiOutputMixin

from vicinal._runtime.arrays import Array
from vicinal.classify import inputs, voting
from vicinal.classify.ballots import make_ballots
from vicinal.classify.neighbors import KNeighborsQueries, NeighborsEstimator


class NeighborsClassifier(MultiOutputMixin, ClassifierMixin, NeighborsEstimator):
    """A vote among the neighbours that `_rule` picks."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Index a copy of the training rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's vote. Among k neighbours, a row takes one place whatever its weight.
        """
        rows = self._start_fit(X)
        self._rule()
        outputs = inputs.check_labels(inputs.check_targets(self, y, rows.shape[0]))
        weights = inputs.check_sample_weight(sample_weight, rows.shape[0])
        priors = inputs.check_priors(self.priors, [classes for classes, _ in outputs])
        index = self._build_index(rows)
        self._ballots = [
            make_ballots(labels, len(classes), weights, class_priors, index.copies)
            for (classes, labels), class_priors in zip(outputs, priors, strict=True)
        ]
        self.outputs_2d_ = len(outputs) > 1
        self.classes_: Any = [classes for classes, _ in outputs] if self.outputs_2d_ else outputs[0][0]
        return self._finish_fit(index)

    def predict(self, X: ArrayLike | None) -> Array:
        """Return the class of each query, with shape (n_queries,) or (n_queries, n_outputs).

        If X is None, classify each training row by the others.
        """
        winners = voting.classify(*self._prepare_search(X), self._rule(), self._ballots)
        if self.outputs_2d_:
            return np.column_stack([classes[codes] for classes, codes in zip(self.classes_, winners, strict=True)])
        return self.classes_[winners[0]]

    def predict_proba(self, X: ArrayLike | None) -> Any:
        """Return each class's share of the vote, with shape (n_queries, n_classes), or a list for several outputs.

        The winner of a tied vote is raised by the least possible step, so that argmax agrees with `predict`.
        If X is None, classify each training row by the others.
        """
        posteriors = voting.estimate_posteriors(*self._prepare_search(X), self._rule(), self._ballots)
        return posteriors if self.outputs_2d_ else posteriors[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _rule(self) -> voting.Rule:
        raise NotImplementedError


class KNeighborsClassifier(KNeighborsQueries, NeighborsClassifier):
    """Give each query the class with the most votes among its k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : {"uniform", "distance"} or callable, default="uniform"
        What a neighbour's vote counts: 1, 1/distance, or what a function returns for the distances, an array of shape
        (n_queries, n_neighbors). With "distance", rows at distance 0 take the whole vote.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As for `NearestNeighbors`.
    priors : "uniform", array-like of shape (n_classes,) or dict, optional
        The probabilities of the classes, or numbers in proportion to them, where they differ from the frequencies in
        the training set. For several outputs, "uniform" or a list with one of these for each output.
    ties : {"nearest", "first"}, default="nearest"
        With "nearest", rows tied at the k-th distance share the remaining votes, and a tied vote goes to the class
        with more votes at the nearest distance where they differ. Row order then never matters.
        With "first", the lowest row wins a tied distance and the lowest label a tied vote.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list with one for each output
    outputs_2d_ : bool
        Whether there are several outputs.
    index_, effective_metric_, effective_metric_params_, n_samples_fit_, n_features_in_, feature_names_in_
        As for `NearestNeighbors`.

    Examples
    --------
    >>> rows = [[0.15, 0.35], [0.10, 0.28], [0.09, 0.30], [0.12, 0.20]]
    >>> KNeighborsClassifier(3).fit(rows, [1, 2, 5, 2]).predict([[0.10, 0.25]])
    array([2])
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
        priors: inputs.Priors | list[inputs.Priors] = None,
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
        self.priors = priors
        self.ties = ties

    def _rule(self) -> voting.Rule:
        return inputs.check_rule(self.n_neighbors, self.weights, self.ties)
