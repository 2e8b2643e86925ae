"""The scan: brute force and partial distance, as one loop over panels of rows."""

from collections.abc import Iterator

import numpy as np

from vicinal._data.sampling import sample_of
from vicinal._kernels.search.coders import SMALLEST_STEP, WIDEST, EuclideanCoder, ManhattanCoder, code_scratch
from vicinal._kernels.search.codes import ByteScreen, Codes, encode, words_for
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
from vicinal.search.engine import Engine, Request, RowSource, copy_as_bytes, packed
from vicinal.search.scanner import list_capacity
from vicinal.search.space import Space
from vicinal.search.sweep import Guess, SingleSweep, Sweep, TooManyPairsError

# Entries in all the shortlists of a batch.
_ENTRIES = 1 << 19
# Partial distance asks after this many columns whether a tile is still in reach.
_STRETCH = 16
# From this width on, rows are kept as bytes if they can be.
_WORTH_BYTES = 96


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
    screen = ByteScreen(space.norm, coder, Codes(words.reshape(slots, -1), *numbers), layout.centres)

    def fill(piece: slice) -> None:
        encode(screen, points, layout.order, layout.spans[piece], code_scratch(width))

    run_in_pieces(fill, len(layout.spans), (width + 32) * slots // len(layout.spans), n_jobs)
    return screen


def _float_screen(space: Space, points: Array, layout: Layout, partial: bool, n_jobs: int | None) -> FloatScreen:
    width, blocks = points.shape[1], packed(points, layout.order, BLOCK_SHIFT, n_jobs)
    if not partial or width <= _STRETCH or isinstance(space.norm, BitMismatches):
        return FloatScreen(space.norm, blocks, np.arange(width), width)
    with np.errstate(over="ignore", invalid="ignore"):
        return FloatScreen(space.norm, blocks, np.argsort(-sample_of(points, 256).var(axis=0)), _STRETCH)


def _copy(rows: Array, n_jobs: int | None) -> Array:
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
        points = space.all_points(rows, n_jobs)
        row_bytes = space.width * (1 if as_bytes else points.itemsize)
        layout = (
            many_cells(space, points, cells, row_bytes, n_jobs) if cells > 1 else one_cell(space, points, row_bytes)
        )
        if copy is None and as_bytes and width >= _WORTH_BYTES:
            copy = copy_as_bytes(rows, n_jobs)
        if copy is None and borrows:
            copy = rows
        # Our own copy is quicker to gather from, being on large pages. But other points should be gone before it comes.
        if copy is None and as_bytes and space.points_are_rows:
            points = frozen(copy := _copy(rows, n_jobs))
        self.screen: ByteScreen | FloatScreen
        if as_bytes:
            self.screen = _byte_screen(space, points, layout, n_jobs)
            errors = np.maximum.reduceat(self.screen.codes.errors, layout.spans[:, 0])
        else:
            self.screen, errors = _float_screen(space, points, layout, partial, n_jobs), np.zeros(len(layout.spans))
        self.panels = Panels(layout.spans, np.column_stack([layout.shells, errors]))
        self.centres, self.shuffled = frozen(layout.centres), layout.shuffled
        del points
        if isinstance(self.screen, FloatScreen) and space.points_are_rows:
            stored: StoredRows = BlockRows(self.screen.blocks, width, BLOCK_SHIFT, layout.order, True)
        else:
            stored = StoredRows((_copy(rows, n_jobs) if copy is None else copy).ravel(), width, 0, layout.order, False)
        super().__init__(space, stored, size)

    def batches(
        self, queries: RowSource, numbers: range, k: int, n_jobs: int | None
    ) -> list[tuple[Array, Array | None]]:
        """Large batches share each panel's trip from memory. Queries of one cell share their panels and candidates."""
        count, order = len(numbers), np.arange(numbers.start, numbers.stop)
        if count <= 4:
            return [(order, None)]
        largest = max(4, min(2048, (1 << 19) // self.rows.width, _ENTRIES // list_capacity(k, self.space.width)))
        threads = thread_count(n_jobs) if count * self.size * (self.space.width + 16) > 1 << 25 else 1
        parts = round_up(-(-count // largest), threads)
        if len(self.centres) > 1 and parts > 2:
            homes, centres = np.empty(count, np.int32), Products(self.centres, self.space.norm)

            def locate(piece: slice) -> None:
                homes[piece] = centres.nearest(
                    self.space.points(queries[numbers.start + piece.start : numbers.start + piece.stop])
                )[0]

            run_in_pieces(locate, count, self.rows.width + len(self.centres), n_jobs)
            order = order[sorted_by_key(homes, len(self.centres))[0]]
        return [(order[span], None) for span in spans(count, round_up(-(-count // parts), 4))]

    def single_search(self, k: int) -> SingleSweep | None:
        return SingleSweep(self, k)

    def search(self, request: Request, guess: Guess = Guess.BOLD) -> Iterator[Neighborhoods]:
        """A sweep guesses how far the k-th neighbour is. Where the distances prove it wrong, another one follows."""
        if self.space.is_projected and request.radii.max() < np.inf:
            guess = Guess.NONE  # all that a guess would give is a radius
        try:
            found, proven, radii = Sweep(self, request, guess if request.k else Guess.NONE).run()
        except TooManyPairsError:
            for half in spans(len(request.numbers), -(-len(request.numbers) // 2)):
                yield from self.search(request.part(half), guess)
            return
        if proven is None:
            yield found
            return
        if proven.any():
            sizes = np.diff(found.offsets)
            kept, offsets = np.repeat(proven, sizes), np.append(0, sizes[proven].cumsum())
            yield Neighborhoods(found.queries[proven], offsets, found.distances[kept], found.rows[kept])
        lost = (radii == np.inf) & (guess is Guess.BOLD)
        for again, next_guess in ((~proven & lost, Guess.CAREFUL), (~proven & ~lost, Guess.NONE)):
            if again.any():
                yield from self.search(request._replace(radii=radii).part(again), next_guess)
