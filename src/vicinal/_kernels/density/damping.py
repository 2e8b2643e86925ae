"""A power spectrum under the damping of Gaussian windows."""

from vicinal._kernels.simd import lane_sum, load, maximum, spread
from vicinal._kernels.simd.elementary import multiply_add, power_of_two
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import kernel

LANES = 16
# Far below any sum that matters, and far above the denormal numbers, which are slow.
_LEAST_EXPONENT = -430.0


@kernel
def damped_sums(terms: Array, exponents: Array, widths: Array, sums: Array) -> None:
    """For each width h, the sum of terms × 2^(exponents × h²). Both are padded to a multiple of LANES."""
    for number in range(len(widths)):
        total = spread(terms, 0, LANES)
        for at in range(0, len(terms), LANES):
            damping = power_of_two(maximum(load(exponents, at, LANES) * widths[number] ** 2, _LEAST_EXPONENT))
            total = multiply_add(damping, load(terms, at, LANES), total)
        sums[number] = lane_sum(total)
