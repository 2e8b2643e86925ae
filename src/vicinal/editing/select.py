"""Choosing the rows to keep."""

import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from vicinal._data.validation import as_rows
from vicinal._kernels.learning.shadows import MIXED
from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import check_n_jobs
from vicinal.classify import inputs
from vicinal.editing import voronoi
from vicinal.editing.condensing import fcnn, hart
from vicinal.editing.drop3 import drop3
from vicinal.editing.gabriel import gabriel_ends
from vicinal.editing.training_set import TrainingSet, find_sites
from vicinal.editing.wilson import wilson
from vicinal.metrics import make_metric

METHODS = ("voronoi", "gabriel", "hart", "fcnn", "wilson", "drop3")
# Those that take nothing from the data, and so are the same for the kept rows as for all.
_METRICS = ("euclidean", "manhattan", "chebyshev", "cosine", "hamming", "haversine")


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
    X : array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    method : {"voronoi", "gabriel", "hart", "fcnn", "wilson", "drop3"}, default="fcnn"
        "voronoi" changes no 1-NN decision anywhere, in up to 8 dimensions.
        "gabriel" keeps the ends of the Gabriel edges between classes.
        "hart" and "fcnn" keep rows on which 1-NN classifies every training row correctly, conflicting twins aside.
        "wilson" drops the rows that their `n_neighbors` neighbours outvote.
        "drop3" then also drops the rows that do not help their neighbours' votes.
    n_neighbors : int, default=3
        The size of the vote in "wilson" and "drop3".
    ties : {"nearest", "first"}, default="nearest"
        How Wilson's vote settles ties, as in `KNeighborsClassifier`. The other promises hold under both rules.
    metric : {"euclidean", "manhattan", "chebyshev", "cosine", "hamming", "haversine"}, default="euclidean"
        "voronoi" and "gabriel" are Euclidean only.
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
    metrics = _METRICS[:1] if method in ("voronoi", "gabriel") else _METRICS
    if metric not in metrics:
        raise ValueError(f"The metric for {method!r} must be {' or '.join(metrics)}, not {metric!r}.")
    check_n_jobs(n_jobs)
    rule, rows = inputs.check_rule(n_neighbors, "uniform", ties), as_rows(X, "X")
    make_metric(metric, 2, {}, rows).check(rows, "X")
    classes, labels = inputs.check_classes(None, y, len(rows))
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
        cause = "twins of another class" if method in ("hart", "fcnn") else "their neighbours"
        which = f"class {lost.tolist()[0]!r}" if len(lost) == 1 else f"the classes {lost.tolist()}"
        warnings.warn(f"{method!r} keeps no row of {which}: all are outvoted by {cause}.", stacklevel=2)
    return np.sort(kept)


def _on_border(training: TrainingSet, find_borders: Callable[[Array, Array, int | None], Array]) -> Array:
    """Twins stay or go together, since on a border their number settles a tie."""
    if not training.labels.any():
        return np.arange(1)  # One class has no border, and needs one row.
    sites = find_sites(training)
    labels = sites.common_labels(training.labels)
    if (labels == MIXED).all():
        return np.arange(len(training))
    is_kept = find_borders(training.rows[sites.order[sites.site_starts]], labels, training.n_jobs)
    return np.flatnonzero(is_kept[sites.site_of_rows()])
