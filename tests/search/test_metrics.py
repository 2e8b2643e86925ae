"""Each metric against SciPy's or scikit-learn's definition, and against the oracle on awkward rows."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from oracle import all_distances, assert_exact
from search.layouts import KINDS, clusters, draw, every_scale, forced, lattice, noise
from vicinal import Index
from vicinal.search.bits import BitSpace

WIDTH = 18  # wide enough for partial distance to stop early
_MIX = np.random.default_rng(1).normal(size=(WIDTH, 2 * WIDTH))
METRICS = {
    "manhattan": {"metric": "manhattan"},
    "chebyshev": {"metric": "chebyshev"},
    "sqeuclidean": {"metric": "sqeuclidean"},
    "cosine": {"metric": "cosine"},
    **{f"p={p}": {"metric": "minkowski", "p": p} for p in (0.3, 1.5, 3, 33, 1000)},
    "weighted": {"metric": "minkowski", "p": 2, "metric_params": {"w": np.arange(WIDTH) ** 4}},
    "seuclidean": {"metric": "seuclidean", "metric_params": {"V": np.logspace(-9, 9, WIDTH)}},
    "mahalanobis": {"metric": "mahalanobis", "metric_params": {"VI": _MIX @ _MIX.T}},
}
metrics = pytest.mark.parametrize("options", METRICS.values(), ids=METRICS)


def table_of(index, Q):
    distances, rows = index.query(Q, index.n_rows)
    return np.take_along_axis(distances, rows.argsort(axis=1), axis=1)


@pytest.mark.parametrize("name", [name for name in METRICS if name != "p=1000"])
def test_the_oracle_agrees_with_scipy(name):
    X, Q = draw(noise, 40, WIDTH)
    options = {**METRICS[name], **METRICS[name].get("metric_params", {}), "metric_params": None}
    options = {key: value for key, value in options.items() if value is not None}
    options["metric"] = options["metric"].replace("manhattan", "cityblock")
    np.testing.assert_allclose(all_distances(X, Q, **METRICS[name]), cdist(Q, X, **options), atol=1e-14)


@metrics
@pytest.mark.parametrize("path", ["tree", "cells"])
def test_awkward_rows(options, path):
    for kind in KINDS:
        X, Q = draw(kind, 600, WIDTH, queries=9)
        assert_exact(forced(X, path, **options), X, Q, **options)


@metrics
def test_planned_searches_and_leave_one_out(options):
    X, _ = draw(clusters, 300, WIDTH)
    for algorithm in ("auto", "brute", "partial", "tree"):
        assert_exact(Index(X, algorithm=algorithm, **options), X, ks=[4], **options)


@metrics
@pytest.mark.parametrize("path", ["tree", "cells"])
def test_extreme_magnitudes(options, path):
    X, Q = draw(noise, 200, WIDTH, queries=5)
    for scale in (1e-300, 1e-160, 1e-25, 1e25, 1e155, 1e295):
        assert_exact(forced(X * scale, path, **options), X * scale, Q * scale, **options)
    X, Q = (rows / 1e12 for rows in draw(every_scale, 200, WIDTH, queries=9))
    assert_exact(forced(X, path, **options), X, Q, **options)


@pytest.mark.parametrize("p", [4.5, 32])
def test_high_powers_are_screened_in_float64(p):
    for kind in KINDS:
        X, Q = draw(kind, 300, 5, queries=9)
        index = Index(X, "minkowski", "tree", p=p)
        assert index._shards[0].engine.space.dtype == np.float64
        assert_exact(index, X, Q, metric="minkowski", p=p)


@pytest.mark.parametrize(
    ("alias", "p", "name"),
    [("l2", 7, "euclidean"), ("l1", 2, "manhattan"), ("cityblock", 2, "manhattan"), ("infinity", 2, "chebyshev"),
     ("minkowski", 1, "manhattan"), ("minkowski", 2, "euclidean"), ("p", np.inf, "chebyshev")],
)  # fmt: skip
def test_aliases(alias, p, name):
    X, Q = draw(noise, 30, 3)
    index = Index(X, alias, p=p)
    assert index.metric == name
    np.testing.assert_array_equal(table_of(index, Q), all_distances(X, Q, name))


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_variances_and_covariances_default_to_those_of_the_rows(unit):
    X, Q = (rows * [1e-6, 1, 1e6] for rows in draw(clusters, 100, 3))
    for metric, given in (
        ("seuclidean", {"V": X.var(axis=0, ddof=1)}),
        ("mahalanobis", {"VI": np.linalg.inv(np.cov(X.T))}),
    ):
        np.testing.assert_allclose(table_of(Index(X * unit, metric), Q * unit), cdist(Q, X, metric, **given))


@pytest.mark.parametrize("algorithm", ["brute", "tree"])
def test_cosine_puts_zeros_at_one_from_all_but_zeros(algorithm):
    X, Q = draw(noise, 300, 4)
    Q[1] = 0
    assert_exact(Index(X, "cosine", algorithm), X, Q, ks=[1, 200], metric="cosine")
    X[[5, 9]] = 0
    assert_exact(Index(X, "cosine", algorithm), X, Q, ks=[1, 200], metric="cosine")
    assert table_of(Index([[0, 0], [3, 0], [-1, 0]], "cosine"), [[0, 0], [7, 0]]).tolist() == [[0, 1, 1], [1, 0, 2]]


@pytest.mark.parametrize("path", ["tree", "cells"])
@pytest.mark.parametrize("centre", [(0, 0), (np.pi / 2, 0), (0.8, np.pi), (-2, 4)], ids=str)
@pytest.mark.parametrize("spread", [1e-9, 1e-3, 0.5])
def test_haversine_at_poles_across_the_date_line_and_from_the_far_side(path, centre, spread):
    X, Q = (centre + spread * rows for rows in draw(noise, 400, 2))
    Q[1::3] = Q[1::3] * [-1, 1] - [0, np.pi]
    index = forced(X, path, metric="haversine")
    assert_exact(index, X, Q, metric="haversine")
    np.testing.assert_allclose(table_of(index, Q), np.nan_to_num(haversine_distances(Q, X), nan=np.pi), atol=1e-7)


@pytest.mark.parametrize("algorithm", ["auto", "brute", "partial", "tree"])
@pytest.mark.parametrize("d", [1, 7, 40])
def test_hamming_compares_values_exactly(algorithm, d):
    X, Q = draw(lattice, 700, d, dtype=np.float32)
    Q = Q.astype(np.float64)
    Q[1::4] *= 1 + 1e-12
    Q[2, 0] = 1e300
    assert_exact(Index(X, "hamming", algorithm), X, Q, metric="hamming")


@pytest.mark.parametrize("d", [1, 31, 32, 33, 600])
def test_hamming_packs_two_values_into_bits(d):
    X, Q = (np.where(rows > -8, 5.0, -2.0).astype(np.float32) for rows in draw(clusters, 3000, d))
    X[0], X[1] = 5, -2
    Q = Q.astype(np.float64)
    Q[1::3, ::2] = 7
    index = Index(X, "hamming", "partial")
    assert isinstance(index._shards[0].engine.space, BitSpace)
    assert_exact(index, X, Q, metric="hamming")


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.float64])
def test_rows_of_two_values_come_back_from_their_bits(dtype):
    X, Q = ((-3 * (rows > 0)).astype(dtype) for rows in draw(clusters, 700, 45))
    index = Index(X, "hamming")
    np.testing.assert_array_equal(index.__getstate__()["X"], X)
    assert_exact(index, X, metric="hamming")
    X[-1, -1] = 1  # a third value, far from the first rows
    assert_exact(Index(X, "hamming"), X, Q, metric="hamming")
