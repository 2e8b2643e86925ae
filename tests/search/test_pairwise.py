"""The indexes for sparse rows, precomputed distances and other metrics, against all distances and a stable sort."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import DistanceMetric, pairwise_distances

from oracle import all_distances, assert_same, nearest
from vicinal import Index, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors, RadiusNeighborsRegressor
from vicinal.metrics.registry import names
from vicinal.search.pairwise import shard
from vicinal.search.pairwise import sparse as sparse_search

RNG = np.random.default_rng(0)
SPARSE_METRICS = ["euclidean", "sqeuclidean", "manhattan", "cosine"]


def index_of(X, metric, **options):
    return NearestNeighbors(metric=metric, **options).fit(X).index_


def assert_answers(index, Q, expected, rtol=1e-12, atol=0):
    """The index's distances are the expected ones, and no cut loses any of them or changes their order."""
    expected, own = np.array(expected, np.float64), Q is None
    if own:
        np.fill_diagonal(expected, np.nan)
    distances, order = index.query(Q, index.n_rows - own)
    table = np.full(expected.shape, np.nan)
    np.put_along_axis(table, order, distances, axis=1)
    np.testing.assert_allclose(table, expected, rtol=rtol, atol=atol)
    assert_same((distances, order), nearest(table, index.n_rows - own))
    for k in (1, 7):
        assert_same(index.query(Q, k), (distances[:, :k], order[:, :k]))
        radius = np.maximum(distances[:, k - 1], 0)
        for radii in (radius, np.nextafter(radius, 0)):
            kept = distances <= radii[:, None]
            offsets = np.append(0, kept.sum(axis=1).cumsum())
            assert_same(index.query_radius(Q, radii), (distances[kept], order[kept], offsets))
            np.testing.assert_array_equal(index.count_radius(Q, radii), kept.sum(axis=1))


def mostly_zeros(values):
    rows = values * (RNG.random(values.shape) < 0.15)
    rows[::17], rows[1::23] = 0, rows[2]
    return rows


SPARSE_ROWS = {
    "counts": mostly_zeros(RNG.integers(1, 4, (330, 25)).astype(float)),
    "signed": mostly_zeros(RNG.normal(size=(330, 40))),
    "a shared offset": np.column_stack([mostly_zeros(RNG.normal(size=(330, 9))), 1e9 + RNG.random(330)]),
    "tiny": mostly_zeros(RNG.normal(size=(330, 9))) * 1e-140,
    "huge": mostly_zeros(RNG.normal(size=(330, 9))) * 1e140,
}


@pytest.mark.parametrize("metric", SPARSE_METRICS)
@pytest.mark.parametrize("kind", SPARSE_ROWS)
def test_sparse_rows(kind, metric, monkeypatch):
    monkeypatch.setattr(shard, "_ROOM", 2000)
    X, Q = SPARSE_ROWS[kind][:300], SPARSE_ROWS[kind][300:]
    index, atol = index_of(sparse.csr_array(X), metric), 1e-24 * (metric == "cosine")
    assert_answers(index, sparse.coo_array(Q), all_distances(X, Q, metric), atol=atol)
    assert_answers(pickle.loads(pickle.dumps(index)), None, all_distances(X, X, metric), atol=atol)


@pytest.mark.parametrize("metric", SPARSE_METRICS)
def test_two_billion_columns_cost_nothing(metric):
    narrow = sparse.csr_array(SPARSE_ROWS["counts"])
    narrow = sparse.hstack([narrow, sparse.csr_array(np.arange(330)[:, None] >= 310)], format="csr")
    wide = sparse.csr_array((narrow.data, narrow.indices * 80_000_000, narrow.indptr), shape=(330, 2**31 - 1))
    assert_same(
        index_of(wide[:300], metric).query(wide[300:], 9), index_of(narrow[:300], metric).query(narrow[300:], 9)
    )


def test_sparse_rows_are_copied_and_put_in_order():
    X = sparse.csr_array(([1.0, 2.0, 3.0, 0.0], [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))
    index = index_of(X, "manhattan")
    assert X.indices.tolist() == [2, 0, 2, 1]
    X.data[:] = 0
    assert index.query([[2, 0, 4]], 2)[0].tolist() == [[0, 6]]


def test_dense_rows_take_sparse_queries_in_batches(monkeypatch):
    monkeypatch.setattr("vicinal._data.rows._BLOCK_BYTES", 1600)
    X = np.tile(SPARSE_ROWS["counts"][:30], (20, 1))
    model, Q = NearestNeighbors().fit(X), SPARSE_ROWS["counts"][300:]
    assert_same(model.kneighbors(sparse.coo_matrix(Q)), model.kneighbors(Q))
    radii = np.linspace(2, 6, 30)
    assert (model.radius_neighbors_graph(sparse.csc_array(Q), radii) != model.radius_neighbors_graph(Q, radii)).nnz == 0


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_a_table_of_distances(dtype):
    table = (RNG.random((400, 300)) * 50).astype(dtype)
    table[-1] = np.arange(300)[::-1]
    index, before = index_of(table[:300], "precomputed"), table.copy()
    assert_answers(index, table[300:], table[300:], rtol=0)
    assert_answers(index, None, table[:300], rtol=0)  # whose diagonal is not zero
    np.testing.assert_array_equal(table, before)


@pytest.mark.parametrize("with_diagonal", [True, False])
def test_a_graph_of_distances(with_diagonal):
    X = RNG.integers(0, 12, (200, 2))
    graph = NearestNeighbors(radius=4).fit(X).radius_neighbors_graph(X if with_diagonal else None, mode="distance")
    index, reference = index_of(graph.tocsc(), "precomputed"), Index(X)
    assert_same(index.query(None, 5), reference.query(None, 5))
    assert_same(index.query_radius(None, 2), reference.query_radius(None, 2))


def oracle_for(metric, Q, X):
    if metric == "nan_euclidean":
        return np.nan_to_num(pairwise_distances(Q, X, metric=metric), nan=np.inf)
    if metric in ("braycurtis", "canberra", "sokalmichener"):
        return DistanceMetric.get_metric(metric).pairwise(Q, X)
    if metric != "correlation":
        return np.nan_to_num(cdist(Q != 0, X != 0, metric), nan=0)
    return np.nan_to_num(cdist(Q, X, metric), nan=np.inf)


@pytest.mark.parametrize("metric", [*names("measured"), "correlation"])
@pytest.mark.parametrize("width", [3, 16, 69])
def test_other_metric_names(metric, width):
    rows = RNG.normal(size=(150, width)) * (RNG.random((150, width)) < 0.6)
    if metric == "nan_euclidean":
        rows[rows == 0] = np.nan
    X, Q = rows[:130], rows[130:]
    assert_answers(index_of(X, metric), Q, oracle_for(metric, Q, X), rtol=1e-9, atol=1e-12)
    assert_answers(index_of(X, metric), None, oracle_for(metric, X, X), rtol=1e-9, atol=1e-7)


@pytest.mark.parametrize("metric", ["braycurtis", "canberra"])
def test_pivots_change_no_answer(metric):
    X, Q = RNG.gamma(2, size=(3000, 2)).round(2) - 0.3, RNG.normal(2, 2, size=(50, 2))
    index, brute = index_of(X, metric), index_of(X, metric, algorithm="brute")
    assert (index.algorithm, brute.algorithm) == ("tree", "brute")
    for queries in (Q, None):
        assert_same(index.query(queries, 5), brute.query(queries, 5))
        assert_same(index.query_radius(queries, 0.03), brute.query_radius(queries, 0.03))


def manhattan(a, b, scale=1):
    return scale * (abs(a[0] - b[0]) + abs(a[1] - b[1]))


@pytest.mark.parametrize(
    ("function", "algorithm"),
    [
        (manhattan, "tree"),
        (lambda a, b: manhattan(a, b) ** 2, "brute"),
        (lambda a, b: manhattan(a, b) + max(a[0] - b[0], 0), "brute"),
        (lambda a, b: -a[0] * b[0], "brute"),
        (lambda a, b: np.inf if a[0] == 3 else manhattan(a, b), "brute"),
    ],
)
def test_only_a_function_that_is_a_metric_gets_pivots(function, algorithm):
    X, Q = RNG.integers(0, 20, (140, 2)).astype(float), RNG.integers(0, 20, (8, 2)).astype(float)
    X[0, 0] = 3
    index = index_of(X, function, algorithm="tree")
    assert index.algorithm == algorithm
    assert_answers(index, Q, [[function(q, x) for x in X] for q in Q], rtol=0)


def test_a_function_is_not_taken_for_a_metric_unasked():
    """It is one but for a few pairs, which no triangle at a pivot shows."""
    X = np.random.default_rng(0).random((600, 2))

    def with_a_tunnel(a, b):
        return 0.0 if {a[0], b[0]} == {X[7, 0], X[400, 0]} else manhattan(a, b)

    assert index_of(X, with_a_tunnel).query(X[[7]], 2)[1].tolist() == [[7, 400]]


def test_a_metric_function_is_called_for_few_pairs():
    X, calls = RNG.random((2000, 2)), []
    index = index_of(
        X,
        lambda a, b, scale: calls.append(1) or manhattan(a, b, scale),
        metric_params={"scale": 2},
        algorithm="ball_tree",
    )
    distances, rows = index.query(None, 3)
    assert_same((distances / 2, rows), Index(X, "manhattan").query(None, 3))
    assert len(calls) < 40 * len(X)


def test_a_function_may_be_given_as_pyfunc():
    X = RNG.random((40, 2))
    assert_same(index_of(X, "pyfunc", metric_params={"func": manhattan}).query(None, 3), Index(X, "l1").query(None, 3))


@pytest.mark.parametrize(
    ("name", "parameters", "container"),
    [
        ("minkowski", {"p": 3}, np.array),
        ("minkowski", {"p": 3, "w": [1, 2]}, np.array),
        ("seuclidean", {"V": [1.0, 2.0]}, np.array),
        ("mahalanobis", {"V": [[2.0, 1.0], [1.0, 3.0]]}, np.array),
        ("pyfunc", {"func": manhattan}, np.array),
        ("manhattan", {}, sparse.csr_array),
        ("chebyshev", {}, sparse.csr_array),
    ],
)
def test_scikit_learns_metric_objects(name, parameters, container):
    X, metric = RNG.random((40, 2)), DistanceMetric.get_metric(name, **parameters)
    assert_answers(index_of(container(X), metric), None, metric.pairwise(X))


def test_an_indefinite_matrix_is_taken_only_by_brute_force():
    options = {"metric": "mahalanobis", "metric_params": {"VI": np.diag([1, -1])}}
    with pytest.warns(UserWarning, match="semi-definite"):
        index = index_of([[0, 1], [1, 0]], algorithm="brute", **options)
    assert index.query([[0, 0]], 2)[0].tolist() == [[1, np.inf]]
    with pytest.raises(ValueError, match="semi-definite"):
        index_of([[0, 1], [1, 0]], **options)


EYE = np.eye(3)


@pytest.mark.parametrize(
    ("X", "Q", "metric", "cause"),
    [
        (sparse.csr_array(EYE * [1, np.nan, 1]), EYE, "cosine", "X contains NaN, at row 0, column 1"),
        (sparse.csr_array(EYE), EYE + np.inf, "l1", "Q contains infinity"),
        (sparse.csr_array(EYE), EYE * 1e200, "l2", "magnitude"),
        (sparse.csr_array(EYE), sparse.eye_array(4), "l2", "4 features"),
        (sparse.csr_array(EYE), EYE, "chebyshev", "not valid for sparse input"),
        (sparse.csr_array(([1.0], [7], [0, 1]), shape=(1, 3)), EYE, "l2", "indices must be < 3"),
        (EYE, -EYE, "precomputed", "Negative"),
        (EYE, EYE * np.nan, "precomputed", "Q contains NaN"),
        (EYE, sparse.csr_array(EYE * np.nan), "precomputed", "Q contains NaN"),
        (EYE, sparse.csr_array(EYE), "precomputed", "2 neighbors per samples are required"),
        (EYE, EYE + np.inf, "nan_euclidean", "Q contains infinity"),
        (EYE, EYE * np.nan, "jaccard", "Q contains NaN"),
        (EYE, EYE, np.subtract, "one number"),
        (EYE, EYE, lambda a, b: None, "one number"),
        (EYE, EYE, "pyfunc", "func"),
    ],
)
def test_bad_input_names_its_cause(X, Q, metric, cause):
    with pytest.raises(ValueError, match=cause):
        NearestNeighbors(n_neighbors=2, metric=metric).fit(X).kneighbors(Q)


@pytest.mark.parametrize("share_nearer", [0, 0.01, 0.1, 0.9])
def test_long_lists_that_end_in_ties(share_nearer):
    rng = np.random.default_rng(1)
    table = np.where(rng.random((9, 1003)) < share_nearer, rng.integers(40, size=(9, 1003)), 40)
    assert_answers(index_of(np.zeros((1003, 1003)), "precomputed"), table, table)


def test_hamming_takes_column_weights():
    X, weights = np.random.default_rng(1).integers(3, size=(40, 4)), [1, 2, 4, 9]
    assert_answers(index_of(X, "hamming", metric_params={"w": weights}), X[:5], cdist(X[:5], X, "hamming", w=weights))


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(priors="uniform"),
        KNeighborsClassifier(20, ties="first"),
        KNeighborsRegressor(weights="distance"),
        KNeighborsRegressor(weights=np.exp),
        RadiusNeighborsRegressor(),
        RadiusNeighborsRegressor(weights=lambda lists: lists + 1),
    ],
)
@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_rows_that_overlap_no_query_vote_in_groups_as_they_do_singly(model, metric, monkeypatch):
    rng = np.random.default_rng(2)
    X = sparse.random_array((1100, 5000), density=3 / 5000, rng=rng, data_sampler=rng.standard_normal).tocsr()
    if metric == "manhattan":
        X = sparse.csr_array((rng.choice([-0.5, 0.5], 1100), rng.integers(900, size=1100), np.arange(1101)))
    y, weights, Q = rng.integers(3, size=1070), rng.random(1070), X[1050:]

    def answers():
        model.set_params(metric=metric).fit(X[:1070], y, weights)
        return [getattr(model, "predict_proba", model.predict)(queries) for queries in (Q, None)]

    grouped, lengths = answers(), []
    model.index_.snapshot(Q, 5).visit_nearest(Q, 5, lambda found: lengths.extend(np.diff(found.offsets)))
    assert np.median(lengths) < 500
    monkeypatch.setattr(sparse_search.Sparse, "_groups", None)
    assert_same(grouped, answers())


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("offset", [0, 2**24, 2**30])
def test_sparse_counts_are_exact(metric, offset):
    rng = np.random.default_rng(3)
    X = rng.integers(-2, 3, (200, 6)) * (rng.random((200, 6)) < 0.5) + [offset, 0, 0, 0, 0, 0]
    index = index_of(sparse.csr_array(X), metric)
    for Q in (X[:9], X[:9] + 0.5):
        assert_answers(index, sparse.csr_array(Q), pairwise_distances(Q - X[0], X - X[0], metric), rtol=0)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda X: cdist(X, X), {"metric": "precomputed"}),
        (lambda X: sparse.csr_array(cdist(X, X)), {"metric": "precomputed"}),
        (np.copy, {"metric": "canberra"}),
        (lambda X: X > 0.5, {"metric": "jaccard"}),
        (np.copy, {"metric": lambda a, b, w: np.abs(a - b) @ w, "metric_params": {"w": np.arange(4.0)}}),
        (np.round, {"metric": "hamming", "metric_params": {"w": [1, 2, 3, 4]}}),
    ],
)
def test_nothing_that_the_caller_edits_after_the_fit_changes_an_answer(make, options):
    index = index_of(X := make(np.random.default_rng(0).random((30, 4))), **options)
    expected = index.query(None, 3)
    for given in (X.data if sparse.issparse(X) else X, *options.get("metric_params", {}).values()):
        given[:] = given[::-1]
    assert_same(index.query(None, 3), expected)


@pytest.mark.parametrize(("X", "metric"), [(sparse.csr_array(EYE), "l2"), (EYE, "precomputed"), (EYE, "canberra")])
def test_no_queries_get_empty_answers(X, metric):
    assert index_of(X, metric).query(X[:0], 2)[1].shape == (0, 2)
