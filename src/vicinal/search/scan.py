"""The scan: brute force and partial distance, as one loop over panels of rows."""

from collections.abc import Iterator

import numpy as np

from vicinal._kernels import byte_dot, codes
from vicinal._kernels.blocks import FloatScreen, pack
from vicinal._kernels.codes import ByteScreen, Codes, code_scratch, encode, segments_for, words_for
from vicinal._kernels.distances import Rows
from vicinal._kernels.norms import Euclidean
from vicinal._kernels.pairs import Pairs, admit, room_for, sorted_by_key
from vicinal._kernels.ranking import Entries, Neighborhoods
from vicinal._kernels.scan import (
    DOUBTFUL,
    LIKELY,
    NEXT_PANEL,
    NEXT_QUERY,
    PANEL,
    Batch,
    Panels,
    ScanScratch,
    Stage,
    scan,
)
from vicinal._kernels.selection import SPARE
from vicinal._kernels.target import BLOCK
from vicinal._runtime.arrays import Array, aligned, frozen, round_up, spans
from vicinal._runtime.threads import checkpoint, run_in_pieces, thread_count
from vicinal.search.cells import Layout, many_cells, one_cell
from vicinal.search.engine import Engine, Request, RowSource, ranked
from vicinal.search.products import BLOCK_SHIFT, Products
from vicinal.search.sampling import sample_of
from vicinal.search.space import Space

# Pairs that a batch lists at a time, and that it may keep before it is searched in halves instead.
_PAIRS, _MOST_KEPT = 1 << 17, 1 << 20
# Partial distance asks after this many columns whether a tile is still in reach.
_STRETCH = 16
_NO_HEAP = np.empty((0, 0))


def uses_bytes(space: Space) -> bool:
    return isinstance(space.norm, Euclidean) and byte_dot.INSTRUCTION is not None and space.width <= codes.WIDEST


def _byte_screen(space: Space, points: Array, layout: Layout, n_jobs: int | None) -> ByteScreen:
    slots, width = len(layout.order), points.shape[1]
    words = aligned((slots // BLOCK, words_for(width), BLOCK), np.int32)
    numbers = np.zeros((3, slots), np.float32)
    rounded = Codes(words.reshape(slots, -1), *numbers)

    def fill(piece: slice) -> None:
        encode(points, layout.order, layout.spans[piece], layout.centres, rounded, code_scratch(width))

    run_in_pieces(fill, len(layout.spans), (width + 32) * slots // len(layout.spans), n_jobs)
    return ByteScreen(space.norm, rounded, layout.centres)


def _float_screen(space: Space, points: Array, layout: Layout, partial: bool, n_jobs: int | None) -> FloatScreen:
    width, blocks = points.shape[1], aligned((len(layout.order) * points.shape[1],), points.dtype)
    run_in_pieces(
        lambda at: pack(points, layout.order, at.start, at.stop, BLOCK_SHIFT, blocks),
        len(layout.order),
        width,
        n_jobs,
        BLOCK,
    )
    if not partial:
        return FloatScreen(space.norm, blocks, np.arange(width), width)
    with np.errstate(over="ignore", invalid="ignore"):
        return FloatScreen(space.norm, blocks, np.argsort(-sample_of(points, 256).var(axis=0)), _STRETCH)


class ScanEngine(Engine):
    def __init__(self, space: Space, rows: Array, cells: int, partial: bool, n_jobs: int | None) -> None:
        points, as_bytes = space.all_points(rows, n_jobs), uses_bytes(space)
        row_bytes = space.width * (1 if as_bytes else points.itemsize)
        layout = (
            many_cells(space, points, cells, row_bytes, n_jobs) if cells > 1 else one_cell(space, points, row_bytes)
        )
        self.screen: ByteScreen | FloatScreen
        if as_bytes:
            self.screen = _byte_screen(space, points, layout, n_jobs)
            errors, shared = self.screen.codes.errors, None
        else:
            self.screen = _float_screen(space, points, layout, partial, n_jobs)
            errors = np.zeros(len(layout.order), np.float32)
            shared = Rows(self.screen.blocks, rows.shape[1], BLOCK_SHIFT) if space.points_are_rows else None
        shells = np.column_stack([layout.shells, np.maximum.reduceat(errors, layout.spans[:, 0])])
        self.panels, self.centres = Panels(layout.spans, shells, errors), frozen(layout.centres)
        del points
        super().__init__(space, rows, layout.order, shared, n_jobs)

    def batches(self, queries: RowSource, numbers: range, k: int, n_jobs: int | None) -> list[Array]:
        """Large batches share each panel's trip from memory, and fill the tiles when most cells are skipped."""
        count = len(numbers)
        largest = max(4, min(2048, (1 << 19) // self.rows.width, _PAIRS // (4 * max(k, 1))))
        threads = thread_count(n_jobs) if count >= 8 and count * self.size * (self.space.width + 16) > 1 << 25 else 1
        size = round_up(-(-count // round_up(-(-count // largest), threads)), 4)
        return [np.arange(numbers.start + span.start, numbers.start + span.stop) for span in spans(count, size)]

    def search(self, request: Request) -> Iterator[Neighborhoods]:
        try:
            found = _Sweep(self, request).finish()
        except _TooManyPairs:
            for half in spans(len(request.numbers), -(-len(request.numbers) // 2)):
                yield from self.search(
                    Request(request.numbers[half], request.rows[half], request.k, request.radii[half])
                )
        else:
            yield found


class _TooManyPairs(Exception):
    pass


class _Sweep:
    """One batch's search. Scanning and measuring take turns, and each measured distance may shorten a query's reach."""

    def __init__(self, engine: ScanEngine, request: Request) -> None:
        space, count = engine.space, len(request.numbers)
        self._engine, self._request = engine, request
        (points, self._slack), self._exact = space.queries(request.rows), space.metric.exact_form(request.rows)
        pitch = words_for(space.width) + segments_for(space.width) if isinstance(engine.screen, ByteScreen) else 0
        rounded = Codes(np.empty((count, pitch), np.int32), *np.zeros((3, count), np.float32))
        self._batch = Batch(points, rounded, np.full(count, -1), code_scratch(space.width))
        keys = aligned((5, PANEL + SPARE), space.dtype)
        self._scratch = ScanScratch(np.empty(count + SPARE, np.int32), keys[:4].ravel(), keys[4])
        if len(engine.centres) > 1:
            self._gaps = space.norm.length(Products(points, space.norm).padded_keys(engine.centres))
        else:
            self._gaps = np.zeros((1, round_up(count, 16)), space.dtype)
        self._reach = np.full(self._gaps.shape[1], np.inf, space.dtype)
        self._limits, self._nearest = request.radii.copy(), np.full((count, request.k), np.inf)
        # Reaches are brought up to date whenever there are about two new pairs for each neighbour.
        self._enough = min(_PAIRS, max(256, 2 * count * request.k)) if request.k else _PAIRS
        self._likely, self._doubtful = (
            room_for(self._enough + 4 * PANEL + 1),
            room_for(min(_PAIRS, 512 * count) + 8 * PANEL),
        )
        self._kept, self._n_kept = room_for(2 * len(self._likely.slots)), 0
        self._progress = np.zeros(4, np.int64)

    def finish(self) -> Neighborhoods:
        gaps, k = self._gaps, self._request.k
        nothing, everything = np.full_like(self._reach, -1), np.full_like(self._reach, np.inf)
        bounds = [nothing, everything]
        if k:
            home = gaps.min(axis=0)
            self._visit(nothing, home, guesses=k)
            # The guesses have set the limits. They will be found again, so they are not kept.
            self._nearest[:], self._n_kept = self._limits[:, None], 0
            if len(gaps) > 1:
                bounds[1:1] = [home, home + (gaps.mean(axis=0) - home) / 3]
        for past, upto in zip(bounds, bounds[1:], strict=False):
            self._visit(past, upto)
        self._settle_doubts()
        queries, slots, distances = (column[: self._n_kept] for column in self._kept)
        order, ends = sorted_by_key(queries, len(self._limits))
        listed = Entries(distances.take(order), slots.take(order))
        return ranked(self._request.numbers, ends, listed, self._engine.ids, self._limits, k)

    def _visit(self, past: Array, upto: Array, guesses: int = 0) -> None:
        engine, progress = self._engine, self._progress
        stage = Stage(self._gaps, past, upto, self._reach, guesses)
        progress[NEXT_PANEL] = progress[NEXT_QUERY] = 0
        while progress[NEXT_PANEL] < len(engine.panels.spans):
            checkpoint()
            self._update_reach()
            scan(
                engine.screen,
                engine.panels,
                self._batch,
                stage,
                progress,
                self._enough,
                self._likely,
                self._doubtful,
                self._scratch,
            )
            self._confirm(self._likely, int(progress[LIKELY]))
            progress[LIKELY] = 0
            if progress[DOUBTFUL] >= len(self._doubtful.slots) - 4 * PANEL:
                self._settle_doubts()

    def _update_reach(self) -> Array:
        reach = self._engine.space.reach(self._limits, self._slack)
        self._reach[: len(reach)] = reach
        return reach

    def _settle_doubts(self) -> None:
        doubtful, count = self._doubtful, int(self._progress[DOUBTFUL])
        if count:
            self._confirm(doubtful, admit(doubtful, count, self._update_reach(), _NO_HEAP, doubtful, 0))
            self._progress[DOUBTFUL] = 0

    def _confirm(self, pairs: Pairs, count: int) -> None:
        if not count:
            return
        self._engine._measure(self._exact, pairs, count)
        if self._n_kept + count > len(self._kept.slots):
            self._make_room(count)
        self._n_kept = admit(pairs, count, self._limits, self._nearest, self._kept, self._n_kept)

    def _make_room(self, count: int) -> None:
        old = self._kept
        self._n_kept = admit(old, self._n_kept, self._limits, _NO_HEAP, old, 0)
        if self._n_kept > _MOST_KEPT and len(self._limits) > 1:
            raise _TooManyPairs
        if 2 * self._n_kept + count > len(old.slots):
            self._kept = room_for(2 * (self._n_kept + count))
            admit(old, self._n_kept, self._limits, _NO_HEAP, self._kept, 0)
