"""Naive float64 NumPy answers for a sample of the queries, and checks against them."""

from typing import Any

import numpy as np

from benchmarks.problem import Problem

Truth = dict[int, np.ndarray]
"""For each sampled query, by its position, the distance to every row."""

# Room for a different order of summation in float64; a float32 error is a thousand times larger.
RELATIVE_ERROR = 1e-10
ABSOLUTE_ERROR = 1e-14


def sample_distances(problem: Problem) -> Truth:
    X, Q = problem.X, problem.Q
    # As many queries as fit in about half a second, over blocks of rows that stay in the cache.
    sample = np.linspace(0, len(Q) - 1, np.clip(50_000_000 // X.size, 10, 50), dtype=int)
    blocks = np.array_split(X.astype(np.float64), 1 + X.size // 50_000)
    truth = {
        int(query): np.concatenate([_distances(problem, rows, Q[query].astype(np.float64)) for rows in blocks])
        for query in sample
    }
    if problem.own_rows:
        for query, distances in truth.items():
            distances[query] = np.inf
    return truth


def _distances(problem: Problem, X: np.ndarray, q: np.ndarray) -> np.ndarray:
    difference = X - q
    match problem.metric:
        case "cosine":
            chord = X / np.linalg.norm(X, axis=1, keepdims=True) - q / np.linalg.norm(q)
            return (chord**2).sum(axis=1) / 2
        case "seuclidean":
            return np.sqrt((difference**2 / problem.metric_params["V"]).sum(axis=1))
        case "mahalanobis":
            return np.sqrt((difference @ problem.metric_params["VI"] * difference).sum(axis=1))
        case "haversine":
            latitude, longitude = np.sin(difference.T / 2) ** 2
            return 2 * np.arcsin(np.sqrt(latitude + np.cos(X[:, 0]) * np.cos(q[0]) * longitude))
        case "packed_hamming":
            return np.unpackbits(X.astype(np.uint8) ^ q.astype(np.uint8), axis=1).sum(axis=1)
        case "hamming":
            return (difference != 0).mean(axis=1)
        case _:
            return np.linalg.norm(difference, ord=problem.minkowski_p, axis=1)


def agreement(problem: Problem, truth: Truth, found: Any) -> float:
    """The share of sampled queries with the right count, or the right rows in any order and any choice among ties."""
    return float(np.mean([_is_right(problem, distances, found[query]) for query, distances in truth.items()]))


def _is_right(problem: Problem, distances: np.ndarray, found: Any) -> bool:
    size = problem.k if problem.task == "nearest" else np.count_nonzero(distances <= problem.radius)
    if problem.task == "count":
        return bool(found == size)
    rows = np.asarray(found, dtype=np.intp).ravel()
    if not len(rows) == len(set(rows)) == size:
        return False
    return _close(np.sort(distances[rows]), np.sort(np.partition(distances, size - 1)[:size]))


def distances_match(truth: Truth, rows: Any, reported: Any) -> bool:
    """Whether the distances reported are those of the rows reported, and ascend."""
    return all(
        _close(reported[query], distances[rows[query]]) and (np.diff(reported[query]) >= 0).all()
        for query, distances in truth.items()
    )


def _close(actual: np.ndarray, expected: np.ndarray) -> bool:
    return np.allclose(actual, expected, rtol=RELATIVE_ERROR, atol=ABSOLUTE_ERROR)
