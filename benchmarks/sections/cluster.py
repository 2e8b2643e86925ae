"""Two Dask workers of one thread each, in processes on this machine."""

import contextlib
import math
import os
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait

from benchmarks.datasets import MissingDataError, real
from benchmarks.markdown import Table, duration, megabytes, times
from benchmarks.peak import PeakMemory
from benchmarks.timing import settle, timed
from vicinal import Index

WORKERS, K, REPEATS = 2, 10, 3
WIDTH, CHUNK = 128, 125_000
# The sizing table's workers, and its batch of queries.
WORKER_BYTES, WORKER_THREADS, BATCH = 64e9, 16, 10_000


@contextlib.contextmanager
def _cluster() -> Iterator[Client]:
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        mock.patch.dict(os.environ),  # or its workers' limits would reach the processes of later sections
        LocalCluster(n_workers=WORKERS, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _spread(client: Client, rows: np.ndarray) -> da.Array:
    """An equal part on each worker."""
    with warnings.catch_warnings(action="ignore"):
        parts = zip(np.array_split(rows, WORKERS), sorted(client.nthreads()), strict=True)
        array = da.concatenate([client.persist(da.from_array(part, -1), workers=[at]) for part, at in parts])
    wait(array)
    return array


def _best_in_turn(*functions: Callable[[], Any], repeats: int = REPEATS) -> list[tuple[float, Any]]:
    rounds = [[(settle(), timed(function))[1] for function in functions] for _ in range(repeats)]
    return [min(runs, key=lambda run: run[0]) for runs in zip(*rounds, strict=True)]


def run_speed(only: str) -> None:
    table = Table(f"MNIST as float32, k = {K}, best of {REPEATS}. The rows already lie on the workers, half on each.")
    try:
        X, Q = (part.astype(np.float32) for part in real("mnist"))
    except MissingDataError as error:
        table.remarks.append(f"Skipped: {error}.")
        return table.close()

    def add(task: str, threads: float, workers: float) -> None:
        row = {"two threads": duration(threads), "two workers": duration(workers)}
        table.add({"task": task, **row, "speed": f"{threads / workers:.0%}"})

    with _cluster() as client:
        rows, far_queries = _spread(client, X), _spread(client, Q)
        (threads, local), (workers, far) = _best_in_turn(partial(Index, X, n_jobs=WORKERS), partial(Index, rows))
        add(f"fit {len(X):,} rows", threads, workers)
        for task, queries, theirs in [
            (f"{len(Q):,} queries on the workers", far_queries, Q),
            (f"{len(Q):,} queries from the client", Q, Q),
            ("every row, left out", None, None),
            ("one query", Q[:1], Q[:1]),
        ]:
            if only in task:
                (threads, expected), (workers, found) = _best_in_turn(
                    partial(local.query, theirs, K), partial(far.query, queries, K)
                )
                np.testing.assert_equal(found, expected)
                add(task, threads, workers)
    table.close()


def _noise(n_rows: int, seed: int = 0) -> da.Array:
    return da.random.default_rng(seed).standard_normal((n_rows, WIDTH), dtype=np.float32, chunks=(CHUNK, WIDTH))


def _resident() -> int:
    return psutil.Process().memory_info().rss


def _start_watching(dask_worker: Any) -> int:
    dask_worker.peak = PeakMemory(_resident).__enter__()
    return _resident()


def _growth(client: Client, n_rows: int) -> tuple[Index, int, int, int]:
    """An index of noise; the most that a worker grows by in the end and at its peak; and the client's peak."""
    queries = _noise(1000, 1).compute()
    Index(_noise(100_000)).query(queries, K)  # loads the kernels
    before, own = client.run(_start_watching), _resident()
    with PeakMemory(_resident) as peak:
        index = Index(_noise(n_rows))
        index.query(queries, K)
    ends, peaks = client.run(_resident), client.run(lambda dask_worker: dask_worker.peak.bytes)
    held, most = (max(sizes[worker] - before[worker] for worker in before) for sizes in (ends, peaks))
    return index, held, most, peak.bytes - own


def run_memory(only: str) -> None:
    table = Table(f"Growth of resident memory, to index float32 noise of {WIDTH} columns and answer 1,000 queries.")
    for n_rows in (1_000_000, 4_000_000, 8_000_000):
        if only in str(n_rows):
            with _cluster() as client:
                _, held, peak, own = _growth(client, n_rows)
            share = n_rows * WIDTH * 4 // WORKERS
            sizes = {"a worker's rows": share, "it holds": held, "its peak": peak, "client's peak": own}
            table.add({"rows": f"{n_rows:,}", **{name: megabytes(size) for name, size in sizes.items()}})
    table.close()


def _bytes_moved(dask_worker: Any) -> int:
    return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)


def run_sizing(only: str) -> None:
    n_rows, n_queries = 4_000_000, 2_000
    with _cluster() as client:
        index, held, _, _ = _growth(client, n_rows)
        queries, n_shards = _noise(n_queries, 1).compute(), len(index._shards[0].store.spans)
        before = sum(client.run(_bytes_moved).values())
        seconds = timed(index.query, queries, K)[0]
        time.sleep(0.2)  # transfers are logged after they end
        moved = sum(client.run(_bytes_moved).values()) - before
    pair, row = seconds * WORKERS / (n_rows * n_queries), held * WORKERS / n_rows
    # Each block of queries starts on one worker, so it and its lists move to all the others.
    traffic = moved / n_queries / (WORKERS - 1)
    table = Table(
        f"Measured on {n_rows:,} rows of float32 noise in {WIDTH} columns ({n_shards} shards): {pair * 1e9:.2f} ns of "
        f"a thread for each pair of a row and a query; {row:.0f} bytes held for each row, {times(row / WIDTH / 4)} its "
        f"size; {traffic:.0f} bytes moved for each query and further worker. Calculated from those, for {BATCH:,} "
        f"queries and workers of {WORKER_BYTES / 1e9:g} GB and {WORKER_THREADS} threads, filled to 60%:"
    )
    for size in (10**7, 10**8, 10**9):
        workers = math.ceil(size * row / (0.6 * WORKER_BYTES))
        table.add(
            {
                "rows": f"{size:,}",
                "held": f"{size * row / 1e9:,.0f} GB",
                "workers": str(workers),
                "compute": duration(size * BATCH * pair / (workers * WORKER_THREADS)),
                "moved between workers": megabytes(traffic * BATCH * (workers - 1)),
            }
        )
    table.close()
