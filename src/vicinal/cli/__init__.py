"""The `vicinal` command. Heavy imports happen inside the commands, so that help comes at once.

commands  the five commands
options   the options that they share
terminal  remarks, progress and errors, on standard error
outputs   where results go
"""

from vicinal.cli.commands import app
from vicinal.cli.terminal import plain_errors


def main(arguments: list[str] | None = None) -> None:
    with plain_errors():
        app(arguments, prog_name="vicinal")
