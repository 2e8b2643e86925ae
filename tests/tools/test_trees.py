import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import neighbors as peer
from sklearn.metrics import DistanceMetric

import vicinal
from vicinal import BallTree, KDTree

rng = np.random.default_rng(0)
X, Q, WEIGHTS = rng.random((150, 2)), rng.random((20, 2)), rng.random(150)
METRICS = [
    ("KDTree", {}),
    ("KDTree", {"p": 3}),
    ("KDTree", {"metric": "infinity"}),
    ("KDTree", {"metric": DistanceMetric.get_metric("minkowski", p=1.5)}),
    ("BallTree", {"metric": "haversine"}),
    ("BallTree", {"metric": "canberra"}),
    ("BallTree", {"metric": "seuclidean", "V": np.array([1.0, 4.0])}),
    ("BallTree", {"metric": "mahalanobis", "V": np.array([[1, 0.5], [0.5, 2]])}),
    ("BallTree", {"metric": "pyfunc", "func": lambda a, b: np.abs(a - b).sum()}),
]


def answers(tree):
    indices, distances = tree.query_radius(Q, WEIGHTS[:20] / 2, return_distance=True, sort_results=True)
    return [
        *tree.query(Q, 4),
        np.concatenate(indices),
        np.concatenate(distances),
        tree.query_radius(Q, [0.2], count_only=True),
        tree.two_point_correlation(Q, [0.3, 0.1]),
        tree.kernel_density(Q, 0.2),
        tree.kernel_density(Q, 0.4, "linear", return_log=True),
        tree.data,
        tree.sum_weight,
    ]


@pytest.mark.parametrize(("name", "options"), METRICS)
def test_answers_are_scikit_learns_and_survive_pickles_and_files(name, options, tmp_path):
    trees = [getattr(vicinal, name)(X, sample_weight=WEIGHTS, **options)]
    if "func" not in options:
        vicinal.save(trees[0], tmp_path / "tree")
        trees += [vicinal.load(tmp_path / "tree"), pickle.loads(pickle.dumps(trees[0]))]
    expected = answers(getattr(peer, name)(X, sample_weight=WEIGHTS, **options))
    for tree in trees:
        assert type(tree) is getattr(vicinal, name)
        for found, wanted in zip(answers(tree), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("metric", peer.BallTree.valid_metrics)
def test_every_metric_of_scikit_learns(metric):
    given = {"seuclidean": {"V": [1, 2]}, "mahalanobis": {"VI": np.eye(2)}, "pyfunc": {"func": lambda a, b: 0.0}}
    rows, options = (X > 0.3) + [1, 0], given.get(metric, {})
    ours, theirs = (module.BallTree(rows, metric=metric, **options) for module in (vicinal, peer))
    np.testing.assert_allclose(ours.query(rows, 150)[0], theirs.query(rows, 150)[0])
    np.testing.assert_array_equal(ours.data, rows)


def test_programs_that_read_the_nodes_keep_working():
    ours, theirs = KDTree(X, 5), peer.KDTree(X, 5)
    np.testing.assert_equal(ours.get_arrays(), theirs.get_arrays())
    np.testing.assert_array_equal(ours.idx_array, theirs.idx_array)
    np.testing.assert_array_equal(peer.NearestNeighbors().fit(ours).kneighbors(Q)[1], theirs.query(Q, 5)[1])


def test_the_tree_keeps_its_own_rows():
    tree = BallTree(rows := X.copy())
    rows[:] = 0
    np.testing.assert_array_equal(tree.data, X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KDTree(X, 0), "leaf_size"),
        (lambda: KDTree(X @ X.T, metric="precomputed"), "needs rows"),
        (lambda: KDTree(X).query(Q, 151), "only 150 rows"),
        (lambda: KDTree(X).query(None), "2-D"),
        (lambda: KDTree(X).query_radius(Q, 1, True, True), "cannot both"),
        (lambda: KDTree(X).kernel_density(Q, 0), "h must"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("kind", [KDTree, BallTree])
def test_swapped_columns_and_merging_integers_are_refused(kind):
    frame = pd.DataFrame({"time": [2**60, 2**61], "x": [0.5, 1.5]})
    for tree in (kind(frame), pickle.loads(pickle.dumps(kind(frame)))):
        assert tree.query(frame)[1].tolist() == [[0], [1]]
        with pytest.raises(ValueError, match="in that order"):
            tree.query(frame[["x", "time"]])
        assert tree.query(frame.rename(columns={"time": "when"}))[1].tolist() == [[0], [1]]
        with pytest.raises(ValueError, match="cannot tell"):
            tree.query_radius(frame.assign(time=frame.time + 1), 1)
