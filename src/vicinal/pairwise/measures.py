"""Metrics that are known only by the distances that they give."""

import abc
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from vicinal._kernels import quotients
from vicinal._runtime.arrays import Array, frozen, largest_magnitude, spans
from vicinal._runtime.threads import checkpoint
from vicinal.pairwise.batches import Matrix
from vicinal.pairwise.sparse import checked_csr

QUOTIENTS = {
    "braycurtis": quotients.BrayCurtis,
    "canberra": quotients.Canberra,
    "nan_euclidean": quotients.NanEuclidean,
}
BOOLEAN = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalmichener", "sokalsneath", "yule")

# Terms in one call of compiled code.
_BUDGET = 1 << 25


class Measure(abc.ABC):
    is_compiled = True

    def checked(self, rows: Matrix, name: str) -> Matrix:
        """A copy of the rows in the form that is measured."""
        if sparse.issparse(rows):
            return checked_csr(rows, name)
        largest_magnitude(rows, name)
        return np.array(rows, np.float64, order="C")

    @abc.abstractmethod
    def table(self, queries: Matrix, rows: Matrix) -> Array:
        """The distance of each query to each row."""


class PairMeasure(Measure):
    """A measure that is no slower for single pairs, so that it pays to rule rows out."""

    @abc.abstractmethod
    def pairs(self, queries: Array, owners: Array, rows: Array, chosen: Array) -> Array:
        """The distances of queries[owners] to rows[chosen]."""

    def lengths(self, distances: Array) -> Array:
        """A rising function of the distances, which may obey the triangle inequality."""
        return distances


class Function(PairMeasure):
    """A user's function of two rows."""

    is_compiled = False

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

    def checked(self, rows: Matrix, name: str) -> Matrix:
        if self._name != "nan_euclidean":
            return super().checked(rows, name)
        if np.isinf(rows).any():
            largest_magnitude(np.where(np.isnan(rows), 0, rows), name)
        return np.array(rows, np.float64, order="C")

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
    """Another library's function from two matrices to the table of their distances."""

    def __init__(self, function: Callable[[Matrix, Matrix], Array], is_boolean: bool = False) -> None:
        self._function, self._is_boolean = function, is_boolean

    def checked(self, rows: Matrix, name: str) -> Matrix:
        rows = super().checked(rows, name)
        return rows != 0 if self._is_boolean else rows

    def table(self, queries: Matrix, rows: Matrix) -> Array:
        pieces = [self._function(queries, rows[span]) for span in _pieces(rows.shape[0], max(queries.size, 1))]
        return pieces[0] if len(pieces) == 1 else np.hstack(pieces)


def by_scipy(name: str, parameters: Mapping[str, Any]) -> Tabulated:
    """The function behind scikit-learn's `pairwise_distances`, without that one's checks of every row in every call."""
    metric: Any = "rogerstanimoto" if name == "sokalmichener" else name  # one formula, of which SciPy dropped a name
    return Tabulated(partial(cdist, metric=metric, **parameters), is_boolean=name in BOOLEAN)


def _pieces(count: int, cost: int) -> Iterator[slice]:
    for span in spans(count, max(1, _BUDGET // cost)):
        checkpoint()
        yield span


def _one_by_one(rows: Matrix) -> list[Matrix]:
    """Sparse rows come as matrices of one row, as in scikit-learn."""
    return [rows[row : row + 1] for row in range(rows.shape[0])] if sparse.issparse(rows) else list(rows)


def _numbers(results: list[Any]) -> Array:
    try:
        distances = np.array(results).astype(np.float64, casting="same_kind").reshape(len(results))
    except (TypeError, ValueError) as error:
        raise ValueError(f"The metric function must return one number for two rows: {error}") from error
    return distances
