"""Numeric targets, priors, log-loss and sparse rows, against refitting without each group."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import vicinal
from vicinal import KNeighborsClassifier, KNeighborsClassifierCV, KNeighborsRegressor, KNeighborsRegressorCV
from vicinal.selection import SamworthWeights
from vicinal.selection.scoring import PSEUDOCOUNTS
from vicinal.selection.weightings import WEIGHTINGS

KS = [1, 2, 5, 12]
PLAIN = {"n_neighbors": KS, "metric": "euclidean", "scaling": "none", "repeats": "independent"}


def problem(values):
    rng = np.random.default_rng(values)
    groups = rng.permutation(np.repeat(np.arange(7), [1, 1, 3, 20, 45, 80, 150]))
    X = rng.integers(0, values, (300, 2)).astype(float)
    return X, X[:, 0] / values + rng.normal(size=300), groups


def refit(kind, method, X, y, groups, **options):
    """Indexed by (weighting, k, row)."""
    parts = []
    for group in np.unique(groups):
        model = kind(**options).fit(X[groups != group], y[groups != group])
        ask, Q = getattr(model, method), X[groups == group]
        weightings = ["uniform", "distance", SamworthWeights(X.shape[1])]
        parts.append([[model.set_params(n_neighbors=k, weights=w) and ask(Q) for k in KS] for w in weightings])
    return np.concatenate(parts, axis=2)[:, :, groups.argsort(kind="stable").argsort()]


def chosen(model, table):
    return table[WEIGHTINGS.index(model.weights_), KS.index(model.n_neighbors_)]


@pytest.mark.parametrize("values", [3, 1000])
@pytest.mark.parametrize(("scoring", "power"), [("neg_mean_squared_error", 2), ("neg_mean_absolute_error", 1)])
def test_a_regressors_curve_equals_refitting(values, scoring, power):
    X, y, groups = problem(values)
    expected, model = refit(KNeighborsRegressor, "predict", X, y, groups), KNeighborsRegressorCV(**PLAIN)
    assert_allclose(model.set_params(scoring=scoring).fit_held_out(X, y, groups), chosen(model, expected), atol=1e-12)
    assert_allclose(model.curve_.errors[0], (np.abs(expected - y) ** power).mean(axis=2), rtol=1e-12)


@pytest.mark.parametrize("values", [3, 1000])
def test_priors_vote_and_score_as_in_refitting(values):
    X, y, groups = problem(values)
    y, priors = np.digitize(y, [0.7, 1.5]), np.array([0.21, 0.33, 0.46])
    expected = refit(KNeighborsClassifier, "predict", X, y, groups, priors=priors)
    model = KNeighborsClassifierCV(**PLAIN, priors=priors)
    assert_array_equal(model.fit_held_out(X, y, groups).argmax(axis=1), chosen(model, expected))
    assert_allclose(model.curve_.errors[0], (expected != y) @ (priors / np.bincount(y))[y])
    model.fit(X, y)
    assert model.best_score_ == pytest.approx((model.estimator_.predict(None) == y) @ (priors / np.bincount(y))[y])


@pytest.mark.parametrize("values", [3, 1000])
def test_log_loss_equals_refitting_with_a_pseudocount(values):
    X, y, groups = problem(values)
    y, ks = np.digitize(y, [0.7, 1.5]), np.array(KS)[:, None, None]
    shares = refit(KNeighborsClassifier, "predict_proba", X, y, groups)
    rates = np.array([(np.bincount(y[groups != own]) + 1) / (np.sum(groups != own) + 3) for own in groups])
    smoothed = {extra: (ks * shares + extra * rates) / (ks + extra) for extra in PSEUDOCOUNTS}
    losses = [-np.log(each[:, :, np.arange(300), y]).mean(axis=2) for each in smoothed.values()]
    model = KNeighborsClassifierCV(**PLAIN, scoring="neg_log_loss")
    assert_allclose(model.fit_held_out(X, y, groups), chosen(model, smoothed[model.pseudocount_]))
    assert_allclose(model.curve_.errors[0], np.min(losses, axis=0))
    assert model.predict_proba(X).min() > 0


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_score_as_their_estimator_does(metric):
    X = sparse.random_array((300, 1500), density=0.004, rng=0, format="csr") + sparse.eye_array(300, 1500)
    y = np.random.default_rng(0).normal(size=300)
    model = KNeighborsRegressorCV(KS, None, metric, "standard", repeats="independent")
    assert_allclose(model.fit_held_out(X, y), model.estimator_.predict(None), atol=1e-12)
    assert_allclose(model.map_.units, np.where(X.sum(axis=0), X.toarray().std(axis=0), 1))
    assert_allclose(model.predict(X[:9]), model.predict(X[:9].toarray()))
    assert KNeighborsRegressorCV(KS).fit(sparse.vstack([X, X]), np.tile(y, 2)).error_ > 0.8


def test_a_metric_is_learned_for_numbers_whatever_the_threads():
    X = np.random.default_rng(0).normal(size=(700, 10))
    y, model = X[:, 0] * X[:, 1], KNeighborsRegressorCV(scaling=["standard", "learned"], n_jobs=2)
    held_out, errors = model.fit_held_out(X[:500], y[:500]), model.curve_.errors
    assert model.score(X[500:], y[500:]) > 0.8
    assert -model.best_score_ == pytest.approx(np.mean((held_out - y[:500]) ** 2))
    assert_array_equal(model.set_params(n_jobs=1).fit(X[:500], y[:500]).curve_.errors, errors)


def test_saving_and_loading(tmp_path):
    X, y, _ = problem(1000)
    classifier = KNeighborsClassifierCV(**PLAIN, scoring="neg_log_loss", priors="uniform").fit(X, y > 1)
    regressor = KNeighborsRegressorCV(**PLAIN).fit(X, y)
    vicinal.save([classifier, regressor], tmp_path / "model")
    loaded = vicinal.load(tmp_path / "model")
    assert_array_equal(loaded[0].predict_proba(X), classifier.predict_proba(X))
    assert_array_equal(loaded[1].predict(X), regressor.predict(X))
