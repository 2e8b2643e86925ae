"""Writing lists into the two tables of a search for the k nearest."""

from typing import NamedTuple

import numpy as np

from vicinal._kernels.search.ranking import Entries, Neighborhoods, copy_list, insert
from vicinal._kernels.simd import item, load, prefetch, store
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# Groups of duplicates are merged by insertion, which suits no more than this many columns.
WIDEST_OF_GROUPS = 128
_NO_OFFSETS, _NO_MEMBERS = np.empty(0, np.int64), np.empty(0, np.int32)


class Table(NamedTuple):
    """A visitor that copies the head of each list to its query's row. A short list leaves the rest as it is."""

    distances: Array
    rows: Array
    skips_own: bool = False
    # Those of the `Duplicates`, if the lists hold groups.
    offsets: Array = _NO_OFFSETS
    members: Array = _NO_MEMBERS
    is_by_group: bool = False  # then so are the queries, and each member has a row

    def __call__(self, found: Neighborhoods) -> None:
        room = self.rows.shape[1] + 1 if len(self.members) else 0
        tabulate(found, self, Entries(np.empty(room), np.empty(room, np.int64)))


@inline
def _first_members(found: Neighborhoods, position: int, table: Table, head: Entries) -> int:
    """The rows that a list of groups begins with, as many as a row of the table needs. Return their number."""
    size, wanted = 0, table.rows.shape[1] + table.skips_own
    for entry in range(item(found.offsets, position), item(found.offsets, position + 1)):
        distance, group = item(found.distances, entry), item(found.rows, entry)
        at, stop = item(table.offsets, group), item(table.offsets, group + 1)
        while at < stop:
            row = item(table.members, at)
            if size == wanted and (distance > item(head.distances, size - 1) or row > item(head.rows, size - 1)):
                break
            size = min(size + 1, wanted)
            insert(head, 0, size - 1, distance, row)
            at += 1
        if at == item(table.offsets, group):  # tied groups come in the order of their first rows
            break
    return size


@inline
def _write_head(head: Entries, size: int, query: int, table: Table) -> None:
    start, own_row, taken = query * table.rows.shape[1], query if table.skips_own else -1, 0
    for place in range(start, start + size - table.skips_own):
        taken += item(head.rows, taken) == own_row
        store(table.distances, place, item(head.distances, taken))
        store(table.rows, place, item(head.rows, taken))
        taken += 1


@inline
def _write_list(found: Neighborhoods, position: int, size: int, table: Table) -> None:
    query, first = item(found.queries, position), item(found.offsets, position)
    start = query * table.rows.shape[1]
    if size < 4 or (table.skips_own and item(found.rows, first) != query):
        copy_list(found, position, table.skips_own, start, start + size, table.distances, table.rows)
        return
    done, first = 0, first + table.skips_own
    while done < size:
        at, done = min(done, size - 4), done + 4
        store(table.distances, start + at, load(found.distances, first + at, 4))
        store(table.rows, start + at, load(found.rows, first + at, 4))


@inline
def _fetch_row(table: Table, query: int) -> None:
    k = table.rows.shape[1]
    for place in range(query * k, query * k + min(k, 128) + 7, 8):
        prefetch(table.distances, min(place, query * k + k - 1))
        prefetch(table.rows, min(place, query * k + k - 1))


@kernel
def tabulate(found: Neighborhoods, table: Table, head: Entries) -> int:
    """`head` is scratch for a list of groups. Return how many rows of the table were written."""
    k, count, written = table.rows.shape[1], len(found.queries), 0
    lead = min(count, 2 + 128 // (k + 8))
    for position in range(-lead, count):
        if position + lead < count and not table.is_by_group:
            _fetch_row(table, item(found.queries, position + lead))
        if position < 0:
            continue
        query = item(found.queries, position)
        if not len(table.members):
            size = min(k, item(found.offsets, position + 1) - item(found.offsets, position) - table.skips_own)
            _write_list(found, position, size, table)
            continue
        size = _first_members(found, position, table, head)
        first, stop = (item(table.offsets, query), item(table.offsets, query + 1)) if table.is_by_group else (0, 1)
        for at in range(first, stop):
            _write_head(head, size, item(table.members, at) if table.is_by_group else query, table)
        written += stop - first - 1
    return count + written
