"""Runs the cases, and prints every reading and then the worst of each case."""

import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.markdown import Table, duration, megabytes, times
from benchmarks.sweep.awkward import Data, draw
from benchmarks.sweep.baselines import Baseline, Job
from benchmarks.sweep.cases import CASES, Case
from benchmarks.sweep.meter import Reading, TooSlowError, measure

SIZES = (200, 20_000, 200_000)
CAP, BUDGET = 30, 420  # seconds for a call, and for the section
# A baseline answers so many queries, and then all if that takes less than so many seconds.
FEW_QUERIES, QUICK = 100, 0.1

INTRODUCTION = f"""\
Fit and up to 2,000 queries. `--only` matches "case: input: 200 rows". A time after ≈ is scaled from part of the work. A
speed-up in brackets is over a yardstick that does a simpler job. A call is stopped after {CAP} s. At the largest size
the quickest cases go first, for as long as the section stays within {BUDGET // 60} minutes."""


class Outcome(NamedTuple):
    kind: str
    size: int
    shape: tuple[int, ...]
    ours: Reading
    theirs: Reading | None
    is_scaled: bool
    growth: float | None  # Over the time for a tenth of the rows.
    spent: float  # Seconds, with the baseline and all repeats.

    @property
    def speed_up(self) -> float | None:
        return self.theirs and self.theirs.seconds / self.ours.seconds


def run(only: str) -> None:
    table, deadline = Table(INTRODUCTION), time.monotonic() + BUDGET
    outcomes: dict[Case, list[Outcome]] = {case: [] for case in CASES}
    # What each case took on each kind at the size before. One that fails drops out.
    spent, left_out = {(case, kind): 0.0 for case in CASES for kind in case.kinds}, []
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for size in SIZES:
            is_largest = size == SIZES[-1]
            for case, kind in sorted(spent, key=spent.__getitem__) if is_largest else list(spent):
                label = f"{case.name}: {kind}: {size:,} rows"
                if only not in label or (is_largest and kind not in case.largest):
                    continue
                if is_largest and time.monotonic() + 10 * spent[case, kind] > deadline:
                    left_out.append(f"{case.name}: {kind}")
                    continue
                try:
                    outcome = _compare(case, kind, size, Path(folder), outcomes[case])
                except (TooSlowError, ValueError) as error:
                    table.remarks.append(f"**{label}**: {str(error) or f'stopped after {CAP} s'}")
                    del spent[case, kind]
                    continue
                spent[case, kind] = outcome.spent
                outcomes[case].append(outcome)
                table.add(_describe(case, outcome))
    if left_out:
        table.remarks.append(f"No time was left for {SIZES[-1]:,} rows of: {'; '.join(left_out)}.")
    table.close()
    summary = Table("\nThe worst of each case.")
    for case in filter(outcomes.get, outcomes):
        summary.add(_summarise(case, outcomes[case]))
    summary.close()


def _compare(case: Case, kind: str, size: int, folder: Path, earlier: list[Outcome]) -> Outcome:
    data = draw(kind, size, case.width, folder)
    given, start = case.prepare(data), time.monotonic()
    # A first call also imports, and may be too long to be repeated otherwise.
    for _ in range(1 if earlier or size > SIZES[0] else 2):
        ours = measure(partial(_whole, case.job, given, data), CAP)
        theirs, is_scaled = _baseline(case.baseline, given, data) if size <= case.baseline.most_rows else (None, False)
    tenth = next((each.ours for each in earlier if (each.kind, each.size) == (kind, size // 10)), None)
    growth = tenth and ours.seconds / tenth.seconds
    return Outcome(kind, size, data.X.shape, ours, theirs, is_scaled, growth, time.monotonic() - start)


def _describe(case: Case, outcome: Outcome) -> dict[str, str]:
    ours, theirs = outcome.ours, outcome.theirs
    return {
        "case": case.name,
        "input": f"{outcome.kind}, {outcome.shape[0]:,} × {outcome.shape[1]}",
        "Vicinal": duration(ours.seconds),
        "memory": _memory(ours),
        "baseline": "≈ " * outcome.is_scaled + duration(theirs.seconds) if theirs else "",
        "its memory": _memory(theirs),
        "speed-up": _speed_up(case, outcome),
        "growth": times(outcome.growth) if outcome.growth else "",
    }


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
