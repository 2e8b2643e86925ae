"""The histogram, the nearest-neighbour estimate, the classifiers, and scikit-learn's checks on all."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from direct_density import PROFILES, log_heights
from vicinal import (
    BayesClassifier,
    HistogramDensity,
    KernelDensity,
    KNeighborsDensity,
    NoSpreadWarning,
    ParzenClassifier,
)
from vicinal.density import class_sums, parzen_classifier

pytestmark = pytest.mark.filterwarnings("ignore::vicinal.NoSpreadWarning")


@parametrize_with_checks(
    [HistogramDensity(), KernelDensity(), KNeighborsDensity(), BayesClassifier(), ParzenClassifier()]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture
def two_classes():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=150)
    return rng.normal(size=(150, 2)) + 1.5 * y[:, None], y, 2 * rng.normal(size=(60, 2))


@pytest.mark.parametrize("bins", [7, [3, [-9, -1, 0, 0.2, 9]]])
def test_histogram_matches_numpy(bins):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(500, 2)), rng.random(500)
    expected, edges = np.histogramdd(X, bins, weights=weights, density=True)
    model = HistogramDensity(bins).fit(X, sample_weight=weights)
    assert_allclose(model.grid([(each[1:] + each[:-1]) / 2 for each in edges])[1], expected)
    assert np.isfinite(model.score(X)) and model.score([[50, 0]]) == model.score([[-50, 0]]) == -np.inf


@pytest.mark.parametrize("bounds", [None, (0, None)])
@pytest.mark.parametrize("outlier", [1, 1e9, 1e200])
def test_automatic_bins_hold_all_the_mass_and_resolve_the_bulk(bounds, outlier):
    X = np.append(np.random.default_rng(0).exponential(size=2000), outlier)[:, None]
    model = HistogramDensity(bounds=bounds).fit(X)
    (edges,) = model.edges_
    assert np.exp(model.score_samples(edges[:-1, None])) @ np.diff(edges) == pytest.approx(1)
    assert np.isfinite(model.score(X)) and 20 < len(edges) < 250 and (bounds is None or edges[0] == 0)


def test_automatic_bins_show_no_teeth_on_whole_numbers():
    model = HistogramDensity().fit(np.tile(np.arange(100), 10)[:, None])
    assert np.ptp(model.score_samples(np.arange(15, 85)[:, None])) < 1e-12


def test_histogram_in_many_dimensions():
    X = np.random.default_rng(0).normal(size=(200, 80))
    model = HistogramDensity(10).fit(X)
    assert model.bins_.shape == (200, 80)
    assert_allclose(model.score_samples(X), -np.log(200) - np.log(np.ptp(X, axis=0) / 10).sum())


@pytest.mark.parametrize("d", [1, 2, 500])
def test_neighbors_density_is_k_over_n_over_volume(d):
    rng = np.random.default_rng(0)
    X, Q, weights = rng.normal(size=(100, d)), rng.normal(size=(20, d)), rng.random(100)
    distances = np.linalg.norm(Q[:, None] - X, axis=2)
    log_volumes = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1) + d * np.log(np.sort(distances)[:, 9])
    assert_allclose(KNeighborsDensity().fit(X).score_samples(Q), math.log(0.1) - log_volumes)
    shares = weights[np.argsort(distances)[:, :10]].sum(axis=1) / weights.sum()
    assert_allclose(KNeighborsDensity().fit(X, sample_weight=weights).score_samples(Q), np.log(shares) - log_volumes)


def test_neighbors_density_of_one_row_of_repeats_and_on_the_sphere():
    assert math.exp(KNeighborsDensity().fit([[1.0]]).score([[3.0]])) == pytest.approx(1 / 4)
    repeats = KNeighborsDensity().fit(np.repeat([[0.0], [2.0]], [300, 100], axis=0))
    assert_allclose(np.exp(repeats.score_samples([[0.0], [2.0]])), [0.75 / 2, 0.25 / 2])
    hemisphere = KNeighborsDensity(2, metric="haversine").fit([[0.0, 0.0], [0.0, 1.0]])
    assert math.exp(hemisphere.score([[math.pi / 2, 0]])) == pytest.approx(1 / (2 * math.pi))


@pytest.mark.parametrize("kernel", PROFILES)
def test_parzen_classifier_counts_votes_and_falls_back_on_the_nearest_row(two_classes, kernel):
    X, y, Q = two_classes
    votes = np.exp(log_heights(X, Q, 0.6, kernel)) @ np.eye(2)[y]
    nearest = np.linalg.norm(Q[:, None] - X, np.inf if kernel == "hypercube" else 2, axis=2).argmin(axis=1)
    votes = np.where(votes.any(axis=1, keepdims=True), votes, np.eye(2)[y[nearest]])
    found = ParzenClassifier(0.6, kernel=kernel).fit(X, y).predict_proba(Q)
    assert_allclose(found, votes / votes.sum(axis=1, keepdims=True), atol=1e-8)


@pytest.mark.parametrize("h", [0.2, 3])
def test_parzen_votes_in_many_columns(h):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 130)) + 1e7, rng.integers(3, size=400)
    X[:150] = X[0] + 1e6 + 0.02 * h * rng.normal(size=(150, 130))  # too far from the centre for products
    X[200], X[201, 1:] = X[202], X[203, 1:]
    Q = X[::5] + 0.1 * h * rng.normal(size=(80, 130))
    expected = softmax(log_heights(X, Q, h), axis=1) @ np.eye(3)[y]
    model = ParzenClassifier(h).fit(np.vstack([X, np.full(130, 1e300)]), np.append(y, 0))
    found = model.predict_proba(Q)
    assert_allclose(found, expected, atol=1e-8)
    assert_array_equal(np.vstack([model.predict_proba(query[None]) for query in Q[25:35]]), found[25:35])


def test_tied_parzen_votes_in_many_columns_go_to_the_lowest_label():
    Q = np.random.default_rng(0).integers(2, size=(150, 64)) * 0.3
    X = np.vstack([Q, Q])
    X[:150, 0], X[150:, 63] = 0.3 - X[:150, 0], 0.3 - X[150:, 63]
    assert not ParzenClassifier(0.1).fit(X, np.repeat([1, 0], 150)).predict(Q).any()


def test_parzen_classifier_chooses_by_leaving_one_out(two_classes):
    X, y, _ = two_classes
    X, y = np.vstack([X, X[:20]]), np.append(y, y[:20])
    model = ParzenClassifier().fit(X, y)
    others = [softmax(log_heights(X, X, h) - 1e12 * np.eye(170), axis=1) for h in model.bandwidths_]
    assert_allclose(model.loo_errors_, [np.mean((each @ y > 0.5) != y) for each in others])
    assert model.loo_errors_[np.isclose(model.bandwidths_, model.bandwidth_)] == model.loo_errors_.min()
    assert ParzenClassifier().fit(X * 1e-90, y).bandwidth_ * 1e90 == pytest.approx(model.bandwidth_)


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "epanechnikov"])
@pytest.mark.parametrize("largest_class", [0, 1000], ids=["class by class", "one pass"])
def test_parzen_votes_of_many_unequal_classes(kernel, largest_class, monkeypatch):
    monkeypatch.setattr(class_sums, "_LARGEST_CLASS_IN_ONE_PASS", largest_class)
    rng = np.random.default_rng(0)
    y = np.append(np.zeros(300, int), np.arange(90) % 40)
    X, weights = rng.normal(size=(390, 3)).round(1), rng.random(390) * (y != 7)
    Q = np.vstack([X[:45] + 0.05, 1e3 * X[:5] if kernel != "epanechnikov" else X[:5]])
    expected = softmax(log_heights(X[y != 7], Q, 0.4, kernel), axis=1) * weights[y != 7] @ np.eye(40)[y[y != 7]]
    found = ParzenClassifier(0.4, kernel=kernel).fit(X, y, weights).predict_proba(Q)
    assert_allclose(found, expected / expected.sum(axis=1, keepdims=True), rtol=2e-8, atol=1e-260)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_leaving_out_in_pieces_equals_refitting(kernel, monkeypatch):
    monkeypatch.setattr(parzen_classifier, "_MOST_VOTES", 300)
    rng = np.random.default_rng(0)
    y = np.arange(30) % 3
    X = (rng.normal(size=(24, 2)) + y[:24, None])[np.arange(30) % 24]
    model = ParzenClassifier(kernel=kernel).fit(X, y)
    for width, error in zip(model.bandwidths_[::4], model.loo_errors_[::4], strict=True):
        guesses = cross_val_predict(ParzenClassifier(width, kernel=kernel), X, y, cv=LeaveOneOut())
        assert error == pytest.approx(np.mean(guesses != y))


def test_the_two_routes_agree(two_classes):
    X, y, Q = two_classes
    for priors in (None, {0: 9, 1: 1}):
        through_densities = BayesClassifier(KernelDensity(bandwidth=0.5), priors=priors).fit(X, y).predict_proba(Q)
        assert_allclose(ParzenClassifier(0.5, priors=priors).fit(X, y).predict_proba(Q), through_densities, atol=1e-7)


def test_bayes_with_a_normal_density_and_losses(two_classes):
    X, y, Q = two_classes
    model = BayesClassifier(GaussianMixture(reg_covar=0), priors=[0.3, 0.7], loss=[[0, 1], [9, 0]]).fit(X, y)
    normals = [stats.multivariate_normal(X[y == c].mean(axis=0), np.cov(X[y == c].T, bias=True)) for c in (0, 1)]
    expected = softmax(np.column_stack([each.logpdf(Q) for each in normals]) + np.log([0.3, 0.7]), axis=1)
    assert_allclose(model.predict_proba(Q), expected, atol=1e-9)
    assert_array_equal(model.predict(Q), expected[:, 1] > 0.1)


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_bayes_does_not_depend_on_units_where_a_class_has_no_spread(two_classes, unit):
    X, y, _ = two_classes
    X = np.column_stack([X, y * (np.arange(150) % 9 == 0), np.ones(150)])
    y, units = np.append(y[:-1], 2), [unit, unit, 1, 1]
    with pytest.warns(NoSpreadWarning, match="constant in 3 of the classes"):
        plain, scaled = (BayesClassifier().fit(rows, y).predict_proba(rows) for rows in (X, X * units))
    assert_allclose(scaled, plain, atol=1e-3)
    assert np.mean(plain.argmax(axis=1) == y) > 0.8


def test_bayes_gives_the_priors_where_no_class_has_density(two_classes):
    X, y, _ = two_classes
    model = BayesClassifier(HistogramDensity(), priors=[1, 3]).fit(X, y)
    assert_allclose(model.predict_proba([[99, 99]]), [[0.25, 0.75]])
    with pytest.raises(ValueError, match="2 × 2"):
        BayesClassifier(loss=[1, 2]).fit(X, y)
    with pytest.raises(ValueError, match="class 0 cannot be fitted"):
        BayesClassifier(KNeighborsDensity(140)).fit(X, y)


@pytest.mark.parametrize("model", [ParzenClassifier(), BayesClassifier()], ids=str)
def test_near_the_bayes_error_of_ripley_s_data(dataset, model):
    data = dataset("ripley_synth")
    assert model.fit(data["X_train"], data["y_train"]).score(data["X_test"], data["y_test"]) > 0.89


def test_no_queries_get_no_answers():
    X, none = np.random.default_rng(0).normal(size=(40, 2)), np.empty((0, 2))
    for kind in (KernelDensity, HistogramDensity, KNeighborsDensity):
        assert kind().fit(X).score_samples(none).shape == (0,)
    for kind in (ParzenClassifier, BayesClassifier):
        model = kind().fit(X, X[:, 0] > 0)
        assert model.predict(none).shape == (0,) and model.predict_proba(none).shape == (0, 2)
