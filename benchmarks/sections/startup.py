"""The first process after installing, and what prebuilt kernels lose to those compiled for this very processor."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.datasets import MissingDataError, path_of
from benchmarks.markdown import Table, duration, times
from benchmarks.timing import settle, timed
from vicinal._runtime.cache import prebuilt_contents

ROWS, QUERIES = 5_000, 500
RUNS = 3

INTRODUCTION = f"""\
Wall time of a new process that imports an estimator, fits {ROWS:,} rows of noise and answers {QUERIES}; the best of
{RUNS}. Each starts with empty caches for kernels and for Matplotlib, so it has only what the wheel brought."""

PROGRAM = """
import numpy as np
from {module} import {name}

X = (np.random.default_rng(0).standard_normal(({rows}, {width})) * 20 % 100).astype("{dtype}")
y, Q = X[:, 0] > 50, X[:{queries}]
{name}{call}
"""

_PREDICT = "().fit(X, y).predict(Q)"
# scikit-learn's module, the name, the rest of the call, the width and the type.
CASES = [
    *((None, "Index", "(X).query(Q, 5)", width, "float64") for width in (3, 32, 256)),
    *(("neighbors", "KNeighborsClassifier", _PREDICT, width, "float64") for width in (3, 32, 256)),
    *(("neighbors", "KNeighborsClassifier", _PREDICT, 128, dtype) for dtype in ("float32", "uint8", "int64")),
    *(
        ("neighbors", "KNeighborsClassifier", f"(metric={metric!r}).fit(X, y).predict(Q)", 32, "float32")
        for metric in ("manhattan", "chebyshev", "cosine")
    ),
    ("neighbors", "KNeighborsRegressor", "(weights='distance').fit(X, y).predict(Q)", 8, "float64"),
    ("neighbors", "RadiusNeighborsClassifier", "(10).fit(X, y).predict(Q)", 3, "float64"),
    ("neighbors", "NearestNeighbors", "().fit(X).kneighbors(Q)", 8, "float32"),
    ("neighbors", "KDTree", "(X).query(Q, 5)", 3, "float64"),
    ("neighbors", "KernelDensity", "(bandwidth=5).fit(X).score_samples(Q)", 2, "float64"),
    ("neighbors", "LocalOutlierFactor", "().fit(X)", 8, "float64"),
    ("cluster", "DBSCAN", "(3).fit(X)", 3, "float64"),
    ("impute", "KNNImputer", "().fit(X).transform(np.where(Q > 90, np.nan, Q))", 8, "float64"),
]

SEARCH_INTRODUCTION = f"""
CPU time of fit + query on noise, with one thread and k = 10, under kernels prebuilt for this processor's vector level
and under those compiled for the processor itself. Each is the best of {RUNS} runs in each of {RUNS} processes."""

SEARCH_PROGRAM = """
import time, timeit
import numpy as np
from vicinal._runtime import cache
cache.PREBUILT_FOLDER /= {folder!r}
from vicinal import Index

for metric, rows, width, queries in {searches}:
    X, Q = np.split(np.random.default_rng(0).standard_normal((rows + queries, width), "float32"), [rows])
    search = lambda: Index(X, metric, n_jobs=1).query(Q, 10)
    search()
    print(min(timeit.repeat(search, timer=time.process_time, repeat={runs}, number=1)))
"""

# The metric, rows, width and queries.
SEARCHES = [
    ("euclidean", 200_000, 3, 100_000),
    ("euclidean", 50_000, 32, 5_000),
    ("euclidean", 20_000, 256, 2_000),
    ("manhattan", 20_000, 32, 2_000),
]


def run(only: str) -> None:
    if not prebuilt_contents():
        print("This installation has no prebuilt kernels. `make bench` builds a wheel, and measures that.")
        return
    _first_processes(only)
    _searches(only)


def _first_processes(only: str) -> None:
    table, ratios = Table(INTRODUCTION), {}
    for peer, name, call, width, dtype in CASES:
        if only in (label := f"`{name}{call.partition('.')[0]}`, {width} × {dtype}"):
            parts = {"name": name, "call": call, "rows": ROWS, "queries": QUERIES, "width": width, "dtype": dtype}
            modules = ["vicinal", f"sklearn.{peer}"] if peer else ["vicinal"]
            (ours, compiled), *theirs = _best(*(["-c", PROGRAM.format(module=each, **parts)] for each in modules))
            if theirs:
                ratios[label] = ours / theirs[0][0]
            table.add(_row(label, ours, compiled, ratios.get(label)))
    if only in (label := "report on penguins"):
        try:
            data = str(path_of("files/penguins", ".csv"))
            table.add(_row(label, *_best(["-m", "vicinal", "report", data, "--target", "species"])[0], None))
        except MissingDataError as error:
            table.remarks.append(f"No {label}: {error}")
    table.summarise("Time over scikit-learn's", ratios)
    table.close()


def _searches(only: str) -> None:
    labelled = {f"search, {each[0]}, {each[1]:,} × {each[2]}": each for each in SEARCHES}
    if not (chosen := {label: each for label, each in labelled.items() if only in label}):
        return
    table, ratios = Table(SEARCH_INTRODUCTION), {}
    programs = [SEARCH_PROGRAM.format(folder=each, searches=[*chosen.values()], runs=RUNS) for each in (".", "absent")]
    with tempfile.TemporaryDirectory() as folder:
        seconds = [[_python(["-c", program], folder).split() for program in programs] for _ in range(RUNS)]
    for label, prebuilt, host in zip(chosen, *np.array(seconds, float).min(axis=0), strict=True):
        ratios[label] = prebuilt / host
        table.add(
            {"call": label, "prebuilt": duration(prebuilt), "host": duration(host), "ratio": times(ratios[label])}
        )
    table.summarise("Time of prebuilt kernels over the host's", ratios)
    table.close()


def _row(label: str, seconds: float, compiled: int, ratio: float | None) -> dict[str, str]:
    peer, share = (duration(seconds / ratio), times(ratio)) if ratio else ("", "")
    return {"call": label, "time": duration(seconds), "scikit-learn": peer, "ratio": share, "compiled": str(compiled)}


def _best(*commands: list[str]) -> list[tuple[float, int]]:
    """They take turns, so that a spell of noise does not hit only one."""
    return [min(runs) for runs in zip(*([_once(each) for each in commands] for _ in range(RUNS)), strict=True)]


def _once(arguments: list[str]) -> tuple[float, int]:
    """The time, and the number of kernels that were compiled."""
    with tempfile.TemporaryDirectory() as folder:
        settle()
        return timed(_python, arguments, folder)[0], len(list(Path(folder).rglob("*.kernel")))


def _python(arguments: list[str], folder: str) -> str:
    """What a new process prints. It works in the folder, and keeps its caches there."""
    variables = os.environ | {"NUMBA_CACHE_DIR": folder, "MPLCONFIGDIR": folder}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True, text=True).stdout
