import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from vicinal import LearnedNeighborsClassifier, LearnedNeighborsRegressor

RNG = np.random.default_rng(0)
X, Q = RNG.normal(size=(600, 5)), RNG.normal(size=(1500, 5))
NOISE = RNG.normal(size=600)


def crossed(rows):
    return (rows[:, 0] * rows[:, 1] > 0).astype(int)


@pytest.fixture(scope="module")
def classifier():
    return LearnedNeighborsClassifier(max_steps=75, n_jobs=1).fit(X, crossed(X))


@pytest.fixture(scope="module")
def regressor():
    return LearnedNeighborsRegressor(max_steps=75).fit(X, 100 + 3 * X[:, 0] + np.where(X[:, 1] > 0, 2, 0.2) * NOISE)


@parametrize_with_checks([LearnedNeighborsClassifier(max_steps=8), LearnedNeighborsRegressor(max_steps=8)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_column_names():
    check_dataframe_column_names_consistency("learned", LearnedNeighborsClassifier(max_steps=1))


def test_an_interaction_is_learned_and_no_probability_is_zero(classifier):
    assert classifier.score(Q, crossed(Q)) > 0.96
    assert classifier.predict_proba(Q).min() > 1e-4


def test_the_answer_is_the_vote_of_the_neighbours_in_the_space(classifier):
    distances, rows = classifier.kneighbors(Q[:20], 400)
    naive = cdist(classifier.transform(Q[:20]), classifier.transform(X))
    np.testing.assert_allclose(distances, np.sort(naive)[:, :400])
    np.testing.assert_allclose(distances, np.take_along_axis(naive, rows, 1))
    sharpness, prior_weight = classifier._window
    weights, prior = np.exp(sharpness * (distances[:, :1] - distances)), crossed(X).mean()
    votes = ((weights * crossed(X)[rows]).sum(axis=1) + prior_weight * prior) / (weights.sum(axis=1) + prior_weight)
    np.testing.assert_allclose(classifier.predict_proba(Q[:20])[:, 1], votes + (0.5 - votes) / 601, atol=1e-5)


def test_threads_and_batches_change_no_bit(classifier):
    other = LearnedNeighborsClassifier(max_steps=75, n_jobs=3).fit(X, crossed(X))
    np.testing.assert_array_equal(other.held_out_proba_, classifier.held_out_proba_)
    np.testing.assert_array_equal(other.predict_proba(Q), classifier.predict_proba(Q))
    np.testing.assert_array_equal(other.predict_proba(Q[1100:1101]), classifier.predict_proba(Q)[1100:1101])


def test_altered_rows_are_scored_in_their_own_folds_space(classifier):
    rows = np.arange(599, 0, -3)
    np.testing.assert_array_equal(classifier.predict_proba_held_out(X[rows], rows), classifier.held_out_proba_[rows])
    shuffled = [np.where(np.arange(5) == column, X[::-1], X) for column in (0, 4)]
    useful, useless = (np.mean(classifier.predict_proba_held_out(each).argmax(1) != crossed(X)) for each in shuffled)
    assert useful > 0.4 and useless < 0.06
    with pytest.raises(ValueError, match="numbers of training rows"):
        classifier.predict_proba_held_out(X[:1], [600])


def test_queries_far_outside_are_those_at_the_edge(classifier):
    far = np.array([[1e300, 1e300, 0, 0, 0], [-1e9, 50, 0, 0, 0]])
    np.testing.assert_array_equal(classifier.transform(far), classifier.transform(far.clip(X.min(0), X.max(0))))
    assert classifier.predict(far).tolist() == [1, 0]


def test_probabilities_are_the_true_ones_and_follow_the_priors():
    y = np.random.default_rng(1).random(len(Q)) < expit(2 * Q[:, 0] - 2)
    plain, even = (LearnedNeighborsClassifier(max_steps=50, priors=each).fit(Q, y) for each in (None, "uniform"))
    assert np.abs(plain.predict_proba(X)[:, 1] - expit(2 * X[:, 0] - 2)).mean() < 0.04
    odds = [np.divide(*each.predict_proba(X).T) for each in (plain, even)]
    np.testing.assert_allclose(odds[0] / odds[1], (~y).sum() / y.sum())
    wrong = even.held_out_proba_.argmax(axis=1) != y
    assert even.error_ == pytest.approx((wrong[y].mean() + wrong[~y].mean()) / 2)


@pytest.mark.parametrize("kind", ["copies", "near-copies", "groups"])
def test_rows_that_belong_together_do_not_flatter_the_error(kind):
    owners = np.arange(600) % 150
    rows = X[owners] + {"copies": 0, "near-copies": 1e-3, "groups": 0.3}[kind] * Q[:600]
    model = LearnedNeighborsClassifier(max_steps=50).fit(rows, NOISE[owners] > 0, owners if kind == "groups" else None)
    assert (model.folds_ == model.folds_[owners]).all()
    assert model.error_ > 0.4


def test_blanks_are_evidence_and_units_do_not_matter():
    rows = np.where(X > 0.5, np.nan, Q[:600] * [1e-30, 1e30, 1, 1, 1] + [0, 0, 1e9, 0, 0])
    rows[:, 4], rows[:2, 3] = np.nan, [-1.7e308, 1.7e308]
    model = LearnedNeighborsClassifier(max_steps=50).fit(rows, (X[:, 2] > 0.5) | (rows[:, 0] > 0))
    assert model.error_ < 0.03


def test_a_few_useful_columns_are_found_among_hundreds():
    rows = np.random.default_rng(1).normal(size=(600, 300))
    assert LearnedNeighborsClassifier(max_steps=75).fit(rows, rows[:, 0] + rows[:, 1] ** 2 > 1).error_ < 0.12


@pytest.mark.parametrize("n_rows", [2, 3, 5, 20])
def test_very_few_rows_give_modest_probabilities(n_rows):
    labels = np.arange(n_rows) % 2
    model = LearnedNeighborsClassifier(max_steps=25).fit(X[:n_rows] + 9 * labels[:, None], labels)
    assert model.predict_proba(Q[:50]).min() > 0.3 / (n_rows + 1)
    assert n_rows < 20 or model.predict([[0] * 5, [9] * 5]).tolist() == [0, 1]


def test_one_group_is_refused():
    with pytest.raises(ValueError, match="all in one group"):
        LearnedNeighborsRegressor().fit(X, NOISE, np.zeros(600))


def test_the_regressor_knows_its_error_and_its_noise(regressor):
    means, deviations = regressor.predict(Q, return_std=True)
    assert np.sqrt(np.mean((means - 100 - 3 * Q[:, 0]) ** 2)) < 0.6
    assert regressor.error_ == pytest.approx((4 + 0.04) / 2, rel=0.3)
    assert np.median(deviations) == pytest.approx(regressor.error_**0.5, rel=0.3)
    np.testing.assert_array_equal(regressor.predict_held_out(X), regressor.held_out_predictions_)


def test_one_huge_target_does_not_spoil_the_space():
    model = LearnedNeighborsRegressor(max_steps=50).fit(X, np.append(X[:-1, 0], 1e9))
    assert np.median(np.abs(model.predict(Q) - Q[:, 0])) < 0.1


@pytest.mark.parametrize("value", [0, -3.3, 1e300])
def test_a_constant_target_is_predicted_exactly(value):
    model = LearnedNeighborsRegressor(max_steps=5).fit(X[:50], np.full(50, value))
    assert model.error_ == 0 and (model.predict(Q[:9]) == value).all()


def test_neighbors_among_some_rows(classifier):
    chosen = np.flatnonzero(X[:, 2] > 1)
    expected = chosen[cdist(classifier.transform(Q[:20]), classifier.transform(X)[chosen]).argsort(axis=1)[:, :3]]
    for where in (chosen, X[:, 2] > 1):
        assert (classifier.kneighbors(Q[:20], 3, False, where=where) == expected).all()
