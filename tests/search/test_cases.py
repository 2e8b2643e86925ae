"""Inputs on which other libraries go wrong."""

import numpy as np
import pytest

from oracle import all_distances, assert_same, nearest
from vicinal import Index

pytestmark = pytest.mark.parametrize("algorithm", ["auto", "brute", "partial", "tree"])


def column(values):
    return np.array(values, np.float64)[:, None]


def test_nothing_cancels_far_from_the_origin(algorithm):
    X = 1.7e9 + column([0, 1, 3])
    assert Index(X, algorithm=algorithm).query(X)[1].ravel().tolist() == [0, 1, 2]


def test_rows_are_at_no_distance_from_themselves(algorithm):
    X = np.random.default_rng(0).normal(size=(100, 20))
    assert not Index(X, algorithm=algorithm).query(X)[0].any()


def test_a_large_batch_loses_no_digits(algorithm):
    X = np.full((3, 128), 10000, np.float32)
    X[:, 0] += [0, 1, 3]
    distances, _ = Index(X, algorithm=algorithm).query(np.tile(X[2], (1000, 1)), 3)
    assert (distances**2 == [0, 4, 9]).all()


def test_equal_distances_go_by_row_so_five_neighbours_are_the_first_of_six(algorithm):
    rng = np.random.default_rng(0)
    X, Q = rng.integers(0, 4, (200, 3)), rng.integers(0, 4, (100, 3))
    index = Index(X, algorithm=algorithm)
    assert_same(index.query(Q, 5), [part[:, :5] for part in index.query(Q, 6)])
    assert_same(index.query(Q, 5), nearest(all_distances(X, Q), 5))


def test_a_radius_equal_to_the_nearest_distance_is_never_empty(algorithm):
    X, Q = np.random.default_rng(0).normal(size=(2, 200, 20))
    index = Index(X, algorithm=algorithm)
    distances, rows = index.query(Q)
    assert_same(index.query_radius(Q, distances[:, 0]), (distances[:, 0], rows[:, 0], np.arange(201)))


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_squares_neither_underflow_nor_overflow(algorithm, unit):
    distances, rows = Index(column([0, 1, 3, 7]) * unit, algorithm=algorithm).query([[2.9 * unit]], 4)
    assert rows.tolist() == [[2, 1, 0, 3]]
    np.testing.assert_allclose(distances / unit, [[0.1, 1.9, 2.9, 4.1]])


def test_a_row_is_left_out_by_identity_and_its_twin_stays(algorithm):
    distances, rows = Index(column([0, 0, 0, 5]), algorithm=algorithm).query(k=1)
    assert (distances.ravel().tolist(), rows.ravel().tolist()) == ([0, 0, 0, 5], [1, 0, 0, 0])


@pytest.mark.parametrize("n", [1000, 10_000, 100_000])
def test_work_does_not_grow_with_copies(algorithm, n, measured_pairs):
    X = np.random.default_rng(0).integers(0, 2, (n, 1))
    index = Index(X, algorithm=algorithm)
    measured_pairs.clear()
    assert_same(index.query(X[:10], 5), nearest(all_distances(X, X[:10]), 5))
    assert sum(measured_pairs) <= 2 * 10
    np.testing.assert_array_equal(index.count_radius(radius=0.5), np.bincount(X[:, 0])[X[:, 0]] - 1)
