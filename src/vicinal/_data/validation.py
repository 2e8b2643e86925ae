"""What counts as rows, and the errors for what does not."""

from typing import Any

import numpy as np

from vicinal._runtime.arrays import Array

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
# Past this, float64 holds only some of the integers.
_LARGEST_EXACT = 2**53


def as_rows(values: Any, name: str, *, may_be_empty: bool = False) -> Array:
    """A C-contiguous 2-D array of float32, where that loses nothing, or else of float64. It may be `values` itself."""
    if type(values) is np.ndarray:
        is_float_table = values.ndim == 2 and values.size and values.dtype in _FLOATS
        if is_float_table and values.flags.c_contiguous and values.flags.aligned:
            return values
    else:
        refuse_dask(values, name)
        refuse_masked(values, name)
        if hasattr(values, "tocsr"):
            raise ValueError(f"{name} is sparse, which is not supported; pass {name}.toarray()")
        if str(getattr(values, "dtype", "")) == "torch.bfloat16":  # NumPy cannot read it
            values = values.float()
    try:
        rows = np.asarray(values)
        if rows.dtype.kind == "O":
            rows = rows.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be a table of numbers with rows of equal length: {error}") from error
    if not is_real(rows.dtype):
        raise ValueError(f"{name} must hold real numbers, not {rows.dtype}")
    if rows.ndim != 2:
        hint = "; reshape(-1, 1) makes it one column, and reshape(1, -1) one row" if rows.ndim == 1 else ""
        raise ValueError(f"{name} must be a 2-D array, but its shape is {rows.shape}{hint if rows.size else ': empty'}")
    if rows.size == 0 and not (may_be_empty and rows.shape[1]):
        raise ValueError(f"{name} is empty: its shape is {rows.shape}")
    rows = np.require(rows, float_type(rows.dtype), ["C", "A"])
    refuse_merging(large_integers(values, rows), name)
    return rows


def is_real(dtype: np.dtype[Any]) -> bool:
    """Types from other packages, such as bfloat16, are of no kind that NumPy names."""
    return dtype.kind in "biuf" or np.can_cast(dtype, np.float32)


def refuse_masked(values: Any, name: str) -> None:
    """NumPy would drop the mask, also those of a list's rows, and use what lies under it."""
    parts = values if isinstance(values, list | tuple) else [values]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise ValueError(f"{name} has masked (missing) values")


def large_integers(values: Any, rows: Array) -> dict[int, Array]:
    """By column, the distinct integers among `values` that `rows`, the same values as floats, may have rounded."""
    if rows.dtype != np.float64 or getattr(getattr(values, "dtype", None), "kind", "") == "f" or not rows.size:
        return {}
    if max(np.fmax.reduce(rows, None), -np.fmin.reduce(rows, None)) < _LARGEST_EXACT:
        return {}
    # A frame or a list may mix integers with floats, which a conversion of the whole would round.
    table = values if hasattr(values, "columns") else np.asarray(values, None if hasattr(values, "dtype") else object)
    found, is_large = {}, np.abs(rows) >= _LARGEST_EXACT
    for column in np.flatnonzero(is_large.any(axis=0)).tolist():
        large = np.asarray(getattr(table, "iloc", table)[:, column])[is_large[:, column]]
        if large.dtype == object:
            large = np.array([int(each) for each in large if isinstance(each, int | np.integer)], object)
        if large.dtype.kind in "iuO" and len(large):
            found[column] = np.unique(large)
    return found


def refuse_merging(integers: dict[int, Array], name: str) -> None:
    """Refuse ascending integers of which two become one float."""
    for column, values in integers.items():
        if len(same := np.flatnonzero(np.diff(values.astype(np.float64)) == 0)):
            raise ValueError(
                f"{name} has the integers {values[same[0]]} and {values[same[0] + 1]} in column {column}, which "
                "float64 cannot tell apart. Subtract an origin from the column, or take a coarser unit"
            )


def refuse_rounding(piece: Array, name: str) -> None:
    """For rows that are only seen in pieces, where any integer that is rounded may merge with one elsewhere."""
    if piece.dtype.kind in "iu" and piece.itemsize == 8:
        for values in large_integers(piece, piece.astype(np.float64)).values():
            with np.errstate(invalid="ignore"):
                rounded = values[values.astype(np.float64).astype(values.dtype) != values]
            if len(rounded):
                raise ValueError(
                    f"{name} has the integer {rounded[0]}, which float64 cannot tell from its neighbours. "
                    "Subtract an origin from the column, or take a coarser unit"
                )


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
