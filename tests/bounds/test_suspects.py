"""Wrong labels, planted and found."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import load_digits

from vicinal import suspect_labels

NAMES = np.array(["ash", "elm", "oak"])


def blobs(n_rows=300):
    truth = np.arange(n_rows) % 3
    return 8 * np.eye(3)[truth] + np.random.default_rng(0).normal(size=(n_rows, 3)), NAMES[truth]


def test_planted_labels_are_flagged_in_rank_order_with_their_witnesses():
    X, truth = blobs()
    y = truth.copy()
    y[:150:10] = truth[np.arange(0, 150, 10) + 1 + np.arange(15) % 2]
    found = suspect_labels(X, y)
    assert sorted(np.argsort(-found.scores)[:15]) == list(range(0, 150, 10))
    assert 12 <= len(found.rows) <= 15
    assert (np.diff(found.scores[found.rows]) <= 0).all()
    assert np.delete(found.scores, found.rows).max() < found.scores[found.rows].min()
    np.testing.assert_array_equal([found.given, found.suggested], [y[found.rows], truth[found.rows]])
    for row, neighbors in zip(found.rows, found.neighbors, strict=True):
        assert len(neighbors) > 5
        assert (y[neighbors] != y[row]).all()
        assert (truth[neighbors] == truth[row]).all()
    assert str(found).startswith(f"{len(found.rows)} of 300 labels look wrong.")


def test_a_fifth_of_one_far_apart_class_relabelled():
    X, truth = blobs(3000)
    y, moved = truth.copy(), np.arange(0, 3000, 15)
    y[moved] = "oak"
    found = suspect_labels(X, y)
    assert set(found.rows) <= set(moved)
    assert len(found.rows) >= 185
    assert set(found.suggested) == {"ash"}
    np.testing.assert_allclose(found.noise_matrix, [[0.8, 0, 0.2], [0, 1, 0], [0, 0, 1]], atol=0.01)
    np.testing.assert_allclose(found.noise_matrix.sum(axis=1), 1)
    np.testing.assert_array_equal(found.classes, NAMES)
    np.testing.assert_array_equal(
        [found.class_counts, found.flagged_counts], [[800, 1000, 1200], [0, 0, len(found.rows)]]
    )
    assert found.summary().endswith(f"oak: {len(found.rows)} of 1,200, of which {len(found.rows)} → ash")


def test_a_tenth_of_digits_moved_to_the_next_class():
    X, truth = load_digits(return_X_y=True)
    is_moved = np.random.default_rng(0).permutation(len(truth)) < 179
    found = suspect_labels(X, (truth + is_moved) % 10)
    assert is_moved[found.rows].sum() >= 0.9 * max(179, len(found.rows))
    assert np.roll(found.noise_matrix, -1, axis=1).diagonal().mean() == pytest.approx(0.1, abs=0.015)


def test_scores_are_the_probabilities_of_the_true_model():
    rng = np.random.default_rng(0)
    truth, X = np.arange(3000) % 2, rng.normal(size=(3000, 2))
    X[:, 0] += 3 * truth - 1.5
    matrix = np.array([[0.8, 0.2], [0.05, 0.95]])
    y = (rng.random(3000) < matrix[truth, 1]).astype(int)
    joint = expit(3 * np.array([-X[:, 0], X[:, 0]])) * matrix[:, y]
    found = suspect_labels(X, y)
    assert np.abs(found.scores - joint[1 - y, np.arange(3000)] / joint.sum(axis=0)).mean() < 0.025
    np.testing.assert_allclose(found.noise_matrix, matrix, atol=0.03)


def test_overlap_is_not_noise():
    X, y = np.random.default_rng(0).normal(size=(2000, 3)), np.arange(2000) % 2
    assert len(suspect_labels(X + 0.8 * y[:, None], y).rows) < 40


@pytest.mark.parametrize("width", [1, 2, 5])
def test_columns_of_few_values_leave_doubt_and_not_noise(width):
    rng = np.random.default_rng(0)
    X = rng.choice([-1, 1], (1500, width))
    assert len(suspect_labels(X, rng.random(1500) < expit(1.5 * X.sum(axis=1) / np.sqrt(width))).rows) < 15


def test_wrong_labels_are_found_among_rounded_rows():
    X, y = blobs(1500)
    y[:150:3] = "elm"
    rows = suspect_labels(np.round(X[:, :2]), y).rows
    assert set(rows) <= set(range(0, 150, 3))
    assert len(rows) >= 43


def test_a_class_that_is_nowhere_the_majority_is_left_alone():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    found = suspect_labels(X, np.where(rng.random(2000) < 0.02 + 0.2 * expit(2 * X[:, 0] - 2), "bad", "good"))
    assert list(found.unjudged) == ["bad"]
    assert not found.scores.any()
    np.testing.assert_array_equal(found.noise_matrix, np.eye(2))


def test_rows_of_one_group_do_not_vouch_for_each_other():
    centres, truth = blobs(150)
    truth[:3] = truth[1:4]
    groups = np.repeat(np.arange(150), 8)
    X = centres[groups] + 0.05 * np.random.default_rng(1).normal(size=(1200, 3))
    found = suspect_labels(X, truth[groups], groups=groups, repeats="independent")
    assert sorted(found.rows) == list(range(24))
    assert not any((groups[near] == groups[row]).any() for row, near in zip(found.rows, found.neighbors, strict=True))


def test_many_classes_in_pieces_and_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr("vicinal.bounds.suspects._MOST_CELLS_OF_MANY_CLASSES", 0)
    monkeypatch.setattr("vicinal.bounds.denoising._MOST_CELLS", 0)
    rng, truth = np.random.default_rng(0), np.arange(7000) % 110
    X, is_moved = 2 * rng.normal(size=(110, 16))[truth] + rng.normal(size=(7000, 16)), rng.random(7000) < 0.1
    found, again = (suspect_labels(X, (truth + is_moved) % 110, n_jobs=n_jobs) for n_jobs in (1, 3))
    assert is_moved[found.rows].sum() >= 0.9 * max(is_moved.sum(), len(found.rows))
    np.testing.assert_array_equal(found.scores, again.scores)


def test_clean_labels_are_left_alone():
    assert len(suspect_labels(*blobs()).rows) == 0


def test_columns_that_say_nothing_accuse_nobody():
    assert len(suspect_labels(np.ones((60, 2)), np.arange(60) % 2).rows) == 0


@pytest.mark.parametrize("n_copies", [12, 40])
def test_copies_of_a_wrong_row_do_not_vouch_for_each_other(n_copies):
    X, y = blobs()
    y[0] = "oak"
    found = suspect_labels(np.vstack([X, X[[0] * n_copies]]), np.append(y, ["oak"] * n_copies))
    assert sorted(found.rows) == [0, *range(300, 300 + n_copies)]


def test_a_point_mass_that_is_most_of_its_class_is_not_accused():
    X, y = blobs()
    assert (
        not suspect_labels(np.vstack([X, X[[0] * 200] + 0.1]), np.append(y, ["oak"] * 200)).scores[300:].round().any()
    )


@pytest.mark.parametrize("is_uniform", [True, False])
def test_a_label_that_is_everywhere_rare_is_judged_only_if_the_others_slip_as_often(is_uniform):
    rng, truth = np.random.default_rng(0), np.arange(900) % 3
    X, is_moved = 10 * np.eye(3)[truth] + rng.normal(size=(900, 3)), rng.random(900) < 0.15
    labels = np.where(is_moved, (truth + rng.integers(1, 4, 900)) % 4, truth)
    labels = labels if is_uniform else np.where(labels == 3, 3, truth)
    found = suspect_labels(X, labels)
    assert list(found.unjudged) == ([] if is_uniform else [3])
    assert np.isin(np.flatnonzero(labels == 3), found.rows).mean() == pytest.approx(float(is_uniform), abs=0.1)


def test_a_class_too_rare_to_judge_is_named():
    X, y = blobs()
    y[:2] = "yew"
    found = suspect_labels(X, y)
    assert list(found.unjudged) == ["yew"]
    assert not found.scores[:2].any()
    assert 'nowhere the clear majority: "yew"' in found.summary()


@pytest.mark.parametrize("labels", [[0], [0, 1], [5] * 30, [0, 0, 0, 0, 1]])
def test_nothing_is_flagged_without_evidence(labels):
    found = suspect_labels(blobs(len(labels))[0], labels)
    assert (found.scores.shape, len(found.rows)) == ((len(labels),), 0)


def test_a_job_too_large_for_memory_is_refused():
    with pytest.raises(ValueError, match="above the limit"):
        suspect_labels(np.arange(160_000)[:, None], np.arange(160_000) % 2000, repeats="independent")


def test_wrong_labels_are_not_passed_off_as_doubt():
    """With many well-parted classes, a blurred pool explains the labels as well as noise does."""
    X, y = load_digits(return_X_y=True)
    y[:90] = (y[:90] + np.arange(90) % 9 + 1) % 10
    rows = suspect_labels(X, y).rows
    assert len(rows) > 55
    assert (rows < 90).mean() > 0.95


def test_a_twentieth_of_pendigits_changed(dataset):
    data, rng = dataset("pendigits"), np.random.default_rng(0)
    X, y = data["X_train"][:3000], data["y_train"][:3000].astype(int)
    y[:150] = (y[:150] + rng.integers(1, 10, 150)) % 10
    found = suspect_labels(X, y)
    assert (np.argsort(-found.scores)[:150] < 150).mean() >= 0.94
    assert len(found.rows) == pytest.approx(150, rel=0.15)


def test_wrong_labels_are_found_where_each_row_has_many_likely_classes(monkeypatch):
    monkeypatch.setattr("vicinal.bounds.suspects._MOST_CELLS_OF_MANY_CLASSES", 0)
    rng, truth = np.random.default_rng(0), np.arange(8000) % 200
    X, is_moved = 0.8 * rng.normal(size=(200, 32))[truth] + rng.normal(size=(8000, 32)), rng.random(8000) < 0.1
    rows = suspect_labels(X, (truth + is_moved * rng.integers(1, 200, 8000)) % 200).rows
    assert is_moved[rows].sum() >= 0.85 * max(is_moved.sum(), len(rows))


def test_classes_that_coincide_are_not_each_others_wrong_labels():
    X, y = blobs(900)
    y[(y == "ash") & (np.random.default_rng(0).random(900) < 0.5)] = "yew"
    found = suspect_labels(X, y)
    assert len(found.rows) == 0
    assert {"ash", "yew"} >= set(found.unjudged) != set()


def test_sparse_texts_have_their_wrong_labels_found():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=600)
    words = np.where(
        rng.random((600, 40)) < 0.3,
        truth[:, None] * 150 + rng.integers(150, size=(600, 40)),
        rng.integers(9000, size=(600, 40)),
    )
    X = sparse.coo_array((np.ones(words.size), (np.arange(600).repeat(40), 1000 * words.ravel())))
    result = suspect_labels(X, np.where(np.arange(600) < 30, (truth + 1) % 3, truth))
    assert 24 <= len(result.rows) <= 36 and (result.rows < 30).sum() >= 24
    assert (result.suggested == truth[result.rows]).mean() > 0.8 and len(result.neighbors[0]) > 5
