"""What the tree and the scan share: the copy of the rows, and the exact last steps of a search."""

import abc
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from vicinal._kernels.distances import Pairs, Rescaled, Rows, measure, scratch_for
from vicinal._kernels.ranking import OVERRUN, RUN, Entries, Neighborhoods, rank
from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.threads import checkpoint, run_in_pieces
from vicinal.search.space import Space

# Additions in one call that measures distances.
_MEASURING_BUDGET = 1 << 27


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
    def __init__(
        self, space: Space, rows: Array, ids: Array, blocks: tuple[Array, int] | None, n_jobs: int | None
    ) -> None:
        """ids[slot] is a row's number. `blocks`, with their shift, already hold the rows, and spare a second copy."""
        self.space, self.size = space, len(rows)
        if blocks is None:
            stored = np.empty((len(ids), rows.shape[1]), rows.dtype)
            run_in_pieces(lambda at: rows.take(ids[at], 0, stored[at], "clip"), len(ids), rows.shape[1], n_jobs)
            blocks = stored.ravel(), 0
        self.rows = Rows(blocks[0], rows.shape[1], blocks[1], ids)

    @abc.abstractmethod
    def batches(
        self, queries: RowSource, numbers: range, k: int, n_jobs: int | None
    ) -> list[tuple[Array, Array | None]]:
        """Divide the numbers of some queries into batches that are searched well together, each with its hints."""

    @abc.abstractmethod
    def search(self, request: Request) -> Iterator[Neighborhoods]:
        """Answer a batch, in as many parts as keep the workspace small."""

    def slots_of_rows(self) -> Array:
        slots = np.empty(self.size, np.int32)
        slots[self.rows.ids] = np.arange(len(self.rows.ids))  # a slot that pads a block repeats a row
        return slots

    def rows_at(self, slots: Array) -> Array:
        values, width, shift, _ = self.rows
        return np.ascontiguousarray(values.reshape(-1, width, 1 << shift)[slots >> shift, :, slots & (1 << shift) - 1])

    def measured(self, queries: Array, pairs: Pairs, count: int) -> Entries:
        """The exact distances and the rows of the first `count` pairs. `queries` are in the metric's exact form."""
        exact, out, scratch = self.space.metric.exact, entries_for(count), scratch_for(self.rows.width)
        for part in spans(count, max(1, _MEASURING_BUDGET // self.space.metric.cost)):
            checkpoint()
            some, distances = Pairs(pairs.queries[part], pairs.slots[part]), out.distances[part]
            if measure(exact, self.rows, queries, some, Entries(distances, out.rows[part]), scratch):
                failed = np.flatnonzero(np.isnan(distances))
                again = entries_for(len(failed))
                measure(
                    Rescaled(exact), self.rows, queries, Pairs(some.queries[failed], some.slots[failed]), again, scratch
                )
                distances[failed] = again.distances[: len(failed)]
        return out


def entries_for(count: int) -> Entries:
    return Entries(np.empty(count + OVERRUN), np.empty(count + OVERRUN, np.int64))


def pairs_for(count: int) -> Pairs:
    return Pairs(np.empty(count, np.int32), np.empty(count, np.int32))


def ranked(numbers: Array, ends: Array, listed: Entries, limits: Array, k: int) -> Neighborhoods:
    """The lists sorted and cut; see `rank`."""
    offsets = np.empty(len(ends), np.int64)
    found = Neighborhoods(numbers, offsets, *entries_for(int(ends[-1])))
    rank(ends, listed, limits, k, found, np.empty(2 * RUN, np.int32))
    return Neighborhoods(numbers, offsets, found.distances[: offsets[-1]], found.rows[: offsets[-1]])
