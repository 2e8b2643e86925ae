"""Rows of bytes as their own 8-bit codes, so that an index holds them only once.

A point must then be origin + step * (row - zero), for a row of bytes `zero`. Under a Euclidean metric the zero is the
cell's centre, rounded; a metric that scales each row has 0. Such codes have no error, which makes up for the coarser
codes of the queries.
"""

import math
from typing import Any

import numpy as np

from vicinal._data.compact import as_given
from vicinal._data.sampling import sample_of
from vicinal._kernels.search.codes import SMALLEST_STEP, ByteScreen, Codes, EuclideanCoder, words_for
from vicinal._kernels.search.compact import byte_squares
from vicinal._kernels.search.norms import Euclidean
from vicinal._kernels.search.words import WordRows
from vicinal._kernels.simd.byte_dot import NARROW_SUMS, flip_for
from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import run_in_pieces
from vicinal.metrics.products import BLOCK_SHIFT, Centres
from vicinal.search.cells import Layout
from vicinal.search.engine import packed
from vicinal.search.space import Space

# Where queries' codes would be this many times coarser than usual, codes beside the rows are worth their memory.
_COARSEST = 3.5
# A 16-bit sum takes half of the bytes of so many words.
_SEGMENT = 16


def own_codes(space: Space, rows: Any, layout: Layout, n_jobs: int | None) -> tuple[ByteScreen, WordRows] | None:
    """The screen, and the rows within it. None if the rows are no bytes, or the metric or the data rule it out."""
    metric, source = space.metric, as_given(rows)
    is_suited = isinstance(space.norm, Euclidean) and space.dtype == np.float32 and not space.is_projected
    if source.itemsize > 1 or not is_suited or not (space.points_are_rows or metric.scales_rows):
        return None
    if space.points_are_rows:
        origins, coarseness = np.rint(layout.centres), 1.0
        zeros = origins.astype(source.dtype)
    else:
        origins = np.tile(space.origin, (len(layout.centres), 1))
        zeros = np.zeros((len(origins), metric.width), source.dtype)
        keys = Centres(layout.centres, space.norm).nearest(space.points(sample_of(rows, 64), are_queries=True))[1]
        coarseness = space.scale / max(math.sqrt(np.median(keys)), SMALLEST_STEP)
    if coarseness > _COARSEST:
        return None

    words, zeros = packed(_words(source, space.width), layout.order, BLOCK_SHIFT, n_jobs), _words(zeros, space.width)
    words, zeros, sign = words.view(np.int32), zeros.view(np.int32), 0x80 * (source.dtype == np.int8)
    squares, fullest = np.zeros(len(layout.order)), [1]

    def measure(piece: slice) -> None:
        fullest.append(byte_squares(words, layout.spans[piece], zeros, _SEGMENT, squares))

    _flip(sign, words, zeros)
    run_in_pieces(measure, len(layout.spans), words.size // len(layout.spans) + 1, n_jobs)
    _flip(sign ^ flip_for(source.dtype == np.int8), words, zeros)

    coder = usual = EuclideanCoder(SMALLEST_STEP)
    if NARROW_SUMS:
        # Two products must fit 16 bits, and so must the sum of 32 after rounding, which adds up to √32 / 2 to a norm.
        coder = EuclideanCoder(SMALLEST_STEP, np.float32(1 / 64), np.float32(1 / (32767 / max(fullest) ** 0.5 - 3)))
    if coarseness * coder.per_norm / usual.per_norm > _COARSEST:
        return None
    codes = Codes(words.reshape(len(squares), -1), *_numbers(space, squares))
    blocks = words.view(source.dtype).reshape(-1, zeros.shape[1], 4 << BLOCK_SHIFT)
    return ByteScreen(space.norm, coder, codes, origins, zeros), WordRows(
        blocks, metric.width, BLOCK_SHIFT, layout.order, True
    )


def _words(rows: Array, width: int) -> Array:
    """Four bytes as one float32, the type that blocks are packed in."""
    missing = 4 * words_for(width) - rows.shape[1]
    return (np.pad(rows, ((0, 0), (0, missing))) if missing else rows).view(np.float32)


def _flip(mask: int, *arrays: Array) -> None:
    for each in arrays if mask else ():
        each.view(np.uint8)[:] ^= mask


def _numbers(space: Space, squares: Array) -> Array:
    """The steps, squares and errors of `Codes`, from the squares of the bytes."""
    numbers = np.zeros((3, len(squares) + 32), np.float32)
    steps, lowered, errors = numbers[:, : len(squares)]
    lowering = 1 - (space.width / 8 + 24) * 2.0**-23  # as in `EuclideanCoder`
    if space.points_are_rows:
        steps[:], lowered[:] = 1, squares * lowering
    else:
        steps[:], lowered[:] = space.metric.row_scales(squares) * space.scale, space.scale**2 * lowering
        errors[:] = 4e-7 * (space.scale + np.linalg.norm(space.origin))  # the rounding of point, origin and step
    return numbers
