"""Condensing: each row's nearest kept row, and the choice of the next rows to keep."""

from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._kernels.search.summation import Differences
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine


class Cells(NamedTuple):
    """Each row's *owner* is its nearest kept row, or -1. Among equals it is an enemy if any is, then the lowest."""

    labels: Array
    owners: Array
    distances: Array
    is_kept: Array


class Ruler(NamedTuple):
    """What an index needs to measure an exact distance."""

    distance: Any
    rescaled: Any
    rows: Array
    queries: Array  # The same rows, in the metric's exact form.
    scratch: Array


@inline
def _offer(cells: Cells, row: int, kept: int, distance: float) -> None:
    if distance > cells.distances[row]:
        return
    owner, label = cells.owners[row], cells.labels[row]
    if owner >= 0 and distance == cells.distances[row]:
        is_friend, was_friend = cells.labels[kept] == label, cells.labels[owner] == label
        if is_friend > was_friend or (is_friend == was_friend and kept > owner):
            return
    cells.owners[row], cells.distances[row] = kept, distance


@inline
def is_misclassified(cells: Cells, row: int) -> bool:
    return cells.owners[row] < 0 or cells.labels[cells.owners[row]] != cells.labels[row]


@subroutine
def _measure_again(ruler: Ruler, pair: Differences) -> float:
    return ruler.rescaled.between(pair, ruler.rows.shape[1], ruler.scratch)


@kernel
def offer_directly(cells: Cells, ruler: Ruler, kept: Array, rows: Array) -> None:
    """Offer every one of `kept` to every one of `rows`."""
    width = ruler.rows.shape[1]
    for row in rows:
        for candidate in kept:
            pair = Differences(ruler.rows, candidate * width, 1, ruler.queries, row * ruler.queries.shape[1])
            distance = ruler.distance.between(pair, width, ruler.scratch)
            _offer(cells, row, candidate, distance if distance == distance else _measure_again(ruler, pair))


@kernel
def offer_found(cells: Cells, found: Neighborhoods, kept: Array, rows: Array) -> None:
    """Offer what an index of `kept` found for `rows`."""
    for i in range(len(found.queries)):
        for entry in range(found.offsets[i], found.offsets[i + 1]):
            _offer(cells, rows[found.queries[i]], kept[found.rows[entry]], found.distances[entry])


@kernel
def keep_misclassified(cells: Cells, ruler: Ruler, rows: Array, added: Array) -> int:
    """Hart's step on each row in turn. List the rows that it keeps in `added`, and return their number."""
    count = 0
    for at in range(len(rows)):
        row = rows[at]
        if not cells.is_kept[row] and is_misclassified(cells, row):
            cells.is_kept[row], added[count] = True, row
            offer_directly(cells, ruler, added[count : count + 1], rows[at:])
            count += 1
    return count


@kernel
def central_members(rows: Array, unit: float, members: Array, offsets: Array, mean: Array, out: Array) -> None:
    """For each group members[offsets[g] : offsets[g + 1]], the first of the rows nearest to its mean."""
    for group in range(len(out)):
        first, stop = offsets[group], offsets[group + 1]
        for column in range(len(mean)):
            mean[column] = 0.0
        for at in range(first, stop):
            for column in range(len(mean)):
                mean[column] += rows[members[at], column] * unit
        for column in range(len(mean)):
            mean[column] /= stop - first
        least = np.inf
        for at in range(first, stop):
            key = 0.0
            for column in range(len(mean)):
                key += (rows[members[at], column] * unit - mean[column]) ** 2
            if key < least:
                least, out[group] = key, members[at]
