"""The k-nearest-neighbour classifier that chooses its own parameters."""

from collections.abc import Collection, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from vicinal import scaling as scalings
from vicinal._data import Rows, rows_of, whole
from vicinal._data.validation import as_rows, largest_magnitude
from vicinal._runtime.arrays import Array
from vicinal.classify import KNeighborsClassifier, inputs
from vicinal.classify.estimator import Classifier, State, atomic
from vicinal.metrics.registry import traits_of
from vicinal.scaling import LinearMap
from vicinal.scaling.learned import learn_metrics
from vicinal.search import Index
from vicinal.selection.copies import copy_ids
from vicinal.selection.curve import LOSSES, ErrorCurve, score
from vicinal.selection.folds import N_FOLDS, Partition, deal_folds, join_groups, training_rows
from vicinal.selection.held_out import count_mistakes
from vicinal.selection.progress import Progress
from vicinal.selection.weightings import WEIGHTINGS, SamworthWeights, make_rules

_COLUMN_SCALINGS = {"standard": scalings.standard, "none": scalings.unscaled, "robust": scalings.robust}
_SCALINGS = (*_COLUMN_SCALINGS, "learned")
# These need no more than sums over the rows.
_OUT_OF_CORE_SCALINGS = ("standard", "none")
_DEFAULT_KS = (*range(1, 16), 17, 19, 21, 25, 29, 35, 41, 49, 59, 71, 85, 101)
# On wider rows a Manhattan search takes several times as long as a Euclidean one.
_WIDEST_FOR_MANHATTAN = 100

# A map of the rows, and the numbers of the rows that may be scored under it.
View = tuple[LinearMap, Array]


class KNeighborsClassifierCV(Classifier):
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
    scaling : list of {"standard", "none", "robust", "learned"}, optional
        By default all. "learned" is a linear map fitted to the labels, and is scored on rows that it has not seen.
        On a Dask array or a large memory map, the default is the first two.
    scoring : {"accuracy", "balanced_accuracy", "f1_macro"}, default="accuracy"
    repeats : {"auto", "copies", "independent"}, default="auto"
        Identical rows are left out together if they are "copies", and one at a time if they are "independent".
        "auto" takes them for copies unless the columns have so few values that rows must repeat by chance.
    n_jobs : int, optional
        The number of threads. By default all available cores.
    verbose : bool, default=False
        Report each step on standard error.

    Attributes
    ----------
    n_neighbors_, weights_, metric_, scaling_
        The choice. `best_params_` holds the four as a dict.
    error_ : float
        The error, 1 − score, to expect on new rows. The choice has not flattered it.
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

    _saved_attributes = (
        *("n_neighbors_", "weights_", "metric_", "scaling_", "best_params_", "best_score_", "error_", "curve_"),
        *("classes_", "map_", "estimator_"),
    )

    def __init__(
        self,
        n_neighbors: Iterable[int] | int | None = None,
        weights: Iterable[str] | None = None,
        metric: Iterable[str] | None = None,
        scaling: Iterable[str] | None = None,
        *,
        scoring: str = "accuracy",
        repeats: str = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.scaling = scaling
        self.scoring = scoring
        self.repeats = repeats
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Score every candidate, and fit the best to all rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        groups : array-like of shape (n_samples,), optional
            Rows with the same value are left out together.
        """
        rows = self._finite_rows(X, fitting=True)
        classes, labels = inputs.check_classes(self, y, len(rows))
        labels = labels.astype(np.int64)
        partition = deal_folds(labels, join_groups(copy_ids(rows, self.repeats, labels, self.n_jobs), groups))
        maps = self._score_candidates(rows, partition)

        self.best_params_ = best = self.curve_.candidate(self.curve_.best)
        self.n_neighbors_, self.weights_ = best["n_neighbors"], best["weights"]
        self.metric_, self.scaling_ = best["metric"], best["scaling"]
        self.best_score_, self.cv_results_ = 1 - float(self.curve_.errors.min()), self.curve_.as_table()
        self.classes_, self.map_ = classes, maps[self.scaling_]
        points = self.map_.apply(rows, self.n_jobs)
        weights = SamworthWeights(points.shape[1]) if self.weights_ == "samworth" else self.weights_
        estimator = KNeighborsClassifier(self.n_neighbors_, weights=weights, metric=self.metric_, n_jobs=self.n_jobs)
        self.estimator_ = estimator.fit(points, classes[labels])
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Return the class of each query."""
        points = self._map_queries(X)
        return self.estimator_.predict(points)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return each class's share of the vote, with shape (n_queries, n_classes)."""
        points = self._map_queries(X)
        return self.estimator_.predict_proba(points)

    def _restore(self, state: State) -> None:
        self.cv_results_ = self.curve_.as_table()

    def _finite_rows(self, X: ArrayLike, *, fitting: bool) -> Any:
        rows = inputs.check_any_rows(self, X, fitting=fitting)
        rows = rows if isinstance(rows, Rows) else as_rows(rows, "X", may_be_empty=True)
        rows_of(rows).extremes() if isinstance(rows, Rows) else largest_magnitude(rows, "X")
        return rows

    def _map_queries(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        rows = self._finite_rows(X, fitting=False)
        self.estimator_.n_jobs = self.n_jobs
        return self.map_.apply(rows, self.n_jobs)

    def _score_candidates(self, rows: Array, partition: Partition) -> dict[str, LinearMap]:
        """Set `curve_` and `error_`, and return each scaling as fitted to all rows."""
        _check_names([self.scoring], "scoring", LOSSES)
        ks, spaces = self._list_ks(partition), self._list_spaces(rows)
        for name in spaces.keys() - _OUT_OF_CORE_SCALINGS:
            rows = whole(rows, f"scaling={name!r}")
        weightings = _check_names(_listed(self.weights, "weights", WEIGHTINGS), "weights", WEIGHTINGS)
        report, maps, mistakes = Progress("KNeighborsClassifierCV", self.verbose), {}, dict[tuple[str, str], Array]()
        for number, (scaling, metrics) in enumerate(spaces.items(), 1):
            report(f"scaling {number} of {len(spaces)}: {scaling}")
            maps[scaling], views = self._fit_scaling(scaling, rows, partition)
            for view, queries in views:
                points = view.apply(rows, self.n_jobs)
                rules = make_rules(ks, weightings, points.shape[1])
                for metric in metrics:
                    report(f"  {metric} neighbours of {len(queries):,} rows")
                    counts = count_mistakes(points, partition, queries, rules, metric, self.n_jobs)
                    mistakes[scaling, metric] = mistakes.get((scaling, metric), 0) + counts
        errors, self.error_ = score(list(mistakes.values()), partition, self.scoring)
        self.curve_ = ErrorCurve(list(mistakes), weightings, ks, errors, self.scoring)
        return maps

    def _fit_scaling(self, name: str, rows: Array, partition: Partition) -> tuple[LinearMap, list[View]]:
        everything = np.arange(len(rows))
        if name != "learned":
            fitted = _COLUMN_SCALINGS[name](rows)
            return fitted, [(fitted, everything)]
        subsets = [*training_rows(partition), everything]
        maps = learn_metrics(rows, partition.labels, partition.groups, subsets, self.n_jobs)
        folds = [fold for fold in range(N_FOLDS) if len(subsets[fold]) < len(rows)]
        return maps[-1], [(maps[fold], everything[partition.folds == fold]) for fold in folds]

    def _list_ks(self, partition: Partition) -> Array:
        n_rows, largest_group = len(partition.groups), int(np.bincount(partition.groups).max())
        if (room := n_rows - largest_group) == 0:
            raise ValueError(
                f"Nothing is left to classify by: X has {n_rows} sample(s), all in one group or copies of one row. "
                "Groups that share a repeated row count as one, unless repeats='independent'."
            )
        default = [k for k in _DEFAULT_KS if k <= (room + 1) // 2]
        ks = sorted(map(inputs.check_neighbor_count, _listed(self.n_neighbors, "n_neighbors", default)))
        if ks[-1] > room:
            raise ValueError(
                f"n_neighbors has {ks[-1]}, but only {room} rows remain when {largest_group} are left out."
            )
        return np.array(ks, np.int64)

    def _list_spaces(self, rows: Array) -> dict[str, list[str]]:
        """The metrics to try with each scaling."""
        default = ["euclidean", "manhattan"] if rows.shape[1] <= _WIDEST_FOR_MANHATTAN else ["euclidean"]
        metrics = _listed(self.metric, "metric", default)
        for metric in metrics:
            if not traits_of(metric).depends_on_rows:
                Index(np.ones((1, 2)), metric)  # Refuses an unknown name before the long work.
        # Angles on a globe, and symbols, lose their meaning when they are scaled.
        possible = _OUT_OF_CORE_SCALINGS if isinstance(rows, Rows) else _SCALINGS
        default_scalings = possible if all(traits_of(metric).survives_scaling for metric in metrics) else ["none"]
        names = _check_names(_listed(self.scaling, "scaling", default_scalings), "scaling", _SCALINGS)
        return {name: metrics[:1] if name == "learned" and self.metric is None else metrics for name in names}


def _listed(candidates: Any, name: str, default: Iterable[Any]) -> list[Any]:
    """The candidates in order and without repeats. One candidate may stand alone."""
    if candidates is None:
        return list(default)
    values = list(candidates) if isinstance(candidates, Iterable) and not isinstance(candidates, str) else [candidates]
    if not values or not all(map(np.isscalar, values)):
        raise ValueError(f"{name} must be a list of one or more names or numbers, not {candidates!r}.")
    return list(dict.fromkeys(values))


def _check_names(names: list[Any], parameter: str, known: Collection[str]) -> list[str]:
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise ValueError(f"Unknown {parameter} {name!r}; choose from {', '.join(known)}.")
    return names
