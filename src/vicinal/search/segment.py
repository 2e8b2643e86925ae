"""The shards of a changed index: their rows have numbers of their own, and some may have been removed."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from vicinal._data import AnyRows, Rows
from vicinal._data.compact import as_floats, stacked
from vicinal._data.mapped import ExtendedRows
from vicinal._kernels.search.changes import drop_removed
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.growing import Growing
from vicinal.metrics import Metric
from vicinal.search.lists import counter, entries_for, filtered, with_members
from vicinal.search.out_of_core import build_shard
from vicinal.search.request import Options, Request, Visitor
from vicinal.search.shard import Shard, Unindexed

# Rough costs in nanoseconds, of one more entry in a list and of one more shard in a search.
ENTRY, SHARD = 30, 45_000
# Radius queries whose lists are merged together.
_ROUND = 256


def build_cost(n_rows: int, metric: Metric) -> float:
    return 350_000 + n_rows * (45 + 5 * metric.width + 0.5 * metric.cost)


def depth_for(k: int, n_remaining: int, n_rows: int) -> int:
    """How many of all rows nearly always hold k that remain, if those are spread evenly."""
    usual = k * (n_rows - n_remaining) / n_remaining
    return k + min(int(usual + 3 * (usual * n_rows / n_remaining) ** 0.5) + 2, n_rows - n_remaining)


class Segment(Shard):
    """A shard whose rows have ascending `numbers`. Its lists hold those of the rows that remain, and never groups."""

    def __init__(self, shard: Shard, numbers: Array | range, options: Options, remains: Array | None = None) -> None:
        self.shard, self.numbers, self.options, self.remains = shard, numbers, options, remains
        self.metric, self.algorithm = shard.metric, shard.algorithm
        self.n_rows = shard.n_rows if remains is None else int(np.count_nonzero(remains))
        self.are_places = not len(numbers) or numbers[-1] == len(numbers) - 1
        self.lost_time = 0.0  # what searches would have saved if this and all later rows had been one shard

    @classmethod
    def built(cls, segments: list["Segment"], n_jobs: int | None) -> "Segment":
        """One segment of the rows that remain in some."""
        options, run = segments[0].options, range(segments[0].numbers[0], segments[-1].numbers[-1] + 1)
        numbers = run if len(run) == sum(each.n_rows for each in segments) else remaining_numbers(segments)
        is_copy = len(segments) > 1  # or else the rows may be a view of a larger buffer
        return cls(build_shard(concatenated(segments), options, n_jobs, is_copy), numbers, options)

    @functools.cached_property
    def largest_group(self) -> int:
        return 0 if self.shard.duplicates is None else int(np.diff(self.shard.duplicates.offsets).max())

    def remaining_numbers(self) -> Array:
        numbers = self.numbers
        numbers = np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
        return numbers if self.remains is None else numbers[self.remains]

    def own_rows(self) -> Any:
        return self.shard.own_rows() if self.remains is None else self.shard.own_rows()[np.flatnonzero(self.remains)]

    def for_votes(self) -> Shard:
        return self.shard if self.are_places and self.remains is None and self.shard.duplicates else self

    def without(self, numbers: Array) -> "Segment":
        """For ascending numbers up to the last one here."""
        own, remains = self.numbers, np.ones(len(self.numbers), bool) if self.remains is None else self.remains.copy()
        places = np.maximum(numbers - own.start, 0) if isinstance(own, range) else own.searchsorted(numbers)
        if not (is_present := (self.numbered(places) == numbers) & remains[places]).all():
            raise ValueError(f"Row {numbers[np.argmin(is_present)]} has already been removed")
        remains[places] = False
        rest = Segment(self.shard, own, self.options, remains)
        rest.lost_time = self.lost_time
        return rest

    def numbered(self, places: Array) -> Array:
        if self.are_places:
            return places
        return places + self.numbers.start if isinstance(self.numbers, range) else self.numbers[places]

    def search(self, request: Request, visit: Visitor) -> None:
        """Where rows are removed, it takes only whole requests, and a query's list may come in parts."""
        if self.remains is not None and request.k:
            self._search_further(request, visit)
        elif self.remains is None and request.counts is not None:
            self.shard.search(request, counter(request.counts, self.shard.duplicates))
        elif self.remains is None and self.are_places and self.shard.duplicates is None:
            self.shard.search(request, visit)
        elif self.remains is None and self.shard.duplicates is None:
            self.shard.search(request, lambda found: visit(Neighborhoods(*found[:3], self.numbered(found.rows))))
        else:
            self.shard.search(request._replace(counts=None), lambda found: visit(self._sifted(found, request, 0)[0]))

    def _search_further(self, request: Request, visit: Visitor) -> None:
        """Look deep enough for k remaining rows, and deeper for the queries that removed rows crowd."""
        k, n_removed, pending = request.k, len(self.numbers) - self.n_rows, None
        request = request._replace(k=depth_for(k, self.n_rows, len(self.numbers)))
        while True:
            parts, short = list[Neighborhoods](), list[Array]()
            self.shard.search(request, parts.append)
            for found in parts:
                left, lacking = self._sifted(found, request, k)
                visit(left if pending is None else left._replace(queries=pending[left.queries]))
                short += [lacking] if len(lacking) else []
            if not short:
                return
            again = np.concatenate(short)
            request = request.block(again)._replace(k=min(4 * request.k, k + n_removed))
            pending = again if pending is None else pending[again]
            self.lost_time += 2 * SHARD + ENTRY * len(again) * request.k
            if (rest := self._instead(request)) is not None:
                break
        rest.search(request._replace(k=k), lambda found: visit(found._replace(queries=pending[found.queries])))

    def _instead(self, request: Request) -> "Segment | None":
        """The remaining rows alone, if a search of those is cheaper than this deep one."""
        is_cheaper = ENTRY * request.size * request.k > build_cost(self.n_rows, self.metric)
        return Segment.built([self], request.n_jobs) if is_cheaper else None

    def _sifted(self, found: Neighborhoods, request: Request, k: int) -> tuple[Neighborhoods, Array]:
        """The shard's lists as this segment's, and the queries that have too few rows left; see `drop_removed`."""
        lacking, depth, n_listed = found.queries[:0], request.k, len(found.rows)
        if (duplicates := self.shard.duplicates) is not None:
            groups, found = found, with_members(found, duplicates, depth)
            if depth and request.all_ties and len(found.rows):
                kth = found.distances[np.minimum(found.offsets[:-1] + depth, found.offsets[1:]) - 1]
                groups = filtered(groups, groups.distances <= kth.repeat(np.diff(groups.offsets)))
                found = with_members(groups, duplicates, 0)
                self.lost_time += ENTRY * (len(found.rows) - n_listed)
        if self.remains is not None:
            ends, kept, places = (
                np.empty_like(found.offsets),
                entries_for(len(found.rows)),
                np.empty_like(found.offsets),
            )
            n_lacking = drop_removed(found[1:], self.remains, k, depth, (ends, *kept), places)
            lacking = found.queries[places[:n_lacking]]
            found = Neighborhoods(found.queries, ends, kept.distances[: ends[-1]], kept.rows[: ends[-1]])
            self.lost_time += 0 if depth else ENTRY * n_listed
        return Neighborhoods(found.queries, found.offsets, found.distances, self.numbered(found.rows)), lacking


class WriteBuffer(Segment):
    """The newest rows, none of them removed. It knows the next number, so a changed index has one even if empty."""

    shard: Unindexed
    numbers: range

    def __init__(self, metric: Metric, first: int, options: Options, rows: Growing | None = None) -> None:
        self._rows = rows = rows or Growing(np.empty((0, metric.width), np.float32))
        values: Any = rows.values
        columns = values.base.T if len(values) and Unindexed.transposes(metric) else None
        super().__init__(Unindexed(metric, values, options, columns), range(first, first + len(values)), options)

    def extended(self, rows: Array) -> "WriteBuffer":
        transposes, old = Unindexed.transposes(self.metric), self._rows
        if not self.n_rows and not transposes:
            old = Growing(np.empty_like(rows[:0]))
        more = old.extended(rows if rows.dtype == old.values.dtype else as_floats(rows), "F" if transposes else "C")
        buffer = WriteBuffer(self.metric, self.numbers.start, self.options, more)
        buffer.lost_time = self.lost_time
        return buffer

    def joined(self, request: Request, so_far: Neighborhoods | None) -> Neighborhoods:
        found = self.shard.joined(request, so_far, self.numbers.start)
        self.lost_time += 0 if request.k else ENTRY * len(found.rows)
        return found


class Merged(Shard):
    """Several segments searched as one. Each is bounded by the lists of those before it."""

    def __init__(self, segments: list[Segment]) -> None:
        self.segments, self.metric = segments, segments[0].metric
        self.n_rows = sum([segment.n_rows for segment in segments])

    def own_rows(self) -> AnyRows:
        return concatenated(self.segments)

    def search(self, request: Request, visit: Visitor) -> None:
        if request.k and request.size == len(request.queries) > 0:
            visit(self.joined(request, None))
            return
        for span in spans(request.size, _ROUND):
            start = request.span.start + span.start
            found = self.joined(request.block(slice(start, request.span.start + span.stop)), None)
            visit(found._replace(queries=found.queries + start))

    def joined(self, request: Request, so_far: Neighborhoods | None) -> Neighborhoods:
        for segment in self.segments:
            so_far = segment.joined(request, so_far)
        assert so_far is not None
        return so_far


def remaining_numbers(segments: Sequence[Segment]) -> Array:
    return np.concatenate([segment.remaining_numbers() for segment in segments])


def concatenated(segments: list[Segment]) -> AnyRows:
    """The remaining rows. Only the first segment can be out of core, and then they stay so."""
    first, *others = [segment.own_rows()[:] for segment in segments]
    if not others:
        return first
    return ExtendedRows(first, stacked(others)) if isinstance(first, Rows) else stacked([first, *others])
