"""SciPy's k-d tree interface: its shapes, its padding and its containers."""

import contextlib
import functools
import gc
import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from vicinal._data.sampling import sample_of
from vicinal._data.validation import Columns, as_rows, column_extremes, large_integers, refuse_masked
from vicinal._runtime.arrays import Array
from vicinal.search import Index, Neighborhoods
from vicinal.spatial.searches import Open, Periodic

# Counting within one more radius costs as much as listing this many rows.
_COUNT = 25
_FLOAT = np.dtype(np.float64)
_ENTRY = np.dtype([("i", np.intp), ("j", np.intp), ("v", np.float64)], align=True)


class cKDTree:
    """Exact neighbour search, with the interface of `scipy.spatial.cKDTree`.

    Equal distances go by row. `eps` is accepted and unused, since exact answers meet any tolerance. By default all
    cores work. The first use of each `p` other than 2 builds one more index.

    Parameters
    ----------
    data : array-like of shape (n, m)
    leafsize, compact_nodes, balanced_tree
        They shape only `tree`.
    copy_data : bool, default=False
        Whether the attribute `data` is a copy. If it is not, do not change it.
    boxsize : float or array-like of shape (m,), optional
        The lengths of a periodic box, which holds the data from 0 on. A length of 0 leaves its column open.

    Attributes
    ----------
    data, n, m, leafsize, boxsize, mins, maxes
        As in SciPy.
    tree, size, indices
        Those of SciPy's own tree, which is built when one is first read. No query uses it.

    Examples
    --------
    >>> cKDTree([[0.0], [0.5], [3.5]], boxsize=4).query([3.75], k=3, distance_upper_bound=0.5)
    (array([0.25, 0.25,  inf]), array([0, 2, 3]))
    """

    def __init__(
        self,
        data: ArrayLike,
        leafsize: int = 16,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: ArrayLike | None = None,
    ) -> None:
        if leafsize < 1:
            raise ValueError(f"leafsize must be at least 1, not {leafsize!r}")
        rows, self._columns = _finite_rows(data, "data"), Columns(None, large_integers(data) or None)
        self.data = rows.astype(_FLOAT, copy=bool(copy_data))
        (self.n, self.m), self.leafsize = rows.shape, int(leafsize)
        self.boxsize = None if boxsize is None else self._checked_box(boxsize)
        self._shape_of_tree = {"compact_nodes": bool(compact_nodes), "balanced_tree": bool(balanced_tree)}
        self._searches = {2.0: self._search_among(rows, 2.0)}

    def query(
        self,
        x: ArrayLike,
        k: Any = 1,
        eps: float = 0.0,
        p: float = 2.0,
        distance_upper_bound: float = np.inf,
        workers: int | None = None,
    ) -> tuple[Any, Any]:
        """The distances and rows of the k nearest to each point of x, which has the shape (..., m).

        k may also list ranks, from 1. The results have the shape (..., k), without the last axis if k is the number 1.
        Only rows nearer than `distance_upper_bound` count; a missing neighbour is at infinity, and has the row `n`.
        """
        ranks = k if type(k) is int and k >= 1 else _checked_ranks(k)
        if math.isnan(bound := float(distance_upper_bound)):
            raise ValueError("distance_upper_bound must not be NaN")
        (Q, shape), depth = self._points(x), ranks if isinstance(ranks, int) else int(ranks.max())
        bound = bound if bound == math.inf else math.nextafter(bound, -1)
        distances, rows = self._search(p, workers).nearest(Q, depth, bound)
        if not isinstance(ranks, int):
            distances, rows, shape = distances[:, ranks - 1], rows[:, ranks - 1], (*shape, len(ranks))
        elif depth > 1:
            shape += (depth,)
        if shape != rows.shape:
            distances, rows = distances.reshape(shape), rows.reshape(shape)
        return (distances, rows) if shape else (distances.item(), self._row_number(rows))

    def query_ball_point(
        self,
        x: ArrayLike,
        r: ArrayLike,
        p: float = 2.0,
        eps: float = 0.0,
        workers: int | None = None,
        return_sorted: bool | None = None,
        return_length: bool = False,
    ) -> Any:
        """For one point, the list of rows within r; for more, an array of such lists. r is one number or one for each.

        The lists ascend, unless `return_sorted` is false or, by default, there is one point: then the nearest is first.
        With `return_length`, only their lengths are found.
        """
        (Q, shape), search = self._points(x), self._search(p, workers)
        radius = r if isinstance(r, float) else _radii(r, shape)
        if return_length:
            return search.counts(Q, radius).reshape(shape)[()]
        if shape:
            return _lists(search, Q, radius, return_sorted is None or return_sorted).reshape(shape)
        rows = search.lists(Q, radius)[1]
        return (np.sort(rows) if return_sorted else rows).tolist()

    def query_ball_tree(self, other: "cKDTree", r: float, p: float = 2.0, eps: float = 0.0) -> list[list[int]]:
        """For each row here, the ascending list of the other tree's rows within r."""
        return _lists(self._search_of(other, p), self.data, float(r), True).tolist()

    def query_pairs(self, r: float, p: float = 2.0, eps: float = 0.0, output_type: str = "set") -> Any:
        """The pairs (i, j) with i < j that are within r, as a "set" or as a sorted "ndarray" of two columns."""
        _check_output(output_type, "set", "ndarray")
        parts = [np.empty(0, np.int64)]

        def keep(found: Neighborhoods) -> None:
            owners = found.queries.repeat(np.diff(found.offsets))
            parts.append((owners << 32 | found.rows).compress(owners < found.rows))

        self._search(p).visit(None, float(r), keep)
        (keys := np.concatenate(parts)).sort()
        if output_type == "ndarray":
            return keys.astype(">i8").view(">i4").reshape(-1, 2).astype(np.intp)
        return set(_tuples(keys >> 32, keys & 0xFFFFFFFF, self.n))

    def count_neighbors(
        self, other: "cKDTree", r: ArrayLike, p: float = 2.0, weights: Any = None, cumulative: bool = True
    ) -> Any:
        """How many pairs of a row here and a row of the other tree are within r, or within each of several radii.

        `weights` is a pair of arrays, of which either may be None, or one array if the two trees are the same. A pair
        of rows then counts as the product of its weights. Unless `cumulative`, each count starts at the radius before.
        """
        search, radii, (mine, theirs) = self._search_of(other, p), np.asarray(r, float), self._weights(other, weights)
        if radii.ndim > 1 or np.isnan(radii).any():
            raise ValueError("r must be a number or a 1-D array, without NaN")
        if not cumulative and (radii.ravel()[1:] < radii.ravel()[:-1]).any():
            raise ValueError("r must be non-decreasing, unless the counts are cumulative")
        edges, places = np.unique(radii.ravel(), return_inverse=True)
        bins = _histogram(search, self.data, edges, mine, theirs)
        counts = bins.cumsum()[places] if cumulative else bins[places] * (np.diff(places, prepend=-1) > 0)
        return counts if radii.ndim else counts.item()

    def sparse_distance_matrix(
        self, other: "cKDTree", max_distance: float, p: float = 2.0, output_type: str = "dok_matrix"
    ) -> Any:
        """The distances up to `max_distance` from the rows here to the other tree's, zeros included.

        They come as a "dok_matrix", "coo_matrix", "dok_array" or "coo_array", as a "dict" by (i, j), or as an
        "ndarray" with the fields i, j and v.
        """
        _check_output(output_type, "dok_matrix", "coo_matrix", "dok_array", "coo_array", "dict", "ndarray")
        distances, rows, offsets = self._search_of(other, p).lists(self.data, float(max_distance))
        owners = np.arange(self.n).repeat(np.diff(offsets))
        if output_type == "ndarray":
            entries = np.empty(len(rows), _ENTRY)
            entries["i"], entries["j"], entries["v"] = owners, rows, distances
            return entries
        if not output_type.startswith("coo"):
            by_pair = dict(zip(_tuples(owners, rows, max(self.n, other.n)), distances.tolist(), strict=True))
            if output_type == "dict":
                return by_pair
        from scipy import sparse  # slow to import

        if output_type.startswith("coo"):
            return getattr(sparse, output_type)((distances, (owners, rows)), shape=(self.n, other.n))
        matrix: Any = sparse.dok_matrix((self.n, other.n))
        matrix |= by_pair  # `todok` would sort the pairs, and box each number for NumPy
        return matrix if output_type == "dok_matrix" else sparse.dok_array(matrix)

    @functools.cached_property
    def mins(self) -> Array:
        return column_extremes(self.data)[0] if self.n else np.zeros(self.m)

    @functools.cached_property
    def maxes(self) -> Array:
        return column_extremes(self.data)[1] if self.n else np.zeros(self.m)

    @property
    def tree(self) -> Any:
        return self._scipys.tree

    @property
    def size(self) -> int:
        return self._scipys.size

    @property
    def indices(self) -> Array:
        return self._scipys.indices

    @functools.cached_property
    def _scipys(self) -> Any:
        from scipy import spatial

        return getattr(spatial, "KDTree" if isinstance(self, KDTree) else "cKDTree")(**self._arguments())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_scipys", "_searches")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._searches = {2.0: self._search_among(self.data, 2.0)}

    def _to_state(self) -> dict[str, Any]:
        return self._arguments() | self._columns.state()

    def _arguments(self) -> dict[str, Any]:
        return {"data": self.data, "leafsize": self.leafsize, "boxsize": self.boxsize, **self._shape_of_tree}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        tree = cls(**{name: state[name] for name in ("data", "leafsize", "compact_nodes", "balanced_tree", "boxsize")})
        tree._columns = Columns.from_state(state)
        return tree

    @staticmethod
    def _row_number(row: Array) -> Any:
        return row.item()

    def _checked_box(self, boxsize: ArrayLike) -> Array:
        box = np.array(boxsize, np.float64)
        if box.shape not in ((), (1,), (self.m,)) or not ((box >= 0) & (box < np.inf)).all():
            raise ValueError(f"boxsize must be a finite length of at least 0, or {self.m} of them, not {boxsize!r}")
        box = np.broadcast_to(box, self.m).copy()
        if len(outside := np.flatnonzero((box > 0) & ((self.mins < 0) | (self.maxes >= box)))):
            raise ValueError(
                f"Column {outside[0]} of data leaves the periodic box, from 0 to below {box[outside[0]]:g}"
            )
        return box

    def _points(self, x: ArrayLike) -> tuple[Array, tuple[int, ...]]:
        """The points as rows, and the shape in which they came."""
        if type(x) is np.ndarray and x.shape == (self.m,) and x.dtype == _FLOAT and math.isfinite(sum(x.tolist())):
            return x[None], ()  # the checks below would take half as long as the search
        refuse_masked(x, "x")
        if self._columns.integers:
            self._columns.check(_unrounded(x), "x")
        points = np.atleast_1d(x)
        if points.shape[-1:] != (self.m,):
            raise ValueError(f"x must consist of vectors of length {self.m}, but has shape {points.shape}")
        rows = points if points.ndim == 2 else points.reshape(-1, self.m)
        return _finite_rows(rows, "x").astype(_FLOAT, copy=False), points.shape[:-1]

    def _search(self, p: float, workers: int | None = None) -> Open:
        if (search := self._searches.get(p := float(p))) is None:
            if not p >= 1:
                raise ValueError(f"p must be from 1 to infinity, not {p}")
            search = self._search_among(self.data, p)
            self._searches = {2.0: self._searches[2.0], **dict(list(self._searches.items())[-2:]), p: search}
        return search if workers is None else search.on_threads(workers)

    def _search_among(self, rows: Array, p: float) -> Open:
        if not len(rows):
            (index := Index(np.zeros((1, self.m)))).remove([0])
            return Open(index)
        index = Index(rows) if p == 2 else Index(rows, "minkowski", p=p)
        if self.boxsize is None or not self.boxsize.any():
            return Open(index)
        return Periodic(index, self.data, self.boxsize, p)

    def _search_of(self, other: Any, p: float) -> Open:
        if not isinstance(other, cKDTree):
            if not hasattr(other, "query_ball_tree"):
                raise TypeError(f"other must be a KDTree, not {type(other).__name__}")
            other = cKDTree(other.data, boxsize=other.boxsize)  # one of SciPy's
        if other.m != self.m:
            raise ValueError(f"The trees have different dimensions, {self.m} and {other.m}")
        mine, theirs = (np.zeros(self.m) if tree.boxsize is None else tree.boxsize for tree in (self, other))
        if not np.array_equal(mine, theirs):
            raise ValueError(f"The trees must have the same boxsize, not {self.boxsize} and {other.boxsize}")
        self._columns.check_integers(other._columns, "other")
        return other._search(p)

    def _weights(self, other: "cKDTree", weights: Any) -> list[Array | None]:
        if weights is not None and not isinstance(weights, tuple) and other is not self:
            raise ValueError("Two different trees need a tuple of weights, one array for each")
        checked = []
        for given, tree in zip(
            weights if isinstance(weights, tuple) else (weights, weights), (self, other), strict=True
        ):
            refuse_masked(given, "weights")
            checked.append(array := None if given is None else np.asarray(given, np.float64))
            if array is not None and array.shape != (tree.n,):
                raise ValueError(f"A tree of {tree.n} rows needs as many weights, not the shape {array.shape}")
        return checked


class KDTree(cKDTree):
    """`cKDTree`, with the default leaf size and the scalar types of `scipy.spatial.KDTree`."""

    def __init__(
        self,
        data: ArrayLike,
        leafsize: int = 10,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: ArrayLike | None = None,
    ) -> None:
        super().__init__(data, leafsize, compact_nodes, copy_data, balanced_tree, boxsize)

    @staticmethod
    def _row_number(row: Array) -> Any:
        return row[()]


def _checked_ranks(k: Any) -> Any:
    """An integer, or an array of them."""
    ranks = np.asarray(k)
    if ranks.dtype.kind not in "iuf" or ranks.ndim > 1 or not ranks.size or (ranks % 1).any() or ranks.min() < 1:
        raise ValueError(f"k must be an integer or a sequence of integers, each at least 1, not {k!r}")
    return ranks.astype(np.intp) if ranks.ndim else int(ranks)


def _radii(r: Any, shape: tuple[int, ...]) -> Any:
    refuse_masked(r, "r")
    return np.broadcast_to(r, shape).ravel() if np.ndim(r) else float(r)


def _finite_rows(values: Any, name: str) -> Array:
    if getattr(getattr(values, "dtype", None), "kind", "") == "c":
        raise TypeError(f"{name} holds complex data, which a tree does not take")
    rows = as_rows(values, name, may_be_empty=True)
    if np.count_nonzero(is_finite := np.isfinite(rows)) < rows.size:  # `all` takes longer to start
        raise ValueError(f"{name} must be finite, but has NaN or infinity in row {is_finite.all(axis=1).argmin()}")
    return rows


def _check_output(given: str, *known: str) -> None:
    if given not in known:
        raise ValueError(f"Invalid output_type {given!r}; choose one of {', '.join(known)}")


def _unrounded(points: Any) -> Any:
    """As rows. NumPy would make floats of the integers in a frame or a list that also has floats."""
    if hasattr(points, "columns"):
        return points
    cells = np.atleast_1d(points if isinstance(points, np.ndarray) else np.array(points, object))
    return cells.reshape(-1, cells.shape[-1])


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Lists of numbers hold no cycles, and the repeated search for some would take as long as all the rest."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _as_lists(n_rows: int, n_uses: int) -> Callable[[Array], list[int]]:
    """Turns rows into Python's integers. If they will recur, each is made once, which saves time and memory."""
    if n_uses < n_rows:
        return lambda rows: rows.tolist()
    numbers = np.arange(n_rows).astype(object)
    return lambda rows: numbers.take(rows).tolist()


def _tuples(first: Array, second: Array, n_rows: int) -> Iterator[tuple[int, int]]:
    as_list = _as_lists(n_rows, len(first))
    return zip(as_list(first), as_list(second), strict=True)


def _lists(search: Open, Q: Array, radius: Array | float, ascending: bool) -> Array:
    lists, as_list = np.empty(len(Q), object), _as_lists(search.size, 4 * len(Q))

    def keep(found: Neighborhoods) -> None:
        rows, count = found.rows, len(found.queries)
        if ascending:
            rows = np.sort((np.arange(count) << 32).repeat(np.diff(found.offsets)) | rows) & 0xFFFFFFFF
        flat = as_list(rows)
        lists[found.queries] = np.fromiter([flat[a:b] for a, b in pairwise(found.offsets.tolist())], object, count)

    with _collector_paused():
        search.visit(Q, radius, keep)
    return lists


def _histogram(search: Open, Q: Array, edges: Array, mine: Array | None, theirs: Array | None) -> Array:
    """The weight of the pairs between each edge and the one before.

    One search lists the pairs up to some edge. Beyond it lists would be long, and each edge has a count of its own.
    """
    bins = np.zeros(len(edges), np.int64 if mine is None and theirs is None else np.float64)
    first, stop = int(edges.searchsorted(0)), len(edges)
    if theirs is None and len(Q):
        probes, saved = sample_of(Q, 32), [0.0]
        for n_listed, edge in enumerate(edges[first:].tolist(), 1):
            saved.append(_COUNT * (n_listed - 1) - search.counts(probes, edge).mean())
        stop = first + int(np.argmax(saved))
    if stop > first:
        parts = [bins[:stop]]

        def add(found: Neighborhoods) -> None:
            weights = None if theirs is None else theirs[found.rows]
            if mine is not None:
                weights = mine[found.queries].repeat(np.diff(found.offsets)) * (1 if weights is None else weights)
            parts.append(np.bincount(edges.searchsorted(found.distances), weights, stop))

        search.visit(Q, float(edges[stop - 1]), add)
        bins[:stop] = np.sort(parts, axis=0).sum(axis=0)  # in an order that the threads do not decide
    for at in range(stop, len(edges)):
        counts = search.counts(Q, float(edges[at]))
        bins[at] = (counts if mine is None else counts * mine).sum() - bins.sum()
    return bins
