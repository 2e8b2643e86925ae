"""The stopwatch."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

from benchmarks.contender import Contender
from benchmarks.problem import Problem

MOST_REPEATS = 5
REPEAT_FOR = 0.6  # seconds
MOST_REMATCHES = 10
REMATCH_FOR = 2.0  # seconds


@dataclass(frozen=True)
class Timing:
    contender: Contender
    fit: float
    query: float
    answer: Any

    @property
    def total(self) -> float:
        return self.fit + self.query


def settle() -> None:
    """Wait until the process is idle: OpenMP, BLAS and TBB threads spin after their work, and slow whoever is next."""
    nap = 0.01  # several scheduler ticks, because other threads' time is booked only at a tick
    for _ in range(100):
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < nap / 5:
            return


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def best_of(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """The least time and its result, from several runs if they are short. The caller has had it compiled."""
    settle()
    runs = [timed(function, *arguments)]
    while len(runs) < MOST_REPEATS and sum(seconds for seconds, _ in runs) < REPEAT_FOR:
        runs.append(timed(function, *arguments))
    return min(runs, key=lambda run: run[0])


def run_once(contender: Contender, problem: Problem) -> Timing:
    settle()
    fit, search = timed(contender.fit, problem.X)
    query, answer = timed(search, problem.Q)
    return Timing(contender, fit, query, answer)


def best_run(contender: Contender, problem: Problem, give_up_above: float = inf) -> Timing:
    """Fit and query; the best of several runs if they are short, unless the first is already too slow to matter."""
    runs = [run_once(contender, problem)]
    while runs[0].total < give_up_above and len(runs) < MOST_REPEATS and sum(run.total for run in runs) < REPEAT_FOR:
        runs.append(run_once(contender, problem))
    return min(runs, key=lambda run: run.total)


def rematch(first: Timing, second: Timing, problem: Problem) -> tuple[Timing, Timing]:
    """Each one's best over further runs in turn, so that a spell of noise on a shared host does not hit only one."""
    for _ in range(min(MOST_REMATCHES, int(REMATCH_FOR / (first.total + second.total)))):
        first, second = (
            min(best, run_once(best.contender, problem), key=lambda run: run.total) for best in (first, second)
        )
    return first, second


def best_in_turn(*functions: Callable[[], Any]) -> list[tuple[float, Any]]:
    """Each function's least time and its result, from two or more rounds, since the first may compile."""
    best: list[tuple[float, Any]] = [(inf, None)] * len(functions)
    for done in range(1, MOST_REPEATS + 1):
        for at, function in enumerate(functions):
            settle()
            best[at] = min(best[at], timed(function), key=lambda run: run[0])
        if done > 1 and done * sum(seconds for seconds, _ in best) > REPEAT_FOR:
            break
    return best
