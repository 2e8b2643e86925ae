"""Counting rows in bins, and damping the power spectrum of such counts by Gaussian windows."""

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
    last = len(edges) - 1
    per_length = last / (edges[last] - edges[0])
    for row in range(len(rows)):
        value = rows[row, column]
        # Even edges need no search.
        guess = (value - edges[0]) * per_length
        place = int(guess) if 0 <= guess < last else 0
        if not item(edges, place) <= value < item(edges, place + 1):
            place, size = 0, last + 1
            while size > 1:
                place += (size >> 1) * (item(edges, place + (size >> 1)) <= value)
                size -= size >> 1
            place -= (value < edges[0]) + (value == edges[last])
        bins[row, column] = place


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
def damped_sums(terms: Array, exponents: Array, widths: Array, sums: Array) -> None:
    """For each width h, the sum of terms × 2^(exponents × h²). Both are padded to a multiple of LANES."""
    for number in range(len(widths)):
        total = spread(terms, 0, LANES)
        for at in range(0, len(terms), LANES):
            damping = power_of_two(maximum(load(exponents, at, LANES) * widths[number] ** 2, _LEAST_EXPONENT))
            total = multiply_add(damping, load(terms, at, LANES), total)
        sums[number] = lane_sum(total)
