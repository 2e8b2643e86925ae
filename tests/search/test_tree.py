"""The tree's ways for many queries, for its own rows and for a few, and its build on several threads."""

import os

import numpy as np
import pytest

from oracle import all_distances, assert_same, nearest
from search.layouts import KINDS, draw, lattice, noise, repeated
from search.test_random_cases import rescaled
from search.watching import watch_tree
from vicinal import Index
from vicinal._kernels.search.norms import EUCLIDEAN
from vicinal._runtime.arrays import frozen
from vicinal.search import growth, shard, tree

CASES = int(os.environ.get("VICINAL_CASES", "48"))


def assert_lists(index, Q, table, radius):
    """`table` has infinity for a row that is left out."""
    (distances, rows), sizes = nearest(table, table.shape[1]), (table <= radius).sum(axis=1)
    is_listed = distances <= radius
    assert_same(index.query_radius(Q, radius), (distances[is_listed], rows[is_listed], np.append(0, sizes.cumsum())))
    assert index.count_radius(Q, radius).tolist() == sizes.tolist()


@pytest.mark.parametrize("seed", range(CASES))
def test_groups_of_queries_equal_the_oracle(seed, monkeypatch):
    monkeypatch.setattr(tree, "_WORTH_SORTING", 0)
    rng = np.random.default_rng(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    size, metric = pick([70, 257, 530, 700]), pick(["euclidean", "euclidean", "manhattan"])
    X, Q = draw(KINDS[seed % len(KINDS)], size, pick([1, 2, 3, 5, 9]), 600, pick([np.float32, np.float64]), seed)
    X, Q = rescaled(X, Q, pick([1, 1, 1, 1e-20, 1e-5, 1e6]), pick([1] * 5 + [1e3]))
    index, Q = Index(X, metric, "tree", pick([1, 3])), pick([Q, None])
    table = all_distances(X, X if Q is None else Q, metric)
    if Q is None:
        np.fill_diagonal(table, np.inf)
    for k in (1, pick([2, 7, 8, 15, 16, 31, 40]), min(pick([64, 190, 191, 192]), size - 1)):
        assert_same(index.query(Q, k), nearest(table, k))
    assert_lists(index, Q, table, float(np.sort(table[0])[pick([0, 5, 40, size - 2])]))


@pytest.mark.parametrize("kind", [noise, lattice, repeated])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_own_rows_of_a_deep_tree_equal_those_of_a_scan(kind, metric):
    X = draw(kind, 9000, 4)[0]
    indexes = Index(X, metric, "tree"), Index(X, metric, "brute")
    assert_same(*(index.query(None, 9) for index in indexes))


def test_a_group_with_too_many_candidates_is_walked_query_by_query():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 6000)
    X, Q = np.column_stack([np.cos(angles), np.sin(angles)]), 1e-9 * (1 + draw(noise, 1000, 2)[0] ** 2)
    assert_same(Index(X).query(Q, 3), nearest(all_distances(X, Q), 3))


def test_the_rows_of_a_large_group_of_duplicates_are_listed_in_parts(monkeypatch):
    monkeypatch.setattr(shard, "_LARGEST_GROUP", 5)
    table = all_distances(X := draw(repeated, 600, 3)[0], X)
    np.fill_diagonal(table, np.inf)
    assert_same(Index(X).query(None, 40), nearest(table, 40))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("samples", [4, 4096])
def test_a_tree_does_not_depend_on_the_threads_that_build_it(kind, samples, monkeypatch):
    for name, value in {"_SMALLEST_SHARE": 512, "_CACHED": 1 << 13, "_SAMPLES": samples}.items():
        monkeypatch.setattr(growth, name, value)
    points = frozen(draw(kind, 20_011, 3)[0].clip(-1e15, 1e15).astype(np.float32))
    (one, order, splits), (other, its_order, its_splits) = (growth.grown(EUCLIDEAN, points, n) for n in (1, 7))
    assert_same((one.leaves, one.boxes, order, *splits), (other.leaves, other.boxes, its_order, *its_splits))
    assert np.array_equal(np.sort(order[: len(points)]), np.arange(len(points)))
    assert np.array_equal(one.leaves.reshape(-1, 3, 32).swapaxes(1, 2).reshape(-1, 3), points[order])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", [noise, repeated])
def test_a_few_queries_may_lie_in_any_way(kind, dtype):
    X, Q = draw(kind, 3000, 3, queries=6, dtype=dtype)
    index, table = Index(X), all_distances(X, Q)
    unaligned = np.frombuffer(b"." + Q.tobytes(), dtype, offset=1).reshape(Q.shape)
    for given in (Q, unaligned, np.asfortranarray(Q), Q.repeat(2, axis=0)[::2], Q.astype(">f8"), Q.astype(float)):
        for k in (1, 200, 2000):
            assert_same(index.query(given, k), nearest(table, k))
        for radius in (0.3, 9):
            assert_lists(index, given, table, radius)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 5])
def test_a_few_queries_are_checked_too(value, message, dtype, width):
    X, Q = draw(noise, 300, width, queries=3, dtype=dtype)
    index, Q[2, -1] = Index(X), value
    for search in (index.query, index.query_radius, index.count_radius):
        with pytest.raises(ValueError, match=f"Q contains {message}, at row 2"):
            search(Q, 1)


@pytest.mark.parametrize("own", [False, True])
def test_threads_that_take_turns_leave_out_no_query(own, monkeypatch):
    """Some pieces have lists that outgrow their room, and others distances that must be rescaled."""
    monkeypatch.setattr(tree, "_WORTH_A_BATCH", 1)
    monkeypatch.setattr(tree, "_PAIRS", 256)
    X, Q = draw(noise, 3000, 2, queries=2000)
    X[:400], Q[::50] = 1e-170 * X[:400], 1e-170 * Q[::50]
    Q = None if own else Q
    assert_same(Index(X, n_jobs=5).query(Q, 4), nearest(all_distances(X, Q), 4))


def test_a_group_that_takes_too_long_is_walked_query_by_query(monkeypatch):
    X, Q = draw(noise, 9000, 1200, queries=2, dtype=np.float32)
    index, visits = Index(X, "minkowski", "tree", 1, p=3), []
    watch_tree(monkeypatch, lambda *work: visits.append(work) or len(visits) < 50 or pytest.fail("no progress"))
    rows = index.query(Q[1:].repeat(65, axis=0), 2)[1]
    assert visits[0][1] == 0 and (rows == nearest(all_distances(X, Q[1:], "minkowski", 3), 2)[1]).all()
