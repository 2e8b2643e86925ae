import numpy as np
import pytest
from sklearn.datasets import load_digits, make_moons
from sklearn.utils.estimator_checks import parametrize_with_checks

from vicinal import KNeighborsClassifier, PrototypeClassifier


@parametrize_with_checks([PrototypeClassifier(n_steps=16)])
def test_scikit_learn_accepts_it(estimator, check):
    check(estimator)


@pytest.mark.parametrize("learn_metric", [True, False])
@pytest.mark.parametrize("repeats", [1, 3])
def test_it_predicts_by_the_nearest_prototype(learn_metric, repeats):
    X, y = load_digits(return_X_y=True)
    X = np.tile(X, repeats)  # Wide rows are learnt along their leading axes.
    model = PrototypeClassifier(30, learn_metric=learn_metric, n_steps=200).fit(X[::2], y[::2])
    steps = X[1::2, None] - model.prototypes_
    lengths = np.linalg.norm(steps @ model.components_.T if learn_metric else steps, axis=2)
    predictions = model.predict(X[1::2])
    assert np.array_equal(predictions, model.prototype_labels_[lengths.argmin(axis=1)])
    assert np.array_equal(predictions, model.predict_proba(X[1::2]).argmax(axis=1))
    assert model.score(X[1::2], y[1::2]) > 0.96


@pytest.mark.parametrize(("keep", "count"), [(0.07, 14), (9, 9), (0.001, 2), (1.0, 200), (500, 200)])
def test_keep_is_a_share_or_a_count(keep, count):
    model = PrototypeClassifier(keep, n_steps=20).fit(*make_moons(200, noise=0.2, random_state=0))
    assert model.prototypes_.shape == (count, 2)
    assert set(model.prototype_labels_) == {0, 1}


@pytest.mark.parametrize("keep", [0, 1, -0.1, 1.5, np.nan, True, "2%"])
def test_a_bad_keep_is_refused(keep):
    with pytest.raises(ValueError, match="keep"):
        PrototypeClassifier(keep).fit([[0], [1]], [0, 1])


def test_prototypes_go_to_the_classes_that_need_them():
    rng = np.random.default_rng(0)
    squares = rng.uniform(0, 4, (800, 2))
    X = np.vstack([squares, rng.normal(20, 0.1, (3000, 2)), [[-9, -9]]])
    y = np.concatenate([squares.astype(int).sum(axis=1) % 2, np.full(3000, 2), [3]])
    model = PrototypeClassifier(40).fit(X, y)
    assert np.bincount(model.prototype_labels_)[:2].sum() >= 30
    assert model.score(X[:800], y[:800]) > 0.95
    assert model.predict(X[-1:]) == 3


@pytest.mark.parametrize(("scale", "shift"), [(1e-170, 0), (1e170, 0), (1, 1.7e9)])
def test_units_and_origin_do_not_matter(scale, shift):
    X, y = make_moons(400, noise=0.1, random_state=0)
    assert PrototypeClassifier(10).fit(X * scale + shift, y).score(X * scale + shift, y) > 0.98


def test_an_outlier_and_copies_do_no_harm():
    X, y = make_moons(150, noise=0.1, random_state=0)
    model = PrototypeClassifier(10).fit(np.vstack([X, X, X, [[1e30, 0]]]), [*y, *y, *y, 0])
    assert model.score(X, y) > 0.98


def test_identical_rows_give_finite_prototypes():
    model = PrototypeClassifier(3, n_steps=20).fit(np.ones((6, 70)), [0, 1] * 3)
    assert np.isfinite(model.prototypes_).all() and set(model.prototype_labels_) == {0, 1}


def test_threads_do_not_change_the_prototypes():
    X, y = make_moons(3000, noise=0.3, random_state=0)
    one, three = (PrototypeClassifier(n_steps=50, n_jobs=n_jobs).fit(X, y).prototypes_ for n_jobs in (1, 3))
    assert np.array_equal(one, three)


@pytest.mark.parametrize("name", ["letter", "pendigits", "optdigits", "usps"])
def test_a_fiftieth_is_as_accurate_as_all_rows(dataset, name):
    data = dataset(name)
    training, test = (data["X_train"], data["y_train"]), (data["X_test"], data["y_test"])
    full = KNeighborsClassifier(1).fit(*training).score(*test)
    assert PrototypeClassifier().fit(*training).score(*test) > full - 0.005


def test_columns_in_unlike_units_need_no_scaling():
    X = np.random.default_rng(0).normal(size=(2000, 4))
    y, X = X[:, 0] * X[:, 1] > 0, X * [1e-3, 1, 1e3, 1e5]
    assert PrototypeClassifier(keep=20).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.9


def test_no_queries_get_no_answers():
    model = PrototypeClassifier(keep=2).fit([[0], [1], [8], [9]], list("aabb"))
    assert model.predict(np.empty((0, 1))).shape == (0,) and model.predict_proba(np.empty((0, 1))).shape == (0, 2)
