"""Formats that state their columns' types: Parquet, NumPy, ARFF and LIBSVM."""

import json
import re
import zipfile
from array import array as packed
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from vicinal._runtime.arrays import spans
from vicinal._runtime.text import counted, listed, quoted
from vicinal.tables.table import BATCH_CELLS, Table, TableError, as_table, check_expansion, check_size

# As in Weka, commas and spaces alike part the words.
_ARFF_WORD = re.compile(r"""[^\s,{}%'"][^\s,{}]*|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|%.*|[^\s,]|(?<=,)(?=,)""")
_JAVA_DATES = {"yy": "%y", "MMMM": "%B", "MMM": "%b", "y": "%Y", "M": "%m", "d": "%d", "H": "%H", "h": "%I", "m": "%M"}
_JAVA_DATES |= {"s": "%S", "S": "%3f", "a": "%p", "Z": "%#z", "X": "%#z", "E": "%a"}
# A word before times of day is a row of a table.
_LIBSVM_LABEL = r"[-+]?\d*\.?\d+([eE][-+]?\d+)?|\d+(,\d+)+|[^\W\d][\w-]*(?!(\s+\d\d?:[0-5]\d\S*)+\s*$)"
_LIBSVM_LINE = re.compile(rf"\s*({_LIBSVM_LABEL})\s+(qid:\d+\s+)?\d+:[-+.\deE]+(\s+\d+:\S+)*\s*(#.*\s*)?")


def read_parquet(path: Path, source: Table) -> Iterator[Table]:
    file = pl.scan_parquet(path.resolve(), glob=False)
    n_rows, width = file.select(pl.len()).collect().item(), len(file.collect_schema())
    check_expansion(path.name, path.stat().st_size, n_rows)
    with path.open("rb") as stream:
        pandas = json.loads(pl.read_parquet_metadata(stream).get("pandas", "{}"))
    declared = {each["name"]: "category" for each in pandas.get("columns", []) if each["pandas_type"] == "categorical"}
    declared |= {name: "row number" for name in pandas.get("index_columns", []) if isinstance(name, str)}
    for span in spans(n_rows, 8 * BATCH_CELLS // max(width, 1) + 1):
        yield _batch(file[span].collect(), span, n_rows, replace(source, declared=declared))


def read_numpy(path: Path, source: Table) -> Iterator[Table]:
    if zipfile.is_zipfile(path):
        with open_archive(path) as members, np.load(path) as archive:
            parts: dict[str, list[str]] = {}
            for key in archive:
                parts.setdefault(re.sub(r"^(?:.*_(train|test|val|valid)|.*)$", r"\1", key) or "main", []).append(key)
            sizes = {part: sum(members.getinfo(f"{key}.npy").file_size for key in parts[part]) for part in parts}
            part = choose_part(sizes, source)
            arrays = {key.removesuffix(f"_{part}"): np.atleast_1d(archive[key]) for key in parts[part]}
    else:
        mapped = np.lib.format.open_memmap(path, "r")
        if mapped.offset + mapped.nbytes != path.stat().st_size:
            raise ValueError("there is more in it than the one array that its header describes")
        arrays, source = {"": np.atleast_1d(mapped)}, replace(source, has_names=bool(mapped.dtype.names))
    n_rows, columns = len(max(arrays.values(), key=np.size)), dict[str, Any]()
    for key, array in arrays.items():
        if len(array) != n_rows:
            source.remarks.append(f"Passed over the array {quoted(key)}, which has another number of rows.")
        elif array.dtype.names:
            columns |= {name: array[name] for name in array.dtype.names}
        elif array.ndim == 1:
            columns[key or "column1"] = array
        elif n_rows:
            check_size(path.name, 0, array[0].size)
            columns |= {f"{key or 'column'}{at}": each for at, each in enumerate(array.reshape(n_rows, -1).T, 1)}
    for span in spans(n_rows, 8 * BATCH_CELLS // max(len(columns), 1) + 1):
        yield _batch({name: column[span] for name, column in columns.items()}, span, n_rows, source)


def _batch(data: Any, span: slice, n_rows: int, source: Table) -> Table:
    table = as_table(data)
    declared = {**table.declared, **source.declared}
    return replace(source, frame=table.frame, lines=table.lines + span.start, declared=declared, n_rows_in_file=n_rows)


def is_arff(lines: Iterable[str]) -> bool:
    return next((line for line in map(str.strip, lines) if line[:1] not in "%#"), "").lower().startswith("@relation")


def read_arff(lines: Iterable[str], source: Table) -> Iterator[Table]:
    split = ([word for word in _ARFF_WORD.findall(line) if word[:1] != "%"] for line in lines)
    rows = ((line, words) for line, words in enumerate(split, 1) if words and line not in source.options.skip)
    kinds, has_weights = dict[str, list[str]](), False
    for line, (keyword, *words) in takewhile(lambda row: row[1][0].lower() != "@data", rows):
        if keyword.lower() == "@attribute":
            name, *details = _unquoted(words or ["?"]).fill_null("?")
            if name in kinds or not re.match(r"(?i)\{|numeric|real|integer|string|date", "".join(details)):
                raise _not_arff(source, line, f"{quoted(name)} must come once, as numeric, nominal, string or date")
            kinds[name] = details
    zeros = {str(at): repr(kind[1]) if kind[0] == "{" else "0" for at, kind in enumerate(kinds.values())}
    while batch := list(islice(rows, BATCH_CELLS // max(len(kinds), 1) + 1)):
        flat, columns, declared = [], {}, {}
        for line, values in batch:
            if len(values) > 3 and values[-3] == "{":
                values, has_weights = values[:-3], True
            if values[0] == "{" and values[-1] == "}" and len(values) % 2 == 0:
                values = list((zeros | dict(zip(values[1:-1:2], values[2::2], strict=True))).values())
            if len(values) != len(kinds):
                raise _not_arff(source, line, f"it has {counted(len(values), 'value')}, not {len(kinds)}")
            flat += values
        cells, numbers = _unquoted(flat), np.array([line for line, _ in batch])
        for at, (name, (kind, *details)) in enumerate(kinds.items()):
            columns[name] = texts = cells.gather_every(len(kinds), at)
            if kind == "{":
                columns[name], declared[name] = texts.set(~texts.is_in(details[:-1]).fill_null(True), None), "category"
            elif kind.lower() not in ("date", "string"):
                columns[name] = texts.cast(pl.Float64, strict=False)
            elif "y" in (pattern := " ".join(details)):
                declared[name] = re.sub(r"'(.*?)'|([a-zA-Z])\2*", _date_field, pattern)
            if len(bad := (columns[name].is_null() & texts.is_not_null()).arg_true()):
                raise _not_arff(source, numbers[bad[0]], f"{quoted(name)} cannot be {quoted(texts[bad[0]])}")
        yield replace(source, frame=pl.DataFrame(columns), lines=numbers, declared=declared)
    if has_weights:
        source.remarks.append("The rows' weights are not used.")


def _not_arff(source: Table, line: int, cause: str) -> TableError:
    return TableError(f"{source.name}, line {line} is not valid ARFF: {cause}.")


def _unquoted(words: list[str]) -> pl.Series:
    texts = pl.Series(words).replace(["?", "<null>", ""], None).str.replace(r"""^['"](.*)['"]$""", "${1}")
    return texts.str.replace_many([rf"\{mark}" for mark in "\\'\"%ntr"], list("\\'\"%\n\t\r"))


def _date_field(found: re.Match[str]) -> str:
    return found[1] or _JAVA_DATES.get(found[0]) or _JAVA_DATES.get(found[2], found[0])


def is_libsvm(lines: Iterable[str]) -> bool:
    filled = list(islice((line for line in lines if line.strip() and line[0] != "#"), 10))
    return 2 * sum(":" in line and _LIBSVM_LINE.fullmatch(line) is not None for line in filled) > len(filled)


def read_libsvm(lines: Iterable[str], source: Table) -> Iterator[Table]:
    """Indices are kept as written, so that they mean the same in every file."""
    labels, rows, width = dict[int, str](), {}, 0
    for line, text in enumerate(lines, 1):
        if (words := text.partition("#")[0].split()) and line not in source.options.skip:
            pairs, row = [word.split(":") for word in words[1:] if word[:4] != "qid:"], {}
            with suppress(ValueError):
                row = {int(index): float(value) for index, value in pairs if index.isdecimal()}
            if len(row) < len(pairs) or {",", ":"} & {*words[0]}:
                raise TableError(f"{source.name}, line {line}: LIBSVM needs one label, then each index:value once.")
            check_size(source.name, len(labels) + 1, width := max(width, max(row, default=0) + 1))
            labels[line], rows[line] = words[0], (packed("H", row), packed("d", row.values()))
    dense, names = np.zeros((width, len(labels))), pl.Series(list(labels.values()))
    for at, (indices, values) in enumerate(rows.values()):
        dense[indices, at] = values
    columns = {"label": names if (numbers := names.cast(pl.Float64, strict=False)).has_nulls() else numbers}
    columns |= {
        f"feature{at}": pl.Series(dense[at]) for at in range(not any(0 in each for each, _ in rows.values()), width)
    }
    source.remarks.append('Read as LIBSVM: the columns are "label", "feature1", "feature2" and so on.')
    yield replace(source, frame=pl.DataFrame(columns), lines=np.array(list(labels)), is_sparse=True)


def open_archive(path: Path) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(path)
    check_expansion(path.name, path.stat().st_size, unpacked := sum(member.file_size for member in archive.filelist))
    check_size(path.name, n_bytes=unpacked)
    return archive


def choose_part(sizes: Mapping[str, int], source: Table) -> str:
    """The sheet, or the part of an archive, that was asked for, or else the largest."""
    if (wanted := source.options.sheet) is not None and wanted not in sizes:
        raise TableError(f"{source.name} has no sheet {quoted(wanted)}, only {listed(sizes)}.")
    chosen = wanted or max(sizes, key=sizes.__getitem__)
    if wanted is None and len(sizes) > 1:
        source.remarks.append(f"Read {quoted(chosen)}, the largest of {listed(sizes)}. --sheet picks another.")
    return chosen
