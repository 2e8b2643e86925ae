"""The share of a call that more cores cannot shorten, and where it lies."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import numpy as np

import vicinal
from benchmarks.amdahl import THREADS, Call, Trace
from benchmarks.datasets import Arrays, clusters, noise
from benchmarks.machine import THREADS as CORES
from benchmarks.markdown import Table, duration, times
from benchmarks.timing import best_of

REPEAT_FOR = 1.0  # CPU seconds, for 4,000 samples
ROWS = 20_000

INTRODUCTION = f"""\
Each call plans its work for {THREADS} threads and runs the tasks one after another, timed by the CPU clock. The share
is the sum of what runs outside parallel regions, of what idle threads cost in regions with few or uneven tasks, and of
what tasks do under the GIL, which is sampled. Gains are over a run planned for one thread. The model leaves out memory
bandwidth and the time to wake threads; the last column is measured on this machine."""


def _search(source: Callable[[], Arrays], k: int, own_rows: bool = False) -> Call:
    X, Q = (rows.astype(np.float32) for rows in source())
    return lambda n_jobs: vicinal.Index(X, n_jobs=n_jobs).query(None if own_rows else Q, k)


def _labelled(d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, labels and queries. Each of three classes is a mixture of ten overlapping clusters."""
    rng = np.random.default_rng(0)
    cluster = rng.integers(30, size=2 * ROWS)
    X = rng.standard_normal((30, d))[cluster] * 4 / np.sqrt(d) + rng.standard_normal((2 * ROWS, d))
    return X[:ROWS], cluster[:ROWS] % 3, X[ROWS:]


def _estimator(name: str, d: int, method: str | None, **options: object) -> Call:
    X, y, Q = _labelled(d)

    def call(n_jobs: int) -> object:
        model = getattr(vicinal, name)(n_jobs=n_jobs, **options).fit(X, y)
        return method and getattr(model, method)(Q)

    return call


def _bayes_error() -> Call:
    X, y, _ = _labelled(16)
    return lambda n_jobs: vicinal.bayes_error(X, y, n_jobs=n_jobs)


WORKLOADS: dict[str, Callable[[], Call]] = {
    "search clusters-3": partial(_search, partial(clusters, 700_000, 3, 700_000), 1),
    "search clusters-6": partial(_search, partial(clusters, 200_000, 6, 50_000), 50),
    "search clusters-20": partial(_search, partial(clusters, 120_000, 20, 20_000), 15),
    "search clusters-20, large": partial(_search, partial(clusters, 500_000, 20, 200_000), 15),
    "search near-384": partial(_search, partial(clusters, 80_000, 384, 8_000, near=24), 20),
    "search noise-96": partial(_search, partial(noise, 150_000, 96, 8_000), 10),
    "search noise-768": partial(_search, partial(noise, 30_000, 768, 4_000), 10),
    "own rows, 3 columns": partial(_search, partial(clusters, 500_000, 3, 1), 10, own_rows=True),
    "own rows, 16 columns": partial(_search, partial(clusters, 50_000, 16, 1), 10, own_rows=True),
    "own rows, 96 columns": partial(_search, partial(noise, 30_000, 96, 1), 10, own_rows=True),
    "density, default width, 2 columns": partial(_estimator, "KernelDensity", 2, "score_samples"),
    "density, fixed width, 2 columns": partial(_estimator, "KernelDensity", 2, "score_samples", bandwidth=0.3),
    "density, default width, 16 columns": partial(_estimator, "KernelDensity", 16, "score_samples"),
    "density, fixed width, 16 columns": partial(_estimator, "KernelDensity", 16, "score_samples", bandwidth=0.7),
    "density, ParzenClassifier": partial(_estimator, "ParzenClassifier", 16, "predict_proba"),
    "density, KNeighborsDensity": partial(_estimator, "KNeighborsDensity", 16, "score_samples"),
    "choice of k": partial(_estimator, "KNeighborsClassifierCV", 16, None),
    "bayes_error": _bayes_error,
}


def run(only: str) -> None:
    table = Table(INTRODUCTION)
    for name, call in _calls(only):
        Trace(call)  # compiles
        traces, (one, alone), (every, _) = _traces(call), best_of(_cpu_time_alone, call), best_of(call, CORES)
        row = {"call": name, "one thread": duration(alone), **_shares(traces), "regions": f"{traces[0].regions:,}"}
        row[f"gain on {THREADS}"] = times(alone / min(trace.elapsed(THREADS) for trace in traces))
        table.add(row | {f"measured on {CORES}": times(one / every)})
    table.close()


def run_profile(only: str) -> None:
    """The functions that make up each share. Watching them adds a little to it."""
    for name, call in _calls(only):
        Trace(call)  # compiles
        traces, shares = _traces(call, by_function=True), Counter[str]()
        for trace in traces:
            shares.update({function: seconds / trace.work for function, seconds in trace.functions.items()})
            shares.update({f"{function}, imbalance": share for function, share in trace.imbalances().items()})
        summary = ", ".join(f"{part} {share}" for part, share in _shares(traces).items())
        print(f"\n### {name}\n")
        table = Table(f"Of {duration(min(trace.work for trace in traces))}: {summary}.")
        for function, share in shares.most_common(25):
            table.add({"share": f"{share / len(traces):.2%}", "function": function})
        table.close()


def _cpu_time_alone(call: Call) -> float:
    start = time.thread_time()
    call(1)
    return time.thread_time() - start


def _calls(only: str) -> Iterator[tuple[str, Call]]:
    return ((name, make()) for name, make in WORKLOADS.items() if only in name)


def _traces(call: Call, by_function: bool = False) -> list[Trace]:
    traces = [Trace(call, by_function)]
    while sum(trace.work for trace in traces) < REPEAT_FOR:
        traces.append(Trace(call, by_function))
    return traces


def _shares(traces: list[Trace]) -> dict[str, str]:
    parts = {
        "serial": median(trace.serial for trace in traces),
        "imbalance": median(trace.imbalance for trace in traces),
        "GIL": np.mean([trace.under_gil for trace in traces]),
    }
    return {name: f"{share:.1%}" for name, share in {**parts, "share": sum(parts.values())}.items()}
