"""On worker processes, over loopback."""

import contextlib
import logging.handlers
import os
import platform
import socket
import socketserver
import threading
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


@contextlib.contextmanager
def slow_relay(address, bytes_per_second):
    """Another address on loopback for a scheduler, from which data comes slowly."""

    def pump(source, target, pause):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 14):
                time.sleep(len(data) * pause)
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as scheduler:
                threading.Thread(target=pump, args=(self.request, scheduler, 0), daemon=True).start()
                pump(scheduler, self.request, 1 / bytes_per_second)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"tcp://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.fixture(scope="class")
def client():
    # The workers then find the kernels compiled.
    KNeighborsClassifier().fit(da.from_array(X), y).predict(Q)
    complaints, log = logging.handlers.BufferingHandler(10**6), logging.getLogger("distributed.scheduler")
    with two_workers() as client:
        log.addHandler(complaints)
        yield client
        log.removeHandler(complaints)
    assert not [record.getMessage() for record in complaints.buffer if "run_spec" in record.getMessage()]


class TestWarm:
    def test_shards_are_built_once_and_stay(self, client):
        def watch():
            from vicinal.search.shard import Indexed

            build, start, Indexed.built, Indexed.threads = Indexed.__init__, threading.Thread.start, [], []
            Indexed.__init__ = lambda self, *given: Indexed.built.append(len(given[1])) or build(self, *given)
            threading.Thread.start = lambda self: Indexed.threads.append(self.name) or start(self)

        def seen():
            from vicinal.search.shard import Indexed

            return list(Indexed.built), Indexed.threads.count("vicinal")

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

    def test_dask_knows_the_size_of_a_shard(self, client):
        rows, before = np.random.default_rng(0).normal(size=(20_000, 2)), set(client.who_has())
        for build in (Index, KernelDensity(bandwidth=1.0).fit):
            model, sizes = build(da.from_array(rows)), client.nbytes(summary=False)
            assert model and sum(size for key, size in sizes.items() if key not in before) > rows.nbytes
            before |= set(sizes)

    def test_a_download_may_outlast_the_looks_at_the_workers(self, client):
        rows = np.random.default_rng(0).normal(size=(4000, 2))
        expected = Index(rows).query(Q, 100)  # 480 kB, which take a second
        with slow_relay(client.scheduler.address, 400_000) as address, Client(address):
            assert_array_equal(Index(da.from_array(rows)).query(Q, 100), expected)

    def test_workers_that_keep_dying_end_the_search(self, client, monkeypatch):
        index = Index(da.from_array(X))
        monkeypatch.setattr("vicinal._data.cluster.Placed._attempt", lambda *_: None)
        with pytest.raises(RuntimeError, match="lost 8 times"):
            index.query(Q)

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
    # No prebuilt kernel checks bounds.
    with two_workers(env={"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_BOUNDSCHECK": "1"}) as client:
        assert set(client.run(lambda: __import__("numba").config.CACHE_DIR).values()) == {str(tmp_path)}
        index = Index(da.from_array(X, chunks=(700, 2)))
        found = index.query(Q, 9)
    assert list(tmp_path.rglob("*.kernel"))
    assert_array_equal(found, Index(X).query(Q, 9))
    assert_array_equal(index.query(Q, 9), found)  # with the cluster gone, the local scheduler builds the shards again
