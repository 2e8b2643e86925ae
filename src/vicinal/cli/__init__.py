"""The `vicinal` command. Heavy imports happen inside the commands, so that help comes at once.

commands  the five commands
options   the options that they share
terminal  remarks, progress and errors, on standard error
outputs   where results go
"""

import atexit
import gc

from vicinal.cli.commands import app
from vicinal.cli.terminal import plain_errors


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        # The process is ours. Searching the libraries' objects for garbage, as they load and at exit, is wasted time.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    with plain_errors():
        app(arguments, prog_name="vicinal")
