"""Rows or queries in a file or on Dask: each shard answers a block of queries, and the lists are merged."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vicinal._data import AnyRows, Rows
from vicinal._data.duplicates import find_duplicates
from vicinal._data.rows import allocated
from vicinal._data.sampling import sample_numbers
from vicinal._kernels.search.duplicates import Duplicates
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array, frozen
from vicinal._runtime.threads import run_in_pieces
from vicinal.metrics import Metric
from vicinal.search.bands import laid_out
from vicinal.search.lists import bounded, counter, merged
from vicinal.search.request import Options, Request, Visitor
from vicinal.search.shard import Indexed, Shard, Unindexed

# A shard that will be asked only once is not laid out for up to so many queries, and plainly for up to so many.
_DIRECT_QUERIES, _BRUTE_QUERIES = 4, 128
# For more radius queries than this, a trial finds how many of their lists fit in memory together.
_FEW_LISTS = 32

# Gives the shard that answers a request in place of another.
View = Callable[[Shard, Request], Shard]


def build_shard(rows: AnyRows, options: Options, n_jobs: int | None, borrows: bool = False) -> Shard:
    """A shard that is ready for any search, wherever the rows are. See `planner.build` for `borrows`."""
    metric = options.metric_for(rows)
    if isinstance(rows, Rows):
        return OutOfCore(metric, rows, options, n_jobs)
    return laid_out(metric, rows, options, n_jobs, borrows, 0)


class _Answer(NamedTuple):
    lists: Neighborhoods  # one for each query of a block, in order
    counts: Array | None


class _Task(NamedTuple):
    """A block's request, without its queries, for a shard whose lists are to be numbered from `first_entry`."""

    request: Request
    first_unchecked: int | None  # the number of the block's first query, unless the queries have been checked
    first_entry: int
    view: View | None = None

    def __call__(self, shard: Shard, queries: Array, so_far: _Answer | None, n_jobs: int | None) -> _Answer:
        if self.first_unchecked is not None and so_far is None:  # or else an earlier shard has checked them
            shard.metric.check(queries, "Q", self.first_unchecked)
        request, parts = self.request._replace(queries=frozen(queries), n_jobs=n_jobs), list[Neighborhoods]()
        shard = shard if self.view is None else self.view(shard, request)
        if request.counts is None:
            shard.search(bounded(request, so_far and so_far.lists), parts.append)
        else:
            request = request._replace(counts=(counts := np.zeros(len(queries), np.int64)))
            shard.search(request, counter(counts, shard.duplicates))
        lists = merged(parts, len(queries), request.k)
        return _Answer(lists._replace(rows=lists.rows + self.first_entry), request.counts)


class _InBlocks(Shard):
    visits_in_order = True

    def search(self, request: Request, visit: Visitor) -> None:
        if not request.size:
            return
        start, request, length = request.span.start, request.block(request.span), request.k + 2
        if not request.k and request.counts is None and request.size > _FEW_LISTS:
            with contextlib.suppress(ValueError):  # if a probe is bad, the search of all says which row it is
                trial = self._answers(request.block(sample_numbers(request.size, _DIRECT_QUERIES)), 1)
                length += max(int(np.diff(answer.lists.offsets).max()) for _, answer in trial)
        for block, (lists, counts) in self._answers(request, length):
            if request.counts is not None:
                request.counts[block] += counts
            visit(_writable(lists)._replace(queries=np.arange(start + block.start, start + block.stop)))

    def _answers(self, request: Request, length: int) -> Iterator[tuple[slice, _Answer]]:
        """`length` is about that of a list, by which the blocks are sized."""
        raise NotImplementedError

    @staticmethod
    def _task(request: Request, block: slice, first_entry: int = 0) -> _Task:
        unchecked = block.start if isinstance(request.queries, Rows) else None
        return _Task(request.block(block)._replace(queries=None), unchecked, first_entry)


class OutOfCore(_InBlocks):
    """Each of its shards groups its own duplicates, so a list has an entry for a repeated row in each."""

    _view_for: Callable[[slice], View] | None = None

    def __init__(self, metric: Metric, rows: Rows, options: Options, n_jobs: int | None) -> None:
        self.metric, self.rows, self.n_rows = metric, rows, len(rows)
        self.store = rows.shards(lambda span: functools.partial(_built, metric, options, n_jobs, span.start))
        algorithms, duplicates = zip(*self.store.each(_summary, n_jobs), strict=True)
        chosen = [name for name in algorithms if name != "auto"] or algorithms  # a file's shards may choose later
        self.algorithm = max(chosen, key=chosen.count)
        self.duplicates, self._first_entries = _all_duplicates(self.store.spans, duplicates)

    def own_rows(self) -> Rows:
        return self.rows

    def through(self, view_for: Callable[[slice], View], n_rows: int) -> "OutOfCore":
        """The same shards, each seen through the view for its span. Together those list `n_rows` rows, ungrouped."""
        other = copy.copy(self)
        other._view_for, other.n_rows, other.duplicates = view_for, n_rows, None
        other._first_entries = [span.start for span in self.store.spans]
        return other

    def search(self, request: Request, visit: Visitor) -> None:
        if request.are_own:
            self.store.check_source()
        super().search(request, visit)

    def _answers(self, request: Request, length: int) -> Iterator[tuple[slice, _Answer]]:
        def task_for(at: int, block: slice) -> _Task:
            view = None if self._view_for is None else self._view_for(self.store.spans[at])
            return self._task(request, block, self._first_entries[at])._replace(view=view)

        return self.store.ask(request.queries, length, task_for, functools.partial(_join, request.k), request.n_jobs)


class Broadcast(_InBlocks):
    """A shard that goes to the queries, where it is they that are out of core."""

    def __init__(self, shard: Shard) -> None:
        self._shard, self.n_rows, self.duplicates = shard, shard.n_rows, shard.duplicates

    def own_rows(self) -> Any:
        return self._shard.own_rows()

    def _answers(self, request: Request, length: int) -> Iterator[tuple[slice, _Answer]]:
        return request.queries.broadcast(self._shard, length, functools.partial(self._task, request), request.n_jobs)


class _Unkept(Unindexed):
    """A part of a file that gets one block of queries, and is laid out as suits their number."""

    def __init__(self, metric: Metric, rows: Array, options: Options, first_row: int) -> None:
        super().__init__(metric, rows, options)
        self.algorithm, self.first_row = options.algorithm, first_row
        self.duplicates = find_duplicates(rows, metric.canonical)

    def search(self, request: Request, visit: Visitor) -> None:
        metric, rows, options = self.metric, self.rows, self._options
        if request.size > _DIRECT_QUERIES or self.duplicates is not None:
            if options.algorithm == "auto" and request.size <= _BRUTE_QUERIES:
                options = options._replace(algorithm="brute")
            return Indexed(metric.for_rows(rows), rows, options, request.n_jobs, True).search(request, visit)
        parts: list[Neighborhoods] = []

        def measure(piece: slice) -> None:
            parts.append(Unindexed(metric, rows[piece], options).joined(request, None, piece.start))

        run_in_pieces(measure, len(rows), rows.shape[1] // 4 + 1, request.n_jobs)
        visit(merged(parts, request.size, request.k))


def _built(metric: Metric, options: Options, n_jobs: int | None, first: int, rows: Array, lasting: bool) -> Shard:
    if not lasting:
        return _Unkept(metric, frozen(rows), options, first)
    borrows = allocated(rows) <= rows.nbytes  # a slice would keep its base alive
    return laid_out(metric.for_rows(rows), frozen(rows), options, n_jobs, borrows, first)


def _summary(shard: Shard) -> tuple[str, Duplicates | None]:
    if isinstance(shard, _Unkept):
        shard.metric.check(shard.rows, "X", shard.first_row)
    return shard.algorithm, shard.duplicates


def _writable(lists: Neighborhoods) -> Neighborhoods:
    """Arrays may come off the network read-only, and kernels would compile anew for those."""
    return Neighborhoods(*(np.require(each, requirements=["C", "A", "W"]) for each in lists))


def _join(k: int, answers: Sequence[_Answer]) -> _Answer:
    lists = merged([_writable(answer.lists) for answer in answers], len(answers[0].lists.queries), k)
    counts = [answer.counts for answer in answers if answer.counts is not None]
    return _Answer(lists, np.sum(counts, axis=0) if counts else None)


def _all_duplicates(spans: Sequence[slice], groups: Sequence[Duplicates | None]) -> tuple[Duplicates | None, list[int]]:
    """The groups of all shards, in which the other shards' rows stand alone, and each shard's first entry."""
    if all(each is None for each in groups):
        return None, [span.start for span in spans]
    sizes = [at.stop - at.start if its is None else len(its.offsets) - 1 for at, its in zip(spans, groups, strict=True)]
    firsts, n_rows = np.cumsum([0, *sizes]).tolist(), spans[-1].stop
    whole = Duplicates(np.full(firsts[-1] + 1, n_rows), np.empty(n_rows, np.int32), np.empty(n_rows, np.int32))
    for span, its, first, size in zip(spans, groups, firsts, sizes, strict=False):
        offsets, members, group_of = (np.arange(size),) * 3 if its is None else its
        whole.offsets[first : first + size] = offsets[:size] + span.start
        whole.members[span], whole.group_of[span] = members + span.start, group_of + first
    return whole, firsts
