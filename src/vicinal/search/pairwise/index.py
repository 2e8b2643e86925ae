"""Which kind of shard serves an input and a metric."""

import re
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
from scipy.sparse import issparse, vstack

from vicinal._data import Rows, whole
from vicinal.metrics import measures
from vicinal.metrics.parameters import IndefiniteMatrixError
from vicinal.metrics.registry import SparseForm, names, traits_of
from vicinal.search import Index
from vicinal.search.gpu.devices import CPU, require_device
from vicinal.search.pairwise.measured import Measured
from vicinal.search.pairwise.precomputed import Precomputed, as_graph
from vicinal.search.pairwise.shard import Matrix, PairwiseShard
from vicinal.search.pairwise.sparse import DenseView, Sparse
from vicinal.search.request import Options, Request
from vicinal.search.segment import Segment
from vicinal.search.shard import Shard
from vicinal.search.subset import Choice

_NAMES = sorted([*names("name"), "precomputed", "pyfunc"])
# In more columns the triangle inequality rules little out. scikit-learn stops relying on it at the same width.
_MOST_COLUMNS_FOR_PIVOTS = 15


class PairwiseIndex(Index):
    """An index of one shard without a screen. It takes more rows by building that again, and cannot remove any."""

    def __init__(self, X: Matrix, options: Options, n_jobs: int | None) -> None:
        self._configure(options, n_jobs)
        self._build(X)

    def extended(self, X: Matrix) -> Self:
        """New rows are held as the first ones were, dense or sparse."""
        old, other = self._shards[0].rows, self._with()
        if isinstance(old, np.ndarray | Rows):
            other._build(np.concatenate([old, X.toarray() if hasattr(X, "toarray") else X]))
        else:
            other._build(vstack([old, type(old)(X)], "csr"))
        return other

    def _among(self, shard: Any, choice: Choice, request: Request | None) -> Shard:
        places = choice.places()
        return Segment(shard.among(places, are_own=request is None), places, self._options)

    def _segments(self) -> NoReturn:
        raise TypeError(f"Rows cannot be removed from an index of sparse rows, or under metric={self.metric!r}")

    def _build(self, X: Matrix) -> None:
        metric, algorithm, p, parameters, expected_k, _ = self._options
        shard: PairwiseShard
        if metric == "precomputed":
            shard = Precomputed(X, self.n_jobs)
        elif issparse(X) and isinstance(metric, str) and metric != "pyfunc":
            metric, form = _sparse_metric(metric, p, parameters)
            shard = Sparse(X, form)
        else:
            measure = _measure(metric, parameters, X.shape[1])
            is_metric = self._options.traits.obeys_triangle or getattr(measure, "has_metric_lengths", False)
            # No sample can prove that a function is a metric, so only the user's asking for a tree vouches for one.
            is_vouched_for = algorithm == "tree" and (is_metric or not measure.is_compiled)
            pays = is_metric and algorithm == "auto" and X.shape[1] <= _MOST_COLUMNS_FOR_PIVOTS
            tries_pivots = (is_vouched_for or pays) and not issparse(X)
            shard = Measured(whole(X, f"metric={metric!r}"), measure, tries_pivots, expected_k)
        self._shards, self.n_columns, self.metric, self.algorithm = (shard,), X.shape[1], metric, shard.algorithm


def build_index(
    X: Matrix,
    metric: Any,
    algorithm: str,
    n_jobs: int | None,
    p: float,
    metric_params: Any,
    expected_k: int,
    device: str = CPU,
) -> Index:
    """An index for any rows and metric that the estimators take."""
    if hasattr(metric, "pairwise"):
        metric, metric_params = _by_name(metric, issparse(X))
    traits = traits_of(metric)
    if traits.name not in _NAMES and not (callable(metric) or hasattr(metric, "pairwise")):
        raise ValueError(f"Unknown metric {metric!r}; give a function of two rows, or one of {', '.join(_NAMES)}")
    require_device(device, [traits_of(metric, p, metric_params)], X)
    needs_scipy = traits.name == "hamming" and (metric_params or {}).get("w") is not None
    if traits.screened and not issparse(X) and not needs_scipy:
        try:
            return Index(
                X, metric, algorithm, n_jobs, p=p, metric_params=metric_params, expected_k=expected_k, device=device
            )
        except IndefiniteMatrixError as error:
            if algorithm != "brute" or "VI" not in metric_params or device != CPU:
                raise
            warnings.warn(f"{error}. Pairs without a real distance count as infinitely far apart.", stacklevel=4)
    return PairwiseIndex(X, Options.checked(metric, algorithm, p, metric_params, expected_k), n_jobs)


def definition_of(index: Index) -> dict[str, Any]:
    """The rows of an index as `X`, and the `metric`, `p` and `metric_params` that it was built with."""
    state = index.__getstate__()
    return {name: state[name] for name in ("X", "metric", "p", "metric_params")}


def sparse_queries(index: Index, Q: Matrix, algorithm: str) -> Any:
    """Sparse queries in the form that an index takes them."""
    shard = index._shards[0]
    if isinstance(shard, Precomputed):
        return as_graph(Q)
    if algorithm in ("kd_tree", "ball_tree") and not issparse(getattr(shard, "rows", None)):
        raise ValueError(f"{algorithm} does not work with sparse matrices. Use algorithm='auto', or dense queries.")
    return Q.tocsr() if isinstance(shard, PairwiseShard) else DenseView(Q.tocsr())


def _by_name(metric: Any, is_sparse: bool) -> tuple[Any, dict[str, Any]]:
    """One of scikit-learn's DistanceMetric objects as a name and parameters, or as it is if no name would serve."""
    name = re.sub(r"distance(32|64)$", "", type(metric).__name__.lower())
    served = names("sparse") if is_sparse else _NAMES
    if not type(metric).__module__.startswith("sklearn.") or name not in served:
        return metric, {}
    p, vector, matrix, *_ = metric.__getstate__()
    parameters = {
        "minkowski": {"p": p, "w": vector if len(vector) else None},
        "seuclidean": {"V": vector},
        "mahalanobis": {"VI": matrix},
    }
    return (metric, {}) if name == "pyfunc" else (name, parameters.get(name, {}))


def _sparse_metric(metric: str, p: float, parameters: Mapping[str, Any]) -> tuple[str, SparseForm]:
    name, given = traits_of(metric).name, {key: value for key, value in parameters.items() if value is not None}
    if name == "minkowski":
        name = {1.0: "manhattan", 2.0: "euclidean"}.get(given.pop("p", p), name)
    if (form := traits_of(name).sparse) is None or given:
        what = f"Metric {name!r} with {', '.join(given)}" if given else f"Metric {name!r}"
        raise ValueError(f"{what} not valid for sparse input. Use a function, or one of {', '.join(names('sparse'))}.")
    return name, form


def _measure(metric: Any, parameters: Mapping[str, Any], width: int) -> measures.Measure:
    if callable(metric):
        return measures.Function(metric, parameters)
    if not isinstance(metric, str):
        return measures.Tabulated(metric.pairwise)
    if metric == "pyfunc":
        if not callable(parameters.get("func")):
            raise ValueError("The pyfunc metric needs a function of two rows as metric_params['func']")
        return measures.Function(parameters["func"], {key: parameters[key] for key in parameters.keys() - {"func"}})
    if (traits := traits_of(metric)).measured and not parameters:
        measure = traits.measured(width)
        measure.allows_nan = traits.allows_nan
        return measure
    if metric == "nan_euclidean":  # squared, or with its own marker for missing values
        from sklearn.metrics.pairwise import nan_euclidean_distances

        distances = partial(nan_euclidean_distances, **{**parameters, "copy": True})
        return measures.Tabulated(distances, allows_nan=bool(np.isnan(parameters.get("missing_values", np.nan))))
    return measures.by_scipy(metric, parameters)
