"""Users' rows, wherever they are.

validation   what counts as rows, and the errors for what does not
compact      rows of float16 or bytes, which an index keeps as they are
rows         one interface for rows in an array, in a file or on Dask
mapped       a memory-mapped file, read a shard at a time
dask_rows    a Dask array; cluster keeps its shards on the workers
duplicates   identical rows
sampling     repeatable samples
"""

from typing import Any

import numpy as np

from vicinal._data.mapped import MappedRows, is_large_map
from vicinal._data.rows import AnyRows, ArrayRows, Rows
from vicinal._data.validation import as_rows, is_dask

__all__ = ["AnyRows", "Rows", "checked_rows", "is_out_of_core", "rows_of", "whole"]


def is_out_of_core(values: Any) -> bool:
    """Whether the values are to be left where they are: in a large read-only memory map, or on Dask."""
    if type(values) is np.ndarray:
        return not values.flags.writeable and is_large_map(values)
    return not values.in_memory if isinstance(values, Rows) else is_large_map(values) or is_dask(values)


def rows_of(values: Any, name: str = "X", *, compact: bool = False) -> Rows:
    """Any table of numbers as `Rows`. Errors call it by `name`. A `compact` array becomes floats when read."""
    if isinstance(values, Rows):
        return values
    if not is_out_of_core(values):
        return ArrayRows(as_rows(values, name, compact=compact))
    if isinstance(values, np.ndarray):
        return MappedRows(values)
    try:
        from vicinal._data.dask_rows import DaskRows
    except ImportError as error:
        raise ImportError(
            f"{name} is a Dask array, which needs the extra vicinal[dask] ({error}). "
            'To install it, run: python -m pip install "dask[array,distributed]>=2026.11"'
        ) from error
    return DaskRows.of(values, name)


def checked_rows(values: Any, name: str, *, may_be_empty: bool = False, compact: bool = False) -> AnyRows:
    """`as_rows`, except for values that are out of core."""
    if is_out_of_core(values):
        return rows_of(values, name)
    return as_rows(values, name, may_be_empty=may_be_empty, compact=compact)


def whole(values: Any, purpose: str) -> Any:
    """`Rows.whole`. Anything else, such as a sparse matrix, is whole already."""
    return values.whole(purpose) if isinstance(values, Rows) else values
