"""Gaussian windows by |x - q|² = |x|² - 2 x·q + |q|², which takes half the operations that differences do.

The three terms cancel, so x and q are measured from a centre, and the form serves only queries that lie near it.
"""

from typing import Any, NamedTuple

from vicinal._kernels.search.build_tree import LEAF
from vicinal._kernels.search.norms import Norm
from vicinal._kernels.simd import Lanes, item, lane_sum, load, lowest_bit, maximum, spread, store
from vicinal._kernels.simd.elementary import EXPONENT_LIMIT, multiply_add, quick_power_of_two
from vicinal._kernels.simd.target import HAS_AVX512
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, subroutine

# The keys of TILE queries to a block of rows fill half the vector registers.
TILE, BLOCK = 4, 32 if HAS_AVX512 else 8


class Product(Norm):
    """The key of [x, |x|², 1] and [-2q, 1, |q|²]."""

    def add(self, total: Lanes, x: Lanes, q: Any) -> Lanes:
        return multiply_add(x, q, total)


class Expansion(NamedTuple):
    """A centre, which is empty where the form does not apply, and scratch space for a group of queries."""

    centre: Array
    queries: Array  # [query, column]: 2 slope q; then slope |q|², and what the exponents start from
    rows: Array  # [column, row]: x; then -slope |x|²
    totals: Array  # [query, lane], zeros between uses
    members: Array


@inline
def is_central(halvings: Any, width: int) -> Any:
    """Whether queries whose window is so many halvings down at the centre lose under 1e-9 of a height to cancelling.

    A key is off by at most 2 width + 8 roundings of (|x| + |q|)² ≤ 8 |q|² + 2 |x - q|². Differences have the last too.
    """
    return halvings < 1e-9 * 2.0**53 / (8 * (2 * width + 8))


@inline
def expand_query(expansion: Expansion, points: Array, query: int, slope: float) -> float:
    """Returns the halvings of its window at the centre."""
    width, square = points.shape[1], 0.0
    for column in range(width):
        q = item(points, query * width + column) - item(expansion.centre, column)
        store(expansion.queries, query * (width + 2) + column, 2 * slope * q)
        square += q * q
    store(expansion.queries, query * (width + 2) + width, slope * square)
    return slope * square


@inline
def start_totals(expansion: Expansion, query: int, halvings: float) -> None:
    """Have heights counted in units of that at so many halvings."""
    at = (query + 1) * expansion.queries.shape[1] - 2
    store(expansion.queries, at + 1, halvings - item(expansion.queries, at))


@inline
def take_total(expansion: Expansion, query: int) -> Any:
    total = lane_sum(load(expansion.totals, query * BLOCK, BLOCK))
    store(expansion.totals, query * BLOCK, spread(expansion.totals, 0, BLOCK))
    return total


@inline
def _add_heights(totals: Array, query: int, exponents: Lanes, weights: Lanes) -> None:
    terms = quick_power_of_two(maximum(exponents, -EXPONENT_LIMIT))
    store(totals, query * BLOCK, multiply_add(terms, weights, load(totals, query * BLOCK, BLOCK)))


@subroutine
def add_expanded_leaf(
    leaves: Array, weights: Array, leaf: int, slope: float, expansion: Expansion, wanted: int
) -> None:
    """Add a leaf to the totals of the queries whose bits are set. No query's sum depends on the others."""
    centre, queries, rows, totals, members = expansion
    width, line, count, squares = len(centre), len(centre) + 2, 0, spread(rows, 0, LEAF)
    for column in range(width):
        centred = load(leaves, (leaf * width + column) * LEAF, LEAF) - item(centre, column)
        store(rows, column * LEAF, centred)
        squares = multiply_add(centred, centred, squares)
    store(rows, width * LEAF, squares * -slope)
    while wanted:
        store(members, count, lowest_bit(wanted))
        count, wanted = count + 1, wanted & wanted - 1
    for first in range(0, count - count % TILE, TILE):
        i, j, k, m = item(members, first), item(members, first + 1), item(members, first + 2), item(members, first + 3)
        for row in range(0, LEAF, BLOCK):
            x = load(rows, width * LEAF + row, BLOCK)
            a, b = x + item(queries, i * line + width + 1), x + item(queries, j * line + width + 1)
            c, d = x + item(queries, k * line + width + 1), x + item(queries, m * line + width + 1)
            for column in range(width):
                x = load(rows, column * LEAF + row, BLOCK)
                a = multiply_add(x, item(queries, i * line + column), a)
                b = multiply_add(x, item(queries, j * line + column), b)
                c = multiply_add(x, item(queries, k * line + column), c)
                d = multiply_add(x, item(queries, m * line + column), d)
            masses = load(weights, leaf * LEAF + row, BLOCK)
            _add_heights(totals, i, a, masses)
            _add_heights(totals, j, b, masses)
            _add_heights(totals, k, c, masses)
            _add_heights(totals, m, d, masses)
    for place in range(count - count % TILE, count):
        i = item(members, place)
        for row in range(0, LEAF, BLOCK):
            a = load(rows, width * LEAF + row, BLOCK) + item(queries, i * line + width + 1)
            for column in range(width):
                a = multiply_add(load(rows, column * LEAF + row, BLOCK), item(queries, i * line + column), a)
            _add_heights(totals, i, a, load(weights, leaf * LEAF + row, BLOCK))
