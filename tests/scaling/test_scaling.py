"""The scalings of columns, and the learned metric."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.preprocessing import RobustScaler

from vicinal import KNeighborsClassifier
from vicinal._data.validation import column_extremes
from vicinal._kernels.learning.picking import Problem
from vicinal.scaling import learn_metric, robust, standard
from vicinal.scaling.learned import _Picking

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


@pytest.mark.parametrize("width", [20, 150])
def test_a_learned_metric_sees_through_noise_and_maps_each_row_alike_in_any_batch(width):
    rows = np.random.default_rng(1).normal(size=(1200, width))
    labels = (rows[:, 0] + rows[:, 1] > 0).astype(int)
    learned = learn_metric(rows[:800], labels[:800])
    points = learned.apply(rows)
    assert KNeighborsClassifier(9).fit(points[:800], labels[:800]).score(points[800:], labels[800:]) > 0.92
    np.testing.assert_array_equal(learned.apply(rows[1001:1002]), points[1001:1002])


@pytest.mark.parametrize(("count", "width"), [(21, 3), (64, 4), (150, 6)])
def test_picking_gives_the_loss_and_its_gradient(count, width):
    rng = np.random.default_rng(0)
    points, labels, groups = rng.normal(size=(count, width)), rng.integers(3, size=count), np.arange(count) // 2
    state, rows, n_pickers = rng.normal(size=(width + 1, width)) / 5, rng.permutation(count), count - 12

    def loss(state):
        images, pickers = points * np.exp(state[0]) @ (np.eye(width) + state[1:]), rows[:n_pickers, None]
        logs = np.where(groups[pickers] == groups, -np.inf, -((images[pickers] - images) ** 2).sum(axis=2))
        return -np.log((softmax(logs, axis=1) * (labels[pickers] == labels)).sum(axis=1) + 0.05).mean()

    problem = Problem(points.astype(np.float32), labels.astype(np.int32), groups.astype(np.int32), 0.05)
    picking = _Picking(problem, n_pickers)
    picking.loss(np.arange(count))  # It must leave nothing behind.
    picking.state[:] = state
    steps = 1e-6 * np.eye(state.size).reshape(-1, *state.shape)
    assert picking.loss(rows) == pytest.approx(loss(state), abs=1e-5)
    slopes = [(loss(state + step) - loss(state - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(picking.gradient.ravel(), slopes, atol=2e-5)


@pytest.mark.parametrize("shape", [(577, 3), (640, 2), (30, 40)])
def test_standard_is_the_mean_and_deviation(shape):
    X = np.random.default_rng(0).lognormal(size=shape)
    X[-1], X[0, 0] = -50, 99
    np.testing.assert_array_equal(column_extremes(X), [X.min(axis=0), X.max(axis=0)])
    np.testing.assert_allclose(standard(X).apply(X), (X - X.mean(axis=0)) / X.std(axis=0), atol=1e-12)


def test_a_metric_is_learned_from_lists_and_names_and_bad_input_is_refused():
    labels, groups = (X[:, 0] > 0).astype(int), np.arange(len(X)) // 2
    named = learn_metric(X.tolist(), np.array(["no", "yes"])[labels], groups.astype(str))
    np.testing.assert_array_equal(named.apply(X.tolist()), learn_metric(X, labels, groups).apply(X))
    with pytest.raises(ValueError, match="NaN"):
        learn_metric(X * np.nan, labels)
    with pytest.raises(ValueError, match="inconsistent"):
        learn_metric(X, labels[1:])
