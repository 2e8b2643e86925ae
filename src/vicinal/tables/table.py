"""A table, the options for reading one, and the limits on its size."""

import codecs
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from vicinal._data.validation import is_real, refuse_dask
from vicinal._runtime.arrays import Array
from vicinal._runtime.text import listed, quoted

MOST_COLUMNS = 20_000
# Of a table that is held whole. One that is scanned may be of any length.
MOST_CELLS, MOST_BYTES = 250_000_000, 4 << 30
# Real tables shrink by a factor of up to about 100.
MOST_EXPANSION, FREE_EXPANSION = 400, 1 << 20
BATCH_CELLS = 500_000
_NOMINAL_TYPE = re.compile("category|Categorical|Enum|dictionary")


class TableError(ValueError):
    """A table cannot be read, or cannot be read in just one way."""


@dataclass(frozen=True)
class ReadOptions:
    """What to assume about a file. Whatever is None is inferred. The command line has an option for each.

    Attributes
    ----------
    encoding, delimiter : str
    decimal : {".", ","}
    dates : {"dmy", "mdy"}
        The order of dates such as 01/02/2024.
    header : int
        The line of the columns' names, from 1, or 0 if there is none.
    skip : collection of int
        Lines to pass over.
    missing, not_missing : collection of str
        More marks for a missing value; and usual marks, such as "NA", that are values here.
    sheet : str
        The sheet of a workbook, the file in a zip, or the part of an npz file: "test" for `X_test` and `y_test`.
    """

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    dates: str | None = None
    header: int | None = None
    skip: Collection[int] = ()
    missing: Collection[str] = ()
    sheet: str | None = None
    not_missing: Collection[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "skip", tuple(map(int, _several(self.skip))))
        for name in ("missing", "not_missing"):
            object.__setattr__(self, name, tuple(str(mark).strip() for mark in _several(getattr(self, name))))
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise TableError(f"--encoding {quoted(self.encoding)} is unknown. Try utf-8, gbk or cp1252.") from None
        if self.decimal not in (None, ".", ","):
            raise TableError(f'--decimal must be "." or ",", not {quoted(self.decimal)}.')
        if self.dates not in (None, "dmy", "mdy"):
            raise TableError(f"--dates must be dmy or mdy, not {quoted(self.dates)}.")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise TableError(f"--delimiter must be one character, tab or space, not {quoted(self.delimiter)}.")


@dataclass(frozen=True, eq=False)
class Table:
    """Cells, and where they came from.

    Attributes
    ----------
    frame : polars.DataFrame
        Each column holds numbers, dates, or text that has yet to be interpreted.
    lines : ndarray of shape (n_rows,)
        Each row's line in the file, from 1; for formats without lines, its number.
    name : str
    options : ReadOptions
        As given, with what was inferred filled in.
    remarks : list of str
        What was inferred or passed over.
    has_names : bool
        False if the columns' names were made up.
    declared : dict of str to str
        What the file says of a column: "category", "row number", "metadata", or the pattern of its dates.
    is_sparse : bool
        Whether a column that is absent holds zeros.
    n_rows_in_file : int or None
        If the format states it. The table may be one batch of them.
    """

    frame: pl.DataFrame
    lines: Array
    name: str = "the table"
    options: ReadOptions = field(default_factory=ReadOptions)
    remarks: list[str] = field(default_factory=list)
    has_names: bool = True
    declared: Mapping[str, str] = field(default_factory=dict)
    is_sparse: bool = False
    n_rows_in_file: int | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, keep: Array) -> Self:
        return self if keep.all() else replace(self, frame=self.frame.filter(keep), lines=self.lines[keep])

    def part(self, span: slice) -> Self:
        return replace(self, frame=self.frame[span], lines=self.lines[span])

    def cells(self, name: str) -> pl.Series:
        """A column, without its name: Polars would take one such as `*` or `^a$` for a pattern."""
        return self._cells[name]

    def find(self, name: str) -> str | None:
        """The column of that name, or else the only one that differs from it in case and spacing alone."""
        if name in self._cells:
            return name
        alike = self._spellings.get(_folded(name), [])
        return alike[0] if len(alike) == 1 else None

    def column(self, name: str | int) -> str:
        """The column that a user means by a name, a position from 1, or "last"."""
        if (found := self.find(wanted := str(name))) is not None:
            return found
        names = list(self._cells)
        if wanted == "last":
            return names[-1]
        if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
            return names[int(wanted) - 1]
        raise TableError(
            f"{self.name} has no column {quoted(wanted)}. {self.describe_columns()} "
            f'A position from 1 to {len(names)}, or "last", also names a column.'
        )

    def describe_columns(self) -> str:
        """Words for an error about a column that was not found."""
        if not self.has_names:
            return "It has no header."
        encoding = self.options.encoding or "utf-8"
        doubt = "" if encoding.lower().startswith("utf") else f", read as {encoding}; --encoding changes that"
        return f"Its columns are {listed(self.frame.columns, 30)}{doubt}."

    def columns(self, names: Iterable[str | int] | str | int) -> list[str]:
        """As `column`, for names that may each be several joined by commas."""
        given = map(str, _several(names))
        parts = (part for name in given for part in ([name] if self.find(name) else map(str.strip, name.split(","))))
        return list(dict.fromkeys(map(self.column, parts)))

    # A frame searches its columns one by one, which would make the work on a wide table quadratic.
    @cached_property
    def _cells(self) -> dict[str, pl.Series]:
        return {column.name: column.alias("") for column in self.frame}

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self._cells:
            spellings.setdefault(_folded(name), []).append(name)
        return spellings


def as_table(data: Any) -> Table:
    """Make a table of a Polars or pandas frame, a dict of columns or a 2-D array."""
    if isinstance(data, Table):
        return data
    refuse_dask(data, "data")
    if hasattr(data, "toarray"):
        raise TableError("A table cannot be sparse. Pass data.toarray(), or use an estimator that takes sparse rows.")
    has_names = isinstance(data, Mapping) or hasattr(data, "columns")
    if not has_names:
        if (array := data if np.ma.isMaskedArray(data) else np.asarray(data)).ndim != 2:
            raise TableError(f"A table needs rows and columns, but this has the shape {array.shape}.")
        data = dict(zip(made_up_names(array.shape[1]), array.T, strict=True))
    columns = [(str(name), each) for name, each in (data.to_dict() if isinstance(data, pl.DataFrame) else data).items()]
    frame = pl.DataFrame([_plain(_series(each)).alias(name) for name, each in columns])
    declared = {name: "category" for name, each in columns if _NOMINAL_TYPE.match(str(getattr(each, "dtype", "")))}
    return Table(frame, np.arange(1, len(frame) + 1), has_names=has_names, declared=declared)


def made_up_names(count: int) -> list[str]:
    return [f"column{number}" for number in range(1, count + 1)]


def check_size(name: str, n_rows: int = 0, n_columns: int = 0, n_bytes: int = 0) -> None:
    if n_columns > MOST_COLUMNS:
        raise TableError(f"{name} has {n_columns:,} columns, and the limit is {MOST_COLUMNS:,}.")
    if n_rows * n_columns > MOST_CELLS or n_bytes > MOST_BYTES:
        limit = f"{MOST_BYTES >> 30} GB" if n_bytes > MOST_BYTES else f"{MOST_CELLS:,} cells"
        raise TableError(f"{name} holds over {limit}, which is the limit. Use a sample of its rows.")


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > FREE_EXPANSION + MOST_EXPANSION * packed:
        raise TableError(f"{name} unpacks to over {MOST_EXPANSION} times its size. Unpack it first.")


def _series(values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias("")
    array = np.asarray(values)
    if array.dtype.kind == "V" and is_real(array.dtype):  # bfloat16
        array = array.astype(np.float32)
    gaps = np.flatnonzero(values.isna() if hasattr(values, "isna") else np.ma.getmask(values))
    # Beside a gap, integers have become floats, which merge the large ones.
    if array.dtype.kind == "f" != getattr(getattr(values, "dtype", None), "kind", "") and (abs(array) >= 2**53).any():
        array = np.array(list(values), object)
    if array.dtype.kind == "m":
        array = array / np.timedelta64(1, "s")
    if array.dtype.kind in "biuf":
        native = np.float64 if array.itemsize > 8 else array.dtype.newbyteorder("=")
        series = pl.Series(array.astype(native, copy=False))
    else:
        cells = zip(array.tolist(), array.astype(str).tolist(), strict=True)
        series = pl.Series([None if cell is None or text == "NaT" else text for cell, text in cells], dtype=pl.String)
    return series.scatter(gaps, None) if len(gaps) else series


def _plain(column: pl.Series) -> pl.Series:
    """Keep numbers and dates, and make text of all else. Lists, pictures and the like have none, and become empty."""
    if isinstance(column.dtype, pl.Duration):
        return column.to_physical() / {"ms": 1e3, "us": 1e6, "ns": 1e9}[column.dtype.time_unit]
    if isinstance(column.dtype, pl.Decimal):
        return column.cast(pl.Float64 if column.dtype.scale else pl.Int128)
    if column.dtype.is_numeric() or column.dtype in (pl.Date, pl.Datetime):
        return column
    with suppress(pl.exceptions.PolarsError):
        if not column.dtype.is_nested() and column.dtype != pl.Object:
            return column.dt.to_string("%T%.f") if column.dtype == pl.Time else column.cast(pl.String)
    return pl.Series(dtype=pl.String).extend_constant(None, len(column))


def _several(values: Any) -> Iterable[Any]:
    """One value may stand alone, and text is not a list of its characters."""
    return [values] if np.isscalar(values) else values


def _folded(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())
