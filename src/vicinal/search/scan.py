"""The scan: brute force and partial distance, as one loop over panels of rows."""

import numpy as np

from vicinal._data.compact import Converted, as_given, for_kernels, from_kernels, widened
from vicinal._data.sampling import sample_of
from vicinal._kernels.search.codes import (
    OFFSET_WORD,
    SMALLEST_STEP,
    WIDEST,
    ByteScreen,
    Codes,
    EuclideanCoder,
    ManhattanCoder,
    code_scratch,
    encode,
    words_for,
)
from vicinal._kernels.search.counting_sort import sorted_by_key
from vicinal._kernels.search.measuring import BlockRows, StoredRows
from vicinal._kernels.search.norms import BitMismatches, Euclidean
from vicinal._kernels.search.partial_distance import FloatScreen
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._kernels.search.scan import Panels
from vicinal._kernels.simd import byte_dot
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array, aligned, frozen, round_up, spans
from vicinal._runtime.threads import run_in_pieces, thread_count
from vicinal.metrics.products import BLOCK_SHIFT, Products
from vicinal.search.cells import Layout, many_cells, one_cell
from vicinal.search.engine import Engine, copy_as_bytes, packed
from vicinal.search.own_codes import own_codes
from vicinal.search.request import Request, Visitor
from vicinal.search.space import Space
from vicinal.search.sweep import Guess, SingleSweep, Sweep, TooManyPairsError, list_capacity

# Entries in all the shortlists of a batch.
_ENTRIES = 1 << 19
# Partial distance asks after this many columns whether a tile is still in reach.
_STRETCH = 16
# From this width on, rows are kept as bytes if they can be.
_WORTH_BYTES = 96
# Measuring this share of the rows costs as much as screening all of them in all columns.
_BREAK_EVEN = 1 / 16
# Coding the rows in all columns costs as much as measuring each of them this many times.
_CODING = 8


def uses_bytes(space: Space) -> bool:
    codable = isinstance(space.norm, Euclidean) or space.byte_range is not None
    return codable and byte_dot.INSTRUCTION is not None and space.width <= WIDEST


def _byte_screen(space: Space, points: Array, layout: Layout, n_jobs: int | None) -> ByteScreen:
    slots, width = len(layout.order), points.shape[1]
    words = aligned((slots // BLOCK, words_for(width), BLOCK), np.int32)
    numbers = np.zeros((3, slots + 32), np.float32)
    coder = (
        EuclideanCoder(SMALLEST_STEP) if space.byte_range is None else ManhattanCoder(space.byte_range / byte_dot.LIMIT)
    )
    zeros = np.full((1, words_for(width)), OFFSET_WORD, np.int32)
    screen = ByteScreen(space.norm, coder, Codes(words.reshape(slots, -1), *numbers), layout.centres, zeros)
    order = np.zeros_like(layout.order) if isinstance(points, Converted) else layout.order

    def fill(piece: slice) -> None:
        some, panels = points, layout.spans[piece]
        if order is not layout.order:
            span = slice(panels[0, 0], panels[-1, 1])
            some, order[span] = frozen(points.take(layout.order[span], 0)), np.arange(span.stop - span.start)
        encode(screen, some, order, panels, code_scratch(width))

    run_in_pieces(fill, len(layout.spans), (width + 32) * slots // len(layout.spans), n_jobs)
    return screen


def _float_screen(space: Space, points: Array, layout: Layout, partial: bool, n_jobs: int | None) -> FloatScreen:
    width, blocks = points.shape[1], packed(points, layout.order, BLOCK_SHIFT, n_jobs)
    if not partial or width <= _STRETCH or isinstance(space.norm, BitMismatches):
        return FloatScreen(space.norm, blocks, np.arange(width), width)
    with np.errstate(over="ignore", invalid="ignore"):
        return FloatScreen(space.norm, blocks, np.argsort(-sample_of(points, 256).var(axis=0)), _STRETCH)


def _copy(rows: Array, n_jobs: int | None) -> Array:
    rows = as_given(rows)
    copy = np.empty_like(rows)
    run_in_pieces(lambda piece: np.copyto(copy[piece], rows[piece]), len(rows), rows.shape[1] // 2 + 1, n_jobs)
    return copy


class ScanEngine(Engine):
    def __init__(
        self,
        space: Space,
        rows: Array,
        cells: int,
        partial: bool,
        n_jobs: int | None,
        copy: Array | None = None,
        borrows: bool = False,
    ) -> None:
        """`copy` holds the same rows, and may be kept. An engine that `borrows` may keep the rows themselves."""
        as_bytes, (size, width) = uses_bytes(space), rows.shape
        points = space.points_in_pieces(rows, n_jobs) if as_bytes else space.all_points(rows, n_jobs)
        row_bytes = space.width * (1 if as_bytes else points.itemsize)
        layout = (
            many_cells(space, points, cells, row_bytes, n_jobs) if cells > 1 else one_cell(space, points, row_bytes)
        )
        own = own_codes(space, rows, layout, n_jobs) if as_bytes and copy is None else None
        if copy is None and as_bytes and width >= _WORTH_BYTES and as_given(rows).itemsize > 1:
            copy = copy_as_bytes(rows, n_jobs)
        if copy is None and borrows:
            copy = as_given(rows)
        # Our own copy is quicker to gather from, being on large pages. But other points should be gone before it comes.
        if copy is None and as_bytes and space.points_are_rows and not isinstance(rows, Converted):
            points = frozen(copy := _copy(rows, n_jobs))
        self.screen: ByteScreen | FloatScreen
        if as_bytes:
            self.screen = own[0] if own else _byte_screen(space, points, layout, n_jobs)
            errors = np.maximum.reduceat(self.screen.codes.errors, layout.spans[:, 0])
        else:
            self.screen, errors = _float_screen(space, points, layout, partial, n_jobs), np.zeros(len(layout.spans))
        self.panels = Panels(layout.spans, np.column_stack([layout.shells, errors]))
        self.centres, self.shuffled = frozen(layout.centres), layout.shuffled
        del points
        if own:
            stored: StoredRows = own[1]
        elif isinstance(self.screen, FloatScreen) and (space.points_are_rows or space.points_hold_rows):
            stored = BlockRows(self.screen.blocks, space.width, BLOCK_SHIFT, layout.order, True)
        else:
            values = for_kernels(_copy(rows, n_jobs) if copy is None else copy).ravel()
            stored = StoredRows(values, width, 0, layout.order, False)
        super().__init__(space, stored, size)

    def batches(self, request: Request, numbers: range) -> list[Request]:
        """Large batches share each panel's trip from memory. Queries of one cell share their panels and candidates."""
        count, order, k, n_jobs = len(numbers), np.arange(numbers.start, numbers.stop), request.k, request.n_jobs
        if count <= 4:
            return [request.batch(order)]
        largest = max(4, min(2048, (1 << 19) // self.rows.width, _ENTRIES // list_capacity(k, self.space.width)))
        threads = thread_count(n_jobs) if count * self.size * (self.space.width + 16) > 1 << 25 else 1
        parts = round_up(-(-count // largest), threads)
        if len(self.centres) > 1 and parts > 2:
            homes, centres = np.empty(count, np.int32), Products(self.centres, self.space.norm)

            def locate(piece: slice) -> None:
                rows = request.queries[numbers.start + piece.start : numbers.start + piece.stop]
                homes[piece] = centres.nearest(self.space.points(rows, are_queries=True))[0]

            run_in_pieces(locate, count, self.rows.width + len(self.centres), n_jobs)
            order = order[sorted_by_key(homes, len(self.centres))[0]]
        return [request.batch(order[span]) for span in spans(count, round_up(-(-count // parts), 4))]

    def single_search(self, k: int) -> SingleSweep | None:
        return SingleSweep(self, k)

    def search(self, batch: Request, visit: Visitor, guess: Guess = Guess.BOLD) -> None:
        """A sweep guesses how far the k-th neighbour is. Where the distances prove it wrong, another one follows.

        Its hints are then the radii that the first has shown to hold the answer.
        """
        limits = batch.limits() if batch.hints is None else batch.hints.copy()
        if not batch.k or (self.space.is_projected and limits.max() < np.inf):
            guess = Guess.NONE  # all that a guess would give is a radius
        if guess is Guess.NONE and (is_left := self._diverted(batch, limits, visit)) is not None:
            batch, limits = batch.part(is_left), limits[is_left]
            if not len(limits):
                return
        try:
            found, is_proven = Sweep(self, batch, limits, guess).run()
        except TooManyPairsError:
            for half in spans(len(limits), -(-len(limits) // 2)):
                self.search(batch.part(half), visit, guess)
            return
        if is_proven is None:
            visit(found)
            return
        if is_proven.any():
            sizes = np.diff(found.offsets)
            kept, offsets = np.repeat(is_proven, sizes), np.append(0, sizes[is_proven].cumsum())
            visit(Neighborhoods(found.queries[is_proven], offsets, found.distances[kept], found.rows[kept]))
        is_lost = (limits == np.inf) & (guess is Guess.BOLD)
        for again, next_guess in ((~is_proven & is_lost, Guess.CAREFUL), (~is_proven & ~is_lost, Guess.NONE)):
            if again.any():
                self.search(batch.batch(batch.numbers[again], limits[again]), visit, next_guess)

    def _diverted(self, batch: Request, limits: Array, visit: Visitor) -> Array | None:
        """Answer by other means the queries that this screen cannot serve, if any, and return which are left."""
        return None


class ProjectedEngine(ScanEngine):
    """The scan along principal axes.

    A query far from the axes is about equally far from all rows, and its projection rules none of them out. Such
    queries go to a scan of all columns, which is built once they have lost as much time as that takes.
    """

    def __init__(
        self, whole: Space, axes: Array, rows: Array, cells: int, n_jobs: int | None, borrows: bool = False
    ) -> None:
        super().__init__(whole.projected(axes), rows, cells, True, n_jobs, borrows=borrows)
        self._sample = Products(self.space.points(sample_of(rows, 128)), whole.norm)
        self.whole_space, self._wasted = whole, 0.0
        self._whole: ScanEngine | None = None

    def single_search(self, k: int) -> None:
        """Every query takes two sweeps."""

    def _diverted(self, batch: Request, limits: Array, visit: Visitor) -> Array | None:
        points, slack = self.space.queries(rows := batch.rows())
        lengths = self.space.norm.length(self._sample.keys(points))
        shares = (lengths <= self.space.reach(limits, rows, slack)[:, None]).mean(axis=1)
        is_far = shares > _BREAK_EVEN
        self._wasted += float(shares[is_far].sum())
        if self._whole is None and self._wasted > _CODING:  # two threads may harmlessly both make it
            kept = from_kernels(self.rows.values).reshape(self.size, -1)
            self._whole = ScanEngine(self.whole_space, widened(kept), 1, True, 1, kept)
        if self._whole is None or not is_far.any():
            return None
        self._whole.search(batch.batch(batch.numbers[is_far], limits[is_far]), visit)
        return ~is_far
