"""Lists of neighbours: ranking them, merging those of several shards, and putting rows in the place of groups."""

from collections.abc import Callable, Sequence

import numpy as np

from vicinal._kernels.search.duplicates import Duplicates, list_members
from vicinal._kernels.search.ranking import OVERRUN, RUN, Entries, Neighborhoods, append_lists, presort, rank, scatter
from vicinal._kernels.search.tables import WIDEST_OF_GROUPS, Table
from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.threads import run
from vicinal.search.request import Request, Visitor

# Entries that wait for their place in the result of a radius search.
_WAITING = 1 << 21
# Entries that are visited at a time, where the rows of a group share one list.
_REPEATED = 1 << 17


def entries_for(count: int) -> Entries:
    return Entries(np.empty(count + OVERRUN), np.empty(count + OVERRUN, np.int64))


def ranked(numbers: Array, ends: Array, listed: Entries, limits: Array, k: int) -> Neighborhoods:
    """The lists sorted and cut; see `rank`."""
    offsets = np.empty(len(ends), np.int64)
    found = Neighborhoods(numbers, offsets, *entries_for(int(ends[-1])))
    if ends[-1] > 2 * RUN * len(numbers):
        presort(ends, listed, Entries(found.distances, found.rows), np.empty(2 * np.diff(ends).max(), np.int32))
    rank(ends, listed, limits, k, found, np.empty(2 * RUN, np.int32))
    return Neighborhoods(numbers, offsets, found.distances[: offsets[-1]], found.rows[: offsets[-1]])


def merged(parts: Sequence[Neighborhoods], n_queries: int, k: int) -> Neighborhoods:
    """For each query in turn, the k nearest of all that the parts list for it and their ties, or all if k is 0.

    A part may cover any of the queries, in any order. The parts must number their rows alike.
    """
    ends = np.zeros(n_queries + 1, np.int64)
    for part in parts:
        ends[part.queries + 1] += part.offsets[1:] - part.offsets[:-1]
    ends.cumsum(out=ends)
    listed, cursors = entries_for(int(ends[-1])), ends.copy()
    for part in parts:
        append_lists(part, cursors, listed)
    return ranked(np.arange(n_queries), ends, listed, np.full(n_queries, np.inf), k)


def bounded(request: Request, so_far: Neighborhoods | None) -> Request:
    """The request for a further shard, whose rows matter only up to the k-th distance that others have given."""
    if so_far is None or not request.k:
        return request
    radii = np.full(request.size, np.inf) if request.radii is None else request.radii.copy()
    kth = so_far.offsets[:-1] + (request.k - 1)
    is_full = kth < so_far.offsets[1:]
    radii[so_far.queries[is_full]] = so_far.distances[kth[is_full]]
    return request._replace(radii=radii)


def filtered(found: Neighborhoods, is_kept: Array) -> Neighborhoods:
    offsets = np.append(0, is_kept.cumsum())[found.offsets]
    return Neighborhoods(found.queries, offsets, found.distances[is_kept], found.rows[is_kept])


def truncated(found: Neighborhoods, k: int) -> Neighborhoods:
    sizes = np.diff(found.offsets)
    if sizes.max(initial=0) <= k:
        return found
    return filtered(found, np.arange(len(found.rows)) - found.offsets[:-1].repeat(sizes) < k)


def with_members(found: Neighborhoods, duplicates: Duplicates | None, k: int) -> Neighborhoods:
    """Ranked lists of groups, if there are any, as lists of rows: at least the first k, or all if k is 0."""
    if duplicates is None:
        return found
    ends, room = np.empty_like(found.offsets), len(found.rows) + k * len(found.queries)
    while True:
        listed = entries_for(room)
        list_members(found, duplicates, k, ends, listed, listed.distances.view(np.int64))
        if ends[-1] <= room:
            return Neighborhoods(found.queries, ends, listed.distances[: ends[-1]], listed.rows[: ends[-1]])
        room = int(ends[-1])


def tabulator(distances: Array, rows: Array, skips_own: bool, duplicates: Duplicates | None) -> Visitor:
    """A visitor that fills the two tables. An engine that is handed a `Table` may write to it by itself."""
    if duplicates is None:
        return Table(distances, rows, skips_own)
    if (k := rows.shape[1]) <= WIDEST_OF_GROUPS:
        return Table(distances, rows, skips_own, duplicates.offsets, duplicates.members)
    return lambda found: Table(distances, rows, skips_own)(with_members(found, duplicates, k + skips_own))


def visit_members(found: Neighborhoods, duplicates: Duplicates, visit: Visitor) -> None:
    """Given lists whose queries are groups, visit each group's list once for each of its rows."""
    firsts, sizes = duplicates.offsets[found.queries], np.diff(found.offsets)
    counts = duplicates.offsets[found.queries + 1] - firsts
    owners = np.arange(len(counts)).repeat(counts)
    members = duplicates.members[_ranges(firsts, counts)[0]].astype(np.int64)
    for span in spans(len(owners), _REPEATED // (int(sizes.max(initial=0)) + 1) + 1):
        entries, offsets = _ranges(found.offsets[owners[span]], sizes[owners[span]])
        visit(Neighborhoods(members[span], offsets, found.distances[entries], found.rows[entries]))


def _ranges(starts: Array, sizes: Array) -> tuple[Array, Array]:
    """Ranges end to end, and their offsets."""
    offsets = np.append(0, sizes.cumsum())
    return np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(sizes), offsets


def counter(counts: Array, duplicates: Duplicates | None) -> Visitor:
    """A visitor that adds to the counts how many rows each list stands for."""

    def add(found: Neighborhoods) -> None:
        ends = found.offsets
        if duplicates is not None:
            ends = np.append(0, (duplicates.offsets[found.rows + 1] - duplicates.offsets[found.rows]).cumsum())[ends]
        counts[found.queries] += ends[1:] - ends[:-1]

    return add


class _RoundTooLargeError(Exception):
    pass


class RadiusResult:
    """All lists end to end. A list's place is known only once the earlier ones are, so the arrays grow in rounds."""

    def __init__(self, request: Request, duplicates: Duplicates | None) -> None:
        self._request, self._duplicates, self._done = request, duplicates, 0
        self.distances, self.rows, self.offsets = (
            np.empty(0),
            np.empty(0, np.int64),
            np.zeros(request.size + 1, np.int64),
        )

    def append(self, found: Neighborhoods) -> None:
        """Take the lists of the next queries."""
        self._write([with_members(found, self._duplicates, 0)])

    def fill(self, search: Callable[[Request, Visitor], None], n_rows: int) -> None:
        """Search in rounds, each sized by the lists of the last. One that meets far longer lists starts again."""
        count, waiting = self._request.size, list[Neighborhoods]()
        start, size = 0, max(_WAITING // max(n_rows, 1), count // 32, 1024)
        while start < count:
            span = slice(start, min(start + size, count))
            parts, is_whole = self._round(search, span)
            size = _WAITING * sum(len(part.queries) for part in parts) // (_entries(parts) + 1) + 1
            if is_whole:
                waiting, start = waiting + parts, span.stop
            else:
                size = min(size, (span.stop - span.start) // 2)
            del parts
            if start == count or _entries(waiting) > _WAITING // 2:
                self._write(waiting)
                waiting = []

    def _round(self, search: Callable[[Request, Visitor], None], span: slice) -> tuple[list[Neighborhoods], bool]:
        parts, sizes = list[Neighborhoods](), [0]

        def keep(found: Neighborhoods) -> None:
            parts.append(found := with_members(found, self._duplicates, 0))
            sizes.append(len(found.rows))
            if sum(sizes) > 2 * _WAITING and span.stop - span.start > 1:
                raise _RoundTooLargeError

        try:
            search(self._request if span == self._request.span else self._request._replace(span=span), keep)
        except _RoundTooLargeError:
            return parts, False
        return parts, True

    def _write(self, parts: list[Neighborhoods]) -> None:
        skips_own, start = self._request.are_own, self._done
        for part in parts:
            self.offsets[part.queries + 1] = part.offsets[1:] - part.offsets[:-1] - skips_own
            self._done += len(part.queries)
        ends = self.offsets[start : self._done + 1]
        size = ends.cumsum(out=ends)[-1]
        if start:  # a large block is moved to new addresses, and not copied
            self.distances.resize(size, refcheck=False)
            self.rows.resize(size, refcheck=False)
        else:
            self.distances, self.rows = np.empty(size), np.empty(size, np.int64)
        run(lambda part: scatter(part, skips_own, self.offsets, self.distances, self.rows), parts, self._request.n_jobs)


def _entries(parts: Sequence[Neighborhoods]) -> int:
    return sum(len(part.rows) for part in parts)
