"""However a write ends, the old file stays whole, no draft is left, and a failure is not silent."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from sample_tables import NAMES, birds, write

resource = pytest.importorskip("resource")

QUICK = "birds.csv -t species -k 3 --weights uniform --metric euclidean --scaling standard"
WRITES = {
    "old.html": f"report {QUICK}",
    "old.vicinal": f"fit {QUICK}",
    "old.csv": "neighbors birds.csv",
    "old.svg": "density birds.csv --columns bill",
}
COMMAND = [sys.executable, "-m", "vicinal"]


@pytest.fixture(autouse=True)
def table(tmp_path):
    return write(tmp_path / "birds.csv", [NAMES, *birds(18)])


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", WRITES)
def test_a_full_disk_and_ctrl_c(name, run, monkeypatch):
    arguments = *WRITES[name].split(), "-o", name
    assert run(*arguments).status == 0
    old = write(Path(name), "precious")
    with room_for(500):
        status, _, err = run(*arguments)
    assert status == 1 and err.endswith(f"Error: {name}: File too large.\n")
    monkeypatch.setattr(os, "fsync", interrupt)
    assert run(*arguments).status == 130
    assert old.read_text() == "precious" and sorted(os.listdir()) == ["birds.csv", name]


def test_a_protected_file_is_not_replaced(run, monkeypatch):
    old = write(Path("old.csv"), "precious")
    monkeypatch.setattr(os, "access", lambda path, mode: (path, mode) != (old, os.W_OK))  # Root may write to anything.
    assert "write-protected" in run("neighbors", "birds.csv", "-o", old).err and old.read_text() == "precious"


def test_a_descriptors_file_is_added_to(run):
    with open(write(Path("log"), "precious\n"), "a") as log:
        assert run("neighbors", "birds.csv", "-o", f"/dev/fd/{log.fileno()}").status == 0
    assert Path("log").read_text().startswith("precious\nline,rank")


@pytest.mark.parametrize("name", ["missing/../{}", "./{}", "soft", "hard", "missing/../soft"])
@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("report birds.csv -t species", "birds.csv"),
        ("fit birds.csv -t species", "birds.csv"),
        ("density birds.csv", "birds.csv"),
        ("neighbors birds.csv other", "other"),
        ("predict other birds.csv", "other"),
    ],
)
def test_an_output_may_not_be_an_input_by_any_name(command, source, name, run):
    write(Path("other"), "precious")
    before = Path(source).read_bytes()
    os.symlink(source, "soft")
    os.link(source, "hard")
    status, _, err = run(*command.split(), "-o", name.format(source))
    assert status == 1 and "is an input" in err and Path(source).read_bytes() == before


def test_a_tsv_file_has_tabs(run):
    assert run("neighbors", "birds.csv", "-o", "out.tsv").status == 0
    header, row, *_ = Path("out.tsv").read_text().splitlines()
    assert header == "line\trank\tneighbor_line\tdistance" and row.count("\t") == 3


def test_standard_output_may_not_be_an_input(table):
    before = table.read_bytes()
    with open(table, "a") as file:
        done = subprocess.run([*COMMAND, "neighbors", table], stdout=file, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "goes to an input" in done.stderr and table.read_bytes() == before


def test_unbuffered_output_that_is_cut_short_is_an_error(table, tmp_path):
    with open(tmp_path / "out", "w") as file, room_for(500):
        environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run([*COMMAND, "neighbors", table], stdout=file, stderr=subprocess.PIPE, env=environment)
    assert (done.returncode, done.stderr) == (1, b"Error: File too large.\n")


def test_a_closed_pipe_ends_the_command_quietly(table):
    with subprocess.Popen([*COMMAND, "neighbors", table], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_a_request_to_stop_leaves_no_draft(table, tmp_path):
    old = write(tmp_path / "old.csv", "precious")
    with subprocess.Popen([*COMMAND, "neighbors", table, "/dev/stdin", "-o", old], stdin=subprocess.PIPE) as process:
        while not list(tmp_path.glob("*.part")) and process.poll() is None:
            time.sleep(0.02)
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert old.read_text() == "precious" and len(os.listdir(tmp_path)) == 2
