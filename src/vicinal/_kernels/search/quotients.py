"""Distances that are made of two sums over the columns, in float64 from direct differences."""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.simd import (
    Lanes,
    convert,
    item,
    lane_numbers,
    lane_sum,
    largest,
    load,
    load_first,
    magnitude,
    maximum,
    spread,
    store,
    where,
)
from vicinal._kernels.simd.elementary import square_root
from vicinal._kernels.simd.methods import with_methods
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

_LANES = 8
BLOCK = 16


@with_methods
class Quotient(NamedTuple):
    """Every eighth column is summed in turn, and then the eight sums as `lane_sum` does."""

    width: int

    def upper_terms(self, x: Lanes, q: Lanes) -> Lanes:
        return magnitude(x - q)

    def lower_terms(self, x: Lanes, q: Lanes) -> Lanes:
        return magnitude(x) + magnitude(q)

    def quotient(self, upper: Lanes, lower: Lanes) -> Lanes:
        raise NotImplementedError


class BrayCurtis(Quotient):
    def quotient(self, upper: Lanes, lower: Lanes) -> Lanes:
        return where(lower > 0, upper / lower, 0.0)


class Canberra(Quotient):
    def upper_terms(self, x: Lanes, q: Lanes) -> Lanes:
        return maximum(magnitude(x - q) / (magnitude(x) + magnitude(q)), 0.0)  # 0 / 0 counts as 0

    def quotient(self, upper: Lanes, lower: Lanes) -> Lanes:
        return upper


class NanEuclidean(Quotient):
    """The Euclidean distance in the columns that both rows have, scaled up to all; infinite if there are none."""

    def upper_terms(self, x: Lanes, q: Lanes) -> Lanes:
        return maximum((x - q) * (x - q), 0.0)

    def lower_terms(self, x: Lanes, q: Lanes) -> Lanes:
        return convert(x - q == x - q, x)

    def quotient(self, upper: Lanes, lower: Lanes) -> Lanes:
        return where(lower > 0, square_root(upper * self.width / lower), math.inf)


@inline
def _between(formula: Any, rows: Array, row: int, queries: Array, query: int) -> float:
    width, upper, lower = formula.width, spread(np.float64, 0, 8), spread(np.float64, 0, 8)
    whole, start, query_start = width & -_LANES, row * width, query * width
    for column in range(0, whole, _LANES):
        x, q = load(rows, start + column, 8), load(queries, query_start + column, 8)
        upper, lower = upper + formula.upper_terms(x, q), lower + formula.lower_terms(x, q)
    if whole < width:
        x = load_first(rows, start + whole, width - whole, 8)
        q = load_first(queries, query_start + whole, width - whole, 8)
        upper += formula.upper_terms(x, q)
        lower += where(lane_numbers(8) < width - whole, formula.lower_terms(x, q), 0.0)
    return largest(formula.quotient(spread(upper, lane_sum(upper), 1), spread(lower, lane_sum(lower), 1)))


@inline
def _two_lanes(formula: Any, block: Array, queries: Array, query: int, lane: int) -> tuple[Lanes, Lanes]:
    """For each row of a transposed block, what `_between` has in this lane and in the fourth after it."""
    upper = lower = far_upper = far_lower = spread(np.float64, 0, 16)
    width, column = formula.width, lane
    while column + 4 < width:
        x, q = load(block, column * BLOCK, 16), spread(queries, item(queries, query * width + column), 16)
        upper, lower = upper + formula.upper_terms(x, q), lower + formula.lower_terms(x, q)
        x, q = load(block, (column + 4) * BLOCK, 16), spread(queries, item(queries, query * width + column + 4), 16)
        far_upper, far_lower = far_upper + formula.upper_terms(x, q), far_lower + formula.lower_terms(x, q)
        column += _LANES
    if column < width:
        x, q = load(block, column * BLOCK, 16), spread(queries, item(queries, query * width + column), 16)
        upper, lower = upper + formula.upper_terms(x, q), lower + formula.lower_terms(x, q)
    return upper + far_upper, lower + far_lower


@kernel
def quotient_table(
    formula: Any, rows: Array, first: int, stop: int, queries: Array, block: Array, table: Array
) -> None:
    """Fill in the columns of the table for the rows from `first` to `stop`. `block` has room for `BLOCK` rows."""
    width, rest = formula.width, stop - (stop - first) % BLOCK if len(queries) > 3 else first
    for start in range(first, rest, BLOCK):
        for row in range(BLOCK):
            for column in range(width):
                store(block, column * BLOCK + row, item(rows, (start + row) * width + column))
        for query in range(len(queries)):
            upper = lower = spread(np.float64, 0, 16)
            for lane in range(2):
                some = _two_lanes(formula, block, queries, query, lane)
                others = _two_lanes(formula, block, queries, query, lane + 2)
                upper, lower = upper + (some[0] + others[0]), lower + (some[1] + others[1])
            store(table, query * len(rows) + start, formula.quotient(upper, lower))
    for row in range(rest, stop):
        for query in range(len(queries)):
            store(table, query * len(rows) + row, _between(formula, rows, row, queries, query))


@kernel
def quotient_pairs(formula: Any, rows: Array, chosen: Array, queries: Array, owners: Array, out: Array) -> None:
    for at in range(len(out)):
        store(out, at, _between(formula, rows, item(chosen, at), queries, item(owners, at)))
