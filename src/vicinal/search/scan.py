"""The scan: brute force and partial distance, as one loop over panels of rows."""

import functools

import numpy as np

from vicinal._data.compact import as_floats, from_kernels, widened
from vicinal._data.sampling import sample_of
from vicinal._kernels.search.codes import ByteScreen
from vicinal._kernels.search.counting_sort import sorted_by_key
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._kernels.search.scan import Panels
from vicinal._kernels.search.shortlists import Shortlists
from vicinal._runtime.arrays import Array, frozen, round_up, spans
from vicinal._runtime.threads import run, run_in_pieces, thread_count
from vicinal.metrics.products import Centres, Products
from vicinal.search.engine import Engine
from vicinal.search.request import Request, Visitor
from vicinal.search.round_robin import lists_of, own_shortlists
from vicinal.search.screens import lay_out
from vicinal.search.space import Space
from vicinal.search.sweep import Guess, Queries, SingleSweep, Sweep, TooManyPairsError, list_capacity

# Entries in all the shortlists of a batch.
_ENTRIES = 1 << 19
# Measuring this share of the rows costs as much as screening all of them in all columns.
_BREAK_EVEN = 1 / 16
# Coding the rows in all columns costs as much as measuring each of them this many times.
_CODING = 8


class ScanEngine(Engine):
    first_guess = Guess.BOLD

    def __init__(
        self, space: Space, rows: Array, cells: int, partial: bool, n_jobs: int | None, borrows: bool = False
    ) -> None:
        """An engine that `borrows` may keep the rows themselves."""
        layout, self.screen, stored = lay_out(space, rows, cells, partial, n_jobs, borrows)
        if isinstance(self.screen, ByteScreen):
            errors = np.maximum.reduceat(self.screen.codes.errors, layout.spans[:, 0])
        else:
            errors = np.zeros(len(layout.spans))
        self.panels = Panels(layout.spans, np.column_stack([layout.shells, errors]))
        self.centres, self.shuffled = frozen(layout.centres), layout.shuffled
        super().__init__(space, stored, len(rows))

    def batches(self, request: Request, numbers: range) -> list[Request]:
        """Queries of one cell share their panels and candidates. The hints are projected points and their slack."""
        count, order, space = len(numbers), np.arange(numbers.start, numbers.stop), self.space
        if count <= 4:
            return [request.batch(order)]
        parts = self._divided(request, count)
        if len(self.centres) == 1 or len(parts) <= 2:
            return [request.batch(order[span]) for span in parts]
        homes = np.empty(count, np.int32)
        hints = np.empty((count, space.width + 1), space.dtype) if space.is_projected else None

        def locate(piece: slice) -> None:
            points, slack = space.queries(request.queries[numbers.start + piece.start : numbers.start + piece.stop])
            self._centres.nearest(points, homes[piece])
            if hints is not None:
                hints[piece, :-1], hints[piece, -1] = points, np.nextafter(slack.astype(space.dtype), np.inf)

        cost = self.rows.width * (4 if space.is_projected else 2) + len(self.centres) * (space.width + 8) // 16
        run_in_pieces(locate, count, 2 * cost, request.n_jobs)
        places = sorted_by_key(homes, len(self.centres))[0]
        return [request.batch(order[places[at]], None if hints is None else hints[places[at]]) for at in parts]

    def single_search(self, k: int) -> SingleSweep | None:
        return SingleSweep(self, k)

    def search_own(self, request: Request, visit: Visitor) -> bool:
        """The order of the slots is a good one for batches."""
        if len(self.centres) > 1:
            firsts, lasts = self.panels.spans[:, 0], self.panels.spans[:, 1]
            numbers = np.concatenate([self.rows.ids[a:b] for a, b in zip(firsts, lasts, strict=True)], dtype=np.int64)
            batches = [request.batch(numbers[span]) for span in self._divided(request, self.size)]
            run(functools.partial(self.search, visit=visit), batches, request.n_jobs)
            return True
        if (lists := own_shortlists(self, request)) is None:
            return False

        def finish(slots: slice) -> None:
            batch = request.batch(self.rows.ids[slots].astype(np.int64))
            queries = self._queries(batch, self.rows_in(slots, request))
            self.search(batch, visit, queries, Guess.BOLD, lists_of(lists, slots))

        run(finish, self._divided(request, self.size), request.n_jobs)
        return True

    def rows_in(self, slots: slice, request: Request) -> Array:
        """For a request of the engine's own rows, and without a copy if they lie by slot."""
        values, width, shift, ids, by_slot = self.rows
        if shift or not by_slot:
            return request.batch(ids[slots]).rows()
        return as_floats(from_kernels(values).reshape(-1, width)[slots])

    def search(
        self,
        request: Request,
        visit: Visitor,
        queries: Queries | None = None,
        guess: Guess | None = None,
        filled: Shortlists | None = None,
    ) -> None:
        """A sweep guesses how far the k-th neighbour is. Where the distances prove it wrong, another one follows.

        That has the radii which the first has shown to hold the answer.
        """
        queries, guess = queries or self._queries(request, request.rows()), guess or self.first_guess
        if not request.k or (self.space.is_projected and queries.limits.max() < np.inf):
            guess = Guess.NONE  # all that a guess would give is a radius
        if guess is Guess.NONE and not len((queries := self._undiverted(request, queries, visit)).numbers):
            return
        try:
            found, is_proven = Sweep(self, request, queries, guess, filled).run()
        except TooManyPairsError:
            for half in spans(len(queries.numbers), -(-len(queries.numbers) // 2)):
                self.search(request, visit, queries.part(half), guess)
            return
        if guess is Guess.SCOUTING:
            is_proven = np.zeros(len(queries.numbers), bool)
        elif is_proven is None:
            visit(found)
            return
        if is_proven.any():
            sizes = np.diff(found.offsets)
            kept, offsets = np.repeat(is_proven, sizes), np.append(0, sizes[is_proven].cumsum())
            visit(Neighborhoods(found.queries[is_proven], offsets, found.distances[kept], found.rows[kept]))
        is_lost = (queries.limits == np.inf) & (guess is not Guess.CAREFUL)
        for again, next_guess in ((~is_proven & is_lost, Guess.CAREFUL), (~is_proven & ~is_lost, Guess.NONE)):
            if again.any():
                self.search(request, visit, queries if again.all() else queries.part(again), next_guess)

    @functools.cached_property
    def _centres(self) -> Centres:
        return Centres(self.centres, self.space.norm)

    def _divided(self, request: Request, count: int) -> list[slice]:
        """Large batches share each panel's trip from memory."""
        largest = max(
            4, min(2048, (1 << 19) // self.rows.width, _ENTRIES // list_capacity(request.k, self.space.width))
        )
        threads = thread_count(request.n_jobs) if count * self.size * (self.space.width + 16) > 1 << 25 else 1
        parts = round_up(-(-count // largest), threads)
        return list(spans(count, round_up(-(-count // parts), 4)))

    def _queries(self, batch: Request, rows: Array) -> Queries:
        hints = batch.hints
        points, slack = (
            self.space.queries(rows)
            if hints is None
            else (frozen(hints[:, :-1].copy()), hints[:, -1].astype(np.float64))
        )
        return Queries(batch.numbers, rows, self.exact_form(rows), points, slack, batch.limits())

    def _undiverted(self, request: Request, queries: Queries, visit: Visitor) -> Queries:
        """Answer by other means the queries that this screen cannot serve, if any, and return the others."""
        return queries


class ProjectedEngine(ScanEngine):
    """The scan along principal axes.

    A query far from the axes is about equally far from all rows, and its projection rules none of them out. Such
    queries go to a scan of all columns, which is built once they have lost as much time as that takes.
    """

    def __init__(
        self,
        whole: Space,
        axes: Array,
        rows: Array,
        cells: int,
        n_jobs: int | None,
        borrows: bool = False,
        scouts: bool = True,
    ) -> None:
        """It `scouts` where projected lengths fall so short that guesses from them would fail."""
        super().__init__(whole.projected(axes), rows, cells, True, n_jobs, borrows)
        self._sample = Products(self.space.points(sample_of(rows, 128)), whole.norm)
        self.whole_space, self._wasted = whole, 0.0
        self.first_guess = Guess.SCOUTING if scouts and len(self.centres) > 1 else Guess.BOLD
        self._whole: ScanEngine | None = None

    def single_search(self, k: int) -> None:
        """Many queries take two sweeps."""

    def _undiverted(self, request: Request, queries: Queries, visit: Visitor) -> Queries:
        reach = self.space.reach(queries.limits, queries.rows, queries.slack)
        limits = self.space.norm.key(reach).astype(np.float32)
        shares = np.count_nonzero(self._sample.keys(queries.points) <= limits[:, None], axis=1) / self._sample.count
        is_far = shares > _BREAK_EVEN
        self._wasted += float(shares[is_far].sum())
        if self._whole is None and self._wasted > _CODING:  # two threads may harmlessly both make it
            kept = from_kernels(self.rows.values).reshape(self.size, -1)
            self._whole = ScanEngine(self.whole_space, widened(kept), 1, True, request.n_jobs, borrows=True)
        if self._whole is None or not is_far.any():
            return queries
        far, whole = queries.part(is_far), self._whole
        points, slack = whole.space.queries(far.rows)
        far = far._replace(exact=whole.exact_form(far.rows), points=points, slack=slack)
        whole.search(request, visit, far)
        return queries.part(~is_far)
