"""Copies, near-copies, and rows that repeat because they are common."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from vicinal import KNeighborsClassifierCV, bayes_error
from vicinal.selection.copies import copy_ids
from vicinal.selection.folds import join_groups

QUICK = {"scaling": "standard", "metric": "euclidean"}


def n_distinct(rows, labels):
    return copy_ids(rows, "auto", labels).max() + 1


def mostly_zero(rng, n_rows=1500):
    is_zero = rng.random(n_rows) < 0.7
    return rng.normal(size=(n_rows, 10)) * ~is_zero[:, None], is_zero, rng.integers(0, 2, n_rows)


def test_a_point_mass_of_one_class_counts_as_often_as_it_occurs():
    rows, is_zero, coins = mostly_zero(np.random.default_rng(0))
    assert KNeighborsClassifierCV(**QUICK).fit(rows, coins * ~is_zero).error_ == pytest.approx(0.15, abs=0.025)


def test_a_point_mass_of_random_labels_is_part_of_the_bayes_error():
    rows, is_zero, coins = mostly_zero(np.random.default_rng(0))
    result = bayes_error(rows, np.where(is_zero, coins, rows[:, 0] > 0))
    assert 0.22 < result.lower < 0.35 < result.upper


def test_identical_rows_whose_labels_are_drawn_anew_are_independent():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 10))[rng.integers(0, 300, 1200)]
    assert n_distinct(rows, rng.integers(0, 2, 1200)) == 1200


def test_an_oversampled_class_is_copies_however_large_its_sets():
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(size=(500, 10)), np.repeat(rng.normal(size=(5, 10)), 100, axis=0)])
    assert n_distinct(rows, np.repeat([0, 1], 500)) == 505


@pytest.mark.parametrize(("width", "times", "noise"), [(2, 3, 1e-3), (10, 3, 1e-3), (10, 20, 1e-2), (100, 2, 0.3)])
def test_near_copies_are_no_evidence(width, times, noise):
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.normal(size=(400, width)), times, axis=0) + noise * rng.normal(size=(400 * times, width))
    assert KNeighborsClassifierCV(**QUICK).fit(rows, np.repeat(rng.integers(0, 2, 400), times)).error_ > 0.42


def test_a_few_near_copies_are_found_whatever_the_units():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 8))
    rows = np.vstack([rows, rows[:100] + 1e-3 * rng.normal(size=(100, 8))]) * np.geomspace(1, 1e14, 8)
    assert n_distinct(rows, np.arange(1100) % 2) == 1000


def test_clusters_and_categories_are_no_near_copies():
    rng = np.random.default_rng(0)
    blobs, centres = make_blobs(600, 20, centers=60, cluster_std=0.1, random_state=0)
    levels = rng.integers(0, 200, 1500)
    assert n_distinct(blobs, centres) == 600
    assert n_distinct(np.column_stack([np.eye(200)[levels], rng.normal(size=1500)]), levels % 2) == 1500
    for width in (1, 2, 3, 30):
        assert n_distinct(rng.standard_cauchy((1000, width)), rng.integers(0, 2, 1000)) == 1000


def test_rows_that_most_groups_share_do_not_make_them_one():
    groups, copies = np.arange(100) // 10, np.arange(100)
    copies[10] = 0
    assert len(set(join_groups(copies, groups))) == 9
    copies[::10] = 0
    assert len(set(join_groups(copies, groups))) == 10


def test_a_numeric_target_tells_copies_from_new_draws_by_how_much_it_differs():
    rng = np.random.default_rng(0)
    rows, sources = rng.normal(size=(300, 10)), np.tile(np.arange(300), 3)
    assert n_distinct(rows[sources], rng.normal(size=300)[sources] + 0.01 * rng.normal(size=900)) == 300
    assert n_distinct(rows[sources], rng.normal(size=900)) == 900


def test_point_masses_and_oversampling_with_a_numeric_target():
    rng = np.random.default_rng(0)
    rows, is_zero, _ = mostly_zero(rng)
    assert n_distinct(rows, rows[:, 0]) == n_distinct(rows, rng.normal(size=len(rows))) == len(is_zero)
    rows = np.vstack([rng.normal(size=(500, 10)), np.repeat(5 + rng.normal(size=(10, 10)), 50, axis=0)])
    assert n_distinct(rows, rows[:, 0]) == 510
