"""Small inputs whose right answer is known, most of which trip other libraries."""

import tracemalloc

import numpy as np
import pytest

from vicinal import KNeighborsClassifier, KNeighborsRegressor


def column(*values):
    return np.array(values, float)[:, None]


def test_the_textbooks_worked_example():
    model = KNeighborsClassifier(3).fit([[0.15, 0.35], [0.10, 0.28], [0.09, 0.30], [0.12, 0.20]], [1, 2, 5, 2])
    assert model.predict([[0.10, 0.25]]).tolist() == [2]
    assert model.predict_proba([[0.10, 0.25]]).tolist() == [[0, 2 / 3, 1 / 3]]


def test_rows_far_from_the_origin_find_themselves():
    X = 1.7e9 + column(0, 1, 3)
    assert KNeighborsClassifier(1).fit(X, [0, 1, 2]).predict(X).tolist() == [0, 1, 2]


@pytest.mark.parametrize("algorithm", ["auto", "brute", "partial", "tree", "kd_tree", "ball_tree"])
def test_equal_distances_give_one_prediction_for_any_algorithm_and_row_order(algorithm):
    rng = np.random.default_rng(0)
    X, y, Q = rng.integers(0, 4, (200, 3)), rng.integers(0, 2, 200), rng.integers(0, 4, (100, 3))
    order = rng.permutation(200)
    shuffled = KNeighborsClassifier(algorithm=algorithm).fit(X[order], y[order])
    np.testing.assert_array_equal(shuffled.predict(Q), KNeighborsClassifier().fit(X, y).predict(Q))


@pytest.mark.parametrize(("ties", "expected"), [("nearest", ["a", "b"]), ("first", ["a", "a"])])
def test_equal_votes(ties, expected):
    models = [KNeighborsClassifier(2, ties=ties).fit(column(0, 10), labels) for labels in (["a", "b"], ["b", "a"])]
    assert [model.predict([[1]])[0] for model in models] == expected
    assert [model.classes_[model.predict_proba([[1]]).argmax()] for model in models] == expected


def test_a_tie_between_the_nearest_members_goes_to_the_next_nearest():
    assert KNeighborsClassifier(4).fit(column(-1, 1, 2, 3), list("abba")).predict([[0]]) == "b"


def test_a_class_that_lost_the_vote_has_no_say_in_the_tie():
    assert KNeighborsClassifier(5).fit(column(1, 2, 3, 4, 5), list("acbbc")).predict([[0]]) == "c"


def test_votes_that_differ_only_by_rounding_are_tied():
    model = KNeighborsClassifier(3).fit(column(1, 2, 3), list("baa"), sample_weight=[0.3, 0.1, 0.2])
    assert model.predict([[0]]) == "b"
    assert model.predict_proba([[0]]).argmax() == 1


def test_rows_tied_at_the_kth_distance_share_its_places():
    X = column(0, 1, 1, -1, -1, 5)
    assert KNeighborsClassifier(2).fit(X, list("abbbcc")).predict_proba([[0]]).tolist() == [[0.5, 0.375, 0.125]]
    assert KNeighborsRegressor(2).fit(X, [0, 8, 8, 8, 16, 99]).predict([[0]]) == 5


@pytest.mark.parametrize("scale", [1e-320, 1e-170, 1, 1e300])
def test_distance_weights_at_any_scale(scale):
    X, Q = column(1, 3) * scale, column(0, 3) * scale
    posteriors = KNeighborsClassifier(2, weights="distance").fit(X, [0, 1]).predict_proba(Q)
    np.testing.assert_allclose(posteriors, [[0.75, 0.25], [0, 1]])
    np.testing.assert_allclose(KNeighborsRegressor(2, weights="distance").fit(X, [0, 4]).predict(Q), [1, 4])


def test_a_twin_without_a_vote_does_not_silence_the_others():
    X, sample_weight = column(0, 1, 3), [0, 1, 1]
    classifier = KNeighborsClassifier(3, weights="distance").fit(X, [0, 1, 2], sample_weight)
    np.testing.assert_allclose(classifier.predict_proba([[0]]), [[0, 0.75, 0.25]])
    regressor = KNeighborsRegressor(3, weights="distance").fit(X, [9, 0, 4], sample_weight)
    np.testing.assert_allclose(regressor.predict([[0]]), [1])


def test_an_infinite_weight_from_a_function_takes_the_whole_vote():
    model = KNeighborsRegressor(2, weights=lambda distances: np.where(distances == 0, np.inf, 1e308))
    assert model.fit(column(0, 1), [2, 4]).predict(column(0, 7)).tolist() == [2, 3]


def test_huge_targets_and_weights_do_not_overflow():
    model = KNeighborsRegressor(2).fit(column(0, 0, 9), [1.5e308, 1.7e308, 1], sample_weight=[1e308] * 3)
    np.testing.assert_allclose(model.predict([[0]]), [1.6e308])


def test_one_neighbour_returns_its_target_unrounded():
    y = np.random.default_rng(0).lognormal(0, 20, 100)
    X = column(*range(100))
    np.testing.assert_array_equal(KNeighborsRegressor(1).fit(X, y).predict(X), y)


@pytest.mark.parametrize("priors", ["uniform", [0.5, 0.5], [3, 3], {"common": 0.4, "rare": 0.4, "absent": 0.2}])
def test_priors_replace_the_training_frequencies(priors):
    model = KNeighborsClassifier(3, priors=priors).fit(column(0, 1, 2, 3, 4), ["rare"] + ["common"] * 4)
    np.testing.assert_allclose(model.predict_proba([[0]]), [[1 / 3, 2 / 3]])


def test_each_output_has_its_own_priors():
    y = np.array([[0, 5], [1, 6], [1, 6]])
    model = KNeighborsClassifier(3, priors=[[0.9, 0.1], None]).fit(column(0, 1, 2), y)
    assert model.predict([[0]]).tolist() == [[0, 6]]


def test_many_copies_of_a_row_all_have_a_share():
    X = (np.arange(10_000) % 2)[:, None]
    y = np.arange(10_000) % 8 == 0
    model = KNeighborsClassifier().fit(X, y)
    np.testing.assert_allclose(model.predict_proba(column(0, 0.5, 1))[:, 1], [1 / 4, 1 / 8, 0])
    np.testing.assert_allclose(model.predict_proba(None)[:3, 1], [1249 / 4999, 0, 1250 / 4999])


def test_predict_needs_no_table_of_queries_by_classes():
    X = np.random.default_rng(0).random((5000, 2))
    model = KNeighborsClassifier(1).fit(X, np.arange(5000))
    assert model.score(X, np.arange(5000)) == 1
    tracemalloc.start()
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 5000
