"""Neighbourhood components analysis: a row picks another with a chance in proportion to exp(-d²)."""

import math

from vicinal._kernels.simd import convert, item, lane_sum, largest, load, maximum, spread, store, where
from vicinal._kernels.simd.elementary import halvings
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import kernel

LANES = 16


@kernel
def weigh_picks(table: Array, squares: Array, labels: Array, groups: Array, floor: float, totals: Array) -> float:
    """Turn each 2·xᵢ·xⱼ of the table into the pull between picker i and row j, and return the mean loss.

    The loss is -log(floor + the chance of a right pick). Rows are padded to a multiple of LANES, with infinite
    `squares`. Each row's pulls are added to its entry in `totals`.
    """
    (n_pickers, size), loss = table.shape, 0.0
    for picker in range(n_pickers):
        at, peak = picker * size, spread(table, -1e30, LANES)
        for row in range(0, size, LANES):
            is_other = load(groups, row, LANES) != item(groups, picker)
            logs = where(is_other, load(table, at + row, LANES) - load(squares, row, LANES), -1e30)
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
