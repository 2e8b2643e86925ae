"""Ordinary calls of the public interface, on small made-up data. Whatever kernels they need are compiled ahead.

The planner chooses by the data, so each kind of data here is one that takes another way through the search.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import vicinal
from vicinal import spatial
from vicinal._runtime.arrays import Array

Call = Callable[[], object]

_NORMS = ("euclidean", "manhattan", "chebyshev", "minkowski")
_ANGLES = ("cosine", "inner_product")
_FLOATS, _COMPACT = ("float64", "float32"), ("float16", "uint8", "int8")
_WINDOWS = ("gaussian", "epanechnikov", "tophat")


def calls(includes_rare: bool) -> list[Call]:
    """A wheel leaves out the rare ones, so as to be built in three minutes."""
    return [*_ordinary(), *(_rare() if includes_rare else ())]


def _ordinary() -> Iterator[Call]:
    """Workers take these in turn, so the first ones need different kernels and the last ones are short."""
    yield from (partial(_search, metric, "float64") for metric in ("euclidean", "manhattan", "chebyshev"))
    yield from (_tables, _analysis)
    for dtype in _FLOATS:
        yield from (partial(call, dtype) for call in (_densities, _editing, _estimators, _tools, _without_screens))
        yield partial(_search, "euclidean", dtype, _FLOATS, (_noise, _islands))
    for metric, dtype in product((*_NORMS, *_ANGLES, "sqeuclidean", "seuclidean", "mahalanobis", "haversine"), _FLOATS):
        yield partial(_search, metric, dtype)
    yield from (partial(_search, "hamming", dtype) for dtype in ("bool", "uint8", "int64"))
    for metric, dtype in product(("euclidean", "manhattan", *_ANGLES), _COMPACT):
        yield partial(_search, metric, dtype, ("float32",))
    for metric, dtype in product(("euclidean", *_ANGLES), _FLOATS):
        yield from (partial(call, metric, dtype) for call in (_changing, _large))


def _rare() -> Iterator[Call]:
    for metric, dtype in product((*_NORMS, *_ANGLES), (*_FLOATS, *_COMPACT)):
        yield partial(_search, metric, dtype, _FLOATS, (_noise, _clusters, _pixels, _islands))
        yield partial(_changing, metric, dtype)
    for metric, call in product(_NORMS[1:3], (_densities, _editing)):
        yield partial(call, "float64", metric)


def _noise(rows: int, width: int) -> Array:
    return np.random.default_rng(rows + width).standard_normal((rows, width))


def _clusters(rows: int, width: int) -> Array:
    """Near a few axes, too."""
    return (10 * _noise(12, 6)[np.arange(rows) % 12] + _noise(rows, 6)) @ _noise(6, width) + _noise(rows, width) / 10


def _pixels(rows: int, width: int) -> Array:
    """Small whole numbers, and each row twice."""
    return np.abs(np.rint(20 * _noise(rows // 2, width))).repeat(2, axis=0)


def _islands(rows: int, width: int) -> Array:
    """Too fine for float32."""
    return 1e6 * _noise(5, width)[np.arange(rows) % 5] + 1e-3 * _noise(rows, width)


def _labelled(rows: int, width: int, dtype: str, classes: int = 3) -> tuple[Array, Array]:
    y = np.arange(rows) % classes
    return (_noise(rows, width) + 2 * y[:, None] / width**0.5).astype(dtype), y


def _as_type(rows: Array, dtype: str) -> Array:
    if dtype in _FLOATS:
        return rows.astype(dtype)
    return rows % 2 >= 1 if dtype == "bool" else (rows % 100).astype(dtype)


def _index(X: Array, metric: str, **options: Any) -> vicinal.Index:
    return vicinal.Index(X, metric, p=3 if metric == "minkowski" else 2, **options)


def _search(metric: str, dtype: str, others: tuple[str, ...] = (), kinds: Any = (_noise, _clusters, _pixels)) -> None:
    """Queries have the rows' type, and any `others`."""
    widths = {"haversine": (2,), "mahalanobis": (3, 9, 32)}.get(metric, (3, 9, 32, 128))
    for kind, width, rows in product(kinds, widths, (200, 2000)):
        X = _as_type(kind(rows, width) / (400 if metric == "haversine" else 1), dtype)
        for algorithm in ("auto", "brute", "tree") if rows > 200 and width <= 32 else ("auto",):
            index = _index(X, metric, algorithm=algorithm)
            for queries in (X[:100].astype(each) for each in dict.fromkeys((dtype, *others))):
                radius = float(np.median(index.query(queries, 5)[0][:, -1]))
                index.query(queries[:1], 5)
                index.query(queries[:8], 150)
                if metric != "inner_product":
                    index.query_radius(queries, radius)
                    index.count_radius(queries, radius)
            if algorithm == "auto":
                index.query(k=5)


def _large(metric: str, dtype: str) -> None:
    """Enough for projections and for every step that threads share."""
    for rows, width in ((140_000, 3), (12_000, 100)):
        index = _index(X := _as_type(_clusters(rows, width), dtype), metric)
        index.query(X[: rows // 3], 5)
        index.query(k=5)
    if (metric, dtype) == ("euclidean", "float64"):
        _index(_islands(140_000, 3), metric)


def _changing(metric: str, dtype: str) -> None:
    for width in (3, 32):
        X = _as_type(_noise(3000, width), dtype)
        index = _index(X[:2000], metric)
        for count, step in product((5, 500), (2, 100)):
            index.query(X[:count], 5, where=np.arange(2000) % step == 0)
        for more in (X[2000:2020], X[2020:]):
            index.remove(index.add(more)[:10])
            index.query(X[:100], 5)
            index.query(X[:1], 5)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            np.save(path := Path(folder, "rows.npy"), X)
            _index(np.load(path, mmap_mode="r"), metric).query(X[:100], 5)


def _estimators(dtype: str) -> None:
    for width, classes, weights, repeats in product((3, 32), (2, 40), ("uniform", "distance"), (1, 3)):
        X, y = (each.repeat(repeats, axis=0) for each in _labelled(300, width, dtype, classes))
        radius = 1.5 * width**0.5
        for model in (
            vicinal.KNeighborsClassifier(weights=weights),
            vicinal.RadiusNeighborsClassifier(radius, weights=weights),
        ):
            model.fit(X, y).predict(X)
            model.predict(X[:1])
            model.predict_proba(X)
        vicinal.KNeighborsClassifier(weights=weights).fit(X, y).partial_fit(X[:99], y[:99]).predict(None)
        for targets in (X[:, 0], X[:, :2]):
            vicinal.KNeighborsRegressor(weights=weights).fit(X, targets).partial_fit(X[:9], targets[:9]).predict(X)
            vicinal.RadiusNeighborsRegressor(radius, weights=weights).fit(X, targets).predict(X)
        vicinal.KNeighborsTransformer().fit_transform(X)
        vicinal.NearestNeighbors(radius=radius).fit(X).radius_neighbors_graph()


def _without_screens(dtype: str) -> None:
    from scipy.sparse import csr_array

    X, y = _labelled(600, 40, dtype)
    for metric in ("euclidean", "manhattan", "cosine"):
        sparse: Any = csr_array(X * (X > 2))
        vicinal.KNeighborsClassifier(metric=metric).fit(sparse, y).predict(sparse)
    for metric in ("braycurtis", "canberra", "nan_euclidean", "correlation", "jaccard"):
        rows = X > 0 if metric == "jaccard" else np.abs(X)
        vicinal.KNeighborsClassifier(metric=metric).fit(rows, y).predict(rows)
    distances = np.abs(X[:, :1] - X[:, 0])
    vicinal.KNeighborsClassifier(metric="precomputed").fit(distances, y).predict(distances)


def _densities(dtype: str, metric: str = "euclidean") -> None:
    for width, rows in ((1, 200), (1, 5000), (2, 200), (2, 5000), (8, 2000), (200, 200)):
        X, y = _labelled(rows, width, dtype)
        for model in (
            vicinal.KernelDensity(metric=metric),
            *(vicinal.KernelDensity(metric=metric, bandwidth=1.0, kernel=kernel) for kernel in _WINDOWS),
            vicinal.KernelDensity(bandwidth=1.0, kernel="hypercube"),
            vicinal.KNeighborsDensity(metric=metric),
            *([vicinal.HistogramDensity()] if width < 9 else []),
        ):
            model.fit(X).score_samples(X)
            model.score_samples(X[:1])
            if width <= 2:
                model.grid()
        vicinal.ParzenClassifier(metric=metric).fit(X, y).predict(X)
        vicinal.ParzenClassifier(kernel="hypercube").fit(X, y).predict(X)
        vicinal.BayesClassifier().fit(X, y).predict(X)
    bounded = vicinal.KernelDensity(bounds=(0, None)).fit(np.exp(_noise(200, 1)).astype(dtype))
    bounded.score_samples(bounded.sample(5, random_state=0))
    bounded.quantile(bounded.cdf(1.0))


def _analysis() -> None:
    for width, classes, dtype in ((2, 2, "float64"), (40, 3, "float32")):
        X, y = _labelled(300, width, dtype, classes)
        vicinal.KNeighborsClassifierCV().fit(X, y).predict(X)
        vicinal.KNeighborsRegressorCV().fit(X[:, 1:], X[:, 0]).predict(X[:, 1:])
        vicinal.bayes_error(X, y)
    vicinal.suspect_labels(X, y)
    vicinal.LearnedNeighborsClassifier().fit(X, y).predict_proba(X)
    vicinal.LearnedNeighborsRegressor().fit(X[:, 1:], X[:, 0]).predict(X[:, 1:], return_std=True)


def _editing(dtype: str, metric: str = "euclidean") -> None:
    from vicinal.editing import METHODS

    for rows, width, method in product((200, 3000), (2, 12), METHODS):
        if (metric == "euclidean" and width == 2) or method not in ("voronoi", "gabriel"):
            vicinal.select_prototypes(*_labelled(rows, width, dtype), method, metric=metric)
    for width in (2, 12):
        X, y = _labelled(600, width, dtype)
        vicinal.PrototypeClassifier().fit(X, y).predict(X)
    for rows in (100, 600):
        vicinal.voronoi_cells(X[:rows, :2])


def _tools(dtype: str) -> None:
    for width in (3, 12):
        X, Q = _noise(2000, width).astype(dtype), _noise(100, width).astype(dtype)
        vicinal.KDTree(X).query_radius(Q, 1.0)
        vicinal.LocalOutlierFactor(novelty=True).fit(X).predict(Q)
        vicinal.DBSCAN(eps=width / 4).fit(X)
        vicinal.KNNImputer().fit(np.where(X > 2, np.nan, X)).transform(np.where(Q > 1, np.nan, Q))
        vicinal.KNNImputer().fit_transform(np.where(np.arange(width) == 0, np.where(X > 0, np.nan, X), X))
        for tree in (spatial.KDTree(X), spatial.KDTree(np.abs(X), boxsize=10)):
            tree.query(Q, 5, distance_upper_bound=1.0)
            tree.query_ball_point(Q, 1.0)
            tree.query_pairs(0.1)
            tree.count_neighbors(tree, 0.1)


def _tables() -> None:
    """What the commands do."""
    import polars as pl

    from vicinal.study import table_outliers

    X, y = _labelled(600, 4, "float64")
    kinds = {"kind": np.array(list("abc"))[y], "place": np.array(list("vwxyz"))[np.arange(len(y)) % 5]}
    frame = pl.DataFrame(X.round(1), list("pqrs")).with_columns(**kinds)
    with tempfile.TemporaryDirectory() as folder:
        frame.write_csv(path := Path(folder, "table.csv"))
        table = vicinal.read_table(path)
        for target in ("kind", "p"):
            vicinal.write_report(vicinal.study_table(table, target), Path(folder, "report.html"))
    table_outliers(table)
