"""Every algorithm gives the oracle's answer, on every kind of input."""

import numpy as np
import pytest

from oracle import all_distances, assert_exact, assert_same, nearest
from search.layouts import KINDS, clusters, draw, every_scale, forced, lattice, noise
from vicinal import Index

ALGORITHMS = ["auto", "brute", "partial", "tree"]
algorithms = pytest.mark.parametrize("algorithm", ALGORITHMS)
paths = pytest.mark.parametrize("path", ["tree", "panels", "cells", "axes"])
kinds = pytest.mark.parametrize("kind", KINDS)


@kinds
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d"), [(1500, 3), (1100, 12), (600, 70)])
def test_awkward_rows(kind, dtype, n, d):
    X, Q = draw(kind, n, d, dtype=dtype)
    for algorithm in ALGORITHMS:
        assert_exact(Index(X, algorithm=algorithm), X, Q, ks=[1, 10, 150])


@kinds
@paths
def test_awkward_rows_on_paths_that_the_planner_would_avoid(kind, path):
    X, Q = draw(kind, 1300, 18)
    assert_exact(forced(X, path), X, Q, ks=[1, 17, 150])


@kinds
@algorithms
def test_leave_one_out(kind, algorithm):
    X, _ = draw(kind, 300, 9)
    assert_exact(Index(X, algorithm=algorithm), X, ks=[1, 6, 299])


@paths
@pytest.mark.parametrize("n", [1, 2, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257, 511, 512, 513, 1023, 1025])
def test_rows_around_the_ends_of_blocks_leaves_and_panels(path, n):
    X, Q = draw(noise, n, 5, queries=7)
    assert_exact(forced(X, path), X, Q, ks=[1, 16, 17, 32, 33, n - 1, n])


@paths
@pytest.mark.parametrize("d", [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 63, 64, 65, 127, 128, 129, 257, 1000])
def test_columns_around_the_ends_of_words_vectors_and_segments(path, d):
    X, Q = draw(clusters, 200, d, queries=5)
    assert_exact(forced(X, path), X, Q)


@pytest.mark.parametrize("n", [8191, 8192, 8193, 20_000])
def test_trees_of_three_levels_built_by_several_threads(n):
    X, Q = draw(lattice, n, 7)
    assert_exact(Index(X, algorithm="tree", n_jobs=3), X, Q, ks=[1, 40])


def test_rows_too_wide_for_bytes():
    X, Q = draw(noise, 20, 100_001, queries=2)
    assert_exact(Index(X), X, Q, ks=[3])


@algorithms
@pytest.mark.parametrize("scale", [1e-320, 1e-300, 1e-170, 1e-40, 1e-20, 1e14, 1e20, 1e40, 1e160, 1e300, 4e307])
def test_extreme_magnitudes(algorithm, scale):
    X, Q = (np.clip(rows, -4, 4) * scale for rows in draw(noise, 400, 9))
    assert_exact(Index(X, algorithm=algorithm), X, Q)


@algorithms
@pytest.mark.parametrize("scale", [1e-44, 1e-23, 1e19, 8e37])
def test_extreme_magnitudes_in_float32(algorithm, scale):
    X, Q = ((np.clip(rows, -4, 4) * scale).astype(np.float32) for rows in draw(noise, 400, 9))
    assert_exact(Index(X, algorithm=algorithm), X, Q)


@algorithms
def test_all_magnitudes_at_once(algorithm):
    X, Q = draw(every_scale, 700, 9)
    assert_exact(Index(X, algorithm=algorithm), X, Q)


@paths
@pytest.mark.parametrize("distance", [1e3, 1e8, 1e14, 1e16, 1e300])
def test_queries_far_from_all_rows(path, distance):
    X, Q = draw(clusters, 700, 9)
    assert_exact(forced(X, path), X, Q * distance)


@algorithms
@pytest.mark.parametrize(("of_rows", "of_queries"), [(np.float32, np.float64), (np.float64, np.float32)])
def test_rows_and_queries_of_different_precision(algorithm, of_rows, of_queries):
    X, Q = (1000 + rows / 1000 for rows in draw(noise, 500, 9))
    X, Q = X.astype(of_rows), Q.astype(of_queries)
    assert_exact(Index(X, algorithm=algorithm), X, Q)


@algorithms
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.int32, np.uint32, np.int64, np.uint64])
def test_integers_neither_wrap_nor_round(algorithm, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    # Integers of 64 bits that float64 would merge are refused.
    steps = (rng.integers(0, 50, (420, 9)) << 12 * (limits.bits == 64)).astype(dtype)
    rows = np.where(rng.random(9) < 0.5, limits.max - steps, limits.min + steps)
    rows[::7] = ~rows[::7]
    assert_exact(Index(rows[20:], algorithm=algorithm), rows[20:], rows[:20])


@pytest.mark.parametrize("dtype", [bool, np.float16, object, ">f8"])
def test_other_kinds_of_number(dtype):
    X, Q = (rows.astype(dtype) for rows in draw(lattice, 300, 9))
    assert_exact(Index(X), X, Q)


@paths
@pytest.mark.parametrize("kind", [clusters, lattice])
def test_threads_and_batches_change_nothing(path, kind):
    X, Q = draw(kind, 2000, 10, queries=1100)
    expected = nearest(all_distances(X, Q), 7)
    for n_jobs in (1, 2, 5):
        index = forced(X, path, n_jobs=n_jobs)
        assert_same(index.query(Q, 7), expected)
    for size in (1, 3, 4, 5, 17, 64, 65):
        assert_same(index.query(Q[-size:], 7), [part[-size:] for part in expected])


@algorithms
def test_a_radius_of_zero_or_infinity(algorithm):
    X, Q = draw(lattice, 400, 4)
    index = Index(X, algorithm=algorithm)
    np.testing.assert_array_equal(index.count_radius(Q, 0), (all_distances(X, Q) == 0).sum(axis=1))
    np.testing.assert_array_equal(index.count_radius(radius=np.inf), np.full(400, 399))
    assert_same(index.query_radius(Q, np.inf)[:2], [part.ravel() for part in index.query(Q, 400)])
    assert [len(part) for part in index.query_radius(Q + 9, 1)] == [0, 0, len(Q) + 1]
