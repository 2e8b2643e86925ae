"""Distances that the user has computed: a table of all of them, or a sparse graph of the nearest."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from vicinal._data.validation import largest_magnitude
from vicinal._kernels.search.ranking import Neighborhoods
from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import run_in_pieces
from vicinal.search.engine import Visitor
from vicinal.search.pairwise.batches import Batch, BatchedIndex, Matrix, Queries, cut_graph, cut_table

_DISTANCES_PER_BATCH = 1 << 19


class PrecomputedIndex(BatchedIndex):
    """A query is a line of distances to the rows. In a graph, only the stored entries are neighbours, zeros included.

    A full table is not copied: it can be very large, and only leave-one-out reads it.
    """

    def __init__(self, X: Matrix, n_jobs: int | None) -> None:
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"Precomputed matrix must be square. Input is a {X.shape[0]}x{X.shape[1]} matrix.")
        distances = _checked(X, "X", n_jobs)
        super().__init__(distances.copy() if sparse.issparse(X) else distances, "precomputed")

    def _checked(self, Q: Matrix) -> Matrix:
        return _checked(Q, "Q", self.n_jobs)

    def _search(
        self, queries: Any, visit: Visitor, k: int, radii: Array | None = None, counts: Array | None = None
    ) -> None:
        if isinstance(queries.matrix, sparse.csr_array) and (fewest := np.diff(queries.matrix.indptr).min()) < k:
            raise ValueError(
                f"{k} neighbors per samples are required, but some samples have only {fewest} neighbors in the "
                "precomputed graph. Lower n_neighbors, or compute the graph with more neighbors."
            )
        super()._search(queries, visit, k, radii, counts)

    def _batch_size(self, queries: Queries) -> int:
        return 1 + _DISTANCES_PER_BATCH * len(queries) // max(int(queries.matrix.size), 1)

    def _answer(self, batch: Batch) -> Iterator[Neighborhoods]:
        graph = batch.rows
        if isinstance(graph, np.ndarray):
            return cut_table(batch, graph)
        parts = graph.data, graph.indptr, graph.indices
        return cut_graph(batch, *(_with_own_rows(batch.numbers, *parts) if batch.are_own else parts))


def as_graph(distances: Matrix) -> Matrix:
    if distances.format not in ("csr", "csc", "coo", "lil"):
        raise TypeError(
            f"Sparse matrix in {distances.format!r} format is not supported due to its handling of explicit zeros"
        )
    return sparse.csr_array(distances)


def _checked(distances: Matrix, name: str, n_jobs: int | None) -> Matrix:
    if not sparse.issparse(distances):
        count, width = distances.shape
        run_in_pieces(lambda at: _check_values(distances[at], name, at.start), count, width, n_jobs)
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
