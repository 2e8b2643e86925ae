"""Files of text: their encoding, and the dialect of CSV."""

import csv
import gzip
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import chardet
from clevercsv import Detector

from vicinal._runtime.text import quoted
from vicinal.tables import formats
from vicinal.tables.layout import Row, tabulate
from vicinal.tables.table import ReadOptions, Table, TableError, check_bytes, check_expansion, check_size

# A table has too few words to tell more encodings apart.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "cp1252")
_BYTES_FOR_ENCODING = 8 << 20
_LINES_FOR_DIALECT, _TEXT_FOR_DIALECT = 60, 20_000
_LONGEST_LINE = 8 << 20
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces", "，": "full-width commas"}
_LIBSVM_LINE = re.compile(r"[-+]?[.\d]+([eE][-+]?\d+)?\s+(qid:\d+\s+)?\d+:[-+.\deE]+(\s+\d+:\S+)*\s*(#.*)?")


class _Bytes(io.RawIOBase):
    """A file's bytes, unpacked if it is gzipped, and refused as soon as they pass a limit."""

    def __init__(self, path: Path) -> None:
        self._name, self._file = path.name, path.open("rb")
        self._stream = gzip.GzipFile(fileobj=self._file) if path.suffix.lower() == ".gz" else self._file
        self._total = self._unbroken = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        self._total += len(data)
        self._unbroken = 0 if b"\n" in data or b"\r" in data else self._unbroken + len(data)
        if self._unbroken > _LONGEST_LINE:
            raise TableError(f"{self._name} has a line of over {_LONGEST_LINE >> 20} MB, which is the limit.")
        if self._stream is not self._file:
            check_expansion(self._name, self._file.tell(), self._total)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()


def read_text(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Read ARFF, LIBSVM or delimited text, whichever the first lines show it to be."""
    with io.BufferedReader(_Bytes(path), _BYTES_FOR_ENCODING) as stream:
        encoding = options.encoding or _detect_encoding(stream.peek())
        if encoding is None:
            raise TableError(f"{path.name} does not look like text. Give it the suffix of its format, or --encoding.")
        try:
            text = io.TextIOWrapper(stream, encoding, newline="")
        except LookupError:
            raise TableError(f"--encoding {quoted(encoding)} is unknown. Try utf-8, gbk or cp1252.") from None
        is_usual = options.encoding or encoding.lower().startswith("utf")
        remarks = [] if is_usual else [f"Read as {encoding} text. If names look wrong, give --encoding gbk or cp1252."]
        try:
            yield from _read_lines(text, path, replace(options, encoding=encoding), remarks)
        except UnicodeError as error:
            raise TableError(
                f"{path.name} is damaged, or is not text in the encoding that was "
                f"{'given' if options.encoding else 'inferred'} ({error}). Name the right one with --encoding."
            ) from error


def _detect_encoding(head: bytes) -> str | None:
    found = chardet.detect(head, max_bytes=_BYTES_FOR_ENCODING, include_encodings=_ENCODINGS)["encoding"]
    return "utf-8" if found == "ascii" else found  # The rest of a long file need not be ASCII.


def check_length(path: Path, width: int) -> None:
    """Refuse a text that is too long to hold. Counting its lines takes seconds, where reading it would take minutes."""
    n_lines = n_bytes = 0
    with _Bytes(path) as stream:
        while data := stream.read(1 << 20):
            check_size(path.name, (n_lines := n_lines + data.count(b"\n")) - 1, width)
            check_bytes(path.name, n_bytes := n_bytes + len(data))


def _read_lines(text: Iterator[str], path: Path, options: ReadOptions, remarks: list[str]) -> Iterator[Table]:
    head, name = list(islice(text, _LINES_FOR_DIALECT)), path.name
    head[:1] = [line.removeprefix("\ufeff") for line in head[:1]]
    filled = [line.strip() for line in head if line.strip() and not line.startswith(("#", "%"))]
    if ".arff" in name.lower() or (filled and filled[0].lower().startswith("@relation")):
        yield formats.read_arff(chain(head, text), path, options, remarks)
    elif not options.delimiter and 2 * sum(_LIBSVM_LINE.fullmatch(line) is not None for line in filled) > len(filled):
        yield formats.read_libsvm(chain(head, text), path, options, remarks)
    else:
        delimiter, quote = _find_dialect(head, options)
        if delimiter == " " and not options.delimiter and ".csv" in name.lower() and filled and " " not in filled[0]:
            delimiter = ","  # One column, whose cells have spaces in them.
        if delimiter != "," and not options.delimiter:
            remarks.append(f"Columns are separated by {_DELIMITERS[delimiter]}.")
        rows = _split(chain(head, text), delimiter, quote, name, remarks)
        yield from tabulate(rows, name, replace(options, delimiter=delimiter), remarks)


def _find_dialect(head: list[str], options: ReadOptions) -> tuple[str, str]:
    """The delimiter and the quotation mark."""
    lines = [line.strip("\r\n ") for line in head[max((options.header or 0) - 1, 0) :] if not line.startswith("#")]
    lines = [re.sub(" +", " ", line[: _TEXT_FOR_DIALECT // 4]) for line in lines if line]
    sample = "\n".join(lines[: max(4, _TEXT_FOR_DIALECT // max(map(len, lines), default=1))])
    dialect = Detector().detect(sample, delimiters=[options.delimiter] if options.delimiter else list(_DELIMITERS))
    delimiter = options.delimiter or (dialect and dialect.delimiter in _DELIMITERS and dialect.delimiter) or ","
    return delimiter, "'" if dialect and dialect.quotechar == "'" else '"'


def _split(lines: Iterable[str], delimiter: str, quote: str, name: str, remarks: list[str]) -> Iterator[Row]:
    """Each record's cells, with the line on which it starts."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader, done = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True), 0
    has_joined = False
    try:
        for cells in reader:
            if reader.line_num > done + 1:
                if cells[-1].count("\n") > reader.line_num - done - 1:
                    raise csv.Error("the file ends inside it")
                if not has_joined:  # A stray quotation mark looks the same, and swallows rows.
                    remarks.append(f"Quotation marks join lines {done + 1} to {reader.line_num} into one row.")
                has_joined = True
            yield done + 1, cells
            done = reader.line_num
    except csv.Error as error:
        raise TableError(
            f"{name}, line {done + 1}: a cell is too long or lacks its closing quote ({error})."
        ) from error
