"""Gabriel editing. Two rows share an edge if no other lies strictly inside the sphere that has them as its diameter.

A row's nearest neighbours hide most of space from it. Each row walks a tree of boxes to the next enemy that they do not
hide, and one search from the midpoint of the two either confirms their edge or finds one more row that blocks the view.
"""

import numpy as np

from vicinal._data.validation import largest_magnitude
from vicinal._kernels.learning.half_spaces import LEAF, MIXED, BoxTree, next_visible
from vicinal._runtime.arrays import Array, spans, unit_for
from vicinal._runtime.threads import run
from vicinal.search import Index

# A row starts with its nearest neighbours as blockers, and has room for as many that it finds later.
_BLOCKERS = 16
_WORK_PER_CALL = 1 << 27


def gabriel_ends(rows: Array, labels: Array, n_jobs: int | None) -> Array:
    """Which of some distinct rows have an edge to another class. MIXED rows are their own enemies."""
    points = _near_origin(rows)
    index, tree = Index(points, n_jobs=n_jobs), _grow_tree(points, labels)
    k = min(_BLOCKERS, len(points) - 1)
    blockers = np.tile(index.query(None, k)[1], 2)
    is_end, cursors = labels == MIXED, np.zeros(len(points), np.int64)
    walkers = tree.slots[tree.slots >= 0]
    enemies, turn = blockers[walkers, np.argmax(labels[blockers[walkers]] != labels[walkers, None], axis=1)], 0
    # The rows of a dominant class would spend their walks among each other, so they get a tree of the rest.
    is_dominant = labels == np.bincount(labels[labels != MIXED]).argmax()
    is_dominant &= 0.75 < is_dominant.mean() < 1
    of_rest = _grow_part(points, labels, np.flatnonzero(~is_dominant)) if is_dominant.any() else tree
    while len(walkers):
        for piece in spans(len(walkers), (1 << 22) // points.shape[1] + 1):
            is_pair = labels[walkers[piece]] != labels[enemies[piece]]
            a, b = walkers[piece][is_pair], enemies[piece][is_pair]
            inside = _row_between(index, points, a, b)
            is_end[a[inside < 0]] = is_end[b[inside < 0]] = True
            blockers[a, -1 - turn % k] = np.where(inside < 0, b, inside)
        walkers, turn = walkers[~is_end[walkers]], turn + 1
        enemies = np.empty_like(walkers)
        for part, boxes in ((is_dominant[walkers], of_rest), (~is_dominant[walkers], tree)):
            enemies[part] = _walk(points, labels, boxes, blockers, walkers[part], cursors, n_jobs)
        walkers, enemies = walkers[enemies >= 0], enemies[enemies >= 0]
    return is_end


def _near_origin(rows: Array) -> Array:
    """The rows moved and scaled without any rounding, so that midpoints keep their digits and products their range."""
    points = rows * np.float64(unit_for(largest_magnitude(rows, "X")))
    low, high = points.min(axis=0), points.max(axis=0)
    # Numbers within a factor of two of each other subtract exactly.
    points -= np.where((high <= 2 * low) | (low >= 2 * high), low, 0)
    points *= unit_for(largest_magnitude(points, "X"))
    return points


def _walk(
    points: Array, labels: Array, tree: BoxTree, blockers: Array, walkers: Array, cursors: Array, n_jobs: int | None
) -> Array:
    enemies = np.empty_like(walkers)
    pieces = spans(len(walkers), max(_WORK_PER_CALL // points.size, 1024 if points.shape[1] <= 4 else 1))
    run(lambda at: next_visible(points, labels, tree, blockers, walkers[at], cursors, enemies[at]), pieces, n_jobs)
    return enemies


def _row_between(index: Index, points: Array, a: Array, b: Array) -> Array:
    """For each pair a row inside its sphere, or -1. If there is any, then the nearest to the centre is."""
    if not len(a):
        return a
    nearest = index.query((points[a] + points[b]) / 2)[1][:, 0]
    is_inside = np.einsum("ij,ij->i", points[nearest] - points[a], points[b] - points[nearest]) > 0
    return np.where(is_inside, nearest, -1)


def _grow_part(points: Array, labels: Array, rows: Array) -> BoxTree:
    tree = _grow_tree(points[rows], labels[rows])
    return tree._replace(slots=np.where(tree.slots < 0, -1, rows[tree.slots]))


def _grow_tree(points: Array, labels: Array) -> BoxTree:
    """Split every node at the median of its widest column. Repeated points fill the leaves while it grows."""
    n_leaves = 1 << ((len(points) - 1) // LEAF).bit_length()
    slots = np.arange(n_leaves * LEAF) % len(points)
    for level in range(n_leaves.bit_length() - 1):
        nodes = slots.reshape(1 << level, -1)
        widest = np.ptp(points[nodes[:, :: nodes.shape[1] // 16].T], axis=0).argmax(axis=1)
        halves = np.argpartition(points[nodes, widest[:, None]], nodes.shape[1] // 2, axis=1)
        slots = np.take_along_axis(nodes, halves, axis=1).ravel()
    least, greatest = (_fold(labels, slots, extreme) for extreme in (np.minimum, np.maximum))
    lows, highs = (_fold(points, slots, extreme) for extreme in (np.minimum, np.maximum))
    once = np.full(len(slots), -1)
    once[np.unique(slots, return_index=True)[1]] = 0
    return BoxTree(lows, highs, np.where(least == greatest, least, MIXED), np.where(once < 0, -1, slots))


def _fold(values: Array, slots: Array, extreme: np.ufunc) -> Array:
    """The extreme of the values in each node."""
    levels = [values[slots[::LEAF]]]
    for place in range(1, LEAF):
        extreme(levels[0], values[slots[place::LEAF]], out=levels[0])
    while len(levels[0]) > 1:
        levels.insert(0, extreme(levels[0][::2], levels[0][1::2]))
    return np.concatenate([levels[0], *levels])  # There is no node 0.
