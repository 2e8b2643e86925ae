"""Putting together the one kernel call that searches a tree: its steps, compiled for the types at hand."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.search.answering import Outcome, Output, Searcher, Steps, Task, answer, lay_out
from vicinal._kernels.search.groups import group_in, traverse_groups
from vicinal._kernels.search.queries import Queries, arrange, prepare
from vicinal._kernels.search.ranking import Entries, Neighborhoods, presort, rank
from vicinal._kernels.search.tables import Table, tabulate
from vicinal._kernels.search.traverse import Goal, traverse, walk_scratch_in
from vicinal._kernels.steps import LINE, NO_WORKSPACE, Step, without_methods
from vicinal._runtime.arrays import frozen
from vicinal._runtime.numba_internals import compiled_for

NO_NUMBERS, NO_HOMES, NO_BOUNDS = np.empty(0, np.int64), np.empty(0, np.int32), np.empty((0, 0))
NO_TABLE, NO_LISTS = Table(np.empty((0, 0)), np.empty((0, 0), np.int64)), Entries(np.empty(0), NO_NUMBERS)

# Those of the queries' rows, and of their exact form.
Types = tuple[np.dtype[Any], np.dtype[Any]]


class Program(NamedTuple):
    """`answer` and its steps. The call checks no types, which would take longer than a small search."""

    answer: Callable[..., Outcome]
    steps: Steps


_PROGRAMS: dict[tuple[Any, ...], Program] = {}


def program_for(searcher: Searcher, measure: Any, types: Types) -> Program:
    tree, rows, distance = searcher.tree, searcher.rows, searcher.distance
    classes = type(tree.norm), type(rows), type(distance), type(distance.norm)
    key = classes, tree.leaves.dtype, rows.values.dtype, measure, types, len(tree.columns) > 0
    return _PROGRAMS.get(key) or _PROGRAMS.setdefault(key, _compiled(searcher, measure, _no_queries(types, 1, 1)))


def _compiled(searcher: Searcher, measure: Any, queries: Queries) -> Program:
    tree, (chunk, lists, _) = searcher.tree, lay_out(NO_WORKSPACE, searcher.tree.leaves, queries, 0)
    goal = Goal(0, chunk.outer, chunk.inner, lists.counts, 0.0, chunk.slack, 0.0, 0)
    walk = tree, chunk.points, chunk.homes, 0, goal, lists.pairs, lists.ends, lists.rest
    found = Neighborhoods(chunk.numbers, lists.offsets, *lists.ranked)
    steps = Steps(
        Step(arrange, NO_NUMBERS, NO_HOMES, NO_NUMBERS, NO_HOMES, NO_HOMES),
        Step(prepare, searcher.frame, searcher.splits, searcher.rows.ids, queries, 0, 0, False, chunk),
        Step(traverse, *walk),
        Step(traverse_groups if len(tree.columns) else traverse, *walk),
        Step(measure, searcher.distance, searcher.rows, chunk.exact, lists.pairs, 0, lists.listed, lists.scratch),
        Step(presort, lists.ends, lists.listed, lists.ranked, lists.marks),
        Step(rank, lists.ends, lists.listed, chunk.radii, 0, found, lists.marks),
        Step(tabulate, found, NO_TABLE, lists.head),
    )
    out = Output(NO_TABLE, NO_NUMBERS, NO_LISTS, NO_NUMBERS)
    arguments = steps, without_methods(searcher), queries, Task(0, 0, NO_NUMBERS, 0, 0), out, NO_WORKSPACE
    return Program(compiled_for(answer, *arguments).entry, steps)


def _no_queries(types: Types, width: int, exact_width: int) -> Queries:
    rows, exact = frozen(np.empty((0, width), types[0])), frozen(np.empty((0, exact_width), types[1]))
    return Queries(rows, exact, 0, -1, 0, NO_NUMBERS, NO_HOMES, NO_BOUNDS, 0.0)


@functools.lru_cache(256)
def workspace_size(dtype: np.dtype[Any], width: int, exact_width: int, room: int, has_groups: bool) -> int:
    """For points of this type and width, and so many pairs."""
    points = np.empty(0, dtype)
    start = lay_out(NO_WORKSPACE, points, _no_queries((dtype, dtype), width, exact_width), room)[2]
    walks = walk_scratch_in(NO_WORKSPACE, points, room)[1], has_groups * group_in(NO_WORKSPACE, width)[1]
    return start + max(walks) + 2 * LINE
