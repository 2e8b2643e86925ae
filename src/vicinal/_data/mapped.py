"""A memory-mapped file as rows. They are not copied, so every use first checks that the file is as it was."""

import contextlib
import mmap
import os
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from vicinal._data.rows import Builder, LocalShards, Rows, ShardStore, allocated, owners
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


class MappedRows(Rows):
    """The rows of `array` that have some numbers, or all, after each of the steps that `map` has added."""

    def __init__(self, array: Array) -> None:
        self._array, self._watch, self.dtype = np.asarray(array), _Watch(array), float_type(array.dtype)
        self._numbers: Array | None = None
        self._steps: tuple[Callable[[Array], Array], ...] = ()
        self.shape = array.shape

    def __getstate__(self) -> dict[str, Any]:
        self.check_unchanged()
        return vars(self) | {"_watch": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _array=np.asarray(state["_array"]), _watch=_Watch(state["_array"]))  # joblib maps it

    def __getitem__(self, chosen: slice | Array) -> Self:
        if self._numbers is None and isinstance(chosen, slice):
            return self._with(_array=(array := self._array[chosen]), shape=(len(array), self.shape[1]))
        if self._numbers is None:
            assert isinstance(chosen, np.ndarray)
            numbers = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        else:
            numbers = self._numbers[chosen]
        return self._with(_numbers=numbers, shape=(len(numbers), self.shape[1]))

    def read(self) -> Array:
        self.check_unchanged()
        stored = self._array if self._numbers is None else self._array[self._numbers]
        refuse_rounding(stored, "The mapped file")
        rows = np.require(stored, float_type(stored.dtype), ["C", "A"])
        for step in self._steps:
            rows = as_rows(step(rows), "X")
        return rows

    def map(self, function: Callable[[Array], Array]) -> Self:
        example = as_rows(function(np.zeros((1, self.shape[1]), self.dtype)), "X")
        return self._with(_steps=(*self._steps, function), shape=(len(self), example.shape[1]), dtype=example.dtype)

    def shards(self, builder_for: Callable[[slice], Builder]) -> ShardStore:
        return _file_shards(self, builder_for)

    def whole(self, purpose: str) -> Array:
        return rows if allocated(rows := self.read()) else rows.copy()

    def check_unchanged(self) -> None:
        self._watch.check()

    def _with(self, **changes: Any) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self) | changes)
        vars(other).pop("_extremes", None)
        return other


def _file_shards(rows: Rows, builder_for: Callable[[slice], Builder]) -> ShardStore:
    """A scan borrows its rows from the file, so its shard can be small enough to keep."""
    spans = even_spans(len(rows), -(-len(rows) // min(_SHARD_ROWS, SHARD_BYTES // rows.row_bytes + 1)))
    return LocalShards(rows, builder_for, spans, min(_KEPT_BYTES, _KEPT_SHARE * len(rows) * rows.row_bytes))
