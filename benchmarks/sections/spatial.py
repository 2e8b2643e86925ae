"""`vicinal.spatial.KDTree` beside SciPy's, method by method."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import spatial

from benchmarks.datasets import real, uniform
from benchmarks.markdown import Table, duration, times
from benchmarks.timing import best_in_turn
from benchmarks.workloads import Workload, load_each
from vicinal.spatial import KDTree

WORKLOADS = [
    Workload("igea", partial(real, "igea", 60_000), "float64", k=15, task="radius"),
    Workload("uniform-6", partial(uniform, 30_000, 6, 30_000), "float64", k=15, task="radius"),
    Workload("periodic-3", partial(uniform, 60_000, 3, 60_000), "float64", k=15, task="radius"),
]

# Each takes a tree, another of the queries, and a radius.
METHODS: dict[str, Callable[[Any, Any, float], Any]] = {
    "query": lambda tree, other, r: tree.query(other.data, 10, workers=-1)[0],
    "query, bounded": lambda tree, other, r: tree.query(other.data, 10, distance_upper_bound=r / 2, workers=-1)[0],
    "query_ball_point": lambda tree, other, r: tree.query_ball_point(other.data, r, workers=-1),
    "query_ball_point, lengths": lambda tree, other, r: tree.query_ball_point(
        other.data, r, workers=-1, return_length=True
    ),
    "query_ball_tree": lambda tree, other, r: other.query_ball_tree(tree, r),
    "query_pairs": lambda tree, other, r: tree.query_pairs(r),
    "query_pairs, ndarray": lambda tree, other, r: tree.query_pairs(r, output_type="ndarray"),
    "count_neighbors": lambda tree, other, r: other.count_neighbors(tree, r),
    "count_neighbors, 10 radii": lambda tree, other, r: other.count_neighbors(tree, np.linspace(0, 1.5 * r, 10)),
    "sparse_distance_matrix": lambda tree, other, r: other.sparse_distance_matrix(tree, r),
    "sparse_distance_matrix, coo": lambda tree, other, r: other.sparse_distance_matrix(tree, r, 2, "coo_matrix"),
}

INTRODUCTION = """\
Each method of trees that are already built, and the build itself, beside SciPy's with `workers=-1` where it takes that.
k is 10, and a ball holds about 15 rows. Containers are the default ones unless named."""


def run(only: str) -> None:
    table, speed_ups = Table(INTRODUCTION), {}
    for name, problem in load_each(WORKLOADS, only, table.remarks):
        kinds = [partial(kind, boxsize=1 if "periodic" in name else None) for kind in (KDTree, spatial.KDTree)]
        trees = [(kind(problem.X), kind(problem.Q), problem.radius) for kind in kinds]
        races = {"build": [partial(kind, problem.X) for kind in kinds]}
        races |= {label: [partial(_summary, method, *each) for each in trees] for label, method in METHODS.items()}
        for label, race in races.items():
            (own, ours), (peer, theirs) = best_in_turn(*race)
            if label != "build":
                np.testing.assert_allclose(ours, theirs, rtol=1e-12)
            speed_ups[case := f"{name}, {label}"] = peer / own
            table.add({"case": case, "SciPy": duration(peer), "Vicinal": duration(own), "speed-up": times(peer / own)})
    table.summarise("Speed-up", speed_ups)
    table.close()


def _summary(method: Callable, *arguments: Any) -> Any:
    """Enough of the result to compare. Containers are freed on the clock, and so do not slow the next contender."""
    result = method(*arguments)
    if hasattr(result, "nnz"):
        return result.nnz
    if np.isscalar(result) or (isinstance(result, np.ndarray) and result.dtype.kind == "f"):
        return result
    if isinstance(result, set):
        return len(result)
    return result.sum() if getattr(result, "dtype", object) == np.intp else sum(map(len, result[::100]))
