"""A shard of a changed index: its rows have numbers of their own, and some may have been removed."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.search.changes import drop_removed
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array
from vicinal.metrics import Metric
from vicinal.search.engine import RowSource, Visitor, entries_for
from vicinal.search.merging import with_members
from vicinal.search.parts import search_shard
from vicinal.search.shard import Shard

# Narrower rows are kept beside their shard: they take little room, and reading them back costs as much as a build.
_WIDE = 16


class Plan(NamedTuple):
    """How an index makes its shards."""

    make_metric: Callable[[Any], Metric]
    refits: bool  # whether distances depend on the rows, so that one shard must hold them all
    algorithm: str
    expected_k: int

    def build(self, rows: Array, n_jobs: int | None) -> Shard:
        return Shard(self.make_metric(rows), rows, self.algorithm, self.expected_k, n_jobs)


class Segment:
    """Rows with ascending `numbers`. Until it is `laid_out`, a segment only holds them."""

    def __init__(self, numbers: Array, rows: Array | None, shard: Shard | None = None) -> None:
        self.numbers, self._rows, self.shard = numbers, rows, shard
        self.n_rows = len(numbers)  # that remain
        self.numbers_are_places = bool(numbers[-1] == len(numbers) - 1)
        self.is_plain = shard is not None and shard.copies is None and self.numbers_are_places  # as its shard lists it
        self.remains: Array | None = None  # None if all do
        self.debt = 0.0  # see `upkeep`

    @functools.cached_property
    def largest_group(self) -> int:
        return 0 if self.shard is None or self.shard.copies is None else int(np.diff(self.shard.copies.offsets).max())

    def laid_out(self, plan: Plan, n_jobs: int | None) -> "Segment":
        rows = self.remaining_rows()
        return Segment(self.remaining_numbers(), rows if rows.shape[1] < _WIDE else None, plan.build(rows, n_jobs))

    def remaining_numbers(self) -> Array:
        return self.numbers if self.remains is None else self.numbers[self.remains]

    def remaining_rows(self) -> Array:
        if self._rows is not None:
            return self._rows if self.remains is None else self._rows.compress(self.remains, axis=0)
        assert self.shard is not None
        rows = self.shard.own_rows()
        return rows[:] if self.remains is None else rows.take(np.flatnonzero(self.remains), 0)

    def holds(self, numbers: Array) -> Array:
        """For numbers up to the last one here."""
        places = self.numbers.searchsorted(numbers)
        return (self.numbers[places] == numbers) & (True if self.remains is None else self.remains[places])

    def without(self, numbers: Array) -> "Segment":
        """Once half of the rows are gone, their memory goes too."""
        rest = Segment(self.numbers, self._rows, self.shard)
        rest.remains = np.ones(len(self.numbers), bool) if self.remains is None else self.remains.copy()
        rest.remains[self.numbers.searchsorted(numbers)] = False
        rest.n_rows, rest.is_plain, rest.debt = self.n_rows - len(numbers), False, self.debt
        if 0 < 2 * rest.n_rows < len(self.numbers):
            return Segment(rest.remaining_numbers(), rest.remaining_rows())
        return rest

    def nearest(
        self,
        queries: Array,
        k: int,
        radii: Array | None,
        all_ties: bool,
        n_jobs: int | None,
        afford: Callable[[int], bool],
    ) -> list[Neighborhoods] | None:
        """Lists that hold each query's k nearest remaining rows. Where removed rows crowd those out, look further.

        `afford` is told how many entries each further look lists. If it refuses, so does this.
        """
        parts: list[Neighborhoods] = []
        if self.remains is None:
            self.search(queries, k, radii, all_ties, None, n_jobs, lambda found: parts.append(self.numbered(found)))
            return parts
        n_removed, pending = len(self.numbers) - self.n_rows, None
        usual = k * n_removed / self.n_rows
        depth = k + min(int(usual + 3 * usual**0.5) + 2, n_removed)
        while True:
            attempt, short = list[Neighborhoods](), []
            self.search(queries, depth, radii, all_ties, None, n_jobs, attempt.append)
            for found in attempt:
                left, lacking = self._remaining(found, k, depth)
                parts.append(left if pending is None else left._replace(queries=pending[left.queries]))
                if len(lacking):
                    short.append(found.queries[lacking])
            if not short:
                return parts
            again, depth = np.concatenate(short), min(4 * depth, k + n_removed)
            if not afford(len(again) * depth):
                return None
            pending = again if pending is None else pending[again]
            queries, radii = queries[again], None if radii is None else radii[again]

    def within(self, queries: Array, radii: Array, counts: Array | None, n_jobs: int | None, visit: Visitor) -> int:
        """Visit or count the remaining rows within the radii. Return how many entries a fresh shard would spare."""
        assert self.shard is not None
        spared, can_count = [0], self.remains is None and self.shard.copies is None

        def sift(found: Neighborhoods) -> None:
            left = self.numbered(found) if self.remains is None else self._remaining(found, 0, 0)[0]
            spared.append(len(found.rows) - len(left.rows) * (counts is None or can_count))
            visit(left)

        self.search(queries, 0, radii, True, counts if can_count else None, n_jobs, sift)
        return sum(spared)

    def search(
        self,
        queries: RowSource,
        k: int,
        radii: Array | None,
        all_ties: bool,
        counts: Array | None,
        n_jobs: int | None,
        visit: Visitor,
    ) -> None:
        """Search the shard, and list the places of rows, removed or not, where it lists groups of copies."""
        assert self.shard is not None
        copies = self.shard.copies

        def ungroup(found: Neighborhoods) -> None:
            assert copies is not None
            rows = with_members(found, copies, k)
            if k and all_ties and len(rows.rows):
                kth = rows.distances[np.minimum(rows.offsets[:-1] + k, rows.offsets[1:]) - 1]
                rows = with_members(_within(found, kth), copies, 0)
            visit(rows)

        search_shard(self.shard, queries, visit if copies is None else ungroup, k, radii, counts, n_jobs)

    def numbered(self, found: Neighborhoods) -> Neighborhoods:
        if self.numbers_are_places:
            return found
        return Neighborhoods(found.queries, found.offsets, found.distances, self.numbers[found.rows])

    def _remaining(self, found: Neighborhoods, k: int, depth: int) -> tuple[Neighborhoods, Array]:
        """See `drop_removed`."""
        assert self.remains is not None
        ends, kept, lacking = np.empty_like(found.offsets), entries_for(len(found.rows)), np.empty_like(found.offsets)
        n_lacking = drop_removed(found[1:], self.remains, k, depth, (ends, *kept), lacking)
        size = ends[-1]
        return Neighborhoods(found.queries, ends, kept.distances[:size], self.numbers[kept.rows[:size]]), lacking[
            :n_lacking
        ]


def _within(found: Neighborhoods, limits: Array) -> Neighborhoods:
    kept = found.distances <= limits.repeat(np.diff(found.offsets))
    return Neighborhoods(
        found.queries, np.append(0, kept.cumsum())[found.offsets], found.distances[kept], found.rows[kept]
    )
