"""An index of rows out of core answers exactly as one in memory does."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from oracle import assert_restricted
from vicinal import Index


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(ours, theirs, strict=True)


def assert_answers_alike(index, local, Q, k=7):
    assert_same(index.query(Q, k), expected := local.query(Q, k))
    radii = expected[0][:, k // 2]
    assert_same(index.query_radius(Q, radii), local.query_radius(Q, radii))
    assert_array_equal(index.count_radius(Q, radii), local.count_radius(Q, radii))


@pytest.mark.parametrize("metric", ["euclidean", "seuclidean", "mahalanobis", "cosine", "haversine"])
def test_ties_across_shards(far, rng, metric):
    X, Q = (rng.integers(-40, 40, (n, 2)) / 32 for n in (2500, 600))
    X[-1] = Q[0] = 0  # under cosine, only the last shard has an axis for zeros
    index, local = Index(far(X), metric), Index(X, metric)
    for queries in (Q, Q[:1]):
        assert_answers_alike(index, local, queries)


def test_distances_whose_squares_underflow(on_disk, rng):
    X = rng.normal(size=(2500, 2)) * 1e-170
    assert_same(Index(on_disk(X)).query(X[:2], 3), Index(X).query(X[:2], 3))


def test_defaults_come_from_all_rows(far, rng, monkeypatch):
    monkeypatch.setattr("vicinal._data.dask_rows.SHARD_BYTES", 1 << 17)
    X = rng.normal(size=(20_000, 2)) * np.linspace([1, 9], [9, 1], 20_000)
    for metric in ("seuclidean", "mahalanobis"):
        assert_same(Index(far(X), metric).query(X[:3], 5), Index(X, metric).query(X[:3], 5))


def test_wide_rows_sorted_so_that_early_shards_bound_badly(far, rng):
    X = (rng.normal(size=(1200, 24)) + np.linspace(0, 30, 1200)[:, None]).astype(np.float32)
    index, local = Index(far(X)), Index(X)
    assert_answers_alike(index, local, X[::7] + np.float32(0.5))
    assert_same(index.query(X[:9], 500), local.query(X[:9], 500))  # more than a shard holds


def test_own_rows_in_several_rounds(far, rng, monkeypatch):
    monkeypatch.setattr("vicinal._data.dask_rows._BLOCK_ENTRIES", 1000)
    X = rng.integers(0, 60, (2500, 2)).astype(float)
    assert_answers_alike(Index(far(X)), Index(X), None)


def test_repeated_rows_keep_lists_short(far, rng):
    X = np.vstack([rng.integers(0, 2, (2000, 2)), rng.integers(0, 900, (1000, 2)), np.ones((1000, 2))])
    index, local, lengths = Index(far(X)), Index(X), []
    for Q in (X[::40], X[:2], None):
        assert_same(index.query(Q, 5), local.query(Q, 5))
    assert_answers_alike(index, local, X[::40])
    index.visit_nearest(X[:50], 3, lambda found: lengths.extend(np.diff(found.offsets)))
    assert len(lengths) == 50 and max(lengths) <= 12


def test_counting_lists_no_rows_though_some_repeat(far, rng, monkeypatch):
    X, moved = np.vstack([rng.integers(0, 2, (1200, 2)), rng.uniform(0, 9, (1300, 2))]), []
    Q = X[::60]
    expected = (np.square(Q[:, None] - X).sum(axis=2) <= 25).sum(axis=1)
    changed = Index(X[:-1])
    changed.add(X[-1:])
    assert changed.count_radius(far(Q), 5.0).tolist() == expected.tolist()
    monkeypatch.setattr("vicinal.search.index.counter", lambda *_: lambda found: moved.append(len(found.rows)))
    for index, queries in [(Index(far(X)), Q), (Index(far(X)), Q[:2]), (Index(X), far(Q))]:
        assert_array_equal(index.count_radius(queries, 5.0), expected[: len(queries)])
    assert moved and not any(moved)


def test_far_queries(far, rng):
    X, Q = rng.integers(0, 9, (2500, 2)).astype(float), rng.uniform(0, 9, (2500, 2))
    expected = Index(X).query(Q, 4)
    for rows in (X, far(X)):
        assert_same(Index(rows).query(far(Q), 4), expected)
        assert_array_equal(
            Index(rows).count_radius(far(Q), expected[0][:, 3]), Index(X).count_radius(Q, expected[0][:, 3])
        )


@pytest.mark.parametrize(("dtype", "order"), [("u1", "C"), (">i4", "F"), ("f2", "F"), ("?", "C")])
def test_other_types_and_orders(far, rng, dtype, order):
    X = rng.integers(0, 99, (3000, 3)).astype(dtype, order=order)
    assert_same(Index(far(X)).query(X[:9], 3), Index(X).query(X[:9], 3))


def test_far_queries_of_a_changed_index(far, rng):
    X, Q = rng.integers(0, 9, (2500, 2)).astype(float), rng.uniform(0, 9, (99, 2))
    index, local = Index(X[:2000]), Index(X[:2000])
    for each in (index, local):
        each.add(X[2000:])
        each.remove(np.arange(0, 2500, 7))
    assert_answers_alike(index, local, Q)
    assert_same(index.query(far(Q), 4), local.query(Q, 4))
    index.add(Q[:1])
    assert index.query(far(Q), 1)[1][0, 0] == 2500
    assert_array_equal(index.count_radius(far(Q)), index.count_radius(Q))


def test_pickles(far, rng):
    X = rng.normal(size=(2500, 2))
    assert_same(
        pickle.loads(pickle.dumps(Index(far(X), "seuclidean"))).query(X[:9], 3), Index(X, "seuclidean").query(X[:9], 3)
    )


def test_bad_values_are_refused_with_their_place(far, rng):
    X = rng.normal(size=(2500, 2))
    bad = X.copy()
    bad[2222, 1] = np.nan
    for metric in ("euclidean", "seuclidean"):
        with pytest.raises(ValueError, match="X contains NaN, at row 2222, column 1"):
            Index(far(bad), metric)
    for rows in (X, far(X)):
        with pytest.raises(ValueError, match="Q contains NaN, at row 2222, column 1"):
            Index(rows).query(far(bad))
    bad[1250:] = np.nan  # also among the probes that size radius lists
    with pytest.raises(ValueError, match="Q contains NaN, at row 1250, column 0"):
        Index(X).query_radius(far(bad), 0.1)
    with pytest.raises(ValueError, match="Q has 1 columns"):
        Index(far(X)).query(far(X[:, :1]))
    with pytest.raises(ValueError, match="only 2500 rows"):
        Index(far(X)).query(X, 2501)


def test_integers_that_float64_would_round_are_refused(far):
    X = 2**60 + 1024 * np.arange(5000).reshape(-1, 2)
    assert not Index(far(X)).query(X[-2:])[0].any()
    X[-1] = X[0] + 1
    with pytest.raises(ValueError, match="float64 cannot tell"):
        Index(far(X))


def test_no_queries(far, rng):
    index = Index(far(X := rng.normal(size=(2500, 2))))
    assert index.query(X[:0], 2)[0].shape == (0, 2) and index.query_radius(X[:0])[2].tolist() == [0]


def test_a_dask_source_that_changes_is_not_mixed_with_the_fit(rng, tmp_path):
    X = rng.normal(size=(2500, 40))
    da.to_npy_stack(tmp_path, da.from_array(X, chunks=(2500, 40)))
    index = Index(da.from_npy_stack(tmp_path))
    expected = index.query(X[:9], 3)
    np.save(tmp_path / "0.npy", X[::-1])
    assert_same(index.query(X[:9], 3), expected)
    for ask in (index.query, index.count_radius):
        with pytest.raises(ValueError, match="other rows than it did at the fit"):
            ask()
    index._shards[0].store._placed = None  # as when workers are lost
    with pytest.raises(ValueError, match="other rows than it did at the fit"):
        index.query(X[:9])


@pytest.mark.parametrize("share", [0.01, 0.6])
@pytest.mark.parametrize("repeats", [False, True])
def test_where_equals_a_fresh_index(far, rng, share, repeats):
    X, Q = (rng.normal(size=(size, 3)).round(0 if repeats else 9) for size in (2000, 12))
    numbers = np.flatnonzero(mask := (rng.random(2000) < share) & (np.arange(2000) > 700))
    index, fresh = Index(far(X)), Index(X[numbers])
    assert_restricted(index, fresh, Q, mask, numbers)
    distances, places = fresh.query(None, 3)
    assert_same(index.query(None, 3, where=mask), (distances, numbers[places]))
    distances, places = fresh.query(Q, 3)
    assert_same(Index(X).query(far(Q), 3, where=mask), (distances, numbers[places]))


def test_where_with_rows_and_queries_on_dask(on_dask, rng):
    X, Q, mask = rng.normal(size=(2000, 3)), rng.normal(size=(12, 3)), rng.random(2000) < 0.3
    for metric in ("euclidean", "seuclidean"):
        distances, places = Index(X[mask], metric).query(Q, 3)
        assert_same(Index(on_dask(X), metric).query(on_dask(Q), 3, where=mask), (distances, mask.nonzero()[0][places]))


def test_inner_products(far, rng):
    X, Q = rng.normal(size=(1500, 3)) * rng.lognormal(size=(1500, 1)), rng.normal(size=(12, 3))
    index, local = Index(far(X), "inner_product"), Index(X, "inner_product")
    for queries in (Q, None):
        assert_restricted(index, local, queries, None, np.arange(1500))


def test_where_on_a_changed_file(on_disk, rng):
    X, Q = rng.normal(size=(2000, 3)), rng.normal(size=(12, 3))
    index, mask = Index(on_disk(X[:1900])), rng.random(2000) < 0.3
    index.add(X[1900:])
    index.remove(np.arange(50))
    numbers = np.flatnonzero(mask[50:]) + 50
    for queries in (Q, None):
        assert_restricted(index, Index(X[numbers]), queries, mask, numbers)
