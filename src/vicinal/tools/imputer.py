"""Filling in each missing value with the mean of its column in the nearest rows that have one (Troyanskaya, 2001)."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import impute as sklearn_impute
from sklearn.utils._mask import _get_mask
from sklearn.utils.validation import FLOAT_DTYPES, check_array

from vicinal._data.duplicates import distinct
from vicinal._kernels.search.quotients import NanEuclidean
from vicinal._runtime.arrays import Array, spans, unit_for
from vicinal.classify import inputs
from vicinal.classify.estimator import Estimator, State, atomic
from vicinal.metrics.measures import QuotientMeasure
from vicinal.search import Index
from vicinal.search.pairwise import build_index

# Neighbours that are listed at a time.
_ENTRIES = 1 << 21
# An index of the rows with one pattern of gaps pays from so many rows, queries and pairs of them.
_FEWEST_ROWS, _FEWEST_QUERIES, _FEWEST_PAIRS = 400, 40, 300_000
# A column with a lower share of values is searched by itself.
_LEAST_SHARE = 0.25


class KNNImputer(Estimator, sklearn_impute.KNNImputer):
    """Fill in missing values from the nearest rows, as scikit-learn does. Among equally near rows, the lowest give.

    Rows are compared in the columns that both have. A row that shares none with any donor gets the column's mean.

    Parameters
    ----------
    missing_values : number or NaN, default=np.nan
    n_neighbors : int, default=5
    weights : {"uniform", "distance"} or callable, default="uniform"
    metric : "nan_euclidean" or callable, default="nan_euclidean"
        A function is left to scikit-learn's search.
    copy : bool, default=True
        Whether `transform` must leave its input as it is.
    add_indicator : bool, default=False
        Whether to add a column of marks for each column that had gaps in the fit.
    keep_empty_features : bool, default=False
        Whether a column that had no value in the fit is filled with 0, or dropped.

    Attributes
    ----------
    indicator_ : sklearn.impute.MissingIndicator or None
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> KNNImputer(n_neighbors=2).fit_transform([[0, 1], [1, np.nan], [2, 3], [9, 9]])[1]
    array([1., 2.])
    """

    _fixed_by_fit = ("missing_values", "add_indicator")

    @atomic
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Keep a copy of the rows. `y` is ignored."""
        self._fit_X, self._mask_fit_X = self._values_and_gaps(X, fitting=True)
        self._valid_mask = ~self._mask_fit_X.all(axis=0)
        self._fit_indicator(self._mask_fit_X)
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return X with its gaps filled in."""
        self._check_fitted()
        if callable(self.metric):
            return super().transform(inputs.readable(X, "X"))
        values, gaps = self._values_and_gaps(X, fitting=False)
        kept = self._valid_mask
        if len(receivers := np.flatnonzero((gaps & kept).any(axis=1))):
            donors, queries = _with_nan(self._fit_X, self._mask_fit_X), _with_nan(values[receivers], gaps[receivers])
            values[receivers] = _Filling(donors, queries, self.n_neighbors, self.weights).done()
        values[:, ~kept] = 0
        values = values if self.keep_empty_features or kept.all() else values[:, kept]
        return np.hstack([values, gaps[:, self.indicator_.features_]]) if self.indicator_ else values

    def _check_parameters(self) -> None:
        self._validate_params()

    def _values_and_gaps(self, X: ArrayLike, *, fitting: bool) -> tuple[Array, Array]:
        self._check_parameters()
        finite: Any = "allow-nan" if _get_mask(np.array([np.nan]), self.missing_values)[0] else True
        options = {"copy": self.copy or fitting, "force_writeable": True, "ensure_min_samples": int(fitting)}
        rows = inputs.check_rows(self, X, fitting=fitting)
        values = check_array(rows, dtype=FLOAT_DTYPES, ensure_all_finite=finite, input_name="X", **options)
        return values, _get_mask(values, self.missing_values)

    def _saved_data(self) -> State:
        return {"X": self._fit_X}

    def _restore(self, state: State) -> None:
        self.fit(state["X"])


def _with_nan(values: Array, gaps: Array) -> Array:
    return np.ascontiguousarray(np.where(gaps, np.nan, values), np.float64)


class _Filling:
    """One long list of neighbours serves all of a row's gaps. Those that it leaves short are searched by column."""

    def __init__(self, donors: Array, queries: Array, k: int, weights: Any) -> None:
        self._values, self._has, self._k, self._weights = donors, ~np.isnan(donors), k, weights
        self._filled, self._is_open = queries.copy(), np.isnan(queries) & self._has.any(axis=0)
        peak = float(np.fmax.reduce(np.abs(donors), None))
        self._unit = 1.0 if 1e-100 < peak < 1e100 else unit_for(peak)  # or squares would leave float64's range
        self._donors, self._queries = (rows if self._unit == 1 else rows * self._unit for rows in (donors, queries))

    def done(self) -> Array:
        shares, k = self._has.mean(axis=0), self._k
        if len(columns := np.flatnonzero(self._is_open.any(axis=0) & (shares >= _LEAST_SHARE))) > 1:
            share = shares[columns].min()
            # Generous, since a single short list costs a search of its own.
            self._fill(columns, np.arange(len(self._donors)), int((k + 4 + 5 * math.sqrt(k * (1 - share))) / share))
        if len(columns := np.flatnonzero(self._is_open.any(axis=0))):
            for alike in _groups(self._has.T[columns]):
                self._fill(columns[alike], np.flatnonzero(self._has[:, columns[alike[0]]]), k)
        return self._filled

    def _fill(self, columns: Array, donors: Array, depth: int) -> None:
        """Fill the gaps in these columns for which the `depth` nearest of these donors are enough."""
        receivers, depth = np.flatnonzero(self._is_open[:, columns].any(axis=1)), min(depth, len(donors))
        for chosen, distances, places in _nearest(self._queries[receivers], self._donors[donors], depth):
            owners, gaps = self._is_open[np.ix_(receivers[chosen], columns)].nonzero()
            for at in spans(len(owners), _ENTRIES // depth + 1):
                lines = owners[at]
                self._average(receivers[chosen[lines]], columns[gaps[at]], distances[lines], donors[places[lines]])

    def _average(self, rows: Array, columns: Array, distances: Array, donors: Array) -> None:
        """Fill each cell from the first k of its list that have a value, if there are so many or can be no more."""
        k, depth = self._k, donors.shape[1]
        gives = self._has[donors, columns[:, None]]
        is_enough = (gives.sum(axis=1) >= k) | (depth < k) | (depth == len(self._donors))
        rows, columns, gives = rows[is_enough], columns[is_enough], gives[is_enough]
        first = np.flatnonzero(is_enough)[:, None], np.argsort(~gives, axis=1, kind="stable")[:, :k]
        values, distances = self._values[donors[first], columns[:, None]], distances[first] / self._unit
        distances[np.isnan(values) | np.isinf(distances)] = np.nan
        is_alone, means = np.isnan(distances[:, 0]), np.empty(len(rows))
        for column in np.unique(columns[is_alone]):
            means[is_alone & (columns == column)] = np.nanmean(self._values[:, column])
        if not is_alone.all():
            weights = self._weigh(distances[~is_alone])
            totals = weights.sum(axis=1)
            means[~is_alone] = (weights * np.nan_to_num(values[~is_alone])).sum(axis=1) / np.where(totals, totals, 1)
        self._filled[rows, columns], self._is_open[rows, columns] = means, False

    def _weigh(self, distances: Array) -> Array:
        """NaN stands for no donor."""
        weights = self._weights(distances) if callable(self._weights) else None
        if self._weights == "distance":
            with np.errstate(invalid="ignore"):
                weights = np.where(distances == 0, 1, distances[:, :1] / distances)
        return np.where(np.isnan(distances), 0, 1.0 if weights is None else np.nan_to_num(weights))


def _groups(marks: Array, fewest: int = 1) -> list[Array]:
    """The sets of identical lines that have at least so many members."""
    patterns = distinct(np.packbits(marks, axis=1).astype(np.float32))[1]
    order, sizes = np.argsort(patterns, kind="stable"), np.bincount(patterns)
    return [order[end - size : end] for end, size in zip(sizes.cumsum(), sizes, strict=True) if size >= fewest]


def _nearest(queries: Array, rows: Array, k: int) -> Iterator[tuple[Array, Array, Array]]:
    """The k nearest rows under nan_euclidean, as (query numbers, distances, rows) for some of the queries at a time.

    Between two patterns of gaps that metric is Euclidean in the shared columns, so common patterns get an `Index`.
    """
    query_has, row_has, is_left = ~np.isnan(queries), ~np.isnan(rows), np.ones(len(queries), bool)
    common = _groups(row_has, max(_FEWEST_ROWS, 8 * k)) if len(queries) >= _FEWEST_QUERIES else []
    measure = QuotientMeasure(NanEuclidean, rows.shape[1])
    for chosen in _groups(query_has, _FEWEST_QUERIES) if common else ():
        parts, is_rare = [], np.ones(len(rows), bool)
        for members in common:
            shared = np.flatnonzero(query_has[chosen[0]] & row_has[members[0]])
            if len(shared) and len(chosen) * len(members) >= _FEWEST_PAIRS:
                parts.append((Index(rows[members][:, shared], "sqeuclidean", expected_k=k), members, shared))
                is_rare[members] = False
        if not parts:
            continue
        if len(rare := np.flatnonzero(is_rare)):
            parts.append((_direct(rows[rare], k), rare, np.arange(rows.shape[1])))
        is_left[chosen] = False
        for span in spans(len(chosen), _ENTRIES // (k * len(parts)) + 1):
            some = queries[chosen[span]]
            lists = [members[index.query(some[:, shared], min(k, len(members)))[1]] for index, members, shared in parts]
            listed = np.sort(np.hstack(lists), axis=1)
            owners = np.arange(len(some)).repeat(listed.shape[1])
            distances = measure.pairs(some, owners, rows, listed.ravel()).reshape(listed.shape)
            order = np.argsort(distances, axis=1, kind="stable")[:, :k]
            yield chosen[span], np.take_along_axis(distances, order, 1), np.take_along_axis(listed, order, 1)
    if len(left := np.flatnonzero(is_left)):
        index = _direct(rows, k)
        for span in spans(len(left), _ENTRIES // k + 1):
            yield left[span], *index.query(queries[left[span]], k)


def _direct(rows: Array, k: int) -> Index:
    return build_index(rows, "nan_euclidean", "brute", None, 2, None, k)
