"""Vicinal as a contender."""

from functools import partial
from typing import Any

import numpy as np

import vicinal
from benchmarks import oracle
from benchmarks.contender import Contender, Search, split
from benchmarks.machine import THREADS
from benchmarks.problem import Problem
from benchmarks.timing import Timing

ALGORITHMS = ("brute", "partial", "tree")


def index(problem: Problem, X: np.ndarray, algorithm: str = "auto") -> "vicinal.Index":
    return vicinal.Index(
        X, problem.metric, algorithm, THREADS, p=problem.p, metric_params=problem.metric_params or None
    )


def contender(problem: Problem, algorithm: str = "auto") -> Contender:
    def fit(X: np.ndarray) -> Search:
        fitted = index(problem, X, algorithm)
        if problem.task == "nearest":
            return lambda Q: fitted.query(None if problem.own_rows and Q is X else Q, problem.k)
        method = fitted.query_radius if problem.task == "radius" else fitted.count_radius
        return lambda Q: method(Q, problem.radius)

    return Contender(algorithm, "", fit, partial(_per_query, problem, 1))


def verify(name: str, problem: Problem, truth: oracle.Truth, timing: Timing) -> None:
    """Stop the benchmark if Vicinal's answer is wrong: its time would mean nothing."""
    found = timing.contender.found(timing.answer)
    right = oracle.agreement(problem, truth, found) == 1
    if right and problem.task != "count":
        right = oracle.distances_match(truth, found, _per_query(problem, 0, timing.answer))
    if not right:
        raise SystemExit(f"Vicinal ({timing.contender.name}) differs from the float64 oracle on {name}.")


def _per_query(problem: Problem, part: int, answer: Any) -> Any:
    if problem.task == "count":
        return answer
    return answer[part] if problem.task == "nearest" else split(answer[part], answer[2])
