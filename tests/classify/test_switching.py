"""Programs written for scikit-learn, run with one import changed."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy import sparse
from sklearn import neighbors as peer
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vicinal
from scikit_learn_suite import EXCEPTIONS, VERDICT
from vicinal import neighbors

rng = np.random.default_rng(0)
X, Q = rng.normal(size=(90, 3)), rng.normal(size=(20, 3))
y, WEIGHTS = (X[:, 0] + rng.normal(size=90) > 0).astype(int), rng.random(90)
PREDICTORS = {
    "KNeighborsClassifier": {},
    "KNeighborsRegressor": {},
    "RadiusNeighborsClassifier": {"radius": 4},
    "RadiusNeighborsRegressor": {"radius": 4},
}
INPUTS = {
    "sparse": ("manhattan", sparse.csc_matrix(X), sparse.csr_matrix(Q)),
    "table": ("precomputed", pairwise_distances(X), pairwise_distances(Q, X)),
    "graph": ("precomputed", *map(peer.KNeighborsTransformer(n_neighbors=9).fit(X).transform, (X, Q))),
    "name": ("canberra", X, Q),
    "missing": ("nan_euclidean", np.where(X > [1, 9, 9], np.nan, X), Q),
    "pandas": ("l2", *(pd.DataFrame(rows, columns=list("abc")) for rows in (X, Q))),
    "polars": ("l2", *(pl.DataFrame(rows, schema=list("abc")) for rows in (X, Q))),
}


def test_every_name_is_there():
    assert sorted(neighbors.__all__) == sorted(peer.__all__)
    assert {name for name in peer.__all__ if getattr(vicinal, name) is not getattr(neighbors, name)} == {
        "KernelDensity"
    }
    assert neighbors.KernelDensity().get_params() == peer.KernelDensity().get_params()


@pytest.mark.parametrize("name", PREDICTORS)
@pytest.mark.parametrize("kind", INPUTS)
def test_predictions_are_scikit_learns_and_survive_a_model_file(name, kind, tmp_path):
    metric, rows, queries = INPUTS[kind]
    ours, theirs = (
        getattr(module, name)(metric=metric, weights="distance", **PREDICTORS[name]).fit(rows, y * 1.0)
        for module in (neighbors, peer)
    )
    vicinal.save(ours, tmp_path / "model")
    for each in (queries, None):
        np.testing.assert_allclose(ours.predict(each), theirs.predict(each))
        np.testing.assert_array_equal(vicinal.load(tmp_path / "model").predict(each), ours.predict(each))
    assert list(getattr(ours, "feature_names_in_", [])) == list(getattr(theirs, "feature_names_in_", []))


def test_other_models_are_saved_or_refused(tmp_path):
    for model in (neighbors.KNeighborsTransformer(), neighbors.RadiusNeighborsTransformer(mode="connectivity")):
        vicinal.save(model.fit(X), tmp_path / "model")
        assert (vicinal.load(tmp_path / "model").transform(Q) != model.transform(Q)).nnz == 0
    vicinal.save(density := neighbors.KernelDensity(bandwidth="scott").fit(X), tmp_path / "model")
    loaded = vicinal.load(tmp_path / "model")
    assert type(loaded) is neighbors.KernelDensity
    np.testing.assert_array_equal(loaded.score_samples(Q), density.score_samples(Q))
    with pytest.raises(TypeError, match="no code"):
        vicinal.save(neighbors.NearestNeighbors(metric=np.dot).fit(X).set_params(metric="l2"), tmp_path / "other")
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_rows_without_a_common_column_still_give_probabilities(weights):
    rows, queries = [[0, np.nan], [1, np.nan], [np.nan, 2]], [[np.nan, np.nan], [np.nan, 2.5]]
    model = neighbors.KNeighborsClassifier(2, metric="nan_euclidean", weights=weights).fit(rows, [0, 0, 1])
    expected = [[2 / 3, 1 / 3], [0.5, 0.5] if weights == "uniform" else [0, 1]]
    np.testing.assert_allclose(model.predict_proba(queries), expected)


@pytest.mark.parametrize("name", PREDICTORS)
def test_bagging_gives_scikit_learns_answers(name):
    bagging = BaggingClassifier if name.endswith("Classifier") else BaggingRegressor
    ours, theirs = (
        bagging(getattr(module, name)(weights="distance", **PREDICTORS[name]), max_samples=0.5, random_state=0)
        for module in (neighbors, peer)
    )
    np.testing.assert_allclose(ours.fit(X, y * 1.0).predict(Q), theirs.fit(X, y * 1.0).predict(Q))


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"metric": "nan_euclidean", "metric_params": {"squared": True}}, INPUTS["missing"][1]),
        ({"weights": lambda distances: np.arange(5.0, 0, -1)[None]}, X),
    ],
)
def test_rarer_options_give_scikit_learns_answers(options, rows):
    ours, theirs = (module.KNeighborsRegressor(**options).fit(rows, WEIGHTS) for module in (neighbors, peer))
    np.testing.assert_allclose(ours.predict(Q), theirs.predict(Q))


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array])
def test_a_function_gets_the_kind_of_sparse_rows_that_was_fitted(kind):
    kinds = set()
    model = neighbors.NearestNeighbors(metric=lambda a, b: kinds.update([type(a), type(b)]) or 1.0)
    model.fit(kind(X[:3])).partial_fit(X[3:6]).kneighbors(Q[:1])
    assert kinds == {kind}


def test_strings_from_pandas_take_a_number_as_outlier_label():
    model = neighbors.RadiusNeighborsClassifier(outlier_label=-1).fit([[0], [3]], pd.Series(["a", "b"]))
    with pytest.warns(UserWarning, match="not in training classes"):
        assert model.predict([[0], [9]]).tolist() == ["a", -1]


@pytest.mark.parametrize("metric", ["l2", "canberra", "nan_euclidean", "jaccard"])
def test_dates_are_refused(metric):
    with pytest.raises(ValueError, match="real numbers"):
        neighbors.NearestNeighbors(metric=metric).fit(np.zeros((9, 2), "M8[s]"))


def test_a_grid_search_in_two_processes():
    graph = neighbors.KNeighborsTransformer(n_neighbors=9)
    grid = {"kneighborsclassifier__n_neighbors": [1, 5, 9]}
    chained = make_pipeline(StandardScaler(), graph, neighbors.KNeighborsClassifier(metric="precomputed"))
    ours = GridSearchCV(chained, grid, n_jobs=2, error_score="raise").fit(X, y)
    theirs = GridSearchCV(make_pipeline(StandardScaler(), peer.KNeighborsClassifier()), grid).fit(X, y)
    np.testing.assert_array_equal(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize("name", PREDICTORS)
def test_sample_weights_are_routed(name):
    model = getattr(neighbors, name)(**PREDICTORS[name])
    unweighted, weighted = (model.fit(X, y, weights).predict(Q) for weights in (None, WEIGHTS**9))
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight="votes").set_score_request(sample_weight=True)
        search = GridSearchCV(make_pipeline(model), {}, error_score="raise").fit(X, y, votes=WEIGHTS**9)
    assert search.predict(Q).tolist() == weighted.tolist() != unweighted.tolist()


@pytest.mark.parametrize(("function", "size"), [("kneighbors_graph", 3), ("radius_neighbors_graph", 1.0)])
@pytest.mark.parametrize("include_self", [True, False, "auto"])
def test_graph_functions_take_a_fitted_estimator(function, size, include_self):
    theirs = getattr(peer, function)(X, size, include_self=include_self)
    for source in (X, neighbors.NearestNeighbors().fit(X), peer.NearestNeighbors().fit(X)):
        assert (getattr(neighbors, function)(source, size, include_self=include_self) != theirs).nnz == 0


def test_the_manual_names_every_class():
    page = (Path(__file__).parents[2] / "docs" / "guide" / "switching.md").read_text(encoding="utf-8")
    assert all(f"`{name}`" in page for name in peer.__all__)


def test_the_verdict_on_scikit_learns_suite():
    judge, outcomes = VERDICT.judge, {name: {"passed", "failed"} for name in EXCEPTIONS}
    outcomes |= {number: {"passed", "skipped"} for number in range(9 * len(EXCEPTIONS))}
    assert judge(outcomes)[1] == []
    assert judge(outcomes | {0: {"skipped"}})[1] == ["fewer than 90% pass"]
    listed = next(iter(EXCEPTIONS))
    assert judge(outcomes | {listed: {"passed"}})[1] == [f"{listed} passes, so take it off the list"]
    del outcomes[listed]
    assert judge(outcomes)[1] == [f"{listed} is listed but did not run"]


def test_each_class_is_an_instance_of_scikit_learns():
    for name in peer.__all__:
        if isinstance(theirs := getattr(peer, name), type):
            assert issubclass(getattr(vicinal, name), theirs) and issubclass(getattr(vicinal.neighbors, name), theirs)


@pytest.mark.parametrize("sampler", ["OneSidedSelection", "CondensedNearestNeighbour"])
def test_imbalanced_learn_takes_our_classifier(sampler):
    kind = getattr(pytest.importorskip("imblearn.under_sampling"), sampler)
    rows, labels = make_classification(60, 4, weights=[0.8], random_state=0)
    ours, theirs = (
        kind(n_neighbors=module.KNeighborsClassifier(1), random_state=0).fit_resample(rows, labels)
        for module in (vicinal, peer)
    )
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize(
    "name", ["KNeighborsClassifier", "KNeighborsRegressor", "RadiusNeighborsClassifier", "RadiusNeighborsRegressor"]
)
def test_weights_may_be_routed_past_the_estimator(name):
    rows, labels = make_classification(60, 4, random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs = (
            make_pipeline(StandardScaler().set_fit_request(sample_weight=True), getattr(module, name)())
            .fit(rows, labels, sample_weight=np.arange(60))
            .predict(rows)
            for module in (vicinal, peer)
        )
    assert np.isclose(ours, theirs).mean() > 0.9  # Some votes within a radius are tied.


def test_sparse_multilabel_targets():
    rows, labels = make_multilabel_classification(60, 4, return_indicator="sparse", random_state=0)
    model, dense = (vicinal.KNeighborsClassifier().fit(rows, y) for y in (labels, labels.toarray()))
    np.testing.assert_array_equal(model.predict(rows), dense.predict(rows))
    assert model.score(rows, labels) == dense.score(rows, labels.toarray())


def test_scikit_learn_takes_a_fitted_estimator_as_its_rows():
    rows = make_classification(60, 4, random_state=0)[0]
    model = peer.NearestNeighbors().fit(vicinal.NearestNeighbors().fit(rows))
    np.testing.assert_array_equal(model.kneighbors()[1], vicinal.NearestNeighbors().fit(rows).kneighbors()[1])
