"""On worker processes, over loopback."""

import contextlib
import logging.handlers
import os
import platform
import time
import tracemalloc
from unittest import mock

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from vicinal import Index, KernelDensity, KNeighborsClassifier, KNeighborsClassifierCV, KNeighborsDensity
from vicinal._data import allocator

RANDOM = np.random.default_rng(0)
X, y, Q = RANDOM.integers(0, 50, (4000, 2)).astype(float), RANDOM.integers(0, 3, 4000), RANDOM.integers(0, 50, (300, 2))

# Without a dashboard a scheduler still serves a few pages, by default on port 8787.
LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}


@contextlib.contextmanager
def two_workers(**options):
    with (
        mock.patch.dict(os.environ),  # a LocalCluster sets its workers' variables, such as OMP_NUM_THREADS, here too
        LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="class")
def client():
    # The workers then find the kernels compiled.
    KNeighborsClassifier().fit(da.from_array(X), y).predict(Q)
    complaints, log = logging.handlers.BufferingHandler(10**6), logging.getLogger("distributed.scheduler")
    with two_workers() as client:
        log.addHandler(complaints)
        yield client
        log.removeHandler(complaints)
    assert not [record for record in complaints.buffer if "run_spec" in record.getMessage()]


class TestWarm:
    def test_shards_are_built_once_and_stay(self, client):
        def watch():
            import threading

            from vicinal.search.shard import Shard

            build, start, Shard.built, Shard.threads = Shard.__init__, threading.Thread.start, [], []
            Shard.__init__ = lambda self, *given: Shard.built.append(len(given[1])) or build(self, *given)
            threading.Thread.start = lambda self: Shard.threads.append(self.name) or start(self)

        def seen():
            from vicinal.search.shard import Shard

            return list(Shard.built), Shard.threads.count("vicinal")

        client.run(watch)
        index = Index(da.from_array(X, chunks=(500, 2)) + 0, n_jobs=4)
        after_fit = client.run(seen)
        for queries in (Q, da.from_array(Q, chunks=(7, 2)), None):
            assert_array_equal(index.query(queries, 9), Index(X).query(None if queries is None else Q, 9))
        assert client.run(seen) == after_fit
        assert sum(sum(sizes) for sizes, _ in after_fit.values()) == len(X)
        assert all(sizes and not threads for sizes, threads in after_fit.values())

    def test_rows_never_reach_the_client(self, client, monkeypatch):
        monkeypatch.setattr("vicinal._data.dask_rows.SHARD_BYTES", 1 << 23)
        rows = da.random.default_rng(0).normal(size=(1_000_000, 2), chunks=(150_000, 2))
        Index(rows[:99]).query(Q, 3)
        tracemalloc.start()
        try:
            found = Index(rows).query(Q, 3)
            assert tracemalloc.get_traced_memory()[1] < rows.nbytes / 4
        finally:
            tracemalloc.stop()
        assert_array_equal(found, Index(rows.compute()).query(Q, 3))

    def test_estimators(self, client, on_dask):
        labels = da.from_array(y, chunks=999)
        for make in (KNeighborsClassifier, lambda: KNeighborsClassifierCV([1, 5], "uniform", "euclidean", "standard")):
            ours, local = make(), make()
            if hasattr(ours, "repeats"):
                ours.repeats = local.repeats = "copies"
            expected = local.fit(X, y).predict_proba(Q)
            assert_array_equal(ours.fit(on_dask(X), labels).predict_proba(on_dask(Q)), expected)
            assert_array_equal(local.predict_proba(on_dask(Q)), expected)
        for make in (lambda: KernelDensity(bandwidth="scott"), lambda: KNeighborsDensity(3)):
            expected = (local := make().fit(X)).score_samples(Q)
            assert_allclose(make().fit(on_dask(X)).score_samples(on_dask(Q)), expected, atol=2e-8)
            assert_allclose(local.score_samples(on_dask(Q)), expected, atol=2e-8)

    def test_unknown_chunk_sizes_and_errors(self, client):
        rows = da.from_array(X, chunks=(700, 2))
        assert_array_equal(Index(rows[rows[:, 0] > 9]).query(Q, 3), Index(X[X[:, 0] > 9]).query(Q, 3))
        with pytest.raises(ValueError, match="X contains infinity"):
            Index(da.where(rows > 9, rows, np.inf))
        with pytest.raises(ValueError, match="Q contains infinity"):
            Index(rows).query(da.where(rows > 9, rows, np.inf))

    def test_dropping_a_model_frees_the_workers(self, client):
        before = set(client.who_has())
        models = Index(da.from_array(X)), KernelDensity(bandwidth=1.0).fit(da.from_array(X))
        held = set(client.who_has()) - before
        assert held
        del models
        deadline = time.monotonic() + 30
        while held & set(client.who_has()):
            assert time.monotonic() < deadline
            time.sleep(0.01)

    @pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
    def test_only_the_workers_allocator_is_set(self, client):
        allocator._trim_at_start.cache_clear()
        assert "MALLOC_TRIM_THRESHOLD_" in os.environ and allocator._trim_at_start() is None
        assert set(client.run(lambda: allocator._trim_at_start()).values()) == {65536}

    def test_a_worker_dies_during_a_query(self, client, tmp_path, monkeypatch):
        monkeypatch.setattr("vicinal._data.dask_rows._BLOCK_ENTRIES", 200)

        def die_once(block, block_id=None):
            with contextlib.suppress(FileExistsError):
                if block_id[0] == 2:
                    (tmp_path / "killed").touch(exist_ok=False)
                    os._exit(1)
            return block

        model, before = KNeighborsClassifier(9).fit(da.from_array(X, chunks=(700, 2)), y), set(client.nthreads())
        queries = da.from_array(Q, chunks=(100, 2)).map_blocks(die_once, meta=Q[:0])
        local = KNeighborsClassifier(9).fit(X, y)
        assert_array_equal(model.kneighbors(queries), local.kneighbors(Q))
        assert len(before - set(client.nthreads())) == 1
        assert_array_equal(model.predict_proba(Q), local.predict_proba(Q))


def test_allocator_is_restored_after_the_last_task(monkeypatch):
    settings = []
    monkeypatch.setattr(allocator, "_trim_at_start", lambda: 99)
    monkeypatch.setattr(allocator, "_set_thresholds", lambda _, trim: settings.append(trim))
    with allocator.keeping_freed_memory():
        with allocator.keeping_freed_memory():
            pass
        assert 99 not in settings
    assert settings[-1] == 99


def test_an_adaptive_cluster_starts_from_no_workers_and_then_closes():
    with LocalCluster(n_workers=0, processes=False, protocol="tcp://", **LOCAL) as cluster, Client(cluster):
        cluster.adapt(minimum=0, maximum=1, interval="20ms")
        Index(da.from_array(X))
        index = Index(da.from_array(X).persist())
        assert_array_equal(index.query(Q, 9), Index(X).query(Q, 9))
    with pytest.raises(RuntimeError, match="Client that is closed"):
        index.query(Q, 9)


def test_every_worker_starts_with_a_cold_cache(tmp_path):
    with two_workers(env={"NUMBA_CACHE_DIR": str(tmp_path)}) as client:
        assert set(client.run(lambda: __import__("numba").config.CACHE_DIR).values()) == {str(tmp_path)}
        index = Index(da.from_array(X, chunks=(700, 2)))
        found = index.query(Q, 9)
    assert list(tmp_path.rglob("*.kernel"))
    assert_array_equal(found, Index(X).query(Q, 9))
    assert_array_equal(index.query(Q, 9), found)  # with the cluster gone, the local scheduler builds the shards again
