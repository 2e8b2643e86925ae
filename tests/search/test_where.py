"""A search among chosen rows equals a fresh index of those rows."""

import os

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from oracle import all_distances, assert_restricted, assert_same, nearest
from search.layouts import KINDS, clusters, draw, noise
from vicinal import Index, KNeighborsClassifier, NearestNeighbors
from vicinal.metrics.registry import names
from vicinal.search import planner

CASES = int(os.environ.get("VICINAL_CASES", "48"))


def chosen(rng, X, share):
    """At random, or else those at one side, which leaves most queries far from them."""
    order = rng.permutation(len(X)) if rng.random() < 0.5 else X[:, 0].argsort()
    return np.sort(order[: max(2, int(share * len(X)))])


@pytest.mark.parametrize("seed", range(CASES))
def test_a_random_choice_equals_the_oracle(seed):
    rng = np.random.default_rng(seed)
    size, width = rng.choice([40, 700, 9000]), rng.choice([2, 20])
    X, Q = draw(KINDS[seed % len(KINDS)], size, width, rng.choice([3, 40]), seed=seed)
    index = Index(X[: size // 2] if seed % 3 == 0 else X)
    numbers = where = chosen(rng, X, rng.choice([0.001, 0.05, 0.5, 0.95, 1]))
    if seed % 3 == 0:
        index.add(X[size // 2 : -5])
        index.remove(gone := np.setdiff1d(rng.integers(size - 5, size=size // 5), numbers[:2]))
        index.add(X[-5:])
        numbers = np.setdiff1d(numbers, gone)
    where = np.isin(np.arange(size), where) if seed % 2 else rng.permutation(np.tile(where, 2))
    distances, places = nearest(all_distances(X[numbers], Q), k := min(7, len(numbers)))
    assert_same(index.query(Q, k, where=where), (distances, numbers[places]))
    for queries in [Q, None] if size < 1000 else [Q]:
        assert_restricted(index, Index(X[numbers]), queries, where, numbers)


@pytest.mark.parametrize("metric", names("screened"))
def test_every_metric(metric):
    X, Q = (np.fmod(each, 3).round(0 if metric == "packed_hamming" else 2) for each in draw(clusters, 3000, 2))
    for share in (0.01, 0.9):
        numbers = chosen(np.random.default_rng(0), X, share)
        assert_restricted(Index(X, metric, p=3), Index(X[numbers], metric, p=3), Q, numbers, numbers)


@pytest.mark.parametrize("share", [0.001, 0.05, 0.5])
def test_one_query_builds_nothing(share, monkeypatch):
    X, Q = draw(noise, 20_000, 20, 1)
    index, mask = Index(X), np.random.default_rng(0).random(len(X)) < share
    monkeypatch.setattr(planner, "build", None)
    assert mask[index.query(Q, 10, where=mask)[1]].all()


@pytest.mark.parametrize("kind", ["euclidean", "cosine", "manhattan", "canberra", "function", "table", "graph"])
@pytest.mark.parametrize("share", [0.03, 0.7])
def test_sparse_rows_and_metrics_without_a_screen(kind, share):
    rng = np.random.default_rng(0)
    X, Q = draw(noise, 300, 3, 9)
    numbers, metric = chosen(rng, X, share), kind
    if kind in ("euclidean", "cosine", "manhattan"):
        X, Q = (sparse.csr_array(rng.poisson(0.1, (n, 40)).astype(float)) for n in (300, 9))
    elif kind == "function":
        metric = lambda a, b: abs(a[0] - b[0])  # noqa: E731
    some_X, some_Q = X[numbers], Q
    if kind in ("table", "graph"):
        metric, form = "precomputed", np.asarray if kind == "table" else sparse.csr_array
        X, Q = form(cdist(X, X) + 1), form(cdist(Q, X) + 1)
        some_X, some_Q = X[numbers][:, numbers], Q[:, numbers]
    model, fresh = (NearestNeighbors(metric=metric).fit(rows) for rows in (X, some_X))
    for ours, theirs in [(Q, some_Q)] + [(None, None)] * (kind != "function"):
        distances, places = fresh.kneighbors(theirs)
        assert_same(model.kneighbors(ours, where=numbers), (distances, numbers[places]))
        lists = fresh.radius_neighbors(theirs, radius := np.median(distances), False)
        assert_same(model.radius_neighbors(ours, radius, False, where=numbers), [numbers[each] for each in lists])
        assert not any(map(len, model.radius_neighbors(ours, radius, False, where=[])))


def test_a_classifier_finds_the_nearest_of_one_class():
    model = KNeighborsClassifier(1).fit([[0], [1], [2], [5]], y := np.array(list("abab")))
    assert_same(model.kneighbors([[2.0]], 2, where=y == "b"), (np.array([[1.0, 3.0]]), np.array([[1, 3]])))


@pytest.mark.parametrize("metric", ["euclidean", "seuclidean"])
def test_no_rows_give_empty_lists(metric):
    index = Index(np.eye(3), metric)
    for _ in range(2):
        assert index.query_radius(np.eye(3), 9, where=[])[2].tolist() == [0, 0, 0, 0]
        assert index.count_radius(np.eye(3), 9, where=[False] * index.next_number).tolist() == [0, 0, 0]
        assert index.count_radius(None, 9, where=[]).shape == (0,)
        index.add(np.ones((1, 3)))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ([True, False], "mask of 2.*each of 4"),
        ([0, 4], "no row 4"),
        ([-1, 2], "no row -1"),
        ([0.0, 1.0], "not float64"),
        ([[True] * 4], r"shape \(1, 4\)"),
        (np.ma.array([True] * 4, mask=[0, 1, 0, 0]), "none missing"),
        ([0, 1, 1, 0], "astype"),
        ([2, 2], "k is 2, but `where` leaves only 1"),
    ],
)
def test_a_bad_choice_is_refused(where, message):
    with pytest.raises(ValueError, match=message):
        Index(np.eye(4)).query(np.eye(4), 2, where=where)
