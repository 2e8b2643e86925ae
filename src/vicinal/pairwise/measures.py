"""Metrics that are known only by the distances that they give."""

import abc
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from vicinal._kernels.search import overlaps, quotients
from vicinal._runtime.arrays import Array, as_rows, frozen, largest_magnitude, spans
from vicinal._runtime.threads import checkpoint
from vicinal.pairwise.batches import Matrix
from vicinal.pairwise.sparse import checked_csr

QUOTIENTS = {
    "braycurtis": quotients.BrayCurtis,
    "canberra": quotients.Canberra,
    "nan_euclidean": quotients.NanEuclidean,
}
BOOLEAN = {
    "dice": overlaps.DICE,
    "jaccard": overlaps.JACCARD,
    "rogerstanimoto": overlaps.ROGERS_TANIMOTO,
    "russellrao": overlaps.RUSSELL_RAO,
    "sokalmichener": overlaps.ROGERS_TANIMOTO,  # one formula under two names
    "sokalsneath": overlaps.SOKAL_SNEATH,
    "yule": overlaps.YULE,
}

# Terms in one call of compiled code.
_BUDGET = 1 << 25


class Measure(abc.ABC):
    is_compiled, allows_nan = True, False

    def checked(self, rows: Matrix, name: str) -> Matrix:
        """A copy of the rows in the form that is measured."""
        if sparse.issparse(rows):
            # A user's function must get the kind that it was written for: `*` is another product for matrices.
            return (sparse.csr_matrix if sparse.isspmatrix(rows) else sparse.csr_array)(checked_csr(rows, name))
        rows = as_rows(rows, name)
        if not self.allows_nan or np.isinf(rows).any():
            largest_magnitude(np.where(np.isnan(rows), 0, rows) if self.allows_nan else rows, name)
        return np.array(rows, np.float64, order="C")

    @abc.abstractmethod
    def table(self, queries: Matrix, rows: Matrix) -> Array:
        """The distance of each query to each row."""


class PairMeasure(Measure):
    """A measure that also takes single pairs, so that it may pay to rule rows out."""

    # Screening, listing and measuring a pair takes as long as this many distances in a table.
    cost_of_listing = 10.0

    @abc.abstractmethod
    def pairs(self, queries: Array, owners: Array, rows: Array, chosen: Array) -> Array:
        """The distances of queries[owners] to rows[chosen]."""

    def lengths(self, distances: Array) -> Array:
        """A rising function of the distances, which may obey the triangle inequality."""
        return distances


class Function(PairMeasure):
    """A user's function of two rows."""

    is_compiled, cost_of_listing = False, 1.4

    def __init__(self, function: Callable[..., Any], parameters: Mapping[str, Any]) -> None:
        self._function = partial(function, **parameters) if parameters else function

    def table(self, queries: Matrix, rows: Matrix) -> Array:
        table, listed = np.empty((queries.shape[0], rows.shape[0])), _one_by_one(queries)
        for span in spans(rows.shape[0], 1 << 12):
            some = _one_by_one(rows[span])
            for line, query in zip(table, listed, strict=True):
                line[span] = _numbers([self._function(query, row) for row in some])
        return table

    def pairs(self, queries: Array, owners: Array, rows: Array, chosen: Array) -> Array:
        function, listed = self._function, _one_by_one(queries)
        numbers = zip(owners.tolist(), chosen.tolist(), strict=True)
        return _numbers([function(listed[query], rows[row]) for query, row in numbers])


class Quotient(PairMeasure):
    def __init__(self, name: str, width: int) -> None:
        self._name, self._formula = name, QUOTIENTS[name](width)
        self.allows_nan = name == "nan_euclidean"

    def table(self, queries: Matrix, rows: Matrix) -> Array:
        table = np.empty((len(queries), len(rows)))
        for span in _pieces(len(rows), queries.size):
            quotients.quotient_table(self._formula, frozen(rows), span.start, span.stop, frozen(queries), table)
        return table

    def pairs(self, queries: Array, owners: Array, rows: Array, chosen: Array) -> Array:
        out = np.empty(len(chosen))
        for at in _pieces(len(out), rows.shape[1]):
            quotients.quotient_pairs(self._formula, frozen(rows), chosen[at], frozen(queries), owners[at], out[at])
        return out

    def lengths(self, distances: Array) -> Array:
        if self._name != "braycurtis":
            return distances
        # No metric itself; but 2d / (1 + d) is the Steinhaus transform of the Manhattan metric, which is one.
        at_most_one = np.minimum(distances, 1)
        return 2 * at_most_one / (1 + at_most_one)


class Tabulated(Measure):
    """A function from two matrices to the table of their distances."""

    def __init__(self, function: Callable[[Matrix, Matrix], Array], allows_nan: bool = False) -> None:
        self._function, self.allows_nan = function, allows_nan

    def table(self, queries: Matrix, rows: Matrix) -> Array:
        pieces = [self._function(queries, rows[span]) for span in _pieces(rows.shape[0], max(queries.size, 1))]
        return pieces[0] if len(pieces) == 1 else np.hstack(pieces)


class Overlap(Tabulated):
    """A distance between sets. Any value but 0 is a member."""

    def __init__(self, name: str) -> None:
        super().__init__(partial(_overlaps, BOOLEAN[name]))

    def checked(self, rows: Matrix, name: str) -> Matrix:
        if rows.dtype.kind not in "biu":
            largest_magnitude(rows := as_rows(rows, name), name)
        return np.ascontiguousarray(rows != 0)


def by_scipy(name: Any, parameters: Mapping[str, Any]) -> Tabulated:
    """The function behind scikit-learn's `pairwise_distances`, without that one's checks of every row in every call."""
    return Tabulated(partial(cdist, metric=name, **parameters))


def _overlaps(kind: int, queries: Array, rows: Array) -> Array:
    table = np.empty((len(queries), len(rows)))
    overlaps.overlap_table(kind, rows.shape[1], _words(rows), _words(queries), table)
    return table


def _words(rows: Array) -> Array:
    octets = np.zeros((len(rows), -(-rows.shape[1] // 64) * 8), np.uint8)
    octets[:, : -(-rows.shape[1] // 8)] = np.packbits(rows, axis=1)
    return octets.view(np.int64)


def _pieces(count: int, cost: int) -> Iterator[slice]:
    for span in spans(count, max(1, _BUDGET // cost)):
        checkpoint()
        yield span


def _one_by_one(rows: Matrix) -> list[Matrix]:
    """Sparse rows come as matrices of one row, as in scikit-learn."""
    return list(rows) if isinstance(rows, np.ndarray) else [rows[row : row + 1] for row in range(rows.shape[0])]


def _numbers(results: list[Any]) -> Array:
    try:
        distances = np.array(results).astype(np.float64, casting="same_kind").reshape(len(results))
    except (TypeError, ValueError) as error:
        raise ValueError(f"The metric function must return one number for two rows: {error}") from error
    return distances
