"""What counts as rows, and the errors for what does not."""

from typing import Any, NamedTuple

import numpy as np

from vicinal._data.compact import as_bytes, is_compact
from vicinal._runtime.arrays import Array

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
# Past this, float64 holds only some of the integers.
_LARGEST_EXACT = 2**53


def as_rows(values: Any, name: str, *, may_be_empty: bool = False, compact: bool = False) -> Array:
    """A C-contiguous 2-D array of float32, where that loses nothing, or else of float64. It may be `values` itself.

    With `compact`, float16 and 8-bit integers stay as they are, and booleans become bytes.
    """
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
    if compact and (is_compact(rows) or rows.dtype == bool):
        return np.require(as_bytes(rows) if rows.dtype == bool else rows, requirements=["C", "A"])
    rows = np.require(rows, float_type(rows.dtype), ["C", "A"])
    for column, integers in large_integers(values).items():
        _refuse_merging(integers[:-1], integers[1:], column, name)
    return rows


def is_real(dtype: np.dtype[Any]) -> bool:
    """Types from other packages, such as bfloat16, are of no kind that NumPy names."""
    return dtype.kind in "biuf" or np.can_cast(dtype, np.float32)


def refuse_masked(values: Any, name: str) -> None:
    """NumPy would drop the mask, also those of a list's rows, and use what lies under it."""
    if type(values) is np.ndarray:
        return
    for part in values if isinstance(values, (list, tuple)) else [values]:
        if isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part):
            raise ValueError(f"{name} has masked (missing) values")


def large_integers(values: Any) -> dict[int, Array]:
    """By column, the distinct integers in a table that are so large that float64 may round them."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and (dtype.kind == "f" or dtype.itemsize < 8):
        return {}
    # A frame or a list may mix integers with floats, and then a conversion of the whole has rounded them already.
    rows, found = np.asarray(values), {}
    if rows.dtype.kind not in "iufO" or rows.itemsize < 8 or rows.ndim != 2 or not rows.size:
        return {}
    rows = rows.astype(np.float64) if rows.dtype == object else rows
    if max(float(np.fmax.reduce(rows, None)), -float(np.fmin.reduce(rows, None))) < _LARGEST_EXACT:
        return {}
    table = values if hasattr(values, "dtypes") else rows if rows.dtype.kind != "f" else np.asarray(values, object)
    is_large = np.abs(rows.astype(np.float64)) >= _LARGEST_EXACT
    for column in np.flatnonzero(is_large.any(axis=0)).tolist():
        large = np.asarray(getattr(table, "iloc", table)[:, column])[is_large[:, column]]
        if large.dtype == object:
            large = np.array([int(each) for each in large if isinstance(each, int | np.integer)], object)
        if large.dtype.kind in "iuO" and len(large):
            found[column] = np.unique(large)
    return found


def _refuse_merging(some: Array, others: Array, column: int, name: str) -> None:
    if len(clashes := np.flatnonzero((some.astype(np.float64) == others.astype(np.float64)) & (some != others))):
        raise ValueError(
            f"{name} has an integer in column {column} that float64 cannot tell from another: {some[clashes[0]]} and "
            f"{others[clashes[0]]}. Subtract an origin from the column, or take a coarser unit"
        )


def _column_names(values: Any) -> list[str] | None:
    names = getattr(values, "column_names", getattr(values, "columns", None))  # Arrow's `columns` are the values
    return None if names is None else [str(name) for name in names]


class Columns(NamedTuple):
    """What floats do not keep of a table's columns, and later tables must agree with: names, and large integers."""

    names: list[str] | None = None
    integers: dict[int, Array] | None = None

    @classmethod
    def of(cls, values: Any) -> "Columns":
        if type(values) is np.ndarray and values.dtype in _FLOATS:
            return NO_COLUMNS
        names = _column_names(values)
        is_at_hand = names is not None or type(values) in (np.ndarray, list, tuple)
        return cls(names, (is_at_hand and large_integers(values)) or None)

    def check(self, values: Any, name: str) -> None:
        """For a table that `as_rows` takes."""
        if self.names is None and self.integers is None:
            return
        other = self.of(values) if self.integers else Columns(_column_names(values))
        if self.names and other.names and self.names != other.names:
            # A frame that was given no names has numbers, which say nothing unless they are reordered.
            are_named = not any("".join(names).isdigit() for names in (self.names, other.names))
            if are_named or sorted(self.names) == sorted(other.names):
                raise ValueError(f"{name} has the columns {other.names}, but the index has {self.names}, in that order")
        self.check_integers(other, name)

    def check_integers(self, other: "Columns", name: str) -> None:
        for column, integers in (other.integers or {}).items():
            if (known := (self.integers or {}).get(column)) is not None:
                above = np.minimum(known.searchsorted(integers), len(known) - 1)
                _refuse_merging(np.tile(integers, 2), known[np.append(above, np.maximum(above - 1, 0))], column, name)

    def extended(self, values: Any) -> "Columns":
        self.check(values, "X")
        if not (added := large_integers(values)):
            return self
        integers = dict(self.integers or {})
        for column, more in added.items():
            known = integers.get(column, more)
            integers[column] = np.union1d(known, more if more.dtype == known.dtype else more.astype(object))
        return Columns(self.names, integers)

    def state(self) -> dict[str, Any]:
        """For pickles and model files, which take neither integer keys nor arrays of objects."""
        integers = self.integers and [[column, each.astype(str)] for column, each in self.integers.items()]
        return {name: value for name, value in (("columns", self.names), ("large_integers", integers)) if value}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Columns":
        pairs = state.get("large_integers", ())
        return cls(state.get("columns"), {at: np.array(list(map(int, each)), object) for at, each in pairs} or None)


NO_COLUMNS = Columns()


def refuse_rounding(piece: Array, name: str) -> None:
    """For rows that are only seen in pieces, where any integer that is rounded may merge with one elsewhere."""
    if piece.dtype.kind in "iu" and piece.itemsize == 8:
        for values in large_integers(piece).values():
            with np.errstate(invalid="ignore"):
                rounded = values[values.astype(np.float64).astype(values.dtype) != values]
            if len(rounded):
                raise ValueError(
                    f"{name} has the integer {rounded[0]}, which float64 cannot tell from its neighbours. "
                    "Subtract an origin from the column, or take a coarser unit"
                )


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype in _FLOATS else np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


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
    if 0 < rows.size < 4096:  # a reduction takes longer to start than this takes in all
        peak = float((sizes := np.abs(rows)).item(sizes.argmax()))
    else:
        peak = max(float(rows.max(initial=0)), -float(rows.min(initial=0)))
    if not peak < np.inf:
        row, column = np.argwhere(~np.isfinite(rows))[0]
        what = "NaN" if np.isnan(rows[row, column]) else "infinity"
        raise ValueError(f"{name} contains {what}, at row {first_row + row}, column {column}")
    return peak


def column_extremes(rows: Array) -> tuple[Array, Array]:
    """The least and the greatest value of each column. NumPy is slow on narrow rows, so it gets many side by side."""
    count, width = rows.shape
    if not 1 < width < 32 or not rows.flags.c_contiguous:
        return rows.min(axis=0), rows.max(axis=0)
    if count < 512:
        columns = rows.T.copy()
        return np.minimum.reduce(columns, 1), np.maximum.reduce(columns, 1)
    long, rest = rows[: count - count % 64].reshape(-1, 64 * width), rows[-64:]
    low, high = (f.reduce(f(f.reduce(long).reshape(64, width), rest)) for f in (np.minimum, np.maximum))
    return low, high
