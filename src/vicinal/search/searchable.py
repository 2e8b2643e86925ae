"""The queries that users ask, written once over any way of listing neighbours."""

import abc
import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal._kernels.search.duplicates import Duplicates
from vicinal._kernels.search.ranking import Neighborhoods, scatter, tabulate
from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import run
from vicinal.search.engine import RowSource, Visitor
from vicinal.search.merging import rows_listed, with_members


class Searchable(abc.ABC):
    n_rows: int
    n_jobs: int | None
    copies: Duplicates | None

    def query(self, Q: ArrayLike | None = None, k: int = 1) -> tuple[Array, Array]:
        """The k nearest rows to each query.

        Parameters
        ----------
        Q : array-like of shape (n_queries, n_columns), optional
            By default each row of the index in turn, leaving out that row but not its copies.
        k : int, default=1

        Returns
        -------
        distances, indices : arrays of shape (n_queries, k), of float64 and int64
        """
        queries, wanted = self._queries(Q), self._wanted(k, Q is None)
        distances, indices = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)

        def write(found: Neighborhoods) -> None:
            tabulate(self._as_rows(found, wanted), Q is None, distances, indices)

        self._search_heads(queries, write, wanted)
        return distances, indices

    def query_radius(self, Q: ArrayLike | None = None, radius: ArrayLike = 1.0) -> tuple[Array, Array, Array]:
        """The rows at a distance of at most `radius`, which is one number or one for each query. Q is as in `query`.

        Returns
        -------
        distances, indices, offsets : 1-D arrays
            Query i's neighbours, nearest first, lie at `offsets[i] : offsets[i + 1]` of the other two.
        """
        queries, parts = self._queries(Q), list[Neighborhoods]()
        self._search(queries, lambda found: parts.append(self._as_rows(found, 0)), 0, _radii(radius, len(queries)))
        offsets = np.zeros(len(queries) + 1, np.int64)
        for part in parts:
            offsets[part.queries + 1] = np.diff(part.offsets) - (Q is None)
        np.cumsum(offsets, out=offsets)
        distances, indices = np.empty(offsets[-1]), np.empty(offsets[-1], np.int64)
        run(lambda part: scatter(part, Q is None, offsets, distances, indices), parts, self.n_jobs)
        return distances, indices, offsets

    def count_radius(self, Q: ArrayLike | None = None, radius: ArrayLike = 1.0) -> Array:
        """How many rows `query_radius` would list for each query, without the memory for the lists."""
        queries = self._queries(Q)
        counts = np.full(len(queries), -(Q is None), np.int64)

        def add(found: Neighborhoods) -> None:
            counts[found.queries] += rows_listed(found, self.copies)

        self._search(queries, add, 0, _radii(radius, len(queries)), counts)
        return counts

    def visit_nearest(self, Q: ArrayLike | None, k: int, visit: Visitor) -> None:
        """Hand `visit` the k nearest rows and all that tie with the k-th, a batch at a time, from several threads.

        If the index has `copies`, the lists hold the k nearest groups in place of rows. Without Q they are made for
        k + 1, and still hold the query's own row.
        """
        self._search(self._queries(Q), visit, self._wanted(k, Q is None))

    def visit_within(self, Q: ArrayLike | None, radius: ArrayLike, visit: Visitor, *, as_rows: bool = False) -> None:
        """As `visit_nearest`, for all rows within the radius. With `as_rows`, the lists never hold groups."""
        queries = self._queries(Q)
        visitor = (lambda found: visit(self._as_rows(found, 0))) if as_rows else visit
        self._search(queries, visitor, 0, _radii(radius, len(queries)))

    @abc.abstractmethod
    def _queries(self, Q: ArrayLike | None) -> RowSource:
        """Q once it is checked, or the index's own rows."""

    @abc.abstractmethod
    def _search(
        self, queries: RowSource, visit: Visitor, k: int, radii: Array | None = None, counts: Array | None = None
    ) -> None:
        """Visit each query once, with its k nearest within the radii and their ties, or with all if k is 0.

        Lists hold groups if there are `copies`. If there are `counts`, rows may be added to them and not listed.
        """

    def _search_heads(self, queries: RowSource, visit: Visitor, k: int) -> None:
        """`_search` for a visitor that reads only the first k entries of each list."""
        self._search(queries, visit, k)

    def _wanted(self, k: int, with_self: bool) -> int:
        if whole_number(k, "k") + with_self > self.n_rows:
            besides = " besides the one left out" if with_self else ""
            raise ValueError(f"k is {k}, but the index has only {self.n_rows - with_self} rows{besides}")
        return int(k) + with_self

    def _as_rows(self, found: Neighborhoods, k: int) -> Neighborhoods:
        return found if self.copies is None else with_members(found, self.copies, k)


def whole_number(value: Any, name: str) -> int:
    if not isinstance(value, (int, numbers.Integral)) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} must be an integer of at least 1, not {value!r}")
    return int(value)


def _radii(radius: ArrayLike, count: int) -> Array:
    radii = np.asarray(radius)
    if radii.dtype.kind not in "iuf" or radii.shape not in ((), (count,)):
        raise ValueError(f"radius must be a number, or one for each of the {count} queries, not {radius!r}")
    if not (radii >= 0).all():
        raise ValueError("radius must not be negative or NaN")
    return np.broadcast_to(radii.astype(np.float64), count)
