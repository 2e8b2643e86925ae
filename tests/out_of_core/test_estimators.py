"""Estimators on far rows: the same votes as in memory, and the same densities within their tolerance."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone

import vicinal
from vicinal import KernelDensity, KNeighborsClassifier, KNeighborsClassifierCV, KNeighborsDensity, KNeighborsRegressor


@pytest.fixture
def tied(rng):
    """Rows on a grid, of which the first shard's repeat heavily."""
    X = np.vstack([rng.integers(0, 3, (900, 2)), rng.integers(0, 40, (1600, 2))]).astype(float)
    return X, rng.integers(0, 3, len(X)), rng.integers(0, 80, (60, 2)) / 2


@pytest.mark.parametrize("options", [{}, {"weights": "distance", "priors": "uniform"}, {"ties": "first"}])
def test_votes(far, rng, tied, options):
    (X, y, Q), weights = tied, rng.uniform(1, 2, 2500)
    ours, local = (KNeighborsClassifier(6, **options).fit(rows, y, weights) for rows in (far(X), X))
    assert_array_equal(ours.predict_proba(None), local.predict_proba(None))
    for model, queries in [(ours, Q), (ours, far(Q)), (local, far(Q)), (pickle.loads(pickle.dumps(ours)), Q)]:
        assert_array_equal(model.predict(queries), local.predict(Q))


def test_radius_votes_and_graphs(far, tied):
    X, y, Q = tied
    for model in (vicinal.RadiusNeighborsClassifier(2.0, outlier_label=0), vicinal.RadiusNeighborsRegressor(9.0)):
        assert_array_equal(clone(model).fit(far(X), y).predict(far(Q)), model.fit(X, y).predict(Q))
    ours, local = (vicinal.kneighbors_graph(rows, 3, mode="distance") for rows in (far(X), X))
    assert_array_equal(ours.indices, local.indices)
    model = vicinal.KNeighborsTransformer()
    assert_array_equal(model.fit_transform(far(X)).indices, model.fit_transform(X).indices)
    assert_array_equal(model.fit(far(X)).kneighbors(csr_array(Q)), model.fit(X).kneighbors(Q))


def test_means(far, rng, tied):
    (X, _, Q), y = tied, rng.normal(size=(2500, 2))
    ours, local = KNeighborsRegressor(6).fit(far(X), far(y)), KNeighborsRegressor(6).fit(X, y)
    assert_array_equal(ours.predict(far(Q)), local.predict(Q))
    assert ours.n_features_in_ == 2
    with pytest.raises(ValueError, match="X has 1 features"):
        ours.predict(far(Q[:, :1]))


@pytest.mark.parametrize("repeats", ["copies", "independent"])
def test_choice_of_k(far, tied, repeats):
    X, y, Q = tied
    model = KNeighborsClassifierCV([1, 4, 9], metric="euclidean", repeats=repeats)
    ours, local = clone(model).fit(far(X), y), model.set_params(scaling=["standard", "none"]).fit(X, y)
    assert_array_equal(ours.curve_.errors, local.curve_.errors)
    assert ours.error_ == local.error_
    assert_array_equal(ours.predict_proba(far(Q)), local.predict_proba(Q))


@pytest.mark.parametrize("n_values", [2, 1000])
def test_repeats_are_judged_as_in_memory(far, rng, n_values):
    from vicinal._data import rows_of
    from vicinal.selection.copies import copy_ids

    X = rng.integers(0, n_values, (3000, 9)).astype(float)
    X[-5:] = X[:5]
    numbers = copy_ids(rows_of(far(X), "X"), "auto", np.zeros(len(X), int))
    assert_array_equal(numbers, copy_ids(X, "auto", np.zeros(len(X), int)))
    assert numbers.max() + 1 == (3000 if n_values == 2 else 2995)


@pytest.mark.parametrize(
    ("width", "options"),
    [
        (2, {}),
        (1, {}),
        (2, {"bandwidth": "scott", "metric": "seuclidean", "bounds": (0, None)}),
        (2, {"bandwidth": 0.3, "kernel": "epanechnikov"}),
    ],
)
def test_kernel_density(far, rng, width, options):
    X = np.abs(rng.normal(size=(2500, width)) * np.linspace(1, 2, 2500)[:, None])
    X[7], Q, weights = 500, rng.uniform(-1, 9, (40, width)), rng.integers(0, 4, 2500) if options else None
    ours, local = (KernelDensity(**options).fit(rows, sample_weight=weights) for rows in (far(X), X))
    assert_allclose(ours.bandwidth_, local.bandwidth_, rtol=1e-10)
    for model, queries in [(ours, Q), (ours, far(Q)), (local, far(Q)), (pickle.loads(pickle.dumps(ours)), Q)]:
        assert_allclose(model.score_samples(queries), local.score_samples(Q), rtol=1e-9, atol=2e-8)
    assert_allclose(ours.sample(5, 0), local.sample(5, 0))
    assert ours.grid(4)[1].shape == (4,) * width


@pytest.mark.parametrize("is_weighted", [False, True])
def test_neighbors_density(far, rng, tied, is_weighted):
    X, weights = tied[0], rng.integers(0, 4, 2500) if is_weighted else None
    Q = np.vstack([tied[2], X[::50]])  # some of them lie on more than k rows
    model = KNeighborsDensity(3, metric="seuclidean")
    ours, local = (clone(model).fit(rows, sample_weight=weights) for rows in (far(X), X))
    for model, queries in [(ours, Q), (ours, far(Q)), (local, far(Q))]:
        assert_allclose(model.score_samples(queries), local.score_samples(Q), rtol=1e-12)


def test_a_rule_that_needs_every_value_is_carried_over_from_a_sample(far, rng, monkeypatch):
    monkeypatch.setattr("vicinal.density.bandwidth._MOST_FETCHED_NUMBERS", 1000)
    X = rng.normal(size=(8000, 1))
    ours, local = (KernelDensity(bandwidth="silverman").fit(rows) for rows in (far(X), X))
    assert ours.bandwidth_ == pytest.approx(local.bandwidth_, rel=0.1)
