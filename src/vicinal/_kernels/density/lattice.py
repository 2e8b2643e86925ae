"""Spreading rows onto a regular lattice, and gathering from it, through Gaussian bells.

Points have one to three columns. Each touches `SPAN` or twice as many nodes along every axis.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.simd import convert, item, lane_numbers, lane_sum, load, spread, store
from vicinal._kernels.simd.elementary import multiply_add, power_of_two
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

SPAN = 16


class Frame(NamedTuple):
    """Node (i, j, k) lies at origin + (i, j, k) / density. With fewer columns the first axes have one node."""

    origin: Array
    density: float
    slope: float  # a bell is 2 ** (slope * (distance in nodes)²)
    span: int


@inline
def _bells(frame: Frame, points: Array, point: int, nodes: Array, bells: Array) -> int:
    """Write the point's bell along each axis. Return the first node that it touches, or -1 if some are missing."""
    width, first = points.shape[1], 0
    for column in range(width):
        axis = 3 - width + column
        place = (item(points, point * width + column) - item(frame.origin, column)) * frame.density
        start = np.floor(place) - (frame.span // 2 - 1)
        if not 0 <= start <= nodes.shape[axis] - frame.span:
            return -1
        first = first * nodes.shape[axis] + int(start)
        for at in range(0, frame.span, SPAN):
            offsets = convert(lane_numbers(SPAN), points) + (start + at - place)
            store(bells, axis * 2 * SPAN + at, power_of_two(offsets * offsets * frame.slope))
    return first


@inline
def _spans(frame: Frame, width: int) -> Any:
    return frame.span if width > 2 else 1, frame.span if width > 1 else 1


@kernel
def spread_rows(frame: Frame, points: Array, weights: Array, nodes: Array, bells: Array) -> None:
    """Add each row's bell to the nodes. `weights` may be empty, and `bells` starts as 3 × 2 SPAN ones."""
    planes, lines = _spans(frame, points.shape[1])
    for point in range(len(points)):
        first = _bells(frame, points, point, nodes, bells)
        if first < 0:
            continue
        weight = item(weights, point) if len(weights) else 1.0
        for at in range(0, frame.span, SPAN):
            for plane in range(planes):
                bell = load(bells, 4 * SPAN + at, SPAN) * (weight * item(bells, plane))
                for line in range(lines):
                    node = first + (plane * nodes.shape[1] + line) * nodes.shape[2] + at
                    store(nodes, node, multiply_add(bell, item(bells, 2 * SPAN + line), load(nodes, node, SPAN)))


@kernel
def gather(frame: Frame, points: Array, nodes: Array, bells: Array, sums: Array) -> None:
    """The sum of the nodes under each point's bell, or NaN off the lattice."""
    planes, lines = _spans(frame, points.shape[1])
    for point in range(len(points)):
        first = _bells(frame, points, point, nodes, bells)
        if first < 0:
            store(sums, point, math.nan)
            continue
        total = zero = spread(nodes, 0, SPAN)
        for at in range(0, frame.span, SPAN):
            for plane in range(planes):
                part = zero
                for line in range(lines):
                    node = first + (plane * nodes.shape[1] + line) * nodes.shape[2] + at
                    part = multiply_add(load(nodes, node, SPAN), item(bells, 2 * SPAN + line), part)
                total = multiply_add(part, load(bells, 4 * SPAN + at, SPAN) * item(bells, plane), total)
        store(sums, point, lane_sum(total))
