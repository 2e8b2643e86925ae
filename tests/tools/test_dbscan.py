import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn import cluster as peer
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import pairwise_distances
from sklearn.utils.estimator_checks import parametrize_with_checks

import vicinal
from vicinal import DBSCAN
from vicinal.tools import dbscan


@parametrize_with_checks([DBSCAN()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def assert_same(X, weights=None, their_rows=None, their_options=None, **options):
    ours = DBSCAN(**options).fit(X, sample_weight=weights)
    theirs = peer.DBSCAN(**options | (their_options or {}))
    theirs.fit(X if their_rows is None else their_rows, sample_weight=weights)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    np.testing.assert_array_equal(ours.core_sample_indices_, theirs.core_sample_indices_, strict=True)
    return ours


@pytest.fixture
def short_lists(monkeypatch):
    """So that small inputs leave much to the later searches."""
    monkeypatch.setattr(dbscan, "_LONG", 4)
    monkeypatch.setattr(dbscan, "_SHORT", 2)
    monkeypatch.setattr(dbscan, "_ENTRIES_PER_SEARCH", 0)
    monkeypatch.setattr(dbscan, "_LONGEST_BEFORE_COUNTING", 10)


@pytest.mark.parametrize("seed", range(30))
def test_labels_are_scikit_learns_borders_included(seed, request):
    rng = np.random.default_rng(seed)
    if seed % 3:
        request.getfixturevalue("short_lists")
    X = make_blobs(700, rng.integers(1, 4), centers=rng.integers(1, 30), cluster_std=0.5, random_state=seed)[0]
    X = [X, X.round(), X[:70].repeat(10, axis=0) + 1e-3 * X, X.astype(np.float32)][seed % 4]
    weights = [None, None, rng.integers(4, size=700), rng.random(700) / 4, rng.integers(-1, 3, 700)][seed % 5]
    options = {"eps": rng.choice([0.15, 0.4, 1.1]), "min_samples": rng.choice([1, 3, 10, 40])}
    model = assert_same(X, weights, metric=rng.choice(["euclidean", "manhattan", "chebyshev"]), **options)
    np.testing.assert_array_equal(model.components_, X[model.core_sample_indices_])


def test_many_small_dense_clusters():
    rng = np.random.default_rng(0)
    X = rng.random((60, 2)).repeat(50, axis=0) + 1e-3 * rng.normal(size=(3000, 2))
    assert 20 < assert_same(X, eps=0.05).labels_.max() < 55


def test_one_pair_at_exactly_eps_joins_two_dense_clusters():
    line = np.arange(1024)[:, None] / 1024
    X = np.vstack([line + 3, -line, line + 1])
    assert assert_same(X, eps=1).labels_[::1024].tolist() == [0, 1, 1]


@pytest.mark.parametrize("eps", [0.2, 0.3, 0.4, 0.5, 0.6])
def test_rounded_rows_at_the_edge_fall_as_in_scikit_learn(eps):
    assert_same(load_iris().data, eps=eps)


@pytest.mark.parametrize("metric", ["cosine", "canberra", "seuclidean", "mahalanobis", "haversine", "correlation"])
def test_other_metrics(metric, short_lists):
    X = make_blobs(300, 2 if metric == "haversine" else 3, centers=6, random_state=0)[0] / 10
    table = pairwise_distances(X, metric=metric)
    options = {"eps": np.quantile(table, 0.04) * 1.0001, "min_samples": 6, "metric": metric}
    assert assert_same(X, None, table, {"metric": "precomputed"}, **options).labels_.max() > 0


def test_sparse_rows_and_a_function(short_lists, tmp_path):
    X = make_blobs(200, 3, centers=5, random_state=0)[0].clip(0)
    assert_same(X, eps=0.9, metric=lambda a, b: np.abs(a - b).sum(), their_options={"metric": "l1"})
    vicinal.save(model := assert_same(sparse.coo_matrix(X), eps=0.9), tmp_path / "model")
    assert (vicinal.load(tmp_path / "model").components_ != model.components_).nnz == 0


@pytest.mark.parametrize("unit", [1e-170, 1e160])
def test_extreme_units(unit):
    X = make_blobs(200, random_state=0)[0]
    assert_same(X * unit, None, X, {"eps": 0.5}, eps=0.5 * unit)


@pytest.mark.parametrize("least", [5, 500])
def test_memory_is_linear_however_dense(least):
    X, blobs = make_blobs(40_000, centers=[[0, 0], [0, 20], [20, 0], [20, 20]], random_state=0)
    DBSCAN(3, min_samples=least).fit(X[:4000])
    tracemalloc.start()
    labels = DBSCAN(3, min_samples=least, n_jobs=2).fit_predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * len(X) and len({*zip(labels, blobs, strict=True)}) == labels.max() + 1 == 4


@pytest.mark.parametrize("options", [{"eps": 0}, {"eps": np.nan}, {"eps": "1"}, {"min_samples": 0.5}])
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DBSCAN(**options).fit([[0], [1]])
