"""Which kind of index serves an input and a metric."""

import re
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from vicinal._data import whole
from vicinal._runtime.threads import check_n_jobs
from vicinal.metrics import measures
from vicinal.metrics.parameters import IndefiniteMatrixError
from vicinal.metrics.registry import names, traits_of
from vicinal.search import Index
from vicinal.search.index import main_algorithm
from vicinal.search.pairwise import sparse
from vicinal.search.pairwise.batches import BatchedIndex, Matrix
from vicinal.search.pairwise.measured import MeasuredIndex
from vicinal.search.pairwise.precomputed import PrecomputedIndex, as_graph
from vicinal.search.searchable import Searchable

_NAMES = sorted([*names("name"), "precomputed", "pyfunc"])
# In more columns the triangle inequality rules little out. scikit-learn stops relying on it at the same width.
_MOST_COLUMNS_FOR_PIVOTS = 15


def build_index(
    X: Matrix, metric: Any, algorithm: str, n_jobs: int | None, p: float, metric_params: Any, expected_k: int
) -> Index | BatchedIndex:
    """An `Index` wherever it takes the rows and the metric, and otherwise something that answers the same queries."""
    if hasattr(metric, "pairwise"):
        metric, metric_params = _by_name(metric, issparse(X))
    traits = traits_of(metric)
    name = traits.name or None
    if name not in _NAMES and not (callable(metric) or hasattr(metric, "pairwise")):
        raise ValueError(f"Unknown metric {metric!r}; give a function of two rows, or one of {', '.join(_NAMES)}")
    needs_scipy = name == "hamming" and (metric_params or {}).get("w") is not None
    if traits.screened and not issparse(X) and not needs_scipy:
        try:
            return Index(X, metric, algorithm, n_jobs, p=p, metric_params=metric_params, expected_k=expected_k)
        except IndefiniteMatrixError as error:
            if algorithm != "brute" or "VI" not in metric_params:
                raise
            warnings.warn(f"{error}. Pairs without a real distance count as infinitely far apart.", stacklevel=4)
    check_n_jobs(n_jobs)
    X = whole(X, f"metric={metric!r}")
    parameters, algorithm = dict(metric_params or {}), main_algorithm(algorithm)
    index: BatchedIndex
    if name == "precomputed":
        index = PrecomputedIndex(X, n_jobs)
    elif issparse(X) and name not in (None, "pyfunc"):
        index = sparse.SparseIndex(X, _sparse_metric(metric, p, parameters))
    else:
        measure = _measure(metric, parameters, X.shape[1])
        # No sample can prove that a function is a metric, so only the user's asking for a tree vouches for one.
        is_metric = traits.obeys_triangle or getattr(measure, "has_metric_lengths", False)
        is_narrow = algorithm == "auto" and X.shape[1] <= _MOST_COLUMNS_FOR_PIVOTS
        tries_pivots = (is_metric and is_narrow) or (algorithm == "tree" and (is_metric or not measure.is_compiled))
        index = MeasuredIndex(X, metric, measure, tries_pivots and not issparse(X), expected_k)
    index.n_jobs, index.definition = n_jobs, {"metric": metric, "p": p, "metric_params": parameters}
    return index


def definition_of(index: Any) -> dict[str, Any]:
    """The rows of an index as `X`, and the `metric`, `p` and `metric_params` that it was built with."""
    state = {"X": index.rows, **index.definition} if isinstance(index, BatchedIndex) else index.__getstate__()
    return {name: state[name] for name in ("X", "metric", "p", "metric_params")}


def for_sparse_queries(index: Index | BatchedIndex, Q: Matrix, algorithm: str) -> tuple[Searchable, Matrix]:
    """The index as one that takes sparse queries, and those in CSR format."""
    if isinstance(index, PrecomputedIndex):
        return index, as_graph(Q)
    if isinstance(index, BatchedIndex) and issparse(index.rows):
        return index, Q.tocsr()
    if algorithm in ("kd_tree", "ball_tree"):
        raise ValueError(f"{algorithm} does not work with sparse matrices. Use algorithm='auto', or dense queries.")
    return sparse.SparseQueries(index), Q.tocsr()


def _by_name(metric: Any, is_sparse: bool) -> tuple[Any, dict[str, Any]]:
    """One of scikit-learn's DistanceMetric objects as a name and parameters, or as it is if no name would serve."""
    name = re.sub(r"distance(32|64)$", "", type(metric).__name__.lower())
    if not type(metric).__module__.startswith("sklearn.") or name not in (
        names("takes_sparse") if is_sparse else _NAMES
    ):
        return metric, {}
    p, vector, matrix, *_ = metric.__getstate__()
    parameters = {
        "minkowski": {"p": p, "w": vector if len(vector) else None},
        "seuclidean": {"V": vector},
        "mahalanobis": {"VI": matrix},
    }
    return (metric, {}) if name == "pyfunc" else (name, parameters.get(name, {}))


def _sparse_metric(metric: str, p: float, parameters: Mapping[str, Any]) -> str:
    name, given = traits_of(metric).name, {key: value for key, value in parameters.items() if value is not None}
    if name == "minkowski":
        name = {1.0: "manhattan", 2.0: "euclidean"}.get(given.pop("p", p), name)
    if not traits_of(name).takes_sparse or given:
        what = f"Metric {name!r} with {', '.join(given)}" if given else f"Metric {name!r}"
        raise ValueError(
            f"{what} not valid for sparse input. Use a function, or one of {', '.join(names('takes_sparse'))}."
        )
    return name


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
