"""Loops over rows of float16 or of bytes."""

import numpy as np

from vicinal._kernels.simd import convert, item, largest, load, load_like, maximum, spread, store
from vicinal._kernels.simd.target import BLOCK
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import kernel


@kernel
def widen(values: Array, out: Array) -> None:
    whole = out.size & -16
    for at in range(0, whole, 16):
        store(out, at, load_like(values, at, 1, spread(out, 0, 16)))
    for at in range(whole, out.size):
        store(out, at, load_like(values, at, 1, spread(out, 0, 1)))


@kernel
def byte_squares(words: Array, spans: Array, zeros: Array, segment: int, squares: Array) -> int:
    """For each (first slot, last slot, cell), the squared distances of transposed unsigned bytes to zeros[cell].

    Return the largest part of one that lies in the first two or the last two bytes of a `segment` of words.
    """
    count, fullest = zeros.shape[1], spread(np.int32, 0, BLOCK)
    for panel in range(len(spans)):
        for slot in range(spans[panel, 0], spans[panel, 1], BLOCK):
            total = spread(np.float64, 0, BLOCK)
            for start in range(0, count, segment):
                low = high = spread(np.int32, 0, BLOCK)
                for word in range(start, min(start + segment, count)):
                    x, zero = (
                        load(words, slot * count + word * BLOCK, BLOCK),
                        item(zeros, spans[panel, 2] * count + word),
                    )
                    a, b = (x & 255) - (zero & 255), (x >> 8 & 255) - (zero >> 8 & 255)
                    c, d = (x >> 16 & 255) - (zero >> 16 & 255), (x >> 24) - (zero >> 24 & 255)
                    low, high = low + a * a + b * b, high + c * c + d * d
                fullest, total = maximum(fullest, maximum(low, high)), total + convert(low + high, total)
            store(squares, slot, total)
    return largest(fullest)
