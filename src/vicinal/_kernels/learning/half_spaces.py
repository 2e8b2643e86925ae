"""Half-space pruning. Seen from a, a point b hides all x with (b - a)·(x - b) > 0: b is inside their sphere."""

from typing import NamedTuple

from vicinal._kernels.simd import item, lane_sum, load, spread
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

LEAF = 16
MIXED = -1


class BoxTree(NamedTuple):
    """Node v has the children 2v and 2v + 1. The second half of the nodes are leaves, of LEAF slots each."""

    lows: Array
    highs: Array
    labels: Array  # The class of all points in the node, or MIXED.
    slots: Array


@inline
def _hides(points: Array, a: int, b: int, x: int) -> bool:
    width = points.shape[1]
    a, b, x = a * width, b * width, x * width
    sums = spread(points, 0, 8)
    for column in range(0, width - 7, 8):
        middle = load(points, b + column, 8)
        sums += (middle - load(points, a + column, 8)) * (load(points, x + column, 8) - middle)
    total = lane_sum(sums)
    for column in range(width & ~7, width):
        middle_value = item(points, b + column)
        total += (middle_value - item(points, a + column)) * (item(points, x + column) - middle_value)
    return total > 0


@inline
def _hides_box(points: Array, a: int, b: int, tree: BoxTree, node: int) -> bool:
    total = 0.0
    for column in range(points.shape[1]):
        middle = points[b, column]
        step = middle - points[a, column]
        total += min(step * (tree.lows[node, column] - middle), step * (tree.highs[node, column] - middle))
    return total > 0


@inline
def _is_hidden(points: Array, a: int, x: int, blockers: Array) -> bool:
    """The blocker that hides x moves to the front, since the next x lies near this one."""
    for place in range(blockers.shape[1]):
        if _hides(points, a, blockers[a, place], x):
            blockers[a, 0], blockers[a, place] = blockers[a, place], blockers[a, 0]
            return True
    return False


@inline
def _may_hold_enemy(points: Array, a: int, label: int, tree: BoxTree, node: int, blockers: Array) -> bool:
    if tree.labels[node] == label:
        return False
    # In many dimensions a box is too loose to be hidden.
    for place in range(blockers.shape[1] if points.shape[1] <= 16 else 0):
        if _hides_box(points, a, blockers[a, place], tree, node):
            return False
    return True


@kernel
def next_visible(
    points: Array, labels: Array, tree: BoxTree, blockers: Array, rows: Array, cursors: Array, out: Array
) -> None:
    """For each of `rows`, the next enemy from its cursor on that none of its blockers hides, or -1 if there is none."""
    n_leaves = len(tree.labels) // 2
    for i in range(len(rows)):
        a, out[i] = rows[i], -1
        slot = cursors[a]
        while slot < len(tree.slots) and out[i] < 0:
            node, size = n_leaves + slot // LEAF, LEAF
            while slot % (2 * size) == 0 and node > 1:  # Up to the largest node that starts here.
                node, size = node >> 1, size * 2
            is_open = _may_hold_enemy(points, a, labels[a], tree, node, blockers)
            while is_open and node < n_leaves:
                node, size = node * 2, size >> 1
                is_open = _may_hold_enemy(points, a, labels[a], tree, node, blockers)
            stop = (slot // size + 1) * size
            while is_open and slot < stop and out[i] < 0:
                x = tree.slots[slot]
                if x >= 0 and labels[x] != labels[a] and not _is_hidden(points, a, x, blockers):
                    out[i] = x
                slot += 1
            if not is_open:
                slot = stop
        cursors[a] = slot
