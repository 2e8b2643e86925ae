"""Distances that are made of two sums over the columns, in float64 from direct differences."""

import math
from typing import Any, NamedTuple

import numpy as np

from vicinal._kernels.simd import Lanes, convert, item, lane_sum, load, load_first, magnitude, maximum, spread, store
from vicinal._kernels.simd.methods import with_methods
from vicinal._runtime.arrays import Array
from vicinal._runtime.compiling import inline, kernel

_LANES = 8


@with_methods
class Quotient(NamedTuple):
    """Rows are padded with zeros to whole vectors."""

    width: int

    def upper_terms(self, x: Lanes, q: Lanes) -> Lanes:
        return magnitude(x - q)

    def lower_terms(self, x: Lanes, q: Lanes) -> Lanes:
        return magnitude(x) + magnitude(q)

    def quotient(self, upper: float, lower: float) -> float:
        raise NotImplementedError


class BrayCurtis(Quotient):
    def quotient(self, upper: float, lower: float) -> float:
        return upper / lower if lower else 0.0


class Canberra(Quotient):
    def upper_terms(self, x: Lanes, q: Lanes) -> Lanes:
        return maximum(magnitude(x - q) / (magnitude(x) + magnitude(q)), 0.0)  # 0 / 0 counts as 0

    def quotient(self, upper: float, lower: float) -> float:
        return upper


class NanEuclidean(Quotient):
    """The Euclidean distance in the columns that both rows have, scaled up to all; infinite if there are none."""

    def upper_terms(self, x: Lanes, q: Lanes) -> Lanes:
        return maximum((x - q) * (x - q), 0.0)

    def lower_terms(self, x: Lanes, q: Lanes) -> Lanes:
        return convert(x - q == x - q, x)

    def quotient(self, upper: float, lower: float) -> float:
        present = lower - (-self.width & _LANES - 1)
        return math.sqrt(upper * self.width / present) if present else math.inf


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
        upper, lower = upper + formula.upper_terms(x, q), lower + formula.lower_terms(x, q)
    return formula.quotient(lane_sum(upper), lane_sum(lower))


@kernel
def quotient_table(formula: Any, rows: Array, first: int, stop: int, queries: Array, table: Array) -> None:
    """Fill in the columns of the table for the rows from `first` to `stop`."""
    step = max(8, 2048 // formula.width)  # rows that stay in the first cache while the queries pass
    for start in range(first, stop, step):
        for query in range(len(queries)):
            for row in range(start, min(start + step, stop)):
                store(table, query * len(rows) + row, _between(formula, rows, row, queries, query))


@kernel
def quotient_pairs(formula: Any, rows: Array, chosen: Array, queries: Array, owners: Array, out: Array) -> None:
    for at in range(len(out)):
        store(out, at, _between(formula, rows, item(chosen, at), queries, item(owners, at)))
