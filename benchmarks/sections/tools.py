"""Our trees, outlier factor, DBSCAN and imputer beside scikit-learn's, and other libraries with our search in them."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import cluster, impute, neighbors
from sklearn.datasets import make_blobs

import vicinal
from benchmarks.datasets import MissingDataError, clusters, real, uniform
from benchmarks.markdown import Table, duration, megabytes, times
from benchmarks.timing import best_of

# Ours and then theirs, each with its defaults. Their answers are compared.
Pair = list[Callable[[], np.ndarray]]

# In a process of its own, so that no peer's memory counts.
_DENSE_BLOBS = """
import time, psutil
from sklearn.datasets import make_blobs
from benchmarks.peak import PeakMemory
from vicinal import DBSCAN
X, process = make_blobs(200_000, centers=4, random_state=0)[0], psutil.Process()
DBSCAN(1).fit(X[:20_000])
with PeakMemory(lambda: process.memory_info().rss) as peak:
    before, start = peak.bytes, time.perf_counter()
    DBSCAN(1).fit(X)
print(time.perf_counter() - start, before, peak.bytes)
"""


def _trees(name: str, data: Callable, *shape: Any) -> Pair:
    X, Q = (each.astype(np.float64) for each in data(*shape))
    return [lambda module=module: getattr(module, name)(X).query(Q, 5)[0] for module in (vicinal, neighbors)]


def _outlier_factors(data: Callable, *shape: Any) -> Pair:
    X = data(*shape)[0].astype(np.float64)
    return [
        lambda each=each: each.LocalOutlierFactor().fit(X).negative_outlier_factor_ for each in (vicinal, neighbors)
    ]


def _dbscans(eps: float, n: int, d: int) -> Pair:
    X = make_blobs(n, centers=4, random_state=0)[0] if d == 2 else clusters(n, d, 1)[0]
    return [partial(module.DBSCAN(eps).fit_predict, X) for module in (vicinal, cluster)]


def _imputers(n: int, shares: list[float]) -> Pair:
    X = clusters(n, len(shares), 1)[0]
    X[np.random.default_rng(1).random(X.shape) < shares] = np.nan
    return [partial(module.KNNImputer().fit_transform, X) for module in (vicinal, impute)]


def _smote() -> Pair:
    from imblearn.over_sampling import SMOTE

    X, y = clusters(60_000, 12, 1)[0], np.arange(60_000) % 3 == 0
    searches = vicinal.NearestNeighbors(n_neighbors=6), 5
    return [lambda each=each: SMOTE(k_neighbors=each, random_state=0).fit_resample(X, y)[0] for each in searches]


def _cleanlab() -> Pair:
    from cleanlab.outlier import OutOfDistribution

    X, Q = clusters(20_000, 64, 5000)

    def scores(module: Any) -> np.ndarray:
        knn = module.NearestNeighbors(n_neighbors=10, metric="cosine").fit(X)
        return OutOfDistribution({"knn": knn}).score(features=Q)

    return [partial(scores, module) for module in (vicinal, neighbors)]


WORKLOADS: dict[str, Callable[[], Pair]] = {
    **{
        f"{name}, k = 5, {title}": partial(_trees, name, *data)
        for name in ("KDTree", "BallTree")
        for title, data in {
            "uniform 200,000 × 3, 100,000 queries": (uniform, 200_000, 3, 100_000),
            "clusters 30,000 × 10, 10,000 queries": (clusters, 30_000, 10, 10_000),
            "optdigits 3,823 × 64, 1,797 queries": (real, "optdigits"),
        }.items()
    },
    "LocalOutlierFactor, uniform 100,000 × 3": partial(_outlier_factors, uniform, 100_000, 3, 1),
    "LocalOutlierFactor, clusters 30,000 × 10": partial(_outlier_factors, clusters, 30_000, 10, 1),
    "LocalOutlierFactor, clusters 30,000 × 32": partial(_outlier_factors, clusters, 30_000, 32, 1),
    "DBSCAN, 100,000 × 2, about 20 within eps": partial(_dbscans, 0.05, 100_000, 2),
    "DBSCAN, 100,000 × 2, about 300 within eps": partial(_dbscans, 0.2, 100_000, 2),
    "DBSCAN, clusters 30,000 × 8": partial(_dbscans, 2.0, 30_000, 8),
    "DBSCAN, clusters 30,000 × 32": partial(_dbscans, 6.5, 30_000, 32),
    "KNNImputer, 6,000 × 20, 10% missing": partial(_imputers, 6000, [0.1] * 20),
    "KNNImputer, 3,000 × 100, 10% missing": partial(_imputers, 3000, [0.1] * 100),
    "KNNImputer, 15,000 × 10, 20% missing in two columns": partial(_imputers, 15_000, [0.2] * 2 + [0] * 8),
    "SMOTE, 20,000 of 60,000 × 12": _smote,
    "cleanlab's outlier scores, 20,000 × 64, 5,000 queries": _cleanlab,
}


def run(only: str) -> None:
    report = Table("Fit and answer, each library with its default threads.")
    for name in (name for name in WORKLOADS if only in name):
        try:
            ours, theirs = WORKLOADS[name]()
        except (MissingDataError, ImportError) as error:
            report.remarks.append(f"Skipped {name}: {error}.")
            continue
        ours()  # compiles
        (our_time, found), (their_time, expected) = best_of(ours), best_of(theirs)
        cells = {"peer": duration(their_time), "Vicinal": duration(our_time), "speed-up": times(their_time / our_time)}
        report.add({"program": name, **cells, "values that differ": f"{(~np.isclose(found, expected)).sum():,}"})
    if only in "DBSCAN, dense blobs":
        output = subprocess.run([sys.executable, "-c", _DENSE_BLOBS], capture_output=True, check=True).stdout
        seconds, *peaks = map(float, output.split())
        before, after = (megabytes(int(peak)) for peak in peaks)
        report.remarks.append(
            f"DBSCAN of 200,000 × 2 in four blobs with eps = 1 takes {duration(seconds)}, and raises the process's "
            f"memory from {before} to at most {after}."
        )
    report.close()
