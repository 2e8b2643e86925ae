"""The engine's rarer paths: that they are taken where they should be, and give the oracle's answer."""

import pickle
import tracemalloc

import numpy as np
import pytest

from oracle import all_distances, assert_exact, assert_same, nearest
from search.layouts import clusters, draw, flat, forced, islands, noise, one_hot, repeated
from vicinal import Index
from vicinal.search import shard as shard_module
from vicinal.search import sweep
from vicinal.search.lists import merged
from vicinal.search.request import Request
from vicinal.search.scan import ScanEngine
from vicinal.search.screens import uses_bytes
from vicinal.search.sweep import Guess


@pytest.fixture
def scans(monkeypatch):
    """(queries, kind of guess) for each batch that the scan starts on."""
    calls, search = [], ScanEngine.search

    def recording(engine, request, visit, queries=None, guess=None):
        calls.append((len((queries or request).numbers), guess))
        return search(engine, request, visit, queries, guess)

    monkeypatch.setattr(ScanEngine, "search", recording)
    return calls


def sphere(rng, n, d):
    """Rows that no screen can tell apart from the origin."""
    rows = noise(rng, n, d)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_few_columns_get_a_tree_and_wide_noise_a_plain_scan():
    assert Index(draw(noise, 3000, 3)[0]).algorithm == "tree"
    assert Index(draw(noise, 3000, 100)[0]).algorithm != "tree"


def test_clusters_get_cells():
    X, Q = draw(clusters, 20_000, 40, dtype=np.float32)
    index = Index(X, algorithm="partial")
    assert len(index._shards[0].engine.centres) > 1
    assert_exact(index, X, Q)


@pytest.mark.parametrize("as_pixels", [False, True])
def test_rows_near_a_few_axes_are_projected(as_pixels):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(12_010, 12)) @ rng.normal(size=(12, 400))).astype(np.float32)
    rows = (8 * rows + 128).round().clip(0, 255) if as_pixels else rows
    X, Q = rows[10:], rows[:10]
    index = Index(X, algorithm="partial")
    assert index._shards[0].engine.space.is_projected
    assert index._shards[0].engine.rows.values.itemsize == (1 if as_pixels else 4)
    assert pickle.loads(pickle.dumps(index)).query(X[:5])[0].max() == 0
    assert_exact(index, X, Q)


@pytest.mark.parametrize("algorithm", ["tree", "partial"])
def test_clusters_finer_than_float32_are_screened_in_float64(algorithm):
    X, Q = draw(islands, 5000, 8)
    index = Index(X, algorithm=algorithm)
    assert index._shards[0].engine.space.dtype == np.float64
    assert_exact(index, X, Q)


@pytest.mark.parametrize("path", ["tree", "cells", "axes"])
def test_screens_leave_few_pairs_to_measure(path, measured_pairs):
    X, Q = draw(flat, 5000, 32)
    forced(X, path).query(Q, 5)
    assert sum(measured_pairs) < len(Q) * len(X) / 20


@pytest.mark.parametrize("path", ["panels", "cells", "axes"])
@pytest.mark.parametrize("caution", [0, -3])
def test_a_second_sweep_mends_a_rash_guess(path, caution, scans, monkeypatch):
    monkeypatch.setattr(sweep, "_CAUTION", caution)
    X, Q = draw(noise, 2000, 20, queries=100)
    index = forced(X, path)
    if not uses_bytes(index._shards[0].engine.space):
        pytest.skip("only 8-bit codes make a guess rash")
    assert_exact(index, X, Q)
    assert Guess.NONE in {guess for _, guess in scans}


def test_a_careful_sweep_follows_when_the_nearest_rows_all_come_first(scans):
    X, Q = draw(noise, 6000, 8, queries=3)
    X[forced(X, "panels")._shards[0].engine.rows.ids[:60]] = 50 + X[:60]
    assert_exact(forced(X, "panels"), X, Q + 50, ks=[70])
    assert Guess.CAREFUL in {guess for _, guess in scans}


@pytest.mark.parametrize("path", ["tree", "panels", "cells", "axes"])
def test_lists_that_outgrow_their_buffers(path, measured_pairs):
    X, Q = draw(sphere, 9000, 8, queries=20)
    Q[::2] *= 1e-9
    index = forced(X, path, n_jobs=1)
    index.query(Q, 3)
    assert len(measured_pairs) > 1
    assert_exact(index, X, Q, ks=[1, 3, 2000])


@pytest.mark.parametrize("path", ["panels", "cells", "axes"])
def test_a_batch_with_too_many_ties_is_halved(path, scans, monkeypatch):
    monkeypatch.setattr(sweep, "_MOST_KEPT", 2000)
    X = np.unique(np.random.default_rng(0).choice([-1.0, 1.0], (5000, 14)), axis=0)
    Q = np.zeros((7, 14))
    Q[::3] = X[:3]
    index = forced(X, path)
    index.query(Q, 2)
    assert min(size for size, _ in scans) == 1
    assert_exact(index, X, Q)


@pytest.mark.parametrize("path", ["tree", "cells"])
def test_queries_in_several_rounds(path, monkeypatch):
    monkeypatch.setattr(shard_module, "_ROUND", 150)
    X, Q = draw(clusters, 400, 6, queries=400)
    assert_exact(forced(X, path), X, Q)
    assert_exact(forced(X, path), X)


def test_many_queries_are_sorted_by_cell():
    X, Q = draw(clusters, 300, 6, queries=5000)
    assert_same(forced(X, "cells").query(Q, 3), nearest(all_distances(X, Q), 3))


@pytest.mark.parametrize("kind", [repeated, one_hot])
@pytest.mark.parametrize("algorithm", ["brute", "tree"])
def test_copies_are_searched_as_one_and_listed_as_many(kind, algorithm):
    X, Q = draw(kind, 600, 8)
    index = Index(X, algorithm=algorithm)
    assert index.copies is not None
    assert_exact(index, X, Q, ks=[1, 2, 30, 200, 600])
    assert_exact(index, X, ks=[1, 2, 30, 599])


@pytest.mark.parametrize("algorithm", ["brute", "tree"])
def test_visited_lists_hold_all_that_tie_with_the_kth(algorithm):
    X = np.indices((6, 6, 6)).reshape(3, -1).T
    table, lists = all_distances(X, X), {}

    def visit(found):
        lists.update(zip(found.queries, np.split(found.rows, found.offsets[1:-1]), strict=True))

    Index(X, algorithm=algorithm).visit_nearest(X, 3, visit)
    for query, (distances, rows) in enumerate(zip(*nearest(table, len(X)), strict=True)):
        np.testing.assert_array_equal(lists[query], rows[distances <= distances[2]])


@pytest.mark.parametrize("algorithm", ["brute", "tree"])
def test_counting_needs_no_memory_for_the_lists(algorithm, monkeypatch):
    monkeypatch.setattr(sweep, "_MOST_KEPT", 50_000)
    X, Q = draw(noise, 10_000, 8, queries=300)
    index = Index(X, algorithm=algorithm, n_jobs=1)
    index.count_radius(Q[:1], 100)
    tracemalloc.start()
    try:
        counts, peak = index.count_radius(Q, 6), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert counts.mean() > 0.9 * len(X)
    assert peak < 12 * counts.sum()


@pytest.mark.parametrize("algorithm", ["brute", "partial"])
@pytest.mark.parametrize("width", [17, 70])
def test_manhattan_lengths_are_screened_by_bytes(algorithm, width):
    X, Q = draw(noise, 6000, width, dtype=np.float32)
    X[::1500] *= 8  # rows and queries beyond the bytes' range
    Q[::4] *= 3
    index = Index(X, "manhattan", algorithm)
    assert index._shards[0].engine.space.byte_range
    assert_exact(index, X, Q, metric="manhattan")


@pytest.mark.parametrize("as_pixels", [False, True])
def test_queries_far_from_the_axes_are_screened_in_all_columns(as_pixels, measured_pairs):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 100))
    X = np.round(X * 20 + 128).clip(0, 255) if as_pixels else X
    Q = np.concatenate([X[:40] + 1, X[:200][:, ::-1]])
    index = forced(X, "axes")
    assert_exact(index, X, Q[::8], [3])
    measured_pairs.clear()
    index.query(Q, 3)
    assert sum(measured_pairs) < len(Q) * len(X) / 20


@pytest.mark.parametrize("width", [96, 127, 300])
def test_rows_of_bytes_are_measured_exactly_from_any_query(width):
    rng = np.random.default_rng(0)
    X, Q = (rng.choice([0, 1, 254, 255], (count, width)).astype(np.float32) for count in (400, 30))
    index = Index(X, algorithm="brute")
    for queries in (Q, Q + 0.5, Q + 1, Q - 1):
        assert_exact(index, X, queries, [4])


@pytest.mark.parametrize("path", ["tree", "panels", "cells", "axes"])
@pytest.mark.parametrize("k", [1, 5, 50])
def test_a_search_for_the_nearest_stays_within_its_radii(path, k):
    X, Q = draw(clusters, 700, 6, queries=70)
    index = forced(X, path)
    distances, rows = index.query(Q, 60)
    radii, parts = distances[np.arange(len(Q)), np.arange(len(Q)) % 60] * (np.arange(len(Q)) % 7 > 0), []
    index._shards[0].search(Request(Q, slice(0, len(Q)), k, radii, None, None), parts.append)
    found = merged(parts, len(Q), 0)
    for query, radius in enumerate(radii):
        listed = found.rows[found.offsets[query] : found.offsets[query + 1]]
        assert listed.tolist() == rows[query, :k][distances[query, :k] <= radius].tolist()
