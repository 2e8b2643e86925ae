"""What the two tuners share: score every candidate on rows that are left out, and fit the best."""

import contextlib
import itertools
from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from vicinal._data import Rows, whole
from vicinal._data.validation import as_rows, largest_magnitude
from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import map_items
from vicinal.classify import inputs
from vicinal.classify.estimator import Estimator, State, atomic
from vicinal.metrics import traits_of
from vicinal.scaling import LinearMap
from vicinal.scaling.learned import learn_metrics
from vicinal.search.gpu.devices import CPU, device_for, require_device
from vicinal.search.pairwise.sparse import checked_csr
from vicinal.selection.candidates import COLUMN_SCALINGS, SCALINGS_BY_SUMS, check_names, list_ks, list_spaces, listed
from vicinal.selection.copies import copy_ids
from vicinal.selection.curve import ErrorCurve
from vicinal.selection.folds import Partition, deal_folds, join_groups, strata, training_rows
from vicinal.selection.progress import Progress
from vicinal.selection.scoring import Scorer
from vicinal.selection.weightings import WEIGHTINGS, SamworthWeights, make_rules

# A metric for a numeric target is learned from this many classes of equal size.
_CLASSES_OF_NUMBERS = 8
# Spaces are searched side by side if the rows hold at most so many values.
_MOST_SIDE_BY_SIDE = 1 << 21

# A map of the rows, and the numbers of the rows that may be scored under it.
View = tuple[LinearMap, Array]


class Tuner(Estimator):
    """A subclass reads the target, and fits the estimator that is chosen."""

    _saved_attributes: ClassVar[tuple[str, ...]] = (
        *("n_neighbors_", "weights_", "metric_", "scaling_", "best_params_", "best_score_", "error_", "curve_"),
        *("map_", "estimator_"),
    )
    _scorings: ClassVar[tuple[str, ...]]
    device = CPU  # for pickles that have none

    def __init__(
        self,
        n_neighbors: Iterable[int] | int | None,
        weights: Iterable[str] | None,
        metric: Iterable[str] | None,
        scaling: Iterable[str] | None,
        scoring: str,
        repeats: str,
        n_jobs: int | None,
        verbose: bool,
        device: str,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.scaling = scaling
        self.scoring = scoring
        self.repeats = repeats
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Score every candidate, and fit the best to all rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        groups : array-like of shape (n_samples,), optional
            Rows with the same value are left out together.
        """
        return self._fit(X, y, groups, None)

    def fit_held_out(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Array:
        """Fit, and return what the choice predicts for each row from the rows outside its group.

        That is a classifier's probabilities, or a regressor's means, and takes one more search. A learned metric has
        not seen the row. These are the predictions that `best_score_` scores.
        """
        parts: list[tuple[Array, Array]] = []
        self._fit(X, y, groups, parts)
        rows, predictions = map(np.concatenate, zip(*parts, strict=True))
        return predictions[rows.argsort()]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_target(self, y: ArrayLike, n_rows: int) -> tuple[Array, Array | None]:
        """The labels of a `Partition`, and any priors."""
        raise NotImplementedError

    def _fit_choice(self, points: Any, labels: Array, pseudocount: float, **options: Any) -> Any:
        raise NotImplementedError

    @atomic
    def _fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None, held_out: list[Any] | None) -> Self:
        rows = inputs.dense_if_small(self._finite_rows(X, fitting=True))
        n_rows = rows.shape[0]
        labels, priors = self._check_target(y, n_rows)
        check_names([self.scoring], "scoring", self._scorings)
        require_device(self.device, map(traits_of, listed(self.metric, "metric", ())), rows)
        partition = deal_folds(labels, join_groups(copy_ids(rows, self.repeats, labels, self.n_jobs), groups))
        scorer = Scorer(self.scoring, partition, priors, self.n_jobs, self.device)
        views, pseudocount = self._choose(rows, partition, scorer)

        points = self.map_.apply(rows, self.n_jobs)
        weights = SamworthWeights(points.shape[1]) if self.weights_ == "samworth" else self.weights_
        options = {"n_neighbors": self.n_neighbors_, "weights": weights, "metric": self.metric_, "n_jobs": self.n_jobs}
        options["device"] = device_for(self.device, traits_of(self.metric_))
        self.estimator_ = self._fit_choice(points, labels, pseudocount, **options)
        if held_out is not None:
            rule = make_rules(np.array([self.n_neighbors_]), [self.weights_], points.shape[1])
            for view, queries in views:
                seen = points if view is self.map_ else view.apply(rows, self.n_jobs)
                held_out.append((queries, scorer.predictions(seen, self.metric_, queries, rule, pseudocount)))
        return self

    def _choose(self, rows: Any, partition: Partition, scorer: Scorer) -> tuple[list[View], float]:
        """Set the attributes of the choice, and return its views and its pseudocount."""
        ks, spaces = list_ks(self.n_neighbors, partition.groups), list_spaces(self.scaling, self.metric, rows)
        for name in spaces.keys() - SCALINGS_BY_SUMS:
            rows = whole(rows, f"scaling={name!r}")
        weightings = check_names(listed(self.weights, "weights", WEIGHTINGS), "weights", WEIGHTINGS)
        report, numbers = Progress(type(self).__name__, self.verbose), itertools.count(1)
        maps, views = dict[str, LinearMap](), dict[str, list[View]]()
        # Each search holds a copy of the rows, and on large ones little of it is serial.
        is_small = isinstance(rows, np.ndarray) and rows.size <= _MOST_SIDE_BY_SIDE and self.device == CPU
        n_jobs = self.n_jobs if is_small else 1

        def score_view(metrics: list[str], view: View) -> list[Array]:
            points, queries = view[0].apply(rows, self.n_jobs), view[1]
            rules = make_rules(ks, weightings, points.shape[1])
            report(f"  {' and '.join(metrics)} neighbours of {len(queries):,} rows")
            return map_items(lambda metric: scorer.losses(points, metric, queries, rules), metrics, n_jobs)

        def score_scaling(scaling: str) -> list[Any]:
            report(f"scaling {next(numbers)} of {len(spaces)}: {scaling}")
            maps[scaling], views[scaling] = self._fit_scaling(scaling, rows, partition)
            by_view = map_items(partial(score_view, spaces[scaling]), views[scaling], n_jobs)
            return [sum(losses) for losses in zip(*by_view, strict=True)]

        longest_first = sorted(spaces, key=lambda scaling: scaling != "learned")
        with single_threaded() if is_small else contextlib.nullcontext():
            found = dict(zip(longest_first, map_items(score_scaling, longest_first, n_jobs), strict=True))
        tables = {(name, metric): found[name][at] for name in spaces for at, metric in enumerate(spaces[name])}

        errors, fair = scorer.errors(list(tables.values()))
        least = errors.min(axis=2)
        self.curve_ = ErrorCurve(list(tables), weightings, ks, scorer.in_units(least), self.scoring)
        self.best_params_ = best = self.curve_.candidate(position := int(least.argmin()))
        self.n_neighbors_, self.weights_ = best["n_neighbors"], best["weights"]
        self.metric_, self.scaling_, self.map_ = best["metric"], best["scaling"], maps[best["scaling"]]
        self.best_score_, self.error_ = float(self.curve_.scores.max()), float(scorer.in_units(fair))
        self.cv_results_ = self.curve_.as_table()
        pseudocounts = scorer.pseudocounts.tolist() or [0.0]
        return views[self.scaling_], pseudocounts[errors.argmin(axis=2).flat[position]]

    def _fit_scaling(self, name: str, rows: Any, partition: Partition) -> tuple[LinearMap, list[View]]:
        """The scaling as fitted to all rows, and the views in which it is scored."""
        everything = np.arange(rows.shape[0])
        if name != "learned":
            fitted = COLUMN_SCALINGS[name](rows)
            return fitted, [(fitted, everything)]
        subsets, classes = [*training_rows(partition), everything], strata(partition.labels, _CLASSES_OF_NUMBERS)
        maps = learn_metrics(rows, classes, partition.groups, subsets, self.n_jobs)
        return maps[-1], [(maps[fold], everything[partition.folds == fold]) for fold in np.unique(partition.folds)]

    def _restore(self, state: State) -> None:
        self.cv_results_ = self.curve_.as_table()

    def _finite_rows(self, X: ArrayLike, *, fitting: bool) -> Any:
        rows = inputs.check_any_rows(self, X, fitting=fitting, accept_sparse=True)
        if issparse(rows):
            return checked_csr(rows, "X")
        rows = rows if isinstance(rows, Rows) else as_rows(rows, "X", may_be_empty=True)
        rows.extremes() if isinstance(rows, Rows) else largest_magnitude(rows, "X")
        return rows

    def _map_queries(self, X: ArrayLike) -> Array:
        rows = self._finite_rows(X, fitting=False)
        self.estimator_.n_jobs = self.n_jobs
        return self.map_.apply(rows, self.n_jobs)
