import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import pdist

from sample_tables import NAMES, birds, write
from vicinal.tables import TableEncoder, TableError, as_table, read_table, write_csv


def test_columns_that_say_nothing_are_set_aside_and_named():
    rng, n = np.random.default_rng(0), 80
    data = {
        "constant": ["x"] * n,
        "empty": ["NA"] * n,
        "row number": np.arange(n) + 1,
        "identifier": [f"N{number}A" for number in rng.permutation(n)],
        "free text": [f"the nest was seen {number % 12} times" for number in range(n)],
        "number": np.sort(rng.choice(9000, n, replace=False)),
        "category": rng.choice(["0", "1", "2", "3", "4", "5+"], n),
        "date": [f"2024年1月{day % 28 + 1}日" for day in range(n)],
    }
    encoder = TableEncoder.learn(data)
    assert [column.kind for column in encoder.columns] == list(data)
    assert 'Set aside as identifier: "identifier".' in encoder.remarks()
    assert TableEncoder.learn({"userId": data["number"], "x": data["number"]}).columns[0].kind == "identifier"
    chosen = TableEncoder.learn(data, columns=["row number,number"], categorical=["number"])
    assert [column.kind for column in chosen.columns if column.is_used] == ["number", "category"]


@pytest.mark.parametrize("levels", ["ab", "abc", "abcde"])
def test_all_categories_are_equally_far_apart(levels):
    encoder = TableEncoder.learn({"c": list(levels) * 5})
    np.testing.assert_allclose(pdist(encoder.transform({"c": list(levels)})), np.sqrt(2))
    for unknown in ("new", "?"):
        distances = np.linalg.norm(encoder.transform({"c": list(levels)}) - encoder.transform({"c": [unknown]}), axis=1)
        assert np.ptp(distances) == 0


@pytest.mark.parametrize("mark", ["", "NA", "n/a", "?", "NaN", "null", "None", "-", "#DIV/0!"])
def test_a_missing_number_becomes_the_median_and_a_mark(mark):
    data = {"x": ["1", "2", mark, "9"]}
    assert TableEncoder.learn(data).transform(data).T.tolist() == [[1, 2, 2, 9], [0, 0, np.std([1, 2, 9]), 0]]


@pytest.mark.parametrize("count", [150, 1_200])
def test_rare_categories_are_told_apart(count):
    levels = [f"c{number}" for number in range(count)]
    distances = pdist(TableEncoder.learn({"c": levels * 3}).transform({"c": levels}))
    np.testing.assert_allclose(distances, np.sqrt(2), rtol=0.15 if count > 1_000 else 1e-12)


def test_spellings_of_a_word_are_one_category_but_codes_are_not():
    data = {"word": ["male", "Male", "ｍａｌｅ", "male.", "male", "no"] * 5, "gene": ["AA", "Aa", "aa"] * 10}
    encoder = TableEncoder.learn(data)
    assert [column.categories for column in encoder.columns] == [("male", "no"), ("AA", "Aa", "aa")]
    assert len(np.unique(encoder.transform({"word": ["MALE", "male", "Male."], "gene": ["AA"] * 3}), axis=0)) == 1
    assert len(TableEncoder.learn(data, categorical="word").columns[0].categories) == 5


def test_pandas_frames_with_gaps():
    frame = pd.DataFrame(
        {"x": [1.0, None, 4.0, 9.0], "c": ["a", None, "b", "a"], "n": pd.array([1, 2, None, 2], "Int64")}
    )
    half = np.sqrt(0.5)
    points = TableEncoder.learn(frame, mark_blanks=False).transform(frame)
    assert points.tolist() == [[1, 1, half], [4, 2, 0], [4, 2, -half], [9, 2, half]]


def test_columns_match_by_name_or_without_names_by_position(tmp_path):
    rows = birds()
    table = read_table(write(tmp_path / "a.csv", [NAMES, *rows]))
    encoder = TableEncoder.learn(table, target="species").scaled(table, "standard")
    expected = encoder.transform(table)
    np.testing.assert_allclose(expected[:, :3].std(axis=0), 1)
    shuffled = [["extra", *map(str.upper, NAMES[:0:-1])], *(["1", *row[:0:-1]] for row in rows)]
    for others in (shuffled, rows, [row[1:] for row in rows]):
        np.testing.assert_array_equal(encoder.transform(read_table(write(tmp_path / "b.csv", others))), expected)
    with pytest.raises(TableError, match='lacks "mass", "seen"'):
        encoder.transform(table.frame.drop("mass", "seen"))


def test_later_tables_are_read_as_in_training(tmp_path):
    training = read_table(write(tmp_path / "a.csv", "day;size;code\n13/01/1970;1,5;7\n14/01/1970;2,25;x\n"))
    later = read_table(write(tmp_path / "b.csv", "day;size;code\n01/02/1970;1,234;+7\n"))
    encoder = TableEncoder.learn(training)
    assert encoder.transform(later).tolist() == [[31, 1.234, np.sqrt(0.5)]]
    assert encoder.encode(as_table({"day": ["?"], "size": [1], "code": ["y"]})).unseen == {"code": ["y"]}


def test_written_text_is_no_formula_and_no_escape():
    texts, file = ["=1+1", "+a", "-a", "@a", " =a", "\x1b[2J", "-1", "<=50K"], io.BytesIO()
    write_csv([pl.DataFrame({"=name": texts, "x": -1.5})], file)
    safe = ["'=1+1", "'+a", "'-a", "'@a", "' =a", "\\x1b[2J", "-1", "<=50K"]
    assert file.getvalue().decode().splitlines() == ["'=name,x", *(f"{text},-1.5" for text in safe)]
