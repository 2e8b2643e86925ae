"""The public face of exact search."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal._data import rows_of
from vicinal._runtime.threads import ProcessLock, check_n_jobs
from vicinal.search.changing import Changing, make_plan
from vicinal.search.far import Far
from vicinal.search.fixed import Fixed
from vicinal.search.shard import MOST_ROWS, Shard

_ALGORITHMS = {name: name for name in ("auto", "brute", "partial", "tree")} | {"kd_tree": "tree", "ball_tree": "tree"}


def main_algorithm(algorithm: str) -> str:
    if not isinstance(algorithm, str) or algorithm not in _ALGORITHMS:
        raise ValueError(f"Unknown algorithm {algorithm!r}; choose one of {', '.join(_ALGORITHMS)}")
    return _ALGORITHMS[algorithm]


class Index(Changing):
    """Exact nearest neighbours among the rows of X.

    Distances are computed in float64 from direct differences, and neighbours are ordered by (distance, row). The
    algorithm, the threads and the batch change the time that an answer takes, and never the answer.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        Finite real numbers. The index keeps a copy, unless X is a Dask array or a large read-only memory map.
    metric : str, default="euclidean"
        "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine", "seuclidean", "mahalanobis",
        "haversine" (latitude and longitude, in radians) or "hamming", or scikit-learn's alias for one.
    algorithm : {"auto", "brute", "partial", "tree"}, default="auto"
        "auto" chooses from a sample of X. "kd_tree" and "ball_tree" mean "tree".
    n_jobs : int, optional
        Threads to use. By default all cores, within joblib's limits; -2 is all but one.
    p : float, default=2
        The power of the "minkowski" metric.
    metric_params : dict, optional
        Column weights `w` for "minkowski"; variances `V` for "seuclidean"; the covariance `V` or its inverse `VI`
        for "mahalanobis". Variances and covariances default to those of X.
    expected_k : int, default=10
        The k for which "auto" chooses. Any k can be asked for.

    Attributes
    ----------
    n_rows, n_columns : int
    row_numbers : ndarray of shape (n_rows,)
        The numbers of the rows, ascending. They have gaps once rows are removed.
    next_number : int
        The number that the next row to be added will get.
    metric : str
        The metric's main name.
    algorithm : str
        The algorithm in use.
    copies : Copies or None
        The groups of identical rows, if there are enough of them to be searched as one. None after a change.

    Examples
    --------
    >>> index = Index([[0.0], [1.0], [3.0]])
    >>> index.query([[2.5]], k=2)
    (array([[0.5, 1.5]]), array([[2, 1]]))
    >>> index.query(k=1)[1].ravel()
    array([1, 0, 1])
    """

    def __init__(
        self,
        X: ArrayLike,
        metric: str = "euclidean",
        algorithm: str = "auto",
        n_jobs: int | None = None,
        *,
        p: float = 2,
        metric_params: Mapping[str, Any] | None = None,
        expected_k: int = 10,
    ) -> None:
        self._configure(metric, algorithm, n_jobs, p, metric_params, expected_k)
        rows = rows_of(X, "X")
        if len(rows) > MOST_ROWS:
            raise ValueError(f"X has {len(rows):,} rows, and an index holds at most {MOST_ROWS:,}")
        self.n_columns = rows.shape[1]
        if not rows.in_memory:
            self._state = far = Far(self._plan, rows, n_jobs)
            self.metric, self.algorithm = far.metric.name, far.algorithm
        else:
            self._state = Fixed(shard := self._plan.build(rows.read(), n_jobs), n_jobs)
            self.metric, self.algorithm = shard.metric.name, shard.algorithm

    def __repr__(self) -> str:
        return f"Index({self.n_rows} x {self.n_columns}, metric={self.metric!r}, algorithm={self.algorithm!r})"

    def __getstate__(self) -> dict[str, Any]:
        # The layout belongs to one processor, so only the rows and the options travel.
        return {**self._contents(), "n_jobs": self.n_jobs, **self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "row_numbers" not in state:
            Index.__init__(self, **state)
            return
        options = dict(state)
        X, numbers, next_number = (options.pop(name) for name in ("X", "row_numbers", "next_number"))
        self._configure(**options)
        self.n_columns, self.metric, self.algorithm = X.shape[1], state["metric"], self._plan.algorithm
        self._restore(X, numbers, next_number)

    def _to_state(self) -> dict[str, Any]:
        """What a model file holds."""
        return {name: value for name, value in self.__getstate__().items() if name != "n_jobs"}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> "Index":
        """Keys that a later release added are passed over."""
        names = ("X", "metric", "algorithm", "p", "metric_params", "expected_k", "row_numbers", "next_number")
        index = cls.__new__(cls)
        index.__setstate__({name: state[name] for name in names if name in state} | {"n_jobs": None})
        return index

    @property
    def _shard(self) -> Shard:
        assert isinstance(self._state, Fixed)
        return self._state.shard

    def _configure(
        self,
        metric: str,
        algorithm: str,
        n_jobs: int | None,
        p: float,
        metric_params: Mapping[str, Any] | None,
        expected_k: int,
    ) -> None:
        check_n_jobs(n_jobs)
        parameters = {name: np.copy(value)[()] for name, value in (metric_params or {}).items() if value is not None}
        self._options = {
            "metric": metric,
            "algorithm": algorithm,
            "p": p,
            "metric_params": parameters,
            "expected_k": expected_k,
        }
        self.n_jobs, self.lock = n_jobs, ProcessLock()
        self._plan = make_plan(metric, p, parameters, main_algorithm(algorithm), expected_k)
