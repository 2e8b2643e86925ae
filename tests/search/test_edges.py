"""Inputs that sit exactly on a limit inside the engine."""

import numpy as np
import pytest

from oracle import assert_exact
from search.layouts import draw, every_scale, forced, noise
from search.processes import output_of
from vicinal import Index


def test_a_radius_list_may_fill_the_trees_buffer_exactly():
    index = Index(np.arange(2100.0)[:, None] * np.ones(2), algorithm="tree")
    for count in range(1, 2101):
        _, rows, _ = index.query_radius([[0.0, 0.0]], (count - 0.5) * np.sqrt(2))
        np.testing.assert_array_equal(rows, np.arange(count))


def test_a_query_equally_far_from_all_cells_visits_each_once():
    X, Q = draw(noise, 600, 9, queries=200)
    assert_exact(forced(X, "cells"), X, Q * 1e12, ks=[5])


def test_threads_are_counted_while_another_thread_imports_joblib():
    code = """
        import sys, threading, time
        from vicinal._runtime.threads import thread_count
        threading.Thread(target=__import__, args=["joblib"]).start()
        while "joblib" not in sys.modules:
            time.sleep(0)
        print(thread_count(None))
    """
    assert output_of(code, OMP_NUM_THREADS="1") == "1"


def test_the_variable_that_a_local_cluster_sets_for_its_workers_does_not_limit_its_caller():
    code = """
        import os, vicinal
        os.environ["OMP_NUM_THREADS"] = "1"
        from vicinal._runtime.blas import users_limit
        print(users_limit())
    """
    assert output_of(code, OMP_NUM_THREADS="7") == "7"


@pytest.mark.parametrize(("p", "scale"), [(0.003, 1), (0.03, 1e290), (0.03, 1e-290)])
def test_margins_cover_the_root_of_a_small_power(p, scale):
    X, Q = (rows * scale for rows in draw(noise, 300, 1, queries=200))
    assert_exact(forced(X, "tree", np.float64, metric="minkowski", p=p), X, Q, metric="minkowski", p=p)


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_rows_that_overflow_once_weighted_are_refused(metric, width):
    X = np.random.default_rng(0).uniform(-1, 1, (50, width))
    variances = np.full(width, 1e-12) if metric == "seuclidean" else np.eye(width) * 1e-12
    for scale, parameters in ((6e302, {"V": variances}), (1.7e308, None)):
        with pytest.raises(ValueError, match="too large for weighted differences"):
            Index(X * scale, metric, metric_params=parameters)


def test_a_large_column_is_not_refused_for_a_small_columns_weight():
    X, _ = draw(noise, 50, 2)
    found = Index(X * [1e200, 1e-200], "seuclidean").query(k=3)
    np.testing.assert_allclose(found, Index(X, "seuclidean").query(k=3))


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_a_spread_without_an_inverse_is_refused(metric):
    with pytest.raises(ValueError, match="varies too little"):
        Index(draw(noise, 50, 3)[0] * 1e-310, metric)


@pytest.mark.parametrize("weight", [1e4, 1e-4])
def test_weights_without_a_root_are_refused(weight):
    with pytest.raises(ValueError, match="out of float64's range"):
        Index(np.eye(2), "minkowski", p=0.01, metric_params={"w": [1, weight]})


def test_planning_warns_of_no_overflow():
    for seed in range(8):
        X, Q = draw(every_scale, 3000, 7, queries=3, seed=seed)
        assert_exact(Index(X, algorithm="brute"), X, Q)
    X, Q = (rows * 1e-300 for rows in draw(noise, 700, 4))
    assert_exact(Index(X, "sqeuclidean", "tree"), X, Q, metric="sqeuclidean")


def test_float32_queries_meet_bits_that_stand_for_huge_values():
    X = np.eye(3) * 1e300
    assert_exact(Index(X, "hamming"), X, np.zeros((1, 3), np.float32), metric="hamming")


def test_an_index_can_be_built_while_blas_is_held_to_one_thread():
    code = """
        import faulthandler
        from vicinal._runtime.blas import single_threaded
        with single_threaded():
            faulthandler.dump_traceback_later(120, exit=True)
            print(Index(np.eye(3), "mahalanobis", metric_params={"V": np.eye(3)}).metric)
    """
    assert output_of(code) == "mahalanobis"


def test_a_visitor_may_keep_a_single_querys_lists():
    index, kept = Index(np.arange(9.0)[:, None] * np.ones(2)), []
    for row in (2, 7):
        index.visit_nearest([[row, row]], 1, kept.append)
    assert [found.rows.tolist() for found in kept] == [[2], [7]]
