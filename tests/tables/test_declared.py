"""What a file says of its columns is believed, and only text is guessed at."""

import json
import re
import zipfile
from contextlib import nullcontext
from datetime import date, datetime, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from sample_tables import write
from vicinal.tables import Column, TableEncoder, TableError, as_table, read_table
from vicinal.tables.columns import category_cells, infer_column, read_measures


def kinds(table):
    return [infer_column(table, name).kind for name in table.frame.columns]


def measures(table, name):
    return read_measures(table, infer_column(table, name)).tolist()


def sheet(path, rows, merges=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merges:
        book.active.merge_cells(cells)
    book.save(path := path / "t.xlsx")
    return path


def days(*parts):
    return (date(*parts) - date(1970, 1, 1)).days


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet", "saved twice"])
def test_a_saved_index_is_set_aside(form, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=60), "y": ["a"] * 30 + ["b"] * 30})[rng.random(60) < 0.5]
    path = tmp_path / f"t.{form}"
    if form == "parquet":  # As pandas would write it through PyArrow.
        metadata = {"pandas": json.dumps({"index_columns": ["at"], "columns": []})}
        pl.DataFrame({"at": frame.index.to_numpy(), **frame.to_dict("list")}).write_parquet(path, metadata=metadata)
    else:
        frame.to_excel(path) if form == "xlsx" else frame.to_csv(path)
    if form == "saved twice":
        pd.read_csv(path).to_csv(path, index=False)
    encoder = TableEncoder.learn(read_table(path), target="y")
    assert [column.kind for column in encoder.columns] == ["row number", "number", "target"]
    assert "Set aside as row number" in encoder.remarks()[1]


def test_an_index_of_dates_and_a_column_that_is_merely_called_column1_are_kept(tmp_path):
    assert kinds(read_table(write(tmp_path / "t.csv", ",x\n2024-01-01,1\n2024-01-05,3\n"))) == ["date", "number"]
    assert kinds(read_table(write(tmp_path / "t.csv", "column1,x\n2,1\n9,3\n"))) == ["number", "number"]


def test_parquet_keeps_its_types(tmp_path):
    codes = ["10115", "80331", "10115"]
    columns = {
        "category": pl.Series(codes, dtype=pl.Categorical),
        "enum": pl.Series(codes, dtype=pl.Enum(codes[:2])),
        "bytes": [b"north", "süd".encode(), b"north"],
        "picture": [b"\xff\xd8", b"\xff\xd9", None],
        "time": [time(7, 21), time(0, 0, 1, 500_000), time(23)],
        "duration": [timedelta(minutes=1), timedelta(days=1), timedelta(0)],
        "moment": [datetime(1970, 1, 2, 12), datetime(1970, 1, 1), datetime(1970, 1, 9)],
    }
    pl.DataFrame(columns).write_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert kinds(table) == ["category", "category", "category", "empty", "number", "number", "date"]
    expected = {"time": [26_460, 1.5, 82_800], "duration": [60, 86_400, 0], "moment": [1.5, 0, 8]}
    assert {name: measures(table, name) for name in expected} == expected


def test_a_pandas_category_of_numbers_has_categories_and_gaps():
    column = infer_column(as_table(pd.DataFrame({"zip": pd.Categorical([10115, None, 80331, 10115])})), "zip")
    assert (column.categories, column.n_missing) == (("10115", "80331"), 1)


def test_times_and_durations_in_a_workbook(tmp_path):
    rows = [["at", "took"], [time(7, 21), timedelta(hours=26)], [time(13, 0, 5), timedelta(minutes=90)]]
    table = read_table(sheet(tmp_path, rows))
    assert (measures(table, "at"), measures(table, "took")) == ([26_460, 46_805], [93_600, 5_400])


def test_columns_that_a_model_learned_as_categories_or_numbers_stay_so(tmp_path):
    table = read_table(sheet(tmp_path, [["at", "on", "n"], [time(7, 21), date(2024, 1, 2), 3]]), header=1)
    assert [category_cells(table, name, ())[0] for name in table.frame.columns] == [
        "07:21:00",
        "2024-01-02 00:00:00",
        "3",
    ]
    table = read_table(write(tmp_path / "t.arff", "@relation r\n@attribute d date yyyyMMdd\n@data\n20240102\n"))
    assert read_measures(table, Column("d", "number")).tolist() == [20240102]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["07:21", "7:05", "23:59"], [26_460, 25_500, 86_340]),
        (["07:21", "07:21:30"], [26_460, 26_490]),
        (["59:30", "1:02:10"], [3_570, 3_730]),
        (["1:23.5", "0:59,25"], [83.5, 59.25]),
        (["12:30 AM", "12:30 PM", "1:00 pm"], [1_800, 45_000, 46_800]),
        (["0 days 01:30:00", "2 days 00:00:01"], [5_400, 172_801]),
        (["<0.5", "> 30", *map(str, range(10))] + ["<0.5"] * 3, [0.5, 30, *range(10), 0.5, 0.5, 0.5]),
    ],
)
def test_measures_written_as_text(cells, expected):
    assert measures(as_table({"x": cells}), "x") == expected


def test_many_numbers_with_a_frequent_word_are_an_error_but_codes_and_levels_are_not():
    numbers = [f"{value:.2f}" for value in np.random.default_rng(0).random(60)]
    with pytest.raises(TableError, match='line 61, column "x": "trace"'):
        infer_column(as_table({"x": numbers + ["trace"] * 30}), "x")
    tickets = [str(7 * n * n) for n in range(60)] + [f"A/{n}" for n in range(30)]
    assert kinds(as_table({"ticket": tickets, "visits": ["<1", "1", "2", "3", ">3"] * 18})) == [
        "identifier",
        "category",
    ]


@pytest.mark.parametrize(
    ("values", "options", "is_kept"),
    [
        ("NA ZA BW", {}, True),
        ("NA EU APAC LATAM", {}, True),
        ("Na Mg Fe K", {}, True),
        ("NA MALE FEMALE", {}, False),
        ("NA YES NO", {}, False),
        ("NA Ex Gd TA", {}, False),
        ("NA ZA BW", {"missing": "NA"}, False),
        ("NA Europe Asia", {"not_missing": "NA"}, True),
    ],
)
def test_na_is_a_value_among_its_like(values, options, is_kept, tmp_path):
    mark, *others = values.split()
    encoder = TableEncoder.learn(read_table(write(tmp_path / "t.csv", "\n".join(["c", *others * 3, mark])), **options))
    assert (mark in encoder.columns[0].categories) == is_kept == ("counts as a value" in encoder.remarks()[-1])
    assert encoder.encode(as_table({"c": [mark]})).unknown.tolist() == [not is_kept]


def test_na_that_was_missing_in_training_is_no_new_value_later():
    encoder = TableEncoder.learn({"c": ["ZA", "BW", "ZA"]})
    assert encoder.encode(as_table({"c": ["NA", "ZA"]})).unseen == {}


@pytest.mark.parametrize(
    "text",
    [
        "@relation r\n@attribute 'start date' numeric\n@attribute c {x,y}\n@data\n1.5,x\n2,y\n",
        '@RELATION\tr % ours\n@ATTRIBUTE\t"start date"\tREAL % days\n@ATTRIBUTE c{x,y}\n@DATA\n1.5\tx % one\n2 y\n',
        "@relation r\n@attribute 'start date' real\n@attribute c {'x', \"y\"}\n@data\n1.5,'x',\n2,y,{2}\n",
        "@relation r\n@attribute 'start date' real\n@attribute c {x,y}\n@data\n{0 1.5}\n{0 2, 1 y}, {3}\n",
        "@relation r\n@attribute 'start date' real[1.5, 2]\n@attribute c {x, y}\n@outputs c\n@data\n1.5, x\n2, y\n",
    ],
    ids=["plain", "tabs and comments", "commas and weights", "sparse", "KEEL"],
)
def test_arff_as_weka_reads_it(text, tmp_path):
    table = read_table(write(tmp_path / "t.dat", text))
    assert table.frame.to_dict(as_series=False) == {"start date": [1.5, 2], "c": ["x", "y"]}


def test_arff_values_and_dates_are_as_declared(tmp_path):
    header = "@relation r\n@attribute c {NA,Asia,'it\\'s, 5%'}\n@attribute d date \"yy-MM-dd\"\n@data\n"
    table = read_table(write(tmp_path / "t.arff", header + "NA,23-12-31\n'it\\'s, 5%',24-01-02\n?,24-01-02\n"))
    assert category_cells(table, "c").to_list() == ["NA", "it's, 5%", None]
    assert measures(table, "d")[:2] == [days(2023, 12, 31), days(2024, 1, 2)]
    assert TableEncoder.learn(table).transform({"c": ["NA"], "d": ["2023-12-30"]})[0, 0] == days(2023, 12, 30)
    with pytest.raises(TableError, match='line 6 is not valid ARFF: "c" cannot be "Peru"'):
        read_table(write(tmp_path / "t.arff", header + "NA,?\nPeru,?\n"))


@pytest.mark.parametrize("header", ["country,2019,2020", ",0,1", "country,1/22/20,1/23/20"])
def test_numbers_as_names(header, tmp_path):
    table = read_table(write(tmp_path / "t.csv", f"{header}\nChad,67.2,67.4\nPeru,1950,330\nFiji,5,4\n"))
    assert len(table) == 3 and table.frame.columns[1:] == header.split(",")[1:]


@pytest.mark.parametrize("first", ["kind,4000.0,3996.1", "kind,400,410", "kind,2019,NA"])
def test_an_axis_above_a_few_rows_is_asked_about_and_a_row_like_the_others_is_not(first, tmp_path):
    rows = "oak,0.12,0.15\nash,0.3,0.2\nelm,0.5,0.4\n"
    with pytest.raises(TableError, match="names or data"):
        read_table(write(tmp_path / "t.csv", f"{first}\n{rows}"))
    assert len(read_table(write(tmp_path / "t.csv", "fir,0.4,0.401\n" + rows))) == 4


def test_an_index_of_two_levels_above_one_column(tmp_path):
    table = read_table(write(tmp_path / "t.csv", ",,x\n0,4,1.5\n0,7,2.5\n3,4,7\n"))
    assert kinds(table) == ["row number", "row number", "number"]


BODY = [["oak", 1, 2, 3, 4], [None, 2, 3, 4, 9], ["ash", 5, 1, 7, 2], [None, 3, 3, 8, 1], [None, 7, 2, 2, 5]]
JOINED = ["tree", "leaf long", "leaf wide", "seed long", "seed wide"]
GROUPS, NAMES = ["tree", "leaf", None, "seed"], [None, "long", "wide", "long", "wide"]


@pytest.mark.parametrize(
    ("top", "merges"),
    [
        ([JOINED], []),
        ([GROUPS, NAMES], ["A1:A2", "B1:C1", "D1:E1"]),
        ([GROUPS, NAMES], ["B1:C1", "D1:E1"]),
        ([["Trees"], [None, *GROUPS[1:]], ["tree", *NAMES[1:]]], ["A1:E1", "B2:C2", "D2:E2"]),
        ([["Trees"], JOINED], ["A1:E1"]),
        ([["By", "Ann", "on", date(2024, 1, 2)], ["Plot", 7, "north"], JOINED], []),
        ([["By", "Ann", "in", 2024, "north"], [], JOINED], []),
    ],
)
def test_workbooks_made_by_hand(top, merges, tmp_path):
    n = len(top)
    table = read_table(sheet(tmp_path, top + BODY, [*merges, f"A{n + 1}:A{n + 2}", f"A{n + 3}:A{n + 5}"]))
    assert table.frame.columns == JOINED and table.lines[0] == n + 1
    assert table.cells("tree").to_list() == ["oak", "oak", "ash", "ash", "ash"]


def test_a_formula_without_a_value_is_named_unless_it_is_a_total(tmp_path):
    with pytest.raises(TableError, match="formula in B2 has no saved value"):
        read_table(sheet(tmp_path, [["x", "y"], [1, "=A2*2"], [2, "=A3*2"]]))
    assert len(read_table(sheet(tmp_path, [["x", "y"], ["a", 1], ["b", 2], ["Total", "=SUM(B2:B3)"]]))) == 2


@pytest.mark.parametrize("is_calculated", [False, True])
def test_a_formula_whose_value_is_zero(is_calculated, tmp_path):
    plain = sheet(tmp_path, [["x", "y"], [1, "=A2-1"], [2, 5]])
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path := tmp_path / "zero.xlsx", "w") as new:
        for name in old.namelist():
            part = re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", old.read(name))
            new.writestr(name, part.replace(b'fullCalcOnLoad="1"', b"") if is_calculated else part)
    with nullcontext() if is_calculated else pytest.raises(TableError, match="B2 has no saved value"):
        assert measures(read_table(path), "y") == [0, 5]


def test_a_sheet_with_a_far_corner_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["XFD1048576"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(TableError, match="limit"):
        read_table(tmp_path / "t.xlsx")


def test_near_libsvm(tmp_path):
    table = read_table(write(tmp_path / "t", "cat 2:2 1:1\ndog qid:4 2:5 # brown\n"))
    assert table.frame.rows() == [("cat", 1, 2), ("dog", 0, 5)]
    for line in ("1,2 1:1 2:2", "1 1:1 1:2", "1 1:x", "1 -1:2", "1:1 2:2"):
        with pytest.raises(TableError, match="line 3: LIBSVM"):
            read_table(write(tmp_path / "t", f"1 1:1\n2 2:1\n{line}\n"))
    assert read_table(write(tmp_path / "t", "ann 10:30\nbob 11:45\n")).frame.width == 2


def test_a_later_file_has_its_own_decimal_mark(tmp_path):
    commas = TableEncoder.learn(read_table(write(tmp_path / "a.csv", "x;y\n1,5;a\n2,25;b\n")))
    assert commas.transform(read_table(write(tmp_path / "b.csv", "x,y\n1.250,a\n")))[0, 0] == 1.25
    points = TableEncoder.learn(read_table(write(tmp_path / "a.csv", "x,y\n1.5,a\n2.25,b\n")))
    with pytest.raises(TableError, match="two ways"):
        points.transform(read_table(write(tmp_path / "b.csv", "x;y\n1,250;a\n")))


@pytest.mark.parametrize("roles", ["\t\tmeta\tclass", ""])
def test_orange(roles, tmp_path):
    text = (
        f"x\tzip\tname\ty\ncontinuous\td\tstring\ta b\n{roles}\n1.5\t10115\tAnn\ta\n2\t80331\tBo\tb\n?\t10115\tAnn\ta\n"
    )
    table = read_table(write(tmp_path / "t.tab", text))
    assert table.lines.tolist() == [4, 5, 6]
    assert kinds(table) == ["number", "category", "metadata" if roles else "category", "category"]


@pytest.mark.parametrize("shape", ["columns", "array"])
def test_a_masked_value_is_missing(shape):
    x, c = np.ma.masked_equal([1, -9999, 3, 8], -9999), np.ma.masked_equal(["a", "b", "x", "a"], "x")
    encoder = TableEncoder.learn({"x": x, "c": c} if shape == "columns" else np.ma.column_stack([x, x]))
    assert encoder.medians[0] == 3 and [column.n_missing for column in encoder.columns] == [1, 1]


LARGE = [2**60, 2**60 + 1, None, 2**60]


@pytest.mark.parametrize(
    "values",
    [
        LARGE,
        pd.Series(LARGE, dtype="Int64"),
        pd.Series(LARGE, dtype="UInt64").astype("category"),
        pl.Series(LARGE, dtype=pl.Decimal(38, 0)),
        np.ma.array(np.uint64([2**63, 2**63 + 1, 0, 2**63]), mask=[0, 0, 1, 0]),
        np.array([2**60, 2**60 + 1, -(2**63), 2**60]).view("M8[ns]"),
        pl.Series(LARGE).cast(pl.Datetime("ns")),
    ],
    ids=lambda values: str(getattr(values, "dtype", "list")),
)
def test_large_integers_stay_apart(values):
    first, second, gap, again = category_cells(as_table({"c": values}), "c")
    assert first == again != second and gap is None


def test_large_integers_that_stay_numbers_are_said_to_be_rounded():
    encoder = TableEncoder.learn({"t": 2**60 + np.array([0, 1, 900, 5000]), "x": [1e20, 3e20, 2e20, 9e20]})
    assert [each.split(".")[0] for each in encoder.remarks()[1:]] == [
        'Numbers in "t" are rounded to multiples of about 256'
    ]


def test_integers_that_floats_would_merge_are_categories():
    assert kinds(as_table({"c": LARGE, "x": [1e20, 3e20, 2e20, 9e20]})) == ["category", "number"]
