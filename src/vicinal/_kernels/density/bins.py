"""Counting rows in bins, and damping the power spectrum of such counts by Gaussian windows."""

import math

from vicinal._kernels.simd import item, lane_sum, load, maximum, spread, store
from vicinal._kernels.simd.elementary import multiply_add, power_of_two
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import kernel

LANES = 16
# Far below any sum that matters, and far above the denormal numbers, which are slow.
_LEAST_EXPONENT = -430.0


@kernel
def place_in_bins(rows: Array, column: int, edges: Array, bins: Array) -> None:
    """Write one column of `bins`. The last bin includes its upper edge. Outside lie -1 and len(edges) - 1."""
    last, usual, misses = len(edges) - 1, 0, 0
    origin, per_length = edges[0], 1 / (edges[1] - edges[0])
    for row in range(len(rows)):
        value = rows[row, column]
        # Around a usual bin the edges are even, and need no search.
        guess = (value - origin) * per_length + usual
        place = int(guess) if 0 <= guess < last else 0
        if not item(edges, place) <= value < item(edges, place + 1):
            place, size = 0, last + 1
            while size > 1:
                place += (size >> 1) * (item(edges, place + (size >> 1)) <= value)
                size -= size >> 1
            misses += 4
            if misses > 16 and place < last:
                usual, origin, per_length, misses = place, edges[place], 1 / (edges[place + 1] - edges[place]), 0
            place -= (value < edges[0]) + (value == edges[last])
        misses -= misses > 0
        bins[row, column] = place


@kernel
def close_gaps(values: Array, low: float, high: float, unit: float, longest: float, places: Array) -> float:
    """The places of sorted values from `low`, in units, if no gap were above the longest. Return that of `high`."""
    place = 0.0
    for row in range(len(values)):
        place, low = place + min(item(values, row) - low, longest * unit) / unit, item(values, row)
        store(places, row, place)
    return place + min(high - low, longest * unit) / unit


@kernel
def bin_linearly(values: Array, weights: Array, origin: float, density: float, nodes: Array) -> None:
    """Share each value's weight between the two nodes around it. `weights` may be empty."""
    for row in range(len(values)):
        place, weight = (item(values, row) - origin) * density, item(weights, row) if len(weights) else 1.0
        node = int(place)
        upper = (place - node) * weight
        store(nodes, node, item(nodes, node) + (weight - upper))
        store(nodes, node + 1, item(nodes, node + 1) + upper)


@kernel
def damped_sums(power: Array, squares: Array, order: int, widths: Array) -> None:
    """Replace each width h by Σ power × ω^(2 order) × exp(-ω² h² / 2). The squares ω² rise, and are padded to LANES."""
    for number in range(len(widths)):
        total, slope = spread(power, 0, LANES), widths[number] ** 2 * (-0.5 / math.log(2))
        for at in range(0, len(power), LANES):
            terms, lanes = load(power, at, LANES), load(squares, at, LANES)
            for _ in range(order):
                terms = terms * lanes
            total = multiply_add(power_of_two(maximum(lanes * slope, _LEAST_EXPONENT)), terms, total)
            if item(squares, at) * slope < _LEAST_EXPONENT:
                break
        widths[number] = max(lane_sum(total), 1e-100)
