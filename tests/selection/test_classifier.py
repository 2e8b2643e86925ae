"""KNeighborsClassifierCV as a user meets it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from vicinal import KNeighborsClassifierCV, KNeighborsRegressorCV
from vicinal.selection import weightings
from vicinal.selection.copies import copy_ids

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 3))
y = np.where(X[:, 0] + 0.5 * rng.normal(size=120) > 0, "yes", "no")
QUICK = {"scaling": ["standard", "robust"], "metric": "euclidean"}


@parametrize_with_checks([KNeighborsClassifierCV(**QUICK), KNeighborsRegressorCV(**QUICK)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("KNeighborsClassifierCV", KNeighborsClassifierCV(**QUICK))


def test_defaults_find_the_useful_columns_whatever_the_threads(capsys):
    rows = np.random.default_rng(1).normal(size=(900, 12)) * np.geomspace(1, 1000, 12)
    labels = (rows[:, 0] > 0) ^ (rows[:, 1] > 0)
    model = KNeighborsClassifierCV(n_jobs=2).fit(rows[:500], labels[:500])
    assert not capsys.readouterr().err
    assert model.scaling_ == "learned"
    assert model.score(rows[500:], labels[500:]) > 0.9
    again = KNeighborsClassifierCV(n_jobs=1, verbose=True).fit(rows[:500], labels[:500])
    assert "scaling 4 of 4" in capsys.readouterr().err
    np.testing.assert_array_equal(again.curve_.errors, model.curve_.errors)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(again)).predict_proba(rows), model.predict_proba(rows))


@pytest.mark.parametrize("weights", weightings.WEIGHTINGS)
def test_the_choice_is_the_best_line_of_the_table_and_is_what_predicts(weights):
    model = KNeighborsClassifierCV(weights=[weights], **QUICK).fit(X, y)
    best = pd.DataFrame(model.cv_results_).query("rank_test_score == 1").iloc[0]
    assert model.best_params_ == {name: best[f"param_{name}"] for name in model.best_params_}
    assert model.best_score_ == best.mean_test_score == pytest.approx(model.estimator_.score(None, y))


def test_choosing_among_many_does_not_flatter_the_reported_error():
    rng, errors = np.random.default_rng(2), []
    for _ in range(60):
        model = KNeighborsClassifierCV(**QUICK).fit(rng.normal(size=(100, 4)), rng.integers(0, 2, 100))
        errors.append([1 - model.best_score_, model.error_])
    flattered, fair = np.mean(errors, axis=0)
    assert flattered < 0.43
    assert fair == pytest.approx(0.5, abs=0.02)


def test_a_learned_metric_is_not_scored_on_labels_that_it_has_memorised():
    rng = np.random.default_rng(3)
    model = KNeighborsClassifierCV(5, "uniform", scaling="learned")
    labels = rng.integers(0, 2, 120)
    model.fit(rng.normal(size=(120, 60)), labels)
    assert model.estimator_.score(None, labels) > 0.8
    assert model.best_score_ < 0.62


def test_copies_are_no_evidence():
    rows, labels = np.tile(X, (4, 1)), np.tile(np.arange(120) % 2, 4)
    assert KNeighborsClassifierCV().fit(rows, labels).error_ > 0.4
    assert KNeighborsClassifierCV(repeats="independent", **QUICK).fit(rows, labels).error_ == 0


@pytest.mark.parametrize(
    ("rows", "by_chance"),
    [
        (rng.integers(0, 4, (200, 3)), True),
        (np.hstack([np.eye(4)[rng.integers(0, 4, 1000)] for _ in range(3)]), True),
        (np.tile(rng.integers(0, 4, (200, 12)), (2, 1)), False),
        (np.tile(rng.normal(size=(50, 1)), (20, 1)), False),
        (np.array([[0.0], [-0.0], [1], [2]]), False),
        (rng.normal(170, 9, (600, 1)).round(), True),
        (rng.normal(size=(3000, 2)).round(1), True),
        (np.tile(rng.normal(size=(1000, 2)).round(2), (2, 1)), False),
    ],
)
def test_copies_are_told_from_repeats_by_chance(rows, by_chance):
    expected = len(rows) if by_chance else len(np.unique(rows, axis=0))
    assert len(set(copy_ids(rows.astype(float), "auto", np.zeros(len(rows), int)))) == expected


@pytest.mark.parametrize(("labels", "error"), [([0, 1], 1), ([7] * 6, 0), ([0] * 9 + [1], 0.1)])
def test_tiny_samples_single_classes_and_rare_classes(labels, error):
    model = KNeighborsClassifierCV().fit(X[: len(labels)], labels)
    assert 1 - model.best_score_ == pytest.approx(error)
    assert model.predict_proba(X).shape == (len(X), len(set(labels)))


def test_symbols_are_not_scaled():
    assert KNeighborsClassifierCV(metric="hamming").fit(X.round(), y).curve_.spaces == [("none", "hamming")]


@pytest.mark.parametrize(
    ("options", "groups", "message"),
    [
        ({"n_neighbors": [1, 120]}, None, "only 119 rows remain"),
        ({"n_neighbors": [0]}, None, "integer of at least 1"),
        ({"n_neighbors": []}, None, "one or more"),
        ({"weights": ["rank"]}, None, "Unknown weights 'rank'"),
        ({"metric": ["euclidean", "taxi"]}, None, "Unknown metric 'taxi'"),
        ({"scaling": "pca"}, None, "Unknown scaling"),
        ({"scoring": "roc_auc"}, None, "Unknown scoring"),
        ({"repeats": True}, None, "repeats must be"),
        ({}, [1] * 120, "all in one group"),
        ({}, [1, 2], "one value for each row"),
        ({}, [np.nan] * 120, "NaN"),
    ],
)
def test_bad_input_is_named_and_leaves_the_old_model(options, groups, message):
    model = KNeighborsClassifierCV(**QUICK).fit(X, y)
    before = model.estimator_
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X, y, groups)
    assert model.estimator_ is before
