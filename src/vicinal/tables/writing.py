"""CSV that neither a spreadsheet nor a terminal will run."""

import re
from collections.abc import Iterable
from typing import BinaryIO

import polars as pl

from vicinal._runtime.text import printable

# Where lists are separated by semicolons, a spreadsheet also starts a cell after each of those.
_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[\s"]*[-+=@＝＋－＠])""")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def write_csv(
    batches: Iterable[pl.DataFrame], stream: BinaryIO, *, for_spreadsheet: bool = False, delimiter: str = ","
) -> None:
    """Write frames as one table, in UTF-8. Text that would be a formula gets an apostrophe before it.

    With `for_spreadsheet`, a header that is not ASCII gets the byte-order mark without which Excel misreads it.
    """
    for number, frame in enumerate(batches):
        rows = pl.DataFrame({str(at): _inert_cells(column.alias("")) for at, column in enumerate(frame)})
        if not number:  # Written as a row, since two names may be spelled out alike.
            names = pl.DataFrame([list(map(_inert, frame.columns))], orient="row")
            header = names.write_csv(include_header=False, separator=delimiter)
            stream.write(header.encode("utf-8-sig" if for_spreadsheet and not header.isascii() else "utf-8"))
        stream.write(rows.write_csv(include_header=False, separator=delimiter).encode())


def _inert(text: str) -> str:
    shown = printable(text)
    return shown if _NUMBER.fullmatch(shown) else _FORMULA.sub("'", shown)


def _inert_cells(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    changes = {text: safe for text in column.drop_nulls().unique() if (safe := _inert(text)) != text}
    return column.replace(changes) if changes else column
