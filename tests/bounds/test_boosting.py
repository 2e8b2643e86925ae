import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier

from vicinal._kernels.learning.boosting import Binned
from vicinal.bounds.boosting import binned, boost, boosted_posteriors
from vicinal.bounds.discriminative import Fold

NO_CHECKS = np.empty(0, np.int64)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_trees_are_scikit_learns(n_classes):
    X, y = make_classification(1200, 6, n_informative=4, n_classes=n_classes, flip_y=0.2, random_state=0)
    bins = binned(X, 900, 12)
    theirs = HistGradientBoostingClassifier(
        learning_rate=0.3, max_iter=5, max_leaf_nodes=7, min_samples_leaf=25, l2_regularization=1.0
    )
    expected = theirs.fit(bins[:900], y[:900]).predict_proba(bins[900:])
    np.testing.assert_allclose(boost(Binned(bins, y[:900], 25, 0.3), NO_CHECKS, 5, 7), expected, atol=1e-5)


def test_bins_are_even_or_hold_one_value_each():
    points = np.column_stack([np.arange(103), np.repeat([-1e308, 0, 1.7e308, 1], [1, 97, 2, 3]), np.zeros(103)])
    even, few, constant = binned(points, 100, 10).T
    assert np.bincount(even).tolist() == [10] * 9 + [13]
    assert few.tolist() == [0] + [1] * 97 + [2] * 2 + [1] * 3 and not constant.any()


def test_boosting_stops_when_the_checked_rows_only_get_worse():
    bins, labels = np.tile(np.uint8([[0], [1]]), (60, 1)), np.tile([0, 1], 50)
    table = Binned(bins, labels, 2, 0.2)
    np.testing.assert_array_equal(boost(table, 1 - labels[:10], 99, 4), boost(table, NO_CHECKS, 8, 4)[10:])
    np.testing.assert_array_equal(boost(table, labels[:10], 30, 4), boost(table, NO_CHECKS, 30, 4)[10:])


@pytest.mark.parametrize("present", [[2], [1, 3], [0, 1, 3]])
def test_a_class_that_a_fold_lacks_gets_no_probability(present):
    labels = np.tile(present, 200)
    points = labels[:, None].astype(float)
    [(_, found)] = boosted_posteriors(Fold(points, labels, np.arange(len(labels)), points[:6], 4))
    assert (found.argmax(axis=1) == labels[:6]).all() and not np.delete(found, present, axis=1).any()
