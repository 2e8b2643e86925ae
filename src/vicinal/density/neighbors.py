"""The kₙ-nearest-neighbour estimate: p(x) = (k/n) / V, where the window grows until it holds k rows."""

import functools
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from vicinal._data import Rows
from vicinal._runtime.arrays import Array, spans
from vicinal.classify.estimator import State, atomic
from vicinal.classify.inputs import check_neighbor_count
from vicinal.density.base import Density
from vicinal.density.box import Box
from vicinal.density.geometry import geometry_of
from vicinal.density.weighted_rows import WeightedRows, rounded
from vicinal.search import Index, Neighborhoods

# Neighbours listed at a time.
_PAIRS = 1 << 21


class KNeighborsDensity(Density):
    """The share of the rows that are among the k nearest, over the volume of the ball that just holds them.

    It follows the data's scale with no bandwidth to choose, and is never 0. It does not integrate to 1.
    Where k or more rows lie at the query itself, the ball holds all of those and reaches halfway to the next row.

    Parameters
    ----------
    n_neighbors : int, optional
        By default √n, rounded.
    metric, metric_params, n_jobs
        As for `KernelDensity`.

    Attributes
    ----------
    n_neighbors_ : int
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> np.exp(KNeighborsDensity(2).fit([[1.0], [2.0]]).score_samples([[3.0]]))
    array([0.25])
    """

    _takes_out_of_core = True
    _saved_attributes = ("n_neighbors_",)
    _fixed_by_fit = ("metric", "metric_params")

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    @atomic
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Index a copy of the rows. With weights, the k nearest rows' share of the weight takes the place of k/n."""
        return self._fit(X, sample_weight, None)

    def _fit(self, X: ArrayLike, sample_weight: ArrayLike | None, quanta: Array | None) -> Self:
        rows, weights = self._training_rows(X, sample_weight)
        k = round(math.sqrt(len(rows))) if self.n_neighbors is None else check_neighbor_count(self.n_neighbors)
        if k > len(rows):
            raise ValueError(f"n_neighbors is {k}, but X has only {len(rows)} samples with weight")
        self._training, sample = (rows, weights), WeightedRows(rows, weights)
        self._quanta = sample.quanta if quanta is None else quanta
        self._geometry = geometry_of(rows, self.metric, self.metric_params, None)
        self._box = Box.of(None, rows.shape[1])
        self._shares = None if weights is None else weights / weights.sum()
        self._index = Index(self._points(rows), "minkowski", n_jobs=self.n_jobs, p=self._geometry.p, expected_k=k)
        # The search lists a group of duplicates once.
        groups, self._listed_shares = self._index.copies, self._shares
        if groups is not None:
            self._listed_shares = np.bincount(groups.group_of, self._shares) / (len(rows) if weights is None else 1)
        sample.warn_if_constant("The estimate is that of balls around the rows as they lie.")
        self.n_neighbors_ = k
        return self

    def _saved_data(self) -> State:
        return dict(zip(("X", "sample_weight"), self._training, strict=True)) | {"quanta": self._quanta}

    def _restore(self, state: State) -> None:
        quanta = state.get("quanta", np.zeros(1))
        self.set_params(n_neighbors=self.n_neighbors_)._fit(state["X"], state["sample_weight"], quanta)

    @property
    def _format_version(self) -> int:
        """A reader of version 1 would not round the rows."""
        return 2 if np.any(getattr(self, "_quanta", 0)) else super()._format_version

    def _points(self, rows: Any) -> Any:
        if isinstance(rows, Rows):
            return rows.map(functools.partial(rounded, self._quanta)).map(self._geometry.points)
        return self._geometry.points(rounded(self._quanta, rows))

    def _log_peaks(self, points: Array) -> Array:
        """At points that hold k rows or more: their share of the rows, in a ball that reaches halfway to the next."""
        totals, gaps, lengths = np.empty(len(points)), np.full(len(points), np.nan), np.empty(len(points), np.int64)
        n_rows = self._index.n_rows

        def note_shares(found: Neighborhoods) -> None:
            lengths[found.queries] = sizes = np.diff(found.offsets)
            totals[found.queries] = (
                sizes / n_rows
                if self._listed_shares is None
                else np.add.reduceat(self._listed_shares[found.rows], found.offsets[:-1])
            )

        def note_gaps(found: Neighborhoods) -> None:
            beyond = found.offsets[:-1] + lengths[found.queries]
            has_next = beyond < found.offsets[1:]
            gaps[found.queries[has_next]] = found.distances[beyond[has_next]]

        # A list includes all that ties with its last entry.
        self._index.visit_nearest(points, 1, note_shares)
        self._index.visit_nearest(points, min(int(lengths.max()) + 1, n_rows), note_gaps)
        return np.log(totals) - self._geometry.log_volume(np.nan_to_num(self._geometry.lengths(gaps) / 2, nan=1.0))

    def _log_density(self, queries: Array) -> Array:
        k, found = self.n_neighbors_, np.empty(len(queries))
        for span in spans(len(queries), 1 + _PAIRS // max(k, queries.shape[1])):
            points: Any = self._points(queries[span])
            distances, rows = self._index.query(points, k)
            radii = self._geometry.lengths(distances[:, -1])
            shares = k / self._index.n_rows if self._shares is None else self._shares[rows].sum(axis=1)
            with np.errstate(divide="ignore"):
                found[span] = np.log(shares) - self._geometry.log_volume(radii)
            if len(peaks := np.flatnonzero(radii == 0)):
                _, firsts, places = np.unique(rows[peaks, 0], return_index=True, return_inverse=True)
                found[span][peaks] = self._log_peaks(points[peaks[firsts]])[places]
        return found

    def _outline(self, column: int) -> tuple[Array, float]:
        sample = WeightedRows(self._training[0], None)
        values = np.append(sample.thinned(1024).rows.read()[:, column], sample.rows.extremes()[:, column])
        return values, float(np.ptp(np.quantile(values, [0.05, 0.95])) or np.ptp(values) or 4.0) / 4
