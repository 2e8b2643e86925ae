"""What the tree and the scan share: the copy of the rows, and the exact last steps of a search."""

import abc
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from vicinal._data.sampling import sample_of
from vicinal._data.validation import as_rows
from vicinal._kernels.search.blocks import pack
from vicinal._kernels.search.buckets import presort
from vicinal._kernels.search.distances import Distance, Rescaled, scratch_for
from vicinal._kernels.search.measuring import (
    WIDEST_BYTES,
    Pairs,
    StoredRows,
    measure,
    measure_bytes,
    measure_narrow,
    measure_wide,
)
from vicinal._kernels.search.ranking import OVERRUN, RUN, Entries, Neighborhoods, rank
from vicinal._runtime.arrays import Array, aligned, frozen, spans
from vicinal._runtime.threads import checkpoint, run_in_pieces
from vicinal.metrics import Metric
from vicinal.search.space import Space

if TYPE_CHECKING:
    from vicinal.search.single import SingleSearch

_LARGEST_SINGLE_K = 256
# Additions in one call that measures distances.
_MEASURING_BUDGET = 1 << 27

Visitor = Callable[[Neighborhoods], object]


class RowSource(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, span: slice, /) -> Array: ...
    def take(self, numbers: Array, /, axis: int) -> Array: ...


class Request(NamedTuple):
    """A batch of queries. It asks for the k nearest within the radii, with their ties, or for all if k is 0."""

    numbers: Array
    rows: Array
    k: int
    radii: Array
    counts: Array | None = None  # if given, rows may be added to these counts instead of being listed
    hints: Array | None = None  # from `Engine.batches`

    def part(self, chosen: slice | Array) -> "Request":
        return Request(self.numbers[chosen], self.rows[chosen], self.k, self.radii[chosen])


class Engine(abc.ABC):
    def __init__(self, space: Space, rows: StoredRows, size: int) -> None:
        self.space, self.rows, self.size = space, rows, size
        self.measure = _kernel_for(space.metric)
        self._idle: dict[int, SingleSearch] = {}

    @abc.abstractmethod
    def batches(
        self, queries: RowSource, numbers: range, k: int, n_jobs: int | None
    ) -> list[tuple[Array, Array | None]]:
        """Divide the numbers of some queries into batches that are searched well together, each with its hints."""

    @abc.abstractmethod
    def search(self, request: Request) -> Iterator[Neighborhoods]:
        """Answer a batch, in as many parts as keep the workspace small."""

    @abc.abstractmethod
    def single_search(self, k: int) -> "SingleSearch | None":
        """The quick way for one query, if there is one."""

    def visit_single(self, row: Array, k: int, visit: Visitor) -> bool:
        """Try to answer one query the quick way."""
        # Taking it out of the dict keeps other threads from using the same arrays.
        search = self._idle.pop(k, None) or (self.single_search(k) if k <= _LARGEST_SINGLE_K else None)
        if search is None:
            return False
        if found := search.answer(row):
            visit(found)
        self._idle = {k: search}
        return found is not None

    def places_of_rows(self) -> Array:
        places = np.arange(self.size, dtype=np.int32)
        if self.rows.by_slot:
            places[self.rows.ids] = np.arange(len(self.rows.ids))  # a slot that pads a block repeats a row
        return places

    def rows_at(self, places: Array) -> Array:
        values, width, shift, *_ = self.rows
        if not shift:  # several times quicker
            return as_rows(values.reshape(-1, width).take(places, 0), "X")
        blocks = values.reshape(-1, width, 1 << shift)
        return as_rows(blocks[places >> shift, :, places & (1 << shift) - 1], "X")

    def exact_form(self, queries: Array) -> Array:
        """Queries as `measured` takes them: bytes if they and the rows are, where that is quicker."""
        metric, in_bytes = self.space.metric, self.rows.values.dtype == np.uint8 and self.rows.width <= WIDEST_BYTES
        small = copy_as_bytes(queries, 1) if in_bytes and metric.name == "euclidean" else None
        return metric.exact_form(queries) if small is None else frozen(small)

    def measured(self, queries: Array, pairs: Pairs, count: int) -> Entries:
        return measure_pairs(self.space.metric, self.rows, queries, pairs, count)


def _kernel_for(metric: Metric) -> Any:
    if type(metric.exact) is not Distance:
        return measure
    return measure_narrow if metric.width < 8 else measure_wide


def measure_pairs(metric: Metric, rows: StoredRows, queries: Array, pairs: Pairs, count: int) -> Entries:
    """The exact distances and the rows of the first `count` pairs. `queries` are in their `exact_form`."""
    exact, out, scratch = metric.exact, entries_for(count), scratch_for(rows.width)
    kernel = measure_bytes if queries.dtype == np.uint8 else _kernel_for(metric)
    for part in spans(count, max(1, _MEASURING_BUDGET // metric.cost)):
        checkpoint()
        some, size = Pairs(pairs.queries[part.start :], pairs.slots[part.start :]), part.stop - part.start
        into = Entries(out.distances[part.start :], out.rows[part.start :])
        if kernel(exact, rows, queries, some, size, into, scratch):
            failed = np.flatnonzero(np.isnan(into.distances[:size]))
            some, again = Pairs(some.queries[failed], some.slots[failed]), entries_for(len(failed))
            measure(Rescaled(exact), rows, queries, some, len(failed), again, scratch)
            into.distances[failed] = again.distances[: len(failed)]
    return out


def packed(points: Array, order: Array, shift: int, n_jobs: int | None) -> Array:
    """The points in the given order, in transposed blocks of 2**shift."""
    blocks, points = aligned((len(order) * points.shape[1],), points.dtype), frozen(points)
    run_in_pieces(
        lambda at: pack(points, order, at.start, at.stop, shift, blocks),
        len(order),
        2 * points.shape[1],
        n_jobs,
        1 << shift,
    )
    return blocks


def copy_as_bytes(rows: Array, n_jobs: int | None) -> Array | None:
    """Pixels and the like as bytes, if that loses nothing: measuring wide rows waits on memory."""

    def convert(source: Array, target: Array) -> bool:
        with np.errstate(invalid="ignore"):
            np.copyto(target, source, "unsafe")
        return np.array_equal(source, target)

    sample, copy, lossless = sample_of(rows, 8), np.empty(rows.shape, np.uint8), list[bool]()
    if not convert(sample, copy[: len(sample)]):
        return None
    run_in_pieces(lambda at: lossless.append(convert(rows[at], copy[at])), len(rows), 2 * rows.shape[1], n_jobs)
    return copy if all(lossless) else None


def entries_for(count: int) -> Entries:
    return Entries(np.empty(count + OVERRUN), np.empty(count + OVERRUN, np.int64))


def pairs_for(count: int) -> Pairs:
    return Pairs(np.empty(count, np.int32), np.empty(count, np.int32))


def ranked(numbers: Array, ends: Array, listed: Entries, limits: Array, k: int) -> Neighborhoods:
    """The lists sorted and cut; see `rank`."""
    offsets = np.empty(len(ends), np.int64)
    found = Neighborhoods(numbers, offsets, *entries_for(int(ends[-1])))
    if ends[-1] > 2 * RUN * len(numbers):
        presort(ends, listed, Entries(found.distances, found.rows), np.empty(2 * np.diff(ends).max(), np.int32))
    rank(ends, listed, limits, k, found, np.empty(2 * RUN, np.int32))
    return Neighborhoods(numbers, offsets, found.distances[: offsets[-1]], found.rows[: offsets[-1]])
