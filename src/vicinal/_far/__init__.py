"""Rows that are not in this process's memory: large read-only memory maps, and Dask arrays.

rows      what can be done with such rows, and with shards made of them
mapped    a file, read a shard at a time
chunked   a Dask array
cluster   shards that stay on Dask's workers
footprint the memory that a shard takes
allocator a worker's memory during a task
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal._far.footprint import allocated
from vicinal._far.mapped import MappedRows, is_large_map
from vicinal._far.rows import AnyRows, FarRows, each_piece, extremes, gathered, map_rows, whole
from vicinal._runtime.arrays import as_rows, is_dask

__all__ = [
    "AnyRows",
    "FarRows",
    "allocated",
    "any_rows",
    "each_piece",
    "extremes",
    "far_rows",
    "gathered",
    "is_far",
    "map_rows",
    "whole",
]


def is_far(values: Any) -> bool:
    return is_large_map(values) or (type(values) is not np.ndarray and (isinstance(values, FarRows) or is_dask(values)))


def far_rows(values: Any, name: str) -> FarRows | None:
    """The values as rows that are left where they are, or None if they belong in memory."""
    if not is_far(values):
        return None
    if isinstance(values, FarRows):
        return values
    if isinstance(values, np.ndarray):
        return MappedRows(np.asarray(values), None, ())
    try:
        from vicinal._far.chunked import DaskRows
    except ImportError as error:
        raise ImportError(
            f"{name} is a Dask array, which needs the extra vicinal[dask] ({error}). "
            'To install it, run: python -m pip install "dask[array,distributed]>=2026.11"'
        ) from error
    return DaskRows.of(values, name)


def any_rows(values: ArrayLike | FarRows, name: str) -> AnyRows:
    far = far_rows(values, name)
    return as_rows(values, name) if far is None else far
