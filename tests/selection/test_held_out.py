"""The curve from one search, against refitting."""

import numpy as np
import pytest
from sklearn.metrics import get_scorer

from vicinal import KNeighborsClassifier, KNeighborsClassifierCV
from vicinal._kernels.learning.every_k import MISSED, N_FOLDS, WITHOUT_FOLD
from vicinal.scaling import standard
from vicinal.selection import SamworthWeights
from vicinal.selection.folds import deal_folds
from vicinal.selection.scoring import Scorer
from vicinal.selection.weightings import WEIGHTINGS, make_rules

KS = [1, 2, 3, 4, 7, 12]


def classifier(k, weighting, X):
    return KNeighborsClassifier(k, weights=SamworthWeights(X.shape[1]) if weighting == "samworth" else weighting)


def refit_predictions(X, y, groups):
    predictions = np.empty((len(WEIGHTINGS), len(KS), len(y)), y.dtype)
    for group in np.unique(groups):
        out = groups == group
        model = KNeighborsClassifier().fit(X[~out], y[~out])
        for w, j in np.ndindex(predictions.shape[:2]):
            model.n_neighbors, model.weights = KS[j], classifier(1, WEIGHTINGS[w], X).weights
            predictions[w, j, out] = model.predict(X[out])
    return predictions


def curve(X, y, groups=None, **options):
    return KNeighborsClassifierCV(KS, None, "euclidean", "none", **options).fit(X, y, groups).curve_.errors[0]


def grid(n_rows, values, width, n_classes=3):
    rng = np.random.default_rng(n_rows)
    return rng.integers(0, values, (n_rows, width)).astype(float), rng.integers(0, n_classes, n_rows)


@pytest.mark.parametrize("shape", [(40, 1000, 3), (60, 4, 2), (50, 9, 1), (45, 2, 9, 11), (13, 3, 2)])
def test_leave_one_out_equals_refitting(shape):
    X, y = grid(*shape)
    expected = (refit_predictions(X, y, np.arange(len(y))) != y).mean(axis=2)
    np.testing.assert_array_equal(curve(X, y, repeats="independent"), expected)


@pytest.mark.parametrize("shape", [(1500, 6, 3), (1500, 20, 2), (900, 3, 5, 2)])
def test_rows_that_repeat_by_chance_are_left_out_singly(shape):
    X, y = grid(*shape)
    expected = [[(classifier(k, w, X).fit(X, y).predict(None) != y).mean() for k in KS] for w in WEIGHTINGS]
    np.testing.assert_array_equal(curve(X, y), expected)


@pytest.mark.parametrize("values", [3, 7, 1000])
def test_groups_of_every_size_equal_refitting(values):
    X, y = grid(400, values, 3)
    groups = np.random.default_rng(1).permutation(np.repeat(list("abcdefghij"), [1, 1, 2, 5, 16, 17, 40, 60, 108, 150]))
    expected = (refit_predictions(X, y, groups) != y).mean(axis=2)
    np.testing.assert_array_equal(curve(X, y, groups, repeats="independent"), expected)


def test_copies_are_left_out_together_and_join_their_groups():
    X, y = grid(30, 1000, 2)
    X, y, copies = np.tile(X, (3, 1)), np.tile(y, 3), np.tile(np.arange(30), 3)
    np.testing.assert_array_equal(curve(X, y), (refit_predictions(X, y, copies) != y).mean(axis=2))
    groups = np.append(np.arange(30) // 3, 100 + np.arange(60))
    np.testing.assert_array_equal(curve(X, y, groups), (refit_predictions(X, y, copies // 3) != y).mean(axis=2))


@pytest.mark.parametrize("scoring", ["balanced_accuracy", "f1_macro"])
def test_scores_are_scikit_learns(scoring):
    X, y = grid(300, 1000, 2, n_classes=7)
    y = np.minimum(y, 2)
    score = get_scorer(scoring)
    predictions = [[classifier(k, w, X).fit(X, y).predict(None) for k in KS] for w in WEIGHTINGS]
    expected = [[1 - score._score_func(y, each, **score._kwargs) for each in line] for line in predictions]
    np.testing.assert_allclose(curve(X, y, scoring=scoring), expected)


def test_scaled_curve_is_that_of_the_scaled_rows():
    X, y = grid(300, 5, 6)
    X *= [1, 10, 100, 1, 1, 0.1]
    model = KNeighborsClassifierCV(KS, None, "euclidean", "standard").fit(X, y)
    np.testing.assert_allclose(model.map_.apply(X), (X - X.mean(axis=0)) / X.std(axis=0), atol=1e-12)
    np.testing.assert_array_equal(model.curve_.errors[0], curve(standard(X).apply(X), y))


def test_inner_votes_are_those_without_the_fold():
    X, y = grid(200, 5, 2)
    sample, rules = deal_folds(y, np.arange(200)), make_rules(np.array([*KS, 100]), WEIGHTINGS, 2)
    counts = Scorer("accuracy", sample, None, None).losses(X, "euclidean", np.arange(200), rules)
    for fold in range(N_FOLDS):
        rest = sample.folds != fold
        missed = counts[WITHOUT_FOLD, fold, MISSED].sum(axis=0)[:, :-1]
        np.testing.assert_array_equal(missed / rest.sum(), curve(X[rest], y[rest], repeats="independent"))


@pytest.mark.parametrize(("k", "d"), [(1, 3), (5, 1), (20, 4), (101, 784)])
def test_samworths_formula(k, d):
    i = np.arange(1, k + 1)
    expected = (1 + d / 2 - d / (2 * k ** (2 / d)) * (i ** (1 + 2 / d) - (i - 1) ** (1 + 2 / d))) / k
    np.testing.assert_allclose(SamworthWeights(d)(np.zeros((2, k))), [expected] * 2, atol=1e-11)
