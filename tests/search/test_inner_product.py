"""The largest inner products, whatever the norms. The random cases and those of `where` try this metric too."""

import pickle

import numpy as np
import pytest

import vicinal as v
from oracle import all_distances, assert_exact, assert_restricted, assert_same, nearest
from search.layouts import draw, noise
from vicinal import Index

METRIC = {"metric": "inner_product"}
NORMS = {
    "even": lambda rng, n: np.ones(n),
    "log-normal": lambda rng, n: rng.lognormal(0, 2, n),
    "outliers": lambda rng, n: np.where(rng.random(n) < 0.002, 1e9, 1),
    "mostly zero": lambda rng, n: rng.random(n) < 0.3,
    "every scale": lambda rng, n: 10 ** rng.uniform(-320, 305, n),
}


def rows_with(norms, n, d):
    X, Q = draw(noise, n, d, 12)
    X *= NORMS[norms](np.random.default_rng(0), n)[:, None]
    Q[1], Q[2], Q[3] = 0, Q[2] * 1e200, Q[3] * 1e-200
    return X, Q


def test_the_largest_come_first_and_ties_go_by_row():
    index = Index([[1, 0], [0, 0], [3, 1], [1, 5], [-2, 0]], **METRIC)
    assert_same(index.query([[2, 0]], 5), (np.array([[-6.0, -2, -2, 0, 4]]), np.array([[2, 0, 3, 1, 4]])))
    assert index.count_radius([[2, 0]], -2).tolist() == [3]
    assert index.query()[1].ravel().tolist() == [2, 0, 3, 2, 1]


def test_terms_may_overflow_where_their_sum_does_not():
    distances, _ = Index([[2.0**600, -(2.0**600)], [2.0**600, 0]], **METRIC).query([[2.0**600] * 2], 2)
    assert distances.tolist() == [[-np.inf, 0]]


@pytest.mark.parametrize("norms", NORMS)
@pytest.mark.parametrize("width", [3, 24])
def test_any_norms_equal_the_oracle(norms, width):
    X, Q = rows_with(norms, 3000, width)
    index = pickle.loads(pickle.dumps(Index(X, **METRIC)))
    assert_exact(index, X, Q, (1, 20, 600), **METRIC)
    for numbers in (np.arange(0, 3000, 100), np.arange(100, 3000)):
        assert_restricted(index, Index(X[numbers], **METRIC), Q, numbers, numbers)


@pytest.mark.parametrize("norms", ["log-normal", "mostly zero"])
def test_own_rows_before_and_after_changes(norms):
    X, Q = rows_with(norms, 1100, 3)
    assert_exact(index := Index(X, **METRIC), X, None, (4,), **METRIC)
    index.add(more := 1e6 * X[:20])
    index.remove(np.arange(30))
    X = np.vstack([X, more])[30:]
    for queries in (Q, None):
        assert_restricted(index, Index(X, **METRIC), queries, None, index.row_numbers)
    assert_same(Index(X, **METRIC).query(Q, 5), nearest(all_distances(X, Q, **METRIC), 5))


def test_a_few_long_rows_do_not_blur_the_others(measured_pairs):
    X, Q = draw(noise, 20_000, 24, 50)
    X[:3] *= 1e9
    index = Index(X, **METRIC)
    measured_pairs.clear()
    index.query(Q, 10)
    assert 0 < sum(measured_pairs) < 400 * len(Q)


def test_votes_leave_a_row_out_though_it_is_not_its_own_nearest():
    X, y = rows_with("log-normal", 200, 3)[0], np.arange(200) % 2
    neighbors = y[nearest(all_distances(X, **METRIC), 5)[1]]
    assert (v.KNeighborsClassifier(**METRIC).fit(X, y).predict(None) == (neighbors.sum(axis=1) > 2)).all()
    np.testing.assert_allclose(v.KNeighborsRegressor(**METRIC).fit(X, y).predict(None), neighbors.mean(axis=1))


@pytest.mark.parametrize(
    "call",
    [
        v.KNeighborsClassifier(weights="distance", **METRIC).fit,
        v.KNeighborsRegressor(weights="distance", **METRIC).fit,
        lambda X, y: v.KNeighborsClassifier(**METRIC).fit(X, y).set_params(weights="distance").predict(X),
        v.RadiusNeighborsClassifier(**METRIC).fit,
        v.KNeighborsClassifierCV(**METRIC).fit,
        v.KNeighborsRegressorCV(**METRIC).fit,
        v.KernelDensity(**METRIC).fit,
        v.KNeighborsDensity(**METRIC).fit,
        v.ParzenClassifier(**METRIC).fit,
        v.LocalOutlierFactor(**METRIC).fit,
        v.DBSCAN(**METRIC).fit,
        lambda X, y: v.BallTree(X, **METRIC),
        lambda X, y: v.select_prototypes(X, y, "hart", **METRIC),
    ],
)
def test_it_is_refused_where_a_distance_is_needed(call):
    with pytest.raises(ValueError, match="needs a distance, and metric='inner_product' is none"):
        call(draw(noise, 40, 2)[0], np.arange(40) % 2)
