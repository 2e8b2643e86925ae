"""The Index as an object: what it accepts, what it refuses, and what it keeps."""

import pickle
import sys

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import vicinal.search.index
from oracle import all_distances, assert_same, nearest
from search.layouts import draw, noise, repeated
from search.watching import watch_tree
from vicinal import Index

ROWS = np.arange(12.0).reshape(4, 3) ** 2


def read_only(rows):
    return np.frombuffer(rows.tobytes()).reshape(rows.shape)


FORMS = {
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "strided": lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
    "reversed": lambda rows: rows[::-1].copy()[::-1],
    "unaligned": lambda rows: np.frombuffer(b"\0" + rows.tobytes(), offset=1).reshape(rows.shape),
    "lists": np.ndarray.tolist,
    "frame": pd.DataFrame,
}


@pytest.mark.parametrize("algorithm", ["brute", "tree"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_memory_layout(algorithm, form):
    X, Q = draw(noise, 300, 9)
    assert_same(Index(form(X), algorithm=algorithm).query(form(Q), 4), nearest(all_distances(X, Q), 4))


@pytest.mark.parametrize("name", ["kd_tree", "ball_tree"])
def test_scikit_learns_trees_mean_the_tree(name):
    assert Index(ROWS, algorithm=name).algorithm == "tree"


@pytest.mark.parametrize("algorithm", ["brute", "partial", "tree"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [1, 300])
def test_the_callers_arrays_are_neither_changed_nor_kept(algorithm, dtype, n):
    X, Q = draw(noise, n, 9, dtype=dtype)
    before, expected = (X.copy(), Q.copy()), nearest(all_distances(X, Q), 1)
    index = Index(X, algorithm=algorithm)
    index.query(Q)
    assert_same((X, Q), before)
    X[:] = 0
    assert_same(index.query(Q), expected)


def test_the_callers_parameters_are_not_kept():
    variances = np.array([1.0, 4.0, 9.0])
    index = Index(ROWS, "seuclidean", metric_params={"V": variances})
    expected = index.query(k=2)
    variances[:] = 1
    assert_same(index.query(k=2), expected)
    assert_same(pickle.loads(pickle.dumps(index)).query(k=2), expected)


@pytest.mark.parametrize("algorithm", ["brute", "tree"])
@pytest.mark.parametrize("kind", [noise, repeated])
@pytest.mark.parametrize(
    ("metric", "dtype"), [("euclidean", np.float32), ("euclidean", np.float64), ("mahalanobis", np.float64)]
)
def test_pickling(algorithm, kind, metric, dtype):
    X, Q = draw(kind, 300, 5, dtype=dtype)
    index = Index(X, metric, algorithm, n_jobs=3)
    restored = pickle.loads(pickle.dumps(index))
    assert (repr(restored), restored.n_jobs) == (repr(index), 3)
    assert_same(restored.query(Q, 20), index.query(Q, 20))


BAD_ROWS = [
    ([[0, 1, 2], [3, 4, np.nan]], "NaN, at row 1, column 2"),
    ([[0, -np.inf, 2]], "infinity, at row 0, column 1"),
    ([[0, None, 2]], "NaN"),
    (np.empty((3, 0)), "empty"),
    ([], "empty"),
    ([1, 2, 3], "reshape"),
    (np.ones((2, 2, 3)), "2-D"),
    ([[1, 2, 3], [4]], "equal length"),
    ([["a", "b", "c"]], "real numbers"),
    (ROWS + 1j, "real numbers"),
    (scipy.sparse.csr_array(ROWS), "sparse"),
    (np.ma.masked_equal(ROWS, 4), "masked"),
    (list(np.ma.masked_equal(ROWS, 4)), "masked"),
    (2**60 + np.arange(6).reshape(2, 3), "float64 cannot tell"),
    (np.uint64(2**63) + np.arange(6, dtype=np.uint64).reshape(2, 3), "float64 cannot tell"),
    ([[0.5, 2**70, 0], [0.5, 2**70 + 1, 0]], "column 1 that float64 cannot tell"),
    ([[0.5, -(2**60), 0], [0.5, -(2**60) - 1, 0]], "column 1 that float64 cannot tell"),
    *[
        (frame({"a": [0.5, 0.5], "b": [0, 0], "c": [2**60, 2**60 + 1]}), "column 2 that float64 cannot tell")
        for frame in (pd.DataFrame, pl.DataFrame, lambda columns: pd.DataFrame(columns).convert_dtypes())
    ],
]


@pytest.mark.parametrize(("rows", "cause"), BAD_ROWS)
def test_bad_rows_and_queries_are_refused_with_the_cause(rows, cause):
    with pytest.raises(ValueError, match=f"^X .*{cause}"):
        Index(rows)
    for ask in (Index.query, Index.query_radius, Index.count_radius):
        with pytest.raises(ValueError, match=f"^Q .*{cause}"):
            ask(Index(ROWS), rows)


@pytest.mark.parametrize("metric", ["cosine", "seuclidean", "mahalanobis", "haversine", "hamming"])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_every_metric_names_a_bad_value_far_down_a_large_table(metric, value, cause):
    X = np.zeros((400_000, 2))
    X[399_998, 1] = value
    with pytest.raises(ValueError, match=f"{cause}, at row 399998, column 1"):
        Index(X, metric)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"algorithm": "fast"}, "Unknown algorithm 'fast'"),
        ({"metric": "nearness"}, "Unknown metric 'nearness'"),
        ({"metric": max}, "Unknown metric"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"n_jobs": 1.5}, "n_jobs"),
        ({"expected_k": 0}, "expected_k"),
        ({"metric": "minkowski", "p": 0}, "p must be"),
        ({"metric": "minkowski", "p": np.nan}, "p must be"),
        ({"metric": "minkowski", "metric_params": {"w": [1, 2]}}, "w must have shape"),
        ({"metric": "minkowski", "metric_params": {"w": [1, -2, 1]}}, "negative"),
        ({"metric_params": {"w": [1, 2, 3]}}, "takes no parameter w"),
        ({"metric": "seuclidean", "metric_params": {"V": [1, 0, 1]}}, "column 1"),
        ({"metric": "seuclidean", "metric_params": {"V": [1, np.nan, 1]}}, "NaN"),
        ({"metric": "mahalanobis", "metric_params": {"V": np.ones((3, 3))}}, "singular"),
        ({"metric": "mahalanobis", "metric_params": {"VI": np.diag([1, -1, 1])}}, "semi-definite"),
        ({"metric": "seuclidean", "metric_params": {"V": np.ma.masked_equal([1, 2, 3], 2)}}, "masked"),
        ({"metric": "haversine"}, "2 columns"),
    ],
)
def test_bad_options_are_refused_with_the_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        Index(ROWS, **options)


def test_degrees_are_refused_for_haversine():
    with pytest.raises(ValueError, match="radians"):
        Index([[48.9, 2.4]], "haversine")


@pytest.mark.parametrize(
    ("method", "arguments", "cause"),
    [
        ("query", (ROWS[:, :2],), "Q has 2 columns, but the index has 3"),
        ("query", (ROWS, 5), "k is 5, but the index has only 4 rows"),
        ("query", (None, 4), "only 3 rows besides the one left out"),
        *[("query", (ROWS, k), "k must be an integer") for k in (0, -1, 2.0, True, None)],
        *[("query_radius", (ROWS, radius), "negative or NaN") for radius in (-1, np.nan, [1, 1, 1, -1])],
        ("query_radius", (ROWS, np.ma.masked_equal([1, 1, 1, 9], 9)), "masked"),
        ("remove", (np.ma.masked_equal([0, 1], 1),), "masked"),
        *[("count_radius", (ROWS, radius), "radius must be a number") for radius in ([1, 2], "1", None)],
    ],
)
def test_bad_questions_are_refused_with_the_cause(method, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        getattr(Index(ROWS), method)(*arguments)


def test_a_lone_row_has_no_neighbours():
    index = Index([[1.0]])
    assert [part.tolist() for part in index.query_radius(radius=5)] == [[], [], [0, 0]]
    assert index.count_radius(radius=5).tolist() == [0]


def test_k_may_be_a_small_numpy_integer():
    X, _ = draw(noise, 300, 3)
    assert_same(Index(X).query(k=np.uint8(255)), nearest(all_distances(X), 255))


def saved_and_loaded(index, folder):
    vicinal.save(index, folder / "index")
    return [index, pickle.loads(pickle.dumps(index)), vicinal.load(folder / "index")]


def test_large_integers_are_taken_until_two_become_one(tmp_path):
    times = 1_700_000_000_123_456_789 + 10**6 * np.arange(5)[:, None]
    for index in saved_and_loaded(Index(times), tmp_path):
        assert index.query(times + 400_000)[1].ravel().tolist() == [0, 1, 2, 3, 4]
        assert not index.query(times)[0].any()
        index.add(times[-1:] + 10**6)
        for late in (times[:1] + 1, times[-1:] + 10**6 - 1):
            for use in (index.query, index.add):
                with pytest.raises(ValueError, match="float64 cannot tell"):
                    use(late)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_must_have_the_columns_of_the_first(frame, tmp_path):
    X = frame({"a": [0.0, 9.0], "b": [9.0, 0.0]})
    for index in saved_and_loaded(Index(X), tmp_path):
        assert [index.query(Q)[1].ravel().tolist() for Q in (X, X.to_numpy())] == [[0, 1]] * 2
        for use in (index.query, index.query_radius, index.count_radius, index.add):
            for other in (X[["b", "a"]], frame({"a": [0.0], "c": [0.0]})):
                with pytest.raises(ValueError, match=r"but the index has \['a', 'b'\]"):
                    use(other)


def test_a_frame_without_names_is_refused_only_when_reordered():
    X = pd.DataFrame(ROWS)
    assert Index(X.add_prefix("x")).query(X)[0].max() == 0
    with pytest.raises(ValueError, match="in that order"):
        Index(X).query(X[[1, 0, 2]])


@pytest.mark.parametrize("is_changed", [False, True])
def test_no_queries_get_empty_answers(is_changed):
    index, none = Index(ROWS), ROWS[:0]
    if is_changed:
        assert index.add(none).shape == (0,) and index.add(ROWS).tolist() == [4, 5, 6, 7]
    assert_same(index.query(none, 2), (np.empty((0, 2)), np.empty((0, 2), np.int64)))
    assert [part.tolist() for part in index.query_radius(none)] == [[], [], [0]]
    assert index.count_radius(none).shape == (0,)
    with pytest.raises(ValueError, match="X is empty"):
        Index(none)


def test_bfloat16_is_taken_as_float32():
    X, Q = (rows.astype(ml_dtypes.bfloat16) for rows in draw(noise, 300, 9))
    assert_same(Index(X).query(Q, 3), Index(X.astype(np.float32)).query(Q.astype(np.float32), 3))


@pytest.mark.parametrize("algorithm", ["brute", "tree"])
@pytest.mark.parametrize("count", [1, 24])
def test_a_plain_query_is_near_its_kernel_and_meets_no_code_for_changes_or_files(algorithm, count, monkeypatch):
    X, Q = draw(noise, 300, 9)
    index, depths, files, scan = Index(X, algorithm=algorithm), [], set(), vicinal.search.sweep.scan

    def note(*_):
        frame, depth = sys._getframe(2), 1
        while frame.f_code is not Index.query.__code__:
            frame, depth = frame.f_back, depth + 1
        depths.append(depth)

    watch_tree(monkeypatch, note)
    monkeypatch.setattr(vicinal.search.sweep, "scan", lambda *given: note() or scan(*given))
    index.query(Q[:count])
    sys.setprofile(lambda frame, *_: files.add(frame.f_globals.get("__name__", "").rpartition(".")[2]))
    try:
        index.query(Q[:count])
    finally:
        sys.setprofile(None)
    assert 0 < max(depths) <= 6
    assert not files & {"changes", "segment", "out_of_core", "mapped", "dask_rows"}
