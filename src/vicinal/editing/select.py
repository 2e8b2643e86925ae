"""Choosing the rows to keep."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing

from vicinal._data.duplicates import distinct
from vicinal._data.validation import as_rows
from vicinal._kernels.learning.half_spaces import MIXED
from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import check_n_jobs
from vicinal.classify import inputs
from vicinal.classify.estimator import Estimator, atomic
from vicinal.editing import voronoi
from vicinal.editing.condensing import fcnn, hart
from vicinal.editing.drop3 import drop3
from vicinal.editing.gabriel import gabriel_ends
from vicinal.editing.training_set import TrainingSet
from vicinal.editing.wilson import wilson
from vicinal.metrics import METRICS, make_metric, require_distance
from vicinal.search.pairwise.shard import Matrix
from vicinal.search.pairwise.sparse import checked_csr

METHODS = ("voronoi", "gabriel", "hart", "fcnn", "wilson", "drop3")
# Without parameters, a metric takes nothing from the data, and so is the same for the kept rows as for all.
_METRICS = tuple(
    dict.fromkeys(
        each.name for each in METRICS.values() if each.screened and not (each.parameters or each.is_similarity)
    )
)


def select_prototypes(
    X: ArrayLike,
    y: ArrayLike,
    method: str = "fcnn",
    *,
    n_neighbors: int = 3,
    ties: str = "nearest",
    metric: str = "euclidean",
    n_jobs: int | None = None,
) -> Array:
    """Choose the training rows that a nearest-neighbour classifier needs.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Large sparse rows take neither "voronoi" nor "gabriel", and the metrics of `NearestNeighbors` for them.
    y : array-like of shape (n_samples,)
    method : {"voronoi", "gabriel", "hart", "fcnn", "wilson", "drop3"}, default="fcnn"
        "voronoi" changes no 1-NN decision anywhere, in up to 8 dimensions.
        "gabriel" keeps the ends of the Gabriel edges between classes.
        "hart" and "fcnn" keep rows on which 1-NN classifies every training row correctly, conflicting duplicates aside.
        "wilson" drops the rows that their `n_neighbors` neighbours outvote.
        "drop3" then also drops the rows that do not help their neighbours' votes.
    n_neighbors : int, default=3
        The size of the vote in "wilson" and "drop3".
    ties : {"nearest", "first"}, default="nearest"
        How Wilson's vote settles ties, as in `KNeighborsClassifier`. The other promises hold under both rules.
    metric : {"euclidean", "manhattan", "chebyshev", "sqeuclidean", "cosine", "hamming", "packed_hamming", "haversine"}
        By default "euclidean", the only one for "voronoi" and "gabriel".
    n_jobs : int, optional
        The number of threads. By default all available cores.

    Returns
    -------
    ndarray of int64
        The positions of the rows to keep, ascending.

    Warns
    -----
    UserWarning
        If no row of some class is kept.

    Examples
    --------
    >>> select_prototypes([[0], [1], [2], [3], [4], [5]], list("aaabbb"), "voronoi")
    array([2, 3])
    """
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"Unknown method {method!r}; choose one of {', '.join(METHODS)}.")
    require_distance(metric, "Editing")
    metrics = ("euclidean",) if method in ("voronoi", "gabriel") else _METRICS
    if metric not in metrics:
        raise ValueError(f"The metric for {method!r} must be {' or '.join(metrics)}, not {metric!r}.")
    check_n_jobs(n_jobs)
    rule, rows = inputs.check_rule(n_neighbors, "uniform", ties), _checked_rows(X, method, metric)
    classes, labels = inputs.check_classes(None, y, rows.shape[0])
    training = TrainingSet(rows, labels, metric, n_jobs)

    match method:
        case "voronoi":
            voronoi.check_limits(rows)
            kept = _on_border(training, voronoi.voronoi_borders)
        case "gabriel":
            kept = _on_border(training, gabriel_ends)
        case "hart" | "fcnn":
            kept = hart(training) if method == "hart" else fcnn(training)
        case _:
            kept = wilson(training, rule) if method == "wilson" else drop3(training, rule)

    if len(lost := classes[np.bincount(labels[kept], minlength=len(classes)) == 0]):
        cause = "duplicates of another class" if method in ("hart", "fcnn") else "their neighbours"
        which = f"class {lost.tolist()[0]!r}" if len(lost) == 1 else f"the classes {lost.tolist()}"
        warnings.warn(f"{method!r} keeps no row of {which}: all are outvoted by {cause}.", stacklevel=2)
    return np.sort(kept)


def _checked_rows(X: Matrix, method: str, metric: str) -> Matrix:
    if not issparse(X := inputs.dense_if_small(X)):
        rows = as_rows(X, "X")
        make_metric(metric, 2, {}, rows).check(rows, "X")
        return rows
    if method in ("voronoi", "gabriel"):
        raise ValueError(f"{method!r} needs dense rows, and would keep nearly all of such wide ones. Use 'fcnn'.")
    graph = checked_csr(X, "X")
    graph.eliminate_zeros()
    return graph


def _on_border(training: TrainingSet, find_borders: Callable[[Array, Array, int | None], Array]) -> Array:
    """Duplicates stay or go together, since on a border their number settles a tie."""
    if not training.labels.any():
        return np.arange(1)  # One class has no border, and needs one row.
    firsts, groups = distinct(training.rows)
    labels, is_kept = training.labels[firsts], np.empty(len(firsts), bool)
    labels[groups[labels[groups] != training.labels]] = MIXED
    if (labels == MIXED).all():
        return np.arange(len(training))
    order = training.subset(firsts).value_order()
    is_kept[order] = find_borders(training.rows[firsts[order]], labels[order], training.n_jobs)
    return np.flatnonzero(is_kept[groups])


class PrototypeSelector(Estimator):
    """`select_prototypes` as a sampler, with the same parameters.

    Attributes
    ----------
    sample_indices_ : ndarray of int64
        The positions of the kept rows, ascending.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if the columns of X have names.

    Examples
    --------
    >>> PrototypeSelector("voronoi").fit_resample([[0], [1], [2], [3]], ["a", "a", "b", "b"])
    ([[1], [2]], ['a', 'b'])
    """

    _saved_attributes = ("sample_indices_",)

    def __init__(
        self,
        method: str = "fcnn",
        *,
        n_neighbors: int = 3,
        ties: str = "nearest",
        metric: str = "euclidean",
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.n_neighbors = n_neighbors
        self.ties = ties
        self.metric = metric
        self.n_jobs = n_jobs

    @atomic
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Choose the rows, and record them in `sample_indices_`."""
        rows = inputs.check_rows(self, X, fitting=True, accept_sparse=True)
        self.sample_indices_ = select_prototypes(rows, y, **self.get_params())
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return the kept rows of X and y, each in the kind of container that it came in."""
        kept = self.fit(X, y).sample_indices_
        if hasattr(X, "tocsr"):  # Not every sparse format can be indexed.
            return X.tocsr()[kept].asformat(X.format), _safe_indexing(y, kept)
        X, y = (part if hasattr(part, "__getitem__") else np.asarray(part) for part in (X, y))
        return _safe_indexing(X, kept), _safe_indexing(y, kept)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags
