"""Laying out and dividing arrays."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

_CACHE_LINE = 64

# glibc hands every large block back to the system until it has seen a larger one freed, up to 32 MB. Without this,
# each batch's workspace would be paged in anew, which takes a fifth of a small search's time.
np.empty(30 << 20, np.uint8)


def frozen(array: Array) -> Array:
    """A read-only view. Kernels compile anew for a read-only array, so users' arrays always reach them as one."""
    if not array.flags.writeable:
        return array
    view = array.view()
    view.setflags(write=False)
    return view


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An empty array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 1 << 12:  # too small to repay the trouble
        return np.empty(shape, dtype)
    room = np.empty(size + _CACHE_LINE, np.uint8)
    start = -room.__array_interface__["data"][0] % _CACHE_LINE
    return room[start : start + size].view(dtype).reshape(shape)


def spans(count: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` that cover range(count)."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def even_spans(count: int, parts: int) -> list[slice]:
    """At most `parts` slices of nearly equal length, none of them empty."""
    return list(spans(count, -(-count // parts)))


def split_at(values: Array, offsets: Array) -> Array:
    """An object array of the views between consecutive offsets."""
    pieces = (values[start:end] for start, end in pairwise(offsets.tolist()))
    return np.fromiter(pieces, object, len(offsets) - 1)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def padded(rows: Array, multiple: int) -> Array:
    """With copies of the last row, if any are needed to make their number a multiple."""
    return rows.take(np.arange(round_up(len(rows), multiple)), axis=0, mode="clip") if len(rows) % multiple else rows


def unit_for(peak: float) -> float:
    """A power of two that brings a magnitude near 1. Multiplying by it rounds nothing."""
    return 2.0 ** min(-math.frexp(peak)[1], 1023)
