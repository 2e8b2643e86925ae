"""Laying rows out for the scan: its screen, and its copy of the rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vicinal._data.compact import Converted, as_floats, as_given, for_kernels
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
from vicinal._kernels.search.gathering import gather, narrow
from vicinal._kernels.search.measuring import BlockRows, StoredRows
from vicinal._kernels.search.norms import BitMismatches, Euclidean
from vicinal._kernels.search.partial_distance import FloatScreen
from vicinal._kernels.simd import byte_dot
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array, aligned, frozen, spans
from vicinal._runtime.threads import run_in_pieces
from vicinal.metrics.products import BLOCK_SHIFT
from vicinal.search.cells import Layout, many_cells, one_cell
from vicinal.search.engine import copy_as_bytes, packed
from vicinal.search.own_codes import own_codes
from vicinal.search.space import Space

Screen = ByteScreen | FloatScreen
_Use = Callable[[slice, Array], object]

# Partial distance asks after this many columns whether a tile is still in reach.
_STRETCH = 16
# From this width on, rows are kept as bytes if they can be.
_WORTH_BYTES = 96
# Compact rows are chosen to save memory. If cells would pad their copy by more, it keeps the order that it came in.
_MOST_PADDING = 0.02
# Numbers that are transformed at a time, so that their float64 forms stay in the cache.
_TRANSFORMED = 1 << 17


def uses_bytes(space: Space) -> bool:
    codable = isinstance(space.norm, Euclidean) or space.byte_range is not None
    return codable and byte_dot.INSTRUCTION is not None and space.width <= WIDEST


def lay_out(
    space: Space, rows: Any, cells: int, partial: bool, n_jobs: int | None, borrows: bool
) -> tuple[Layout, Screen, StoredRows]:
    """With `borrows`, the rows themselves may be kept instead of a copy."""
    source, as_bytes = as_given(rows), uses_bytes(space)
    may_narrow = as_bytes and source.shape[1] >= _WORTH_BYTES and source.itemsize > 1
    narrows = may_narrow and copy_as_bytes(as_floats(sample_of(source, 8))) is not None
    kept = source if borrows and not narrows else None
    points: Any
    if space.is_projected and kept is None:
        points, kept = _projected_and_copied(space, source, narrows, n_jobs)
    elif not as_bytes or space.is_projected or (cells > 1 and space.metric.transforms and source is rows):
        points = space.all_points(rows, n_jobs)
    else:  # making them twice takes less time than keeping them
        points = Converted(source, lambda some: _points(space, some), space.width, space.dtype)
    row_bytes = space.width * (1 if as_bytes else points.itemsize)
    layout = many_cells(space, points, cells, row_bytes, n_jobs) if cells > 1 else one_cell(space, points, row_bytes)

    if as_bytes and (own := own_codes(space, rows, layout, n_jobs)):
        return layout, *own
    screen = _empty_screen(space, layout) if as_bytes else _float_screen(space, points, layout, partial, n_jobs)
    if isinstance(screen, FloatScreen) and (space.points_are_rows or space.points_hold_rows):
        return layout, screen, BlockRows(screen.blocks, space.width, BLOCK_SHIFT, layout.order, True)
    if kept is None and source is not rows and len(layout.order) > (1 + _MOST_PADDING) * len(rows):
        kept = _copy(source, np.arange(len(rows), dtype=np.int32), narrows, n_jobs, None)

    def code(slots: slice, some: Array) -> None:
        encode(screen, frozen(some), slots.start, layout.spans, code_scratch(space.width))

    def code_rows(slots: slice, some: Array) -> None:
        for part in spans(len(some), _TRANSFORMED // space.width + 1 if space.metric.transforms else len(some)):
            code(slice(slots.start + part.start, None), _points(space, some[part]))

    codes_as_it_copies = isinstance(points, Converted) and kept is None
    if as_bytes and not isinstance(points, Converted):
        _in_order(points, code, layout.order, n_jobs)
    elif as_bytes and not codes_as_it_copies:
        _in_order(source, code_rows, layout.order, n_jobs)
    points = None  # freed before the copy comes
    if by_slot := kept is None:
        kept = _copy(source, layout.order, narrows, n_jobs, code_rows if codes_as_it_copies else None)
    return layout, screen, StoredRows(for_kernels(kept).ravel(), source.shape[1], 0, layout.order, by_slot)


def _points(space: Space, rows: Array) -> Array:
    return as_floats(rows) if space.points_are_rows else space.points(as_floats(rows))


def _in_order(rows: Array, use: _Use | None, order: Array, n_jobs: int | None, out: Array | None = None) -> None:
    """Gather rows[order] in pieces, perhaps into `out`, and `use` each piece while it is in the cache."""
    source = frozen(rows.view(np.uint8))

    def take(piece: slice) -> None:
        some = np.empty((piece.stop - piece.start, rows.shape[1]), rows.dtype) if out is None else out[piece]
        gather(source, order[piece], some.view(np.uint8))
        if use:
            use(piece, some)

    run_in_pieces(take, len(order), rows.shape[1] * max(rows.itemsize // 4, 1) + 32, n_jobs, BLOCK)


def _copy(rows: Array, order: Array, narrows: bool, n_jobs: int | None, use: _Use | None) -> Array:
    """rows[order], as bytes if it `narrows` and that loses nothing."""
    copy, lossless = np.empty((len(order), rows.shape[1]), np.uint8 if narrows else rows.dtype), list[bool]()

    def use_and_narrow(piece: slice, some: Array) -> None:
        lossless.append(narrow(frozen(as_floats(some)), copy[piece]))
        if use:
            use(piece, some)

    _in_order(rows, use_and_narrow if narrows else use, order, n_jobs, None if narrows else copy)
    return copy if all(lossless) else _copy(rows, order, False, n_jobs, None)


def _projected_and_copied(space: Space, rows: Array, narrows: bool, n_jobs: int | None) -> tuple[Array, Array]:
    """Both in the rows' own order, so that wide rows come from memory only once."""
    points = np.empty((len(rows), space.width), space.dtype)

    def project(piece: slice, some: Array) -> None:
        points[piece] = space.points(as_floats(some))

    return points, _copy(rows, np.arange(len(rows), dtype=np.int32), narrows, n_jobs, project)


def _empty_screen(space: Space, layout: Layout) -> ByteScreen:
    slots, words = len(layout.order), words_for(space.width)
    codes = Codes(aligned((slots, words), np.int32), *np.zeros((3, slots + 32), np.float32))
    coder = (
        EuclideanCoder(SMALLEST_STEP) if space.byte_range is None else ManhattanCoder(space.byte_range / byte_dot.LIMIT)
    )
    return ByteScreen(space.norm, coder, codes, layout.centres, np.full((1, words), OFFSET_WORD, np.int32))


def _float_screen(space: Space, points: Array, layout: Layout, partial: bool, n_jobs: int | None) -> FloatScreen:
    width, blocks = points.shape[1], packed(points, layout.order, BLOCK_SHIFT, n_jobs)
    if not partial or width <= _STRETCH or isinstance(space.norm, BitMismatches):
        return FloatScreen(space.norm, blocks, np.arange(width), width)
    with np.errstate(over="ignore", invalid="ignore"):
        return FloatScreen(space.norm, blocks, np.argsort(-sample_of(points, 256).var(axis=0)), _STRETCH)
