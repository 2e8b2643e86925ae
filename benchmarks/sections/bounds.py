"""The Bayes error, against what one leave-one-out search says."""

from collections import defaultdict

import numpy as np

from benchmarks.known_error import known_problems
from benchmarks.labelled import load_splits
from benchmarks.markdown import Table, duration
from benchmarks.timing import timed
from vicinal import KNeighborsClassifierCV, bayes_error, theory

SEEDS = range(100, 118)
PUBLISHED = {"ripley_synth": 0.089, "waveform": 0.14, "twonorm": 0.023, "ringnorm": 0.013, "mnist": None}


def _leave_one_out(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The error for k = 1 to 50, on given or standardised columns, whichever does better."""
    errors = KNeighborsClassifierCV(range(1, 51), "uniform", "euclidean", ["none", "standard"]).fit(X, y).curve_.errors
    return min(errors[:, 0], key=np.min)


def run_generated(only: str) -> None:
    table = Table("Generated problems, in points of error. The baseline is the least leave-one-out error of k ≤ 50.")
    results = defaultdict(list)
    for problem in (problem for problem in known_problems(SEEDS) if only in problem.bend):
        found, truth = bayes_error(problem.X, problem.y), problem.bayes_error
        baseline, holds = _leave_one_out(problem.X, problem.y).min(), found.lower <= truth <= found.upper
        results[problem.bend].append(
            [abs(baseline - truth), abs(found.estimate - truth), found.upper - found.lower, holds]
        )
    if len(results) > 1:
        results["all"] = [line for lines in results.values() for line in lines]
    for bend, lines in results.items():
        theirs, ours, width, coverage = 100 * np.mean(lines, axis=0)
        table.add(
            {
                "problems": f"{bend} ({len(lines)})",
                "baseline is off by": f"{theirs:.2f}",
                "`estimate` is off by": f"{ours:.2f}",
                "ratio": f"{ours / theirs:.2f}",
                "interval holds the truth": f"{coverage:.0f}%",
                "mean width": f"{width:.1f}",
            }
        )
    table.close()


def run_published(only: str) -> None:
    table = Table("Real data, training and test rows together.")
    for name, split in load_splits(PUBLISHED, only, table.remarks):
        X, y = split.whole()
        baselines = {"published": "", "best k": "", "1-NN inverted": ""}
        if PUBLISHED[name]:
            errors = _leave_one_out(X, y)
            inverted = theory.cover_hart_inverse(errors[0], len(np.unique(y)))
            baselines = dict(
                zip(baselines, map("{:.1%}".format, (PUBLISHED[name], errors.min(), inverted)), strict=True)
            )
        seconds, found = timed(bayes_error, X, y)
        table.add(
            {
                "data": name,
                **baselines,
                **{part: f"{getattr(found, part):.2%}" for part in ("lower", "estimate", "upper")},
                "time": duration(seconds),
            }
        )
    table.close()
