"""The `vicinal` command. Heavy imports happen inside the commands, so that help comes at once.

commands  the commands
options   the options that they share
terminal  remarks, progress and errors, on standard error
outputs   where results go
"""

import atexit
import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout

from vicinal.cli.commands import app
from vicinal.cli.terminal import plain_errors


def main(arguments: list[str] | None = None) -> None:
    with plain_errors(), _own_process() if arguments is None else nullcontext():
        app(arguments, prog_name="vicinal")


@contextmanager
def _own_process() -> Iterator[None]:
    # Searching the libraries' objects for garbage, as they load and at exit, is wasted time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # As an exception, like Ctrl-C, a request to stop lets a half-written file be removed.
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    # Under PYTHONUNBUFFERED, Python's own stream loses the rest of a write that a full disk cuts short, unnoticed.
    with open(1, "w", errors="backslashreplace", closefd=False) as stream, redirect_stdout(stream):
        yield
