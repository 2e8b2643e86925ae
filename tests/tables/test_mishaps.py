"""Files that are damaged, odd or too large are read rightly or refused, and lose no row in silence."""

import gzip
import io
import os
import sys
import threading

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from sample_tables import NAMES, as_csv, birds, write
from vicinal.tables import TableEncoder, TableError, read_table, write_csv

CLEAN = as_csv([NAMES, *birds(12)])
ARFF = "@relation r\n@attribute a integer\n@attribute b real\n@data\n"


def points(path, **options):
    table = read_table(path, **options)
    return TableEncoder.learn(table).transform(table)


def saved_by(save):
    save(file := io.BytesIO())
    return file.getvalue()


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return saved_by(book.save)


X = np.random.default_rng(0).normal(size=(4, 2))
# Each with whether a checksum covers its cells. Without one, a changed digit is just another table.
FORMATS = {
    "csv": (CLEAN.encode(), False),
    "csv.gz": (gzip.compress(CLEAN.encode()), True),
    "xlsx": (workbook([["x", "day"], *([day / 2, pd.Timestamp(2024, 1, day)] for day in range(1, 9))]), True),
    "parquet": (saved_by(pl.read_csv(CLEAN.encode(), try_parse_dates=True).write_parquet), False),
    "npy": (saved_by(lambda file: np.save(file, X)), False),
    "npz": (saved_by(lambda file: np.savez_compressed(file, X=X)), True),
    "arff": ((ARFF + as_csv(X.tolist())).encode(), False),
    "svm": (b"1 1:0.5 3:2\n-1 2:4\n1 1:3 2:1\n", False),
}


@pytest.mark.parametrize("suffix", FORMATS)
def test_damage_is_an_error_or_unseen(suffix, tmp_path):
    (content, has_checksum), path, n_errors = FORMATS[suffix], tmp_path / f"t.{suffix}", 0
    expected = points(write(path, content))
    for at in range(0, len(content), len(content) // (60 if has_checksum else 15) + 1):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]):
            try:
                found = points(write(path, damaged))
            except TableError:
                n_errors += 1
            else:
                assert not has_checksum or np.array_equal(found, expected)
    assert n_errors


@pytest.mark.parametrize("error", [NotImplementedError, pl.exceptions.PanicException])
def test_any_failure_of_a_library_names_the_file(error, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise error("no")

    monkeypatch.setattr(pl, "scan_parquet", fail)
    with pytest.raises(TableError, match=r"t\.parquet is damaged"):
        read_table(write(tmp_path / "t.parquet", b""))


@pytest.mark.parametrize(
    ("name", "content", "options", "column"),
    [
        ("t.csv", "*,^b$\n1,a\n2,b\n4,a\n", {}, [1, 2, 4]),
        ("t.csv", "x\n-999.0\n9\n3\n", {"missing": "-999"}, [6, 9, 3]),
        ("t.csv", "x;y\n-999,0;a\n9,5;b\n2,5;a\n", {"missing": [-999]}, [6, 9.5, 2.5]),
        ("t.npy", saved_by(lambda file: np.save(file, np.float32([-9.99, 1, 3]))), {"missing": "-9.99"}, [2, 1, 3]),
        ("t.npy", saved_by(lambda file: np.save(file, [np.inf, 1, 3])), {"skip": 1}, [1, 3]),
        ("t.npy", saved_by(lambda file: np.save(file, np.longdouble([1, 3]))), {}, [1, 3]),
        ("t.npy", saved_by(lambda file: np.save(file, np.array([1, 3], "m8[m]"))), {}, [60, 180]),
        ("t.arff", ARFF + "1.5,2\n2.75,3\n", {}, [1.5, 2.75]),
        ("t.xlsx", workbook([["tag", "x", "y"], ["#1", 1], ["#2", 5, 7], ["#3", 4, 8]]), {}, [1, 5, 4]),
        ("t.csv", "x,era\n1,'90s\n2,rock 'n' roll\n4,'90s\n", {}, [1, 2, 4]),
        ("t.txt", "1,5 2,5\n3,5 4,25\n7,1 2,2\n", {}, [1.5, 3.5, 7.1]),
        ("t.csv", "step,x\nsum,1\nmean,2\nsum,9\n", {}, [1, 2, 9]),
        ("t.csv", "day\n1970-01-02 12:00\n1970-01-04 06:00\n", {}, [1.5, 3.25]),
        ("t.csv", "x，y\n1，a\n2，b\n4，a\n", {}, [1, 2, 4]),
        ("t.txt", "| x | y |\n|---|---|\n| 1 | a |\n| 2 | b |\n| 4 | a |\n", {}, [1, 2, 4]),
        ("t.txt", "5 10:30\n2 11:45\n", {"delimiter": " "}, [5, 2]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_first_coordinate(name, content, options, column, tmp_path):
    found = points(write(tmp_path / name, content), **options)
    assert found[:, 0].tolist() == column


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "x;y\n1,5;a\n2.5;b\n3,5;a\n4.5;b\n", r"line \d, column \"x\""),
        ("t.arff", ARFF + "1,2\n% note\n3,x\n", "line 7"),
        ("t.arff", ARFF + "1,2\n{0 1, 1}\n", "line 6"),
        ("t.csv", '"a,b\n1,2\n', "line 1.*closing quote"),
        ("t.npy", FORMATS["npy"][0] * 2, "more in it than the one array"),
    ],
    ids=["two decimal marks", "ARFF", "sparse ARFF", "open quote", "two arrays"],
)
def test_an_error_names_the_cause(name, content, message, tmp_path):
    with pytest.raises(TableError, match=message):
        points(write(tmp_path / name, content))


@pytest.mark.parametrize(
    ("text", "options", "remark"),
    [
        ("colour,n\n#f00,1\n#0f0,2\n#00f\n#f00,4\n", {}, "1 comment, from line 4"),
        ('a,b\n1,x\n2,"y\n3,"z"\n4,w\n', {}, "join lines 3 to 4"),
        (ARFF + "1,2,{3}\n2,5\n", {}, "weights are not used"),
        ("x\n" + "".join(f"{n * n}\n<1\n" for n in range(20)), {}, 'counts as its number in "x"'),
        ("a,b\n1,x\n2,y\n4,x\n", {"skip": [3]}, "line 3 of t.csv"),
        ("a,b\n24/01/05,1\n24/02/17,2\n", {}, 'the day first in "a"'),
    ],
)
def test_a_guess_or_a_lost_line_gets_a_remark(text, options, remark, tmp_path):
    table = read_table(write(tmp_path / "t.csv", text), **options)
    assert remark in " ".join(table.remarks + TableEncoder.learn(table).remarks())


@pytest.mark.parametrize("start", ["a", "ab", "é"])
def test_utf_8_beyond_the_bytes_that_show_the_encoding(start, tmp_path, monkeypatch):
    monkeypatch.setattr("vicinal.tables.reading._CHUNK", 300)
    for body in ("x\n" * 200, "种\n" * 200):
        table = read_table(write(tmp_path / "t.csv", f"{start}\n{body}类\n"))
        assert table.frame[-1, 0] == "类" and not table.remarks


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
def test_a_named_pipe_is_opened_once(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=write, args=(path, CLEAN), daemon=True).start()
    assert len(read_table(path)) == 12


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet", "npy"])
def test_too_many_cells_are_refused_before_most_are_read(suffix, tmp_path, monkeypatch):
    frame = pl.DataFrame(np.random.default_rng(0).integers(99, size=(5_000, 2)))
    text = frame.write_csv().encode()
    contents = {"csv": text, "csv.gz": gzip.compress(text), "parquet": saved_by(frame.write_parquet)}
    path = write(tmp_path / f"t.{suffix}", contents.get(suffix) or saved_by(lambda file: np.save(file, frame)))
    monkeypatch.setattr("vicinal.tables.formats.BATCH_CELLS", 20)
    monkeypatch.setattr("vicinal.tables.reading._CHUNK", 2_000)
    batches = []
    monkeypatch.setattr("vicinal.tables.reading.find_decimal_mark", batches.append)
    monkeypatch.setattr("vicinal.tables.table.MOST_CELLS", 9_999)
    monkeypatch.setattr("vicinal.tables.reading.MOST_CELLS", 9_999)
    with pytest.raises(TableError, match="9,999 cells"):
        read_table(path)
    assert len(batches) <= 2
    monkeypatch.setattr("vicinal.tables.table.MOST_CELLS", 10_000)
    assert len(read_table(path)) == 5_000


def test_too_many_bytes_are_refused_unread(tmp_path):
    os.truncate(path := write(tmp_path / "t.csv", CLEAN), (4 << 30) + 1)
    with pytest.raises(TableError, match="over 4 GB"):
        read_table(path)


def test_very_long_lines_with_another_delimiter_in_a_name(tmp_path):
    rows = [[f"x; {at}" for at in range(700)], ["0." + "5" * 200] * 700]
    assert read_table(write(tmp_path / "t.csv", rows)).frame.shape == (1, 700)


def test_a_name_in_another_case_does_not_stand_in_for_its_twin():
    encoder = TableEncoder.learn({"X": [1, 2, 4], "x": [5, 7, 6]})
    with pytest.raises(TableError, match='lacks "X"'):
        encoder.transform({"x": [1]})


def test_a_long_column_of_dates_may_have_a_few_in_another_form():
    data = {"day": ["01/13/1970 06:00 PM", "01/02/1970 06:00 AM", "02/01/1970 12:00 PM"] * 1_500}
    data["day"][7] = "1970-01-05"
    assert TableEncoder.learn(data).transform(data)[5:9, 0].tolist() == [31.5, 12.75, 4, 31.5]


def test_a_name_lost_to_the_wrong_encoding_points_to_the_option(tmp_path):
    table = read_table(write(tmp_path / "t.csv", "Größe,b\n1,2\n".encode("cp1252")), encoding="gbk")
    with pytest.raises(TableError, match="read as gbk; --encoding"):
        table.column("Größe")


def test_one_name_needs_no_list():
    encoder = TableEncoder.learn({"12": [1, 2, 4], "b": [5, 7, 6], "c": [3, 1, 2]}, ignore="12", target="last")
    assert [column.kind for column in encoder.columns] == ["not chosen", "number", "target"]


def test_the_word_none_is_a_category_in_a_frame_as_in_a_file():
    assert TableEncoder.learn({"pool": ["None", "None", "Big", None]}).columns[0].categories == ("None", "Big")


def test_written_names_may_be_alike_and_hide_no_formula_behind_a_semicolon():
    write_csv([pl.DataFrame({"\x07": ["a;=1+1"], "\\x07": ["b; c"], "*": ["@d"]})], file := io.BytesIO())
    assert file.getvalue().decode().splitlines() == ["\\x07,\\x07,*", "a;'=1+1,b; c,'@d"]
