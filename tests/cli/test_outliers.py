from pathlib import Path

import numpy as np
import polars as pl
import pytest

from vicinal.study.outliers import table_outliers

rng = np.random.default_rng(0)
HEIGHT = rng.normal(170, 10, 400).round(1)


def people():
    return {
        "name": [f"p{at}" for at in range(400)],
        "height": HEIGHT.copy(),
        "span": (HEIGHT / 100 + np.random.default_rng(1).normal(0, 0.01, 400)).round(3),
        "income": np.random.default_rng(2).normal(4e4, 1e4, 400).round(),
        "size": np.where(HEIGHT > 170, "tall", "short"),
    }


def test_a_wild_value_hides_neither_a_milder_one_nor_a_broken_relation(run):
    columns = people()
    columns["income"][[7, 8]] = 1e15, 2e5
    columns["height"][9], columns["span"][9] = 155, 1.85
    pl.DataFrame(columns).write_csv("t.csv")
    found = run("outliers", "t.csv", "--top", 4, "--id", "name").frame
    assert (
        found["id"][0] == "p7" and sorted(found["line"][:3]) == [9, 10, 11] and found["rank"].to_list() == [1, 2, 3, 4]
    )
    assert found["score"][2] > 3 * found["score"][3] / 2
    blamed = dict(found.select("id", "columns").rows())
    assert blamed["p7"] == blamed["p8"] == "income" and blamed["p9"] in ("height", "span")
    assert found["reason"][0].startswith("income is 1e+15, where rows like it have about ")


def test_blanks_make_no_row_odd_and_a_few_copies_hide_none():
    columns, blanks = people(), np.argsort(HEIGHT)[[8, 9, -10, -9]]
    columns["span"][blanks] = np.nan
    columns["income"][:8], columns["height"][:8], columns["span"][:8], columns["size"][:8] = 4e4, 150, 1.9, "tall"
    found = table_outliers(columns, top=400).rows
    assert found["line"][:8].to_list() == list(range(1, 9)) and found["score"].is_sorted(descending=True)
    assert found.filter(pl.col("line").is_in(blanks + 1))["score"].max() < found["score"][7] / 2
    assert found["score"].median() == pytest.approx(1, abs=0.1)


def test_dates_and_categories_are_given_as_such():
    days = np.datetime64("2020-01-01") + np.random.default_rng(0).integers(300, size=100)
    days[5] = np.datetime64("1920-03-04")
    assert table_outliers({"day": days}, top=1).rows["reason"][0].startswith("day is 1920-03-04, where rows like")
    first, second = np.random.default_rng(0).choice(list("abc"), (2, 300))
    second[5] = "z"
    assert table_outliers({"x": first, "y": second}, top=1).rows["reason"][0].startswith("y is z, as in 0 of")


def test_too_few_rows_are_refused(run):
    Path("t.csv").write_text("a,b\n1,2\n3,4\n")
    result = run("outliers", "t.csv")
    assert result.status == 1 and "three rows" in result.err


def test_impossible_diamonds_come_first(real_table):
    diamonds = real_table("diamonds")
    sizes = diamonds.select("x", "y", "z").to_numpy()
    is_wrong = (sizes == 0) | (sizes > 30)
    impossible, others = np.flatnonzero(is_wrong.any(axis=1)), np.flatnonzero(~is_wrong.any(axis=1))
    rows = np.append(impossible, np.random.default_rng(0).choice(others, 8000, replace=False))
    found = table_outliers(diamonds[rows]).rows.filter(pl.col("line") <= len(impossible))
    assert len(found) >= 20
    for line, columns in found.select("line", "columns").rows():
        assert {*np.array(list("xyz"))[is_wrong[rows[line - 1]]]} <= {*columns.split("; ")}
