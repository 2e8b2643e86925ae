"""The scalings of columns, and the learned metric."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.preprocessing import RobustScaler

from vicinal import KNeighborsClassifier
from vicinal.scaling import learn_metric, robust, standard
from vicinal.scaling.learned import _loss_and_pull

X = np.random.default_rng(0).normal(size=(400, 5))


def test_robust_scaling_is_scikit_learns_but_for_columns_with_equal_quartiles():
    np.testing.assert_allclose(robust(X).apply(X), RobustScaler().fit_transform(X))
    rare = (X > 1.5) * 1000.0
    np.testing.assert_allclose(robust(rare).apply(rare).std(axis=0), 1)


@pytest.mark.parametrize("scaling", [standard, robust])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units_and_constant_columns(scaling, unit):
    rows = np.column_stack([X * unit, np.full(len(X), 0.1)])
    np.testing.assert_allclose(scaling(rows).apply(rows), np.pad(scaling(X).apply(X), [(0, 0), (0, 1)]), atol=1e-12)


def test_the_pull_is_the_gradient_of_the_loss():
    labels, groups = np.arange(12) % 3, np.arange(12) // 2
    slopes = approx_fprime(X[:12].ravel(), lambda flat: _loss_and_pull(flat.reshape(12, 5), labels, groups, 7)[0])
    np.testing.assert_allclose(_loss_and_pull(X[:12], labels, groups, 7)[1].ravel(), slopes, atol=1e-5)


@pytest.mark.parametrize("width", [20, 150])
def test_a_learned_metric_sees_through_noise_and_maps_each_row_alike_in_any_batch(width):
    rows = np.random.default_rng(1).normal(size=(1200, width))
    labels = (rows[:, 0] + rows[:, 1] > 0).astype(int)
    learned = learn_metric(rows[:800], labels[:800])
    points = learned.apply(rows)
    assert KNeighborsClassifier(9).fit(points[:800], labels[:800]).score(points[800:], labels[800:]) > 0.92
    np.testing.assert_array_equal(learned.apply(rows[1001:1002]), points[1001:1002])
