"""The benchmark's sweep leaves no public name out."""

import time
from importlib import import_module

import pytest

from benchmarks.sweep import section as sweep
from benchmarks.sweep.cases import CASES, UNTIMED
from benchmarks.sweep.meter import TooSlowError, measure

PACKAGES = "bounds classify density editing scaling search selection spatial storage theory"


def test_every_public_name_has_a_case_or_a_reason():
    modules = map(import_module, ["vicinal", *(f"vicinal.{name}" for name in PACKAGES.split())])
    public = {name for module in modules for name in module.__all__}
    timed = {case.name.split(",")[0].split(".")[0] for case in CASES}
    assert public == timed | UNTIMED.keys()
    assert not timed & UNTIMED.keys()


def test_only_selects_cases(capsys):
    sweep.run("robust: repeats: 20,000")
    lines = [line for line in capsys.readouterr().out.splitlines() if "×" in line]
    assert len(lines) == 2 and lines[0].startswith("| robust | repeats, 20,000 × 5 |")


def test_only_the_largest_size_is_left_out_for_lack_of_time(capsys, monkeypatch):
    monkeypatch.setattr(sweep, "BUDGET", -1)
    sweep.run("standard: sorted")
    printed = capsys.readouterr().out
    assert "| sorted, 200 × 2 |" in printed and "| sorted, 20,000 × 2 |" in printed and "200,000 ×" not in printed
    assert "No time was left for 200,000 rows of: standard: sorted." in printed


def test_a_slow_call_is_stopped():
    with pytest.raises(TooSlowError):
        measure(lambda: time.sleep(5), 0.02)
