"""A shard is one set of rows that can be searched, and never changes."""

import abc
import functools
from typing import Any

import numpy as np

from vicinal._data import checked_rows
from vicinal._data.compact import as_floats, for_kernels, from_kernels, is_compact, widened
from vicinal._data.duplicates import find_duplicates
from vicinal._kernels.search.changes import append_near
from vicinal._kernels.search.distances import Distance, scratch_for
from vicinal._kernels.search.duplicates import Duplicates
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._kernels.search.tables import Table
from vicinal._runtime.arrays import Array, frozen, spans
from vicinal._runtime.threads import run, run_in_pieces
from vicinal.metrics import Metric
from vicinal.search import planner
from vicinal.search.engine import Engine
from vicinal.search.gpu.devices import CPU
from vicinal.search.gpu.engine import GpuEngine, suits_a_card
from vicinal.search.lists import bounded, entries_for, filtered, merged, ranked, visit_members, with_members
from vicinal.search.request import Options, Request, Visitor
from vicinal.search.space import Ball

# Slots are 32-bit integers, and blocks are padded.
MOST_ROWS = 2_000_000_000
# Queries that are put in order together; this bounds the workspace.
_ROUND = 1 << 19
# The rows of a group are written in one call, which is not to keep Ctrl-C waiting.
_LARGEST_GROUP = 1 << 15
# Fewer rows are counted sooner than a ball around them is found.
_WORTH_A_BALL = 64
_NO_RADII, _NO_PLACES = np.empty(0), np.empty(0, np.int64)


class Shard(abc.ABC):
    """Its lists hold the places of rows, or of groups of them if it has `duplicates`."""

    metric: Metric
    algorithm: str
    n_rows: int
    duplicates: Duplicates | None = None
    visits_in_order = False  # from one thread, with consecutive queries

    @abc.abstractmethod
    def own_rows(self) -> Any:
        """The rows, in the type in which they are kept. Once `widened`, they can be the queries of a request."""

    @abc.abstractmethod
    def search(self, request: Request, visit: Visitor) -> None:
        """Visit each query's list once, perhaps from several threads. When counting, a list may come in parts."""

    def at_once(self, Q: Any, k: int, radius: float, counts: bool = False) -> Any:
        """For a few queries that have not been checked: what `Index.query`, `query_radius` or `count_radius` returns.

        None leaves them to `search`, as it does all that is unusual or wrong.
        """
        return None

    def checked(self, Q: Any, n_jobs: int | None) -> Any:
        """Q as the queries of a request. Those that are out of core have their values checked as they are searched."""
        rows: Any = checked_rows(Q, "Q", may_be_empty=True)
        if rows.shape[1] != self.metric.width:
            raise ValueError(f"Q has {rows.shape[1]} columns, but the index has {self.metric.width}")
        if type(rows) is not np.ndarray:
            return rows
        check_rows(self.metric, rows, "Q", n_jobs)
        return frozen(rows)

    def joined(self, request: Request, so_far: Neighborhoods | None) -> Neighborhoods:
        """The lists of all of a request's queries, from these rows and those that other shards have listed."""
        parts = [] if so_far is None else [so_far]
        # One query has a quicker way, which takes no radius.
        self.search(request if so_far is None or request.size == 1 else bounded(request, so_far), parts.append)
        return parts[0] if len(parts) == 1 else merged(parts, request.size, request.k)

    def for_votes(self) -> "Shard":
        """The same rows, listed in groups wherever that is quicker."""
        return self


class Indexed(Shard):
    """An engine over the unique rows. `metric` must have been made for these rows."""

    def __init__(
        self, metric: Metric, rows: Array, options: Options, n_jobs: int | None, borrows: bool = False, first: int = 0
    ) -> None:
        """See `planner.build` for `borrows`. Errors number the rows from `first`."""
        peak = check_rows(metric, rows, "X", n_jobs, first)
        self.metric, self.n_rows, self._options = metric, len(rows), options
        self._compact_type = rows.dtype if is_compact(rows) else None
        self.duplicates, self._rows, unique = find_duplicates(rows, metric.canonical), None, rows
        if self.duplicates is not None:
            unique = rows.take(self.duplicates.members[self.duplicates.offsets[:-1]], axis=0)
            if metric.measures_unit_rows and not np.array_equal(rows, unique[self.duplicates.group_of]):
                self._rows = frozen(rows if borrows else rows.copy())
        if suits_a_card(options, metric.width):
            for_cpu = functools.partial(Indexed, metric, options=options._replace(device=CPU), borrows=True)
            self.algorithm = "brute"
            self.engine: Engine = GpuEngine(metric, unique, options, n_jobs, borrows, for_cpu)
            return
        k = min(options.expected_k, len(unique))
        self.algorithm, self.engine = planner.build(
            options.algorithm, metric, widened(unique), peak, k, n_jobs, borrows
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Indexed, (self.metric, self.own_rows()[:], self._options, None)  # a layout suits one processor

    def own_rows(self) -> Any:
        return _OwnRows(self.engine, self.duplicates, self._compact_type) if self._rows is None else self._rows

    def at_once(self, Q: Any, k: int, radius: float, counts: bool = False) -> Any:
        return self.engine.at_once(Q, k, radius, counts, self.duplicates)

    def search(self, request: Request, visit: Visitor) -> None:
        engine, (start, stop) = self.engine, (request.span.start, request.span.stop)
        if request.k > engine.size:
            request = request._replace(k=engine.size)
        if request.k and request.radii is None and len(request.queries) == 1 and engine.search_single(request, visit):
            return
        if request.are_own and self._search_own(request, visit):
            return
        answer = functools.partial(engine.search if request.counts is None else self._count, visit=visit)
        for span in spans(stop - start, _ROUND):
            numbers = range(start + span.start, start + span.stop)
            if type(visit) is not Table or not engine.fill_table(request, numbers, visit):
                run(answer, engine.batches(request, numbers), request.n_jobs)

    def among(self, places: Array) -> "Unindexed":
        """The rows at these places, numbered from 0. They stay where they lie, unless that is in transposed blocks."""
        stored = self.engine.rows
        places = places if self.duplicates is None else self.duplicates.group_of[places]
        places = self._slots[places] if stored.by_slot else places
        if stored.shift:
            return Unindexed(self.metric, self.engine.rows_at(places), self._options)
        rows = from_kernels(stored.values).reshape(-1, stored.width)
        return Unindexed(self.metric, rows, self._options, places=places.astype(np.int64, copy=False))

    @functools.cached_property
    def _slots(self) -> Array:
        return self.engine.places_of_rows()

    def _search_own(self, request: Request, visit: Visitor) -> bool:
        engine, duplicates, radii = self.engine, self.duplicates, request.radii
        if not request.size == len(request.queries) == self.n_rows or request.counts is not None:
            return False
        if duplicates is None:
            return engine.search_own(request, visit)
        if radii is not None and radii.min() < radii.max():
            return False
        unique = request._replace(queries=_OwnRows(engine, None), span=slice(0, engine.size))
        unique = unique._replace(radii=None if radii is None else radii[: engine.size])
        if type(visit) is Table and np.diff(duplicates.offsets).max() <= _LARGEST_GROUP:
            return engine.search_own(unique, visit._replace(is_by_group=True))
        return engine.search_own(unique, lambda found: visit_members(found, duplicates, visit))

    def _count(self, batch: Request, visit: Visitor) -> None:
        assert batch.counts is not None
        if batch.size > 1 and self.engine.size > _WORTH_A_BALL and (is_covered := self._ball.is_within(batch)).any():
            batch.counts[batch.numbers[is_covered]] += self.n_rows
            batch = batch.part(~is_covered)
        if len(batch.numbers):  # an engine would count a group as one row
            self.engine.search(batch if self.duplicates is None else batch._replace(counts=None), visit)

    @functools.cached_property
    def _ball(self) -> Ball:
        return Ball(self.engine.whole_space, _OwnRows(self.engine, None))


class _OwnRows:
    """An engine's rows in their first order, read from its copy as they are needed: as floats, or as `dtype`."""

    def __init__(self, engine: Engine, duplicates: Duplicates | None, dtype: np.dtype[Any] | None = None) -> None:
        self._engine, self._duplicates, self.dtype = engine, duplicates, dtype
        self.shape = engine.size if duplicates is None else len(duplicates.group_of), engine.space.metric.width

    @functools.cached_property
    def _places(self) -> Array:
        places = self._engine.places_of_rows()
        return places if self._duplicates is None else places[self._duplicates.group_of]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: slice | Array, /) -> Array:
        rows = self._engine.rows_at(self._places[chosen])
        return as_floats(rows) if self.dtype is None else rows.astype(self.dtype, copy=False)

    def take(self, numbers: Array, /, axis: int) -> Array:
        return self[numbers]


class Unindexed(Shard):
    """Rows that are all measured, which for few rows or few queries takes less time than laying them out.

    They may lie transposed, at the head of some longer `columns`, or at some `places` of more `rows`.
    """

    algorithm = "brute"

    def __init__(
        self, metric: Metric, rows: Array, options: Options, columns: Array | None = None, places: Array = _NO_PLACES
    ) -> None:
        self.metric, self.rows, self._options, self.columns, self._places = metric, rows, options, columns, places
        self.n_rows = len(places) or len(rows)

    @staticmethod
    def transposes(metric: Metric) -> bool:
        """Whether it pays to test many rows at once. With more columns, reading them back is slow."""
        return type(metric.exact) is Distance and metric.cost <= 32

    def own_rows(self) -> Array:
        return self.rows[self._places] if len(self._places) else np.ascontiguousarray(self.rows)

    def search(self, request: Request, visit: Visitor) -> None:
        if request.size == len(request.queries):
            visit(self.joined(request, None))
        else:
            found = self.joined(request.block(request.span), None)
            visit(found._replace(queries=found.queries + request.span.start))

    def joined(self, request: Request, so_far: Neighborhoods | None, first: int = 0) -> Neighborhoods:
        """With these rows numbered from `first`."""
        metric, k, count, rows = self.metric, request.k, request.size, for_kernels(self.rows)
        found = so_far or Neighborhoods(np.arange(count), np.zeros(count + 1, np.int64), np.empty(0), np.empty(0, int))
        stored, extent = (
            frozen(rows if self.columns is None else self.columns),
            (self.columns is not None, self.n_rows, first),
        )
        exact, radii = metric.exact_form(request.queries), _NO_RADII if request.radii is None else request.radii.copy()
        room, ends = len(found.rows) + count * (8 * k + 64), np.empty(count + 1, np.int64)
        line, scratch = np.empty((1, metric.width), rows.dtype), scratch_for(metric.width + k)
        while True:
            listed = entries_for(room)
            needed, are_ranked = append_near(
                metric.exact, stored, self._places, extent, exact, k, radii, found[:], (ends, *listed), line, scratch
            )
            if are_ranked:
                return Neighborhoods(found.queries, ends, listed.distances[: ends[-1]], listed.rows[: ends[-1]])
            if needed < 0:
                return self._rescaled(request, found, first)
            if needed <= room:
                return ranked(found.queries, ends, listed, np.full(count, np.inf), k)
            room = 2 * needed

    def _rescaled(self, request: Request, so_far: Neighborhoods, first: int) -> Neighborhoods:
        """Only an engine measures distances whose squares overflow or underflow."""
        shard = Indexed(self.metric.for_rows(rows := self.own_rows()), rows, self._options, request.n_jobs)
        found = with_members(shard.joined(request._replace(counts=None), None), shard.duplicates, 0)
        return merged([so_far, found._replace(rows=found.rows + first)], request.size, request.k)


class OthersOnly(Shard):
    """For a search of a shard's own rows under a similarity, where a radius may or may not hold the query's row."""

    def __init__(self, shard: Shard) -> None:
        self._shard, self.metric, self.algorithm, self.n_rows = shard, shard.metric, shard.algorithm, shard.n_rows
        self.visits_in_order = shard.visits_in_order

    def own_rows(self) -> Any:
        return self._shard.own_rows()

    def search(self, request: Request, visit: Visitor) -> None:
        def without_own(found: Neighborhoods) -> None:
            found = with_members(found, self._shard.duplicates, 0)
            visit(filtered(found, found.rows != found.queries.repeat(np.diff(found.offsets))))

        self._shard.search(request._replace(counts=None, are_own=True), without_own)


def check_rows(metric: Metric, rows: Array, name: str, n_jobs: int | None, first_row: int = 0) -> float:
    """`Metric.check`, on several threads if there is much to check."""
    if rows.size < 1 << 18:
        return metric.check(rows, name, first_row)
    peaks: list[float] = []

    def check(at: slice) -> None:
        peaks.append(metric.check(rows[at], name, first_row + at.start))

    run_in_pieces(check, len(rows), rows.shape[1], n_jobs)
    return max(peaks)
