"""Inputs on which other libraries fail, and the interface of editing."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV

from vicinal import KNeighborsClassifier, PrototypeSelector, compare_editing, select_prototypes
from vicinal.editing import METHODS

methods = pytest.mark.parametrize("method", METHODS)


def column(values):
    return np.array(values, float)[:, None]


@pytest.mark.parametrize("method", ["hart", "fcnn"])
def test_harts_promise(method):
    X, y = column([12, 5, 4, 24, 10, 25, 33, 3]), np.array([1, 1, 0, 0, 0, 0, 0, 0])
    kept = select_prototypes(X, y, method)
    assert KNeighborsClassifier(1).fit(X[kept], y[kept]).score(X, y) == 1


def test_a_twin_is_not_taken_for_oneself():
    kept = select_prototypes(column([0, 0, 5, 6, 7, 20, 21]), [0, 1, 0, 0, 0, 1, 1], "wilson", n_neighbors=1)
    assert kept.tolist() == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("method", ["wilson", "drop3"])
def test_an_outvoted_class_is_named(method):
    with pytest.warns(UserWarning, match="keeps no row of class 'rare'"):
        select_prototypes(column(range(9)), ["a"] * 4 + ["rare"] + ["a"] * 4, method)


@pytest.mark.parametrize("method", ["hart", "fcnn"])
def test_twins_speak_as_their_majority_and_then_as_the_rarer_class(method):
    assert select_prototypes(column([0, -0.0, 5]), ["a", "b", "a"], method).tolist() == [1, 2]
    with pytest.warns(UserWarning, match="keeps no row of class 'b'"):
        assert select_prototypes(column([0, 0, 0]), ["b", "a", "a"], method).tolist() == [1]


@methods
def test_on_tiny_sets_a_class_is_kept_or_named(method):
    rng = np.random.default_rng(0)
    for size in rng.integers(1, 8, 60):
        X, y = rng.integers(0, 3, (size, rng.integers(1, 4))).astype(float), rng.integers(0, 3, size)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            kept = select_prototypes(X, y, method)
        assert kept.dtype == np.int64 and (np.diff(kept) > 0).all()
        assert len(caught) == (set(y[kept]) != set(y))
        assert not caught or method not in ("voronoi", "gabriel")


@methods
def test_one_class_keeps_the_fewest_rows_that_can_vote(method):
    X = np.random.default_rng(0).normal(size=(40, 2))
    assert len(select_prototypes(X, np.ones(40), method)) == {"wilson": 40, "drop3": 2}.get(method, 1)


@methods
def test_threads_do_not_change_the_rows(method):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 80, (5000, 2)).astype(float)
    y = X[:, 0] + rng.normal(0, 5, len(X)) > 40
    assert np.array_equal(select_prototypes(X, y, method, n_jobs=1), select_prototypes(X, y, method, n_jobs=3))


@pytest.mark.parametrize("method", ["hart", "fcnn"])
def test_parallel_rows_are_twins_under_the_cosine(method):
    X, y = np.array([[1.0, 0], [2, 0], [0, 1], [1, 5], [5, 1]]), np.array([0, 1, 0, 0, 1])
    kept = select_prototypes(X, y, method, metric="cosine")
    assert KNeighborsClassifier(1, metric="cosine").fit(X[kept], y[kept]).predict(X[2:]).tolist() == [0, 0, 1]


@pytest.mark.parametrize(("shape", "limit"), [((500, 9), "up to 8 dimensions"), ((20_000, 6), "3,000 distinct rows")])
def test_voronoi_refuses_and_names_the_alternatives(shape, limit):
    X = np.random.default_rng(0).normal(size=shape)
    with pytest.raises(ValueError, match=f"{limit}.*'gabriel'.*'fcnn'"):
        select_prototypes(X, X[:, 0] > 0, "voronoi")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "cnn"}, "Unknown method 'cnn'"),
        ({"X": [[0.0], [np.nan]]}, "NaN, at row 1"),
        ({"X": [0, 1]}, "2-D"),
        ({"y": [0, 1, 1]}, "2 and 3"),
        ({"y": [0.5, 1]}, "continuous"),
        ({"y": [[0, 1], [1, 0]]}, "one label for each row"),
        ({"y": None}, "requires y"),
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"method": "gabriel", "metric": "cosine"}, "must be euclidean"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        select_prototypes(**{"X": [[0.0], [1.0]], "y": [0, 1], **change})


def test_the_selector_keeps_containers():
    X, y = load_iris(return_X_y=True, as_frame=True)
    y = y.map(dict(enumerate("abc"))).astype("category")
    selector, kept = PrototypeSelector("hart"), select_prototypes(X, y, "hart")
    rows, labels = selector.fit_resample(X, y)
    pd.testing.assert_frame_equal(rows, X.iloc[kept])
    pd.testing.assert_series_equal(labels, y.iloc[kept])
    assert np.array_equal(pickle.loads(pickle.dumps(selector)).sample_indices_, kept)
    assert clone(selector).get_params() == selector.get_params()


def test_a_comparison_takes_single_choices_and_checks_the_columns():
    X, y = load_iris(return_X_y=True, as_frame=True)
    assert [result.method for result in compare_editing(X, y, X, y, "hart", 3)][1:] == ["hart", "learnt prototypes"]
    with pytest.raises(ValueError, match="same order"):
        compare_editing(X, y, X.iloc[:, ::-1], y)


def test_the_selector_works_in_imbalanced_learns_pipeline():
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(PrototypeSelector("wilson"), PrototypeSelector("hart"), KNeighborsClassifier(1))
    search = GridSearchCV(pipeline, {"prototypeselector-2__method": ["hart", "fcnn"]}, cv=3).fit(X, y)
    assert search.best_score_ > 0.9
    assert search.best_estimator_[-1].n_samples_fit_ < 30
