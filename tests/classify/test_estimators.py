"""The estimators as members of scikit-learn's world, and their answers to bad input."""

import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import neighbors as peer
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import vicinal
from vicinal import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from vicinal._kernels.learning import votes

PREDICTORS = [KNeighborsClassifier, KNeighborsRegressor]
ESTIMATORS = [NearestNeighbors, *PREDICTORS, vicinal.KNeighborsTransformer]
WITH_RADIUS = [vicinal.RadiusNeighborsClassifier, vicinal.RadiusNeighborsRegressor, vicinal.RadiusNeighborsTransformer]

rng = np.random.default_rng(0)
X, Q, Y = rng.normal(size=(80, 4)), rng.normal(size=(20, 4)), rng.integers(0, 3, (80, 2))
y = Y[:, 0]


@parametrize_with_checks(
    [estimator() for estimator in [*ESTIMATORS, *WITH_RADIUS[1:]]] + [WITH_RADIUS[0](outlier_label="most_frequent")],
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(estimator.__name__, estimator())
    model = estimator().fit(pd.DataFrame(X, columns=list("abcd")), y)
    with pytest.warns(UserWarning, match="feature names"):
        model.kneighbors(Q)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("estimator", ESTIMATORS + WITH_RADIUS)
def test_parameters_and_attributes_include_scikit_learns(estimator):
    ours, theirs = estimator().fit(X, y), getattr(peer, estimator.__name__)().fit(X, y)
    assert theirs.get_params().items() <= ours.get_params().items()
    assert {name for name in dir(theirs) if not name.startswith("_")} - {"radius"} <= set(dir(ours))


@pytest.mark.parametrize("options", [{}, {"p": 1}, {"p": 3}, {"metric": "cosine"}])
def test_effective_metric_is_scikit_learns(options):
    ours, theirs = NearestNeighbors(**options).fit(X), peer.NearestNeighbors(**options).fit(X)
    assert ours.effective_metric_ == theirs.effective_metric_
    assert ours.effective_metric_params_ == theirs.effective_metric_params_
    np.testing.assert_allclose(ours.kneighbors(Q), theirs.kneighbors(Q))


@pytest.mark.parametrize("queries", [Q, None])
@pytest.mark.parametrize("targets", [y, Y])
@pytest.mark.parametrize("weights", ["uniform", "distance", None, lambda distances: 1 / (1 + distances**2)])
def test_predictions_are_scikit_learns_where_no_distances_tie(weights, targets, queries):
    ours = KNeighborsClassifier(4, weights=weights, ties="first").fit(X, targets)
    theirs = peer.KNeighborsClassifier(4, weights=weights).fit(X, targets)
    np.testing.assert_array_equal(ours.predict(queries), theirs.predict(queries), strict=True)
    np.testing.assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries), strict=True)
    ours, theirs = KNeighborsRegressor(weights=weights), peer.KNeighborsRegressor(weights=weights)
    np.testing.assert_allclose(
        ours.fit(X, targets).predict(queries), theirs.fit(X, targets).predict(queries), strict=True
    )


@pytest.mark.parametrize("queries", [Q, None])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
@pytest.mark.parametrize("method", ["kneighbors_graph", "radius_neighbors_graph"])
def test_graphs_are_scikit_learns(method, interface, mode, queries):
    # Before 1.9, scikit-learn has only matrices.
    with sklearn.config_context(**dict.fromkeys({"sparse_interface"} & set(sklearn.get_config()), interface)):
        ours = getattr(NearestNeighbors().fit(X), method)(queries, mode=mode)
        theirs = getattr(peer.NearestNeighbors().fit(X), method)(queries, mode=mode)
    assert type(ours) is type(theirs)
    np.testing.assert_allclose(ours.toarray(), theirs.toarray())


@pytest.mark.parametrize("radius", [None, 0, 100, np.linspace(0, 2, len(Q))])
def test_radius_neighbors_are_scikit_learns(radius):
    ours = NearestNeighbors().fit(X).radius_neighbors(Q, radius)
    theirs = peer.NearestNeighbors().fit(X).radius_neighbors(Q, radius, sort_results=True)
    for found, expected in zip(ours, theirs, strict=True):
        assert found.shape == (len(Q),)
        assert list(map(len, found)) == list(map(len, expected))
        np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected))


@pytest.mark.parametrize("estimator", PREDICTORS)
def test_changing_the_callers_arrays_leaves_the_model_alone(estimator):
    arrays = X.copy(), y.astype(np.int32), 1.0 + y
    model = estimator().fit(*arrays)
    before = model.predict(Q)
    for array in arrays:
        array[:] = 0
    np.testing.assert_array_equal(model.predict(Q), before)


@pytest.mark.parametrize("estimator", PREDICTORS)
def test_a_saved_model_predicts_the_same_with_the_same_vote_kernels(estimator, tmp_path):
    model = estimator().fit(np.tile(X, (20, 1)), y.repeat(20), 1 + y.repeat(20))
    assert model.index_.copies is not None
    joblib.dump(model, tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", mmap_mode="r")):
        np.testing.assert_array_equal(copy.predict(Q), model.predict(Q))
        np.testing.assert_array_equal(copy.predict(None), model.predict(None))
    assert max(len(kernel.signatures) for kernel in (votes.share_places, votes.weighted_mode, votes.sum_targets)) == 1


@pytest.mark.parametrize("estimator", PREDICTORS)
def test_voting_parameters_can_change_without_a_new_fit(estimator):
    options = {"n_neighbors": 8, "weights": "distance", "ties": "first"}
    changed = estimator().fit(X.round(), y).set_params(**options)
    np.testing.assert_array_equal(changed.predict(Q), estimator(**options).fit(X.round(), y).predict(Q))


@pytest.mark.parametrize("estimator", PREDICTORS)
@pytest.mark.parametrize("ties", ["nearest", "first"])
@pytest.mark.parametrize(
    ("k", "queries", "cause"),
    [
        (5, Q * np.nan, "NaN"),
        (5, Q * np.inf, "inf"),
        (5, Q[:, :3], "3 features"),
        (5, np.ma.masked_less(Q, 0), "masked"),
        (81, Q, "81"),
        (80, None, "80"),
    ],
)
def test_bad_queries_name_their_cause(estimator, ties, k, queries, cause):
    model = estimator(k, ties=ties).fit(X, y)
    with pytest.raises(ValueError, match=cause):
        model.predict(queries)


@pytest.mark.parametrize(
    ("options", "arguments", "cause"),
    [
        ({"n_neighbors": 0}, {}, "n_neighbors"),
        ({"n_neighbors": 2.5}, {}, "n_neighbors"),
        ({"weights": "near"}, {}, "weights"),
        ({"ties": "last"}, {}, "ties"),
        ({"metric": "precomputed"}, {}, "square"),
        ({"metric": "near"}, {}, "Unknown metric.*jaccard"),
        ({"priors": [0.5, 0.5]}, {}, "each class"),
        ({"priors": [2, -1, 0]}, {}, "negative"),
        ({"priors": {0: 0.5, 1: 0.5}}, {}, r"classes \[2\]"),
        ({"priors": "equal"}, {}, "uniform"),
        ({"priors": [0.2, 0.3, 0.5]}, {"y": Y}, "2 outputs"),
        ({}, {"X": X * np.nan}, "NaN"),
        ({}, {"y": y[1:]}, "80 and 79"),
        ({}, {"y": X[:, 0]}, "continuous"),
        ({}, {"y": np.array(["a", None] * 40)}, "all strings"),
        ({}, {"sample_weight": y - 1}, "negative"),
        ({}, {"sample_weight": y * np.nan}, "NaN"),
    ],
)
def test_a_bad_fit_names_its_cause_and_leaves_the_old_model(options, arguments, cause):
    model = KNeighborsClassifier().fit(X, y)
    before, parameters = model.predict(Q), model.get_params()
    with pytest.raises(ValueError, match=cause):
        model.set_params(**options).fit(**{"X": X, "y": y, **arguments})
    np.testing.assert_array_equal(model.set_params(**parameters).predict(Q), before)


@pytest.mark.parametrize("estimator", PREDICTORS)
@pytest.mark.parametrize(("weights", "cause"), [(np.zeros_like, "zero"), (np.negative, "negative"), (np.sum, "shape")])
def test_a_bad_weight_function_names_its_cause(estimator, weights, cause):
    with pytest.raises(ValueError, match=cause):
        estimator(weights=weights).fit(X, y).predict(Q)


def test_scikit_learn_is_imported_only_with_an_estimator():
    code = "import sys, vicinal; vicinal.Index; print('sklearn' in sys.modules); vicinal.NearestNeighbors; "
    code += "print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "True"]
