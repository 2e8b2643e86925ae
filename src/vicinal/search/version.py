"""The rows of an index between two changes: some segments, oldest first, and a tail.

A version never changes, so a search sees one state throughout, and a change that fails has touched nothing.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.threads import check_n_jobs
from vicinal.metrics import Metric
from vicinal.search import upkeep
from vicinal.search.engine import RowSource, Visitor
from vicinal.search.merging import kth_distances, merged
from vicinal.search.searchable import Searchable
from vicinal.search.segment import Plan, Segment
from vicinal.search.shard import MOST_ROWS, check_rows, checked_queries
from vicinal.search.tail import Tail

Part = TypeVar("Part", Segment, Tail)

# Radius queries whose lists are held together.
_ROUND = 256


class Version(Searchable):
    """Its lists hold row numbers, and never groups of copies. `metric` checks rows and measures the tail."""

    copies = None

    def __init__(self, plan: Plan, metric: Metric, segments: Sequence[Segment], tail: Tail, n_jobs: int | None) -> None:
        self.plan, self.metric, self.segments, self.tail, self.n_jobs = plan, metric, segments, tail, n_jobs
        self.n_rows = tail.n_rows
        for segment in segments:
            self.n_rows += segment.n_rows
        # The segment that holds just the remaining rows, if there is one.
        is_whole = not tail.n_rows and len(segments) == 1 and segments[0].remains is None
        self.only_segment = segments[0] if is_whole else None

    def numbers(self) -> Array:
        return np.concatenate([part.remaining_numbers() for part in self._parts()])

    def rows(self) -> Array:
        parts = [part.remaining_rows() for part in self._parts() if part.n_rows]
        return np.concatenate(parts) if parts else np.empty((0, self.metric.width), np.float32)

    def with_rows(self, rows: Array) -> "Version":
        if rows.shape[1] != self.metric.width:
            raise ValueError(f"X has {rows.shape[1]} columns, but the index has {self.metric.width}")
        if self.n_rows + len(rows) > MOST_ROWS:
            raise ValueError(f"X would bring the index above the {MOST_ROWS:,} rows that it can hold")
        check_rows(self.metric, rows, "X", self.n_jobs)
        return self._of(self.segments, self.tail.extended(rows, self.metric))

    def without(self, rows: Any) -> "Version":
        numbers = _row_numbers(rows, self.tail.stop)
        ends = numbers.searchsorted([part.numbers[-1] + 1 for part in self.segments]).tolist()
        *shares, newest = (numbers[start:stop] for start, stop in pairwise([0, *ends, None]))
        _check_present(newest[:1], newest[:1] >= self.tail.first)
        segments = [_without(segment, share) for segment, share in zip(self.segments, shares, strict=True)]
        segments, tail = [segment for segment in segments if segment.n_rows], _without(self.tail, newest)
        version = self._of(segments, tail)
        if 2 * tail.n_rows >= len(tail.rows.values):
            return version
        # The tail's memory is let go. Segments of like size go with it, or else ever more of them could pile up.
        first, size = len(segments), tail.n_rows
        while first and segments[first - 1].n_rows < 2 * size:
            first -= 1
            size += segments[first].n_rows
        return version._joined_from(first)

    def upkeep_for(self, n_queries: int | None, k: int, all_ties: bool) -> int | None:
        """Book a search, of the index's own rows if there is no count. Unless None, the result is for `laid_out`."""
        first = None
        if self.n_rows and not self.only_segment:
            if n_queries is None or self.plan.refits:
                return 0
            first = upkeep.first_to_join(self.segments, self.tail, self.metric, n_queries, k, all_ties)
        for segment in self.segments:
            if first is None and segment.shard is None:
                return len(self.segments) + 1
        return first

    def laid_out(self, first: int) -> "Version":
        """The same rows, ready for searches, with one shard for the segments from `first` on and the tail."""
        joined = self._joined_from(first) if first <= len(self.segments) else self
        return self._of([self._built(part) if part.shard is None else part for part in joined.segments], joined.tail)

    def query(self, Q: ArrayLike | None = None, k: int = 1) -> tuple[Array, Array]:
        if Q is not None or self.n_rows == self.tail.stop:
            return super().query(Q, k)
        distances, places = self._renumbered().query(None, k)
        return distances, self.numbers()[places]

    def query_radius(self, Q: ArrayLike | None = None, radius: ArrayLike = 1.0) -> tuple[Array, Array, Array]:
        if Q is not None or self.n_rows == self.tail.stop:
            return super().query_radius(Q, radius)
        distances, places, offsets = self._renumbered().query_radius(None, radius)
        return distances, self.numbers()[places], offsets

    def _queries(self, Q: ArrayLike | None) -> RowSource:
        shard = self.segments[0].shard if self.segments else None
        if Q is None:
            return self.rows() if shard is None or not self.only_segment else shard.own_rows()
        return checked_queries(self.metric if shard is None else shard.metric, Q, self.n_jobs)

    def _search_heads(self, queries: RowSource, visit: Visitor, k: int) -> None:
        self._search(queries, visit, k, all_ties=False)

    def _search(
        self,
        queries: RowSource,
        visit: Visitor,
        k: int,
        radii: Array | None = None,
        counts: Array | None = None,
        all_ties: bool = True,
    ) -> None:
        check_n_jobs(self.n_jobs)
        if only := self.only_segment:
            only.search(queries, k, radii, all_ties, counts, self.n_jobs, lambda found: visit(only.numbered(found)))
        elif k:
            visit(self._nearest(queries[:], k, radii, all_ties))
        else:
            assert radii is not None
            for span in spans(len(queries), _ROUND):
                found = self._within(queries[span], radii[span], None if counts is None else counts[span])
                visit(found._replace(queries=found.queries + span.start))

    def _nearest(self, queries: Array, k: int, radii: Array | None, all_ties: bool) -> Neighborhoods:
        parts: list[Neighborhoods] = []
        bounds = radii
        for segment in self.segments:
            if parts and len(queries) > 1:  # a single query has a quicker way, which takes no radius
                bounds = kth_distances(parts, len(queries), k, bounds)
            if segment.shard and segment.is_plain:
                segment.shard.search(queries, parts.append, k, bounds, None, self.n_jobs)
            else:
                parts += self._nearest_in(segment, queries, k, bounds, all_ties)
        return self._with_tail(parts[0] if len(parts) == 1 else merged(parts, len(queries), k), queries, k, radii)

    def _nearest_in(
        self, segment: Segment, queries: Array, k: int, radii: Array | None, all_ties: bool
    ) -> list[Neighborhoods]:
        def afford(entries: int) -> bool:
            segment.debt += upkeep.further_look(entries)
            return entries * upkeep.ENTRY < upkeep.build_cost(segment.n_rows, self.metric)

        parts = segment.nearest(queries, k, radii, all_ties, self.n_jobs, afford)
        if parts is None:
            return self._nearest_in(self._built(segment), queries, k, radii, all_ties)
        if all_ties and segment.largest_group:
            segment.debt += upkeep.ENTRY * sum(len(part.rows) for part in parts)
        return parts

    def _within(self, queries: Array, radii: Array, counts: Array | None) -> Neighborhoods:
        parts: list[Neighborhoods] = []

        def count(found: Neighborhoods) -> None:
            assert counts is not None
            counts[found.queries] += np.diff(found.offsets)

        for segment in self.segments:
            spared = segment.within(queries, radii, counts, self.n_jobs, parts.append if counts is None else count)
            segment.debt += upkeep.ENTRY * spared
        found = self._with_tail(parts[0] if len(parts) == 1 else merged(parts, len(queries), 0), queries, 0, radii)
        if self.segments:
            self.segments[0].debt += upkeep.ENTRY / 2 * len(found.rows)  # for sorting twice
        return found

    def _with_tail(self, found: Neighborhoods, queries: Array, k: int, radii: Array | None) -> Neighborhoods:
        tail = self.tail
        if not tail.n_rows:
            return found
        joined = tail.joined(found, self.metric, queries, k, radii)
        if joined is not None:
            tail.debt[0] += upkeep.ENTRY * max(len(joined.rows) - len(found.rows), 0)
            return joined
        tail.debt[0], parts = np.inf, [found]
        segment = self._built(Segment(tail.remaining_numbers(), tail.remaining_rows()))
        segment.search(queries, k, radii, True, None, self.n_jobs, lambda more: parts.append(segment.numbered(more)))
        return merged(parts, len(queries), k)

    def _parts(self) -> list[Segment | Tail]:
        return [*self.segments, self.tail]

    def _joined_from(self, first: int) -> "Version":
        rest, kept = self._of(self.segments[first:], self.tail), list(self.segments[:first])
        if rest.n_rows:
            kept.append(Segment(rest.numbers(), rest.rows()))
        return self._of(kept, Tail.empty(self.tail.stop, self.metric.width))

    def _renumbered(self) -> "Version":
        """The rows numbered by their places, as their own queries are. They must be in one segment, or none."""
        segments = [Segment(np.arange(self.n_rows), None, segment.shard) for segment in self.segments]
        return self._of(segments, Tail.empty(self.n_rows, self.metric.width))

    def _built(self, segment: Segment) -> Segment:
        return segment.laid_out(self.plan, self.n_jobs)

    def _of(self, segments: Sequence[Segment], tail: Tail) -> "Version":
        return Version(self.plan, self.metric, segments, tail, self.n_jobs)


def _row_numbers(rows: Any, stop: int) -> Array:
    """Each number once, ascending."""
    numbers = np.asarray(list(rows) if isinstance(rows, set | frozenset) else rows)
    if numbers.dtype.kind not in "iu" and numbers.size:
        hint = "; for a mask, pass index.row_numbers[mask]" if numbers.dtype == bool else ""
        raise ValueError(f"rows must be row numbers, which are integers, not {numbers.dtype}{hint}")
    numbers = np.sort(numbers, axis=None)
    for number in (*numbers[:1].tolist(), *numbers[-1:].tolist()):
        if not 0 <= number < stop:
            raise ValueError(f"There is no row {number}: the index has given out the numbers 0 to {stop - 1}")
    numbers = numbers.astype(np.int64, copy=False)
    return np.concatenate([numbers[:1], numbers[1:][numbers[1:] > numbers[:-1]]])


def _check_present(numbers: Array, is_present: Array) -> None:
    if not is_present.all():
        raise ValueError(f"Row {numbers[np.argmin(is_present)]} has already been removed")


def _without(part: Part, numbers: Array) -> Part:
    if not len(numbers):
        return part
    _check_present(numbers, part.holds(numbers))
    return part.without(numbers)
