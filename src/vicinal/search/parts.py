"""One part of some rows that are not in memory: what it is asked, and how the parts' answers are joined."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vicinal._data.duplicates import find_duplicates
from vicinal._data.rows import Rows, allocated
from vicinal._data.sampling import sample_numbers
from vicinal._kernels.search.duplicates import Duplicates
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array, frozen
from vicinal.metrics import Metric
from vicinal.search.direct import measure_all
from vicinal.search.engine import Visitor
from vicinal.search.merging import kth_distances, merged, rows_listed
from vicinal.search.shard import Shard

# A shard that will be asked only once is not laid out for up to so many queries, and plainly for up to so many.
_DIRECT_QUERIES, _BRUTE_QUERIES = 4, 128
# For more radius queries than this, a trial finds how many of their lists fit in memory together.
_FEW_LISTS = 32
_PROBES = 16


class _Answer(NamedTuple):
    lists: Neighborhoods  # one for each query of a block, in order
    counts: Array | None


class Part:
    """Some of the rows. A lasting part keeps its shard, but travels as rows, since a layout suits one processor."""

    def __init__(
        self, metric: Metric, algorithm: str, expected_k: int, first: int, rows: Array | Shard, lasting: bool
    ) -> None:
        self.metric, self._options, self._first, self._lasting = metric, (algorithm, expected_k), first, lasting
        self._rows = rows if isinstance(rows, Shard) else frozen(rows)
        self._lock = threading.Lock()

    @classmethod
    def build(
        cls, metric: Metric, algorithm: str, expected_k: int, n_jobs: int | None, first: int, rows: Array, lasting: bool
    ) -> "Part":
        part = cls(metric, algorithm, expected_k, first, rows, lasting)
        if lasting:
            part.prepare(0, n_jobs)
        return part

    def __reduce__(self) -> tuple[Any, ...]:
        rows = held.own_rows()[:] if isinstance(held := self._rows, Shard) else held
        return Part, (self.metric, *self._options, self._first, rows, self._lasting)

    def __sizeof__(self) -> int:
        return allocated(self)  # Dask budgets its workers' memory by this

    def survey(self) -> tuple[str, Duplicates | None]:
        if isinstance(held := self._rows, Shard):
            return held.algorithm, held.copies
        self.metric.check(held, "X", self._first)
        return self._options[0], find_duplicates(held)

    def prepare(self, n_queries: int, n_jobs: int | None) -> None:
        """Lay the rows out as suits the queries to come."""
        with self._lock:
            if not isinstance(rows := self._rows, Shard) and (self._lasting or n_queries > _DIRECT_QUERIES):
                algorithm, k = self._options
                if algorithm == "auto" and not self._lasting and n_queries <= _BRUTE_QUERIES:
                    algorithm = "brute"
                borrows = not self._lasting or allocated(rows) <= rows.nbytes  # a slice would keep its base alive
                self._rows = Shard(self.metric.for_rows(rows), rows, algorithm, k, n_jobs, borrows, self._first)

    def lists(self, queries: Array, k: int, radii: Array | None, n_jobs: int | None) -> list[Neighborhoods]:
        if isinstance(rows := self._rows, Shard):
            parts: list[Neighborhoods] = []
            rows.search(queries, parts.append, k, radii, None, n_jobs)
            return parts
        if (copies := find_duplicates(rows)) is not None:
            rows = rows.take(copies.members[copies.offsets[:-1]], axis=0)
        return measure_all(self.metric, rows, queries, k, radii, n_jobs)

    def counts(self, queries: Array, radii: Array | None, n_jobs: int | None) -> Array:
        counts, rows = np.zeros(len(queries), np.int64), self._rows

        def add(found: Neighborhoods) -> None:
            counts[found.queries] += rows_listed(found, rows.copies if isinstance(rows, Shard) else None)

        if isinstance(rows, Shard):
            rows.search(queries, add, 0, radii, counts, n_jobs)
        else:
            for found in measure_all(self.metric, rows, queries, 0, radii, n_jobs):
                add(found)
        return counts


class Question(NamedTuple):
    """A block of queries, as put to a part whose lists are to be numbered from `first_entry`."""

    k: int
    radii: Array | None
    is_counting: bool
    first_unchecked: int | None  # the number of the block's first query, unless the queries have been checked
    first_entry: int

    def __call__(self, part: Part, queries: Array, so_far: _Answer | None, n_jobs: int | None) -> _Answer:
        if self.first_unchecked is not None and so_far is None:  # or else an earlier part has checked them
            part.metric.check(queries, "Q", self.first_unchecked)
        part.prepare(len(queries), n_jobs)
        radii = self.radii
        if self.is_counting:
            return _Answer(merged([], len(queries), 0), part.counts(frozen(queries), radii, n_jobs))
        if so_far is not None and self.k:
            bounds = kth_distances([so_far.lists], len(queries), self.k, radii)
            radii = bounds if _are_tight(bounds, part, queries, self.k) else radii
        lists = merged(part.lists(frozen(queries), self.k, radii, n_jobs), len(queries), self.k)
        return _Answer(lists._replace(rows=lists.rows + self.first_entry), None)


def _are_tight(bounds: Array, part: Part, queries: Array, k: int) -> bool:
    """Where rows are sorted, another part's neighbours may be far off, and a search from such bounds is the slower."""
    if len(queries) < 16 * _PROBES:
        return True
    probes = sample_numbers(len(queries), _PROBES)
    own = part.lists(frozen(queries[probes]), k, None, 1)
    return bool(np.count_nonzero(bounds[probes] / 1.5 > kth_distances(own, _PROBES, k, None)) <= 1)


def _writable(lists: Neighborhoods) -> Neighborhoods:
    """Arrays may come off the network read-only, and kernels would compile anew for those."""
    return Neighborhoods(*(np.require(each, requirements=["C", "A", "W"]) for each in lists))


def join(k: int, answers: Sequence[_Answer]) -> _Answer:
    lists = merged([_writable(answer.lists) for answer in answers], len(answers[0].lists.queries), k)
    counts = [answer.counts for answer in answers if answer.counts is not None]
    return _Answer(lists, np.sum(counts, axis=0) if counts else None)


class Search(NamedTuple):
    """The arguments of `Searchable._search`."""

    queries: Any  # an array, or far rows
    visit: Visitor
    k: int
    radii: Array | None
    counts: Array | None

    def question(self, block: slice, first_entry: int = 0) -> Question:
        radii = None if self.radii is None else np.array(self.radii[block])
        unchecked = block.start if isinstance(self.queries, Rows) else None
        return Question(self.k, radii, self.counts is not None, unchecked, first_entry)

    def run(self, ask: Callable[["Search", int], Iterable[tuple[slice, _Answer]]]) -> None:
        """`ask` takes a search and the likely length of its lists, by which it sizes its blocks of queries."""
        length = self.k + 2
        if not self.k and self.counts is None and self.radii is not None and len(self.queries) > _FEW_LISTS:
            probes = sample_numbers(len(self.queries), _DIRECT_QUERIES)
            trial = self._replace(queries=self.queries[probes], radii=self.radii[probes])
            with contextlib.suppress(ValueError):  # if a probe is bad, the search of all says which row it is
                length += max(int(np.diff(answer.lists.offsets).max()) for _, answer in ask(trial, 1))
        for block, (lists, counts) in ask(self, length):
            if self.counts is not None:
                self.counts[block] += counts
            self.visit(_writable(lists)._replace(queries=np.arange(block.start, block.stop)))


def search_shard(
    shard: Shard, queries: Any, visit: Visitor, k: int, radii: Array | None, counts: Array | None, n_jobs: int | None
) -> None:
    """`Shard.search`, for any queries. If they are far, it is the shard that goes to them."""
    if not isinstance(queries, Rows):
        return shard.search(queries, visit, k, radii, counts, n_jobs)
    part, search = Part(shard.metric, "auto", k or 1, 0, shard, True), Search(queries, visit, k, radii, counts)
    search.run(lambda it, length: it.queries.broadcast(part, length, it.question, n_jobs))
