"""The public face of exact search."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal._kernels.copies import Copies
from vicinal._kernels.ranking import Neighborhoods, scatter, tabulate
from vicinal._runtime.arrays import Array, as_rows, frozen, spans
from vicinal._runtime.threads import check_n_jobs, run, run_in_pieces
from vicinal.search import planner
from vicinal.search.copies import find_copies, with_members
from vicinal.search.engine import Engine, Request, RowSource
from vicinal.search.metric_options import make_metric

_ALGORITHMS = {name: name for name in ("auto", "brute", "partial", "tree")} | {"kd_tree": "tree", "ball_tree": "tree"}
# Slots are 32-bit integers, and blocks are padded.
_MOST_ROWS = 2_000_000_000
# Queries that are put in order together; this bounds the workspace.
_ROUND = 1 << 19

Visitor = Callable[[Neighborhoods], object]


class _OwnRows:
    """An index's rows in their first order, read from its copy as they are needed."""

    def __init__(self, engine: Engine, copies: Copies | None) -> None:
        self._engine, places = engine, engine.places_of_rows()
        self._places = places if copies is None else places[copies.group_of]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, span: slice, /) -> Array:
        return self._engine.rows_at(self._places[span])

    def take(self, numbers: Array, /, axis: int) -> Array:
        return self._engine.rows_at(self._places[numbers])


class Index:
    """Exact nearest neighbours among the rows of X.

    Distances are computed in float64 from direct differences, and neighbours are ordered by (distance, row). The
    algorithm, the threads and the batch change the time that an answer takes, and never the answer.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        Finite real numbers. The index keeps a copy.
    metric : str, default="euclidean"
        "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine", "seuclidean", "mahalanobis",
        "haversine" (latitude and longitude, in radians) or "hamming", or scikit-learn's alias for one.
    algorithm : {"auto", "brute", "partial", "tree"}, default="auto"
        "auto" chooses from a sample of X. "kd_tree" and "ball_tree" mean "tree".
    n_jobs : int, optional
        Threads to use. By default all cores, within joblib's limits; -2 is all but one.
    p : float, default=2
        The power of the "minkowski" metric.
    metric_params : dict, optional
        Column weights `w` for "minkowski"; variances `V` for "seuclidean"; the covariance `V` or its inverse `VI`
        for "mahalanobis". Variances and covariances default to those of X.
    expected_k : int, default=10
        The k for which "auto" chooses. Any k can be asked for.

    Attributes
    ----------
    n_rows, n_columns : int
    metric : str
        The metric's main name.
    algorithm : str
        The algorithm in use.
    copies : Copies or None
        The groups of identical rows, if there are enough of them to be searched as one.

    Examples
    --------
    >>> index = Index([[0.0], [1.0], [3.0]])
    >>> index.query([[2.5]], k=2)
    (array([[0.5, 1.5]]), array([[2, 1]]))
    >>> index.query(k=1)[1].ravel()
    array([1, 0, 1])
    """

    def __init__(
        self,
        X: ArrayLike,
        metric: str = "euclidean",
        algorithm: str = "auto",
        n_jobs: int | None = None,
        *,
        p: float = 2,
        metric_params: Mapping[str, Any] | None = None,
        expected_k: int = 10,
    ) -> None:
        if not isinstance(algorithm, str) or algorithm not in _ALGORITHMS:
            raise ValueError(f"Unknown algorithm {algorithm!r}; choose one of {', '.join(_ALGORITHMS)}")
        check_n_jobs(n_jobs)
        rows = as_rows(X, "X")
        if len(rows) > _MOST_ROWS:
            raise ValueError(f"X has {len(rows):,} rows, and an index holds at most {_MOST_ROWS:,}")
        self.n_rows, self.n_columns = rows.shape
        self.n_jobs = n_jobs
        parameters = {name: np.copy(value)[()] for name, value in (metric_params or {}).items() if value is not None}
        self._options = {
            "metric": metric,
            "algorithm": algorithm,
            "p": p,
            "metric_params": parameters,
            "expected_k": expected_k,
        }
        self._metric = make_metric(metric, p, parameters, rows)
        peak = self._check(rows, "X")
        self.metric, self.copies = self._metric.name, find_copies(rows)
        if self.copies is not None:
            rows = rows.take(self.copies.members[self.copies.offsets[:-1]], axis=0)
        k = min(_whole_number(expected_k, "expected_k"), len(rows))
        self.algorithm, self._engine = planner.build(_ALGORITHMS[algorithm], self._metric, rows, peak, k, n_jobs)

    def query(self, Q: ArrayLike | None = None, k: int = 1) -> tuple[Array, Array]:
        """The k nearest rows to each query.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_columns), optional
            By default each row of the index in turn, leaving out that row but not its copies.
        k : int, default=1

        Returns
        -------
        distances, indices : arrays of shape (n_queries, k), of float64 and int64
        """
        queries, wanted = self._queries(Q), self._wanted(k, Q is None)
        distances, indices = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)

        def write(found: Neighborhoods) -> None:
            tabulate(self._as_rows(found, wanted), Q is None, distances, indices)

        self._search(queries, write, wanted)
        return distances, indices

    def query_radius(self, Q: ArrayLike | None = None, radius: ArrayLike = 1.0) -> tuple[Array, Array, Array]:
        """The rows at a distance of at most `radius`, which is one number or one for each query. Q is as in `query`.

        Returns
        -------
        distances, indices, offsets : 1-D arrays
            Query i's neighbours, nearest first, lie at `offsets[i] : offsets[i + 1]` of the other two.
        """
        queries, parts = self._queries(Q), list[Neighborhoods]()
        self._search(queries, lambda found: parts.append(self._as_rows(found, 0)), 0, _radii(radius, len(queries)))
        offsets = np.zeros(len(queries) + 1, np.int64)
        for part in parts:
            offsets[part.queries + 1] = np.diff(part.offsets) - (Q is None)
        np.cumsum(offsets, out=offsets)
        distances, indices = np.empty(offsets[-1]), np.empty(offsets[-1], np.int64)
        run(lambda part: scatter(part, Q is None, offsets, distances, indices), parts, self.n_jobs)
        return distances, indices, offsets

    def count_radius(self, Q: ArrayLike | None = None, radius: ArrayLike = 1.0) -> Array:
        """How many rows `query_radius` would list for each query, without the memory for the lists."""
        queries = self._queries(Q)
        counts = np.full(len(queries), -(Q is None), np.int64)
        sizes = None if self.copies is None else np.diff(self.copies.offsets)

        def add(found: Neighborhoods) -> None:
            ends = found.offsets if sizes is None else np.append(0, sizes[found.rows].cumsum())[found.offsets]
            counts[found.queries] += np.diff(ends)

        self._search(queries, add, 0, _radii(radius, len(queries)), counts if sizes is None else None)
        return counts

    def visit_nearest(self, Q: ArrayLike | None, k: int, visit: Visitor) -> None:
        """Hand `visit` the k nearest rows and all that tie with the k-th, a batch at a time, from several threads.

        If the index has `copies`, the lists hold the k nearest groups in place of rows. Without Q they are made for
        k + 1, and still hold the query's own row.
        """
        self._search(self._queries(Q), visit, self._wanted(k, Q is None))

    def __repr__(self) -> str:
        return f"Index({self.n_rows} x {self.n_columns}, metric={self.metric!r}, algorithm={self.algorithm!r})"

    def __getstate__(self) -> dict[str, Any]:
        # The layout belongs to one processor, so only the rows and the options travel.
        rows = _OwnRows(self._engine, self.copies)[:]
        return {"X": rows, "n_jobs": self.n_jobs, **self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Index.__init__(self, **state)

    def _check(self, rows: Array, name: str) -> float:
        if rows.size < 1 << 18:
            return self._metric.check(rows, name)
        peaks: list[float] = []
        run_in_pieces(
            lambda at: peaks.append(self._metric.check(rows[at], name, at.start)),
            len(rows),
            self.n_columns,
            self.n_jobs,
        )
        return max(peaks)

    def _queries(self, Q: ArrayLike | None) -> RowSource:
        if Q is None:
            return _OwnRows(self._engine, self.copies)
        rows = as_rows(Q, "Q")
        if rows.shape[1] != self.n_columns:
            raise ValueError(f"Q has {rows.shape[1]} columns, but the index has {self.n_columns}")
        self._check(rows, "Q")
        return frozen(rows)

    def _wanted(self, k: int, with_self: bool) -> int:
        if _whole_number(k, "k") + with_self > self.n_rows:
            besides = " besides the one left out" if with_self else ""
            raise ValueError(f"k is {k}, but the index has only {self.n_rows - with_self} rows{besides}")
        return int(k) + with_self

    def _as_rows(self, found: Neighborhoods, k: int) -> Neighborhoods:
        return found if self.copies is None else with_members(found, self.copies, k)

    def _search(
        self, queries: RowSource, visit: Visitor, k: int, radii: Array | None = None, counts: Array | None = None
    ) -> None:
        engine, k = self._engine, min(k, self._engine.size)
        check_n_jobs(self.n_jobs)
        if k and len(queries) == 1 and engine.visit_single(queries[:1], k, visit):
            return

        def search(task: tuple[Array, Array | None]) -> None:
            batch, hints = task
            limits = np.full(len(batch), np.inf) if radii is None else radii[batch]
            unlisted = None if counts is None else np.zeros(len(batch), np.int64)
            for found in engine.search(Request(batch, queries.take(batch, 0), k, limits, unlisted, hints)):
                visit(found)
            if counts is not None:
                counts[batch] += unlisted

        for span in spans(len(queries), _ROUND):
            run(search, engine.batches(queries, range(span.start, span.stop), k, self.n_jobs), self.n_jobs)


def _whole_number(value: Any, name: str) -> int:
    if not isinstance(value, (int, numbers.Integral)) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} must be an integer of at least 1, not {value!r}")
    return int(value)


def _radii(radius: ArrayLike, count: int) -> Array:
    radii = np.asarray(radius)
    if radii.dtype.kind not in "iuf" or radii.shape not in ((), (count,)):
        raise ValueError(f"radius must be a number, or one for each of the {count} queries, not {radius!r}")
    if not (radii >= 0).all():
        raise ValueError("radius must not be negative or NaN")
    return np.broadcast_to(radii.astype(np.float64), count)
