"""Memory of the index and of queries. All of Vicinal's is in NumPy arrays, which tracemalloc sees."""

import gc
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks import ours
from benchmarks.datasets import Arrays, clusters
from benchmarks.markdown import Table, megabytes, times
from benchmarks.workloads import Workload, load_each

QUERY_COUNTS = (4_000, 16_000)


def _rounded(offset: int) -> Arrays:
    X, Q = clusters(30_000, 128, max(QUERY_COUNTS))
    X, Q = (np.clip(rows * (30 / X.std()), -128, 127).round() + offset for rows in (X, Q))
    return X, Q


WORKLOADS = [
    Workload(f"clusters-{d}-{dtype}", partial(clusters, n, d, max(QUERY_COUNTS), near=12), dtype)
    for n, d in [(50_000, 16), (20_000, 50), (10_000, 256)]
    for dtype in ("float32", "float64")
] + [
    Workload("clusters-128-float16", partial(_rounded, 0), "float16"),
    Workload("clusters-128-float16-large", partial(clusters, 100_000, 128, max(QUERY_COUNTS)), "float16"),
    Workload("clusters-128-uint8", partial(_rounded, 128), "uint8"),
    Workload("clusters-128-int8-cosine", partial(_rounded, 0), "int8", metric="cosine"),
]

INTRODUCTION = """\
What the index holds after a query, its copy of the rows included, and the peak while it is built, both over the size of
the input. Then the peak of a query beyond its result."""


def run(only: str) -> None:
    table = Table(INTRODUCTION)
    ratios = {}
    for name, problem in load_each(WORKLOADS, only, table.remarks):
        X, Q, k = problem.X, problem.Q, problem.k
        for algorithm in ours.ALGORITHMS if X.itemsize > 2 else ["auto"]:
            build = partial(ours.index, problem, X, algorithm)
            build().query(Q[: min(QUERY_COUNTS)], k)  # the compiler's memory is not the index's
            index, held, build_peak = traced(build)
            workspaces = {}
            for count in QUERY_COUNTS:
                result, kept, peak = traced(partial(index.query, Q[:count], k))
                result_size = sum(part.nbytes for part in result)
                held += kept - result_size  # anything that the index builds on first use
                workspaces[f"{count:,} queries"] = megabytes(peak - result_size)
            ratios[f"{name}, {algorithm}"] = held / X.nbytes
            table.add(
                {
                    "rows": problem.columns()["rows"],
                    "algorithm": algorithm,
                    "held": times(held / X.nbytes),
                    "building": times(build_peak / X.nbytes),
                    **workspaces,
                }
            )
    table.summarise("Held", ratios)
    table.close()


def traced(function: Callable[[], Any]) -> tuple[Any, int, int]:
    """The function's result, the bytes that it left allocated, and their peak."""
    tracemalloc.start()
    try:
        result = function()
        gc.collect(1)  # its cycles are young, and a full collection is slow with Numba loaded
        return result, *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
