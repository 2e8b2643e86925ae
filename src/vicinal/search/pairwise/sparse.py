"""Sparse rows, searched through the columns in which a query has values."""

import copy
import functools
from collections.abc import Iterator
from typing import Self

import numpy as np
from scipy import sparse

from vicinal._data.mapped import LazyRows
from vicinal._data.validation import as_rows, float_type
from vicinal._kernels.search.duplicates import Duplicates
from vicinal._kernels.search.postings import BLOCK, GROUP, Lines, SparseRows, fill_blocks, search_postings, start_keys
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array, aligned, frozen, round_up, unit_for
from vicinal.metrics.registry import SparseForm
from vicinal.search.pairwise.shard import Matrix, PairwiseShard, cut_in_parts
from vicinal.search.request import Request

_MOST_COLUMNS = 2**31 - 1
# A column is held dense if at least this share of the rows have a value in it.
_FREQUENT = 1 / 4
# Queries may be this much larger than the rows, and squares still fit in a float64.
_LARGEST_RATIO = 1e100


def checked_csr(matrix: Matrix, name: str) -> Matrix:
    """A CSR copy in float64, with each row's columns in order and none repeated. NaN and infinity are refused."""
    if max(matrix.shape) > _MOST_COLUMNS:
        raise ValueError(f"{name} has shape {matrix.shape}; sparse input has at most {_MOST_COLUMNS:,} of either")
    rows = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    rows.check_format()
    rows.sum_duplicates()
    if not np.isfinite(rows.data).all():
        entry = int(np.argmin(np.isfinite(rows.data)))
        what, row = "NaN" if np.isnan(rows.data[entry]) else "infinity", rows.indptr.searchsorted(entry, "right") - 1
        raise ValueError(f"{name} contains {what}, at row {row}, column {rows.indices[entry]}")
    return rows


class _Columns:
    """The rows by column: the frequent columns in dense blocks, and all as postings, with an empty line at the end."""

    def __init__(self, rows: Lines, width: int) -> None:
        (offsets, columns, values), n_rows = rows, len(rows.offsets) - 1
        # Hashed features have far more columns than values, and then only those in use get a line.
        self._in_use = None
        if width > 8 * len(values) + (1 << 16):
            in_use, columns = np.unique(columns, return_inverse=True)
            self._in_use, width = np.append(in_use, _MOST_COLUMNS + 1), len(in_use)
        if len(values) <= _MOST_COLUMNS:
            offsets = offsets.astype(np.int32)  # or SciPy would widen the columns to match
        postings = sparse.csr_array((values, columns, offsets), shape=(n_rows, width + 1)).tocsc()
        self.postings = _lines(postings.indptr, postings.indices, postings.data)
        frequent = np.flatnonzero(np.diff(postings.indptr) >= max(_FREQUENT * n_rows, BLOCK))
        self._places = np.full(width + 1, -1, np.int32)
        self._places[frequent] = np.arange(len(frequent))
        self.blocks = aligned((round_up(n_rows, BLOCK) // BLOCK, len(frequent), BLOCK), np.float64)
        self.blocks[:] = 0
        fill_blocks(self.postings, frequent, self.blocks)

    def divide(self, queries: Lines) -> tuple[Lines, Array]:
        """The queries' values in the frequent columns, and the line of postings that each value still needs."""
        lines, empty = queries.places, len(self._places) - 1
        if self._in_use is not None:
            lines = self._in_use.searchsorted(lines)
            lines[self._in_use[lines] != queries.places] = empty
        places = self._places[lines]
        (chosen,) = (places >= 0).nonzero()
        frequent = _lines(chosen.searchsorted(queries.offsets), places[chosen], queries.values[chosen])
        return frequent, np.where(places >= 0, empty, lines).astype(np.int32)


class Sparse(PairwiseShard):
    """A query costs a step for each row, and at most one for each value that the rows have in its columns."""

    _places: Array | None = None

    def __init__(self, X: Matrix, form: SparseForm) -> None:
        super().__init__(checked_csr(X, "X"))
        self._form, self._peak = form, _peak(self.rows) or 1.0
        self._unit = 1.0 if form.unit_rows or 1e-20 < self._peak < 1e20 else unit_for(self._peak)
        self._prepared = self._prepare(self.rows)
        self._columns = _Columns(self._prepared.lines, self.rows.shape[1] + 1)

    def among(self, places: Array, are_own: bool) -> Self:
        """The other rows become infinitely large, so the postings serve as they are."""
        some, sizes = copy.copy(self), np.full(len(self._prepared.sizes), np.inf)
        sizes[places] = self._prepared.sizes[places]
        some._prepared, some._places, some.n_rows = self._prepared._replace(sizes=frozen(sizes)), places, len(places)
        return some

    def own_rows(self) -> Matrix:
        return self.rows if self._places is None else self.rows[self._places]

    def for_votes(self) -> Self:
        grouped = copy.copy(self)
        grouped.duplicates = self._groups
        return grouped

    @functools.cached_property
    def _groups(self) -> Duplicates | None:
        """Each row by itself, and then runs of rows: if of one size, they are copies to a query that overlaps none."""
        if self.n_rows < 8 * GROUP or np.ptp(self._prepared.sizes[: self.n_rows]):
            return None
        rows = np.arange(self.n_rows, dtype=np.int32)
        offsets = np.append(rows, self.n_rows + np.arange(0, self.n_rows + 1, GROUP))
        return Duplicates(offsets, np.tile(rows, 2)[: offsets[-1]], rows)

    def _checked(self, Q: Matrix, n_jobs: int | None) -> Matrix:
        rows = checked_csr(Q, "Q")
        if not self._form.unit_rows and _peak(rows) / _LARGEST_RATIO > self._peak:
            raise ValueError(f"Q has a value of magnitude {_peak(rows):g}, over {_LARGEST_RATIO:g} times X's largest")
        return rows

    def _batch_size(self, queries: Matrix) -> int:
        return max(1, min(8, (1 << 23) // self.rows.shape[0]), (1 << 20) // self.rows.shape[0])

    def _answer(self, batch: Request, rows: Matrix) -> Iterator[Neighborhoods]:
        squares, queries, columns = self._form.squares, self._prepare(rows), self._columns
        frequent, posting_lines = columns.divide(queries.lines)
        keys = aligned((len(batch.numbers), len(self._prepared.sizes)), np.float64)
        start_keys(squares, frozen(columns.blocks), self._prepared.sizes, frequent, keys)
        # Under cosine, a query that overlaps few rows is equally far from all others. A table needs only k of them.
        most_ties = self.n_rows if batch.all_ties or not batch.k else batch.k
        n_groups = 0 if self.duplicates is None or most_ties < self.n_rows else self.n_rows // GROUP
        arguments = squares, self._prepared, columns.postings, queries, posting_lines, keys, most_ties, n_groups
        limits = self._keys_of(batch.limits())
        parts = cut_in_parts(
            batch, limits, self.rows.shape[0], lambda *at: search_postings(*arguments, *at), self._unscale
        )
        for found in parts:
            yield found if self._places is None else found._replace(rows=self._places.searchsorted(found.rows))

    def _prepare(self, rows: Matrix) -> SparseRows:
        offsets, columns, values = rows.indptr, rows.indices, rows.data
        if self._form.unit_rows:
            offsets, columns, values = _unit_rows(offsets, columns, values, self.rows.shape[1])
            sizes = np.ones(len(offsets) - 1)
        else:
            values = values if self._unit == 1 else values * self._unit
            sizes = _by_row(np.add, values * values if self._form.squares else np.abs(values), offsets)
        sizes = np.append(sizes, np.zeros(-len(sizes) % BLOCK))
        tolerance = (int(np.diff(offsets).max()) + 8) * 2.0**-51
        return SparseRows(_lines(offsets, columns, values), frozen(sizes), tolerance)

    def _keys_of(self, distances: Array) -> Array:
        squares, takes_root, unit_rows = self._form
        if unit_rows:
            return 2 * distances
        with np.errstate(over="ignore"):
            lengths = (np.sqrt(distances) if squares and not takes_root else distances) * self._unit
            return lengths**2 if squares else lengths

    def _unscale(self, keys: Array) -> None:
        """Turn keys into distances, in place."""
        squares, takes_root, unit_rows = self._form
        if takes_root:
            np.sqrt(keys, out=keys)
        if unit_rows:
            keys *= 0.5
        if self._unit != 1:
            with np.errstate(over="ignore"):
                for _ in range(2 if squares and not takes_root else 1):
                    keys /= self._unit


class DenseView(LazyRows):
    """Sparse queries for an index of dense rows, which are made dense a block at a time."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix, self.shape, self.dtype = matrix, matrix.shape, float_type(matrix.dtype)

    def __getitem__(self, chosen: slice | Array) -> Self:
        return type(self)(self._matrix[chosen])

    def read(self) -> Array:
        return as_rows(self._matrix.toarray(), "Q")


def _peak(rows: Matrix) -> float:
    return float(max(rows.data.max(initial=0), -rows.data.min(initial=0)))


def _lines(offsets: Array, places: Array, values: Array) -> Lines:
    return Lines(
        frozen(offsets.astype(np.int64, copy=False)), frozen(places.astype(np.int32, copy=False)), frozen(values)
    )


def _by_row(operation: np.ufunc, values: Array, offsets: Array) -> Array:
    """Reduce each row's values, to 0 if it has none."""
    results, has_values = np.zeros(len(offsets) - 1), offsets[1:] > offsets[:-1]
    results[has_values] = operation.reduceat(values, offsets[:-1][has_values])
    return results


def _unit_rows(offsets: Array, columns: Array, values: Array, width: int) -> tuple[Array, Array, Array]:
    """Rows of unit length, as in `Index`: parallel rows become equal, and zero rows get an axis of their own."""
    counts, peaks = np.diff(offsets), _by_row(np.maximum, np.abs(values), offsets)
    is_zero = peaks == 0
    values = values / np.where(is_zero, 1, peaks).repeat(counts)
    values /= np.sqrt(np.where(is_zero, 1, _by_row(np.add, values * values, offsets))).repeat(counts)
    if is_zero.any():
        ends = offsets[1:][is_zero]
        return offsets + np.append(0, is_zero.cumsum()), np.insert(columns, ends, width), np.insert(values, ends, 1)
    return offsets, columns, values
