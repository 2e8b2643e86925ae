"""Adding and removing rows, with queries between."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import sklearn.neighbors

import vicinal
from benchmarks.markdown import Table, duration
from benchmarks.timing import settle, timed

ROWS, BATCH, K, CLASSES = 100_000, 100, 10, 10
WIDTHS, QUERIES_PER_BATCH = (3, 16, 128), (1, 10)
# A peer's queries and refits are timed at so many evenly spread steps, and scaled up to all.
SAMPLED_STEPS = 10
REPEAT_FOR = 1.5  # seconds

INTRODUCTION = f"""\
{ROWS:,} Gaussian rows arrive in batches of {BATCH}, and after each batch comes one call with some queries, k = {K}.
"Fresh" is one build of all rows, and the same calls on a fresh build of the rows so far. The cost of changing is the
adds and queries less those fresh queries. scikit-learn refits for each batch; FAISS adds to a flat index, in float32.
Fresh queries and the peers' refits and queries are timed at {SAMPLED_STEPS} steps, and scaled up."""
REMOVALS = f"""\
Rows are removed from {ROWS:,}, and {ROWS // BATCH:,} single queries near the centre follow, k = {K}.
The window instead gains and loses {BATCH} rows before each query."""


class Way(NamedTuple):
    build: Callable[[np.ndarray, np.ndarray], Any]
    add: Callable[[Any, np.ndarray, np.ndarray], Any]
    ask: Callable[[Any, np.ndarray], Any]


WAYS = {
    "Index.add": Way(lambda X, y: vicinal.Index(X), lambda it, X, y: it.add(X), lambda it, Q: it.query(Q, K)),
    "partial_fit": Way(
        lambda X, y: vicinal.KNeighborsClassifier(K).fit(X, y),
        vicinal.KNeighborsClassifier.partial_fit,
        vicinal.KNeighborsClassifier.predict,
    ),
}
STEPS = ROWS // BATCH
SAMPLES = [(2 * sample + 1) * ROWS // (2 * SAMPLED_STEPS) for sample in range(SAMPLED_STEPS)]


def run(only: str) -> None:
    table = Table(INTRODUCTION)
    for (name, way), width, count in itertools.product(WAYS.items(), WIDTHS, QUERIES_PER_BATCH):
        if only not in f"{name}-{width}-{count}.":
            continue
        rng = np.random.default_rng(0)
        X, y, calls = (
            rng.normal(size=(ROWS, width)),
            rng.integers(CLASSES, size=ROWS),
            rng.normal(size=(STEPS, count, width)),
        )
        _stream(way, X[: 20 * BATCH], y, calls)  # compiles
        build, adds, queries, fresh = _best_times(way, X, y, calls)
        peer, (peer_adds, peer_queries) = (
            ("FAISS", _faiss(X, calls)) if name == "Index.add" else ("scikit-learn", _refits(X, y, calls))
        )
        table.add(
            {
                "way": name,
                "columns": str(width),
                "queries a call": str(count),
                "adds": duration(adds),
                "queries": duration(queries),
                "fresh build": duration(build),
                "fresh queries": duration(fresh),
                "adds, in builds": f"{adds / build:.1f}",
                "cost of changing, in builds": f"**{(adds + queries - fresh) / build:.1f}**",
                "peer's adds + queries": f"{peer}: {duration(peer_adds)} + {duration(peer_queries)}",
            }
        )
    table.close()


def run_removals(only: str) -> None:
    table = Table(REMOVALS)
    for width in WIDTHS:
        rng = np.random.default_rng(0)
        X, Q = rng.normal(size=(2 * ROWS, width)), rng.normal(size=(STEPS, 1, width)) / 100
        choices = {
            "the 20,000 nearest the queries": np.argsort((X[:ROWS] ** 2).sum(axis=1))[:20_000],
            "a random 40%": rng.permutation(ROWS)[: ROWS * 2 // 5],
            "a random 99%": rng.permutation(ROWS)[: ROWS * 99 // 100],
            "a sliding window": None,
        }
        for name, gone in choices.items():
            if only not in f"{name}-{width}.":
                continue
            changes, queries, fresh = np.min([_removal(X, Q, gone) for _ in range(2)], axis=0)
            times = {"changes": changes, "queries": queries, "on a fresh index": fresh}
            table.add({"removed": name, "columns": str(width)} | {key: duration(each) for key, each in times.items()})
    table.close()


def _removal(X: np.ndarray, calls: np.ndarray, gone: np.ndarray | None) -> tuple[float, float, float]:
    index, queries = vicinal.Index(X[:ROWS]), 0.0
    changes = 0.0 if gone is None else timed(index.remove, gone)[0]
    for start, Q in zip(range(0, ROWS, BATCH), calls, strict=True):
        if gone is None:
            changes += timed(index.add, X[ROWS + start : ROWS + start + BATCH])[0]
            changes += timed(index.remove, np.arange(start, start + BATCH))[0]
        queries += timed(index.query, Q, K)[0]
    fresh = vicinal.Index(X[index.row_numbers])
    return changes, queries, sum(timed(fresh.query, Q, K)[0] for Q in calls)


def _best_times(way: Way, X: np.ndarray, y: np.ndarray, calls: np.ndarray) -> np.ndarray:
    settle()
    runs: list[list[float]] = []
    while len(runs) < 2 or np.sum(runs) < REPEAT_FOR:
        build = min(timed(way.build, X, y)[0] for _ in range(3))
        runs.append([build, *_stream(way, X, y, calls), _fresh_queries(way, X, y, calls)])
    return np.min(runs, axis=0)


def _stream(way: Way, X: np.ndarray, y: np.ndarray, calls: np.ndarray) -> tuple[float, float]:
    adds, model = timed(way.build, X[:BATCH], y[:BATCH])
    queries = timed(way.ask, model, calls[0])[0]
    for start, Q in zip(range(BATCH, len(X), BATCH), calls[1:], strict=False):
        adds += timed(way.add, model, X[start : start + BATCH], y[start : start + BATCH])[0]
        queries += timed(way.ask, model, Q)[0]
    return adds, queries


def _fresh_queries(way: Way, X: np.ndarray, y: np.ndarray, calls: np.ndarray) -> float:
    total = 0.0
    for size, share in zip(SAMPLES, np.split(calls, SAMPLED_STEPS), strict=True):
        model = way.build(X[:size], y[:size])
        total += sum(timed(way.ask, model, Q)[0] for Q in share)
    return total


def _refits(X: np.ndarray, y: np.ndarray, calls: np.ndarray) -> np.ndarray:
    times = []
    for size, Q in zip(SAMPLES, calls, strict=False):
        fit, model = timed(sklearn.neighbors.KNeighborsClassifier(K).fit, X[:size], y[:size])
        times.append([fit, min(timed(model.predict, Q)[0] for _ in range(2))])
    return np.mean(times, axis=0) * STEPS


def _faiss(X: np.ndarray, calls: np.ndarray) -> tuple[float, float]:
    import faiss

    index, rows, adds, queries = faiss.IndexFlatL2(X.shape[1]), X.astype(np.float32), 0.0, []
    for start, Q in zip(range(0, ROWS, BATCH), calls.astype(np.float32), strict=True):
        adds += timed(index.add, rows[start : start + BATCH])[0]
        if start in SAMPLES:
            queries.append(min(timed(index.search, Q, K)[0] for _ in range(2)))
    return adds, float(np.mean(queries)) * STEPS
