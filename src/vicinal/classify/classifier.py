"""The k-nearest-neighbour classifier."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, MultiOutputMixin

from vicinal._kernels.learning.votes import Ballots
from vicinal._runtime.arrays import Array
from vicinal._runtime.growing import Growing
from vicinal.classify import inputs, voting
from vicinal.classify.ballots import codes_among
from vicinal.classify.estimator import State, atomic
from vicinal.classify.extending import if_extensible
from vicinal.classify.neighbors import KNeighborsQueries, NeighborsEstimator, with_unlisted_weights
from vicinal.classify.records import Labels, Weights
from vicinal.search import Index


class NeighborsClassifier(MultiOutputMixin, ClassifierMixin, NeighborsEstimator):
    """A vote among the neighbours that `_rule` picks."""

    _saved_attributes = ("classes_",)
    _fixed_by_fit = ("priors",)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Index a copy of the training rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies each row's vote. Among k neighbours, a row takes one place whatever its weight.
        """
        return self._fit(X, y, None, sample_weight)

    @if_extensible
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows to the training set, with the results of one fit to all of it.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. Rows without weights weigh 1.
        classes : array-like of shape (n_classes,), or a list with one for each output, optional
            Classes to list in `classes_` before any row has them. Others may still come at any time.
        """
        return (self._extend if self.__sklearn_is_fitted__() else self._fit)(X, y, classes, sample_weight)

    def predict(self, X: ArrayLike | None) -> Array:
        """Return the class of each query, with shape (n_queries,) or (n_queries, n_outputs).

        If X is None, classify each training row by the others.
        """
        model = self._snapshot()
        winners = voting.classify(*model._prepare_vote(X))
        if model.outputs_2d_:
            return np.column_stack([classes[codes] for classes, codes in zip(model.classes_, winners, strict=True)])
        return model.classes_[winners[0]]

    def predict_proba(self, X: ArrayLike | None) -> Any:
        """Return each class's share of the vote, with shape (n_queries, n_classes), or a list for several outputs.

        The winner of a tied vote is raised by the least possible step, so that argmax agrees with `predict`.
        If X is None, classify each training row by the others.
        """
        posteriors = voting.estimate_posteriors(*self._snapshot()._prepare_vote(X))
        return posteriors if self.outputs_2d_ else posteriors[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @atomic
    def _fit(self, X: ArrayLike, y: ArrayLike, declared: Any, sample_weight: ArrayLike | None) -> Self:
        rows = self._start_fit(X)
        self._rule()
        seen, codes = zip(*inputs.check_labels(inputs.check_targets(self, y, rows.shape[0])), strict=True)
        weights = Weights.of(rows.shape[0], inputs.check_unscaled_weights(sample_weight, rows.shape[0]))
        classes = _with_declared(list(seen), declared)
        labels = Labels(seen, list(map(Growing, codes)), [None] * len(seen), weights)
        self._keep(labels.with_classes(classes, inputs.check_priors(self.priors, classes)))
        index = self._build_index(rows)
        self._labels.ballots(index, leaves_out=True)  # now, and not in the first prediction
        return self._finish_fit(index)

    def _learn_more(self, n_rows: int, *about_rows: Any) -> None:
        y, declared, sample_weight = about_rows
        columns = inputs.check_targets(self, y, n_rows).reshape(n_rows, -1).T
        weights = inputs.check_unscaled_weights(sample_weight, n_rows, are_all=False)
        labels = self._labels
        # Most batches have one output and bring nothing new, and checking that in general takes as long as the rest.
        is_simple = len(columns) == len(labels.classes) == 1 and declared is self.priors is labels.priors[0] is None
        if is_simple and (known := codes_among(labels.classes[0], columns[0])) is not None:
            codes = [known]
        else:
            classes = _with_declared(inputs.check_more_classes(labels.classes, list(columns), "y"), declared)
            labels = labels.with_classes(classes, inputs.check_priors(self.priors, classes))
            codes = [each.searchsorted(column).astype(np.int32) for each, column in zip(classes, columns, strict=True)]
        self._keep(labels.extended(codes, weights))

    def _saved_data(self) -> State:
        labels = np.column_stack([codes.values for codes in self._labels.codes])
        return super()._saved_data() | {"labels": labels, "sample_weight": self._labels.weights.values}

    def _restore(self, state: State) -> None:
        classes = self.classes_ if isinstance(self.classes_, list) else [self.classes_]
        outputs = [names[labels] for names, labels in zip(classes, state["labels"].T, strict=True)]
        y = np.column_stack(outputs) if len(outputs) > 1 else outputs[0]
        self._fit(state["X"], y, self.classes_, state["sample_weight"])

    def _keep(self, labels: Labels) -> None:
        self._labels, self.outputs_2d_ = labels, len(labels.classes) > 1
        self.classes_: Any = list(labels.classes) if self.outputs_2d_ else labels.classes[0]

    def _prepare_vote(self, X: ArrayLike | None) -> tuple[Index, Array | None, voting.Rule, list[Ballots]]:
        self._check_fitted()
        rule = self._rule()
        index, Q = self._prepare_search(X, rule.least_voters)
        return index, Q, rule, self._labels.ballots(index, leaves_out=Q is None)

    def _rule(self) -> voting.Rule:
        raise NotImplementedError


def _with_declared(classes: list[Array], declared: Any) -> list[Array]:
    if declared is None:
        return classes
    return inputs.check_more_classes(classes, list(declared) if len(classes) > 1 else [declared], "classes")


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

    fit = with_unlisted_weights(NeighborsClassifier.fit)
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
