import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from scipy.special import huber, softmax

from vicinal.learned.batches import Batches, with_every_class
from vicinal.learned.features import Ramps
from vicinal.learned.network import Network
from vicinal.learned.targets import Classes
from vicinal.learned.training import vote_gradient
from vicinal.learned.window import best_without_each


@pytest.mark.parametrize("are_classes", [True, False])
def test_the_gradient_is_that_of_the_naive_loss(are_classes):
    rng, limit = np.random.default_rng(0), 0.5
    images, groups = rng.normal(size=(21, 3)), np.arange(21, dtype=np.int32) // 2
    values = (rng.integers(3, size=21) if are_classes else rng.normal(size=21)).astype(np.float32)

    def loss(flat):
        distances = np.sqrt(cdist(*[flat.reshape(21, 3)] * 2, "sqeuclidean") + 1e-3)
        weights = softmax(np.where(groups == groups[:, None], -np.inf, -distances), axis=1)
        if are_classes:
            return -np.log((weights * (values == values[:, None])).sum(axis=1) + limit).mean()
        return huber(limit, weights @ values - values).mean()

    found = vote_gradient(images.astype(np.float32), values, groups, are_classes, limit)[0]
    np.testing.assert_allclose(found.ravel(), approx_fprime(images.ravel(), loss), atol=1e-6)


def test_a_batch_of_one_group_pulls_nowhere():
    images, labels = np.eye(5, dtype=np.float32), np.float32([0, 1, 0, 1, 1])
    assert not vote_gradient(images, labels, np.zeros(5, np.int32), True, 0.1)[0].any()


def test_the_network_passes_gradients_back():
    rng = np.random.default_rng(0)
    network, features = Network.random(4, rng), rng.normal(size=(9, 4)).astype(np.float32)
    images, hidden = network.forward(features)
    np.testing.assert_allclose(network.apply(features), images, atol=1e-5)
    pull, step = rng.normal(size=images.shape), [1e-7 * rng.normal(size=each.shape) for each in network]
    rise = np.vdot(pull, Network(*map(np.add, network, step)).forward(features)[0])
    rise -= np.vdot(pull, Network(*map(np.subtract, network, step)).forward(features)[0])
    assert rise == pytest.approx(2 * sum(map(np.vdot, network.backward(features, hidden, pull), step)), rel=1e-4)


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
