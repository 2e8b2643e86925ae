"""Voronoi cells in the plane: a box, cut by the bisector between its point and each neighbour."""

import math

from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

# A corner this near to a bisector, relative to its distance from the point, lies on it.
TOLERANCE = 1e-14


@inline
def _excess(corners: Array, at: int, across: float, up: float) -> float:
    """How far a corner is past the bisector between the origin and (across, up), times their distance."""
    x, y = corners[at, 0] * across, corners[at, 1] * up
    excess = x + y - (across * across + up * up) / 2
    return excess if abs(excess) > TOLERANCE * (abs(x) + abs(y)) else 0.0


@inline
def _cut(corners: Array, count: int, across: float, up: float, out: Array) -> int:
    """Sutherland and Hodgman's step. It adds one corner at most, unless rounding has dented the polygon."""
    size = 0
    for at in range(count):
        following = at + 1 if at + 1 < count else 0
        here, there = _excess(corners, at, across, up), _excess(corners, following, across, up)
        if here <= 0 and size <= count:
            out[size, 0], out[size, 1] = corners[at, 0], corners[at, 1]
            size += 1
        if (here < 0 < there or there < 0 < here) and size <= count:
            for axis in range(2):
                start = corners[at, axis]
                out[size, axis] = start + (corners[following, axis] - start) * (here / (here - there))
            size += 1
    return size


@inline
def _is_cut(corners: Array, count: int, across: float, up: float) -> bool:
    farthest = 0.0
    for at in range(count):
        farthest = max(farthest, corners[at, 0] * across + corners[at, 1] * up)
    return farthest > (across * across + up * up) / 2


@inline
def _start(boxes: Array, cell: int, corners: Array) -> int:
    for at in range(4):
        corners[at, 0], corners[at, 1] = boxes[cell, (at + 1) & 2], boxes[cell, 1 + (at & 2)]
    return 4 if boxes[cell, 0] < boxes[cell, 2] else 0


@inline
def _finish(polygon: Array, count: int, cell: int, corners: Array, end: int, counts: Array) -> int:
    counts[cell] = count if count >= 3 else 0
    for at in range(counts[cell]):
        corners[end + at, 0], corners[end + at, 1] = polygon[at, 0], polygon[at, 1]
    return end + counts[cell]


@inline
def _squared_reach(corners: Array, count: int) -> float:
    """Only points within twice the distance of the farthest corner can cut a cell."""
    farthest = 0.0
    for at in range(count):
        farthest = max(farthest, corners[at, 0] ** 2 + corners[at, 1] ** 2)
    return 4 * farthest


@kernel
def cut_boxes(boxes: Array, offsets: Array, steps: Array, scratch: Array, corners: Array, counts: Array) -> None:
    """Write each cell's corners counter-clockwise, after those of the cell before.

    Cell i's neighbours lie at steps[offsets[i] : offsets[i + 1]]. Boxes, steps and corners are relative to its point.
    """
    end = 0
    for cell in range(len(counts)):
        count, side = _start(boxes, cell, scratch[0]), 0
        for neighbor in range(offsets[cell], offsets[cell + 1]):
            count = _cut(scratch[side], count, steps[neighbor, 0], steps[neighbor, 1], scratch[1 - side])
            side = 1 - side
        end = _finish(scratch[side], count, cell, corners, end, counts)


@kernel
def cut_boxes_by_all(boxes: Array, points: Array, scratch: Array, corners: Array, counts: Array) -> None:
    """As `cut_boxes`, with every other point as a neighbour. The points are in the order of their first column."""
    end = 0
    for cell in range(len(points)):
        count, side, reach = _start(boxes, cell, scratch[0]), 0, math.inf
        for gap in range(1, len(points)):
            is_in_reach = False
            for other in range(cell - gap if gap <= cell else cell + gap, min(cell + gap + 1, len(points)), 2 * gap):
                across, up = points[other, 0] - points[cell, 0], points[other, 1] - points[cell, 1]
                is_in_reach |= across * across <= reach
                if across * across + up * up <= reach and _is_cut(scratch[side], count, across, up):
                    count, side = _cut(scratch[side], count, across, up, scratch[1 - side]), 1 - side
                    reach = _squared_reach(scratch[side], count)
            if not is_in_reach:
                break
        end = _finish(scratch[side], count, cell, corners, end, counts)


@kernel
def nearest_on_ring(ring: Array, rays: Array, hole: float, points: Array, starts: Array, out: Array) -> None:
    """For each point, the nearest of some sites that go round the origin in order, none nearer to it than `hole`.

    `rays` are their directions, and a point's own lies just before that of its start. The further a ray turns from the
    point, the further is its part outside the hole.
    """
    for at in range(len(points)):
        x, y, least = points[at, 0], points[at, 1], math.inf
        for turn in (1, -1):
            for step in range(len(ring)):
                site = (starts[at] + turn * step - (turn < 0)) % len(ring)
                square = (ring[site, 0] - x) ** 2 + (ring[site, 1] - y) ** 2
                if square < least:
                    least, out[at] = square, site
                along, across = x * rays[site, 0] + y * rays[site, 1], x * rays[site, 1] - y * rays[site, 0]
                if max(hole - along, 0.0) ** 2 + across**2 >= least * (1 - TOLERANCE):
                    break
