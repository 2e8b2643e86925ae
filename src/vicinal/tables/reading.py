"""From a file of any format to a table."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from vicinal._runtime.files import FilePath
from vicinal._runtime.text import counted, listed, shortened
from vicinal.tables import formats
from vicinal.tables.delimited import check_length, read_text
from vicinal.tables.table import ReadOptions, Table, TableError, check_bytes, check_size
from vicinal.tables.values import find_decimal_mark

Reader = Callable[[Path, ReadOptions], Iterator[Table]]

_READERS: dict[str, Reader] = {
    ".xlsx": formats.read_workbook,
    ".xlsm": formats.read_workbook,
    ".parquet": formats.read_parquet,
    ".pq": formats.read_parquet,
    ".npy": formats.read_numpy,
    ".npz": formats.read_numpy,
}
_UNREAD = (".xls", ".ods", ".numbers", ".json", ".jsonl", ".zip", ".bz2", ".xz", ".pdf", ".html", ".vicinal")


def read_table(path: FilePath, **options: Any) -> Table:
    """Read CSV or its kin, xlsx, Parquet, npy, npz, ARFF or LIBSVM. The keywords are those of `ReadOptions`."""
    file, batches, n_rows = Path(path), list[Table](), 0
    check_bytes(file.name, file.stat().st_size)
    for batch in scan_table(file, **options):
        batches.append(batch)
        check_size(file.name, max(n_rows := n_rows + len(batch), batch.n_rows_in_file or 0), batch.frame.width)
        if len(batches) == 2 and _reader(file) is read_text and file.is_file():
            with _blaming(file):
                check_length(file, batch.frame.width)
    frame, lines = pl.concat([batch.frame for batch in batches]), np.concatenate([batch.lines for batch in batches])
    return _without_blank_rows(replace(batches[-1], frame=frame, lines=lines))


def scan_table(path: FilePath, **options: Any) -> Iterator[Table]:
    """Read a file as `read_table` does, a batch of rows at a time. The batches share one growing list of remarks."""
    file, given, decimal, is_empty = Path(path), ReadOptions(**options), None, True
    if not file.is_fifo():  # Closing a pipe would end its writer.
        file.open("rb").close()  # The system has the best words for a missing file or a folder.
    with _blaming(file):
        for number, batch in enumerate(_reader(file)(file, given)):
            check_size(file.name, 0, batch.frame.width)
            if given.skip and not number:
                batch.remarks.append(f"Passed over line {listed(sorted(given.skip))} of {file.name}, as asked.")
            if given.skip:
                batch = batch.where(~np.isin(batch.lines, list(given.skip)))
            if decimal is None and (decimal := batch.options.decimal or find_decimal_mark(batch.frame)) == ",":
                batch.remarks.append("Numbers have a decimal comma.")
            if len(batch) and batch.frame.width:
                is_empty = False
                yield replace(batch, options=replace(batch.options, decimal=decimal))
    if is_empty:
        raise TableError(f"{file.name} has no rows of data.")


def _reader(file: Path) -> Reader:
    if file.suffix.lower() in _UNREAD:
        raise TableError(f"{file.name}: {file.suffix} files are not read as tables. Save it as CSV or xlsx.")
    return _READERS.get(file.suffix.lower(), read_text)


@contextmanager
def _blaming(file: Path) -> Iterator[None]:
    """Damage can surface in any library, as any kind of error."""
    try:
        yield
    except (TableError, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        raise TableError(f"{file.name} is damaged, or is not what its name says: {shortened(error, 200)}") from error


def _without_blank_rows(table: Table) -> Table:
    is_blank = np.ones(len(table), bool)
    for column in table.frame:
        if column.dtype != pl.String or not column.has_nulls():
            return table
        is_blank &= column.alias("").is_null().to_numpy()
    if not is_blank.any():
        return table
    table.remarks.append(f"Left out {counted(int(is_blank.sum()), 'blank row')}.")
    return table.where(~is_blank)
