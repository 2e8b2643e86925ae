"""Building the search tree, on all threads from its first split on. The tree does not depend on their number."""

import functools
import math
from typing import Any

import numpy as np

from vicinal._kernels.search.build_tree import (
    FAN,
    LEAF,
    Sapling,
    Splits,
    Tree,
    grow,
    share_out,
    sift_keys,
    split_scratch_in,
    widest_column,
)
from vicinal._kernels.search.norms import Norm
from vicinal._kernels.search.selection import SPARE
from vicinal._kernels.steps import NO_WORKSPACE, workspace_for
from vicinal._runtime.arrays import Array, aligned, even_spans, round_up, spans
from vicinal._runtime.threads import map_items, run, thread_count

# Runs of slots that one thread splits all the way down are between these sizes.
_SMALLEST_SUBTREE, _LARGEST_SUBTREE = 1 << 11, 1 << 19
# The fewest slots that are worth a thread's while in one split.
_SMALLEST_SHARE = 1 << 16
# Points of so many bytes stay in a core's cache.
_CACHED = 1 << 19
_SAMPLES = 4096


def grown(norm: Norm, points: Array, n_jobs: int | None) -> tuple[Tree, Array, Splits]:
    """The tree, the point in each of its slots, and the splits that lead to them."""
    size, width = points.shape
    slots = round_up(size, LEAF)
    levels, nodes, entries = _shape(slots // LEAF)
    splits = Splits(np.zeros(entries, np.int32), np.empty(entries, points.dtype))
    splits.values.fill(np.inf)
    leaves, boxes = aligned((slots * width,), points.dtype), aligned((nodes, width, 2, FAN), points.dtype)
    tree = Sapling(points, np.arange(slots + SPARE, dtype=np.int32), splits, leaves, boxes, levels)
    if size <= 2 * _SMALLEST_SUBTREE:
        _grow(tree, slice(0, size), entries * LEAF, LEAF)
    else:
        _grow_on_threads(tree, entries * LEAF, thread_count(n_jobs))
    return Tree(norm, leaves, boxes, levels, size), tree.order[:slots], splits


@functools.lru_cache(64)
def _shape(leaves: int) -> tuple[Array, int, int]:
    """The levels, and the numbers of nodes and of splits' entries."""
    levels = [(0, leaves)]
    while levels[-1][1] > FAN:
        nodes = -(-levels[-1][1] // FAN)
        levels.append((levels[-1][0] + nodes, nodes))
    return np.array(levels, np.int64), levels[-1][0] + 1, max(1 << (leaves - 1).bit_length(), 2)


@functools.lru_cache(64)
def _scratch_size(width: int, dtype: np.dtype, length: int, nearby: int) -> int:
    return split_scratch_in(NO_WORKSPACE, np.empty((0, width), dtype), length, nearby)[1]


def _grow(tree: Sapling, span: slice, longest: int, shortest: int) -> None:
    points, nearby = tree.points, 0
    # Narrow points that are far apart would each take a line of the cache.
    if shortest == LEAF and points.nbytes > 2 * _CACHED and (row_bytes := points.shape[1] * points.itemsize) < 64:
        nearby = min(1 << (_CACHED // 2 // row_bytes).bit_length(), longest)
    size = _scratch_size(points.shape[1], points.dtype, longest, nearby)
    grow(tree, span.start, span.stop, longest, shortest, nearby, workspace_for(size))


def _grow_on_threads(tree: Sapling, length: int, threads: int) -> None:
    size = len(tree.points)
    subtree = min(max(size // (2 * threads), _SMALLEST_SUBTREE) if threads > 1 else length, _LARGEST_SUBTREE)
    share = round_up(max(_SMALLEST_SHARE, -(-size // threads)), 16)
    while length > subtree:
        runs, shorter = [span for span in spans(size, length) if 2 * (span.stop - span.start) > length], length // 2
        if min(size, length) > max(1.5 * share, size / 2):
            _split_together(tree, runs, length, share, threads)
        else:
            # Each step costs a call for each run, so once there are runs for most threads they go all the way.
            if 2 * len(runs) > threads > 1:
                runs, shorter = list(spans(size, length)), 1 << subtree.bit_length() - 1
            run(functools.partial(_grow, tree, longest=length, shortest=shorter), runs, threads)
        length = shorter
    run(functools.partial(_grow, tree, longest=length, shortest=LEAF), spans(size, length), threads)
    if length < size:
        _grow(tree, slice(0, 0), LEAF, LEAF)


def _split_together(tree: Sapling, runs: list[slice], length: int, share: int, threads: int) -> None:
    """Halve runs that are too few to go round. A sample brackets each median, so few keys are left to select among."""
    points, order = tree.points, tree.order
    keys, rows = np.empty(len(order), points.dtype), np.empty(len(order), np.int32)
    brackets = [_bracket(tree, span, length) for span in runs]
    pieces = [
        (number, span.start + 16 * at.start, min(span.start + 16 * at.stop, span.stop))
        for number, span in enumerate(runs)
        for at in even_spans(-(-(span.stop - span.start) // 16), -(-(span.stop - span.start) // share))
    ]

    def sift(piece: tuple[int, int, int]) -> tuple[int, Array]:
        between = np.empty(piece[2] - piece[1] + SPARE, points.dtype)
        below, count = sift_keys(tree, piece[1], piece[2], *brackets[piece[0]], keys, rows, between)
        return below, between[:count]

    sifted, tasks = map_items(sift, pieces, threads), []
    for number, span in enumerate(runs):
        mine = [at for at, piece in enumerate(pieces) if piece[0] == number]
        below, between = np.array([sifted[at][0] for at in mine]), [sifted[at][1] for at in mine]
        if not 0 < length // 2 - below.sum() <= sum(map(len, between)):  # the sample has misled
            below, between = 0 * below, [keys[pieces[at][1] : pieces[at][2]] for at in mine]
        rank, pool = length // 2 - 1 - int(below.sum()), np.concatenate(between)
        pool.partition(rank)
        median, entry = pool[rank], (len(tree.splits.values) * LEAF + span.start) // length
        tree.splits.columns[entry], tree.splits.values[entry] = brackets[number][0], median
        below += [np.count_nonzero(each < median) for each in between]
        equal = np.array([np.count_nonzero(each == median) for each in between])
        sizes = np.concatenate([below, equal, [pieces[at][2] - pieces[at][1] for at in mine] - below - equal])
        places = (span.start + sizes.cumsum() - sizes).reshape(3, -1).T.copy()
        tasks += [(*pieces[at][1:], median, keys, rows, its) for at, its in zip(mine, places, strict=True)]
    size = _scratch_size(points.shape[1], points.dtype, share, 0)
    run(lambda task: share_out(tree, *task, workspace_for(size)), tasks, threads)


def _bracket(tree: Sapling, span: slice, length: int) -> tuple[int, Any, Any]:
    """The column to split, and two values that nearly always have its median between them."""
    points, count = tree.points, span.stop - span.start
    column = widest_column(points, tree.order, span.start, count, np.empty(points.shape[1] + 8, points.dtype))
    sample = points[:, column][tree.order[span][:: max(count // _SAMPLES, 1) | 1]]
    sample.sort()
    middle, margin = len(sample) * (length // 2) // count, 2 * math.isqrt(len(sample))
    high = sample[middle + margin] if middle + margin < len(sample) else points.dtype.type(np.inf)
    return column, sample[max(middle - margin, 0)], high
