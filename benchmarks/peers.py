"""Every peer, in each setting that might be its fastest.

Peers get the benefit of the doubt: they may leave radius answers unsorted and without distances, return squared
distances, and work in float32. Only the conversions that they cannot do without are timed.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import faiss
import napf
import numpy as np
import pykdtree.kdtree
import scipy.spatial
import sklearn.neighbors

from benchmarks.contender import Contender, Search, split
from benchmarks.machine import THREADS
from benchmarks.problem import Problem

try:
    # Importing the class, and never calling patch_sklearn, leaves scikit-learn as it is.
    from sklearnex.neighbors import NearestNeighbors as IntelNeighbors
except ImportError:  # it is built for x86 only
    IntelNeighbors = None

LEAF_SIZES = (16, 8, 48)  # the middle one first: it stands for its family in the race
FAISS_BATCH = 512 * THREADS  # wide queries run faster in batches that stay in the cache than in one call


def contenders(problem: Problem) -> list[Contender]:
    """The peers that offer the task and metric, likely winners first so that the race drops the rest early."""
    if problem.own_rows:
        askers = contenders(replace(problem, k=problem.k + 1, own_rows=False))
        return [replace(each, found=partial(_without_own_rows, each.found)) for each in askers]
    if problem.metric == "packed_hamming":
        return list(_faiss_binary(problem))
    trees, scans = [_napf, _pykdtree, _scipy], [_faiss, _faiss_binary, _intelex]
    libraries = trees + scans if problem.X.shape[1] <= 12 else scans + trees
    return [contender for library in [*libraries, _scikit_learn] for contender in library(problem)]


def _without_own_rows(found: Callable[[Any], Any], answer: Any) -> list[np.ndarray]:
    """Outside the timing. Where copies have crowded out the row itself, the last neighbour goes."""
    return [rows[rows != query][: len(rows) - 1] for query, rows in enumerate(found(answer))]


def _found(problem: Problem, rows: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For libraries that can count only by listing."""
    return (lambda answer: [len(part) for part in rows(answer)]) if problem.task == "count" else rows


def _napf(problem: Problem) -> Iterator[Contender]:
    def fit(leaf_size: int, X: np.ndarray) -> Search:
        tree = napf.KDT(X, int(p), leaf_size, THREADS)
        if problem.task == "nearest":
            return lambda Q: tree.knn_search(Q, problem.k)[1]
        if problem.task == "radius":
            return lambda Q: tree.radius_search(Q, problem.radius**p, False)[0]
        return lambda Q: tree.query_ball_point(Q, problem.radius**p, False)

    if (p := problem.minkowski_p) in (1, 2):
        for size in LEAF_SIZES:
            yield Contender("napf", f"leaf {size}", partial(fit, size), _found(problem, lambda rows: rows))


def _pykdtree(problem: Problem) -> Iterator[Contender]:
    def fit(leaf_size: int, X: np.ndarray) -> Search:
        return partial(pykdtree.kdtree.KDTree(X, leaf_size).query, k=problem.k, sqr_dists=True)

    # It refuses more than 127 columns.
    if problem.metric == "euclidean" and problem.task == "nearest" and problem.X.shape[1] <= 127:
        for size in LEAF_SIZES:
            yield Contender("pykdtree", f"leaf {size}", partial(fit, size), itemgetter(1))


def _scipy(problem: Problem) -> Iterator[Contender]:
    def fit(leaf_size: int, balanced: bool, X: np.ndarray) -> Search:
        tree = scipy.spatial.cKDTree(X, leaf_size, compact_nodes=balanced, balanced_tree=balanced)
        options = {"p": problem.minkowski_p, "workers": THREADS}
        if problem.task == "nearest":
            return lambda Q: tree.query(Q, problem.k, **options)[1]
        counting = problem.task == "count"
        return partial(tree.query_ball_point, r=problem.radius, return_sorted=False, return_length=counting, **options)

    if problem.minkowski_p:
        for balanced, rule in [(False, "midpoint"), (True, "median")]:
            for size in LEAF_SIZES:
                yield Contender(f"SciPy {rule}", f"leaf {size}", partial(fit, size, balanced))


def _faiss(problem: Problem) -> Iterator[Contender]:
    kinds = {
        "euclidean": faiss.METRIC_L2,
        "cosine": faiss.METRIC_INNER_PRODUCT,
        "manhattan": faiss.METRIC_L1,
        "chebyshev": faiss.METRIC_Linf,
        "minkowski": faiss.METRIC_Lp,
    }

    def prepare(X: np.ndarray) -> np.ndarray:
        if problem.metric != "cosine":
            return X.astype(np.float32, copy=False)
        X = X.astype(np.float32)
        faiss.normalize_L2(X)
        return X

    def fit(blas: bool, X: np.ndarray) -> Search:
        # Left alone, FAISS would switch to BLAS by the size of the batch, and not always at the best point.
        faiss.cvar.distance_compute_blas_threshold = 0 if blas else np.iinfo(np.int32).max
        index = faiss.IndexFlat(X.shape[1], kinds[problem.metric])
        index.metric_arg = problem.p
        index.add(prepare(X))
        search, reach = (
            (index.search, problem.k) if problem.task == "nearest" else (index.range_search, problem.radius**2)
        )
        return lambda Q: [
            search(prepare(Q[start : start + FAISS_BATCH]), reach) for start in range(0, len(Q), FAISS_BATCH)
        ]

    def rows(batches: list[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
        if problem.task == "nearest":
            return [part for _, indices in batches for part in indices]
        return [part for offsets, _, indices in batches for part in split(indices, offsets)]

    if problem.metric in ("euclidean", "cosine"):
        yield Contender("FAISS BLAS", "", partial(fit, True), _found(problem, rows))
    if problem.metric in kinds:
        yield Contender("FAISS flat", "", partial(fit, False), _found(problem, rows))


def _faiss_binary(problem: Problem) -> Iterator[Contender]:
    def pack(X: np.ndarray) -> np.ndarray:
        return X if problem.metric == "packed_hamming" else np.packbits(X != 0, axis=1)

    def fit(X: np.ndarray) -> Search:
        packed = pack(X)
        index = faiss.IndexBinaryFlat(8 * packed.shape[1])
        index.add(packed)
        return lambda Q: index.search(pack(Q), problem.k)

    are_bits = problem.metric == "packed_hamming" or (problem.metric == "hamming" and np.isin(problem.X, (0, 1)).all())
    if are_bits and problem.task == "nearest":
        yield Contender("FAISS binary", "", fit, itemgetter(1))


def _estimator_options(problem: Problem) -> dict[str, Any]:
    metric = {"metric": problem.metric, "p": problem.p, "metric_params": problem.metric_params or None}
    return {"n_neighbors": problem.k, "radius": problem.radius, "n_jobs": THREADS, **metric}


def _intelex(problem: Problem) -> Iterator[Contender]:
    def fit(algorithm: str, X: np.ndarray) -> Search:
        model = IntelNeighbors(algorithm=algorithm, **_estimator_options(problem)).fit(X)
        if "_onedal_estimator" not in vars(model):
            raise RuntimeError(f"scikit-learn-intelex fell back to scikit-learn for {algorithm}, {problem.metric}")
        return model.kneighbors

    # For any other task or metric it would silently run scikit-learn.
    if IntelNeighbors and problem.task == "nearest" and (problem.minkowski_p or problem.metric == "cosine"):
        for algorithm in ["brute", "kd_tree"] if problem.metric == "euclidean" else ["brute"]:
            yield Contender(f"scikit-learn-intelex {algorithm}", "", partial(fit, algorithm), itemgetter(1))


def _scikit_learn(problem: Problem) -> Iterator[Contender]:
    def fit(algorithm: str, leaf_size: int, X: np.ndarray) -> Search:
        options = _estimator_options(problem)
        if (algorithm, problem.metric) == ("ball_tree", "mahalanobis"):
            options["n_jobs"] = 1  # with threads, it returns wrong rows and NaN distances
        model = sklearn.neighbors.NearestNeighbors(algorithm=algorithm, leaf_size=leaf_size, **options).fit(X)
        if problem.task == "nearest":
            return lambda Q: model.kneighbors(Q)[1]
        return partial(model.radius_neighbors, return_distance=False)

    def fit_counter(algorithm: str, leaf_size: int, X: np.ndarray) -> Search:
        kind = sklearn.neighbors.KDTree if algorithm == "kd_tree" else sklearn.neighbors.BallTree
        return _threaded(partial(kind(X, leaf_size, problem.metric).query_radius, r=problem.radius, count_only=True))

    yield Contender("scikit-learn brute", "", partial(fit, "brute", 1), _found(problem, lambda rows: rows))
    for algorithm in ("kd_tree", "ball_tree"):
        if problem.metric in sklearn.neighbors.VALID_METRICS[algorithm]:
            for size in LEAF_SIZES:
                fit_tree = partial(fit_counter if problem.task == "count" else fit, algorithm, size)
                yield Contender(f"scikit-learn {algorithm}", f"leaf {size}", fit_tree)


def _threaded(search: Search) -> Search:
    def search_in_parts(Q: np.ndarray) -> np.ndarray:
        with ThreadPoolExecutor(THREADS) as pool:
            return np.concatenate(list(pool.map(search, np.array_split(Q, min(THREADS, len(Q))))))

    return search_in_parts
