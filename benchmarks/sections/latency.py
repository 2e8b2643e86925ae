"""Small calls: searches beside SciPy's tree, and predicting one row at a time."""

from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import sklearn.neighbors
from scipy.spatial import cKDTree

import vicinal
from benchmarks.markdown import Table, duration, times
from benchmarks.timing import settle, timed
from benchmarks.workloads import SEARCH, load_each
from vicinal import Index, spatial

NAMES = ("usps", "optdigits", "pendigits", "letter", "shuttle", "glove", "igea", "clusters-16")
CALLS = 50
CLASSES = 10
ROUNDS = 20

SEARCHES = f"""\
Uniform rows in three columns. A time is the mean over {CALLS} different inputs, in the best of {ROUNDS} rounds."""

INTRODUCTION = f"""\
`KNeighborsClassifier.predict` on one row: the median of {CALLS} calls on different rows, with {CLASSES} arbitrary
classes. scikit-learn runs its fastest algorithm. Both keep the default `n_jobs`."""


def run(only: str) -> None:
    _run_searches(only)
    _run_predictions(only)


def _run_searches(only: str) -> None:
    table, rng = Table(SEARCHES), np.random.default_rng(0)
    X, points, sets = rng.random((100_000, 3)), list(rng.random((CALLS, 3))), list(rng.random((CALLS, 100, 3)))
    theirs, index, ours, rows = cKDTree(X), Index(X), spatial.cKDTree(X), [point[None] for point in points]
    races = {
        "one radius query, about 10 of 100,000 rows": [
            (lambda x: theirs.query_ball_point(x, 0.03), points),
            (lambda Q: index.query_radius(Q, 0.03), rows),
            (lambda x: ours.query_ball_point(x, 0.03), points),
        ],
        "one query, k = 10 of 100,000 rows": [
            (lambda x: theirs.query(x, 10), points),
            (lambda Q: index.query(Q, 10), rows),
            (lambda x: ours.query(x, 10), points),
        ],
        **{
            f"building and asking 100 points, k = {k}": [
                (lambda X, kind=kind, k=k: kind(X).query(X, k), sets) for kind in (cKDTree, Index, spatial.cKDTree)
            ]
            for k in (1, 5, 10)
        },
    }
    for name in (name for name in races if only in name):
        peer, *own = np.min([[_mean_time(*each) for each in races[name]] for _ in range(ROUNDS)], axis=0)
        cells = [f"{duration(seconds)} ({times(peer / seconds)})" for seconds in own]
        table.add({"call": name, "SciPy's `cKDTree`": duration(peer), "`Index`": cells[0], "`spatial`": cells[1]})
    table.close()


def _mean_time(call: Callable[[np.ndarray], object], inputs: list[np.ndarray]) -> float:
    return timed(lambda: [call(each) for each in inputs])[0] / len(inputs)


def _run_predictions(only: str) -> None:
    table = Table(INTRODUCTION)
    speed_ups = {}
    for name, problem in load_each([load for load in SEARCH if load.name in NAMES], only, table.remarks):
        X, y = problem.X, np.arange(len(problem.X)) % CLASSES
        own = _latency(vicinal.KNeighborsClassifier(problem.k).fit(X, y), problem.Q)
        peer, algorithm = min(
            (_latency(sklearn.neighbors.KNeighborsClassifier(problem.k, algorithm=kind).fit(X, y), problem.Q), kind)
            for kind in ("brute", "kd_tree", "ball_tree")
        )
        speed_ups[name] = peer / own
        table.add(
            {
                "workload": name,
                "rows": problem.columns()["rows"],
                "k": str(problem.k),
                "scikit-learn": f"{duration(peer)} ({algorithm})",
                "Vicinal": duration(own),
                "speed-up": times(speed_ups[name]),
            }
        )
    table.summarise("Speed-up", speed_ups)
    table.close()


def _latency(model: Any, Q: np.ndarray) -> float:
    model.predict(Q[:1])  # compiles
    settle()
    return median(timed(model.predict, Q[row : row + 1])[0] for row in np.linspace(0, len(Q) - 1, CALLS, dtype=int))
