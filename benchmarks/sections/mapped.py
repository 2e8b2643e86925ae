"""A file of 8 GB, searched in a process that may allocate 2 GB, and the same rows searched in memory."""

import multiprocessing
import resource
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.datasets import clusters, noise
from benchmarks.markdown import Table, duration, megabytes
from benchmarks.peak import PeakMemory
from benchmarks.timing import timed
from vicinal import Index

FILE_BYTES, CAP, WIDTH, K = 8 * 10**9, 2 * 10**9, 128, 10
QUERY_COUNTS = (1, 2_000)
STRETCH = 125_000

SOURCES = {
    "noise": lambda: noise(STRETCH, WIDTH, max(QUERY_COUNTS)),
    "clusters": lambda: clusters(STRETCH, WIDTH, max(QUERY_COUNTS), near=12),
}

INTRODUCTION = f"""\
{FILE_BYTES / 1e9:g} GB of float32 in {WIDTH} columns, k = {K}. A process maps the file under an `RLIMIT_DATA` of
{CAP / 1e9:g} GB, which caps all its private memory; another process holds an index of the same rows in memory. The file
lies in the system's cache. A rate is the mapped index's speed as a share of the other's."""


class Run(NamedTuple):
    fit: float
    queries: list[float]
    answers: list[tuple[np.ndarray, np.ndarray]]
    peak: int


def run(only: str) -> None:
    table = Table(INTRODUCTION)
    for name in (name for name in SOURCES if only in name):
        with tempfile.TemporaryDirectory() as folder:
            if lack := _what_is_lacking(folder):
                table.remarks.append(f"Skipped {name}: it needs {lack}.")
                continue
            Q = _write(path := Path(folder, "rows.npy"), name)
            mapped, held = (_in_new_process(path, Q, is_mapped) for is_mapped in (True, False))
        np.testing.assert_equal(mapped.answers, held.answers)
        for count, ours, theirs in zip(QUERY_COUNTS, mapped.queries, held.queries, strict=True):
            table.add(
                {
                    "rows": name,
                    "queries": f"{count:,}",
                    "mapped: fit, query": f"{duration(mapped.fit)}, {duration(ours)}",
                    "in memory": f"{duration(held.fit)}, {duration(theirs)}",
                    "rate": f"{(held.fit + theirs) / (mapped.fit + ours):.0%}",
                    "query alone": f"{theirs / ours:.0%}",
                    "peak allocated": megabytes(mapped.peak),
                }
            )
    table.close()


def _what_is_lacking(folder: str) -> str | None:
    if sys.platform != "linux":
        return "Linux, where the cap holds"
    if shutil.disk_usage(folder).free < 1.2 * FILE_BYTES:
        return f"{1.2 * FILE_BYTES / 1e9:g} GB free in {Path(folder).parent}"
    if psutil.virtual_memory().available < 2 * FILE_BYTES:
        return f"{2 * FILE_BYTES / 1e9:g} GB of memory for the comparison"
    return None


def _write(path: Path, name: str) -> np.ndarray:
    """Drawing two billion numbers is slow, so each row mixes two of a stretch: of one cluster, or both of noise."""
    base, Q = (part.astype(np.float32) for part in SOURCES[name]())
    rng, n_rows = np.random.default_rng(0), FILE_BYTES // (4 * WIDTH)
    partners = Index(base).query(None, 100)[1] if name == "clusters" else rng.integers(STRETCH, size=(STRETCH, 100))
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (n_rows, WIDTH)})
        for number in range(n_rows // STRETCH):
            share, others = rng.random((STRETCH, 1), np.float32), base[partners[:, number % 100]]
            own, their = (1 - share, share) if name == "clusters" else (np.sqrt(1 - share), np.sqrt(share))
            file.write((own * base + their * others).astype("<f4", copy=False))
    return Q


def _in_new_process(path: Path, Q: np.ndarray, is_mapped: bool) -> Run:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, path, Q, is_mapped).result()


def _measure(path: Path, Q: np.ndarray, is_mapped: bool) -> Run:
    if is_mapped:
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    # An index copies a map that is writable.
    X = np.load(path, mmap_mode="r" if is_mapped else "r+")
    for count in QUERY_COUNTS:
        Index(X[: 5 * STRETCH]).query(Q[:count], K)  # loads the kernels
    with PeakMemory(lambda: psutil.Process().memory_info().data) as peak:
        fit, index = timed(Index, X)
        times, answers = zip(*(timed(index.query, Q[:count], K) for count in QUERY_COUNTS), strict=True)
    return Run(fit, list(times), list(answers), peak.bytes)
