"""Runs the cases, and prints every reading and then the worst of each case."""

import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.markdown import Table, duration, megabytes, times
from benchmarks.sweep.awkward import Data, draw
from benchmarks.sweep.baselines import Baseline, Job
from benchmarks.sweep.cases import CASES, Case
from benchmarks.sweep.meter import Reading, TooSlowError, measure

SIZES = (200, 20_000, 200_000)
CAP = 30  # seconds
# A baseline answers so many queries, and then all if that takes less than so many seconds.
FEW_QUERIES, QUICK = 100, 0.1

INTRODUCTION = f"""\
Fit and up to 2,000 queries. `--only` matches "case: input: rows". A time after ≈ is scaled from a part of the work. A
speed-up in brackets is over a yardstick that does a simpler job. A call is stopped after {CAP} s."""


class Outcome(NamedTuple):
    kind: str
    size: int
    ours: Reading
    speed_up: float | None
    growth: float | None  # Over the time for a tenth of the rows.


def run(only: str) -> None:
    table, outcomes = Table(INTRODUCTION), {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for case in CASES:
            outcomes[case] = [each for kind in case.kinds for each in _climb(case, kind, only, Path(folder), table)]
    table.close()
    summary = Table("\nThe worst of each case.")
    for case in filter(outcomes.get, outcomes):
        summary.add(_summarise(case, outcomes[case]))
    summary.close()


def _climb(case: Case, kind: str, only: str, folder: Path, table: Table) -> Iterator[Outcome]:
    """Run one case on growing tables of one kind, until it is stopped or refuses."""
    seconds = {}
    for size in SIZES if kind in case.largest else SIZES[:-1]:
        if only not in (label := f"{case.name}: {kind}: {size:,}"):
            continue
        data = draw(kind, size, case.width, folder)
        given = case.prepare(data)
        try:
            ours = measure(partial(_whole, case.job, given, data), CAP)
        except (TooSlowError, ValueError) as error:
            table.remarks.append(f"**{label}**: {str(error) or f'stopped after {CAP} s'}")
            return
        theirs, is_scaled = _baseline(case.baseline, given, data) if size <= case.baseline.most_rows else (None, False)
        seconds[size] = ours.seconds
        growth = ours.seconds / seconds[size // 10] if size // 10 in seconds else None
        outcome = Outcome(kind, size, ours, theirs and theirs.seconds / ours.seconds, growth)
        table.add(
            {
                "case": case.name,
                "input": f"{kind}, {len(data.X):,} × {data.X.shape[1]}",
                "Vicinal": duration(ours.seconds),
                "memory": _memory(ours),
                "baseline": "≈ " * is_scaled + duration(theirs.seconds) if theirs else "",
                "its memory": _memory(theirs),
                "speed-up": _speed_up(case, outcome),
                "growth": times(growth) if growth else "",
            }
        )
        yield outcome


def _whole(job: Job, given: Any, data: Data) -> None:
    if callable(answer := job(given)):
        answer(data.Q)


def _baseline(baseline: Baseline, given: Any, data: Data) -> tuple[Reading | None, bool]:
    """Its reading, or None if it fails on this input, and whether its time is scaled."""
    try:
        fit = measure(partial(baseline.job, given), CAP)
        seconds, peak, share = fit.seconds, fit.peak, 1.0
        if callable(fit.result):
            wanted, queries = (
                len(data.X if baseline.asks_all_rows else data.Q),
                data.Q[:: len(data.Q) // FEW_QUERIES or 1],
            )
            asked = measure(partial(fit.result, queries), CAP)
            if asked.seconds * len(data.Q) / len(queries) < QUICK:
                asked = measure(partial(fit.result, queries := data.Q), CAP)
            share = len(queries) / wanted
            # What a call costs whatever its length must not be scaled.
            fixed = min(measure(partial(fit.result, queries[:1]), CAP).seconds, asked.seconds) if share < 1 else 0
            seconds, peak = seconds + fixed + (asked.seconds - fixed) / share, peak and peak + asked.peak
    except (TooSlowError, ValueError, RuntimeError):
        return None, False
    return Reading(seconds * baseline.times, peak, None), share < 1 or baseline.times > 1


def _summarise(case: Case, outcomes: list[Outcome]) -> dict[str, str]:
    row = {"case": case.name, "baseline": case.baseline.name}
    for title, sizes in (("least speed-up, small", SIZES[:1]), ("large", SIZES[1:])):
        compared = [each for each in outcomes if each.speed_up and each.size in sizes]
        least = min(compared, key=lambda each: each.speed_up, default=None)
        row[title] = f"{_speed_up(case, least)} {least.kind}" if least else ""
    steepest = max(outcomes, key=lambda each: each.growth or 0)
    slowest = max(outcomes, key=lambda each: each.ours.seconds)
    return row | {
        "worst growth": f"{times(steepest.growth)} {steepest.kind}" if steepest.growth else "",
        "longest": f"{duration(slowest.ours.seconds)} {slowest.kind}",
        "most memory": _memory(max((each.ours for each in outcomes), key=lambda ours: ours.peak or 0)),
    }


def _speed_up(case: Case, outcome: Outcome) -> str:
    if outcome.speed_up is None:
        return ""
    ratio = times(outcome.speed_up) if outcome.speed_up >= 0.1 else f"1/{1 / outcome.speed_up:.0f}"
    return ratio if case.baseline.is_peer else f"({ratio})"


def _memory(reading: Reading | None) -> str:
    return "" if reading is None or reading.peak is None else megabytes(reading.peak)
