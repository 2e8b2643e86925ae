"""DROP's rule: a row goes unless it helps its *associates*, the rows that have it among their k nearest."""

from typing import NamedTuple

from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel, subroutine


class Queue(NamedTuple):
    """Lists ordered by (distance, row). What is unread of list i lies at cursors[i] : stops[i]."""

    cursors: Array
    stops: Array
    distances: Array
    rows: Array


class Associates(NamedTuple):
    """Associate i is row rows[i]. Its neighbours come from two queues: rows on trial, and rows that stay for now."""

    rows: Array
    nearest: Array  # (associates, k + 1): the nearest rows still kept, then -1 if there are too few.
    on_trial: Queue
    staying: Queue


class KeptRows(NamedTuple):
    labels: Array
    is_kept: Array
    class_sizes: Array  # Of the kept rows.


@inline
def _comes_first(one: Queue, other: Queue, i: int) -> bool:
    here, there = one.cursors[i], other.cursors[i]
    if here == one.stops[i] or there == other.stops[i]:
        return there == other.stops[i]
    if one.distances[here] == other.distances[there]:
        return one.rows[here] < other.rows[there]
    return one.distances[here] < other.distances[there]


@subroutine
def _next_neighbor(associates: Associates, i: int, is_kept: Array) -> int:
    while True:
        queue = associates.on_trial if _comes_first(associates.on_trial, associates.staying, i) else associates.staying
        if queue.cursors[i] == queue.stops[i]:
            return -1
        row = queue.rows[queue.cursors[i]]
        queue.cursors[i] += 1
        if is_kept[row] and row != associates.rows[i]:
            return row


@subroutine
def _vote(nearest: Array, i: int, left_out: int, labels: Array) -> int:
    """The class of the k + 1 nearest less the one in place `left_out`. A tied vote goes to the nearest."""
    winner, most = -1, 0
    for place in range(nearest.shape[1]):
        if place != left_out and nearest[i, place] >= 0:
            label, count = labels[nearest[i, place]], 0
            for other in range(place, nearest.shape[1]):
                count += other != left_out and nearest[i, other] >= 0 and labels[nearest[i, other]] == label
            if count > most:
                winner, most = label, count
    return winner


@inline
def _place_of(row: int, nearest: Array, i: int) -> int:
    place = 0
    while place < nearest.shape[1] and nearest[i, place] != row:
        place += 1
    return place


@kernel
def fill_nearest(associates: Associates, is_kept: Array) -> None:
    for i in range(len(associates.rows)):
        for place in range(associates.nearest.shape[1]):
            associates.nearest[i, place] = _next_neighbor(associates, i, is_kept)


@kernel
def drop_unhelpful(training: KeptRows, associates: Associates, rows: Array, offsets: Array, listers: Array) -> None:
    """Try each of `rows` in turn. The associates whose queue holds rows[j] are listers[offsets[j] : offsets[j + 1]]."""
    labels, is_kept, class_sizes = training
    nearest, k = associates.nearest, associates.nearest.shape[1] - 1
    for j in range(len(rows)):
        row, benefit = rows[j], 0
        for at in range(offsets[j], offsets[j + 1]):
            i = listers[at]
            place, label = _place_of(row, nearest, i), labels[associates.rows[i]]
            if place < k:
                benefit += int(_vote(nearest, i, k, labels) == label) - int(_vote(nearest, i, place, labels) == label)
        if benefit > 0 or class_sizes[labels[row]] == 1:
            continue
        is_kept[row] = False
        class_sizes[labels[row]] -= 1
        for at in range(offsets[j], offsets[j + 1]):
            i = listers[at]
            place = _place_of(row, nearest, i)
            if place <= k:
                for later in range(place, k):
                    nearest[i, later] = nearest[i, later + 1]
                nearest[i, k] = _next_neighbor(associates, i, is_kept)
