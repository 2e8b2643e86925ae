import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import huber, softmax

from vicinal._kernels.learning.descent import Problem
from vicinal.learned.batches import Batches, with_every_class
from vicinal.learned.features import Ramps
from vicinal.learned.network import Network
from vicinal.learned.targets import Classes
from vicinal.learned.training import as_network, descend, new_state
from vicinal.learned.window import best_without_each
from vicinal.scaling.adam import Adam


def small_problem(are_classes, n_groups=19):
    """Neither its 37 rows nor its 5 features fill the kernels' tiles."""
    rng = np.random.default_rng(0)
    targets = (rng.integers(3, size=37) if are_classes else 3 * rng.normal(size=37)).astype(np.float32)
    features, gains = rng.normal(size=(37, 5)).astype(np.float32), rng.random(5, np.float32)
    groups = np.arange(37, dtype=np.int32) % n_groups
    return Problem(features, gains, targets, groups, are_classes, 0.01), Network.random(5, rng)


@pytest.mark.parametrize("are_classes", [True, False])
def test_the_gradient_is_that_of_the_naive_loss(are_classes):
    (problem, network), rng = small_problem(are_classes), np.random.default_rng(1)
    features, gains, targets, groups, _, sparsity = problem
    descend(problem, [np.arange(37)], 0, state := new_state(network))

    def loss(weights):
        images = Network(*weights).forward(features * gains)
        distances = np.sqrt(cdist(images, images, "sqeuclidean") + 1e-3)
        shares = softmax(np.where(groups == groups[:, None], -np.inf, -distances), axis=1)
        penalty = sparsity * np.log1p(2 * np.linalg.norm(weights[0], axis=1)).sum() / 2
        if are_classes:
            return penalty - np.log((shares * (targets == targets[:, None])).sum(axis=1) + 1e-4).mean()
        return penalty + huber(3, shares @ targets - targets).mean() / state.variance[0]

    for layer, gradient in enumerate(as_network(state.gradient.flat, 5)):
        for _ in range(4):
            step = [1e-7 * rng.normal(size=each.shape) * (at == layer) for at, each in enumerate(network)]
            rise = loss(list(map(np.add, network, step))) - loss(list(map(np.subtract, network, step)))
            assert abs(rise / 2 - np.vdot(gradient, step[layer])) < 1e-11 * np.linalg.norm(gradient)


def test_steps_are_adams_with_decay_and_the_mean_is_kept():
    (problem, network), batches, visited = small_problem(True), [np.arange(37), np.arange(9), np.arange(4, 30)], []
    state, at_once = new_state(network), new_state(network)
    adam = Adam(state.weights.flat.copy(), 0.03)
    for age, rows in enumerate(batches):
        descend(problem, [rows], age, state)
        adam.values *= 1 - 0.03 * 0.02
        adam.descend(state.gradient.flat, 1)
        visited.append(adam.values.copy())
    np.testing.assert_allclose(state.average, np.mean(visited, axis=0), atol=1e-6)
    descend(problem, batches, 0, at_once)
    np.testing.assert_allclose(at_once.average, state.average, atol=1e-6)


def test_a_batch_of_one_group_pulls_nowhere():
    problem, network = small_problem(True, n_groups=1)
    descend(problem._replace(sparsity=0.0), [np.arange(37)], 0, state := new_state(network))
    assert not state.gradient.flat.any()


def test_images_by_blas_are_those_in_a_fixed_order():
    problem, network = small_problem(True)
    np.testing.assert_allclose(network.apply(problem.features), network.forward(problem.features), atol=1e-5)


@pytest.mark.parametrize("labels", [np.arange(20_000) < 8, np.arange(20_000) % 4_000])
def test_rare_classes_meet_their_classmates(labels):
    targets, rows = Classes(labels.astype(np.int32), labels.max() + 1), np.arange(len(labels))
    counts = np.bincount(targets.values[Batches(rows, targets, np.random.default_rng(0)).draw()])
    assert counts[1:].max() >= 4
    assert len(set(labels[with_every_class(rows[::-1], targets, 4_000)])) == targets.n_classes


def test_no_fold_has_a_say_in_its_own_choice():
    assert best_without_each([[0, 9], [2, 1], [2, 1]]).tolist() == [1, 0, 0]


def test_an_outlier_or_a_mass_of_zeros_leaves_the_rest_of_a_column_in_view():
    spread = np.linspace(1, 2, 2_000)
    rows = np.column_stack([np.append(spread[1:], 1e12), np.where(np.arange(2_000) % 20, 0, spread)])
    features = Ramps.learn(rows).apply(np.array([[1.2, 1.2], [1.8, 1.2], [1.2, 1.8]]))
    assert (np.linalg.norm(features[1:] - features[0], axis=1) > 1).all()
