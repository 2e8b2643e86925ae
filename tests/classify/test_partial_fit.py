"""After `partial_fit`, an estimator answers bit for bit as one that was fitted to all the rows at once."""

import copy
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import vicinal as v
from vicinal.classify import targets

ENDS = [1, 8, 40, 300, 310, 311, 330, 400, 520, 530, 560]
N = ENDS[-1]
rng = np.random.default_rng(0)
X, Q = rng.normal(size=(N, 3)), rng.normal(size=(9, 3))
ROWS = {"distinct": X, "ties": (3 * X).round(), "copies": np.sign(X)}
# Late classes sort before, between and after the early ones.
LABELS = np.where(np.arange(N) < 320, rng.choice([2, 4], N), rng.integers(6, size=N))
TARGETS = rng.normal(size=(N, 2)) * np.where(np.arange(N) > 525, 1e300, 1)[:, None]
WEIGHTS = rng.random(N) * np.where(np.arange(N) > 320, 100, 1)
WEIGHTS[310] = 0

CASES = {
    "neighbours": (v.NearestNeighbors(), None, None),
    "transformer": (v.KNeighborsTransformer(n_neighbors=3), None, None),
    "classifier": (v.KNeighborsClassifier(), LABELS, None),
    "first of ties": (v.KNeighborsClassifier(ties="first", priors="uniform"), LABELS.astype(str), None),
    "priors": (v.KNeighborsClassifier(weights="distance", priors={c: c + 1 for c in range(6)}), LABELS, WEIGHTS),
    "two outputs": (v.KNeighborsClassifier(priors="uniform"), np.column_stack([LABELS, LABELS[::-1]]), WEIGHTS),
    "radius": (v.RadiusNeighborsClassifier(1.5, outlier_label="most_frequent"), LABELS.astype(str).astype("O"), None),
    "regressor": (v.KNeighborsRegressor(), TARGETS[:, 0], None),
    "targets that start at zero": (v.KNeighborsRegressor(), np.maximum(np.arange(N) - 305, 0) / 3, None),
    "weighted regressor": (v.KNeighborsRegressor(weights=lambda d: 1 / (1 + d)), TARGETS, WEIGHTS),
    "seuclidean": (v.KNeighborsRegressor(metric="seuclidean"), TARGETS[:, :1], None),
}


def answers(model, queries):
    found = [getattr(model, name)(queries) for name in ("predict", "predict_proba") if hasattr(model, name)]
    if hasattr(model, "kneighbors"):
        found += [model.kneighbors(queries), model.kneighbors_graph(queries).shape]
    return [*found, getattr(model, "classes_", None), model.n_samples_fit_]


def about(span, y, weights):
    return {name: value[span] for name, value in (("y", y), ("sample_weight", weights)) if value is not None}


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("case", CASES)
def test_batches_give_one_fit_s_answers(case, rows):
    (model, y, weights), rows = CASES[case], ROWS[rows]
    model = clone(model)
    for start, stop in zip([0, *ENDS], ENDS, strict=False):
        model.partial_fit(rows[start:stop], **about(slice(start, stop), y, weights))
        if stop > 8:
            fresh = clone(model).fit(rows[:stop], **about(slice(stop), y, weights))
            for queries in (Q.round(), Q[:1], None)[: 2 + (stop in (300, 400, N))]:
                np.testing.assert_equal(answers(model, queries), answers(fresh, queries))


@pytest.mark.parametrize("case", ["priors", "regressor"])
def test_votes_are_seldom_made_anew(case, monkeypatch):
    sizes, split = [], targets.split_exactly
    monkeypatch.setattr(targets, "split_exactly", lambda values: sizes.append(len(values)) or split(values))
    model, y, weights = clone(CASES[case][0]), LABELS[::-1] % 2, rng.random(N)
    for start in range(0, N, 5):
        model.partial_fit(X[start : start + 5], **about(slice(start, start + 5), y, weights)).predict(Q)
    assert sum(sizes) < 8 * N


def test_batches_without_weights_weigh_one():
    model = v.KNeighborsRegressor().fit(X[:50], X[:50, 0])
    model.partial_fit(X[50:90], X[50:90, 0], sample_weight=4).partial_fit(X[90:99], X[90:99, 0])
    fresh = clone(model).fit(X[:99], X[:99, 0], np.repeat([1, 4, 1], [50, 40, 9]))
    np.testing.assert_equal(answers(model, Q), answers(fresh, Q))


def test_declared_classes_have_columns_before_they_have_rows(tmp_path):
    model = v.KNeighborsClassifier(1, priors=[1, 1, 1]).partial_fit([[0], [1]], ["b", "c"], classes=["c", "a", "b"])
    v.save(model, tmp_path / "model")
    for each in (model, v.load(tmp_path / "model")):
        assert each.predict_proba([[0], [1]]).tolist() == [[0, 1, 0], [0, 0, 1]]
        each.set_params(priors=None).partial_fit([[5]], ["longer"], classes=["c", "a", "b"])
        assert each.predict([[0], [6]]).tolist() == ["b", "longer"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [[0, 0, np.nan]]}, "NaN"),
        ({"X": [[0, 0]]}, "2 features"),
        ({"y": [0.5]}, "continuous"),
        ({"y": ["a"]}, "another kind"),
        ({"y": [[2, 2]]}, "2 outputs"),
        ({"y": [2, 2]}, "inconsistent"),
        ({"y": [7]}, "priors has no value"),
        ({"sample_weight": [-1]}, "negative"),
    ],
)
def test_a_refused_batch_changes_nothing(arguments, message):
    model = clone(CASES["priors"][0]).fit(X[:50], LABELS[:50]).partial_fit(X[50:60], LABELS[50:60])
    with pytest.raises(ValueError, match=message):
        model.partial_fit(**{"X": Q[:1], "y": [3], "sample_weight": [9]} | arguments)
    model.partial_fit(X[60:70], LABELS[60:70])
    np.testing.assert_equal(answers(model, Q), answers(clone(model).fit(X[:70], LABELS[:70]), Q))


@pytest.mark.parametrize("case", ["priors", "seuclidean"])
def test_copies_and_files_go_on_from_where_they_were(case, tmp_path):
    model, y, _ = CASES[case]
    model, weights = clone(model), 10 * WEIGHTS
    for span in (slice(100), slice(100, 200)):
        model.partial_fit(X[span], y[span], sample_weight=weights[span])
    v.save(model, tmp_path / "model")
    others = [copy.copy(model), pickle.loads(pickle.dumps(model)), v.load(tmp_path / "model")]
    model.partial_fit(Q, y[:9])
    for other in others:
        other.partial_fit(X[200:250], y[200:250], sample_weight=weights[200:250])
        np.testing.assert_equal(answers(other, Q), answers(clone(model).fit(X[:250], y[:250], weights[:250]), Q))
        with pytest.raises(ValueError, match="belongs to an estimator"):
            other.index_.remove([0])


@pytest.mark.parametrize(
    ("first", "second", "metric"),
    [
        (pd.DataFrame, pd.DataFrame, "euclidean"),
        (np.array, sparse.csr_array, "euclidean"),
        (sparse.csr_array, np.array, "euclidean"),
        (np.array, np.array, "correlation"),
    ],
)
def test_other_kinds_of_rows(first, second, metric):
    model = v.KNeighborsClassifier(metric=metric).fit(first(X[:40]), LABELS[:40])
    model.partial_fit(second(X[40:70]), LABELS[40:70])
    fresh = clone(model).fit(first(X[:70]), LABELS[:70])
    np.testing.assert_equal(answers(model, second(Q)), answers(fresh, second(Q)))


def test_precomputed_distances_cannot_be_extended():
    assert not hasattr(v.KNeighborsClassifier(metric="precomputed"), "partial_fit")


def test_threads_see_rows_and_labels_together():
    """Row i lies at i and has the class -i, so each one moves the positions of all other classes."""
    model, seen = v.KNeighborsClassifier(1).fit([[0]], [0]), []

    def learn(places):
        for place in places:
            model.partial_fit([[place]], [-place])

    def ask():
        seen.extend(model.predict([[0], [1e9]]) for _ in range(200))

    threads = [threading.Thread(target=learn, args=[range(first, 200, 2)]) for first in (1, 2)]
    threads.append(threading.Thread(target=ask))
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert [first for first, _ in seen] == [0] * 200
    assert model.predict(np.arange(200).reshape(-1, 1)).tolist() == list(range(0, -200, -1))
