"""What the tree and the scan share: the copy of the rows, and the exact last steps of a search."""

import abc
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from vicinal._kernels.distances import Rows, measure, scratch_for
from vicinal._kernels.pairs import Pairs
from vicinal._kernels.ranking import RUN, Entries, Neighborhoods, rank
from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.threads import checkpoint, run_in_pieces
from vicinal.search.space import Space

# Vector loads run this far past the end of a list.
_OVERRUN = 16
# Additions in one call that measures distances.
_MEASURING_BUDGET = 1 << 27


class RowSource(Protocol):
    def __len__(self) -> int: ...
    def take(self, numbers: Array, /, axis: int) -> Array: ...


class Request(NamedTuple):
    """A batch of queries. It asks for the k nearest with their ties or, if k is 0, for all rows within the radii."""

    numbers: Array
    rows: Array
    k: int
    radii: Array
    counts: Array | None = None  # if given, rows may be added to these counts instead of being listed


class Engine(abc.ABC):
    def __init__(self, space: Space, rows: Array, ids: Array, blocks: Rows | None, n_jobs: int | None) -> None:
        """ids[slot] is a row's number. `blocks`, if given, already holds the rows, and spares a second copy."""
        self.space, self.ids, self.size = space, ids, len(rows)
        if blocks is None:
            stored = np.empty((len(ids), rows.shape[1]), rows.dtype)
            run_in_pieces(lambda at: rows.take(ids[at], 0, stored[at], "clip"), len(ids), rows.shape[1], n_jobs)
            blocks = Rows(stored.ravel(), rows.shape[1], 0)
        self.rows = blocks

    @abc.abstractmethod
    def batches(self, queries: RowSource, numbers: range, k: int, n_jobs: int | None) -> list[Array]:
        """Divide the numbers of some queries into batches that are searched well together."""

    @abc.abstractmethod
    def search(self, request: Request) -> Iterator[Neighborhoods]:
        """Answer a batch, in as many parts as keep the workspace small."""

    def slots_of_rows(self) -> Array:
        slots = np.empty(self.size, np.int32)
        slots[self.ids] = np.arange(len(self.ids))  # a slot that pads a block repeats a row
        return slots

    def rows_at(self, slots: Array) -> Array:
        values, width, shift = self.rows
        return np.ascontiguousarray(values.reshape(-1, width, 1 << shift)[slots >> shift, :, slots & (1 << shift) - 1])

    def _measure(self, queries: Array, pairs: Pairs, count: int) -> None:
        metric, scratch = self.space.metric, scratch_for(self.rows.width)
        for part in spans(count, max(1, _MEASURING_BUDGET // metric.cost)):
            checkpoint()
            measure(metric.exact, self.rows, queries, pairs, part.start, part.stop, scratch)


def ranked(numbers: Array, ends: Array, listed: Entries, ids: Array, limits: Array, k: int) -> Neighborhoods:
    """The lists sorted and cut; see `rank`."""
    total, offsets = int(ends[-1]), np.empty(len(ends), np.int64)
    found = Neighborhoods(numbers, offsets, np.empty(total + _OVERRUN), np.empty(total + _OVERRUN, np.int64))
    scratch = Entries(np.empty(total + _OVERRUN), np.empty(total + _OVERRUN, np.int64))
    rank(ends, listed, ids, limits, k, found, scratch, np.empty(RUN + _OVERRUN, np.int64))
    return Neighborhoods(numbers, offsets, found.distances[: offsets[-1]], found.rows[: offsets[-1]])
