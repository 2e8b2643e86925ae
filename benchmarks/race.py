"""Find the fastest contender without running the hopeless ones in full.

Trials on growing batches of queries give each contender a range for its full time. One is dropped only when the low end
of its range is well above another's time. Trials choose who runs; the times that are reported come from full runs.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

import numpy as np

from benchmarks.contender import Contender
from benchmarks.machine import THREADS
from benchmarks.problem import Problem
from benchmarks.timing import Timing, best_run, settle, timed

FULL_SPEED_BATCH = 512 * THREADS  # scans share out queries in blocks, and need a block for each thread
SMALL_BATCH_MARGIN = 2 * THREADS  # a smaller batch may run on one thread, and with cold caches
TUNING_MARGIN = 2.5  # the most that another leaf size is expected to gain
FINAL_MARGIN = 1.15
JITTER = 0.015  # seconds; a difference this small never decides
THINNING = 8
LARGE = 2_000_000  # values; above this even a fit is worth avoiding


@dataclass(frozen=True)
class Estimate:
    """A range for the time of a full run, in seconds."""

    low: float
    high: float


def fastest(contenders: Iterable[Contender], problem: Problem) -> Timing:
    estimates: dict[Contender, Estimate] = {}
    family_low: dict[str, float] = {}
    to_beat = inf
    for contender in contenders:
        if family_low.get(contender.family, 0) > TUNING_MARGIN * to_beat + JITTER:
            continue
        estimate = estimates[contender] = _estimate(contender, problem, to_beat)
        family_low[contender.family] = min(estimate.low, family_low.get(contender.family, inf))
        to_beat = min(to_beat, estimate.high)

    favourite, *others = sorted(estimates, key=lambda contender: estimates[contender].high)
    best = best_run(favourite, problem)
    for contender in others:
        within_reach = FINAL_MARGIN * best.total + JITTER
        if estimates[contender].low < within_reach:
            best = min(best, best_run(contender, problem, within_reach), key=lambda timing: timing.total)
    return best


def _estimate(contender: Contender, problem: Problem, to_beat: float) -> Estimate:
    X, Q = problem.X, problem.Q
    contender.fit(X[:512])(Q[:4])  # loads libraries, starts thread pools and compiles
    if X.size > LARGE and to_beat < inf:
        # With all the rows, the fit takes at least proportionally longer and the queries get no quicker.
        thinned = _trial(contender, np.ascontiguousarray(X[::THINNING]), Q, to_beat, fit_scale=THINNING, most=128)
        if thinned.low > SMALL_BATCH_MARGIN * to_beat + JITTER or thinned.high == inf:
            return Estimate(thinned.low, inf)
    return _trial(contender, X, Q, to_beat, fit_scale=1, most=max(FULL_SPEED_BATCH, len(Q) // 16))


def _trial(contender: Contender, X: np.ndarray, Q: np.ndarray, to_beat: float, fit_scale: int, most: int) -> Estimate:
    """Time batches of up to `most` queries. The range has no high end if the trial was abandoned."""
    settle()
    fit, search = timed(contender.fit, X)
    if (fit - JITTER) * fit_scale > FINAL_MARGIN * to_beat:
        return Estimate(fit * fit_scale, inf)
    fit *= fit_scale
    most = min(most, len(Q))
    size = 2
    seconds, _ = timed(search, Q[:size])
    while size < most:
        last_size, last_seconds = size, seconds
        size = most if 8 * size > most else 4 * size
        seconds, _ = timed(search, _batch(Q, size))
        # The slope leaves out what a call costs whatever its size.
        low = fit + seconds + max(seconds - last_seconds, 0) / (size - last_size) * (len(Q) - size)
        if seconds - last_seconds > JITTER and low > SMALL_BATCH_MARGIN * to_beat:
            return Estimate(low, inf)
    high = fit + seconds / size * len(Q)
    return Estimate(min(low, high), high)


def _batch(Q: np.ndarray, size: int) -> np.ndarray:
    """Eight runs of consecutive queries: spread out to be typical, consecutive to keep any locality in their order."""
    position = np.arange(size)
    return Q[position + position * 8 // size * ((len(Q) - size) // 7)]
