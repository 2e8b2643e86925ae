"""What the kinds of shard here share: dividing queries among threads, and cutting lists."""

import abc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from vicinal._data import Rows
from vicinal._data.validation import as_rows
from vicinal._kernels.search.cutting import Cut, cut_lines
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array, frozen, spans
from vicinal._runtime.threads import checkpoint, run, thread_count
from vicinal.search.lists import entries_for, merged, ranked
from vicinal.search.request import Request, Visitor
from vicinal.search.shard import Shard

Matrix = Any  # a 2-D array, or a SciPy sparse matrix

# Entries listed at a time, besides the room that one query may need.
_ROOM = 1 << 16
# Less work than this, in pairs, does not repay a thread.
_SMALL_JOB = 1 << 16
_NO_ROWS = frozen(np.empty(0, np.int32))


class PairwiseShard(Shard):
    """A shard that answers runs of consecutive queries."""

    algorithm = "brute"
    # Functions written in Python hold the GIL, and may not be safe to call from two threads.
    uses_threads = True
    metric: Any = None

    def __init__(self, rows: Matrix) -> None:
        self.rows, self.n_rows = rows, rows.shape[0]

    @abc.abstractmethod
    def _answer(self, batch: Request, rows: Matrix) -> Iterator[Neighborhoods]:
        """The lists of a batch with these rows, in as many parts as keep the workspace small."""

    @abc.abstractmethod
    def _batch_size(self, queries: Matrix) -> int: ...

    @abc.abstractmethod
    def _checked(self, Q: Matrix, n_jobs: int | None) -> Matrix:
        """Queries of the right shape, in the form that `_answer` takes."""

    @abc.abstractmethod
    def among(self, places: Array, are_own: bool) -> "PairwiseShard":
        """The rows at these ascending places, numbered from 0. If they `are_own`, they will be its queries too."""

    def own_rows(self) -> Matrix:
        return self.rows

    def checked(self, Q: Any, n_jobs: int | None) -> Matrix:
        if isinstance(Q, Rows):
            Q = Q.read() if Q.is_local else Q.whole("sparse rows or this metric")
        rows: Matrix = Q if sparse.issparse(Q) else as_rows(Q, "Q", may_be_empty=True)
        if rows.shape[1:] != self.rows.shape[1:]:
            raise ValueError(f"Q has shape {rows.shape}, but the index takes rows of {self.rows.shape[1]} columns")
        return self._checked(rows, n_jobs) if rows.shape[0] else rows

    def search(self, request: Request, visit: Visitor) -> None:
        queries, start = request.queries, request.span.start

        def answer(span: slice) -> None:
            batch = request.batch(np.arange(start + span.start, start + span.stop))
            rows = (
                queries if len(batch.numbers) == queries.shape[0] else queries[start + span.start : start + span.stop]
            )
            for found in self._answer(batch, rows):
                visit(found)

        if request.size and not self.n_rows:
            visit(merged([], request.size, 0)._replace(queries=np.arange(start, request.span.stop)))
        elif request.size:
            threads = (
                thread_count(request.n_jobs) if self.uses_threads and request.size * self.n_rows > _SMALL_JOB else 1
            )
            run(answer, spans(request.size, min(self._batch_size(queries), -(-request.size // threads))), threads)


def cut_in_parts(
    batch: Request,
    limits: Array,
    longest: int,
    fill: Callable[[int, int, Cut], int],
    as_distances: Callable[[Array], object] | None = None,
) -> Iterator[Neighborhoods]:
    """Call a kernel that lists keys from a first query on, into some room, until it has done the batch."""
    room, first, radii = longest + _ROOM, 0, batch.limits()
    cut = Cut(limits, np.empty(batch.k), np.empty(len(limits) + 1, np.int64), entries_for(room))
    while first < len(limits):
        checkpoint()
        cut.ends[first] = 0
        stop = fill(first, room, cut)
        if as_distances is not None:
            as_distances(cut.listed.distances[: cut.ends[stop]])
        yield ranked(batch.numbers[first:stop], cut.ends[first : stop + 1], cut.listed, radii[first:stop], batch.k)
        first = stop


def cut_graph(batch: Request, distances: Array, offsets: Array, rows: Array = _NO_ROWS) -> Iterator[Neighborhoods]:
    """The lists of a batch, from the parts of a CSR matrix of its distances."""
    distances, rows = frozen(np.ascontiguousarray(distances, np.float64)), frozen(np.ascontiguousarray(rows, np.int32))
    offsets = offsets.astype(np.int64)
    longest = int(np.diff(offsets).max())
    return cut_in_parts(batch, batch.limits(), longest, lambda *where: cut_lines(distances, offsets, rows, *where))


def cut_table(batch: Request, table: Array) -> Iterator[Neighborhoods]:
    """The lists of a batch, from its distances to all rows. NaN counts as infinity. The table is left as it is."""
    own = np.arange(len(table)), batch.numbers
    if batch.are_own and table[own].any():
        table = table.copy()
        table[own] = 0
    return cut_graph(batch, table.ravel(), np.arange(0, table.size + 1, table.shape[1]))
