"""The classifiers: a vote of the k nearest training rows, or of all within a radius."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors as sklearn_neighbors

from vicinal._kernels.learning.votes import NO_WINNER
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
from vicinal.classify.targets import Labels, Targets, positions_in


class NeighborsClassifier(NeighborsPredictor):
    """A vote among the neighbours that `_rule` picks."""

    _saved_attributes: ClassVar[tuple[str, ...]] = ("classes_",)
    _fixed_by_fit: ClassVar[tuple[str, ...]] = ("priors",)

    def fit(self, X: ArrayLike, y: Any, sample_weight: ArrayLike | None = None) -> Self:  # type: ignore[override]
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
        model, rule = self._snapshot(), self._rule()
        winners = voting.classify(*model._prepare_search(X, rule), rule, model._labels)
        if model.outputs_2d_:
            return np.column_stack([model._name(output, codes) for output, codes in enumerate(winners)])
        return model._name(0, winners[0])

    def predict_proba(self, X: ArrayLike | None) -> Any:
        """Return each class's share of the vote, with shape (n_queries, n_classes), or a list for several outputs.

        The winner of a tied vote is raised by the least possible step, so that argmax agrees with `predict`.
        If X is None, classify each training row by the others.
        """
        model, rule = self._snapshot(), self._rule()
        posteriors = voting.estimate_posteriors(*model._prepare_search(X, rule), rule, model._labels)
        return posteriors if model.outputs_2d_ else posteriors[0]

    def _name(self, output: int, winners: Array) -> Array:
        return self._labels[output].classes[winners]

    @atomic
    def _fit(self, X: ArrayLike, y: ArrayLike, declared: Any, sample_weight: ArrayLike | None) -> Self:
        rows = self._training_rows(X)
        n_rows = rows.shape[0]
        seen, codes = zip(*inputs.check_labels(inputs.check_targets(self, y, n_rows)), strict=True)
        classes, given = _with_declared(list(seen), declared), inputs.check_unscaled_weights(sample_weight, n_rows)
        if declared is not None:
            codes = tuple(positions_in(new, old)[each] for new, old, each in zip(classes, seen, codes, strict=True))
        weights = None if given is None else Targets(Growing(np.empty((n_rows, 0))), Growing(given))
        outputs = zip(classes, codes, inputs.check_priors(self.priors, classes), strict=True)
        self._keep_labels([Labels(names, Growing(each), priors, weights) for names, each, priors in outputs])
        index = self._build_index(rows)
        for labels in self._labels:
            labels.votes(index.copies)  # now, and not in the first prediction
        return self._keep_index(index)

    def _add_targets(self, n_rows: int, *about_rows: Any) -> None:
        (y, declared, sample_weight), first = about_rows, self._labels[0]
        columns = list(inputs.check_targets(self, y, n_rows).reshape(n_rows, -1).T)
        given, weights = inputs.check_unscaled_weights(sample_weight, n_rows, are_all=False), first.weights
        if given is not None or weights is not None:
            weights = weights or Targets(Growing(np.empty((self.n_samples_fit_, 0))), None)
            weights = weights.extended(np.empty((n_rows, 0)), given)
        # Most batches have one output and bring nothing new, and checking that in general takes as long as the rest.
        is_simple = len(columns) == len(self._labels) == 1 and declared is self.priors is None
        if is_simple and (codes := inputs.codes_among(first.classes, columns[0])) is not None:
            return self._keep_labels([first.extended(first.classes, codes, None, weights)])
        classes = _with_declared(
            inputs.check_more_classes([each.classes for each in self._labels], columns, "y"), declared
        )
        outputs = zip(self._labels, classes, columns, inputs.check_priors(self.priors, classes), strict=True)
        self._keep_labels(
            [old.extended(names, positions_in(names, new), priors, weights) for old, names, new, priors in outputs]
        )

    def _keep_labels(self, outputs: list[Labels]) -> None:
        self._labels, self.outputs_2d_ = outputs, len(outputs) > 1
        self.classes_: Any = [each.classes for each in outputs] if self.outputs_2d_ else outputs[0].classes

    def _saved_data(self) -> State:
        labels, weights = np.column_stack([each.codes.values for each in self._labels]), self._labels[0].weights
        return super()._saved_data() | {"labels": labels, "sample_weight": weights and weights.given_weights}

    def _restore(self, state: State) -> None:
        classes = self.classes_ if isinstance(self.classes_, list) else [self.classes_]
        outputs = [names[labels] for names, labels in zip(classes, state["labels"].T, strict=True)]
        y = np.column_stack(outputs) if len(outputs) > 1 else outputs[0]
        self._fit(state["X"], y, self.classes_, state["sample_weight"])


def _with_declared(classes: list[Array], declared: Any) -> list[Array]:
    if declared is None:
        return classes
    return inputs.check_more_classes(classes, list(declared) if len(classes) > 1 else [declared], "classes")


class KNeighborsClassifier(KNeighborsQueries, NeighborsClassifier, sklearn_neighbors.KNeighborsClassifier):
    """Give each query the class with the most votes among its k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : {"uniform", "distance"} or callable, default="uniform"
        What a neighbour's vote counts: 1, 1/distance, or what a function returns for the distances, an array of shape
        (n_queries, n_neighbors). With "distance", rows at distance 0 take the whole vote.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, device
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
        priors: inputs.Priors | list[inputs.Priors] = None,
        ties: str = "nearest",
    ) -> None:
        options = {"algorithm": algorithm, "leaf_size": leaf_size, "p": p, "metric": metric, "n_jobs": n_jobs}
        super().__init__(n_neighbors, weights=weights, metric_params=metric_params, **options)
        self.device, self.priors, self.ties = device, priors, ties


class RadiusNeighborsClassifier(RadiusQueries, NeighborsClassifier, sklearn_neighbors.RadiusNeighborsClassifier):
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
    algorithm, leaf_size, p, metric, metric_params, n_jobs, device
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
        device: str = "cpu",
        priors: inputs.Priors | list[inputs.Priors] = None,
        ties: str = "nearest",
    ) -> None:
        options = {"algorithm": algorithm, "leaf_size": leaf_size, "p": p, "metric": metric, "n_jobs": n_jobs}
        super().__init__(radius, weights=weights, outlier_label=outlier_label, metric_params=metric_params, **options)
        self.device, self.priors, self.ties = device, priors, ties

    def predict_proba(self, X: ArrayLike | None) -> Any:
        """Return each class's share of the vote, with shape (n_queries, n_classes), or a list for several outputs.

        Where there is no vote, `outlier_label` has it all, or no class has any if that label is not one of them.
        If X is None, classify each training row by the others.
        """
        model = self._snapshot()
        posteriors = NeighborsClassifier.predict_proba(model, X)
        for output, shares in enumerate(posteriors if self.outputs_2d_ else [posteriors]):
            if len(outliers := np.flatnonzero(~shares.any(axis=1))):
                shares[outliers] = model._labels[output].classes == model._label_for(outliers, output, 3)
        return posteriors

    def _keep_labels(self, outputs: list[Labels]) -> None:
        super()._keep_labels(outputs)
        given = self.outlier_label
        if isinstance(given, str) and given == "most_frequent":
            given = [each.classes[each.sizes.sum(axis=1).argmax()] for each in outputs]
        classes = [each.classes for each in outputs]
        self.outlier_label_ = None if given is None else _check_outlier_labels(given, classes)

    def _name(self, output: int, winners: Array) -> Array:
        classes = self._labels[output].classes
        if len(outliers := np.flatnonzero(winners == NO_WINNER)):  # That code, -1, picks the label added last.
            classes = inputs.joined(classes, np.array([self._label_for(outliers, output, 4)]), "outlier_label")
        return classes[winners]

    def _label_for(self, outliers: Array, output: int, stacklevel: int) -> Any:
        if self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for test samples {np.array2string(outliers, threshold=10)}: no row within "
                f"radius={self.radius} has a vote. Give a larger radius, or an outlier_label such as 'most_frequent'."
            )
        label = self.outlier_label_[output]
        if label not in self._labels[output].classes:
            message = (
                f"Outlier label {label} is not in training classes, so outliers have probability 0 in every class."
            )
            warnings.warn(message, stacklevel=stacklevel)
        return label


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
