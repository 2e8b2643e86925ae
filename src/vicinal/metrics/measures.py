"""Metrics that are known only by the distances that they give."""

import abc
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from vicinal._data.validation import as_rows, largest_magnitude
from vicinal._kernels.search import overlaps, quotients
from vicinal._runtime.arrays import Array, aligned, frozen, round_up, spans
from vicinal._runtime.threads import checkpoint

Matrix = Any  # a 2-D array, or a SciPy sparse matrix

# Terms in one call of compiled code.
_BUDGET = 1 << 25


class Measure(abc.ABC):
    is_compiled, allows_nan = True, False

    def checked(self, rows: Array, name: str) -> Array:
        """A copy of dense rows in the form that is measured."""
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
    has_metric_lengths = False  # whether `lengths` obey the triangle inequality though the distances do not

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


class QuotientMeasure(PairMeasure):
    def __init__(self, formula: Callable[[int], Any], width: int) -> None:
        self._formula = formula(width)

    def table(self, queries: Matrix, rows: Matrix) -> Array:
        table, block = np.empty((len(queries), len(rows))), aligned((rows.shape[1] * quotients.BLOCK,), np.float64)
        for span in _pieces(len(rows), queries.size, quotients.BLOCK):
            quotients.quotient_table(self._formula, frozen(rows), span.start, span.stop, frozen(queries), block, table)
        return table

    def pairs(self, queries: Array, owners: Array, rows: Array, chosen: Array) -> Array:
        out = np.empty(len(chosen))
        for at in _pieces(len(out), rows.shape[1]):
            quotients.quotient_pairs(self._formula, frozen(rows), chosen[at], frozen(queries), owners[at], out[at])
        return out


class BrayCurtisMeasure(QuotientMeasure):
    has_metric_lengths = True

    def lengths(self, distances: Array) -> Array:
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

    def __init__(self, kind: int) -> None:
        super().__init__(partial(_overlaps, kind))

    def checked(self, rows: Array, name: str) -> Array:
        if rows.dtype.kind not in "biu":
            largest_magnitude(rows := as_rows(rows, name), name)
        return np.ascontiguousarray(rows != 0)


def by_scipy(name: Any, parameters: Mapping[str, Any]) -> Tabulated:
    """The function behind scikit-learn's `pairwise_distances`, without that one's checks of every row in every call."""
    from scipy.spatial.distance import cdist  # slow to import, and `Index` has no use for it

    return Tabulated(partial(cdist, metric=name, **parameters))


def _overlaps(kind: int, queries: Array, rows: Array) -> Array:
    table = np.empty((len(queries), len(rows)))
    overlaps.overlap_table(kind, rows.shape[1], _words(rows), _words(queries), table)
    return table


def _words(rows: Array) -> Array:
    octets = np.zeros((len(rows), -(-rows.shape[1] // 64) * 8), np.uint8)
    octets[:, : -(-rows.shape[1] // 8)] = np.packbits(rows, axis=1)
    return octets.view(np.int64)


def _pieces(count: int, cost: int, multiple: int = 1) -> Iterator[slice]:
    for span in spans(count, round_up(max(1, _BUDGET // cost), multiple)):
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
