"""A file as people save it gives the clean file's points, or an error that names the cause and the option."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
from datetime import date

import numpy as np
import openpyxl
import polars as pl
import pytest

from sample_tables import NAMES, as_csv, birds, with_column, write
from vicinal.tables import TableEncoder, TableError, read_table, scan_table

ROWS = birds()
CLEAN = as_csv([NAMES, *ROWS])
COMMAS = with_column(ROWS, 2, lambda bill: bill.replace(".", ","))


def points(path, **options):
    table = read_table(path, **options)
    return TableEncoder.learn(table).transform(table)


def changed(at, change, rows=ROWS, **dialect):
    return as_csv([NAMES, *with_column(rows, at, change)], **dialect)


def dated(pattern):
    return changed(4, lambda day: date.fromisoformat(day).strftime(pattern))


@pytest.fixture
def expected(tmp_path):
    found = points(write(tmp_path / "clean.csv", CLEAN))
    measures = [[float(row[2]), float(row[3]), (date.fromisoformat(row[4]) - date(1970, 1, 1)).days] for row in ROWS]
    np.testing.assert_array_equal(found[:, :3], measures)
    return found


SAVED_AS = {
    "semicolons": as_csv([NAMES, *ROWS], delimiter=";"),
    "tabs": as_csv([NAMES, *ROWS], delimiter="\t"),
    "aligned": "".join(
        " ".join(f"{cell if ' ' not in cell else chr(34) + cell + chr(34):>14}" for cell in row) + "\n"
        for row in [NAMES, *ROWS]
    ),
    "decimal commas": as_csv([NAMES, *COMMAS], delimiter=";"),
    "quoted decimal commas": as_csv([NAMES, *COMMAS]),
    "thousands commas": changed(3, lambda mass: f"{int(mass):,}"),
    "thousands points": changed(3, lambda mass: f"{int(mass):_}".replace("_", "."), COMMAS, delimiter=";"),
    "units": changed(3, lambda mass: f"{mass} g"),
    "money": changed(3, lambda mass: f"${int(mass):,}"),
    "day first": dated("%d.%m.%Y"),
    "month first": dated("%m/%d/%y"),
    "month names": dated("%d %b %Y"),
    "timestamps": dated("%Y-%m-%dT00:00:00Z"),
    "all quoted": as_csv([NAMES, *ROWS], quoting=csv.QUOTE_ALL),
    "Windows lines": CLEAN.replace("\n", "\r\n"),
    "old Mac lines": CLEAN.replace("\n", "\r"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without BOM": CLEAN.encode("utf-16-le"),
    "title": "Birds, counted in 2024\n\n" + CLEAN,
    "padded title": "Birds,,,,\n,,,,\n" + CLEAN,
    "comments": "# from: the island\n# on: Monday\n" + CLEAN,
    "Excel's hint": "sep=;\n" + as_csv([NAMES, *ROWS], delimiter=";"),
    "blank rows": CLEAN.replace("\nGentoo", "\n\n,,,,\n  \nGentoo") + ",,,,\n,,,,\n",
    "units row": as_csv([NAMES, ["", "-", "mm", "g", "day"], *ROWS]),
    "total": CLEAN + "Total,,4000,390000,\n",
    "notes in two columns": "Source,the island\nYear,2024\nSeen by,Ann,and,Bo\n" + CLEAN,
    "single quotes": as_csv([NAMES, *ROWS], quoting=csv.QUOTE_ALL, quotechar="'"),
    "quotes after spaces": as_csv([NAMES, *ROWS], quoting=csv.QUOTE_ALL).replace(",", ", "),
    "no header": as_csv(ROWS),
    "padded cells": CLEAN.replace(",", " ,  "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "R's row names": as_csv([NAMES, *([str(number), *row] for number, row in enumerate(ROWS, 1))]),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_gives_the_clean_files_points(form, tmp_path, expected):
    np.testing.assert_array_equal(points(write(tmp_path / "saved.csv", SAVED_AS[form])), expected)


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed(suffix, library, tmp_path, expected):
    path = write(tmp_path / f"t.csv.{suffix}", library.compress(CLEAN.encode()))
    np.testing.assert_array_equal(points(path), expected)


def test_zip(tmp_path, expected):
    with zipfile.ZipFile(path := tmp_path / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("birds/t.csv", CLEAN)
        archive.writestr("__MACOSX/birds/._t.csv", "x" * 9_000)
    np.testing.assert_array_equal(points(path), expected)
    assert not read_table(path).remarks


@pytest.mark.parametrize(
    ("name", "island", "encoding"),
    [
        ("种类", "梦想岛", "gbk"),
        ("种类", "Dream", "gbk"),
        ("Größe", "Rügen", "cp1252"),
        ("année", "Dream", "cp1252"),
        ("种类", "Dream", "utf-16"),
        ("é", "Dream", "utf-8"),
    ],
)
def test_encodings(name, island, encoding, tmp_path):
    text = CLEAN.replace("species", name).replace("Dream", island)
    table = read_table(write(tmp_path / "t.csv", text.encode(encoding)))
    assert table.frame.columns[0] == name and island in table.frame["island"]
    assert encoding.startswith("utf") or f'"{name}" looks wrong, give --encoding' in table.remarks[0]


def test_lines_count_titles_blanks_and_breaks_inside_cells(tmp_path):
    table = read_table(write(tmp_path / "t.csv", 'Title\n\na,b,c\n1,"two\nlines",3\n\n4,x,6\n7,y,9\n'))
    assert table.lines.tolist() == [4, 7, 8]


def test_workbook(tmp_path, expected):
    book = openpyxl.Workbook()
    book.active.append(["Notes come first"])
    sheet = book.create_sheet("birds")
    typed = [[None, *row[:2], float(row[2]), int(row[3]), date.fromisoformat(row[4])] for row in ROWS]
    for row in [["Birds"], [], [None, *NAMES], *typed]:
        sheet.append(row)
    book.save(path := tmp_path / "t.xlsx")
    np.testing.assert_array_equal(points(path), expected)
    table = read_table(path)
    assert table.lines[0] == 4 and "--sheet" in table.remarks[0]
    with pytest.raises(TableError, match='only "Sheet", "birds"'):
        read_table(path, sheet="fish")


@pytest.mark.parametrize(("cells", "first"), [([1.234, 2.125], 1.234), (["1.234", "2.125,5"], 1234)])
def test_a_workbook_has_stored_numbers_and_typed_ones(cells, first, tmp_path):
    book = openpyxl.Workbook()
    for cell in ["x", *cells]:
        book.active.append([cell])
    book.save(tmp_path / "t.xlsx")
    assert points(tmp_path / "t.xlsx")[0, 0] == first


def test_parquet_and_arff(tmp_path, expected):
    pl.read_csv(CLEAN.encode(), try_parse_dates=True).write_parquet(tmp_path / "t[1].parquet")
    np.testing.assert_array_equal(points(tmp_path / "t[1].parquet"), expected)
    kinds = ["{Adelie,Chinstrap,Gentoo}", "string", "real", "integer", 'date "yyyy-MM-dd"']
    header = "% birds\n@relation birds\n" + "".join(
        f"@attribute {name} {kind}\n" for name, kind in zip(NAMES, kinds, strict=True)
    )
    path = write(tmp_path / "t.arff", header + "@data\n" + as_csv(with_column(ROWS, 1, repr)))
    np.testing.assert_array_equal(points(path), expected)
    assert read_table(path).lines[0] == 9


def test_numpy(tmp_path):
    X = np.random.default_rng(0).normal(size=(9, 3))
    np.save(tmp_path / "t.npy", X.astype(">f8"))
    np.testing.assert_array_equal(points(tmp_path / "t.npy"), X)
    np.savez(tmp_path / "t.npz", X_train=X, y_train=X[:, 0], X_test=X[:4], y_test=X[:4, 0])
    assert read_table(tmp_path / "t.npz").frame.columns == ["X1", "X2", "X3", "y"]
    np.testing.assert_array_equal(points(tmp_path / "t.npz", sheet="test")[:, :3], X[:4])
    np.savez(tmp_path / "pickled.npz", X=np.array([{}, {}]))
    with pytest.raises(TableError, match="allow_pickle"):
        read_table(tmp_path / "pickled.npz")


def test_libsvm_columns_that_a_later_file_lacks_are_zero(tmp_path):
    encoder = TableEncoder.learn(read_table(write(tmp_path / "a", "+1 1:0.5 3:2\n-1 2:4\n")), target="label")
    assert encoder.transform(read_table(write(tmp_path / "b", "1 2:7\n"))).tolist() == [[0, 7, 0]]


@pytest.mark.parametrize(
    ("text", "message", "options", "first"),
    [
        ('a,b\n"1,234",1\n"2,500",5\n', 'line 2, column "a": "1,234" .*--decimal', {"decimal": ","}, 1.234),
        ("a;b\n1.234;1\n2.500;5\n", "two ways.*--decimal", {"decimal": ","}, 1234),
        ("a,b\n01/02/1970,1\n03/04/1970,5\n", "two ways.*--dates", {"dates": "dmy"}, 31),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 cells.*--skip 3", {"skip": [3]}, 1),
        ("a,b\n1,2\n3,4\n6,7\nSource: us\n", "line 5 has 1 cell.*--skip 5", {"skip": [5]}, 1),
        ("a,b\n" + "1,2\n3,4\n" * 5 + "lost,5\n", 'line 12, column "a": "lost" .*--missing', {"missing": ["lost"]}, 1),
        ("a,b\n" + "1,2\n3,4\n" * 5 + "inf,5\n", 'line 12, column "a": "inf"', {"missing": ["inf"]}, 1),
        ("kind,2023\n" + "x,7\ny,9\n" * 20, "names or data.*--header", {"header": 1}, 7),
        ("x\n1,5\n2,25\n1,75\n", "one cell more.*--delimiter", {"delimiter": ";"}, 1.5),
    ],
)
def test_an_error_names_the_option_that_settles_it(text, message, options, first, tmp_path):
    path = write(tmp_path / "t.csv", text)
    with pytest.raises(TableError, match=message):
        points(path)
    assert points(path, **options)[0, 0] == first


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "no rows"),
        ("t.csv", b"a,b\n", "no rows"),
        ("t.csv", b'a,b\n1,x\n2,"y\n3,z\n', "line 3.*closing quote"),
        ("t.csv", np.random.default_rng(0).bytes(3000), "text"),
        ("t.csv.gz", gzip.compress(CLEAN.encode())[:-40], "damaged"),
        ("t.csv", b"1," * 30_000 + b"1\n", "limit is 20,000"),
        ("t.svm", b"1 2000000000:1\n", "limit is 20,000"),
        ("t.xlsx", b"a,b\n", "damaged"),
        ("t.parquet", b"a,b\n", "damaged"),
        ("t.npy", b"a,b\n", "damaged"),
        ("t.arff", b"@relation r\n@attribute a real\n@data\nx,y\n", "not valid ARFF"),
        ("t.json", b"{}", "Save it as CSV or xlsx"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused(name, content, message, tmp_path):
    with pytest.raises(TableError, match=message):
        read_table(write(tmp_path / name, content))


def test_compressed_files_are_refused_before_they_fill_memory(tmp_path):
    with pytest.raises(TableError, match="line of over 8 MB"):
        read_table(write(tmp_path / "line.csv", b"1" * (20 << 20)))
    with pytest.raises(TableError, match="times its size"):
        read_table(write(tmp_path / "rows.gz", gzip.compress(b"1,2\n" * (1 << 20)) * 2000))
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", bytes(20 << 20))
    with pytest.raises(TableError, match="times its size"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize("seed", range(25))
def test_batches_hold_the_rows_and_lines_that_pythons_reader_finds(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    odd = ["", " pad ", '"a,b"', '""', '"say ""hi"""', '5" nail', ' "c,d"', '"two\nlines"', "é", '"e" ']
    cells = rng.choice(["x", *odd], (150, 2), p=[0.95, *[0.005] * 10])
    end = ["\n", "\r\n", "\r"][seed % 3]
    text = f"n,a,b{end}" + "".join(f"{n},{a},{b}" + end * (1 + (n % 70 == 9)) for n, (a, b) in enumerate(cells))
    reader, expected = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True), []
    for row in reader:
        if row:
            expected.append((reader.line_num - "".join(row).count("\n"), *(cell.strip() or None for cell in row)))
    monkeypatch.setattr("vicinal.tables.reading._CHUNK", int(rng.integers(60, 200)))
    batches = list(scan_table(write(tmp_path / "t.csv", text), encoding="utf-8"))
    found = [(line, *row) for batch in batches for line, row in zip(batch.lines, batch.frame.rows(), strict=True)]
    assert len(batches) > 3 and found == expected[1:]


@pytest.mark.parametrize("rows", ["1,2\n", "1,2,3,4\n", "1,2\n1,2,3,4\n", "1,2\n1,2,3,\n", '1,"2,3"\n'])
def test_a_row_of_the_wrong_length_far_down_is_named(rows, tmp_path):
    good = "1,2,3\n" * 500
    with pytest.raises(TableError, match="line 502 has"):
        read_table(write(tmp_path / "t.csv", "a,b,c\n" + good + rows + good))
