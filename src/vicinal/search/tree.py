"""The search tree: sixteen boxes in a node and thirty-two rows in a leaf, each tested in one vector operation."""

import math

import numpy as np

from vicinal._data.sampling import sample_of
from vicinal._kernels.search.blocks import pack
from vicinal._kernels.search.build_tree import FAN, LEAF, LEAF_SHIFT, Splits, SplitScratch, bound_leaves, locate, split
from vicinal._kernels.search.counting_sort import sorted_by_key
from vicinal._kernels.search.measuring import BlockRows, StoredRows
from vicinal._kernels.search.norms import Norm
from vicinal._kernels.search.selection import SPARE
from vicinal._kernels.search.traverse import GROUP, Goal, Tree, WalkScratch, traverse
from vicinal._runtime.arrays import Array, aligned, spans
from vicinal._runtime.threads import checkpoint, run, run_in_pieces, thread_count
from vicinal.search.engine import Engine, SingleSearch, packed, pairs_for
from vicinal.search.lists import ranked
from vicinal.search.request import Request, Visitor
from vicinal.search.space import Space

# Pairs listed at a time: few enough to stay in the cache from the walk to the ranking.
_PAIRS = 1 << 16
# Runs of slots that one thread splits all the way down are between these sizes.
_SMALLEST_SUBTREE, _LARGEST_SUBTREE = 1 << 12, 1 << 19
# Nanoseconds of searching that repay sorting the queries and starting a thread.
_WORTH_A_THREAD = 500_000


def _power_of_two_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


def spatial_order(points: Array, n_jobs: int | None) -> tuple[Array, Splits]:
    size, leaves = len(points), -(-len(points) // LEAF)
    order = np.arange(size + LEAF + SPARE, dtype=np.int32)
    entries = max(_power_of_two_above(leaves), 2)
    splits = Splits(np.zeros(entries, np.int32), np.full(entries, np.inf, points.dtype))

    def halve(span: slice, length: int, shortest: int) -> None:
        room = span.stop - span.start + SPARE
        keys, rows = np.empty((2, room), points.dtype), np.empty((2, room), np.int32)
        scratch = SplitScratch(keys[0], keys[1], rows[0], rows[1], np.empty(points.shape[1] + 8, points.dtype))
        split(points, order, span.start, span.stop, length, shortest, splits, scratch)

    length = entries * LEAF
    threads = thread_count(n_jobs) if size > 2 * _SMALLEST_SUBTREE else 1
    subtree = min(max(size // (2 * threads), _SMALLEST_SUBTREE) if threads > 1 else length, _LARGEST_SUBTREE)
    while length > subtree:
        run(lambda span: halve(span, length, length // 2), spans(size, length), n_jobs if length > 1 << 15 else 1)  # noqa: B023
        length //= 2
    run(lambda span: halve(span, length, LEAF), spans(size, length), n_jobs)
    order[size:] = order[size - 1]
    return order[: leaves * LEAF], splits


def grow(norm: Norm, points: Array, order: Array, n_jobs: int | None) -> Tree:
    width, children = points.shape[1], [len(order) // LEAF]
    while children[-1] > FAN:
        children.append(-(-children[-1] // FAN))
    firsts = np.cumsum([0, *children[1:], 1])
    leaves, boxes = aligned((len(order) * width,), points.dtype), aligned((firsts[-1], width, 2, FAN), points.dtype)

    def clear(level: int) -> None:
        """Children missing from a level's last node must not widen its box."""
        boxes[firsts[level + 1] - 1] = [[np.inf], [-np.inf]]

    def fill(span: slice) -> None:
        pack(points, order, span.start, span.stop, LEAF_SHIFT, leaves)
        bound_leaves(leaves, span.start // LEAF, span.stop // LEAF, boxes)

    clear(0)
    run_in_pieces(fill, len(order), 2 * width, n_jobs, LEAF * FAN)
    for level in range(1, len(children)):
        clear(level)
        below, child = boxes[firsts[level - 1] : firsts[level]], np.arange(children[level])
        boxes[firsts[level] + child // FAN, :, 0, child % FAN] = below[:, :, 0].min(axis=2)
        boxes[firsts[level] + child // FAN, :, 1, child % FAN] = below[:, :, 1].max(axis=2)
    return Tree(norm, leaves, boxes, np.column_stack([firsts[:-1], children]), len(points))


class TreeEngine(Engine):
    def __init__(self, space: Space, rows: Array, n_jobs: int | None) -> None:
        points = space.all_points(rows := rows[:], n_jobs)
        order, self.splits = spatial_order(points, n_jobs)
        self.tree = grow(space.norm, points, order, n_jobs)
        del points
        if space.points_are_rows:
            stored: StoredRows = BlockRows(self.tree.leaves, rows.shape[1], LEAF_SHIFT, order, True)
        else:
            stored = StoredRows(packed(rows, order, 0, n_jobs), rows.shape[1], 0, order, True)
        super().__init__(space, stored, len(rows))

    def batches(self, request: Request, numbers: range) -> list[Request]:
        """Queries go in spatial order, so that each finds its nodes in the cache and its branches predicted."""
        count, width, k, n_jobs = len(numbers), self.space.width, request.k, request.n_jobs
        # How long a radius's lists are is unknown, but they are no longer than all rows.
        effort = min(self.size * width // 4, (150 + 25 * k) * width // 2) + 40 * k if k else self.size * width
        if count <= 64 or count * effort < _WORTH_A_THREAD:
            return [request.batch(np.arange(numbers.start, numbers.stop))]
        homes = np.empty(count, np.int32)

        def descend(piece: slice) -> None:
            rows = request.queries[numbers.start + piece.start : numbers.start + piece.stop]
            locate(self.space.points(rows, are_queries=True), self.splits, homes[piece])

        run_in_pieces(descend, count, self.rows.width + 16, n_jobs)
        coarseness = (len(self.splits.values) // count).bit_length()
        order = sorted_by_key(homes >> coarseness, (len(self.splits.values) >> coarseness) + 1)[0]
        parts = thread_count(n_jobs) * min(1 + count * effort // (4 * _WORTH_A_THREAD), 4)
        size = min(_PAIRS // (max(k, 8) + 2), (1 << 18) // self.rows.width, -(-count // parts))
        numbered, homes = np.add(order, numbers.start, dtype=np.int64), homes.take(order)
        return [request.batch(numbered[span], homes[span]) for span in spans(count, max(size, 32))]

    def search(self, batch: Request, visit: Visitor, visits: Array | None = None) -> None:
        rows, radii, homes, k = batch.rows(), batch.limits(), batch.hints, batch.k
        (points, slack), exact = self.space.queries(rows), self.exact_form(rows)
        goal = _goal(self.space, k, radii, rows, slack, batch.counts is not None)
        ends = np.empty(len(rows) + 1, np.int64)
        if homes is None:
            locate(points, self.splits, homes := np.empty(len(points), np.int32))
        first, room = 0, min(_PAIRS, 256 * len(points)) + 4 * k + 256
        while first < len(points):
            checkpoint()
            pairs = pairs_for(room)
            last = traverse(self.tree, points, homes, first, goal, pairs, ends, _scratch(self.tree, room, visits))
            if last == first or (last < len(points) and room < _PAIRS):
                room *= 4
            if last > first:
                listed, done = self.measured(exact, pairs, int(ends[last])), slice(first, last)
                visit(ranked(batch.numbers[done], ends[first : last + 1], listed, radii[done], k))
            first = last
        if batch.counts is not None:
            batch.counts[batch.numbers] += goal.counts

    def single_search(self, k: int) -> SingleSearch:
        return _SingleWalk(self, k)

    def leaves_per_query(self, rows: Array, k: int) -> float:
        visits = np.zeros(1, np.int64)
        self.search(Request(rows, slice(0, len(rows)), k, None, None, 1).batch(np.arange(len(rows))), id, visits)
        return int(visits[0]) / len(rows)

    def is_blurred(self) -> bool:
        """Whether many leaves are smaller than the rounding of their points, so that searches cannot part them."""
        leaves = int(self.tree.levels[0, 1])
        if leaves < FAN:
            return False
        boxes = sample_of(self.tree.boxes[: leaves // FAN], max(4, 4096 // self.space.width))
        low, high = boxes[:, :, 0], boxes[:, :, 1]
        blurs = 30 * (self.space.rounding * np.abs(low).max(axis=1).astype(np.float64) + self.space.floor)
        return bool(np.count_nonzero((high - low).max(axis=1) < blurs) > blurs.size / math.sqrt(leaves))


class _SingleWalk(SingleSearch):
    def __init__(self, engine: TreeEngine, k: int) -> None:
        room = 4 * k + 512
        super().__init__(engine, k, room)
        self._tree, self._splits, self._home = engine.tree, engine.splits, np.empty(1, np.int32)
        self._goal = _goal(engine.space, k, np.full(1, np.inf), self.point, self.slack, False)
        self.pairs, self._walk_scratch = pairs_for(room), _scratch(engine.tree, room, None)

    def screen(self) -> bool:
        locate(self.point, self._splits, self._home)
        return (
            traverse(self._tree, self.point, self._home, 0, self._goal, self.pairs, self.ends, self._walk_scratch) == 1
        )


def _scratch(tree: Tree, room: int, visits: Array | None) -> WalkScratch:
    def keys(count: int) -> Array:
        return np.empty(count, tree.leaves.dtype)

    return WalkScratch(
        keys(room),
        np.empty(room, np.int32),
        keys(room),
        keys(len(tree.levels) * FAN),
        np.empty(FAN * FAN + FAN, np.int32),
        keys((GROUP + FAN * FAN + 1) * LEAF),
        keys(GROUP),
        np.zeros(1, np.int64) if visits is None else visits,
    )


def _goal(space: Space, k: int, radii: Array, queries: Array, slack: Array, counts: bool) -> Goal:
    """The queries are read only for radii."""
    outer, inner = np.full(len(slack), space.largest_key, space.dtype), np.zeros(len(slack), space.dtype)
    if not k or radii.min() < np.inf:
        outer[:] = np.minimum(space.norm.key(space.reach(radii, queries, slack)), space.largest_key)
    if counts:
        inner[:] = space.norm.key(space.certainty(radii, queries, slack))
    stretch = space.metric.looseness * (1 + 4 * space.tolerance)
    return Goal(k, outer, inner, np.empty(len(slack), np.int64), stretch, slack, space.norm.key(space.ceiling))
