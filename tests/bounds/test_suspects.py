"""Wrong labels, planted and found."""

import numpy as np
import pytest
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


def test_labels_that_always_slip_to_the_next_class_still_rank_first():
    X, y = blobs()
    y[:150:10] = y[1:151:10]
    assert sorted(np.argsort(-suspect_labels(X, y).scores)[:15]) == list(range(0, 150, 10))


def test_clean_labels_are_left_alone():
    assert len(suspect_labels(*blobs()).rows) == 0


def test_columns_that_say_nothing_accuse_nobody():
    assert len(suspect_labels(np.ones((60, 2)), np.arange(60) % 2).rows) == 0


def test_copies_of_a_wrong_row_do_not_vouch_for_each_other():
    X, y = blobs()
    y[0] = "oak"
    found = suspect_labels(np.vstack([X, X[[0] * 20]]), np.append(y, ["oak"] * 20))
    assert sorted(found.rows) == [0, *range(300, 320)]


def test_a_class_too_rare_to_judge_is_named():
    X, y = blobs()
    y[:2] = "yew"
    found = suspect_labels(X, y)
    assert list(found.unjudged) == ["yew"]
    assert not found.scores[:2].any()
    assert "judge the classes: yew" in found.summary()


@pytest.mark.parametrize("labels", [[0], [0, 1], [5] * 30, [0, 0, 0, 0, 1]])
def test_nothing_is_flagged_without_evidence(labels):
    found = suspect_labels(blobs(len(labels))[0], labels)
    assert (found.scores.shape, len(found.rows)) == ((len(labels),), 0)


def test_a_job_too_large_for_memory_is_refused():
    with pytest.raises(ValueError, match="above the limit"):
        suspect_labels(np.arange(20_000)[:, None], np.arange(20_000) % 2000)


def test_wrong_labels_are_not_passed_off_as_doubt():
    """With many well-parted classes, a blurred pool explains the labels as well as ε does."""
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
