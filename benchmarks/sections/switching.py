"""The same programs with scikit-learn's neighbours and with ours, for each kind of input."""

import math
import warnings
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from sklearn import neighbors as theirs
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import OneHotEncoder

from benchmarks.datasets import clusters, uniform
from benchmarks.markdown import Table, duration, times
from benchmarks.timing import best_of
from vicinal import neighbors as ours

# A program takes the module of neighbours and its `n_jobs`. A workload makes the data, and then gives the program.
Program = Callable[[ModuleType, int | None], Any]


@cache
def text(n: int, queries: int) -> tuple[Any, Any]:
    """Tf-idf of documents of 100 words, drawn by Zipf's law from 50,000."""
    frequencies = 1 / np.arange(10, 50_010)
    words = np.random.default_rng(0).choice(50_000, 100 * (n + queries), p=frequencies / frequencies.sum())
    X = TfidfTransformer().fit_transform(
        sparse.csr_matrix((np.ones(len(words)), (np.arange(len(words)) // 100, words)))
    )
    return X[:n], X[n:]


def names() -> tuple[Any, Any]:
    """Rows of 4 values in 200,000 columns, so that most queries share a column with fewer than 5 rows."""
    X = sparse.random(21_000, 200_000, 4 / 200_000, "csr", rng=0)
    return X[:20_000], X[20_000:]


def categories(n: int, queries: int) -> tuple[Any, Any]:
    X = OneHotEncoder().fit_transform(np.random.default_rng(0).integers(20, size=(n + queries, 6)))
    return X[:n], X[n:]


def changed(change: Callable[[np.ndarray], Any], *shape: int) -> tuple[Any, ...]:
    return tuple(map(change, clusters(*shape)))


def with_gaps(rows: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)


def table() -> tuple[Any, Any]:
    X, Q = clusters(5000, 8, 2000)
    return pairwise_distances(X), pairwise_distances(Q, X)


def graph() -> tuple[Any, ...]:
    X, Q = uniform(50_000, 3, 50_000)
    return tuple(map(ours.KNeighborsTransformer(n_neighbors=30).fit(X).transform, (X, Q)))


def predicting(
    data: Callable[[], tuple[Any, ...]], estimator: str = "KNeighborsClassifier", outputs: int = 1, **options: Any
) -> Program:
    X, Q = data()
    y = np.random.default_rng(0).integers(5, size=(X.shape[0], outputs)).squeeze()
    y = y * 1.0 if estimator.endswith("Regressor") else y
    method = "transform" if estimator.endswith("Transformer") else "predict"
    return lambda module, n_jobs: getattr(getattr(module, estimator)(n_jobs=n_jobs, **options).fit(X, y), method)(Q)


def distance(a: np.ndarray, b: np.ndarray) -> float:
    return math.sqrt((difference := a - b) @ difference)


def _case(data: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[], Program]:
    return partial(predicting, partial(data, *arguments), **options)


def _within(data: Callable[[int, int], tuple[Any, Any]], share: float) -> Callable[[], Program]:
    def make() -> Program:
        X, Q = data(5000, 300)
        radius = np.quantile(pairwise_distances(Q, X), share) * (1 + 1e-9)
        return predicting(lambda: (X, Q), "RadiusNeighborsTransformer", radius=radius)

    return make


_RADIUS = {"estimator": "RadiusNeighborsClassifier", "outlier_label": 0}
WORKLOADS: dict[str, Callable[[], Program]] = {
    "sparse text 20,000 × 50,000, 1,000 queries, cosine": _case(text, 20_000, 1000, metric="cosine"),
    "sparse text, the same, Euclidean": _case(text, 20_000, 1000),
    "sparse text, 100 queries, Manhattan": _case(text, 20_000, 100, metric="manhattan"),
    "sparse text 200 × 50,000, 10 queries, cosine": _case(text, 200, 10, metric="cosine"),
    "sparse, 20,000 rows that hardly overlap, 1,000 queries, cosine": _case(names, metric="cosine"),
    "sparse, the same, as a graph": _case(names, metric="cosine", estimator="KNeighborsTransformer"),
    "sparse, the same, as a mean": _case(names, metric="cosine", estimator="KNeighborsRegressor"),
    "sparse text 5,000, 300 queries, graph of the nearest 1% by radius": _within(text, 0.01),
    "sparse text, the same, the nearest 25%": _within(text, 0.25),
    "sparse categories 5,000, 300 queries, the nearest 25%": _within(categories, 0.25),
    "precomputed table of 5,000, 2,000 queries": _case(table, metric="precomputed"),
    "precomputed graph of 50,000 × 31, 50,000 queries": _case(graph, metric="precomputed"),
    "function 3,000 × 3, 300 queries": _case(uniform, 3000, 3, 300, metric=distance),
    "function 1,000 × 12, 200 queries": _case(uniform, 1000, 12, 200, metric=distance),
    "function 1,000 × 20, 200 queries": _case(uniform, 1000, 20, 200, metric=distance),
    **{
        f"{metric} {n:,} × {d}, 1,000 queries": _case(changed, change, n, d, 1000, metric=metric)
        for metric, change, shapes in [
            ("nan_euclidean", with_gaps, [(10_000, 20), (3000, 500)]),
            ("canberra", np.abs, [(50_000, 3), (10_000, 12), (10_000, 50)]),
            ("braycurtis", np.abs, [(50_000, 3), (10_000, 12), (10_000, 50)]),
            ("correlation", np.asarray, [(10_000, 50)]),
            *((metric, np.signbit, [(5000, 12), (5000, 64)]) for metric in ("jaccard", "dice")),
            *((metric, np.signbit, [(5000, 64)]) for metric in ("rogerstanimoto", "russellrao", "sokalsneath", "yule")),
        ]
        for n, d in shapes
    },
    "three outputs 20,000 × 8, 5,000 queries": _case(clusters, 20_000, 8, 5000, outputs=3),
    "Polars frames 20,000 × 8, 5,000 queries": _case(changed, pl.DataFrame, 20_000, 8, 5000),
    "leave-one-out 20,000 × 8": _case(lambda: (clusters(20_000, 8, 1)[0], None)),
    "radius vote 100,000 × 3, 10,000 queries": _case(uniform, 100_000, 3, 10_000, radius=0.08, **_RADIUS),
    "radius vote 20,000 × 32, 2,000 queries": _case(clusters, 20_000, 32, 2000, radius=8, **_RADIUS),
    "radius vote, the same, with every row inside": _case(clusters, 20_000, 32, 2000, radius=99, **_RADIUS),
    "radius mean, the same, 500 queries": _case(
        clusters, 20_000, 32, 500, radius=99, estimator="RadiusNeighborsRegressor"
    ),
    "radius mean 100,000 × 3, 10,000 queries": _case(
        uniform, 100_000, 3, 10_000, radius=0.08, estimator="RadiusNeighborsRegressor", weights="distance"
    ),
}


def run(only: str) -> None:
    report = Table("Fit and predict, with k = 5. scikit-learn's time is the better of `n_jobs=None` and `n_jobs=-1`.")
    ratios = {}
    for name in (name for name in WORKLOADS if only in name):
        program = WORKLOADS[name]()
        with warnings.catch_warnings(action="ignore"):
            program(ours, None)  # compiles
            our_time = best_of(program, ours, None)[0]
            their_time = min(best_of(program, theirs, n_jobs)[0] for n_jobs in (None, -1))
        ratios[name] = their_time / our_time
        cells = {"scikit-learn": duration(their_time), "Vicinal": duration(our_time), "speed-up": times(ratios[name])}
        report.add({"program": name, **cells})
    report.summarise("Speed-up", ratios)
    report.close()
