"""What the sweep times Vicinal against. A peer does the same job; a yardstick does a simpler one."""

import copy
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import spatial, stats
from sklearn import neighbors, preprocessing, tree
from sklearn.metrics.pairwise import euclidean_distances

from benchmarks.machine import THREADS
from benchmarks.sweep.awkward import Data

# A job does its work on the data. If it has queries, it returns the function that answers them.
Job = Callable[[Any], Any]


class Baseline(NamedTuple):
    name: str
    job: Job
    times: float = 1  # How often the job would have to be done.
    asks_all_rows: bool = False  # Its queries stand for the training rows.
    most_rows: int = 200_000
    is_peer: bool = True


def asking(model: Any, method: str) -> Job:
    """Fit a copy of an estimator, and return one of its methods."""
    return lambda data: getattr(copy.copy(model).fit(data.X, data.y), method)


def _nearest(data: Data, k: int) -> Callable:
    if data.X.shape[1] > 16:
        return neighbors.NearestNeighbors(n_neighbors=k, n_jobs=-1).fit(data.X).kneighbors
    return partial(spatial.cKDTree(data.X).query, k=k, workers=_workers(data))


def _within(data: Data, **options: Any) -> Callable:
    if data.X.shape[1] > 16:
        return neighbors.NearestNeighbors(radius=data.radius, n_jobs=-1).fit(data.X).radius_neighbors
    return partial(spatial.cKDTree(data.X).query_ball_point, r=data.radius, workers=_workers(data), **options)


def _workers(data: Data) -> int:
    return THREADS if len(data.X) > 1000 else 1


def _kde(X: np.ndarray) -> Callable:
    try:
        model = stats.gaussian_kde(X.T)
    except ValueError:  # The rows lie in a plane.
        return neighbors.KernelDensity(bandwidth="scott").fit(X).score_samples
    return lambda Q: model(Q.T)


def _kde_by_class(data: Data) -> Callable:
    models = [_kde(data.X[data.y == label]) for label in np.unique(data.y)]
    return lambda Q: np.argmax([model(Q) for model in models], axis=0)


def _kde_cdf(data: Data) -> Callable:
    model = stats.gaussian_kde(data.X.T)
    return lambda Q: [model.integrate_box_1d(-np.inf, value) for value in Q[:, 0]]


def _parzen_vote(data: Data) -> Callable:
    ballots = data.y[:, None] == np.unique(data.y)
    return lambda Q: np.exp(euclidean_distances(Q, data.X, squared=True) / (-2 * data.radius**2)) @ ballots


def _histogram(data: Data, bins: Any) -> Callable:
    edges = [np.histogram_bin_edges(column, bins) for column in data.X.T]
    heights = np.histogramdd(data.X, edges, density=True)[0]
    return lambda Q: heights[tuple(np.searchsorted(each[1:-1], Q[:, at]) for at, each in enumerate(edges))]


def _one_tree(data: Data) -> None:
    is_known = np.arange(len(data.y)) % 4 > 0
    tree.DecisionTreeClassifier(max_features="sqrt", random_state=0).fit(data.X[is_known], data.y[is_known])


def _condense(data: Data) -> None:
    from imblearn.under_sampling import CondensedNearestNeighbour

    CondensedNearestNeighbour(random_state=0).fit_resample(data.X, data.y)


def _knn_error(p: np.ndarray) -> np.ndarray:
    return p + (1 - 2 * p) * stats.binom.sf(4, 9, p)


def _nca(data: Data) -> None:
    """On columns of unlike units it would find no gradient, and stop where it starts."""
    neighbors.NeighborhoodComponentsAnalysis().fit(preprocessing.scale(data.X), data.y)


def _pickle(pair: tuple[Any, Path]) -> None:
    pair[1].with_suffix(".pickle").write_bytes(pickle.dumps(pair[0]))


_KNN = asking(neighbors.KNeighborsClassifier(3), "predict")

NEAREST = Baseline("SciPy", partial(_nearest, k=10))
ROOT_N_NEAREST = NEAREST._replace(job=lambda data: _nearest(data, round(len(data.X) ** 0.5)))
WITHIN = NEAREST._replace(job=_within)
COUNT_WITHIN = NEAREST._replace(job=partial(_within, return_length=True))
ALL_VOTES = Baseline("scikit-learn's vote for every row", _KNN, asks_all_rows=True)
ONE_VOTE_EACH = ALL_VOTES._replace(is_peer=False)
GRID_SEARCH = Baseline("scikit-learn, 30 candidates", _KNN, 30, asks_all_rows=True)
WIDE_GRID_SEARCH = Baseline("scikit-learn, 567 candidates", _KNN, 567, asks_all_rows=True)
FOREST = Baseline("a forest of 100 trees in 4 folds", _one_tree, 400 / THREADS, is_peer=False)
CONDENSING = Baseline("imbalanced-learn", _condense, most_rows=200)
DELAUNAY = Baseline("SciPy's `Delaunay` alone", lambda data: spatial.Delaunay(data.X - data.X[0]), is_peer=False)
VORONOI = Baseline("SciPy's `Voronoi`, unclipped", lambda data: spatial.Voronoi(data.X - data.X[0]))
KDE = Baseline("SciPy", lambda data: _kde(data.X))
SCOTT = KDE._replace(name="SciPy, Scott's width", is_peer=False)
KDE_BY_CLASS = Baseline("SciPy for each class", _kde_by_class)
SCOTT_BY_CLASS = KDE_BY_CLASS._replace(name="SciPy, Scott's width", is_peer=False)
KDE_CDF = Baseline("SciPy", _kde_cdf)
ONLY_CDF = KDE_CDF._replace(name="SciPy's cdf", is_peer=False)
KDE_SAMPLE = Baseline("SciPy", lambda data: stats.gaussian_kde(data.X.T).resample(len(data.X), 0))
PARZEN_VOTE = Baseline("NumPy", _parzen_vote)
PARZEN_SEARCH = Baseline("NumPy, 18 widths", _parzen_vote, 18)
HISTOGRAM = Baseline("NumPy", partial(_histogram, bins=50))
AUTO_HISTOGRAM = Baseline("NumPy's rule of thumb", partial(_histogram, bins="auto"), is_peer=False)
STANDARD = Baseline("scikit-learn", lambda data: preprocessing.StandardScaler().fit_transform(data.X))
ROBUST = Baseline("scikit-learn", lambda data: preprocessing.RobustScaler().fit_transform(data.X))
NCA = Baseline("scikit-learn", _nca, most_rows=200)
FORMULA = Baseline("the bare formula", lambda p: p * (2 - 2 * p), is_peer=False)
LOCAL_ERROR = Baseline("SciPy's binomial tail", _knn_error)
BINOMIAL = LOCAL_ERROR._replace(is_peer=False)
PANDAS = Baseline("pandas", pd.read_csv)
PICKLE = Baseline("pickle, without checksums or compression", _pickle, is_peer=False)
UNPICKLE = PICKLE._replace(job=lambda path: pickle.loads(path.with_suffix(".pickle").read_bytes()))
