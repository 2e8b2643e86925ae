"""SciPy's trees against a naive oracle. `scipy_suite.py` runs SciPy's own tests of their interface."""

import gc
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import spatial

import vicinal
from oracle import assert_same, nearest
from search.watching import watch_pairs
from vicinal.spatial import KDTree, cKDTree

CASES = int(os.environ.get("VICINAL_CASES", "48"))


def distances_between(Q, X, p, box):
    steps = np.abs(Q[:, None] - X)
    return np.linalg.norm(np.where(box > 0, np.minimum(steps, box - steps), steps), p, axis=2)


@pytest.mark.parametrize("seed", range(CASES))
def test_a_random_case_equals_the_oracle(seed):
    rng = np.random.default_rng(seed)
    n, m, p = rng.choice([1, 9, 150, 400]), rng.choice([1, 2, 3, 7]), rng.choice([1, 2, 2, np.inf])
    box = rng.choice([0, 1, 1, 2.5], m) * (seed % 3 > 0)
    # Anywhere; on a lattice, with ties, copies and rows at the walls; or gathered about a corner.
    place = [lambda x: x, lambda x: np.floor(8 * x) / 8, lambda x: (x - 0.8) / 9 % 1][seed // 3 % 3]
    X, Q = (place(rng.random((size, m))) * np.where(box > 0, box, 1) for size in (n, 30))
    tree, other = (KDTree(rows, boxsize=box if seed % 3 else None) for rows in (X, Q))
    table, own = distances_between(Q, X, p, box), distances_between(X, X, p, box)
    radii = np.quantile(table, [0.002, 0.02, 0.03, 0.1, 0.7, 1], method="lower")

    for k, bound in [(2, np.inf), (12, np.inf), (12, radii[3]), (3, 0)]:
        distances, rows = nearest(np.hstack([table, np.full((30, k), np.inf)]), k)
        expected = np.where(distances < bound, distances, np.inf), np.where(distances < bound, rows, n)
        assert_same(tree.query(Q, k, p=p, distance_upper_bound=bound), expected)
    for r in (rng.choice(radii[:4]), rng.choice(radii[3:])):
        lists = [np.flatnonzero(line <= r).tolist() for line in table]
        assert tree.query_ball_point(Q, r, p).tolist() == other.query_ball_tree(tree, r, p) == lists
        assert_array_equal(tree.query_ball_point(Q, r, p, return_length=True), (table <= r).sum(axis=1))
        assert_array_equal(tree.query_pairs(r, p, output_type="ndarray"), np.argwhere(np.triu(own <= r, 1)))
        entries = {(i, j): table[i, j] for i, j in np.argwhere(table <= r).tolist()}
        assert (
            other.sparse_distance_matrix(tree, r, p, "dict")
            == dict(other.sparse_distance_matrix(tree, r, p))
            == entries
        )
    for mine, theirs in [(None, None), (rng.random(30), None), (rng.random(30), rng.random(n))]:
        weights = np.outer(np.ones(30) if mine is None else mine, np.ones(n) if theirs is None else theirs)
        expected = [weights[table <= r].sum() for r in radii]
        assert_allclose(other.count_neighbors(tree, radii, p, (mine, theirs)), expected, rtol=1e-12)
        bins = other.count_neighbors(tree, radii, p, (mine, theirs), cumulative=False)
        assert_allclose(bins, np.diff(expected, prepend=0), atol=1e-9)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_box_of_any_size(scale):
    distances, rows = KDTree(np.array([[0.1, 0.5], [0.6, 0.5]]) * scale, boxsize=scale).query(
        [-1.1 * scale, scale / 2], 2
    )
    assert_allclose(distances, np.array([0.2, 0.3]) * scale)
    assert rows.tolist() == [0, 1]


def test_other_powers_agree_at_the_edge():
    X = np.random.default_rng(0).random((300, 3))
    tree = KDTree(X, boxsize=1)
    radii = tree.query(X, [9], p=3)[0][:, 0]
    assert_allclose(radii, np.sort(distances_between(X, X, 3, np.ones(3)))[:, 8], rtol=1e-14)
    assert set(tree.query_ball_point(X, radii, 3, return_length=True)) == {9}
    assert set(map(len, tree.query_ball_point(X, radii, 3))) == {9}


def test_a_bound_spares_the_search(monkeypatch):
    X, counts = np.random.default_rng(0).random((5000, 2)), watch_pairs(monkeypatch)
    KDTree(X).query(X[:100], 1000, distance_upper_bound=0.01)
    assert 100 <= sum(counts) < 500


@pytest.mark.parametrize("kind", [KDTree, cKDTree])
def test_a_tree_is_saved_and_pickled(kind, tmp_path):
    X = np.random.default_rng(0).random((50, 2))
    vicinal.save(tree := kind(X, 5, boxsize=[1, 0]), tmp_path / "tree.vicinal")
    assert tree.size == spatial.KDTree(X, 5).size
    for copy in (vicinal.load(tmp_path / "tree.vicinal"), pickle.loads(pickle.dumps(tree))):
        assert type(copy) is kind and copy.leafsize == 5
        assert_same(copy.query(X, 4, p=1), tree.query(X, 4, p=1))


def test_integers_that_floats_would_merge_are_refused(tmp_path):
    vicinal.save(tree := KDTree([[2**60, 0.5], [0, 0.5]]), tmp_path / "tree.vicinal")
    assert tree.size == 1
    for copy in (tree, vicinal.load(tmp_path / "tree.vicinal"), pickle.loads(pickle.dumps(tree))):
        assert copy.query([2**60, 0.5]) == (0, 0)
        for points in ([2**60 + 1, 0.5], np.array([[[2**60 + 1, 0]]])):
            with pytest.raises(ValueError, match=r"x has an integer .* cannot tell"):
                copy.query_ball_point(points, 1)
        with pytest.raises(ValueError, match=r"other has an integer .* cannot tell"):
            copy.count_neighbors(KDTree([[2**60 + 1, 0]]), 1)


def test_the_other_tree_may_be_scipys_but_not_in_another_box():
    X = np.random.default_rng(0).random((50, 2))
    assert KDTree(X).count_neighbors(theirs := spatial.KDTree(X), 0.2) == theirs.count_neighbors(theirs, 0.2)
    with pytest.raises(ValueError, match="same boxsize"):
        KDTree(X, boxsize=1).query_ball_tree(KDTree(X), 0.1)


def test_a_negative_radius_holds_no_pairs():
    with pytest.raises(ValueError, match="negative"):
        (tree := KDTree([[0.0]])).query_ball_point([0.0], -1)
    assert gc.isenabled()
    assert tree.count_neighbors(tree, [-1, 0]).tolist() == [0, 1]


def test_scikit_learn_is_not_imported():
    code = "import sys, vicinal.spatial as s; s.KDTree([[0.]]).query([1.]); assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_number_is_a_point_on_a_line():
    ours, theirs = (kind([[0.0], [1.0], [3.0]]) for kind in (KDTree, spatial.KDTree))
    assert ours.query(2.5) == theirs.query(2.5)
    assert ours.query_ball_point(0.25, 1) == theirs.query_ball_point(0.25, 1, return_sorted=True)
