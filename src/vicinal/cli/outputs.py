"""Where results go."""

import json
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from vicinal._runtime.files import atomic_write, check_writable
from vicinal._runtime.text import printable
from vicinal.cli.terminal import progress

PICTURES = (".png", ".svg", ".pdf")
_PACKED = (".gz", ".bz2", ".xz", ".zip")
_OTHER = (".xlsx", ".xls", ".ods", ".parquet", ".npy", ".npz", ".arff", ".json", ".jpg", ".jpeg", ".docx")
_SUFFIXES = {
    "CSV": (".csv", ".tsv"),
    "HTML": (".html", ".htm"),
    "a model": (".vicinal",),
    "a picture": PICTURES,
    "something else": _PACKED + _OTHER,
}


def check_output(output: Path | None, kinds: list[str], *inputs: Path | None) -> None:
    """Refuse, before any work, an output that cannot be written, would spoil an input, or has another kind's suffix."""
    sources = [each for each in inputs if each and each.is_file()]
    with suppress(OSError):  # Standard output need not be a file.
        if any(os.path.samestat(os.fstat(sys.stdout.fileno()), each.stat()) for each in sources):
            raise ValueError("Standard output goes to an input, which it would spoil. Send it elsewhere.")
    if output is None:
        return
    check_writable(output)
    # A name such as missing/../data.csv leads to no file until it is resolved, as it is for writing.
    if (target := output.resolve()).exists() and any(map(target.samefile, sources)):
        raise ValueError(f"{output} is an input, and would be lost. Give -o another name.")
    if any(output.suffix.lower() in suffixes for kind, suffixes in _SUFFIXES.items() if kind not in kinds):
        raise ValueError(
            f"The output is {' or '.join(kinds)}, which the name {output.name} would hide. "
            f"End it in {' or '.join(_SUFFIXES[kind][0] for kind in kinds)}."
        )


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
            write_csv(
                counting(show), file, for_spreadsheet=True, delimiter="\t" if output.suffix.lower() == ".tsv" else ","
            )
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


def print_answers(answers: Iterable[tuple[str, str, str, bool]]) -> None:
    import typer

    width = min(os.get_terminal_size().columns or 100, 100) if sys.stdout.isatty() else 100
    for question, headline, detail, is_warning in answers:
        typer.echo(
            f"\n{printable(question)} {typer.style(printable(headline), 'red' if is_warning else None, bold=True)}"
        )
        typer.echo(
            textwrap.fill(printable(detail), width, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
        )
    typer.echo()
