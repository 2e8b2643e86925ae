"""Minus the inner product, which screens see as a Euclidean length between unit vectors.

With M the largest norm, a row x becomes (x / M, √(1 − ‖x / M‖²)), and a query q becomes (q / ‖q‖, 0). The square of
the length between them is 2 − 2 x·q / (M ‖q‖), so for each query it rises with minus the product.
"""

import math
from collections.abc import Iterator

import numpy as np

from vicinal._data.compact import as_floats
from vicinal._kernels.search import distances as exact
from vicinal._kernels.search import norms
from vicinal._runtime.arrays import Array, frozen, spans, unit_for
from vicinal.metrics.screened import NO_NUMBERS, Metric


class LiftedProduct(Metric):
    transforms, is_symmetric, scales_rows = True, False, True

    def __init__(self, rows: Array) -> None:
        super().__init__("inner_product", rows.shape[1])
        self.exact = exact.NegatedProduct(norms.SUM, NO_NUMBERS)
        # In this unit the longest row's square is within range, and its norm is `_longest`.
        peak = float(np.max([(piece.max(), -piece.min()) for piece in _pieces(rows)]))
        self._unit, self._longest = 1.0 if 1e-30 < peak < 1e30 else unit_for(peak), 1.0
        sizes = self.shares(rows)
        # The margin keeps every product's length above 0, whatever is rounded.
        self._longest = float(sizes.max()) * (1 + 1e-6) if 0 < peak < math.inf else 1.0
        self.typical_share = float(np.partition(sizes, len(rows) // 2)[len(rows) // 2]) / self._longest
        # Rounding moves a square by a few units for each column, and a length by at most the root of that.
        self._error = math.sqrt((self.width + 8) * 2.0**-49)

    def shares(self, rows: Array) -> Array:
        """The rows' norms, in proportion to the largest."""
        pieces = _pieces(rows)
        if self._unit != 1:
            pieces = (np.multiply(piece, self._unit, dtype=np.float64) for piece in pieces)
        with np.errstate(over="ignore"):  # beside a NaN, which is about to be refused
            return np.concatenate([_norms(piece) for piece in pieces]) / self._longest

    def for_rows(self, rows: Array) -> Metric:
        return LiftedProduct(rows)

    def row_scales(self, squares: Array) -> Array:
        return np.full(len(squares), self._unit / self._longest)

    def transform(self, rows: Array) -> Array:
        points = np.empty((len(rows), self.width + 1))
        exact.lifted_rows(frozen(rows), self._unit, self._longest, points)
        return points

    def transform_queries(self, rows: Array) -> Array:
        """A query of zeros gets a 1 in the last column, which does no harm, as its error is infinite."""
        points = np.empty((len(rows), self.width + 1))
        exact.unit_rows(frozen(rows), points, exact.scratch_for(self.width))
        return points

    def transform_error(self, rows: Array) -> Array:
        return np.where(self._largest_products(rows) > 0, self._error, np.inf)

    def lengths(self, distances: Array, queries: Array) -> Array:
        with np.errstate(over="ignore"):
            squares = 2 + 2 * (distances / self._largest_products(queries))
        return np.sqrt(np.maximum(np.fmin(squares, np.inf), 0))

    def _largest_products(self, queries: Array) -> Array:
        """M ‖q‖, or NaN where products may underflow or overflow. Then they tie as no screen foresees."""
        sizes, longest = _norms(queries), self._longest / self._unit
        least, most = max(1e-140, 1e-270 / longest), min(1e140, 1e290 / longest) if longest > 1e-290 else 0.0
        return np.where((least < sizes) & (sizes < most), sizes, np.nan) * longest


def _pieces(rows: Array) -> Iterator[Array]:
    return (as_floats(rows[at]) for at in spans(len(rows), (1 << 17) // rows.shape[1] + 1))


def _norms(rows: Array) -> Array:
    sizes = np.empty(len(rows))
    exact.row_norms(frozen(rows), sizes)
    return sizes
