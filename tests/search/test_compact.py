"""Rows of float16, bytes and booleans are kept as they are."""

import pickle
import tracemalloc

import numpy as np
import pytest

import vicinal
from oracle import assert_exact, assert_restricted, assert_same
from search.layouts import clusters, draw, flat, forced, noise, repeated
from vicinal import Index
from vicinal._data.compact import as_floats
from vicinal._data.rows import allocated

TYPES = [np.float16, np.uint8, np.int8, bool]


def compact(kind, dtype, n, d):
    """Integers fill their whole range."""
    X, Q = draw(kind, n, d, queries=9)
    if dtype is np.float16:
        return X.astype(dtype), Q.astype(dtype)
    if dtype is bool:
        return X > 0.5, Q > 0.5
    scale, low = 60 / X.std(), np.iinfo(dtype).min
    return tuple((np.clip(rows * scale + 128, 0, 255) + low).astype(dtype) for rows in (X, Q))


def test_every_float16_is_read_as_numpy_reads_it():
    values = np.arange(65_535, dtype=np.uint16).view(np.float16)[None]
    np.testing.assert_array_equal(as_floats(values), values.astype(np.float32), strict=True)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("path", ["panels", "cells", "axes", "tree"])
def test_every_path_is_exact(path, dtype):
    for kind, n, d in ((noise, 300, 70), (clusters, 700, 33), (repeated, 600, 7), (flat, 130, 300)):
        X, Q = compact(kind, dtype, n, d)
        index = forced(X, path)
        assert_exact(index, X, Q)
        assert_exact(index, X, 3 * Q.astype(float) - 0.3, ks=[3])
        assert_exact(index, X, ks=[3])


@pytest.mark.parametrize(
    ("metric", "dtype"),
    [("cosine", np.uint8), ("cosine", np.float16), ("inner_product", np.int8), ("manhattan", np.uint8)],
)
def test_other_metrics_give_the_answers_for_floats(metric, dtype):
    for kind, n, d in ((noise, 500, 64), (clusters, 1500, 41), (repeated, 600, 35)):
        X, Q = compact(kind, dtype, n, d)
        Q[0], X[7] = 0, X[7] * (kind is not clusters)
        index, floats = Index(X, metric), Index(X.astype(np.float32), metric)
        assert_exact(index, X, Q, metric=metric)
        assert_same(index.query(k=4), floats.query(k=4))


def test_bytes_under_booleans_are_not_read():
    X = np.array([[0, 255], [1, 2], [0, 0]], np.uint8)
    assert_same(Index(X.view(bool)).query(k=2), Index((X > 0).astype(float)).query(k=2))


def test_bad_values_are_refused_with_their_place():
    X = np.ones((5000, 64), np.float16)
    X[4321, 5] = np.inf
    with pytest.raises(ValueError, match="infinity, at row 4321, column 5"):
        Index(X)


@pytest.mark.parametrize("dtype", TYPES[:3])
def test_changes_and_files_keep_the_type(dtype, tmp_path):
    X, Q = compact(clusters, dtype, 900, 48)
    index = Index(X[:600])
    assert_restricted(index, Index(X[:600:9]), Q, np.arange(0, 600, 9), np.arange(0, 600, 9))
    index.add(X[600:])
    assert_exact(index, X, Q)
    vicinal.save(index, tmp_path / "index")
    for copy in (index, pickle.loads(pickle.dumps(index)), vicinal.load(tmp_path / "index")):
        np.testing.assert_array_equal(copy.__getstate__()["X"], X, strict=True)
        assert_exact(copy, X, ks=[2])
    others = [np.full((2, 48), 200, np.uint8), np.full((2, 48), -100, np.int8), Q[:2] + np.float64(0.1)]
    for rows in others:
        index.add(rows)
        assert_exact(index, X := np.concatenate([X, rows], dtype=np.float64), Q)
    assert_exact(index, X, ks=[2])


@pytest.mark.parametrize(
    ("dtype", "metric", "most"),
    [
        (np.float16, "euclidean", 1.6),
        (np.float16, "cosine", 1.6),
        (np.uint8, "euclidean", 1.2),
        (bool, "euclidean", 1.2),
        (np.int8, "cosine", 1.2),
        (np.int8, "inner_product", 1.2),
    ],
)
def test_an_index_takes_little_more_than_its_input(dtype, metric, most):
    if vicinal._kernels.simd.byte_dot.INSTRUCTION is None:
        pytest.skip("without 8-bit dot products, the screen holds floats")
    X, Q = compact(noise, dtype, 30_000, 128)
    model = vicinal.NearestNeighbors(metric=metric, n_jobs=1)
    model.fit(X).kneighbors(Q)  # the compiler's memory is not the index's
    tracemalloc.start()
    try:
        model.fit(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert allocated(model.index_) <= most * X.nbytes
    assert peak < 0.95 * X.size * 4 + (2 << 20)


def test_cells_do_not_pad_the_copy_of_the_rows():
    X, _ = compact(clusters, np.float16, 700, 33)
    assert forced(X, "cells")._shards[0].engine.rows.values.size <= 1.02 * X.size
