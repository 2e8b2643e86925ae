"""CSV that neither a spreadsheet nor a terminal will run."""

import re
from collections.abc import Iterable
from typing import BinaryIO

import polars as pl

from vicinal._runtime.text import printable

_FORMULA = re.compile(r"\s*[-+=@＝＋－＠]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def write_csv(batches: Iterable[pl.DataFrame], stream: BinaryIO, *, for_spreadsheet: bool = False) -> None:
    """Write frames as one table, in UTF-8. Text that would be a formula gets an apostrophe before it.

    With `for_spreadsheet`, a header that is not ASCII gets the byte-order mark without which Excel misreads it.
    """
    for number, frame in enumerate(batches):
        safe = pl.DataFrame([_inert_cells(column).rename(_inert(column.name)) for column in frame])
        has_mark = for_spreadsheet and not number and not "".join(safe.columns).isascii()
        stream.write(safe.write_csv(include_header=not number).encode("utf-8-sig" if has_mark else "utf-8"))


def _inert(text: str) -> str:
    shown = printable(text)
    return f"'{shown}" if _FORMULA.match(shown) and not _NUMBER.fullmatch(shown) else shown


def _inert_cells(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    changes = {text: safe for text in column.drop_nulls().unique() if (safe := _inert(text)) != text}
    return column.replace(changes) if changes else column
