"""The search tree: sixteen boxes in a node and thirty-two rows in a leaf, each tested in one vector operation."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from vicinal._data.compact import as_floats
from vicinal._data.sampling import sample_of
from vicinal._kernels.search.answering import TINY, Outcome, Searcher, lay_out
from vicinal._kernels.search.build_tree import FAN, LEAF, LEAF_SHIFT, Tree, copy_rows
from vicinal._kernels.search.duplicates import Duplicates
from vicinal._kernels.search.groups import LANES
from vicinal._kernels.search.measuring import BlockRows, StoredRows
from vicinal._kernels.search.queries import STRETCHES, Queries, Sorted, arrange, distribute, find_homes
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._kernels.search.tables import WIDEST_OF_GROUPS, Table
from vicinal._runtime.arrays import Array, aligned, even_spans, frozen, round_up
from vicinal._runtime.threads import checkpoint, run, run_in_pieces, run_together, thread_count
from vicinal.metrics import Metric
from vicinal.search.engine import MEASURING_BUDGET, Engine
from vicinal.search.growth import grown
from vicinal.search.lists import entries_for, ranked
from vicinal.search.request import Request, Visitor
from vicinal.search.searcher import (
    NO_BOUNDS,
    NO_HOMES,
    NO_LISTS,
    NO_NUMBERS,
    NO_TABLE,
    Types,
    program_for,
    workspace_size,
)
from vicinal.search.space import Space

# Pairs that a chunk of queries has room for at first, and entries that a visitor is handed at a time.
_PAIRS, _ENTRIES = 1 << 14, 1 << 17
# The same two in a call that is answered at once.
_FEW_PAIRS = 1 << 12
# Nanoseconds of searching that repay sorting the queries, and handing a batch to a thread.
_WORTH_SORTING, _WORTH_A_BATCH = 150_000, 100_000
_FEW_QUERIES, _LARGEST_BATCH = 64, 1 << 16
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))

# `answer`, with its first two arguments in place.
_Call = Callable[..., Outcome]


@functools.lru_cache(16)
def _all_columns(width: int) -> tuple[Array, Array]:
    """`Tree.columns` and `tails` that leave none out."""
    return np.arange(width, dtype=np.int64), np.full(width, np.inf)


class TreeEngine(Engine):
    def __init__(self, space: Space, rows: Array, n_jobs: int | None) -> None:
        rows, (size, width) = frozen(rows[:]), rows.shape
        self.tree, order, self.splits = grown(space.norm, space.all_points(rows, n_jobs), n_jobs)
        if space.points_are_rows:
            stored: StoredRows = BlockRows(self.tree.leaves, width, LEAF_SHIFT, order, True)
        else:
            values, cost = aligned((len(order) * width,), rows.dtype), 4 * width + 8
            run_in_pieces(lambda at: copy_rows(rows, order, at.start, at.stop, values), len(order), cost, n_jobs)
            stored = StoredRows(values, width, 0, order, True)
        super().__init__(space, stored, size)
        # Then the kernel takes queries as they come, and makes their points.
        self._is_plain, self._frame = type(space.metric) is Metric, space.frame
        self._calls: dict[tuple[Types, bool], _Call] = {}
        self._small_calls: dict[np.dtype[Any], tuple[_Call, int]] = {}

    def batches(self, request: Request, numbers: range) -> list[Request]:
        if self._are_few(len(numbers), request.k):
            return [request.batch(np.arange(numbers.start, numbers.stop))]
        order = self._sorted(request, numbers)
        return [request.batch(order.numbers[span], order.homes[span]) for span in self._spans(request, len(numbers))]

    def search(self, batch: Request, visit: Visitor) -> None:
        rows, numbers, homes = batch.queries, batch.numbers, NO_HOMES if batch.hints is None else batch.hints
        if len(homes):
            arrange(numbers, homes, np.empty_like(numbers), np.empty_like(homes), np.empty(len(homes) + 4, np.int32))
        rows, start = (rows, -1) if self._reads(rows) else (as_floats(rows.take(numbers, 0)), 0)
        self._answer(batch, self._queries(batch, rows, numbers, homes, start), visit)

    def fill_table(self, request: Request, numbers: range, table: Table) -> bool:
        if self._are_few(len(numbers), request.k) or not self._reads(request.queries) or request.radius() is None:
            return False
        self._take_turns(request, self._queries(request, request.queries, *self._sorted(request, numbers), -1), table)
        return True

    def search_own(self, request: Request, visit: Visitor) -> bool:
        """Its rows are sorted already, and the kernel reads them where they lie."""
        values, width, shift, ids, _ = self.rows
        rows, radius = values.reshape(-1, width), request.radius()

        def answer(span: slice) -> None:
            numbers, slots = ids[span].astype(np.int64), np.arange(span.start, span.stop, dtype=np.int32)
            if self._is_plain:
                queries = self._queries(request, rows, numbers, NO_HOMES, span.start, shift)
            else:
                queries = self._queries(request, self.rows_at(slots), numbers, slots >> LEAF_SHIFT)
            self._answer(request, queries, visit)

        if self._is_plain and type(visit) is Table and radius is not None:
            queries = Queries(rows, rows, 0, shift, self.size, NO_NUMBERS, NO_HOMES, NO_BOUNDS, radius)
            self._take_turns(request, queries, visit)
        elif self.space.metric.is_symmetric:
            run(answer, self._spans(request, self.size), request.n_jobs)
        return self.space.metric.is_symmetric

    def at_once(self, Q: Any, k: int, radius: float, counts: bool, duplicates: Duplicates | None) -> Any:
        """The same kernel call as a batch's. It finds the queries that are not finite, which are not near."""
        if type(Q) is not np.ndarray or Q.ndim != 2 or not (small := self._small_calls.get(Q.dtype) or self._small(Q)):
            return None
        (count, width), (call, size) = Q.shape, small
        if not count or width != self.rows.width or not Q.flags.c_contiguous or k > self.size or 4 * k > _FEW_PAIRS:
            return None
        if not self._are_few(count, k) or (duplicates and not 0 < k <= WIDEST_OF_GROUPS):
            return None
        totals = np.zeros(count, np.int64) if counts else NO_NUMBERS
        if k:
            distances, rows = np.empty((count, k)), np.empty((count, k), np.int64)
            table = distances, rows, False, *(duplicates[:2] if duplicates else NO_TABLE[3:5]), False
            out: Any = table, NO_NUMBERS, NO_LISTS, totals
        else:
            distances, rows = np.empty(_FEW_PAIRS), np.empty(_FEW_PAIRS, np.int64)
            offsets = np.empty(count + 1, np.int64)
            out = NO_TABLE, offsets, (distances, rows), totals
        queries = Q, Q, 0, -1, count, NO_NUMBERS, NO_HOMES, NO_BOUNDS, radius
        task = 0, count, NO_NUMBERS, k, _FEW_PAIRS
        done, _, _, _, are_near, _, _ = call(queries, task, out, np.empty(size, np.uint8))
        if done < count or not are_near:
            return None
        if k:
            return distances, rows
        if counts:
            return totals + offsets[1:] - offsets[:-1]
        size = offsets.item(count)
        return distances[:size].copy(), rows[:size].copy(), offsets

    def leaves_per_query(self, rows: Array, k: int) -> float:
        request = Request(rows := as_floats(rows[:]), slice(0, len(rows)), k, None, None, 1)
        return self._answer(request, self._queries(request, rows, np.arange(len(rows)), NO_HOMES), id) / len(rows)

    def is_blurred(self) -> bool:
        """Whether many leaves are smaller than the rounding of their points, so that searches cannot part them."""
        if (leaves := -(-self.size // LEAF)) < FAN:
            return False
        boxes = sample_of(self.tree.boxes[: leaves // FAN], max(4, 1024 // self.space.width))
        low, high = boxes[:, :, 0], boxes[:, :, 1]
        blurs = 30 * (self.space.rounding * np.abs(low).max(axis=1).astype(np.float64) + self.space.floor)
        return bool(np.count_nonzero((high - low).max(axis=1) < blurs) > blurs.size / math.sqrt(leaves))

    def _sorted(self, request: Request, numbers: range) -> Sorted:
        """Queries in spatial order, so that each finds its nodes in the cache and its neighbours beside it."""
        count, n_jobs = len(numbers), request.n_jobs
        work = count * (self.rows.width + 16)
        pieces = even_spans(count, max(min(thread_count(n_jobs), 1 + (work >> 17)), work >> 22))
        homes, tallies = np.empty(count, np.int32), np.zeros((len(pieces), STRETCHES), np.int32)
        out = Sorted(np.empty(count, np.int64), np.empty(count, np.int32))

        def descend(piece: int) -> None:
            span = pieces[piece]
            rows = request.queries[numbers.start + span.start : numbers.start + span.stop]
            rows = frozen(np.ascontiguousarray(self.space.metric.transform_queries(rows)))
            points = np.empty((min(128, len(rows)) + 4, self.space.width), self.space.dtype)
            find_homes(self._frame, self.splits, rows, homes[span], tallies[piece], points)

        def deal(piece: int) -> None:
            span, cursors = pieces[piece], np.empty(2 * STRETCHES, np.int32)
            distribute(self.splits, homes[span], numbers.start + span.start, tallies, piece, cursors, out)

        run(descend, range(len(pieces)), n_jobs)
        run(deal, range(len(pieces)), n_jobs)
        return out

    def _effort(self, k: int) -> int:
        """Nanoseconds for a query, roughly. How long a radius's lists are is unknown, but no longer than all rows."""
        width = self.space.width
        return min(self.size * width // 4, (100 + 15 * k) * width // 2) + 20 * k if k else self.size * width

    def _are_few(self, count: int, k: int) -> bool:
        return count <= _FEW_QUERIES or count * self._effort(k) < _WORTH_SORTING

    def _reads(self, rows: Any) -> bool:
        """Whether the kernel can take queries from where they lie."""
        return self._is_plain and type(rows) is np.ndarray and rows.dtype in _FLOATS and rows.flags.c_contiguous

    def _threads(self, request: Request, count: int) -> int:
        worth = count * self._effort(request.k) // _WORTH_A_BATCH
        return min(worth, thread_count(request.n_jobs)) if worth > 1 else 1

    def _take_turns(self, request: Request, queries: Queries, table: Table) -> None:
        """Each thread makes one long call, in which it takes small pieces as long as there are any."""
        threads = self._threads(request, queries.size)
        piece = min(round_up(queries.size // (32 * threads) + 1 if threads > 1 else queries.size, 2 * LEAF), _PAIRS)
        turns = np.array([0, piece], np.int64)
        run_together(lambda: self._answer(request, queries, table, turns), -(-queries.size // piece), threads)

    def _spans(self, request: Request, count: int) -> list[slice]:
        """Batches that shrink toward the end, so that there are few and yet the threads finish together."""
        threads, ends = self._threads(request, count), [0]
        least = max(_WORTH_A_BATCH // self._effort(request.k), count // (8 * threads), 2 * LANES)
        most = min(_LARGEST_BATCH, (1 << 19) // self.rows.width + 1)
        while (left := count - ends[-1]) > 0:
            size = left if threads == 1 else max(2 * left // (3 * threads), least)
            ends.append(min(ends[-1] + round_up(min(size, most), LEAF), count))
        return list(map(slice, ends, ends[1:]))

    def _queries(
        self, request: Request, rows: Array, numbers: Array, homes: Array, start: int = 0, own_shift: int = -1
    ) -> Queries:
        """Unless the metric is plain, `rows` are just those of the batch."""
        radius, exact, bounds = request.radius(), rows, NO_BOUNDS
        if radius is None or not self._is_plain:
            bounds = np.empty((1 if self._is_plain else 3, len(numbers)))
            bounds[0] = radius if radius is not None else request.radii[numbers]  # type: ignore[index]
        if not self._is_plain:
            exact, bounds[1] = self.space.metric.exact_form(rows), self.space.metric.lengths(bounds[0], rows)
            rows, bounds[2] = self.space.queries(rows)
        return Queries(rows, exact, start, own_shift, len(numbers), numbers, homes, bounds, radius or 0.0)

    def _answer(self, request: Request, queries: Queries, visit: Visitor, turns: Array = NO_NUMBERS) -> int:
        """Answer all queries, or the pieces that fall to this thread. Return how many leaves were visited."""
        k, count, numbers, counts, (rows, exact) = request.k, queries.size, queries.numbers, request.counts, queries[:2]
        are_sorted = len(queries.homes) > 0 or queries.own_shift >= 0
        has_groups = are_sorted and count > _FEW_QUERIES and self.space.dtype is np.float32
        types, has_table = (rows.dtype, exact.dtype), type(visit) is Table
        first, last, room, visits = 0, 0 if len(turns) else count, min(_PAIRS, 512 * count) + 4 * k + 512, 0
        while first < last or (len(turns) and turns.item(0) < count):
            checkpoint()
            size = workspace_size(self.tree.leaves.dtype, rows.shape[1], exact.shape[1], room, has_groups)
            workspace, offsets, lists = np.empty(size, np.uint8), NO_NUMBERS, NO_LISTS
            if not has_table:
                offsets = np.empty(count - first + 1, np.int64)
                lists = entries_for(max(room, min(_ENTRIES, (count - first) * (2 * k or 256))))
            out = visit if has_table else NO_TABLE, offsets, lists, NO_NUMBERS if counts is None else counts
            task = first, last, turns, k, room
            done, last, walked, _, _, left, right = self._call(types, has_groups)(queries, task, out, workspace)
            if done > first and not has_table:
                for each in lists:  # a visitor may keep them
                    each.resize(offsets.item(done - first), refcheck=False)
                visit(Neighborhoods(numbers[first:done], offsets[: done - first + 1], *lists))
            if right > left:
                self._finish(queries, k, room, workspace, slice(left, right), counts, visit)
            elif done == first:  # a group has taken too long, or a list is too long
                has_groups, room = False, room if has_groups else 4 * room
            first, visits = done + right - left, visits + walked
        return visits

    def _finish(
        self, queries: Queries, k: int, room: int, workspace: Array, span: slice, counts: Array | None, visit: Visitor
    ) -> None:
        """Measure and rank the pairs that the kernel has left."""
        chunk, lists, _ = lay_out(workspace, self.tree.leaves, queries, room)
        listed = self.measured(frozen(chunk.exact), lists.pairs, lists.ends.item(span.stop))
        numbers = chunk.numbers[span].copy()
        visit(ranked(numbers, lists.ends[span.start : span.stop + 1], listed, chunk.radii[span], k))
        if counts is not None:
            counts[numbers] += lists.counts[span]

    def _call(self, types: Types, has_groups: bool) -> _Call:
        if call := self._calls.get((types, has_groups)):
            return call
        tree, metric = self._tree_for_groups() if has_groups else self.tree, self.space.metric
        searcher = Searcher(tree, self.splits, self._frame, self.rows, metric.exact, metric.cost, MEASURING_BUDGET)
        answer, steps = program_for(searcher, self.measure, types)
        return self._calls.setdefault((types, has_groups), functools.partial(answer, steps, searcher))

    def _small(self, Q: Array) -> tuple[_Call, int] | None:
        """The call for queries of this type and its workspace's size, unless they need checks besides the kernel's."""
        if not self._is_plain or self.space.metric.factors is not None or Q.dtype not in _FLOATS:
            return None
        width, has_groups = self.rows.width, self.size <= TINY and self.space.dtype is np.float32
        size = workspace_size(self.tree.leaves.dtype, width, width, _FEW_PAIRS, has_groups)
        return self._small_calls.setdefault(Q.dtype, (self._call((Q.dtype, Q.dtype), has_groups), size))

    def _tree_for_groups(self) -> Tree:
        if self.size <= TINY or self.space.width <= 3:
            return Tree(*self.tree[:-2], *_all_columns(self.space.width))
        root, norm = self.tree.boxes[-1].astype(np.float64), self.space.norm
        extents = root[:, 1].max(axis=1) - root[:, 0].min(axis=1)
        columns = np.argsort(-extents, kind="stable")
        terms = norm.key(extents[columns]) if norm.p else np.ones(len(columns))
        return self.tree._replace(columns=columns, tails=terms[::-1].cumsum()[::-1].copy())
