"""Putting columns on a common scale."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from vicinal._data import AnyRows, Rows, rows_of
from vicinal._kernels.learning.linear_map import add_product
from vicinal._runtime.arrays import Array, frozen
from vicinal._runtime.threads import run_in_pieces


class LinearMap(NamedTuple):
    """x → ((x − centre) / units) · matrix. A part that is None is skipped."""

    centre: Array | None = None
    units: Array | None = None
    matrix: Array | None = None

    def apply(self, rows: Any, n_jobs: int | None = None) -> Any:
        """Map the rows. Each row's image is the same in any batch."""
        if self.centre is None or self.units is None:
            return rows
        if isinstance(rows, Rows):
            return rows.map(functools.partial(self.apply, n_jobs=1))
        centre, units, matrix = self.centre, self.units, self.matrix
        is_sparse = bool(issparse(rows))
        if is_sparse and matrix is None and not centre.any():
            rows = csr_array(rows)
            return csr_array((rows.data / units[rows.indices], rows.indices, rows.indptr), rows.shape)
        rows = rows.toarray() if is_sparse else np.asarray(rows)
        images = np.zeros((len(rows), rows.shape[1] if matrix is None else matrix.shape[1]))

        def fill(piece: slice) -> None:
            scaled = np.subtract(rows[piece], centre, out=images[piece] if matrix is None else None, order="C")
            scaled /= units
            if matrix is not None:
                add_product(scaled, frozen(matrix), images[piece])

        run_in_pieces(fill, len(rows), rows.shape[1], n_jobs)
        return images


def unscaled(rows: Array) -> LinearMap:
    """The columns as they are."""
    return LinearMap()


def standard(rows: AnyRows) -> LinearMap:
    """Mean 0 and standard deviation 1. A constant column is only centred, and sparse rows are only divided."""
    if issparse(rows):
        return LinearMap(np.zeros(rows.shape[1]), _sparse_deviations(csr_array(rows)))
    low, high = rows_of(rows).extremes()
    span = np.where(high > low, high - low, 1.0)

    def fractions(piece: Array) -> Array:
        """Their squares neither overflow nor vanish. NumPy's sums are quick along the last axis."""
        offsets = np.subtract(piece.T, low[:, None], order="C")
        return np.divide(offsets, span[:, None], out=offsets)

    means = np.divide(sum(rows_of(rows).each(lambda piece, _: fractions(piece).sum(axis=1))), len(rows))
    squares = sum(rows_of(rows).each(lambda piece, _: ((fractions(piece) - means[:, None]) ** 2).sum(axis=1)))
    return LinearMap(low + span * means, span * np.where(high > low, np.sqrt(squares / len(rows)), 1.0))


def _sparse_deviations(rows: Any) -> Array:
    (n_rows, width), columns = rows.shape, rows.indices
    low, high = rows.min(axis=0).toarray(), rows.max(axis=0).toarray()
    span = np.where(high > low, high - low, 1.0)
    fractions = rows.data / span[columns]
    means = np.bincount(columns, fractions, width) / n_rows
    zeros = n_rows - np.bincount(columns, minlength=width)
    squares = np.bincount(columns, (fractions - means[columns]) ** 2, width) + zeros * means**2
    return np.where(high > low, span * np.sqrt(squares / n_rows), 1.0)


def robust(rows: Array) -> LinearMap:
    """Median 0 and interquartile range 1. A column whose quartiles are equal is divided by its standard deviation."""
    lower, median, upper = np.quantile(np.array(rows.T, np.float64, order="C"), [0.25, 0.5, 0.75], axis=1)
    units = upper - lower
    if (is_flat := units == 0).any():
        units[is_flat] = standard(rows[:, is_flat]).units
    return LinearMap(median, units)
