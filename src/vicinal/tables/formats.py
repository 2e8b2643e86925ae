"""Formats other than delimited text, each through its library's reader."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from vicinal._runtime.text import listed, quoted
from vicinal.tables.layout import Row, tabulate
from vicinal.tables.table import (
    BATCH_CELLS,
    ReadOptions,
    Table,
    TableError,
    as_table,
    check_bytes,
    check_expansion,
    check_size,
    plain_columns,
)

# ARFF and LIBSVM are parsed whole.
_MOST_TEXT = 1 << 30
_ROWS_FOR_SHEET = 1_000
_ATTRIBUTE = re.compile(r"""^(@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)(date|integer)\b.*""", re.IGNORECASE)
# The library knows no dates, which are found in text anyway; and it cuts the fractions that "integer" allows.
_ARFF_KINDS = {"date": "string", "integer": "numeric"}


def read_workbook(path: Path, options: ReadOptions) -> Iterator[Table]:
    import openpyxl

    _check_archive(path)
    with zipfile.ZipFile(path) as archive:
        if member := archive.testzip():  # Without its styles, say, a workbook would open with numbers for dates.
            raise ValueError(f"{member} fails its checksum")
    remarks: list[str] = []
    with warnings.catch_warnings(action="ignore"):  # They are about styles.
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    with closing(book):
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible" or sheet.title == options.sheet]
        for sheet in sheets:
            sheet.reset_dimensions()  # Some programs record them wrongly.
        sizes = {
            sheet.title: sum(len(cells) for _, cells in islice(_sheet_rows(sheet), _ROWS_FOR_SHEET)) for sheet in sheets
        }
        sheet = book[_choose_part(sizes, options.sheet, path.name, remarks)]
        yield from tabulate(_sheet_rows(sheet), path.name, replace(options, delimiter=None), remarks)


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if any(value is not None for value in values):
            yield line, list(map(_cell_text, values))


def _cell_text(value: object) -> str:
    """A stored 1.234 becomes 1.2340, since only text that a person typed could mean a thousand."""
    text = "" if value is None else str(value)
    return text + "0" if isinstance(value, float) and text[-4:-3] == "." else text


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Table]:
    source = pl.scan_parquet(path.resolve(), glob=False)
    n_rows, step = source.select(pl.len()).collect().item(), 8 * BATCH_CELLS // max(len(source.collect_schema()), 1) + 1
    check_expansion(path.name, path.stat().st_size, n_rows)
    remarks: list[str] = []
    for start in range(0, n_rows, step):
        frame = source.slice(start, step).collect()
        yield Table(
            plain_columns(frame), np.arange(len(frame)) + start + 1, path.name, options, remarks, n_rows_in_file=n_rows
        )


def read_numpy(path: Path, options: ReadOptions) -> Iterator[Table]:
    remarks: list[str] = []
    if zipfile.is_zipfile(path):
        _check_archive(path)
        with np.load(path) as archive:
            parts: dict[str, list[str]] = {}
            for key in archive:
                parts.setdefault(re.sub(r"^(?:.*_(train|test|val|valid)|.*)$", r"\1", key) or "main", []).append(key)
            sizes = {part: sum(archive.zip.getinfo(f"{key}.npy").file_size for key in parts[part]) for part in parts}
            part = _choose_part(sizes, options.sheet, path.name, remarks)
            arrays = {key.removesuffix(f"_{part}"): np.atleast_1d(archive[key]) for key in parts[part]}
    else:
        mapped = np.lib.format.open_memmap(path, "r")
        if mapped.offset + mapped.nbytes != path.stat().st_size:
            raise ValueError("there is more in it than the one array that its header describes")
        arrays = {"": np.atleast_1d(mapped)}
    n_rows, columns = len(max(arrays.values(), key=np.size)), dict[str, Any]()
    for key, array in arrays.items():
        if len(array) != n_rows:
            remarks.append(f"Passed over the array {quoted(key)}, which has another number of rows.")
        elif array.dtype.names:
            columns |= {name: array[name] for name in array.dtype.names}
        elif array.ndim == 1:
            columns[key or "column1"] = array
        elif n_rows:
            check_size(path.name, 0, array[0].size)
            columns |= {f"{key or 'column'}{at}": each for at, each in enumerate(array.reshape(n_rows, -1).T, 1)}
    has_names, step = "" not in arrays or bool(arrays[""].dtype.names), 8 * BATCH_CELLS // max(len(columns), 1) + 1
    for start in range(0, n_rows, step):
        frame = as_table({name: column[start : start + step] for name, column in columns.items()}).frame
        yield Table(
            frame, np.arange(len(frame)) + start + 1, path.name, options, remarks, has_names, n_rows_in_file=n_rows
        )


def read_arff(text: Iterable[str], path: Path, options: ReadOptions, remarks: list[str]) -> Table:
    import arff

    name, stripped = path.name, _stripped_within_limit(text, path)
    lines = [_ATTRIBUTE.sub(lambda found: found[1] + _ARFF_KINDS[found[2].lower()], line) for line in stripped]
    start = next((at for at, line in enumerate(lines, 1) if line.lower().startswith("@data")), len(lines))
    numbers, rows = [at for at, line in enumerate(lines, 1) if at > start and line and not line.startswith("%")], []
    try:
        content = arff.load(iter(lines), return_type=arff.DENSE_GEN)
        check_size(name, len(numbers), len(content["attributes"]))
        for row in content["data"]:
            rows.append(row)
    except arff.ArffException as error:
        if error.line < 0:  # The library counts only the lines above the data.
            error.line = numbers[len(rows)]
        raise TableError(f"{name} is not valid ARFF: {error}") from error
    kinds = dict(content["attributes"])
    schema = {key: pl.Float64 if kind in ("NUMERIC", "REAL") else pl.String for key, kind in kinds.items()}
    nominal = frozenset(key for key, kind in kinds.items() if isinstance(kind, list))
    return Table(pl.DataFrame(rows, schema, orient="row"), np.array(numbers), name, options, remarks, nominal=nominal)


def read_libsvm(text: Iterable[str], path: Path, options: ReadOptions, remarks: list[str]) -> Table:
    from sklearn.datasets import load_svmlight_file

    name, lines = path.name, list(_stripped_within_limit(text, path))
    # Indices are kept as written, so that they mean the same in every file.
    rows, labels = load_svmlight_file(io.BytesIO("\n".join(lines).encode()), zero_based=True)
    check_size(name, *rows.shape)
    first, dense = int(0 not in rows.indices), rows.toarray(order="F")
    frame = pl.DataFrame({"label": labels} | {f"feature{at}": dense[:, at] for at in range(first, rows.shape[1])})
    numbers = [at for at, line in enumerate(lines, 1) if line and not line.startswith("#")]
    remarks.append('Read as LIBSVM: the columns are "label", "feature1", "feature2" and so on.')
    return Table(frame, np.array(numbers), name, options, remarks, is_sparse=True)


def _stripped_within_limit(lines: Iterable[str], path: Path) -> Iterator[str]:
    size, unpacked = path.stat().st_size, 0
    for line in lines:
        if max(size, unpacked := unpacked + len(line)) > _MOST_TEXT:
            raise TableError(
                f"{path.name} holds over {_MOST_TEXT >> 30} GB, the limit for its format. Use CSV or Parquet."
            )
        yield line.strip()


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    check_expansion(path.name, path.stat().st_size, unpacked)
    check_bytes(path.name, unpacked)


def _choose_part(sizes: Mapping[str, int], wanted: str | None, name: str, remarks: list[str]) -> str:
    """The sheet that was asked for, or else the largest."""
    if wanted is not None and wanted not in sizes:
        raise TableError(f"{name} has no sheet {quoted(wanted)}, only {listed(sizes)}.")
    chosen = wanted or max(sizes, key=sizes.__getitem__)
    if wanted is None and len(sizes) > 1:
        remarks.append(f"Read {quoted(chosen)}, the largest of {listed(sizes)}. --sheet picks another.")
    return chosen
