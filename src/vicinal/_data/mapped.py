"""A memory-mapped file as rows. They are not copied, so every use first checks that the file is as it was."""

import contextlib
import mmap
import os
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from vicinal._data.rows import Builder, LocalShards, Rows, ShardStore, owners
from vicinal._data.validation import as_rows, float_type, is_real, refuse_rounding
from vicinal._runtime.arrays import Array, even_spans

# A map with up to this many bytes of floats is treated as any other array.
SMALL_BYTES = 1 << 28
# The most in a shard.
SHARD_BYTES, _SHARD_ROWS = 1 << 27, 1 << 21
# The shards that are kept between calls take at most so many bytes, and this share of the rows' size.
_KEPT_BYTES, _KEPT_SHARE = 640 * 10**6, 1 / 8


def is_large_map(values: Any) -> bool:
    if not isinstance(values, np.ndarray) or values.size <= SMALL_BYTES // 8:
        return False
    if values.flags.writeable or values.ndim != 2 or not is_real(values.dtype) or np.ma.isMaskedArray(values):
        return False
    # joblib maps what it hands to its workers. That fitted in memory, and the file will soon be gone.
    if "joblib_memmapping_folder" in _path_of(values):
        return False
    return _map_of(values) is not None and values.size * float_type(values.dtype).itemsize > SMALL_BYTES


def _map_of(array: Array) -> mmap.mmap | None:
    return next((owner for owner in owners(array) if isinstance(owner, mmap.mmap)), None)


def _path_of(array: Array) -> str:
    return next((str(owner.filename) for owner in owners(array) if getattr(owner, "filename", None)), "")


class _Watch:
    """Notices a change to the file under an array by its size, the time of its last write, and a few of its rows."""

    def __init__(self, array: Array) -> None:
        self._array, self._map, self._path, self._file = array, _map_of(array), _path_of(array), None
        # An open file is followed through renames, as the map is. A map may have no name, or have outlived it.
        with contextlib.suppress(OSError):
            self._file = os.open(self._path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._file)
        self._seen = self._look()
        self.check()

    def check(self) -> None:
        if self._seen is None or self._look() != self._seen:
            file = f"The file {self._path}" if self._path else "The file under a memory map"
            raise ValueError(
                f"{file} has changed since it was mapped, and its rows were not copied. Load and fit again"
            )

    def _look(self) -> tuple[int, bytes] | None:
        with contextlib.suppress(OSError):  # an anonymous map has no size
            if self._map is not None and self._map.size() < len(self._map):
                return None
        written = 0 if self._file is None else os.fstat(self._file).st_mtime_ns
        return written, self._array[:: len(self._array) // 16 + 1, :64].tobytes()


class LazyRows(Rows):
    """Rows that this process reads when they are needed."""

    def map(self, function: Callable[[Array], Array]) -> Rows:
        example = as_rows(function(np.zeros((1, self.shape[1]), self.dtype)), "X")
        return _Transformed(self, function, example)

    def shards(self, builder_for: Callable[[slice], Builder]) -> ShardStore:
        """A scan borrows its rows from the file, so its shard can be small enough to keep."""
        spans = even_spans(len(self), -(-len(self) // min(_SHARD_ROWS, SHARD_BYTES // self.row_bytes + 1)))
        return LocalShards(self, builder_for, spans, min(_KEPT_BYTES, _KEPT_SHARE * len(self) * self.row_bytes))


class MappedRows(LazyRows):
    """The rows of `array` that have these numbers, or all."""

    def __init__(self, array: Array, numbers: Array | None = None, watch: _Watch | None = None) -> None:
        self._array, self._numbers, self._watch = np.asarray(array), numbers, watch or _Watch(array)
        self.shape, self.dtype = (len(array if numbers is None else numbers), array.shape[1]), float_type(array.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        self.check_unchanged()
        return MappedRows, (self._array, self._numbers)

    def __getitem__(self, chosen: slice | Array) -> Self:
        if self._numbers is not None:
            return type(self)(self._array, self._numbers[chosen], self._watch)
        if isinstance(chosen, slice):
            return type(self)(self._array[chosen], None, self._watch)
        return type(self)(self._array, np.flatnonzero(chosen) if chosen.dtype == bool else chosen, self._watch)

    def read(self) -> Array:
        self.check_unchanged()
        stored = self._array if self._numbers is None else self._array[self._numbers]
        refuse_rounding(stored, "The mapped file")
        return np.require(stored, self.dtype, ["C", "A"])

    def check_unchanged(self) -> None:
        self._watch.check()


class _Transformed(LazyRows):
    def __init__(self, rows: Rows, function: Callable[[Array], Array], example: Array) -> None:
        self._rows, self._function, self._example = rows, function, example
        self.shape, self.dtype = (len(rows), example.shape[1]), example.dtype

    def __getitem__(self, chosen: slice | Array) -> Self:
        return type(self)(self._rows[chosen], self._function, self._example)

    def read(self) -> Array:
        return as_rows(self._function(self._rows.read()), "X")

    def check_unchanged(self) -> None:
        self._rows.check_unchanged()


class ExtendedRows(LazyRows):
    """A file's rows, and then more that are in memory. Some are chosen by a plain slice or ascending numbers."""

    def __init__(self, file: Rows, more: Array) -> None:
        if isinstance(file, ExtendedRows):
            more, file = np.concatenate([file._more, more]), file._file
        self._file: Rows = file
        self._more: Array = more
        self.shape, self.dtype = (len(file) + len(more), file.shape[1]), np.promote_types(file.dtype, more.dtype)

    def __getitem__(self, chosen: slice | Array) -> Self:
        size = len(self._file)
        if isinstance(chosen, slice):
            start, stop, _ = chosen.indices(len(self))
            return type(self)(self._file[start:stop], self._more[max(start - size, 0) : max(stop - size, 0)])
        return type(self)(self._file[chosen[chosen < size]], self._more[chosen[chosen >= size] - size])

    def read(self) -> Array:
        return np.concatenate([self._file.read(), self._more]) if len(self._more) else self._file.read()

    def check_unchanged(self) -> None:
        self._file.check_unchanged()
