"""A new process that imports, fits and predicts."""

import os
import subprocess
import sys
import tempfile

from benchmarks.markdown import Table, duration
from benchmarks.timing import settle, timed

ROWS = 5_000
WIDTHS = (3, 32, 256)
WARM_RUNS = 2

PROGRAM = """
import numpy as np
from {module} import KNeighborsClassifier

X = np.random.default_rng(0).standard_normal(({rows}, {width}))
KNeighborsClassifier().fit(X, X[:, 0] > 0).predict(X)
"""

INTRODUCTION = f"""\
Wall time of a new process that imports `KNeighborsClassifier`, then fits and predicts {ROWS:,} rows of noise. The first
run has an empty `NUMBA_CACHE_DIR`, and compiles; later ones (best of {WARM_RUNS}) load from it."""


def run(only: str) -> None:
    table = Table(INTRODUCTION)
    for width in WIDTHS:
        if only not in (name := f"noise-{width}"):
            continue
        with tempfile.TemporaryDirectory() as cache:
            first = _process_time("vicinal", width, cache)
            later, peer = (
                min(_process_time(module, width, cache) for _ in range(WARM_RUNS))
                for module in ("vicinal", "sklearn.neighbors")
            )
        table.add(
            {"workload": name, "first run": duration(first), "later": duration(later), "scikit-learn": duration(peer)}
        )
    table.close()


def _process_time(module: str, width: int, cache: str) -> float:
    command = [sys.executable, "-c", PROGRAM.format(module=module, rows=ROWS, width=width)]
    settle()
    return timed(lambda: subprocess.run(command, env={**os.environ, "NUMBA_CACHE_DIR": cache}, check=True))[0]
