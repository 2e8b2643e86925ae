"""What the kinds of index here share: dividing queries among threads, and cutting lists."""

import abc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from vicinal._data.validation import as_rows
from vicinal._kernels.search.cutting import Cut, cut_lines
from vicinal._kernels.search.duplicates import Duplicates
from vicinal._kernels.search.ranking import Entries, Neighborhoods
from vicinal._runtime.arrays import Array, frozen, spans
from vicinal._runtime.threads import check_n_jobs, checkpoint, run, thread_count
from vicinal.search.engine import Visitor, entries_for, ranked
from vicinal.search.searchable import Searchable

Matrix = Any  # a 2-D array, or a SciPy sparse matrix

# Entries listed at a time, besides the room that one query may need.
_ROOM = 1 << 16
# Less work than this, in pairs, does not repay a thread.
_SMALL_JOB = 1 << 16
_NO_ROWS = frozen(np.empty(0, np.int32))


class Queries:
    """A matrix with a length, which sparse ones lack."""

    def __init__(self, matrix: Matrix, are_own: bool) -> None:
        self.matrix, self.are_own = matrix, are_own

    def __len__(self) -> int:
        return int(self.matrix.shape[0])


class Batch(NamedTuple):
    """Queries that ask for the k nearest within their radii and the ties of those, or for all if k is 0."""

    numbers: Array
    rows: Matrix
    k: int
    radii: Array
    are_own: bool  # If so, each must list its own row at distance 0, whatever the metric says.


class BatchedIndex(Searchable):
    """An index that answers runs of consecutive queries."""

    algorithm = "brute"
    copies: Duplicates | None = None
    # Functions written in Python hold the GIL, and may not be safe to call from two threads.
    uses_threads = True
    definition: dict[str, Any]  # the arguments of `build_index`, besides the rows

    def __init__(self, rows: Matrix, metric: Any) -> None:
        self.rows, self.metric, self.n_jobs = rows, metric, None
        self.n_rows, self.n_columns = rows.shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n_rows} x {self.n_columns}, metric={self.metric!r})"

    def snapshot(self, Q: Any, k: int) -> Self:
        """The index for a vote, as from `Index.snapshot`."""
        return self

    @abc.abstractmethod
    def _answer(self, batch: Batch) -> Iterator[Neighborhoods]:
        """The lists of a batch, in as many parts as keep the workspace small."""

    @abc.abstractmethod
    def _batch_size(self, queries: Queries) -> int: ...

    @abc.abstractmethod
    def _checked(self, Q: Matrix) -> Matrix:
        """Queries of the right shape, in the form that `_answer` takes."""

    def _queries(self, Q: Any) -> Any:
        if Q is None:
            return Queries(self.rows, are_own=True)
        rows: Matrix = Q if sparse.issparse(Q) else as_rows(Q, "Q")
        if rows.shape[1:] != (self.n_columns,) or not rows.shape[0]:
            raise ValueError(f"Q has shape {rows.shape}, but the index takes rows of {self.n_columns} columns")
        return Queries(self._checked(rows), are_own=False)

    def _search(
        self, queries: Any, visit: Visitor, k: int, radii: Array | None = None, counts: Array | None = None
    ) -> None:
        def search(span: slice) -> None:
            numbers = np.arange(span.start, span.stop)
            limits = np.full(len(numbers), np.inf) if radii is None else np.array(radii[span])
            rows = queries.matrix if len(numbers) == len(queries) else queries.matrix[span]
            for found in self._answer(Batch(numbers, rows, k, limits, queries.are_own)):
                visit(found)

        check_n_jobs(self.n_jobs)
        is_worth_threads = self.uses_threads and len(queries) * self.n_rows > _SMALL_JOB
        threads = thread_count(self.n_jobs) if is_worth_threads else 1
        run(search, spans(len(queries), min(self._batch_size(queries), -(-len(queries) // threads))), threads)


def cut_in_parts(
    batch: Batch,
    limits: Array,
    longest: int,
    fill: Callable[[int, int, Cut], int],
    as_distances: Callable[[Array], object] | None = None,
) -> Iterator[Neighborhoods]:
    """Call a kernel that lists keys from a first query on, into some room, until it has done the batch."""
    room, first = longest + _ROOM, 0
    cut = Cut(limits, np.empty(batch.k), np.empty(len(limits) + 1, np.int64), entries_for(room))
    while first < len(limits):
        checkpoint()
        cut.ends[first] = 0
        stop = fill(first, room, cut)
        if as_distances is not None:
            as_distances(cut.listed.distances[: cut.ends[stop]])
        ends, radii = cut.ends[first : stop + 1], batch.radii[first:stop]
        yield _in_order(batch.numbers[first:stop], ends, cut.listed, radii, batch.k)
        first = stop


def cut_graph(batch: Batch, distances: Array, offsets: Array, rows: Array = _NO_ROWS) -> Iterator[Neighborhoods]:
    """The lists of a batch, from the parts of a CSR matrix of its distances."""
    distances, rows = frozen(np.ascontiguousarray(distances, np.float64)), frozen(np.ascontiguousarray(rows, np.int32))
    offsets = offsets.astype(np.int64)
    longest = int(np.diff(offsets).max())
    return cut_in_parts(batch, batch.radii, longest, lambda *where: cut_lines(distances, offsets, rows, *where))


def cut_table(batch: Batch, table: Array) -> Iterator[Neighborhoods]:
    """The lists of a batch, from its distances to all rows. NaN counts as infinity. The table is left as it is."""
    own = np.arange(len(table)), batch.numbers
    if batch.are_own and table[own].any():
        table = table.copy()
        table[own] = 0
    return cut_graph(batch, table.ravel(), np.arange(0, table.size + 1, table.shape[1]))


def _in_order(numbers: Array, ends: Array, listed: Entries, radii: Array, k: int) -> Neighborhoods:
    distances, rows = listed.distances[: ends[-1]], listed.rows[: ends[-1]]
    if distances.min(initial=0) >= 0:
        return ranked(numbers, ends, listed, radii.copy(), k)
    # A user's function may be negative, which `ranked` cannot take. Its lists are already cut exactly.
    order = np.lexsort((rows, distances, np.arange(len(numbers)).repeat(np.diff(ends))))
    return Neighborhoods(numbers, ends.copy(), distances[order], rows[order])
