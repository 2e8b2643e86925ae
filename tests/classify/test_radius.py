"""Votes within a radius."""

import tracemalloc

import numpy as np
import pytest
from sklearn import neighbors as peer

from oracle import assert_exact, assert_same
from vicinal import Index, RadiusNeighborsClassifier, RadiusNeighborsRegressor
from vicinal.classify import voting

rng = np.random.default_rng(0)
GRID, Y = rng.integers(0, 5, (600, 2)).astype(float), rng.integers(0, 4, (600, 2))
SMOOTH, Q = rng.uniform(0, 4, (600, 2)), np.append(rng.uniform(0, 4, (30, 2)), GRID[:5], axis=0)
y = Y[:, 0]


@pytest.mark.parametrize("X", [GRID, SMOOTH], ids=["copies", "distinct"])
@pytest.mark.parametrize("queries", [Q, None], ids=["new", "left out"])
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: 1 / (1 + distances**2)])
def test_votes_are_scikit_learns(X, queries, weights):
    theirs = peer.RadiusNeighborsClassifier(1.0, weights=weights).fit(X, Y)
    for ties in ("nearest", "first"):
        ours = RadiusNeighborsClassifier(1.0, weights=weights, ties=ties).fit(X, Y)
        posteriors = ours.predict_proba(queries)
        np.testing.assert_allclose(posteriors, theirs.predict_proba(queries))
        np.testing.assert_array_equal(ours.predict(queries).T, np.argmax(posteriors, axis=2))
    if weights == "uniform":
        np.testing.assert_array_equal(ours.predict(queries), theirs.predict(queries), strict=True)
    ours, theirs = RadiusNeighborsRegressor(weights=weights), peer.RadiusNeighborsRegressor(weights=weights)
    np.testing.assert_allclose(ours.fit(X, Y).predict(queries), theirs.fit(X, Y * 1.0).predict(queries), strict=True)


@pytest.mark.parametrize("estimator", [RadiusNeighborsClassifier, RadiusNeighborsRegressor])
def test_row_order_changes_no_bit(estimator):
    order, weights = rng.permutation(600), rng.random(600)
    first, second = (
        estimator(1.5, weights="distance").fit(GRID[rows], y[rows], weights[rows]) for rows in (slice(None), order)
    )
    np.testing.assert_array_equal(first.predict(Q), second.predict(Q))
    np.testing.assert_array_equal(first.predict(None)[order], second.predict(None))


def test_a_tied_vote_goes_to_the_nearer_class_and_priors_count():
    X, labels = [[0], [1], [2], [9]], ["b", "a", "b", "a"]
    assert RadiusNeighborsClassifier(1).fit(X, labels).predict([[0.0], [0.9]]).tolist() == ["b", "a"]
    assert RadiusNeighborsClassifier(1, ties="first").fit(X, labels).predict([[0]]).tolist() == ["a"]
    assert RadiusNeighborsClassifier(1, priors=[3, 1]).fit(X, labels).predict([[1]]).tolist() == ["a"]


def test_a_query_without_neighbours():
    X, labels, queries = [[0], [1], [2]], ["a", "b", "b"], [[0], [50]]
    with pytest.raises(ValueError, match=r"samples \[1\].*radius=0.5.*outlier_label"):
        RadiusNeighborsClassifier(0.5).fit(X, labels).predict_proba(queries)
    model = RadiusNeighborsClassifier(0.5, outlier_label="most_frequent").fit(X, labels)
    assert model.predict(queries).tolist() == ["a", "b"]
    assert model.predict_proba(queries).tolist() == [[1, 0], [0, 1]]
    model = RadiusNeighborsClassifier(0.5, outlier_label="unknown", weights=lambda lists: lists + 1).fit(X, labels)
    with pytest.warns(UserWarning, match="not in training classes"):
        assert model.predict(queries).tolist() == ["a", "unknown"]
        assert model.predict_proba(queries).tolist() == [[1, 0], [0, 0]]
    with pytest.warns(UserWarning, match="NaN"):
        means = RadiusNeighborsRegressor(1).fit(X, [1, 2, 3], [0, 0, 1]).predict([[0], [2], [50]])
    np.testing.assert_array_equal(means, [np.nan, 3, np.nan])


@pytest.mark.parametrize("ties", ["nearest", "first"])
def test_counting_gives_what_lists_give(ties, monkeypatch):
    X, queries, labels = rng.random((2000, 2)), rng.uniform(-0.5, 1.5, (3000, 2)), rng.integers(0, 3, 2000)
    model = RadiusNeighborsClassifier(0.5, ties=ties, outlier_label=1).fit(X, labels)
    counts = np.sort(voting.count_by_class(model.index_, queries, model._rule(), model._labels))
    assert (counts[:, 2] == 0).any() and (counts[:, 2] == counts[:, 1])[counts[:, 2] > 0].any()
    counted = model.predict(queries), model.predict_proba(queries)
    monkeypatch.setattr(voting, "count_by_class", lambda *_: None)
    assert_same(counted, (model.predict(queries), model.predict_proba(queries)))


@pytest.mark.parametrize("decimals", [1, 3, 15])
def test_long_lists_are_in_order(decimals):
    X = (rng.random((3000, 2)) ** 4).round(decimals)
    assert_exact(Index(X), X, Q[:5], ks=[2000])


def test_memory_does_not_grow_with_the_pairs():
    X = rng.random((3000, 2))
    model = RadiusNeighborsClassifier(2, weights="distance", n_jobs=1).fit(X, X[:, 0] > 0.4)
    model.predict(X[:100])
    tracemalloc.start()
    assert model.score(X, X[:, 0] > 0.4) == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 3000**2  # Lists would take 16 bytes for each pair.


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"radius": -1}, "radius"), ({"radius": np.nan}, "radius"), ({"weights": len}, "shape"), ({"ties": 1}, "ties")],
)
def test_bad_parameters_name_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        RadiusNeighborsClassifier(**options).fit(GRID, y).predict(Q)
