"""Small float32 matrices inside kernels. Each sum runs in order, so no result depends on the size of the vectors."""

from vicinal._kernels.simd import item, lane_sum, load, spread, store
from vicinal._kernels.simd.target import HAS_AVX512
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, subroutine

# A product has a multiple of so many rows, and of so many columns.
ROWS, COLUMNS = 4, 32
_LANES = COLUMNS if HAS_AVX512 else COLUMNS // 2
# So many rows of a strip of the right factor stay in the first cache.
_DEPTH = 128
# A sum along a row is made of so many partial sums on every target.
_STRANDS = 16


@subroutine
def _accumulate(left: Array, row_step: int, term_step: int, right: Array, out: Array) -> None:
    n_terms, width = right.shape
    for first in range(0, n_terms, _DEPTH):
        for column in range(0, width, _LANES):
            for row in range(0, len(out), ROWS):
                to = row * width + column
                a, b = load(out, to, _LANES), load(out, to + width, _LANES)
                c, d = load(out, to + 2 * width, _LANES), load(out, to + 3 * width, _LANES)
                for term in range(first, min(first + _DEPTH, n_terms)):
                    x, at = load(right, term * width + column, _LANES), row * row_step + term * term_step
                    a, b = a + x * item(left, at), b + x * item(left, at + row_step)
                    c, d = c + x * item(left, at + 2 * row_step), d + x * item(left, at + 3 * row_step)
                store(out, to, a)
                store(out, to + width, b)
                store(out, to + 2 * width, c)
                store(out, to + 3 * width, d)


@inline
def multiply(left: Array, right: Array, out: Array) -> None:
    """out += left · right"""
    _accumulate(left, left.shape[1], 1, right, out)


@inline
def multiply_transposed(left: Array, right: Array, out: Array) -> None:
    """out += leftᵀ · right"""
    _accumulate(left, 1, left.shape[1], right, out)


@subroutine
def multiply_rows(left: Array, right: Array, out: Array) -> None:
    """The first columns of out += left · rightᵀ, where the rows of both factors are long."""
    length, width = left.shape[1], out.shape[1]
    for row in range(0, len(left), ROWS):
        for other in range(len(right)):
            a = b = c = d = spread(left, 0, _STRANDS)
            for term in range(0, length, _STRANDS):
                x, at = load(right, other * length + term, _STRANDS), row * length + term
                a, b = a + x * load(left, at, _STRANDS), b + x * load(left, at + length, _STRANDS)
                c, d = c + x * load(left, at + 2 * length, _STRANDS), d + x * load(left, at + 3 * length, _STRANDS)
            to = row * width + other
            for total in (lane_sum(a), lane_sum(b), lane_sum(c), lane_sum(d)):
                store(out, to, item(out, to) + total)
                to += width


@subroutine
def transpose(matrix: Array, out: Array) -> None:
    height, width = matrix.shape
    for column in range(width):
        for row in range(height):
            store(out, column * height + row, item(matrix, row * width + column))


@inline
def clear(values: Array) -> None:
    for at in range(0, values.size, COLUMNS):
        store(values, at, spread(values, 0, COLUMNS))
