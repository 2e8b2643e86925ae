"""Joining the answers of several shards."""

from collections.abc import Sequence

import numpy as np

from vicinal._kernels.search.duplicates import Duplicates, list_members
from vicinal._kernels.search.ranking import Neighborhoods, append_lists
from vicinal._runtime.arrays import Array
from vicinal.search.engine import entries_for, ranked


def merged(parts: Sequence[Neighborhoods], n_queries: int, k: int) -> Neighborhoods:
    """For each query in turn, the k nearest of all that the parts list for it and their ties, or all if k is 0.

    A part may cover any of the queries, in any order. The parts must number their rows alike.
    """
    ends = np.zeros(n_queries + 1, np.int64)
    for part in parts:
        ends[part.queries + 1] += part.offsets[1:] - part.offsets[:-1]
    ends.cumsum(out=ends)
    listed, cursors = entries_for(int(ends[-1])), ends.copy()
    for part in parts:
        append_lists(part, cursors, listed)
    return ranked(np.arange(n_queries), ends, listed, np.full(n_queries, np.inf), k)


def kth_distances(parts: Sequence[Neighborhoods], n_queries: int, k: int, radii: Array | None) -> Array:
    """For each query, the least k-th distance in any one of the parts. Where all its lists are short, its radius."""
    bounds = np.full(n_queries, np.inf) if radii is None else radii.copy()
    for queries, offsets, distances, _ in parts:
        kth = offsets[:-1] + (k - 1)
        is_full = kth < offsets[1:]
        np.minimum.at(bounds, queries[is_full], distances[kth[is_full]])
    return bounds


def rows_listed(found: Neighborhoods, copies: Duplicates | None) -> Array:
    """How many rows each list stands for."""
    if copies is None:
        return np.diff(found.offsets)
    sizes = copies.offsets[found.rows + 1] - copies.offsets[found.rows]
    return np.diff(np.append(0, sizes.cumsum())[found.offsets])


def with_members(found: Neighborhoods, copies: Duplicates, k: int) -> Neighborhoods:
    """Lists of groups as lists of rows: at least the first k, or all if k is 0."""
    ends, room = np.empty_like(found.offsets), len(found.rows) + k * len(found.queries)
    while True:
        listed = entries_for(room)
        list_members(found, copies, k, ends, listed)
        if ends[-1] <= room:
            return ranked(found.queries, ends, listed, np.full(len(found.queries), np.inf), 0)
        room = int(ends[-1])
