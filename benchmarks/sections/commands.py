"""The `vicinal` command, as whole processes."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.datasets import MissingDataError, path_of
from benchmarks.markdown import Table, duration, megabytes

INTRODUCTION = """\
Wall time and peak memory of a new `vicinal` process. Kernels are in the cache, except in the first report. Help and
the penguins are the better of two runs."""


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


def _help(folder: Path) -> Measured:
    yield "`--help`", _best(folder, "--help"), ""


def _penguins(folder: Path) -> Measured:
    data = _file("penguins.csv")
    yield "report on penguins", _best(folder, "report", data, "-t", "species"), ""
    _once(folder, "fit", data, "-t", "species")
    yield "predict on penguins", _best(folder, "predict", "model.vicinal", data), ""


def _first(folder: Path) -> Measured:
    arguments, cache = ("report", _file("penguins.csv"), "-t", "species"), str(folder / "cache")
    cold, warm = (_once(folder, *arguments, NUMBA_CACHE_DIR=cache) for _ in range(2))
    yield "first report on penguins", cold, f"compilation adds {duration(cold.seconds - warm.seconds)}"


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
    "first": _first,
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
    command, start = [sys.executable, "-m", "vicinal", *arguments], time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        remarks = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"vicinal {arguments[0]} failed: {remarks}")
    return Run(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), remarks)
