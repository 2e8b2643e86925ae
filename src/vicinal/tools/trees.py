"""The methods of scikit-learn's `KDTree` and `BallTree`, on an `Index`."""

import math
import numbers
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neighbors as sklearn_neighbors

from vicinal._data.validation import Columns, as_rows
from vicinal._runtime.arrays import Array, frozen, split_at
from vicinal.classify import inputs
from vicinal.classify.estimator import State
from vicinal.density import KernelDensity
from vicinal.density.geometry import geometry_of
from vicinal.density.kernels import kernel_named
from vicinal.metrics import require_distance
from vicinal.search import Index
from vicinal.search.pairwise import build_index, definition_of
from vicinal.search.request import whole_number


class _Tree:
    """Each public class also derives from scikit-learn's, whose own tree stays empty."""

    def __init__(
        self,
        data: ArrayLike,
        leaf_size: int = 40,
        metric: inputs.Metric = "minkowski",
        sample_weight: ArrayLike | None = None,
        **kwargs: Any,
    ) -> None:
        if not leaf_size >= 1:
            raise ValueError(f"leaf_size must be at least 1, not {leaf_size!r}.")
        if metric == "precomputed":
            raise ValueError("A tree needs rows. For distances, use NearestNeighbors(metric='precomputed').")
        require_distance(metric, "A tree")
        rows, self._columns = as_rows(data, "X"), Columns.of(data)
        # To put a function in a tree is to vouch that it is a metric.
        algorithm = "tree" if callable(metric) or metric == "pyfunc" else "auto"
        self._index = build_index(rows, metric, algorithm, None, 2, kwargs, 5)
        if callable(metric) and not isinstance(metric(*rows[[0, 0]].astype(np.float64), **kwargs), numbers.Real):
            raise TypeError("Custom distance function must accept two vectors and return a float.")
        if type(self._index) is not Index:  # It may keep only which values are 0.
            self.data = frozen(rows.astype(np.float64))
        self._leaf_size, self._metric, self._parameters = leaf_size, metric, self._index._options.metric_params
        if hasattr(metric, "pairwise"):
            self._metric = self._index._options.metric
        self._weights = inputs.check_unscaled_weights(sample_weight, len(rows))
        self.sum_weight = len(rows) if self._weights is None else self._weights.sum()
        self._density: KernelDensity | None = None

    @cached_property
    def data(self) -> Array:
        """The rows, in float64."""
        return frozen(definition_of(self._index)["X"].astype(np.float64, copy=False))

    @property
    def sample_weight(self) -> Array | None:
        return self._weights

    def query(
        self,
        X: ArrayLike,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> Any:
        """Return (distances, indices) of the k nearest rows, always in order of (distance, row)."""
        distances, indices = self._index.query(self._queries(X), whole_number(k, "k"))
        return (distances, indices) if return_distance else indices

    def query_radius(
        self,
        X: ArrayLike,
        r: ArrayLike,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> Any:
        """Return an array of indices for each query, nearest first; or (indices, distances); or only their counts."""
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be true.")
        radius = np.squeeze(r) if np.size(r) == 1 else r
        if count_only:
            return self._index.count_radius(self._queries(X), radius)
        distances, indices, offsets = self._index.query_radius(self._queries(X), radius)
        lists = split_at(indices, offsets)
        return (lists, split_at(distances, offsets)) if return_distance else lists

    def two_point_correlation(self, X: ArrayLike, r: ArrayLike, dualtree: bool = False) -> Array:
        """For each radius in ascending order, as scikit-learn has them, the number of pairs within it."""
        if (radii := np.atleast_1d(r)).ndim != 1:
            raise ValueError(f"r must be a 1-dimensional array, but its shape is {radii.shape}.")
        queries = self._queries(X)
        return np.array([self._index.count_radius(queries, radius).sum() for radius in np.sort(radii)], np.intp)

    def kernel_density(
        self,
        X: ArrayLike,
        h: float,
        kernel: str = "gaussian",
        atol: float = 0,
        rtol: float = 1e-8,
        breadth_first: bool = True,
        return_log: bool = False,
    ) -> Array:
        """The weighted sum of the rows' windows. Under every metric, a window has the height of a Euclidean one."""
        shape, width, rows = kernel_named(kernel), float(h), self.data
        try:
            geometry = geometry_of(rows, self._metric, self._parameters, shape)  # type: ignore[arg-type]
        except ValueError:  # Our sums need a norm or a sphere.
            return self._nodes.kernel_density(X, h, kernel, atol, rtol, breadth_first, return_log)
        if not 0 < width < math.inf:
            raise ValueError(f"h must be a number above 0, not {h!r}.")
        shift = geometry.log_mass(shape, width) - geometry_of(rows, "euclidean", {}, shape).log_mass(shape, width)
        shift += math.log(self.sum_weight)
        options = {"bandwidth": width, "kernel": kernel, "rtol": rtol, "atol": atol and atol * math.exp(-shift)}
        if (model := self._density) is None or not options.items() <= model.get_params().items():
            model = KernelDensity(metric=self._metric, metric_params=self._parameters, **options)  # type: ignore[arg-type]
            self._density = model.fit(rows, sample_weight=self._weights)
        logs = model.score_samples(self._queries(X)) + shift
        return logs if return_log else np.exp(logs)

    def get_arrays(self) -> tuple[Array, ...]:
        """The arrays of scikit-learn's tree of these rows, which is built for the purpose."""
        return self._nodes.get_arrays()

    idx_array = property(lambda self: self._nodes.idx_array)
    node_data = property(lambda self: self._nodes.node_data)
    node_bounds = property(lambda self: self._nodes.node_bounds)

    @cached_property
    def _nodes(self) -> Any:
        theirs = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("sklearn."))
        return theirs(self.data, self._leaf_size, self._metric, self._weights, **self._parameters)

    def _queries(self, X: ArrayLike) -> Array:
        rows = as_rows(X, "X", may_be_empty=True)
        # Programs name a tree's queries as they like, so only a name that has changed its place shows a mistake.
        columns = self._columns
        if names := columns.names:
            pairs = zip(Columns.of(X).names or (), names, strict=False)
            if not any(given != own and given in names for given, own in pairs):
                columns = columns._replace(names=None)
        columns.check(X, "X")
        return rows

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_state, (self._to_state(),)

    def _to_state(self) -> State:
        state = {"X": self.data, "leaf_size": self._leaf_size, "sample_weight": self._weights}
        return state | {"metric": self._metric, "metric_params": self._parameters} | self._columns.state()

    @classmethod
    def _from_state(cls, state: State) -> Self:
        tree, arguments = cls.__new__(cls), (state[key] for key in ("X", "leaf_size", "metric", "sample_weight"))
        _Tree.__init__(tree, *arguments, **state["metric_params"])
        tree._columns = Columns.from_state(state)
        return tree


class KDTree(_Tree, sklearn_neighbors.KDTree):
    """scikit-learn's `KDTree`, answered by an `Index`.

    Parameters
    ----------
    data : array-like of shape (n_samples, n_features)
    leaf_size : int, default=40
        Used only by `get_arrays`.
    metric : str or callable, default="minkowski"
        Any of `NearestNeighbors`, except "precomputed". A function must obey the triangle inequality.
    sample_weight : array-like of shape (n_samples,), optional
        For `kernel_density`.
    **kwargs
        The metric's parameters, such as `p`.

    Examples
    --------
    >>> KDTree([[0], [3], [1]]).query([[2.5]], k=2)
    (array([[0.5, 1.5]]), array([[1, 2]]))
    """


class BallTree(_Tree, sklearn_neighbors.BallTree):
    """scikit-learn's `BallTree`, with the parameters and the search of our `KDTree`."""
