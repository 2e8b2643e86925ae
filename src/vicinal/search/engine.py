"""What the tree and the scan share: the copy of the rows, and the exact last steps of a search."""

import abc
from typing import Any

import numpy as np

from vicinal._data.compact import from_kernels
from vicinal._kernels.search.blocks import pack
from vicinal._kernels.search.distances import Distance, Rescaled, scratch_for
from vicinal._kernels.search.duplicates import Duplicates
from vicinal._kernels.search.gathering import narrow
from vicinal._kernels.search.measuring import (
    WIDEST_BYTES,
    Pairs,
    StoredRows,
    measure,
    measure_bytes,
    measure_narrow,
    measure_wide,
)
from vicinal._kernels.search.norms import EUCLIDEAN
from vicinal._kernels.search.ranking import RUN, Entries, Neighborhoods, rank
from vicinal._kernels.search.tables import Table
from vicinal._kernels.search.words import WordRows
from vicinal._kernels.simd.byte_dot import flip_for
from vicinal._runtime.arrays import Array, aligned, frozen, spans
from vicinal._runtime.threads import checkpoint, run_in_pieces
from vicinal.search.lists import entries_for
from vicinal.search.request import Request, Visitor
from vicinal.search.space import Space

_LARGEST_SINGLE_K = 256
# Additions in one call that measures distances.
MEASURING_BUDGET = 1 << 27


class Engine(abc.ABC):
    def __init__(self, space: Space, rows: StoredRows, size: int) -> None:
        self.space, self.rows, self.size = space, rows, size
        self.whole_space = space  # in all columns, if `space` is projected
        self.measure: Any = measure
        if type(space.metric.exact) is Distance:
            self.measure = measure_narrow if rows.width < 8 else measure_wide
        self._idle: dict[int, SingleSearch] = {}

    @abc.abstractmethod
    def batches(self, request: Request, numbers: range) -> list[Request]:
        """Divide some of the queries into batches that are searched well together."""

    @abc.abstractmethod
    def search(self, batch: Request, visit: Visitor) -> None:
        """Answer a batch, in as many parts as keep the workspace small."""

    def fill_table(self, request: Request, numbers: range, table: Table) -> bool:
        """Answer some of the queries on the request's threads, if that is quicker than in `batches`."""
        return False

    def search_own(self, request: Request, visit: Visitor) -> bool:
        """Answer a request whose queries are all of the engine's rows, in their first order, on its threads.

        Return False, having visited nothing, if that is no quicker than for other queries.
        """
        return False

    def at_once(self, Q: Any, k: int, radius: float, counts: bool, duplicates: Duplicates | None) -> Any:
        """See `Shard.at_once`."""
        return None

    def single_search(self, k: int) -> "SingleSearch | None":
        """The quick way for one query, if there is one."""
        return None

    def search_single(self, request: Request, visit: Visitor) -> bool:
        """Try to answer a lone query the quick way."""
        k = request.k
        # Taking it out of the dict keeps other threads from using the same arrays.
        search = self._idle.pop(k, None) or (self.single_search(k) if k <= _LARGEST_SINGLE_K else None)
        if search is None:
            return False
        if found := search.answer(request.queries[:1]):
            visit(found)
        self._idle = {k: search}
        return found is not None

    def places_of_rows(self) -> Array:
        places = np.arange(self.size, dtype=np.int32)
        if self.rows.by_slot:
            places[self.rows.ids] = np.arange(len(self.rows.ids))  # a slot that pads a block repeats a row
        return places

    def rows_at(self, places: Array) -> Array:
        """In the type in which they are stored."""
        values, width, shift, *_ = self.rows
        are_words = isinstance(self.rows, WordRows)
        blocks = values.view(np.int32) if are_words else from_kernels(values).reshape(-1, width, 1 << shift)
        if not shift or 2 * len(places) > self.size:  # several times quicker
            rows = blocks.swapaxes(1, 2).reshape(-1, blocks.shape[1]).take(places, 0)
        else:
            rows = np.ascontiguousarray(blocks[places >> shift, :, places & (1 << shift) - 1])
        if are_words:
            return (rows.view(np.uint8)[:, :width] ^ flip_for(values.dtype == np.int8)).view(values.dtype)
        return self.space.rows_from(rows)

    def exact_form(self, queries: Array) -> Array:
        """Queries as `measured` takes them: bytes if they and the rows are, where that is quicker."""
        metric, in_bytes = self.space.metric, self.rows.values.itemsize == 1 and self.rows.width <= WIDEST_BYTES
        small = (
            copy_as_bytes(queries, self.rows.values.dtype)
            if in_bytes and metric.exact.norm is EUCLIDEAN and type(metric.exact) is Distance
            else None
        )
        return metric.exact_form(queries) if small is None else frozen(small)

    def measured(self, queries: Array, pairs: Pairs, count: int) -> Entries:
        """The exact distances and the rows of the first `count` pairs. `queries` are in their `exact_form`."""
        metric, rows, out, scratch = self.space.metric, self.rows, entries_for(count), scratch_for(self.rows.width)
        kernel = measure_bytes if queries.itemsize == 1 else self.measure
        for part in spans(count, max(1, MEASURING_BUDGET // metric.cost)):
            checkpoint()
            some, size = Pairs(pairs.queries[part.start :], pairs.slots[part.start :]), part.stop - part.start
            into = Entries(out.distances[part.start :], out.rows[part.start :])
            if kernel(metric.exact, rows, queries, some, size, into, scratch):
                failed = np.flatnonzero(np.isnan(into.distances[:size]))
                some, again = Pairs(some.queries[failed], some.slots[failed]), entries_for(len(failed))
                measure(Rescaled(metric.exact), rows, queries, some, len(failed), again, scratch)
                into.distances[failed] = again.distances[: len(failed)]
        return out


class SingleSearch(abc.ABC):
    """The usual course of a search for the k nearest to one row. It gives up on anything unusual.

    Making its arrays would take longer than the search, so they are made once and kept.
    """

    pairs: Pairs

    def __init__(self, engine: Engine, k: int, room: int) -> None:
        self.k, self._space, self._rows, self._measure = k, engine.space, engine.rows, engine.measure
        self._point, self.slack = np.empty((1, engine.space.width), engine.space.dtype), np.empty(1)
        self.point, self.ends, self._limit = frozen(self._point), np.zeros(2, np.int64), np.empty(1)
        self._listed, self._scratch = entries_for(room), scratch_for(engine.rows.width)
        self._found = Neighborhoods(np.zeros(1, np.int64), np.zeros(2, np.int64), *entries_for(room))
        self._marks = np.empty(2 * RUN, np.int32)

    @abc.abstractmethod
    def screen(self) -> bool:
        """Fill `pairs` and `ends` for `point`, and return whether that is all of them."""

    def is_proven(self, distance: float, row: Array) -> bool:
        return True

    def answer(self, row: Array) -> Neighborhoods | None:
        metric, found = self._space.metric, self._found
        self._point[:], self.slack[:] = self._space.queries(row)
        if not self.screen():
            return None
        count, self._limit[0] = self.ends.item(1), np.inf
        if count * metric.cost > MEASURING_BUDGET or self._measure(
            metric.exact, self._rows, metric.exact_form(row), self.pairs, count, self._listed, self._scratch
        ):
            return None
        rank(self.ends, self._listed, self._limit, self.k, found, self._marks)
        if not self.is_proven(self._limit.item(), row):
            return None
        # Copies, since a visitor may keep them.
        size = found.offsets.item(1)
        return Neighborhoods(
            found.queries, found.offsets.copy(), found.distances[:size].copy(), found.rows[:size].copy()
        )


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


def copy_as_bytes(rows: Array, dtype: Any = np.uint8) -> Array | None:
    """Pixels and the like as bytes, if that loses nothing: measuring wide rows waits on memory."""
    copy = np.empty(rows.shape, dtype)
    return copy if narrow(frozen(rows), copy) else None


def pairs_for(count: int) -> Pairs:
    return Pairs(np.empty(count, np.int32), np.empty(count, np.int32))
