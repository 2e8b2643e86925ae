"""A tree's whole search in one call: a chunk of queries at a time is walked, measured, ranked and written.

Its pairs never leave the cache, and threads have no need of the GIL between the steps.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from vicinal._kernels.search.build_tree import Splits, Tree
from vicinal._kernels.search.frame import Frame
from vicinal._kernels.search.groups import LANES, LONGEST
from vicinal._kernels.search.measuring import Pairs, StoredRows
from vicinal._kernels.search.queries import Chunk, Queries, chunk_in
from vicinal._kernels.search.ranking import OVERRUN, RUN, Entries, Neighborhoods
from vicinal._kernels.search.summation import STACK
from vicinal._kernels.search.tables import WIDEST_OF_GROUPS, Table
from vicinal._kernels.search.traverse import Goal
from vicinal._kernels.simd import item, store
from vicinal._kernels.simd.lowering import I64, Emitter, operation
from vicinal._kernels.steps import LINE, Step, call, carved, part
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

_CHUNK = 64
# In a tree of no more rows, any queries are best walked in groups.
TINY = 256
# Work, in columns of a leaf, after which Python is to see signals.
_BUDGET = 30_000_000


class Steps(NamedTuple):
    """The kernels of these names. Where groups cannot be walked, `traverse` stands in for `traverse_groups`."""

    arrange: Step
    prepare: Step
    traverse: Step
    traverse_groups: Step
    measure: Step
    presort: Step
    rank: Step
    tabulate: Step


class Searcher(NamedTuple):
    tree: Tree
    splits: Splits
    frame: Frame
    rows: StoredRows
    distance: Any
    cost: int  # of a distance
    budget: int  # the most that the distances of one call may cost


class Task(NamedTuple):
    first: int
    last: int
    # Unless empty, it goes on with pieces that threads take in turns: where the next one starts, and their size.
    turns: Array
    k: int
    room: int  # for a chunk's pairs; a piece is smaller


# The span of the queries that are left of the task or piece. The numbers of leaves visited and of pairs measured.
# Whether all queries were near; see `prepare`. And the span in the chunk of any queries whose pairs are left in the
# workspace, because they are too many to measure or their distances must be `Rescaled`.
Outcome = tuple[int, int, int, int, bool, int, int]


class Output(NamedTuple):
    """The table, unless it has no columns; or else the lists, by position from the first query of the call."""

    table: Table
    offsets: Array
    lists: Entries
    counts: Array  # by number, unless empty


class Lists(NamedTuple):
    """A chunk's, at each step."""

    counts: Array
    ends: Array
    offsets: Array
    marks: Array
    head: Entries
    pairs: Pairs
    listed: Entries
    ranked: Entries
    scratch: Array
    rest: Array  # of the workspace, for the walks


@inline
def _entries_in(workspace: Array, at: int, count: int) -> tuple[Entries, int]:
    distances, at = carved(workspace, at, (count + OVERRUN,), np.float64)
    rows, at = carved(workspace, at, (count + OVERRUN,), np.int64)
    return Entries(distances, rows), at


@inline
def lay_out(workspace: Array, points: Array, queries: Queries, room: int) -> tuple[Chunk, Lists, int]:
    """For the type of `points`, and so many pairs. The walks' part starts at the returned place, and takes the rest."""
    size = min(_CHUNK, (1 << 18) // queries.exact.shape[1] + 1)
    chunk, at = chunk_in(workspace, size, queries, points)
    counts, at = carved(workspace, at, (size,), np.int64)
    ends, at = carved(workspace, at, (size + 1,), np.int64)
    offsets, at = carved(workspace, at, (size + 1,), np.int64)
    marks, at = carved(workspace, at, (2 * RUN,), np.int32)
    scratch, at = carved(workspace, at, (STACK + queries.exact.shape[1],), np.float64)
    head, at = _entries_in(workspace, at, WIDEST_OF_GROUPS)
    owners, at = carved(workspace, at, (room,), np.int32)
    slots, at = carved(workspace, at, (room,), np.int32)
    listed, at = _entries_in(workspace, at, room)
    ranked, at = _entries_in(workspace, at, room)
    rest = carved(workspace, at, (len(workspace) - at - LINE,), np.uint8)[0]
    return chunk, Lists(counts, ends, offsets, marks, head, Pairs(owners, slots), listed, ranked, scratch, rest), at


@inline
def _suit_groups(tree: Tree, homes: Array, count: int, k: int) -> bool:
    """Whether some queries share enough of their candidates to be walked in groups."""
    if not len(tree.columns) or k >= LONGEST or count < LANES // 2:
        return False
    changes = 0
    for query in range(1, count):
        changes += item(homes, query) != item(homes, query - 1)
    return tree.size <= TINY or changes * (6 if 0 < k < 3 else 3 if k < 8 else 2.4) <= count


@inline
def _from(entries: Entries, start: int) -> Entries:
    count = len(entries.rows) - start
    return Entries(part(entries.distances, start, count), part(entries.rows, start, count))


@operation
def _add_atomically(counter: Any, amount: Any) -> Any:
    """To the first element. Return what it was."""

    def emit(e: Emitter, values: Any, more: Any) -> Any:
        return e.ir.atomic_rmw("add", e.address(values, I64(0), I64), more, "monotonic")

    return types.int64(counter, types.int64), emit


@inline
def _take_turn(steps: Steps, queries: Queries, turns: Array, lists: Lists) -> tuple[int, int]:
    first = min(_add_atomically(turns, item(turns, 1)), queries.size)
    count = min(item(turns, 1), queries.size - first)
    if count and len(queries.homes):
        piece = part(queries.numbers, first, count), part(queries.homes, first, count)
        call(steps.arrange, (*piece, lists.listed.rows, lists.pairs.slots, part(lists.pairs.queries, 0, count + 4)))
    return first, first + count


@kernel
def answer(steps: Steps, searcher: Searcher, queries: Queries, task: Task, out: Output, workspace: Array) -> Outcome:
    """Answer the queries of a task, until the budget is spent or lists need more room."""
    first, last, turns, k, room = task
    tree, frame, ids = searcher.tree, searcher.frame, searcher.rows.ids
    unit = tree.boxes.shape[1] + 8 + searcher.cost // 8  # where distances are slow, so may a leaf's keys be
    chunk, lists, _ = lay_out(workspace, tree.leaves, queries, room)
    counting, has_table = len(out.counts) > 0, out.table.rows.shape[1] > 0
    stretch, ceiling = frame.looseness * frame.stretch, frame.key(frame.ceiling)
    goal = Goal(k, chunk.outer, chunk.inner, lists.counts, stretch, chunk.slack, ceiling, _BUDGET // unit)
    done, at, size, used, visits, measured, work, are_near, is_grouped = first, 0, 0, 0, 0, 0, 0, True, False
    while work < _BUDGET and 4 * used <= 3 * len(out.lists.rows):
        if done == last and len(turns):
            done, last = _take_turn(steps, queries, turns, lists)
        if done == last:
            break
        if at == size:
            at, size = 0, min(len(chunk.homes), last - done)
            are_near &= call(steps.prepare, (frame, searcher.splits, ids, queries, done, size, counting, chunk))
            is_grouped = _suit_groups(tree, chunk.homes, size, k)
        free = room if has_table else min(room, len(out.lists.rows) - OVERRUN - used)
        pairs, points = Pairs(part(lists.pairs.queries, 0, free), part(lists.pairs.slots, 0, free)), chunk.points
        walk = steps.traverse_groups if is_grouped else steps.traverse
        stop, more = call(walk, (tree, part(points, 0, size), chunk.homes, at, goal, pairs, lists.ends, lists.rest))
        visits, work, count, total = visits + more, work + more * unit, stop - at, item(lists.ends, stop)
        if not count and is_grouped:
            is_grouped = False
            continue
        if not count:
            break
        arguments = searcher.distance, searcher.rows, chunk.exact, pairs, total, lists.listed, lists.scratch
        if total * searcher.cost > searcher.budget or call(steps.measure, arguments):
            return done, last, visits, measured, are_near, at, stop
        ends, entries = part(lists.ends, at, count + 1), lists.ranked if has_table else _from(out.lists, used)
        found = Neighborhoods(part(chunk.numbers, at, count), lists.offsets, entries.distances, entries.rows)
        if total > 2 * RUN * count:
            call(steps.presort, (ends, lists.listed, entries, carved(lists.rest, 0, (2 * total,), np.int32)[0]))
        call(steps.rank, (ends, lists.listed, part(chunk.radii, at, count), k, found, lists.marks))
        if has_table:
            work += call(steps.tabulate, (found, out.table, lists.head)) * (k + 16)
        else:
            for query in range(count + 1):
                store(out.offsets, done - first + query, used + item(lists.offsets, query))
            used += item(lists.offsets, count)
        for query in range(at, stop if counting else at):
            number = item(chunk.numbers, query)
            store(out.counts, number, item(out.counts, number) + item(lists.counts, query))
        done, at, measured, work = done + count, stop, measured + total, work + total * (searcher.cost // 8 + 4)
    return done, last, visits, measured, are_near, 0, 0
