import numpy as np
import pandas as pd
import pytest
from sklearn import impute as peer
from sklearn.utils.estimator_checks import parametrize_with_checks

import vicinal
from vicinal import KNNImputer
from vicinal.tools import imputer


@parametrize_with_checks([KNNImputer()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def gappy(rng, size, shares):
    X = rng.normal(size=(size, len(shares))) + 3 * rng.integers(2, size=(size, 1))
    return np.where(rng.random(X.shape) < shares, np.nan, X)


@pytest.fixture
def small_limits(monkeypatch):
    for name, value in {"_FEWEST_ROWS": 10, "_FEWEST_QUERIES": 5, "_FEWEST_PAIRS": 200, "_ENTRIES": 500}.items():
        monkeypatch.setattr(imputer, name, value)


@pytest.mark.parametrize("seed", range(24))
def test_values_are_scikit_learns(seed, request):
    rng = np.random.default_rng(seed)
    if seed % 2:
        request.getfixturevalue("small_limits")
    shares = rng.choice([0, 0.03, 0.2, 0.6, 0.98, 1], rng.integers(2, 7), p=[0.2, 0.3, 0.2, 0.1, 0.1, 0.1])
    X, Q = gappy(rng, 400, shares), gappy(rng, 200, shares / 2 + 0.1)
    X[X[:, 0] > 3, 1] = np.nan  # A whole region without donors.
    options = {
        "n_neighbors": rng.choice([1, 3, 12]),
        "weights": ["uniform", "distance", lambda distances: np.exp(-distances)][seed % 3],
        "add_indicator": seed % 5 == 0,
        "keep_empty_features": seed % 4 == 0,
    }
    ours, theirs = (module.KNNImputer(**options).fit(X) for module in (vicinal, peer))
    np.testing.assert_allclose(ours.transform(Q), theirs.transform(Q), atol=1e-4)


def test_ties_go_to_the_lowest_rows_in_any_batch(small_limits):
    X = gappy(np.random.default_rng(0), 300, [0.1, 0.1, 0.2]).round()
    expected = X.copy()
    for row, column in np.argwhere(np.isnan(X)):
        squares = np.ma.masked_invalid((X - X[row]) ** 2).mean(axis=1).filled(np.inf)
        donors = [at for at in np.argsort(squares, kind="stable") if squares[at] + X[at, column] < np.inf]
        expected[row, column] = X[donors[:5], column].mean() if donors else np.nanmean(X[:, column])
    model = KNNImputer().fit(X)
    np.testing.assert_allclose(model.transform(X), expected)
    np.testing.assert_array_equal(np.vstack([model.transform(row[None]) for row in X]), model.transform(X))


@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 1), (0, 1e-170), (0, 1e170)])
def test_origins_and_units_change_no_donor(origin, unit):
    X = gappy(np.random.default_rng(0), 100, [0.1, 0.1, 0.2])
    model = KNNImputer(weights="distance")
    found = (model.fit_transform(X * unit + origin) - origin) / unit
    np.testing.assert_allclose(found, model.fit_transform(X), atol=0.01)


def test_frames_marks_and_the_input(tmp_path):
    X = pd.DataFrame({"a": [1, -1, 3, 9], "b": [1, 2, 3, 9], "c": -1}, dtype=np.float32)
    before, options = X.copy(), {"missing_values": -1, "n_neighbors": 2, "add_indicator": True}
    ours, theirs = (module.KNNImputer(**options).fit(X) for module in (vicinal, peer))
    vicinal.save(ours, tmp_path / "model")
    for model in (ours, vicinal.load(tmp_path / "model")):
        pd.testing.assert_frame_equal(*(each.set_output(transform="pandas").transform(X) for each in (model, theirs)))
    pd.testing.assert_frame_equal(X, before)
