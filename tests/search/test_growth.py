"""Time and memory grow no faster than the job needs."""

import pickle
import tracemalloc

import numpy as np
import pytest

from oracle import all_distances, assert_exact, assert_same
from search.layouts import draw, noise
from search.watching import watch_tree
from vicinal import Index
from vicinal.search import lists


@pytest.mark.parametrize("with_queries", [False, True])
@pytest.mark.parametrize("is_skewed", [False, True])
def test_radius_lists_take_their_own_memory_and_a_workspace(with_queries, is_skewed, monkeypatch):
    X = np.random.default_rng(0).random((12_000, 2))
    radii = np.where(np.arange(len(X)) < 11_000, 0.001, 0.4) if is_skewed else 0.1
    index, Q = Index(X, n_jobs=1), X if with_queries else None
    monkeypatch.setattr(lists, "_WAITING", 1 << 30)
    expected = index.query_radius(Q, radii)
    monkeypatch.setattr(lists, "_WAITING", 1 << 17)
    tracemalloc.start()
    try:
        found, peak = index.query_radius(Q, radii), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_same(found, expected)
    assert peak < 1.25 * sum(part.nbytes for part in found)


@pytest.mark.parametrize(("width", "repeats"), [(2, 1), (2, 10), (40, 1)])
def test_a_radius_that_covers_all_rows_measures_none(width, repeats, measured_pairs):
    X = np.tile(draw(noise, 2000, width)[0], (repeats, 1))
    index = Index(X)
    measured_pairs.clear()
    assert (index.count_radius(None, 30) == len(X) - 1).all()
    assert sum(measured_pairs) == 0


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "hamming"])
def test_a_tree_counts_whole_boxes(metric, monkeypatch):
    X, Q = draw(noise, 40_001, 2, queries=8)
    index, table, visits = Index(X, metric, "tree"), all_distances(X, Q, metric), []
    watch_tree(monkeypatch, lambda leaves, _: visits.append(leaves))
    for share in (0.5, 0.99):
        radii, visits[:] = np.quantile(table, share, axis=1), []
        assert index.count_radius(Q, radii).tolist() == (table <= radii[:, None]).sum(axis=1).tolist()
    assert metric == "hamming" or 0 < sum(visits) < len(Q) * len(X) / 32 / 3


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("scales", ["whole", "real"])
@pytest.mark.parametrize("directions", [1, 4])
def test_parallel_rows_are_not_all_measured_under_cosine(width, scales, directions, measured_pairs):
    rng = np.random.default_rng(0)
    factors = np.arange(1.0, 4001) if scales == "whole" else rng.uniform(1, 9, 4000)
    X = factors[:, None] * rng.integers(1, 99, (directions, width))[rng.integers(directions, size=4000)]
    index = Index(X, "cosine")
    measured_pairs.clear()
    index.query(None, 5)
    assert sum(measured_pairs) < len(X) ** 2 / 20
    assert_exact(index, X, X[::400], metric="cosine")
    assert_same([pickle.loads(pickle.dumps(index)).__getstate__()["X"]], [X])
