"""What holds for every estimator of the package: in refits, in model files, and for awkward input."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import vicinal as v
from vicinal._runtime.threads import alone

METRICS = ["euclidean", "manhattan", "seuclidean", "mahalanobis"]
SEARCH = {"metric": [*METRICS, "cosine", "canberra"], "algorithm": ["auto", "brute"]}
VOTE = SEARCH | {"weights": ["uniform", "distance"]}
PRIORS = {"priors": [None, "uniform", [1, 5, 2]]}
K, RADIUS, TIES = {"n_neighbors": [1, 4]}, {"radius": [1.5, np.inf]}, {"ties": ["nearest", "first"]}
WINDOW = {"kernel": ["gaussian", "tophat", "linear"], "metric": METRICS}
BOUNDS = {"bounds": [None, (-20, None)]}
CHOICES = {
    v.NearestNeighbors: SEARCH | K,
    v.KNeighborsClassifier: VOTE | K | TIES | PRIORS,
    v.KNeighborsRegressor: VOTE | K | TIES,
    v.RadiusNeighborsClassifier: VOTE | RADIUS | TIES | PRIORS | {"outlier_label": ["most_frequent", 1]},
    v.RadiusNeighborsRegressor: VOTE | RADIUS,
    v.KNeighborsTransformer: SEARCH | K | {"mode": ["distance", "connectivity"]},
    v.RadiusNeighborsTransformer: SEARCH | RADIUS,
    v.LocalOutlierFactor: SEARCH | K | {"novelty": [True], "contamination": ["auto", 0.2]},
    v.DBSCAN: SEARCH | {"eps": [1.0, 0.3], "min_samples": [3, 1]},
    v.KNNImputer: K | {"weights": ["uniform", "distance"], "add_indicator": [False, True]},
    v.KernelDensity: WINDOW | BOUNDS | {"bandwidth": ["auto", "scott", 0.7], "adaptive": ["auto", False, True]},
    v.neighbors.KernelDensity: WINDOW | {"bandwidth": [1.0, "silverman"]},
    v.KNeighborsDensity: {"n_neighbors": [None, 3], "metric": METRICS},
    v.HistogramDensity: BOUNDS | {"bins": ["auto", 3]},
    v.ParzenClassifier: WINDOW | PRIORS | {"bandwidth": ["auto", 0.7]},
    v.BayesClassifier: PRIORS | {"density": [None, v.KNeighborsDensity(2)], "loss": [None, 1 - np.eye(3) * [1, 5, 9]]},
    v.KNeighborsClassifierCV: {"n_neighbors": [[1, 3], 4], "scaling": ["standard", "none"], "metric": METRICS[:2]},
    v.KNeighborsRegressorCV: {"n_neighbors": [[1, 3], 4], "scaling": ["standard", "none"], "metric": METRICS[:2]},
    v.PrototypeClassifier: {"keep": [6, 0.3], "n_steps": [2, 5], "learn_metric": [True, False]},
    v.LearnedNeighborsClassifier: {"max_steps": [2, 4]},
    v.LearnedNeighborsRegressor: {"max_steps": [2, 4]},
    v.PrototypeSelector: {"method": ["fcnn", "wilson"]},
    v.TableClassifier: {"n_neighbors": [3, 1], "scaling": ["standard", "none"], "metric": METRICS[:2]},
    v.TableRegressor: {"n_neighbors": [3, 1], "scaling": ["standard", "none"], "metric": METRICS[:2]},
}
OF_TABLES = (v.TableClassifier, v.TableRegressor)
WEIGHTED = [kind for kind in CHOICES if "sample_weight" in kind().get_metadata_routing().fit.requests]
OF_ARRAYS = [kind for kind in CHOICES if kind not in OF_TABLES]
SUPERVISED = [kind for kind in OF_ARRAYS if kind().__sklearn_tags__().target_tags.required]
WITHOUT_QUERIES = (v.PrototypeSelector, v.DBSCAN)
METHODS = ("predict", "predict_proba", "score_samples", "kneighbors", "transform")

rng = np.random.default_rng(0)
X, Q, Y = rng.normal(size=(45, 3)), rng.normal(size=(7, 3)), np.arange(45) % 3

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def each(kinds):
    return pytest.mark.parametrize("kind", kinds, ids=lambda kind: f"{kind.__module__.split('.')[1]}.{kind.__name__}")


def make(kind):
    return clone(kind(**{name: values[0] for name, values in CHOICES[kind].items()}))


def as_table(rows, **more):
    return {f"x{at}": column for at, column in enumerate(rows.T)} | more


def fit(model, rows=X, y=Y, **more):
    if isinstance(model, OF_TABLES):
        return model.fit(as_table(rows, y=y), "y")
    return model.fit(rows, y, **more)


def answers(model, queries=Q):
    queries = as_table(queries) if isinstance(model, OF_TABLES) else queries
    if isinstance(model, v.KNNImputer):
        queries = np.where(np.eye(*queries.shape), np.nan, queries).astype(np.result_type(queries, np.float32))
    found = [getattr(model, name)(queries) for name in METHODS if hasattr(model, name)]
    found = found or [getattr(model, name) for name in model._saved_attributes]
    return [one.toarray() if sparse.issparse(one) else one for one in found]


def test_no_estimator_is_left_out():
    public = [getattr(v, name) for name in v.__all__]
    assert {kind for kind in public if isinstance(kind, type) and issubclass(kind, BaseEstimator)} <= set(CHOICES)


@each(CHOICES)
def test_a_failed_fit_leaves_what_there_was(kind):
    model, bad = make(kind), np.array([[1, np.nan], [np.inf, 2], [3, 4]])
    with pytest.raises(ValueError):
        fit(model, bad, Y[:3])
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    before = answers(fit(model))
    with pytest.raises(ValueError):
        fit(model, bad, Y[:3])
    np.testing.assert_equal(answers(model), before)
    with pytest.raises(ValueError):
        model.fit(bad, Y[:3]) if kind in WITHOUT_QUERIES else answers(model, Q[:, :2])


def call_until(count, function):
    """Interrupt a function as it enters its `count`-th function of the package. Return how many it entered."""
    entered = 0

    def trace(frame, event, argument):
        nonlocal entered
        if frame.f_globals["__name__"].startswith("vicinal.") and "<" not in frame.f_code.co_name:
            entered += 1
            if entered == count:
                raise KeyboardInterrupt

    outer = sys.gettrace()
    with alone():  # Other threads would take a different share of the functions each time.
        sys.settrace(trace)
        try:
            function()
        finally:
            sys.settrace(outer)
    return entered


@each(CHOICES)
def test_an_interrupt_anywhere_leaves_the_old_model(kind):
    changes = [lambda model: fit(model, X[:30, :2], Y[:30])]
    if hasattr(kind, "partial_fit"):
        changes.append(lambda model: model.partial_fit(Q, Y[:7] + 1))
    before = answers(fit(make(kind)))
    for change in changes:
        # The first run also compiles and fills caches.
        total = min(call_until(0, partial(change, fit(make(kind)))) for _ in range(2))
        for count in np.linspace(1, total, 5).astype(int):
            try:
                entered = call_until(count, partial(change, model := fit(make(kind))))
            except KeyboardInterrupt:
                np.testing.assert_equal(answers(model), before)
            else:  # Only a cache may have shortened the run, and no interrupt may have been swallowed.
                assert entered < count == total


def random_rows(rng):
    """Training rows and queries."""
    rows = rng.normal(size=(52, rng.integers(1, 4)))
    return [
        rows,
        (2 * rows).round().astype(np.int16),
        rows.astype(np.float32),
        (rows + 0.9 * rows[:, :1]) * 1e-170,
        np.exp(3 * rows) * 1e150,
        rows + 1.7e9,
    ][rng.integers(6)]


@each(CHOICES)
def test_whatever_is_saved_loads_and_answers_alike(kind, tmp_path):
    n_fitted = 0
    for seed in range(16):
        rng = np.random.default_rng(seed)
        rows, queries = np.split(random_rows(rng), [45])
        fitted_with, later = (
            {name: values[rng.integers(len(values))] for name, values in CHOICES[kind].items()} for _ in range(2)
        )
        weights = [None, 2.0, rng.random(45) * 1e200, rng.integers(4, size=45)][rng.integers(4)]
        try:
            model = fit(kind(**fitted_with), rows, **({"sample_weight": weights} if kind in WEIGHTED else {}))
            expected = answers(model.set_params(**later) if seed % 2 else model, queries)
        except ValueError:  # Not all choices go together.
            continue
        n_fitted += 1
        v.save(model, tmp_path / "model")
        loaded = v.load(tmp_path / "model")
        assert repr(loaded) == repr(model)
        for found, wanted in zip(answers(loaded, queries), expected, strict=True):
            if kind is v.HistogramDensity:  # Its shares are normalised again.
                np.testing.assert_allclose(found, wanted, rtol=1e-13)
            else:
                np.testing.assert_equal(found, wanted, err_msg=f"seed {seed}")
    assert n_fitted >= 8


def test_a_parameter_edited_in_place_is_saved_as_it_was_fitted(tmp_path):
    model = v.ParzenClassifier(0.7, priors=(priors := [1, 1, 1])).fit(X, Y)
    priors[0] = 50
    v.save(model, tmp_path / "model")
    np.testing.assert_equal(answers(v.load(tmp_path / "model")), answers(model))


def test_a_model_that_could_not_be_loaded_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="n_neighbors"):
        v.save(v.KNeighborsClassifier().fit(X, Y).set_params(n_neighbors=0), tmp_path / "model")


@each([kind for kind in CHOICES if kind not in WITHOUT_QUERIES])
def test_an_empty_batch_has_an_empty_answer(kind):
    model = fit(make(kind))
    for empty, one in zip(answers(model, Q[:0]), answers(model, Q[:1]), strict=True):
        np.testing.assert_array_equal(empty, np.asarray(one)[:, :0] if type(one) is tuple else one[:0], strict=True)


@pytest.mark.parametrize("options", [{"ties": "first"}, {"weights": np.ones_like}, {"metric": "canberra"}])
@pytest.mark.parametrize("container", [np.array, pd.DataFrame, sparse.csr_array])
def test_empty_batches_of_every_kind(container, options):
    rows = X if "metric" in options and container is sparse.csr_array else container(X)
    model = v.KNeighborsClassifier(**options).fit(rows, np.column_stack([Y, Y]))
    assert model.predict(container(Q[:0])).shape == (0, 2)
    assert model.kneighbors_graph(container(Q[:0])).shape == (0, 45)


@each(OF_ARRAYS)
def test_bfloat16_is_taken_as_its_values(kind):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    rows, queries = X.astype(bfloat16), Q.astype(bfloat16)
    expected = answers(fit(make(kind), rows.astype(np.float32), Y.astype(np.float32)), queries.astype(np.float32))
    np.testing.assert_equal(answers(fit(make(kind), rows, Y.astype(bfloat16)), queries), expected)


@each(OF_ARRAYS)
def test_masked_values_are_refused(kind):
    masked, model = np.ma.masked_equal(np.append(-9999, Y[1:]), -9999), fit(make(kind))
    calls = [lambda: fit(model, list(np.ma.masked_less(X, -2)))]
    if kind in SUPERVISED:
        calls += [lambda: fit(model, y=masked), lambda: fit(model, y=list(masked))]
    if kind in SUPERVISED and hasattr(kind, "score"):
        calls += [lambda: model.score(X, masked), lambda: model.score(X, Y, masked)]
    if kind in SUPERVISED and hasattr(kind, "partial_fit"):
        calls += [lambda: model.partial_fit(X, masked), lambda: model.partial_fit(X, Y, sample_weight=abs(masked))]
    if kind in WEIGHTED:
        calls.append(lambda: fit(model, sample_weight=abs(masked)))
    if kind in (v.KNeighborsClassifierCV, v.KNeighborsRegressorCV):
        calls.append(lambda: fit(model, groups=masked))
    for call in calls:
        with pytest.raises(ValueError, match="masked"):
            call()


@each([kind for kind in SUPERVISED if is_classifier(kind())])
@pytest.mark.parametrize("container", [lambda y: pd.Series(y, dtype="Int64"), pl.Series, np.ndarray.tolist])
def test_large_labels_stay_apart(kind, container):
    model, small = fit(make(kind), y=container(2**60 + Y)), fit(make(kind))
    assert model.predict(Q).tolist() == (2**60 + small.predict(Q)).tolist()
    assert model.score(X, container(2**60 + Y[::-1])) == small.score(X, Y[::-1])


def test_large_labels_stay_apart_across_types():
    big = 2**60
    model = v.RadiusNeighborsClassifier(0.5, outlier_label=-1).fit([[0], [1]], np.array([big, big + 1], np.uint64))
    assert model.predict([[1], [9]]).tolist() == [big + 1, -1]
    model.partial_fit([[2], [3]], np.array([big + 2, -5])).partial_fit([[4]], np.array([big + 1], np.uint64))
    model.partial_fit([[5]], [7.0])
    assert model.predict(np.arange(6)[:, None]).tolist() == [big, big + 1, big + 2, -5, big + 1, 7]
    with pytest.raises(ValueError, match="no one type"):
        model.partial_fit([[6]], np.array([2**63 + 1], np.uint64))
    frame = pd.DataFrame({"a": [big, big + 1], "b": [1.0, 2.0]})
    assert v.KNeighborsClassifier(1).fit([[0], [1]], frame).predict([[1]]).tolist() == [[big + 1, 2]]


@each(OF_ARRAYS)
def test_rows_that_floats_would_merge_are_refused(kind):
    with pytest.raises(ValueError, match="cannot tell"):
        fit(make(kind), pd.DataFrame({"time": 2**60 + np.arange(45), "size": X[:, 0]}))


@each([kind for kind in OF_ARRAYS if kind not in WITHOUT_QUERIES])
@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, lambda table: table["time"][:, None]])
def test_queries_that_floats_would_merge_with_the_fit_are_refused(kind, container, tmp_path):
    def rows(shift):
        return container({"time": 2**60 + 2**50 * np.arange(45) + shift, "x": X[:, 0]})

    model = make(kind).fit(rows(0), Y)
    v.save(model, tmp_path / "model")
    method = next(name for name in METHODS if hasattr(model, name))
    for fitted in (model, v.load(tmp_path / "model")):
        getattr(fitted, method)(rows(0))
        with pytest.raises(ValueError, match="cannot tell"):
            getattr(fitted, method)(rows(1))
    getattr(model.fit(rows(1), Y), method)(rows(1))


def test_large_integers_of_added_rows_are_remembered():
    model = v.NearestNeighbors(n_neighbors=1).fit(pd.DataFrame({"time": [0, 1], "x": 0.5}))
    model.partial_fit(pd.DataFrame({"time": [2**60], "x": 0.5}))
    with pytest.raises(ValueError, match="cannot tell"):
        model.kneighbors(pd.DataFrame({"time": [2**60 + 1], "x": 0.5}))


@each(OF_TABLES)
def test_table_models_take_bfloat16(kind):
    rows = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
    model = make(kind).fit(rows, Y)
    np.testing.assert_array_equal(model.predict(rows), model.predict(rows.astype(np.float32)))
