"""Predicting one row at a time."""

from statistics import median
from typing import Any

import numpy as np
import sklearn.neighbors

import vicinal
from benchmarks.markdown import Table, duration, times
from benchmarks.timing import settle, timed
from benchmarks.workloads import SEARCH, load_each

NAMES = ("usps", "optdigits", "pendigits", "letter", "shuttle", "glove", "igea", "clusters-16")
CALLS = 50
CLASSES = 10

INTRODUCTION = f"""\
`KNeighborsClassifier.predict` on one row: the median of {CALLS} calls on different rows, with {CLASSES} arbitrary
classes. scikit-learn runs its fastest algorithm. Both keep the default `n_jobs`."""


def run(only: str) -> None:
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
