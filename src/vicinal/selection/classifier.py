"""The k-nearest-neighbour classifier that chooses its own parameters."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal._runtime.arrays import Array
from vicinal.classify import KNeighborsClassifier, inputs
from vicinal.classify.estimator import Classifier, State
from vicinal.selection.scoring import FOR_CLASSES
from vicinal.selection.tuner import Tuner


class KNeighborsClassifierCV(Classifier, Tuner):
    """Choose k, the weighting, the metric and the scaling by leave-one-out error, and classify with the best.

    One search for each pair of a scaling and a metric scores every k and weighting.

    Parameters
    ----------
    n_neighbors : list of int, optional
        By default 1 to 15 and then in growing steps to 101, up to half the rows.
    weights : list of {"uniform", "distance", "samworth"}, optional
        By default all.
    metric : list of str, optional
        Metrics of `vicinal.Index`. By default "euclidean", and "manhattan" for up to 100 columns that are not learned.
        For large sparse rows, also "cosine".
    scaling : list of {"standard", "none", "robust", "learned"}, optional
        By default all. "learned" is a linear map fitted to the labels, and is scored on rows that it has not seen.
        On a Dask array, a large memory map or large sparse rows, the default is the first two.
    scoring : {"accuracy", "balanced_accuracy", "f1_macro", "neg_log_loss"}, default="accuracy"
    priors : "uniform", array-like of shape (n_classes,) or dict, optional
        As for `KNeighborsClassifier`, but all positive. The score is then that on rows with these frequencies.
    repeats : {"auto", "copies", "independent"}, default="auto"
        Identical rows are left out together if they are "copies", and one at a time if they are "independent".
        "auto" takes them for copies unless the columns have so few values that rows must repeat by chance.
    n_jobs : int, optional
        The number of threads. By default all available cores.
    device : str, default="cpu"
        Where to search, as for `vicinal.Index`. Candidate metrics that the card lacks are searched on the CPU.
    verbose : bool, default=False
        Report each step on standard error.

    Attributes
    ----------
    n_neighbors_, weights_, metric_, scaling_
        The choice. `best_params_` holds the four as a dict.
    error_ : float
        The error to expect on new rows: 1 − score, or the log-loss. The choice has not flattered it.
    pseudocount_ : float
        Under "neg_log_loss", how many more neighbours vote the `base_rates_`, so that no probability is 0. Otherwise 0.
    base_rates_ : ndarray of shape (n_classes,)
        The priors, or else the frequencies of the classes with one more row of each.
    best_score_ : float
        The leave-one-out score of the choice, which is flattered by being the best of many.
    curve_ : ErrorCurve
        The leave-one-out error of every candidate. `cv_results_` holds the scores as the columns of a table.
    map_ : vicinal.scaling.LinearMap
    estimator_ : KNeighborsClassifier
        Fitted to `map_.apply(X)`.
    classes_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> X, y = [[0], [1], [2.1], [3], [4], [10], [11], [12], [13], [14]], [0, 0, 1, 0, 0, 1, 1, 1, 1, 1]
    >>> model = KNeighborsClassifierCV([1, 3], "uniform", "euclidean", "none").fit(X, y)
    >>> model.n_neighbors_, model.best_score_
    (3, 0.9)
    """

    _saved_attributes = (*Tuner._saved_attributes, "classes_", "pseudocount_", "base_rates_")
    _scorings = FOR_CLASSES

    def __init__(
        self,
        n_neighbors: Iterable[int] | int | None = None,
        weights: Iterable[str] | None = None,
        metric: Iterable[str] | None = None,
        scaling: Iterable[str] | None = None,
        *,
        scoring: str = "accuracy",
        priors: inputs.Priors = None,
        repeats: str = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        super().__init__(n_neighbors, weights, metric, scaling, scoring, repeats, n_jobs, verbose, device)
        self.priors = priors

    def predict(self, X: ArrayLike) -> Array:
        """Return the class of each query."""
        self._check_fitted()
        if self.pseudocount_:
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        return self.estimator_.predict(self._map_queries(X))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return each class's share of the vote, the pseudocount included, with shape (n_queries, n_classes)."""
        self._check_fitted()
        shares, k, extra = self.estimator_.predict_proba(self._map_queries(X)), self.n_neighbors_, self.pseudocount_
        return (k * shares + extra * self.base_rates_) / (k + extra) if extra else shares

    def _check_target(self, y: ArrayLike, n_rows: int) -> tuple[Array, Array | None]:
        self.classes_, labels = inputs.check_classes(self, y, n_rows)
        priors = inputs.check_priors(self.priors, [self.classes_])[0]
        if priors is not None and not priors.all():
            label = self.classes_[priors.argmin()]
            raise ValueError(f"priors gives the class {label} the probability 0. Leave its rows out instead.")
        rates = np.bincount(labels) + 1 if priors is None else priors
        self.base_rates_ = rates / rates.sum()
        return labels.astype(np.int64), priors

    def _fit_choice(self, points: Any, labels: Array, pseudocount: float, **options: Any) -> KNeighborsClassifier:
        self.pseudocount_ = pseudocount
        return KNeighborsClassifier(**options, priors=self.priors).fit(points, self.classes_[labels])

    @property
    def _format_version(self) -> int:
        return 1 if self.priors is None and not getattr(self, "pseudocount_", 0) else 2

    def _to_state(self) -> State:
        state = super()._to_state()
        if self.priors is None:  # Readers of version 1 know no such parameter.
            del state["parameters"]["priors"]
        return state

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self.pseudocount_ = state.get("pseudocount_", 0.0)
