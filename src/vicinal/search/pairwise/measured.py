"""Search under a measure: of all pairs, or of those that the triangle inequality cannot rule out.

Two rows are at least as far apart as their distances to any third row differ. So the distances to a few *pivots* make
points whose Chebyshev distance is a lower bound, and an `Index` of those points is a screen.
"""

import copy
from collections.abc import Iterator
from typing import Self

import numpy as np
from scipy import sparse

from vicinal._data.sampling import sample_of
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array
from vicinal.metrics.measures import Measure, PairMeasure
from vicinal.search import Index
from vicinal.search.pairwise.shard import Matrix, PairwiseShard, cut_graph, cut_table
from vicinal.search.pairwise.sparse import checked_csr
from vicinal.search.request import Request

_FEWEST_ROWS_FOR_PIVOTS = 128
# Covers a function that computes in float32.
_TOLERANCE = 1e-6
_PAIRS_PER_PART = 1 << 18


class Measured(PairwiseShard):
    """`tries_pivots` says whether the measure may be taken for a metric, if no triangle at the pivots denies it."""

    def __init__(self, X: Matrix, measure: Measure, tries_pivots: bool, expected_k: int) -> None:
        if sparse.issparse(X):
            # A user's function must get the kind that it was written for: `*` is another product for matrices.
            X = (sparse.csr_matrix if sparse.isspmatrix(X) else sparse.csr_array)(checked_csr(X, "X"))
        super().__init__(X if sparse.issparse(X) else measure.checked(X, "X"))
        self._measure, self.uses_threads, self._pivots = measure, measure.is_compiled, None
        if tries_pivots and isinstance(measure, PairMeasure) and self.n_rows >= _FEWEST_ROWS_FOR_PIVOTS:
            self._pivots = _find_pivots(measure, self.rows, min(expected_k, self.n_rows))
        self.algorithm = "brute" if self._pivots is None else "tree"

    def among(self, places: Array, are_own: bool) -> Self:
        some = copy.copy(self)
        some.rows, some.n_rows = self.rows[places], len(places)
        some._pivots = None if self._pivots is None or not len(places) else self._pivots.among(places, some.rows)
        return some

    def _checked(self, Q: Matrix, n_jobs: int | None) -> Matrix:
        if not isinstance(self.rows, np.ndarray):
            return type(self.rows)(checked_csr(Q, "Q"))
        return Q if sparse.issparse(Q) else self._measure.checked(Q, "Q")

    def _batch_size(self, queries: Matrix) -> int:
        return 1024 if self._pivots is not None else int(np.clip((1 << 20) // self.n_rows, 16, 1024))

    def _answer(self, batch: Request, rows: Matrix) -> Iterator[Neighborhoods]:
        if isinstance(self.rows, np.ndarray) and not isinstance(rows, np.ndarray):
            rows = self._measure.checked(rows.toarray(), "Q")
        if self._pivots is not None:
            return self._pivots.answer(batch, rows)
        return cut_table(batch, self._measure.table(rows, self.rows))


class _Pivots:
    def __init__(self, measure: PairMeasure, rows: Array, chosen: list[int], points: Array) -> None:
        self._measure, self._rows, self._pivots, self._points = measure, rows, rows[chosen], points
        self._screen, self._largest = Index(points, "chebyshev", "tree", n_jobs=1), points.max()

    def among(self, places: Array, rows: Array) -> "_Pivots":
        some = copy.copy(self)
        some._rows, some._screen = rows, Index(self._points[places], "chebyshev", "tree", n_jobs=1)
        return some

    def answer(self, batch: Request, queries: Array) -> Iterator[Neighborhoods]:
        points, reaches = self.plan(batch, queries)
        counts = self._screen.count_radius(points, reaches)
        parts = counts.cumsum() // _PAIRS_PER_PART
        for part in np.split(np.arange(len(points)), np.flatnonzero(np.diff(parts)) + 1):
            some = batch.part(part)
            _, rows, offsets = self._screen.query_radius(points[part], reaches[part])
            yield from cut_graph(some, self._measured(some, queries[part], rows, np.diff(offsets)), offsets, rows)

    def plan(self, batch: Request, queries: Array) -> tuple[Array, Array]:
        """The queries' points, and how far from each the points of its neighbours may lie."""
        points = self._measure.lengths(self._measure.table(queries, self._pivots))
        is_lost = ~np.isfinite(points).all(axis=1)
        points[is_lost], radii = 0, batch.limits()
        if batch.k:
            # The k-th nearest of any rows bounds the k-th nearest of all.
            _, rows = self._screen.query(points, min(2 * batch.k + 2, len(self._rows)))
            distances = self._measured(batch, queries, rows.ravel(), rows.shape[1]).reshape(rows.shape)
            radii = np.fmin(radii, np.partition(distances, batch.k - 1)[:, batch.k - 1])
        slack = _TOLERANCE * (self._largest + np.abs(points).max(axis=1))
        return points, np.where(is_lost, np.inf, np.maximum(self._measure.lengths(radii), 0) + slack)

    def share_listed(self, k: int) -> float:
        probes = sample_of(self._rows, 16)
        request = Request(probes, slice(0, len(probes)), min(k + 1, len(self._rows)), None, None, 1)
        counts = self._screen.count_radius(*self.plan(request.batch(np.arange(len(probes))), probes))
        return float(counts.mean()) / len(self._rows)

    def _measured(self, batch: Request, queries: Array, rows: Array, counts: Array | int) -> Array:
        owners = np.arange(len(batch.numbers)).repeat(counts)
        distances = self._measure.pairs(queries, owners, self._rows, rows)
        if batch.are_own:
            distances[batch.numbers[owners] == rows] = 0
        return distances


def _find_pivots(measure: PairMeasure, rows: Array, k: int) -> _Pivots | None:
    """Take each pivot far from the others. None if the measure shows itself to be no metric, or if they do not pay."""
    count = min(len(rows).bit_length() - 5, 2 * rows.shape[1] + 2)
    chosen, points = [0], np.empty((len(rows), count))
    for column in range(count):
        points[:, column] = measure.lengths(measure.table(rows[chosen[-1:]], rows)[0])
        if not _obeys_triangles(points[:, : column + 1], chosen):
            return None
        # Not the very farthest: under a bounded metric, an outlier is equally far from all rows.
        rank = len(rows) * 9 // 10
        chosen.append(int(points[:, : column + 1].min(axis=1).argpartition(rank)[rank]))
    pivots = _Pivots(measure, rows, chosen[:count], points)
    return None if pivots.share_listed(k) * measure.cost_of_listing > 1 else pivots


def _obeys_triangles(points: Array, chosen: list[int]) -> bool:
    """Test every triangle of a row, the newest pivot and any pivot. That also tests signs, zeros and symmetry."""
    newest, sides = points[:, -1:], points[chosen[-1]]
    if not np.isfinite(newest).all():
        return False
    slack = _TOLERANCE / 4 * points.max()
    is_metric = abs(sides[-1]) <= slack and (np.abs(newest[chosen, 0] - sides) <= slack).all()
    return bool(
        is_metric and (np.abs(points - newest) <= sides + slack).all() and (points + newest >= sides - slack).all()
    )
