"""Rows of float16 or of 8-bit integers. An index keeps them as they are, and makes floats of a few at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vicinal._kernels.search.compact import widen
from vicinal._runtime.arrays import Array, frozen

_COMPACT = frozenset(map(np.dtype, (np.float16, np.uint8, np.int8)))


def is_compact(rows: Any) -> bool:
    return getattr(rows, "dtype", None) in _COMPACT


def as_bytes(truths: Array) -> Array:
    """Booleans as 0 and 1. Some libraries write True as 255, which a view would show."""
    octets = truths.view(np.uint8)
    return octets if octets.max(initial=0) <= 1 else truths.astype(np.uint8)


def for_kernels(rows: Array) -> Array:
    """Numba has no float16, so kernels take its bits as uint16."""
    return rows.view(np.uint16) if rows.dtype == np.float16 else rows


def from_kernels(values: Array) -> Array:
    return values.view(np.float16) if values.dtype == np.uint16 else values


def as_floats(rows: Array) -> Array:
    if rows.dtype != np.float16:
        return rows.astype(np.float32) if rows.itemsize == 1 else rows
    floats = np.empty(rows.shape, np.float32)  # NumPy takes ten times as long
    widen(frozen(for_kernels(np.ascontiguousarray(rows))), floats)
    return floats


def stacked(parts: Sequence[Array]) -> Array:
    """Parts of unlike types become floats."""
    types = {part.dtype for part in parts}
    return np.concatenate(parts, dtype=types.pop() if len(types) == 1 else np.result_type(np.float32, *types))


class Converted:
    """What a function makes of the rows of `source`, a few at a time. It slices and takes as an array does."""

    def __init__(self, source: Any, convert: Callable[[Array], Array], width: int, dtype: Any) -> None:
        self.source, self._convert, self.shape, self.dtype = source, convert, (len(source), width), np.dtype(dtype)
        self.itemsize = self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: slice | Array, /) -> Array:
        return self._convert(self.source[chosen])

    def take(self, numbers: Array, /, axis: int) -> Array:
        return self._convert(self.source.take(numbers, 0))


def as_given(rows: Any) -> Array:
    """The inverse of `widened`."""
    return rows.source if isinstance(rows, Converted) else rows


def widened(rows: Any) -> Any:
    """Rows that give floats."""
    return Converted(rows, as_floats, rows.shape[1], np.float32) if is_compact(rows) else rows
