"""Where results go."""

import errno
import json
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from vicinal._runtime.files import atomic_write
from vicinal._runtime.text import printable
from vicinal.cli.terminal import progress


def check_output(output: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input."""
    if output is None:
        return
    if output.is_dir():
        raise OSError(errno.EISDIR, "The output must be a file, not a folder", str(output))
    if not output.resolve().parent.is_dir():
        raise OSError(errno.ENOENT, "No such folder", str(output.parent))
    if output.exists() and any(each and each.exists() and output.samefile(each) for each in inputs):
        raise ValueError(f"{output} is an input, and would be lost. Give -o another name.")


def check_csv_name(output: Path | None) -> None:
    if output and output.suffix.lower() in (
        ".xlsx",
        ".xls",
        ".parquet",
        ".npy",
        ".npz",
        ".json",
        ".gz",
        ".jpg",
        ".vicinal",
    ):
        raise ValueError(f"The output is CSV, which {output.name} would hide. End its name in .csv.")


def write_frames(frames: Iterable[Any], output: Path | None) -> None:
    """Write Polars frames as they come, as one CSV table."""
    from vicinal.tables import write_csv

    def counting(show: Callable[[str], None]) -> Iterator[Any]:
        n_rows = 0
        for frame in frames:
            yield frame
            show(f"{(n_rows := n_rows + len(frame)):,} rows written")

    if output is not None:
        with progress("working") as show, atomic_write(output) as file:
            write_csv(counting(show), file, for_spreadsheet=True)
    elif sys.stdout.isatty():  # The rows would run into a bar, so it ends with the first of them.
        with progress("working"):
            batches = iter(frames)
            first = next(batches)
        write_csv((frame for part in ([first], batches) for frame in part), sys.stdout.buffer)
    else:
        with progress("working") as show:
            write_csv(counting(show), sys.stdout.buffer)
    sys.stdout.flush()


def print_json(figures: dict[str, Any]) -> None:
    print(json.dumps(figures, indent=2, allow_nan=False))


def print_answers(answers: Iterable[tuple[str, str, str]]) -> None:
    import typer

    width = min(os.get_terminal_size().columns or 100, 100) if sys.stdout.isatty() else 100
    for question, headline, detail in answers:
        typer.echo(f"\n{question} {typer.style(headline, bold=True)}")
        typer.echo(
            textwrap.fill(printable(detail), width, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
        )
    typer.echo()
