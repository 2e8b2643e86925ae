"""Distances that the user has computed: a table of all of them, or a sparse graph of the nearest."""

import copy
from collections.abc import Iterator
from typing import Self

import numpy as np
from scipy import sparse

from vicinal._data import Rows
from vicinal._data.validation import largest_magnitude
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import run_in_pieces
from vicinal.search.pairwise.shard import Matrix, PairwiseShard, cut_graph, cut_table
from vicinal.search.request import Request, Visitor

_DISTANCES_PER_BATCH = 1 << 19


class Precomputed(PairwiseShard):
    """A query is a line of distances to the rows. In a graph, only stored entries are neighbours, zeros included."""

    _places: Array | None = None

    def __init__(self, X: Matrix, n_jobs: int | None) -> None:
        if isinstance(X, Rows) and not X.is_local:
            X.whole("metric='precomputed'")
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"Precomputed matrix must be square. Input is a {X.shape[0]}x{X.shape[1]} matrix.")
        distances = _checked(X, "X", n_jobs)
        super().__init__(distances if isinstance(X, Rows) else distances.copy())  # a large map stays in its file

    def among(self, places: Array, are_own: bool) -> Self:
        some = copy.copy(self)
        some.rows, some.n_rows, some._places = self.rows[places] if are_own else self.rows, len(places), places
        return some

    def search(self, request: Request, visit: Visitor) -> None:
        if self._places is not None and sparse.issparse(request.queries):
            request = request._replace(queries=as_graph(request.queries)[:, self._places])
        graph, k = request.queries, request.k
        if isinstance(graph, sparse.csr_array) and request.size and (fewest := np.diff(graph.indptr).min()) < k:
            raise ValueError(
                f"{k} neighbors per samples are required, but some samples have only {fewest} neighbors in the "
                "precomputed graph. Lower n_neighbors, or compute the graph with more neighbors."
            )
        super().search(request, visit)

    def _checked(self, Q: Matrix, n_jobs: int | None) -> Matrix:
        return _checked(Q, "Q", n_jobs)

    def _batch_size(self, queries: Matrix) -> int:
        per_query = queries.nnz // queries.shape[0] if isinstance(queries, sparse.csr_array) else queries.shape[1]
        return 1 + _DISTANCES_PER_BATCH // max(per_query, 1)

    def _answer(self, batch: Request, rows: Matrix) -> Iterator[Neighborhoods]:
        if not isinstance(rows, sparse.csr_array):
            return cut_table(batch, _read(rows) if self._places is None else _read(rows).take(self._places, 1))
        parts = rows.data, rows.indptr, rows.indices
        return cut_graph(batch, *(_with_own_rows(batch.numbers, *parts) if batch.are_own else parts))


def _read(table: Matrix) -> Array:
    return table.read() if isinstance(table, Rows) else table


def as_graph(distances: Matrix) -> Matrix:
    if distances.format not in ("csr", "csc", "coo", "lil"):
        raise TypeError(
            f"Sparse matrix in {distances.format!r} format is not supported due to its handling of explicit zeros"
        )
    return sparse.csr_array(distances)


def _checked(distances: Matrix, name: str, n_jobs: int | None) -> Matrix:
    if not sparse.issparse(distances):
        count, width = distances.shape
        run_in_pieces(lambda at: _check_values(_read(distances[at]), name, at.start), count, width, n_jobs)
        return distances
    graph = as_graph(distances)
    graph.check_format()
    if graph.nnz and not graph.data.max() < np.inf:
        raise ValueError(f"{name} contains NaN or infinity. Leave such distances out of the graph.")
    _check_sign(graph.data)
    return graph


def _check_values(distances: Array, name: str, first_row: int) -> None:
    if not (distances.min() >= 0 and distances.max() < np.inf):
        largest_magnitude(distances, name, first_row)
        _check_sign(distances)


def _check_sign(distances: Array) -> None:
    if distances.min(initial=0) < 0:
        raise ValueError("Negative values in data passed to precomputed distance matrix.")


def _with_own_rows(numbers: Array, distances: Array, offsets: Array, rows: Array) -> tuple[Array, Array, Array]:
    """The lines of a graph, each with one entry of 0 for its own row, whether or not the graph had that."""
    counts = np.diff(offsets)
    own = np.flatnonzero(rows == numbers.repeat(counts))
    if np.array_equal(rows[own], numbers) and not distances[own].any():
        return distances, offsets, rows
    starts = offsets - own.searchsorted(offsets)
    distances, rows = np.delete(distances, own), np.delete(rows, own)
    return np.insert(distances, starts[:-1], 0), starts + np.arange(len(starts)), np.insert(rows, starts[:-1], numbers)
