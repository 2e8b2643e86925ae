"""One part of some rows that are not in memory: what it is asked, and how the parts' answers are joined."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vicinal._far import FarRows
from vicinal._kernels.copies import Copies
from vicinal._kernels.ranking import Neighborhoods
from vicinal._runtime.arrays import Array, frozen
from vicinal.search.copies import find_copies
from vicinal.search.direct import measure_all
from vicinal.search.engine import Visitor
from vicinal.search.merging import kth_distances, merged
from vicinal.search.metrics import Metric
from vicinal.search.sampling import sample_numbers
from vicinal.search.shard import Shard

# A shard that will be asked only once is not laid out for up to so many queries, and plainly for up to so many.
_DIRECT_QUERIES, _BRUTE_QUERIES = 4, 128
# For more radius queries than this, a trial finds how many of their lists fit in memory together.
_FEW_LISTS = 1024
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
        self._bytes, self._lock = getattr(rows, "nbytes", 0), threading.Lock()

    @classmethod
    def build(cls, metric: Metric, algorithm: str, expected_k: int, first: int, rows: Array, lasting: bool) -> "Part":
        part = cls(metric, algorithm, expected_k, first, rows, lasting)
        if lasting:
            part.check()
            part.prepare(0, 1)
        return part

    def __reduce__(self) -> tuple[Any, ...]:
        rows = held.own_rows()[:] if isinstance(held := self._rows, Shard) else held
        return Part, (self.metric, *self._options, self._first, rows, self._lasting)

    def __sizeof__(self) -> int:
        return self._bytes * 5 // 4  # Dask budgets its workers' memory by this

    def check(self) -> None:
        if not isinstance(rows := self._rows, Shard):
            self.metric.check(rows, "X", self._first)

    def survey(self) -> tuple[str, Copies | None]:
        if isinstance(held := self._rows, Shard):
            return held.algorithm, held.copies
        self.check()
        return self._options[0], find_copies(held)

    def prepare(self, n_queries: int, n_jobs: int | None) -> None:
        """Lay the rows out as suits the queries to come."""
        with self._lock:
            if not isinstance(rows := self._rows, Shard) and (self._lasting or n_queries > _DIRECT_QUERIES):
                algorithm, k = self._options
                if algorithm == "auto" and not self._lasting and n_queries <= _BRUTE_QUERIES:
                    algorithm = "brute"
                self._rows = Shard(self.metric.for_rows(rows), rows, algorithm, k, n_jobs)

    def lists(
        self, queries: Array, k: int, radii: Array | None, counts: Array | None, n_jobs: int | None
    ) -> list[Neighborhoods]:
        if isinstance(rows := self._rows, Shard):
            parts: list[Neighborhoods] = []
            rows.search(queries, parts.append, k, radii, counts, n_jobs)
            return parts
        if (copies := find_copies(rows)) is not None:
            rows = rows.take(copies.members[copies.offsets[:-1]], axis=0)
        return measure_all(self.metric, rows, queries, k, radii, n_jobs)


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
        if so_far is not None and self.k:
            bounds = kth_distances([so_far.lists], len(so_far.lists.queries), self.k, radii)
            radii = bounds if _are_tight(bounds, part, queries, self.k) else radii
        counts = np.zeros(len(queries), np.int64) if self.is_counting else None
        parts = part.lists(frozen(queries), self.k, radii, counts, n_jobs)
        if counts is not None:
            while parts:
                found = parts.pop()
                counts[found.queries] += np.diff(found.offsets)
        lists = merged(parts, len(queries), self.k)
        return _Answer(lists._replace(rows=lists.rows + self.first_entry), counts)


def _are_tight(bounds: Array, part: Part, queries: Array, k: int) -> bool:
    """Where rows are sorted, another part's neighbours may be far off, and a search from such bounds is the slower."""
    if len(queries) < 16 * _PROBES:
        return True
    probes = sample_numbers(len(queries), _PROBES)
    own = merged(part.lists(frozen(queries[probes]), k, None, None, 1), _PROBES, k)
    return bool(np.count_nonzero(bounds[probes] / 1.5 > kth_distances([own], len(own.queries), k, None)) <= 1)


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
        unchecked = block.start if isinstance(self.queries, FarRows) else None
        return Question(self.k, radii, self.counts is not None, unchecked, first_entry)

    def run(self, ask: Callable[["Search", int], Iterable[tuple[slice, _Answer]]]) -> None:
        """`ask` takes a search and the likely length of its lists, by which it sizes its blocks of queries."""
        length = self.k + 2
        if not self.k and self.counts is None and self.radii is not None and len(self.queries) > _FEW_LISTS:
            probes = sample_numbers(len(self.queries), _DIRECT_QUERIES)
            trial = self._replace(queries=self.queries[probes], radii=self.radii[probes])
            length += max(int(np.diff(answer.lists.offsets).max()) for _, answer in ask(trial, 1))
        for block, (lists, counts) in ask(self, length):
            if self.counts is not None:
                self.counts[block] += counts
            self.visit(_writable(lists)._replace(queries=np.arange(block.start, block.stop)))


def search_shard(
    shard: Shard, queries: Any, visit: Visitor, k: int, radii: Array | None, counts: Array | None, n_jobs: int | None
) -> None:
    """`Shard.search`, for any queries. If they are far, it is the shard that goes to them."""
    if not isinstance(queries, FarRows):
        return shard.search(queries, visit, k, radii, counts, n_jobs)
    part, search = Part(shard.metric, "auto", k or 1, 0, shard, True), Search(queries, visit, k, radii, counts)
    search.run(lambda it, length: it.queries.put_to(part, length, it.question, n_jobs))
