"""The public face of exact search."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vicinal._runtime.arrays import Array, as_rows, frozen
from vicinal._runtime.threads import check_n_jobs
from vicinal.search.engine import RowSource, Visitor
from vicinal.search.metric_options import make_metric
from vicinal.search.searchable import Searchable, whole_number
from vicinal.search.shard import Shard, check_rows

_ALGORITHMS = {name: name for name in ("auto", "brute", "partial", "tree")} | {"kd_tree": "tree", "ball_tree": "tree"}
# Slots are 32-bit integers, and blocks are padded.
_MOST_ROWS = 2_000_000_000


def main_algorithm(algorithm: str) -> str:
    if not isinstance(algorithm, str) or algorithm not in _ALGORITHMS:
        raise ValueError(f"Unknown algorithm {algorithm!r}; choose one of {', '.join(_ALGORITHMS)}")
    return _ALGORITHMS[algorithm]


class Index(Searchable):
    """Exact nearest neighbours among the rows of X.

    Distances are computed in float64 from direct differences, and neighbours are ordered by (distance, row). The
    algorithm, the threads and the batch change the time that an answer takes, and never the answer.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        Finite real numbers. The index keeps a copy.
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
    metric : str
        The metric's main name.
    algorithm : str
        The algorithm in use.
    copies : Copies or None
        The groups of identical rows, if there are enough of them to be searched as one.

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
        plan = main_algorithm(algorithm)
        check_n_jobs(n_jobs)
        rows = as_rows(X, "X")
        if len(rows) > _MOST_ROWS:
            raise ValueError(f"X has {len(rows):,} rows, and an index holds at most {_MOST_ROWS:,}")
        self.n_rows, self.n_columns = rows.shape
        self.n_jobs = n_jobs
        parameters = {name: np.copy(value)[()] for name, value in (metric_params or {}).items() if value is not None}
        self._options = {
            "metric": metric,
            "algorithm": algorithm,
            "p": p,
            "metric_params": parameters,
            "expected_k": expected_k,
        }
        self._shard = Shard(
            make_metric(metric, p, parameters, rows),
            rows,
            plan,
            whole_number(expected_k, "expected_k"),
            n_jobs,
        )
        self.metric, self.algorithm, self.copies = self._shard.metric.name, self._shard.algorithm, self._shard.copies

    def __repr__(self) -> str:
        return f"Index({self.n_rows} x {self.n_columns}, metric={self.metric!r}, algorithm={self.algorithm!r})"

    def __getstate__(self) -> dict[str, Any]:
        # The layout belongs to one processor, so only the rows and the options travel.
        rows = self._shard.own_rows()[:]
        return {"X": rows, "n_jobs": self.n_jobs, **self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Index.__init__(self, **state)

    def _queries(self, Q: ArrayLike | None) -> RowSource:
        if Q is None:
            return self._shard.own_rows()
        rows = as_rows(Q, "Q")
        if rows.shape[1] != self.n_columns:
            raise ValueError(f"Q has {rows.shape[1]} columns, but the index has {self.n_columns}")
        check_rows(self._shard.metric, rows, "Q", self.n_jobs)
        return frozen(rows)

    def _search(
        self, queries: RowSource, visit: Visitor, k: int, radii: Array | None = None, counts: Array | None = None
    ) -> None:
        check_n_jobs(self.n_jobs)
        self._shard.search(queries, visit, k, radii, counts, self.n_jobs)
