"""Checking and laying out the arrays that users pass."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]

_CACHE_LINE = 64
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))

# glibc hands every large block back to the system until it has seen a larger one freed, up to 32 MB. Without this,
# each batch's workspace would be paged in anew, which takes a fifth of a small search's time.
np.empty(30 << 20, np.uint8)


def as_rows(values: ArrayLike, name: str) -> Array:
    """A C-contiguous 2-D array of float32, where that loses nothing, or else of float64. It may be `values` itself."""
    if type(values) is np.ndarray:
        if (
            values.ndim == 2
            and values.size
            and values.dtype in _FLOATS
            and values.flags.c_contiguous
            and values.flags.aligned
        ):
            return values
    else:
        refuse_dask(values, name)
        if hasattr(values, "tocsr"):
            raise ValueError(f"{name} is sparse, which is not supported; pass {name}.toarray()")
        if np.ma.is_masked(values):
            raise ValueError(f"{name} has masked (missing) values")
    try:
        rows = np.asarray(values)
        if rows.dtype.kind == "O":
            rows = rows.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a table of numbers with rows of equal length: {error}") from error
    if rows.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {rows.dtype}")
    if rows.ndim != 2:
        hint = "; reshape(-1, 1) makes it one column, and reshape(1, -1) one row" if rows.ndim == 1 else ""
        raise ValueError(f"{name} must be a 2-D array, but its shape is {rows.shape}{hint if rows.size else ': empty'}")
    if rows.size == 0:
        raise ValueError(f"{name} is empty: its shape is {rows.shape}")
    return np.ascontiguousarray(rows, float_type(rows.dtype))


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def is_dask(values: Any) -> bool:
    return hasattr(type(values), "__dask_graph__") and values.__dask_graph__() is not None


def refuse_dask(values: Any, name: str) -> None:
    """NumPy would silently gather a Dask array, however large."""
    if is_dask(values):
        raise dask_refusal(name)


def dask_refusal(name: str, purpose: str = "this call") -> TypeError:
    return TypeError(
        f"{name} is on Dask, which is not supported for {purpose}: it needs all rows in one process. "
        f"If they fit, pass {name}.compute()."
    )


def largest_magnitude(rows: Array, name: str, first_row: int = 0) -> float:
    """The largest absolute value. NaN and infinity are refused, with their place."""
    peak = (
        float(np.maximum.reduce(np.abs(rows), None)) if rows.size < 4096 else max(float(rows.max()), -float(rows.min()))
    )
    if not peak < np.inf:
        row, column = np.argwhere(~np.isfinite(rows))[0]
        what = "NaN" if np.isnan(rows[row, column]) else "infinity"
        raise ValueError(f"{name} contains {what}, at row {first_row + row}, column {column}")
    return peak


def column_extremes(rows: Array) -> tuple[Array, Array]:
    """The least and the greatest value of each column. NumPy is slow on narrow rows, so it gets many side by side."""
    count, width = rows.shape
    if not 1 < width < 32 or count < 512 or not rows.flags.c_contiguous:
        return rows.min(axis=0), rows.max(axis=0)
    long, rest = rows[: count - count % 64].reshape(-1, 64 * width), rows[-64:]
    low, high = (f.reduce(f(f.reduce(long).reshape(64, width), rest)) for f in (np.minimum, np.maximum))
    return low, high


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


def split_at(values: Array, offsets: Array) -> Array:
    """An object array of the views between consecutive offsets."""
    pieces = (values[start:end] for start, end in pairwise(offsets.tolist()))
    return np.fromiter(pieces, object, len(offsets) - 1)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def unit_for(peak: float) -> float:
    """A power of two that brings a magnitude near 1. Multiplying by it rounds nothing."""
    return 2.0 ** min(-math.frexp(peak)[1], 1023)
