"""From a file of any format to a table."""

import csv
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import clevercsv
import numpy as np
import polars as pl

from vicinal._runtime.files import FilePath
from vicinal._runtime.text import counted
from vicinal.tables import formats
from vicinal.tables.delimited import read_text
from vicinal.tables.table import MOST_BYTES, ReadOptions, Table, TableError, check_size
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
# What the libraries raise for a damaged file. XML parsers raise a SyntaxError.
_DAMAGE = (ValueError, LookupError, EOFError, OverflowError, SyntaxError, csv.Error, zipfile.BadZipFile, zlib.error)


def read_table(path: FilePath, **options: Any) -> Table:
    """Read CSV or its kin, xlsx, Parquet, npy, npz, ARFF or LIBSVM. The keywords are those of `ReadOptions`."""
    if Path(path).stat().st_size > MOST_BYTES:
        raise TableError(
            f"{Path(path).name} is over {MOST_BYTES >> 30} GB, which is the limit. Use a sample of its rows."
        )
    batches, n_rows = [], 0
    for batch in scan_table(path, **options):
        batches.append(batch)
        check_size(batch.name, n_rows := n_rows + len(batch), batch.frame.width)
    frame, lines = pl.concat([batch.frame for batch in batches]), np.concatenate([batch.lines for batch in batches])
    table = replace(batches[-1], frame=frame, lines=lines)
    if all(dtype == pl.String for dtype in frame.dtypes):
        is_blank = frame.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
        if is_blank.any():
            table.remarks.append(f"Left out {counted(int(is_blank.sum()), 'blank row')}.")
            return table.where(~is_blank)
    return table


def scan_table(path: FilePath, **options: Any) -> Iterator[Table]:
    """Read a file as `read_table` does, a batch of rows at a time. The batches share one growing list of remarks."""
    file, given, decimal, is_empty = Path(path), ReadOptions(**options), None, True
    file.open("rb").close()  # The system has the best words for a missing file or a folder.
    if file.suffix.lower() in _UNREAD:
        raise TableError(f"{file.name}: {file.suffix} files are not read as tables. Save it as CSV or xlsx.")
    try:
        for batch in _READERS.get(file.suffix.lower(), read_text)(file, given):
            check_size(file.name, 0, batch.frame.width)
            if decimal is None and (decimal := batch.options.decimal or find_decimal_mark(batch.frame)) == ",":
                batch.remarks.append("Numbers have a decimal comma.")
            if len(batch) and batch.frame.width:
                is_empty = False
                yield replace(batch, options=replace(batch.options, decimal=decimal))
    except TableError:
        raise
    except UnicodeError as error:
        raise TableError(
            f"{file.name} is not text in the encoding that was {'given' if given.encoding else 'inferred'} "
            f"({error}). Name the right one with --encoding."
        ) from error
    except (*_DAMAGE, OSError, clevercsv.Error, pl.exceptions.PolarsError) as error:
        raise TableError(f"{file.name} is damaged, or is not what its name says: {error}") from error
    if is_empty:
        raise TableError(f"{file.name} has no rows of data.")
