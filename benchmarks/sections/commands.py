"""The `vicinal` command, as whole processes."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import odd_tables
from benchmarks.datasets import MissingDataError, path_of
from benchmarks.markdown import Table, duration, megabytes, times

INTRODUCTION = """\
Wall time and peak memory of a new `vicinal` process. Help and the penguins are the better of two runs."""

PATIENCE = 20
ODD_INTRODUCTION = f"""\
New processes on the tables of benchmarks/odd_tables.py, beside the script benchmarks/by_hand.py, which is stopped after
{PATIENCE} s. Growth is against the same command on the size before. `predict` answers the rows of the fit."""
_ALL = ("fit", "predict", "neighbors", "density", "report")
ODD_TABLES = {
    "messy-200": (odd_tables.messy, 200, _ALL),
    "messy-20000": (odd_tables.messy, 20_000, _ALL),
    "messy-200000": (odd_tables.messy, 200_000, _ALL),
    "classes-20000": (odd_tables.many_classes, 20_000, ("fit", "predict")),
    "wide-200": (odd_tables.wide, 200, ("fit", "predict", "neighbors")),
}

# A process inherits its parent's peak memory, so each gets a small parent of its own.
_WATCHER = """
import contextlib, resource, subprocess, sys, time
start = time.perf_counter()
with contextlib.suppress(subprocess.TimeoutExpired):
    subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL, timeout=float(sys.argv[1]), check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Run(NamedTuple):
    seconds: float
    peak: int
    remarks: str


Measured = Iterator[tuple[str, Run, str]]


def run(only: str) -> None:
    table = Table(INTRODUCTION)
    for name, workload in WORKLOADS.items():
        if only not in name:
            continue
        with tempfile.TemporaryDirectory() as folder:
            try:
                for what, result, note in workload(Path(folder)):
                    table.add(
                        {
                            "command": what,
                            "time": duration(result.seconds),
                            "memory": megabytes(result.peak),
                            "result": note,
                        }
                    )
            except MissingDataError as error:
                table.remarks.append(f"Skipped {name}: {error}.")
    table.close()


def run_odd(only: str) -> None:
    table, before = Table(ODD_INTRODUCTION), {}
    for name, (make, n_rows, commands) in ODD_TABLES.items():
        if only not in name:
            continue
        with tempfile.TemporaryDirectory() as folder:
            make(n_rows).write_csv(Path(folder, "data.csv"))
            for command, ours, theirs in _beside_script(Path(folder), commands):
                growth = times(ours.seconds / before[make, command]) if (make, command) in before else ""
                before[make, command] = ours.seconds
                row = {"table": name, "command": command, "time": duration(ours.seconds), "growth": growth}
                table.add(row | {"memory": megabytes(ours.peak), "script": _describe(theirs)})
    table.close()


def _beside_script(folder: Path, commands: tuple[str, ...]) -> Iterator[tuple[str, Run, Run | None]]:
    arguments = {
        "fit": ("data.csv -t class", "data.csv"),
        "predict": ("model.vicinal data.csv", "model.joblib data.csv"),
        "neighbors": ("data.csv --ignore class --scaling standard", "data.csv"),
        "density": ("data.csv --columns skewed,heavy", "data.csv skewed,heavy"),
        "report": ("data.csv -t class", "data.csv"),
    }
    script = Path(odd_tables.__file__).with_name("by_hand.py")
    for command in commands:
        ours, theirs = (each.split() for each in arguments[command])
        # The script's prediction needs its fit, and its report starts with the same fit.
        can_run = command not in ("predict", "report") or (folder / "model.joblib").exists()
        baseline = _python(folder, [script, command, *theirs], {}, PATIENCE) if can_run else None
        yield command, _once(folder, command, *ours), baseline


def _describe(result: Run | None) -> str:
    if result is None:
        return "its fit was stopped"
    return (
        f"over {PATIENCE} s" if result.seconds >= PATIENCE else f"{duration(result.seconds)}, {megabytes(result.peak)}"
    )


def _help(folder: Path) -> Measured:
    yield "`--help`", _best(folder, "--help"), ""


def _penguins(folder: Path) -> Measured:
    data = _file("penguins.csv")
    yield "report on penguins", _best(folder, "report", data, "-t", "species"), ""
    _once(folder, "fit", data, "-t", "species")
    yield "predict on penguins", _best(folder, "predict", "model.vicinal", data), ""


def _letter(folder: Path) -> Measured:
    yield "report on letter, 16,000 rows", _once(folder, "report", path_of("letter"), "-t", "y"), ""


def _adult_report(folder: Path) -> Measured:
    yield "report on adult, 32,561 rows", _once(folder, "report", _file("adult.data"), "-t", "last"), ""


def _adult_error(folder: Path) -> Measured:
    fit = _once(folder, "fit", _file("adult.data"), "-t", "last")
    yield "fit on adult", fit, f"a model of {megabytes((folder / 'model.vicinal').stat().st_size)}"
    # The published test file ends its labels with a full stop.
    (folder / "test.csv").write_text(_file("adult.test").read_text().replace("K.\n", "K\n"))
    result = _once(folder, "predict", "model.vicinal", "test.csv")
    yield "predict on adult's test rows", result, f"error {re.findall(r'Error rate: ([0-9.]+%)', result.remarks)[0]}"


def _stream(folder: Path) -> Measured:
    _once(folder, "fit", _file("penguins.csv"), "-t", "species")
    measures = np.random.default_rng(0).normal([44, 17, 200, 4200], [5, 2, 14, 800], (100_000, 4))
    block = "".join("Dream,{:.1f},{:.1f},{:.0f},{:.0f},male,2008\n".format(*row) for row in measures)
    for n_blocks in (10, 50):
        with open(folder / "long.csv", "w") as file:
            file.write("island,bill_length_mm,bill_depth_mm,flipper_length_mm,body_mass_g,sex,year\n")
            file.writelines([block] * n_blocks)
        yield f"predict on {n_blocks * len(measures):,} rows", _once(folder, "predict", "model.vicinal", "long.csv"), ""


WORKLOADS: dict[str, Callable[[Path], Measured]] = {
    "help": _help,
    "penguins": _penguins,
    "letter": _letter,
    "adult-report": _adult_report,
    "adult-error": _adult_error,
    "stream": _stream,
}


def _file(name: str) -> Path:
    if not (path := path_of("letter").parent / "files" / name).exists():
        raise MissingDataError(f"files/{name} not found; set VICINAL_DATA to the folder that holds files/")
    return path.resolve()


def _best(folder: Path, *arguments: str | Path) -> Run:
    return min(_once(folder, *arguments) for _ in range(2))


def _once(folder: Path, *arguments: str | Path, **environment: str) -> Run:
    return _python(folder, ["-m", "vicinal", *arguments], environment)


def _python(folder: Path, arguments: list[str | Path], environment: dict[str, str], patience: float = 3600) -> Run:
    command = [sys.executable, "-c", _WATCHER, str(patience), sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, arguments))} failed: {done.stderr}")
    seconds, peak = map(float, done.stdout.split())
    return Run(seconds, int(peak) * (1 if sys.platform == "darwin" else 1024), done.stderr)
