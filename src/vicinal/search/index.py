"""The public face of exact search: every query, over whatever shards hold the rows."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from vicinal._data import Rows, checked_rows
from vicinal._data.compact import widened
from vicinal._data.validation import NO_COLUMNS, Columns, as_rows
from vicinal._kernels.search.duplicates import Duplicates
from vicinal._runtime.arrays import Array
from vicinal._runtime.locks import ProcessLock
from vicinal._runtime.threads import check_n_jobs
from vicinal.search import changes
from vicinal.search.gpu.devices import CPU, require_device
from vicinal.search.lists import RadiusResult, counter, tabulator, truncated, with_members
from vicinal.search.out_of_core import Broadcast, OutOfCore, build_shard
from vicinal.search.request import Options, Request, Visitor, checked_radii, whole_number
from vicinal.search.segment import Merged, Segment, WriteBuffer, remaining_numbers
from vicinal.search.shard import MOST_ROWS, OthersOnly, Shard
from vicinal.search.subset import Choice, rebuilt, restricted


class Index:
    """Exact nearest neighbours among the rows of X.

    Distances are computed in float64 from direct differences, and neighbours are ordered by (distance, row). The
    algorithm, the threads and the batch change the time that an answer takes, and never the answer.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        Finite real numbers. The index keeps a copy, unless X is a Dask array or a large read-only memory map.
        If X is a frame, later frames must have its columns, in its order.
    metric : str, default="euclidean"
        "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine", "seuclidean", "mahalanobis",
        "haversine" (latitude and longitude, in radians) or "hamming", or scikit-learn's alias for one.
        "packed_hamming" takes the bytes of `np.packbits(bits, axis=1)`, and counts the bits that differ. Under
        "inner_product", the distance is minus the product, so the largest come first and a radius may be negative.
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
    device : str, default="cpu"
        "cuda" or "cuda:1" searches large batches on an NVIDIA card, with the same answers. It needs `vicinal[gpu]`,
        and a metric that is Euclidean once rows are transformed. `algorithm` then serves what is left to the CPU.

    Attributes
    ----------
    n_rows, n_columns : int
    row_numbers : ndarray of shape (n_rows,)
        The numbers of the rows, ascending. They have gaps once rows are removed.
    next_number : int
        The number that the next row to be added will get.
    metric : str
        The metric's main name.
    algorithm : str
        The algorithm in use.
    device : str
        The device that was asked for.
    copies : Duplicates or None
        The groups of duplicate rows, if there are enough of them to be searched as one. None after a change.

    Examples
    --------
    >>> index = Index([[0.0], [1.0], [3.0]])
    >>> index.query([[2.5]], k=2)
    (array([[0.5, 1.5]]), array([[2, 1]]))
    >>> index.query(k=1)[1].ravel()
    array([1, 0, 1])
    """

    is_lent = False  # to an estimator, which keeps something for each row
    # One shard as built, or segments and a write buffer. A change replaces the tuple, so a search sees one state.
    _shards: tuple[Any, ...]
    _columns: Columns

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
        device: str = CPU,
    ) -> None:
        self._configure(Options.checked(metric, algorithm, p, metric_params, expected_k, device), n_jobs)
        if device != CPU:
            require_device(device, [self._options.traits])
        self._build(X)

    def __repr__(self) -> str:
        return f"Index({self.n_rows} x {self.n_columns}, metric={self.metric!r}, algorithm={self.algorithm!r})"

    @property
    def n_rows(self) -> int:
        shards = self._shards
        return shards[0].n_rows if len(shards) == 1 else sum([shard.n_rows for shard in shards])

    @property
    def device(self) -> str:
        return self._options.device

    @property
    def copies(self) -> Duplicates | None:
        return self._shards[0].duplicates

    @property
    def row_numbers(self) -> Array:
        shards = self._shards
        return remaining_numbers(shards) if _are_changed(shards) else np.arange(shards[0].n_rows)

    @property
    def next_number(self) -> int:
        last = self._shards[-1]
        return last.numbers.stop if isinstance(last, WriteBuffer) else last.n_rows

    def query(self, Q: ArrayLike | None = None, k: int = 1, *, where: ArrayLike | None = None) -> tuple[Array, Array]:
        """The k nearest rows to each query.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_columns), optional
            By default each row of the index in turn, leaving out that row but not its copies.
        k : int, default=1
        where : array-like, optional
            The rows to search among: their numbers, or a mask with an entry for each number below `next_number`.
            The answer is that of an index of those rows alone, but in this one's numbers.

        Returns
        -------
        distances, indices : arrays of shape (n_queries, k), of float64 and int64
        """
        k = whole_number(k, "k")
        if where is None and (found := self._at_once(Q, k, math.inf)):
            return found
        shard, request = self._prepare(Q, k, None, False, where)
        shard, numbered = _by_places(shard, request)
        distances, indices = np.empty((request.size, k)), np.empty((request.size, k), np.int64)
        shard.search(request, tabulator(distances, indices, Q is None, shard.duplicates))
        return distances, numbered(indices)

    def query_within(self, Q: ArrayLike, k: int, radius: ArrayLike) -> tuple[Array, Array]:
        """As `query`, among the rows within a radius. A list of fewer than k ends in infinity and `next_number`."""
        shard, request = self._prepare(Q, min(whole_number(k, "k"), self.n_rows), radius, False)
        distances, indices = np.full((request.size, k), np.inf), np.full((request.size, k), self.next_number, np.int64)
        shard.search(request, tabulator(distances, indices, False, shard.duplicates))
        return distances, indices

    def query_radius(
        self, Q: ArrayLike | None = None, radius: ArrayLike = 1.0, *, where: ArrayLike | None = None
    ) -> tuple[Array, Array, Array]:
        """The rows at a distance of at most `radius`: one number, or one for each query. The rest is as in `query`.

        Returns
        -------
        distances, indices, offsets : 1-D arrays
            Query i's neighbours, nearest first, lie at `offsets[i] : offsets[i + 1]` of the other two.
        """
        if where is None and (found := self._at_once(Q, 0, radius)):
            return found
        shard, request = self._prepare(Q, 0, radius, True, where)
        shard, numbered = _by_places(shard, request)
        result = RadiusResult(request, shard.duplicates)
        if shard.visits_in_order:
            shard.search(request, result.append)
        else:
            result.fill(shard.search, shard.n_rows)
        return result.distances, numbered(result.rows), result.offsets

    def count_radius(
        self, Q: ArrayLike | None = None, radius: ArrayLike = 1.0, *, where: ArrayLike | None = None
    ) -> Array:
        """How many rows `query_radius` would list for each query, without the memory for the lists."""
        if where is None and (found := self._at_once(Q, 0, radius, True)) is not None:
            return found
        shard, request = self._prepare(Q, 0, radius, False, where)
        counts = np.full(request.size, -request.are_own, np.int64)
        shard.search(request._replace(counts=counts), counter(counts, shard.duplicates))
        return counts

    def visit_nearest(self, Q: ArrayLike | None, k: int, visit: Visitor) -> None:
        """Hand `visit` the k nearest rows and all that tie with the k-th, a batch at a time, from several threads.

        If the index has `copies`, the lists hold the k nearest groups in place of rows. Without Q they are made for
        k + 1, and still hold the query's own row.
        """
        shard, request = self._prepare(Q, whole_number(k, "k"))
        shard.search(request, visit)

    def visit_within(self, Q: ArrayLike | None, radius: ArrayLike, visit: Visitor, *, as_rows: bool = False) -> None:
        """As `visit_nearest`, for all rows within the radius. With `as_rows`, the lists never hold groups."""
        shard, request = self._prepare(Q, 0, radius)
        shard.search(request, lambda found: visit(with_members(found, shard.duplicates if as_rows else None, 0)))

    def visit_first(self, Q: ArrayLike, k: int, radius: ArrayLike, visit: Visitor) -> None:
        """As `visit_nearest`, for no more than the first k rows within the radius. The lists never hold groups."""
        shard, request = self._prepare(Q, whole_number(k, "k"), all_ties=False)
        request = request._replace(radii=checked_radii(radius, request.size))
        shard.search(request, lambda found: visit(truncated(with_members(found, shard.duplicates, k), k)))

    def add(self, X: ArrayLike) -> Array:
        """Add a copy of the rows of X, and return their numbers, which follow all that were ever given out.

        Examples
        --------
        >>> Index([[0.0], [1.0]]).add([[5.0], [6.0]])
        array([2, 3])
        """
        self._check_not_lent()
        with self.lock():
            first, more = self.next_number, self.extended(X)
            self._columns, self._shards = more._columns, more._shards
        return np.arange(first, more.next_number)

    def remove(self, rows: ArrayLike) -> None:
        """Remove the rows with these numbers, in an array of any shape. The other rows keep theirs."""
        self._check_not_lent()
        with self.lock():
            self._shards = changes.removed(self._segments(), rows)

    def extended(self, X: ArrayLike) -> Self:
        """Another index, with the rows of X too. The two share what they have in common."""
        rows = as_rows(X, "X", may_be_empty=True, compact=True)
        return self._with(
            _shards=changes.added(self._segments(), rows, self.n_jobs), _columns=self._columns.extended(X)
        )

    def on_threads(self, n_jobs: int | None) -> Self:
        """The same index, for calls with another `n_jobs`."""
        return self if n_jobs == self.n_jobs else self._with(n_jobs=n_jobs)

    def snapshot(self, Q: Any, k: int) -> Self:
        """The present rows, laid out for a vote among the neighbours of Q once and for all, so its `copies` last."""
        shard = self._shards[0]
        if _are_changed(self._shards):
            request = None if Q is None else Request(Q, slice(0, Q.shape[0]), min(k, self.n_rows), None, None, None)
            shard = self._compacted(request)
        return self._with(_shards=(shard.for_votes(),), is_lent=True)

    def _at_once(self, Q: Any, k: int, radius: Any, counts: bool = False) -> Any:
        """The checks and records of `_prepare` would take longer than a small search."""
        if self.n_jobs is not None:
            check_n_jobs(self.n_jobs)
        is_number = isinstance(radius, float) or (type(radius) is int and radius < 1 << 53)
        return self._shards[0].at_once(Q, k, radius, counts) if is_number and radius >= 0 else None

    def _prepare(
        self, Q: Any, k: int, radius: Any = None, all_ties: bool = True, where: Any = None
    ) -> tuple[Shard, Request]:
        """What to search, and for what. k is 0 for a radius."""
        check_n_jobs(self.n_jobs)
        shard = self._shards[0]
        is_changed = _are_changed(self._shards)
        choice = None if where is None else Choice.checked(where, self.next_number)
        if Q is None:
            shard = self._compacted(None) if is_changed else shard
            shard = shard if choice is None else self._among(shard, choice, None)
            queries = widened(shard.own_rows())
        else:
            queries = shard.checked(Q, self.n_jobs)
            self._columns.check(Q, "Q")
        size, depth = queries.shape[0], k + (Q is None) if k else 0
        radii = None if radius is None and k else checked_radii(radius, size, self.metric)
        request = Request(queries, slice(0, size), depth, radii, None, self.n_jobs, all_ties, Q is None)
        if is_changed and Q is not None:
            shard = self._compacted(request)
        if choice is not None and Q is not None:
            shard = self._among(shard, choice, request)
        if depth > shard.n_rows:
            holder = "the index has" if where is None else "`where` leaves"
            besides = " besides the one left out" if Q is None else ""
            raise ValueError(f"k is {k}, but {holder} only {shard.n_rows - (Q is None)} rows{besides}")
        if Q is None and not k and self._options.traits.is_similarity:
            return _others_only(shard), request._replace(are_own=False)
        goes_to_queries = type(queries) is not np.ndarray and Q is not None and isinstance(queries, Rows)
        stays = not goes_to_queries or isinstance(shard.shard if type(shard) is Segment else shard, OutOfCore)
        return shard if stays else Broadcast(shard), request

    def _among(self, shard: Shard, choice: Choice, request: Request | None) -> Shard:
        """The chosen rows. Without a request, they are the queries too."""
        if shard.n_rows and (request is None or self._options.traits.depends_on_rows):
            return rebuilt(shard, choice, self._options, self.n_jobs)
        return shard if request is None else restricted(shard, choice, request, self._options)

    def _compacted(self, request: Request | None) -> Shard:
        """The shards of a changed index as one, after any compaction that is due before this search."""
        while True:
            segments = self._shards
            shard = changes.as_one(segments)
            if not isinstance(shard, Merged) or (first := changes.first_to_compact(segments, request)) is None:
                return shard
            with self.lock():
                if self._shards is segments:  # or else another thread came first
                    self._shards = segments = changes.compacted(segments, first, self.n_jobs)
                    self.algorithm = segments[0].algorithm
                    return changes.as_one(segments)

    def _segments(self) -> changes.Segments:
        shards = self._shards
        return shards if _are_changed(shards) else changes.opened(shards[0], self._options)

    def _check_not_lent(self) -> None:
        if self.is_lent:
            raise ValueError("This index belongs to an estimator. Call its partial_fit, or change copy.copy(index)")

    def _with(self, **changed: Any) -> Self:
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__ | changed
        return other

    def _configure(self, options: Options, n_jobs: int | None) -> None:
        check_n_jobs(n_jobs)
        self._options, self.n_jobs, self.lock, self._columns = options, n_jobs, ProcessLock(), NO_COLUMNS

    def _build(self, X: Any) -> None:
        rows = checked_rows(X, "X", compact=True)
        if len(rows) > MOST_ROWS:
            raise ValueError(f"X has {len(rows):,} rows, and an index holds at most {MOST_ROWS:,}")
        shard = build_shard(rows, self._options, self.n_jobs)
        self._shards, self._columns = (shard,), Columns.of(X)
        self.n_columns, self.metric, self.algorithm = rows.shape[1], shard.metric.name, shard.algorithm

    def __getstate__(self) -> dict[str, Any]:
        # The layout belongs to one processor, so only the rows and the options travel.
        shards, state = self._shards, {"n_jobs": self.n_jobs, **self._options._asdict(), **self._columns.state()}
        if not _are_changed(shards):
            return {"X": shards[0].own_rows()[:], **state}
        X, numbers = changes.as_one(shards).own_rows()[:], remaining_numbers(shards)
        return {"X": X, "row_numbers": numbers, "next_number": shards[-1].numbers.stop, **state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Keys that a later release added are passed over."""
        state = {"device": CPU} | state
        self._configure(Options.checked(*(state[name] for name in Options._fields)), state.get("n_jobs"))
        X = state["X"]
        if "row_numbers" in state:
            rows = checked_rows(X, "X", may_be_empty=True, compact=True)
            self._shards = changes.restored(
                rows, state["row_numbers"], state["next_number"], self._options, self.n_jobs
            )
            self.n_columns, self.metric, self.algorithm = (
                X.shape[1],
                self._shards[0].metric.name,
                self._shards[0].algorithm,
            )
        else:
            self._build(X)
        self._columns = Columns.from_state(state)

    def _to_state(self) -> dict[str, Any]:
        """What a model file holds."""
        left_out = ("n_jobs", "device") if self.device == CPU else ("n_jobs",)
        return {name: value for name, value in self.__getstate__().items() if name not in left_out}

    @property
    def _format_version(self) -> int:
        """A reader of version 1 fails on the keys of the columns and the device."""
        return 2 if self._columns.state() or self.device != CPU else 1

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        index = cls.__new__(cls)
        index.__setstate__(state | {"n_jobs": None})
        return index


def _are_changed(shards: tuple[Shard, ...]) -> bool:
    return type(shards[-1]) is WriteBuffer


def _others_only(shard: Shard) -> Shard:
    if isinstance(shard, Segment):
        return Segment(OthersOnly(shard.shard), shard.numbers, shard.options)
    return OthersOnly(shard)


def _by_places(shard: Shard, request: Request) -> tuple[Shard, Callable[[Array], Array]]:
    """A row is left out of its own list by its place, so the numbers of a changed index are put in afterwards."""
    return (shard.shard, shard.numbered) if request.are_own and type(shard) is Segment else (shard, np.asarray)
