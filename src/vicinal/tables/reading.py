"""From a file of any format to a table."""

import bz2
import codecs
import gzip
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import polars as pl

from vicinal._runtime.files import FilePath
from vicinal._runtime.text import counted, listed, quoted, shortened
from vicinal.tables import formats
from vicinal.tables.delimited import lines_of, read_delimited
from vicinal.tables.layout import find_blank_rows
from vicinal.tables.table import MOST_CELLS, ReadOptions, Table, TableError, check_expansion, check_size
from vicinal.tables.values import find_decimal_mark
from vicinal.tables.workbooks import read_workbook

# A reader is given a table without rows, which has the file's name, the options and the list for remarks.
_READERS: dict[str, Callable[[Path, Table], Iterator[Table]]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
    **dict.fromkeys((".parquet", ".pq"), formats.read_parquet),
    **dict.fromkeys((".npy", ".npz"), formats.read_numpy),
}
_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_UNREAD = (".numbers", ".json", ".jsonl", ".pdf", ".html", ".vicinal")
# A table has too few words to tell more encodings apart.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "cp1252")
_CHUNK = _LONGEST_LINE = 8 << 20


def read_table(path: FilePath, **options: Any) -> Table:
    """Read CSV or its kin, a workbook, Parquet, npy, npz, ARFF or LIBSVM. The keywords are those of `ReadOptions`."""
    file, batches, n_rows = Path(path), list[Table](), 0
    check_size(file.name, n_bytes=file.stat().st_size)
    may_count = file.suffix.lower() not in _READERS and file.is_file()
    for batch in scan_table(file, **options):
        batches.append(batch)
        check_size(file.name, max(n_rows := n_rows + len(batch), batch.n_rows_in_file or 0), batch.frame.width)
        # Counting the lines of a long text refuses it before it has filled the memory.
        if may_count and (n_rows * batch.frame.width > MOST_CELLS // 20 or len(batches) > 20):
            may_count, n_lines, n_bytes = False, -1, 0
            for chunk in _read_chunks(file, replace(batch, remarks=[])):
                n_lines, n_bytes = n_lines + chunk.count(b"\n"), n_bytes + len(chunk)
                check_size(file.name, n_lines, batch.frame.width, n_bytes)
    frame, lines = pl.concat([batch.frame for batch in batches]), np.concatenate([batch.lines for batch in batches])
    if (is_blank := find_blank_rows(table := replace(batches[-1], frame=frame, lines=lines))).any():
        table.remarks.append(f"Left out {counted(int(is_blank.sum()), 'blank row')}.")
    return table.where(~is_blank)


def scan_table(path: FilePath, **options: Any) -> Iterator[Table]:
    """Read a file as `read_table` does, a batch of rows at a time. The batches share one growing list of remarks."""
    file, given, decimal, is_empty = Path(path), ReadOptions(**options), None, True
    if not file.is_fifo():  # Closing a pipe would end its writer.
        file.open("rb").close()  # The system has the best words for a missing file or a folder.
    if file.suffix.lower() in _UNREAD:
        raise TableError(f"{file.name}: {file.suffix} files are not read as tables. Save it as CSV or xlsx.")
    remarks = [f"Passed over line {listed(sorted(given.skip))} of {file.name}, as asked."] if given.skip else []
    source = Table(pl.DataFrame(), np.arange(0), file.name, given, remarks)
    try:
        for batch in _READERS.get(file.suffix.lower(), _read_text)(file, source):
            check_size(file.name, 0, batch.frame.width)
            batch = batch.where(~np.isin(batch.lines, list(given.skip)))
            if decimal is None and (decimal := batch.options.decimal or find_decimal_mark(batch.frame)) == ",":
                remarks.append("Numbers have a decimal comma.")
            if len(batch) and batch.frame.width:
                is_empty = False
                yield replace(batch, options=replace(batch.options, decimal=decimal))
    except (TableError, MemoryError):
        raise
    except UnicodeError as error:
        raise TableError(f"{file.name} is damaged, or is text that needs another --encoding ({error}).") from error
    except (Exception, pl.exceptions.PanicException) as error:  # Damage can surface in any library, as any error.
        raise TableError(f"{file.name} is damaged, or is not what its name says: {shortened(error, 200)}") from error
    if is_empty:
        raise TableError(f"{file.name} has no rows of data.")


def _read_text(path: Path, source: Table) -> Iterator[Table]:
    """Read ARFF, LIBSVM or delimited text, whichever the first lines show it to be."""
    start, given = next(chunks := _read_chunks(path, source), b""), source.options.encoding
    encoding = given or chardet.detect(start, max_bytes=_CHUNK, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise TableError(f"{path.name} does not look like text. Give it the suffix of its format, or --encoding.")
    encoding = "utf-8" if encoding == "ascii" else encoding  # The rest of a long file need not be ASCII.
    blocks = _whole_lines(codecs.iterdecode(chain([start], chunks), encoding), path.name)
    first = next(blocks, "").removeprefix("\ufeff")
    if not given and not encoding.lower().startswith("utf") and (word := re.search(r"\b\w*?[^\0-\x7f]\w*", first)):
        source.remarks.append(f"Read as {encoding} text. If {quoted(word[0])} looks wrong, give --encoding.")
    source, blocks = replace(source, options=replace(source.options, encoding=encoding)), chain([first], blocks)
    if ".arff" in path.name.lower() or formats.is_arff(lines_of(first)):
        return formats.read_arff(chain.from_iterable(map(lines_of, blocks)), source)
    if not source.options.delimiter and formats.is_libsvm(lines_of(first)):
        return formats.read_libsvm(chain.from_iterable(map(lines_of, blocks)), source)
    return read_delimited(blocks, source)


def _read_chunks(path: Path, source: Table) -> Iterator[bytes]:
    with path.open("rb") as file:
        stream, total = _UNPACKERS.get(path.suffix.lower(), lambda plain: plain)(file), 0
        if path.suffix.lower() == ".zip":
            archive = zipfile.ZipFile(file)
            sizes = {each.filename: each.file_size for each in archive.filelist if "__MACOSX" not in each.filename}
            stream = archive.open(formats.choose_part(sizes, source))
        while chunk := stream.read(_CHUNK):
            if stream is not file:
                check_expansion(path.name, file.tell(), total := total + len(chunk))
            yield chunk


def _whole_lines(texts: Iterator[str], name: str) -> Iterator[str]:
    """The text in blocks that each end with a line."""
    block = next(texts, "")
    for text in texts:
        end = block.rfind("\n") + 1 or block.rfind("\r", 0, -1) + 1
        if len(block) - end > _LONGEST_LINE:
            raise TableError(f"{name} has a line of over {_LONGEST_LINE >> 20} MB, which is the limit.")
        yield from [block[:end]] if end else []
        block = block[end:] + text
    yield block if block.endswith("\n") else block + "\n"
