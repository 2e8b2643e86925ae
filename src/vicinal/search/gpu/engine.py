"""The engine for a card: which queries go to it, and the exact last steps for the pairs that it lists."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from vicinal._data.compact import as_floats, for_kernels
from vicinal._data.sampling import sample_of
from vicinal._kernels.search.measuring import Pairs, StoredRows
from vicinal._runtime.arrays import Array, frozen, spans
from vicinal._runtime.locks import ProcessLock
from vicinal._runtime.threads import run, run_in_pieces, thread_count
from vicinal.metrics import Metric
from vicinal.metrics.products import Products
from vicinal.search.engine import Engine
from vicinal.search.gpu.card import Capacity, Card
from vicinal.search.gpu.devices import CPU, device_for, why_absent
from vicinal.search.gpu.listing import most_queries
from vicinal.search.gpu.tiling import WIDEST, margins_for
from vicinal.search.lists import ranked
from vicinal.search.request import Options, Request, Visitor
from vicinal.search.space import Space

if TYPE_CHECKING:
    from vicinal.search.shard import Shard

# Up to this width the CPU's tree answers a query sooner than it could go to the card and back.
_NARROW = 9
# Batches under way: one that is made ready, one on the card, and one that is measured.
_IN_FLIGHT = 3
# Coordinates in a batch; and in one that must repay the upload of some rows.
_BATCH, _LARGE_BATCH = 1 << 24, 1 << 27
# Pairs that one thread measures and ranks at a time.
_PIECE = 1 << 13
# A query that would reach more than this share of the rows goes to the CPU.
_MOST_REACHED = 1 / 4
# Nanoseconds for any search of a shard.
_LATENCY = 2e6


def suits_a_card(options: Options, width: int) -> bool:
    if options.device == CPU or width >= WIDEST or (width <= _NARROW and options.algorithm != "brute"):
        return False
    return device_for(options.device, options.traits) != CPU


class GpuEngine(Engine):
    """When the CPU first gets a query, `for_cpu` makes a shard for it that borrows the rows."""

    def __init__(
        self,
        metric: Metric,
        rows: Array,
        options: Options,
        n_jobs: int | None,
        borrows: bool,
        for_cpu: Callable[..., "Shard"],
    ) -> None:
        (size, width), sample = rows.shape, as_floats(sample_of(rows, 255))
        kept = rows if borrows else np.empty_like(rows)
        if not borrows:
            run_in_pieces(lambda at: np.copyto(kept[at], rows[at]), size, width, n_jobs)
        # Codes need centred points, and an infinite peak keeps the rows from serving as their own.
        space = Space(metric, sample, math.inf, np.float32)
        stored = StoredRows(for_kernels(kept).ravel(), width, 0, np.arange(size, dtype=np.int32), False)
        super().__init__(space, stored, size)
        self._device, self._card = options.device, Card(options.device, space, kept, min(options.expected_k, size))
        self._sample = Products(space.points(sample_of(sample, 64)), space.norm)
        self._make_cpu, self._cpu_lock = functools.partial(for_cpu, kept), ProcessLock()
        self._cpu: Shard | None = None

    def batches(self, request: Request, numbers: range) -> list[Request]:
        """One, since few of the card's own batches should be under way, and all threads should help with each."""
        return [request.batch(np.arange(numbers.start, numbers.stop))]

    def single_search(self, k: int) -> None:
        """The CPU's shard has its own."""

    def search(self, batch: Request, visit: Visitor) -> None:
        batch, left = batch._replace(n_jobs=(threads := thread_count(batch.n_jobs))), list[Array]()
        if (capacity := self._capacity(batch)) is None:
            left.append(batch.numbers)
        else:
            parts = [batch.part(span) for span in spans(len(batch.numbers), self._batch_size(batch.k, capacity))]
            run(lambda part: self._on_card(part, capacity.bound, visit, left), parts, min(threads, _IN_FLIGHT))
        numbers = np.concatenate(left)
        for span in spans(len(numbers), _BATCH // self.space.width):  # the CPU's shard takes a copy of its queries
            self._on_cpu(batch.batch(numbers[span]), visit)

    def _capacity(self, batch: Request) -> Capacity | None:
        """None if the whole batch is for the CPU."""
        if batch.k > _MOST_REACHED * self.size or not most_queries(batch.k, 1) or not self._pays(batch, 1, 0):
            return None
        if (reason := why_absent(self._device)) is not None:
            warnings.warn(f"This search runs on the CPU, since device={self._device!r} {reason}", stacklevel=2)
            return None
        capacity = self._card.capacity(batch.k, batch.n_jobs)
        if capacity is None or not (size := self._batch_size(batch.k, capacity)):
            return None
        return capacity if self._pays(batch.part(slice(size)), capacity.n_shards, capacity.n_passing) else None

    def _batch_size(self, k: int, capacity: Capacity) -> int:
        width = self.space.width
        size = _LARGE_BATCH // width if capacity.n_passing else min(_BATCH // width, capacity.batch_size)
        return min(size, most_queries(k, capacity.n_shards))

    def _pays(self, batch: Request, n_shards: int, n_passing: int) -> bool:
        """Rough costs in nanoseconds. On the CPU, even a lone query waits for all codes to come from memory."""
        count, width = len(batch.numbers), self.space.width
        on_cpu = self.size * width * (0.06 + 0.01 * count / thread_count(batch.n_jobs))
        return on_cpu > n_shards * (_LATENCY + count * (100 + width)) + n_passing * width

    def _on_card(self, batch: Request, bound: float, visit: Visitor, left: list[Array]) -> None:
        """Answer a batch, and add to `left` the numbers of the queries that are for the CPU after all."""
        points, margins = self._prepared(batch, bound)
        pending = np.flatnonzero(margins < self.space.ceiling)
        left.append(np.delete(batch.numbers, pending))
        size = len(pending)
        while len(asked := pending[:size]):
            chosen = slice(None) if len(asked) == len(points) else asked
            if (listing := self._card.listed(points[chosen], batch.k, margins[chosen], batch.n_jobs)) is None:
                left.append(batch.numbers[pending])
                return
            whole, ends, rows = listing.lists()
            left.append(batch.numbers[np.delete(asked[: listing.stop], whole)])
            self._finish(batch.part(asked[whole]), ends, rows, margins[asked[whole]], visit, left)
            # The queries that went over the budget follow in batches that are likely to keep within it.
            pending, size = pending[listing.stop :], listing.stop if listing.stop < size else size + size // 8 + 1

    def _prepared(self, batch: Request, bound: float) -> tuple[Array, Array]:
        """The points and margins for `Screen.pairs`. A query that is not for the card gets an infinite margin."""
        space, count = self.space, len(batch.numbers)
        points, margins = np.empty((count, space.width), np.float32), np.empty(count)

        def prepare(span: slice) -> None:
            rows = (part := batch.part(span)).rows()
            points[span], slack = space.queries(rows)
            margins[span] = margins_for(slack) if batch.k else space.reach(part.limits(), rows, slack)
            is_doubtful = np.abs(points[span]).max(axis=1) > bound if batch.k else slice(None)
            if len(at := np.arange(span.start, span.stop)[is_doubtful]):
                margins[at[self._reached(points[at], margins[at], batch.k, bound) > _MOST_REACHED]] = np.inf

        run_in_pieces(prepare, count, 4 * space.width, batch.n_jobs)
        return points, margins

    def _reached(self, points: Array, margins: Array, k: int, bound: float) -> Array:
        """For each query, the share of a sample that its code would not rule out."""

        def lengths(some: Array) -> Array:
            return np.sqrt(self._sample.keys(frozen(some)))

        clamped = points.clip(-bound, bound)
        reach = margins + np.linalg.norm(points - clamped, axis=1)
        if k:
            reach += np.sort(lengths(points), axis=1)[:, (k - 1) * self._sample.count // self.size]
        return (lengths(clamped) <= reach[:, None]).mean(axis=1)

    def _finish(
        self, batch: Request, ends: Array, rows: Array, margins: Array, visit: Visitor, left: list[Array]
    ) -> None:
        """Measure and rank the lists, rows[ends[i] : ends[i + 1]], on all threads."""

        def finish(span: slice) -> None:
            part, its_ends = batch.part(span), ends[span.start : span.stop + 1] - ends[span.start]
            queries, limits = part.rows(), part.limits()
            owners = np.arange(len(limits), dtype=np.int32).repeat(np.diff(its_ends))
            pairs = Pairs(owners, rows[ends[span.start] : ends[span.stop]])
            listed = self.measured(self.exact_form(queries), pairs, len(owners))
            found = ranked(part.numbers, its_ends, listed, limits, batch.k)
            # Beyond the space's ceiling, lengths may have been cut short, and distances may tie by overflow.
            if batch.k and np.isinf(self.space.reach(limits, queries, margins[span])).any():
                left.append(part.numbers)
            else:
                visit(found)

        count = len(batch.numbers)
        run(finish, spans(count, _PIECE * count // (len(rows) + count + 1) + 1), batch.n_jobs)

    def _on_cpu(self, batch: Request, visit: Visitor) -> None:
        with self._cpu_lock():
            self._cpu = self._cpu or self._make_cpu(n_jobs=batch.n_jobs)
        numbers, block = batch.numbers, batch.block(batch.numbers)
        block = block._replace(queries=frozen(block.queries), counts=None if batch.counts is None else 0 * numbers)
        self._cpu.search(block, lambda found: visit(found._replace(queries=numbers[found.queries])))
        if batch.counts is not None:
            batch.counts[numbers] += block.counts
