"""What is peculiar to memory maps."""

import functools
import io
import os
import pickle
import tracemalloc

import joblib
import numpy as np
import polars as pl
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

import vicinal
from vicinal import Index, KernelDensity, KNeighborsClassifier, KNeighborsDensity, NearestNeighbors
from vicinal._data import is_out_of_core, mapped
from vicinal._data.rows import allocated
from vicinal._kernels.simd import byte_dot
from vicinal.cli import main
from vicinal.search.shard import Indexed


def peak_bytes(work):
    work()  # the compiler's memory is not ours
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_memory_follows_the_shard(on_disk, rng, monkeypatch, dtype):
    monkeypatch.setattr(mapped, "SHARD_BYTES", 1 << 20)
    X = on_disk(rng.integers(0, 999, (200_000, 32)).astype(dtype))
    y, Q = np.arange(len(X)) % 2, np.array(X[:9])

    def work():
        KNeighborsClassifier(n_jobs=1).fit(X, y).predict(Q)
        KernelDensity(bandwidth="scott", n_jobs=1).fit(X).score_samples(Q)
        KNeighborsDensity(3, n_jobs=1).fit(X).score_samples(Q)

    assert peak_bytes(work) < X.size * 4 / 2


def test_long_lists_come_in_short_rounds(on_disk, rng, monkeypatch):
    monkeypatch.setattr("vicinal._data.rows._BLOCK_ENTRIES", 10_000)
    X, sizes = rng.normal(size=(1200, 2)), []
    Index(on_disk(X)).visit_within(X[:99], 99.0, lambda found: sizes.append(len(found.rows)))
    assert sum(sizes) == 99 * 1200 and max(sizes) <= 12_000


@pytest.mark.skipif(byte_dot.INSTRUCTION is None, reason="without 8-bit codes a layout is as large as its rows")
def test_small_layouts_are_kept_within_a_budget(on_disk, rng, monkeypatch):
    monkeypatch.setattr(mapped, "SHARD_BYTES", 1 << 20)
    X, built, build = on_disk(rng.standard_normal((32_000, 64), np.float32)), [], Indexed.__init__
    monkeypatch.setattr(Indexed, "__init__", lambda *given: built.append(len(given[2])) or build(*given))
    Q, index = np.array(X[::400]), Index(X, algorithm="brute")
    expected, held = Index(np.array(X), algorithm="brute").query(Q, 3), allocated(index)
    built.clear()
    assert_array_equal(index.query(Q, 3), expected)
    assert 0 < held < X.nbytes / 8 and 0 < sum(built) < 0.7 * len(X)
    index._shards[0].store._room = held // 2  # as if the layouts had grown
    assert_array_equal(index.query(Q, 3), expected)
    assert allocated(index) <= held // 2


def test_only_large_read_only_maps_stay_on_disk(on_disk, monkeypatch):
    monkeypatch.setattr(mapped, "SMALL_BYTES", 8000)
    X = on_disk(np.zeros((2000, 2)))
    for rows in (X, np.asarray(X), X[::2, ::-1]):
        assert is_out_of_core(rows)
    picked = X[np.arange(2000)]  # still of the class np.memmap
    picked.setflags(write=False)
    for rows in (X[:500], picked, np.load(X.filename, mmap_mode="r+")):
        assert not is_out_of_core(rows)


def test_what_joblib_maps_for_its_workers_is_in_memory():
    def look(rows):
        from vicinal._data import is_out_of_core, mapped

        mapped.SMALL_BYTES, usual = 0, mapped.SMALL_BYTES
        try:
            return type(rows), rows.flags.writeable, is_out_of_core(rows)
        finally:
            mapped.SMALL_BYTES = usual

    assert joblib.Parallel(2, max_nbytes=0)([joblib.delayed(look)(np.zeros((99, 2)))]) == [(np.memmap, False, False)]


def test_saving(on_disk, rng, tmp_path):
    X, y = rng.integers(0, 5, (3000, 2)).astype(float), rng.integers(0, 3, 3000)
    model = KNeighborsClassifier().fit(on_disk(X), y)
    vicinal.save(model, tmp_path / "model.vicinal")
    joblib.dump(model, tmp_path / "model.joblib")
    for loaded in (vicinal.load(tmp_path / "model.vicinal"), joblib.load(tmp_path / "model.joblib", mmap_mode="r")):
        assert_array_equal(loaded.predict_proba(X[:20]), model.predict_proba(X[:20]))


def test_what_needs_all_rows_reads_them(on_disk, rng):
    X = rng.normal(size=(2500, 1))
    for options in ({}, {"adaptive": True}):
        ours, local = (KernelDensity(bandwidth=0.2, **options).fit(rows) for rows in (on_disk(X), X))
        assert_allclose(ours.cdf([0.0, 1.0]), local.cdf([0.0, 1.0]))
    y = np.arange(2500) % 3
    model = KNeighborsClassifier().fit(on_disk(X[:2000]), y[:2000]).partial_fit(on_disk(X[2000:]), y[2000:])
    assert_array_equal(model.predict_proba(X[::9]), KNeighborsClassifier().fit(X, y).predict_proba(X[::9]))


@pytest.mark.parametrize("queries", [None, "queries.npy", "queries.csv"])
def test_command(rng, tmp_path, capsys, monkeypatch, queries):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vicinal.study.array_neighbors._NUMBERS_AT_ONCE", 2000)
    X, Q = rng.integers(0, 20, (2500, 2)).astype(float), rng.normal(size=(30, 2))
    np.save("rows.npy", X)
    np.save("queries.npy", Q)
    np.savetxt("queries.csv", Q, delimiter=",")
    with pytest.raises(SystemExit):
        main(["neighbors", "rows.npy", *([queries] if queries else []), "-k", "3"])
    out, remarks = capsys.readouterr()
    assert "in place" in remarks
    found, (distances, rows) = pl.read_csv(io.StringIO(out)), Index(X).query(Q if queries else None, 3)
    assert_array_equal(found["line"], np.arange(1, len(rows) + 1).repeat(3))
    assert_array_equal(found["neighbor_line"], rows.ravel() + 1)
    assert_allclose(found["distance"], distances.ravel())


USES = {
    "query": lambda X: functools.partial(Index(X).query, [[0.0, 0.0]]),
    "pickle": lambda X: functools.partial(pickle.dumps, Index(X)),
    "add": lambda X: functools.partial(Index(X).add, [[0.0, 0.0]]),
    "after add": lambda X: functools.partial(Index(X).extended([[1.0, 1.0]]).query, [[0.0, 0.0]]),
    "density": lambda X: functools.partial(KernelDensity(bandwidth=1.0).fit(X).score_samples, [[0.0, 0.0]]),
    "table": lambda X: (
        NearestNeighbors(metric="precomputed").fit(as_strided(X, (70, 70), (8, 8), True, False)).kneighbors
    ),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("change", ["shorter", "one value"])
def test_a_file_that_has_changed_is_named(on_disk, rng, use, change, monkeypatch):
    monkeypatch.setattr(mapped, "_KEPT_SHARE", 9)
    X = on_disk(rows := rng.random((2500, 2)))
    os.utime(X.filename, (0, 0))
    call, rows[1, 1] = USES[use](X), 7
    call()
    np.save(X.filename, rows[:5] if change == "shorter" else rows)
    with pytest.raises(ValueError, match=r"0\.npy has changed"):
        call()


@pytest.mark.skipif(os.name == "nt", reason="a mapped file cannot be replaced")
def test_a_file_that_is_replaced_or_deleted_is_still_mapped(on_disk, rng):
    X = on_disk(rows := rng.random((2500, 2)))
    index = Index(X)
    os.replace(on_disk(rows[:5]).filename, X.filename)
    assert_array_equal(index.query(rows[:9], 3), Index(rows).query(rows[:9], 3))


@pytest.mark.parametrize("metric", ["euclidean", "seuclidean"])
def test_changes_leave_the_file_on_disk(on_disk, rng, monkeypatch, metric):
    monkeypatch.setattr(mapped, "SHARD_BYTES", 1 << 19)
    X, more = on_disk(rng.integers(0, 999, (100_000, 32)).astype("i2")), rng.uniform(0, 999, (50, 32))

    def changed(rows):
        index = Index(rows, metric, n_jobs=1)
        index.add(more)
        index.remove([3, 100_001] if metric == "euclidean" else [])
        before = index.query(more[:3], 4)
        index._compacted(None)
        index.add(more[:2])
        return *before, *index.query(more[:3], 4), index.row_numbers

    assert peak_bytes(lambda: changed(X)) < X.size * 4 * 0.7
    for ours, theirs in zip(changed(X), changed(np.array(X)), strict=True):
        assert_array_equal(ours, theirs)


def test_a_changed_file_answers_for_its_own_rows_and_is_saved(on_disk, rng, tmp_path):
    X = rng.integers(0, 30, (2500, 2)).astype(float)
    index, local = Index(on_disk(X)), Index(X)
    for each in (index, local):
        each.add(X[:40] + 0.5)
        each.remove(np.arange(0, 2540, 3))
    vicinal.save(index, tmp_path / "index")
    for each in (vicinal.load(tmp_path / "index"), pickle.loads(pickle.dumps(index)), index):
        assert_array_equal(each.query(None, 3), local.query(None, 3))
        assert_array_equal(each.query_radius(None, 1)[1], local.query_radius(None, 1)[1])
