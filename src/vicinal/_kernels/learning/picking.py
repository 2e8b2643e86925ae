"""Neighbourhood components analysis: a row picks another with a chance in proportion to exp(-d²)."""

import math
from typing import NamedTuple

from vicinal._kernels.learning.matrices import clear, multiply, multiply_rows, multiply_transposed
from vicinal._kernels.simd import convert, item, lane_sum, largest, load, maximum, spread, store, where
from vicinal._kernels.simd.elementary import halvings
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import kernel, subroutine

LANES = 16


class Problem(NamedTuple):
    points: Array
    labels: Array
    groups: Array  # not negative
    floor: float


class Batch(NamedTuple):
    """Scratch, which starts as zeros. It has a column for each row of a batch, padded as `matrices` need."""

    stretched: Array  # [coordinate, row], as are the next two
    images: Array
    pulls: Array
    table: Array  # [picker, row]
    squares: Array
    totals: Array
    labels: Array
    groups: Array
    mixer: Array  # [coordinate, coordinate], as is the next
    slopes: Array


@kernel
def pick(problem: Problem, rows: Array, n_pickers: int, state: Array, batch: Batch, gradient: Array) -> float:
    """The mean loss of the first rows, which pick among all. Its gradient is written too.

    The map is diag(exp(stretch)) · (I + mixing), with the stretch in the first line of `state` and the mixing below.
    """
    width, images, pulls, table = state.shape[1], batch.images, batch.pulls, batch.table[:n_pickers]
    _gather(problem, rows, state, batch)
    for scratch in (images, pulls, batch.table):
        clear(scratch)
    multiply_transposed(batch.mixer, batch.stretched, images)
    multiply_transposed(images, images, batch.table)
    size = images.shape[1]
    for row in range(0, size, LANES):
        squares = spread(images, 0, LANES)
        for at in range(row, images.size, size):
            squares += load(images, at, LANES) * load(images, at, LANES)
        store(batch.squares, row, squares)
    batch.squares[len(rows) :] = math.inf
    clear(batch.totals)
    loss = _weigh_picks(table, batch.squares, batch.labels, batch.groups, problem.floor, batch.totals)
    multiply(images, table, pulls)
    multiply_rows(images, table, pulls)
    for row in range(0, size, LANES):
        for at in range(row, images.size, size):
            store(pulls, at, load(batch.totals, row, LANES) * load(images, at, LANES) - load(pulls, at, LANES))
    batch.slopes[:] = 0
    multiply_rows(batch.stretched, pulls, batch.slopes)
    for column in range(width):
        gradient[0, column] = 0
        for other in range(width):
            gradient[1 + column, other] = batch.slopes[column, other]
            gradient[0, column] += batch.slopes[column, other] * batch.mixer[column, other]
    return loss


@subroutine
def _gather(problem: Problem, rows: Array, state: Array, batch: Batch) -> None:
    width, size = state.shape[1], len(batch.labels)
    batch.groups[len(rows) :] = -1
    for place in range(len(rows)):
        batch.labels[place], batch.groups[place] = problem.labels[rows[place]], problem.groups[rows[place]]
    for column in range(width):
        factor = math.exp(state[0, column])
        for place in range(len(rows)):
            value = item(problem.points, item(rows, place) * width + column)
            store(batch.stretched, column * size + place, value * factor)
        for other in range(width):
            batch.mixer[column, other] = state[1 + column, other] + (column == other)


@subroutine
def _weigh_picks(table: Array, squares: Array, labels: Array, groups: Array, floor: float, totals: Array) -> float:
    """Turn each xᵢ·xⱼ of the table into the pull between picker i and row j, and return the mean loss.

    The loss is -log(floor + the chance of a right pick). The padding has infinite `squares`, and so is never picked.
    Each row's pulls are added to its entry in `totals`.
    """
    (n_pickers, size), loss = table.shape, 0.0
    for picker in range(n_pickers):
        at, peak = picker * size, spread(table, -1e30, LANES)
        for row in range(0, size, LANES):
            is_other = load(groups, row, LANES) != item(groups, picker)
            logs = where(is_other, load(table, at + row, LANES) * 2.0 - load(squares, row, LANES), -1e30)
            store(table, at + row, logs)
            peak = maximum(logs, peak)
        top = largest(peak)
        every = friendly = spread(table, 0, LANES)
        for row in range(0, size, LANES):
            chances = halvings((load(table, at + row, LANES) - top) * (1 / math.log(2)))
            store(table, at + row, chances)
            every += chances
            friendly += where(load(labels, row, LANES) == item(labels, picker), chances, 0.0)
        right = lane_sum(friendly) / lane_sum(every)
        scale = 2 / (lane_sum(every) * (right + floor) * n_pickers)
        loss -= math.log(right + floor)
        for row in range(0, size, LANES):
            agrees = convert(load(labels, row, LANES) == item(labels, picker), table)
            pulls = load(table, at + row, LANES) * (agrees - right) * scale
            store(table, at + row, pulls)
            store(totals, row, load(totals, row, LANES) + pulls)
    return loss / n_pickers
