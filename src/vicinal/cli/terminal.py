"""Remarks, progress and errors. All go to standard error, and none lets a user's text command the terminal."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from vicinal._runtime.text import printable


def remark(remarks: Iterable[str]) -> None:
    for text in remarks:
        print(printable(text), file=sys.stderr)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Give a mistake one line and the exit status 1, and a warning one line."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: remark([f"Warning: {message}"])
            yield
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        sys.exit(1)
    except (ValueError, OSError, MemoryError) as error:
        if os.environ.get("VICINAL_TRACEBACK"):
            raise
        message = "There is not enough memory. Use fewer rows or columns." if isinstance(error, MemoryError) else error
        if isinstance(error, OSError) and error.strerror:
            message = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
        remark([f"Error: {' '.join(str(message).splitlines())}"])
        sys.exit(1)


@contextmanager
def progress(first: str, n_steps: int | None = None) -> Iterator[Callable[[str], None]]:
    """Show a bar, if standard error is a terminal. Call the result as each further step starts."""
    if not sys.stderr.isatty():
        yield lambda step: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    text = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), BarColumn(24), TimeElapsedColumn(), text
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(first, total=n_steps)
        yield lambda step: bar.update(task, advance=1, description=step)
