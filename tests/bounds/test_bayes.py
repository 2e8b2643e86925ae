"""The Bayes error, on problems where it is known."""

import pickle

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binom, multivariate_normal, norm
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from vicinal import bayes_error, theory
from vicinal.bounds.bayes import _effective_rows, _upper_limit
from vicinal.bounds.local import local_posteriors, neighbor_table
from vicinal.bounds.mixtures import parametric_posteriors
from vicinal.bounds.table import distinct_rows
from vicinal.selection.folds import deal_folds
from vicinal.selection.progress import Progress


def two_normals(n_rows, width=2):
    """The means are 2 apart, so the Bayes error is Φ(−1)."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n_rows, width)), rng.integers(0, 2, n_rows)
    X[:, 0] += 2 * y
    return X, y


def test_bent_columns_and_noise_do_not_hide_the_truth():
    X, y = two_normals(1500, width=12)
    found = bayes_error(np.exp(2 * X), y)
    assert found.lower < norm.cdf(-1) < found.upper < found.lower + 0.12
    assert found.estimate == pytest.approx(norm.cdf(-1), abs=0.025)
    assert found.lower <= found.estimate <= found.best_error == min(found.errors.values()) < found.upper
    assert binom.cdf(round(found.best_error * 1500), 1500, found.upper) <= 0.05
    assert "No lower bound can be certain" in str(found)


def test_ringnorm_is_not_judged_by_its_nearest_neighbour_error(dataset):
    data = dataset("ringnorm")
    found = bayes_error(data["X"][:1000], data["y"][:1000])
    assert theory.cover_hart_inverse(found.errors["1-NN in given columns"]) > 0.14
    assert found.lower < 0.013 < found.upper < 0.045


def test_copies_and_threads_change_nothing(capsys, monkeypatch):
    monkeypatch.setattr("vicinal.bounds.cross_fitting._VALUES_PER_THREAD", 1)
    X, y = two_normals(150)
    once, thrice = bayes_error(X, y, n_jobs=12), bayes_error(np.tile(X, (3, 1)), np.tile(y, 3), n_jobs=1, verbose=True)
    assert (once.lower, once.estimate, once.upper) == (thrice.lower, thrice.estimate, thrice.upper)
    assert "300 of 450 rows are copies" in pickle.loads(pickle.dumps(thrice)).summary()
    assert "half the rows" in capsys.readouterr().err


def test_rows_that_repeat_by_chance_are_evidence():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (1000, 3))
    found = bayes_error(X, (X.sum(axis=1) + (rng.random(1000) < 0.1)) % 2)
    assert found.lower < 0.1 < found.upper < 0.16
    assert found.estimate == pytest.approx(0.1, abs=0.025)


def test_a_rounded_column_is_not_taken_for_copies():
    y = np.repeat([0, 1], 300)
    found = bayes_error(np.random.default_rng(0).normal(165 + 16 * y, 8).round()[:, None], y)
    assert found.n_distinct == 600 and found.estimate == pytest.approx(norm.cdf(-1), abs=0.03)


def test_random_labels_cannot_be_learned():
    rng = np.random.default_rng(0)
    results = [bayes_error(rng.normal(size=(100, 4)), rng.integers(0, 2, 100)) for _ in range(3)]
    assert np.median([found.best_error for found in results]) < 0.45
    assert np.median([found.upper for found in results]) == 0.5


def test_one_wild_row_does_not_spoil_the_estimate():
    X, y = two_normals(200)
    X[0] = 1e30
    assert bayes_error(X, y).estimate == pytest.approx(norm.cdf(-1), abs=0.06)


@pytest.mark.parametrize("width", [1, 100])
def test_a_tiny_sample_with_a_rare_class_gets_a_wide_interval(width):
    X, y = two_normals(20, width)
    y[0] = 2
    found = bayes_error(X, y)
    assert 0 <= found.lower <= found.estimate <= found.upper
    assert found.upper - found.lower > 0.25


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (np.eye(30), [1] * 30, {}, "single class 1"),
        (np.eye(19), np.arange(19) % 2, {}, "at least 20"),
        (np.eye(30), [0, 1], {}, "inconsistent numbers"),
        (np.eye(30), None, {}, "y is None"),
        (np.eye(30), np.eye(30, 2), {}, "one label for each row"),
        (np.eye(30), np.linspace(0, 1, 30), {}, "continuous"),
        (np.full((30, 1), np.nan), np.arange(30) % 2, {}, "NaN"),
        (np.ones((3000, 1)), np.arange(3000), {}, "3,000 classes"),
        (np.eye(30), np.arange(30) % 2, {"confidence": 95}, "confidence"),
        (np.eye(30), np.arange(30) % 2, {"groups": [7] * 30}, "one group"),
        (np.eye(30), np.arange(30) % 2, {"groups": [0, 1]}, "groups needs one value"),
    ],
)
def test_bad_input_is_named(X, y, options, message):
    with pytest.raises(ValueError, match=message):
        bayes_error(X, y, **options)


def test_mixtures_approach_the_true_posteriors():
    rng, means = np.random.default_rng(0), np.array([[-3, 0], [3, 0], [0, 1]])
    sources = rng.integers(0, 3, 6000)
    X = means[sources] + rng.normal(size=(6000, 2))
    left, right, middle = (multivariate_normal(mean).pdf(X[:200]) for mean in means)
    posteriors = dict(parametric_posteriors(X, sources // 2, X[:200], 2))["mixtures of 2 Gaussians"]
    np.testing.assert_allclose(posteriors[:, 1], middle / (left + right + middle), atol=0.05)


def test_the_parzen_vote_is_the_direct_sum():
    X, y = two_normals(50)
    distances = np.linalg.norm(X[:, None] - X, axis=2) + np.diag(np.full(50, np.inf))
    width = 0.6 * np.median(np.sort(distances)[:, 4])
    expected = softmax(-(distances**2) / (2 * width**2), axis=1) @ np.eye(2)[y]
    gaps, near = neighbor_table(X, deal_folds(y, np.arange(50)), np.arange(50), 64, None)
    posteriors = dict(local_posteriors(gaps, y[near], 2))
    np.testing.assert_allclose(posteriors["wide Parzen window"], expected, atol=1e-12)


def test_copies_with_conflicting_labels_favour_no_class():
    rows = np.random.default_rng(0).normal(size=(150, 2))
    result = bayes_error(np.vstack([rows, rows]), np.repeat([0, 1], 150), repeats="copies")
    assert result.estimate > 0.3


def test_gaussians_are_those_of_the_formula():
    """With a class that is absent, one of a single row, and one that spans several runs of blocks."""
    rng, y = np.random.default_rng(0), np.repeat([0, 2, 3], [700, 45, 1])
    X = rng.normal(size=(len(y), 5)) @ rng.normal(size=(5, 5)) + y[:, None]
    classes = {label: X[y == label] for label in (0, 2, 3)}
    scatters = {label: len(rows) * np.cov(rows.T, ddof=0) for label, rows in classes.items()}
    prior, ridge = 7 * sum(scatters.values()) / len(y), 1e-3 * X.var(axis=0).mean() * np.eye(5)
    joint = np.zeros((len(y), 4))
    for label, rows in classes.items():
        covariance = (scatters[label] + prior) / (len(rows) + 7) + ridge
        joint[:, label] = len(rows) * multivariate_normal(rows.mean(axis=0), covariance).pdf(X)
    found = dict(parametric_posteriors(X, y, X, 4))["Gaussians"]
    np.testing.assert_allclose(found, joint / joint.sum(axis=1, keepdims=True), atol=1e-4)


def test_logistic_regression_does_not_beat_the_estimate_for_a_hyperplane():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 100)) / np.sqrt(np.arange(1, 101))
    y = X @ rng.normal(size=100) > 0
    assert bayes_error(X, y).estimate < 1 - cross_val_score(LogisticRegression(C=100), X, y, cv=4).mean()


def test_thresholds_among_many_heavy_tailed_columns_are_found():
    X = np.random.default_rng(0).standard_cauchy((600, 70))
    found = bayes_error(X, (abs(X[:, 5]) < 1) | (X[:, 66] > 3))
    assert found.best_error < 0.03 and found.lower < 0.005


def test_a_point_mass_with_random_labels_counts_in_full():
    rng = np.random.default_rng(0)
    X, is_zero = rng.normal(size=(3000, 4)), rng.random(3000) < 0.7
    found = bayes_error(
        X * ~is_zero[:, None], np.where(is_zero, rng.random(3000) < 0.5, X[:, 0] > 0), repeats="independent"
    )
    assert found.lower < 0.35 < found.upper < found.lower + 0.1
    assert found.estimate == pytest.approx(0.35, abs=0.03)


def test_a_rare_class_is_not_lost():
    rng = np.random.default_rng(0)
    y = np.arange(2000) < 40
    found = bayes_error(rng.normal(size=(2000, 3)) + [4, 0, 0] * y[:, None], y)
    edge = 2 + np.log(49) / 4
    assert found.lower < 0.98 * norm.sf(edge) + 0.02 * norm.cdf(edge - 4) < found.upper < 0.015


@pytest.mark.parametrize(("n_groups", "size"), [(40, 8), (6, 70)])
def test_labels_that_belong_to_groups_cannot_be_learned(n_groups, size):
    rng, groups = np.random.default_rng(0), np.arange(n_groups).repeat(size)
    X = rng.normal(size=(n_groups, 6))[groups] + 0.05 * rng.normal(size=(len(groups), 6))
    found = bayes_error(X, groups % 2, groups=groups, repeats="independent")
    assert found.upper == 0.5 and found.errors["1-NN in a learned metric"] > 0.2
    assert found.n_effective <= 2 * n_groups and "err together" in found.summary()


@pytest.mark.parametrize("sizes", [[1] * 90, [3] * 30, [80, 70, 5, 1, 1], [100, 2]])
def test_neighbours_are_the_nearest_known_rows_outside_the_group(sizes):
    rng, groups = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    X, is_known = rng.integers(0, 3, (len(groups), 2)) * 1.0, np.arange(len(groups)) % 10 > 0
    partition = deal_folds(groups % 2, groups)
    gaps, near = neighbor_table(X, partition, np.arange(len(X)), 5, None, is_known)
    is_large = np.bincount(groups[is_known], minlength=len(sizes))[groups, None] > 64
    is_barred = (groups[:, None] == groups) | is_large & (partition.folds[:, None] == partition.folds) | ~is_known
    distances = np.where(is_barred, np.inf, np.linalg.norm(X[:, None] - X, axis=2))
    np.testing.assert_allclose(gaps, np.sort(distances)[:, : near.shape[1]])
    np.testing.assert_allclose(gaps, np.take_along_axis(distances, near, 1))


@pytest.mark.parametrize(("n_groups", "spread"), [(8, 0.1), (30, 0.5), (100, 20)])
def test_the_limit_for_grouped_mistakes_holds_as_often_as_it_claims(n_groups, spread):
    rng, holds = np.random.default_rng(0), []
    for _ in range(300):
        groups = np.arange(n_groups).repeat(rng.integers(1, 40, n_groups))
        mistakes = rng.random(len(groups)) < rng.beta(spread, 4 * spread, n_groups)[groups]
        holds.append(_upper_limit(mistakes.mean(), _effective_rows(mistakes, groups, 0.95), 0.05) >= 0.2)
    assert np.mean(holds) >= 0.95


def test_the_learned_space_is_a_base_learner_whose_probabilities_can_be_handed_in():
    X, name = np.random.default_rng(0).normal(size=(300, 4)), "Parzen window in a learned space"
    y, quiet = (X[:, 0] * X[:, 1] > 0).astype(int), Progress("", False)
    table = distinct_rows(X, y, None, "auto", 1)
    for learned, most_error in ((None, 0.1), (np.eye(2)[y], 0)):
        base = table.out_of_fold(200, 1, quiet, learned=learned)
        assert np.mean(base.probabilities[name].argmax(axis=1) != base.labels) <= most_error
