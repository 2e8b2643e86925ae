import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import norm

import vicinal
from sample_tables import NAMES, birds, with_column, write
from vicinal.study.predictions import FAR, UNKNOWN, Predictor

ROWS = birds()
MEASURES = np.array([row[2:4] for row in ROWS], float)
FIT = ("fit", "birds.csv", "--target", "species")


@pytest.fixture(autouse=True)
def table(tmp_path):
    return write(tmp_path / "birds.csv", [NAMES, *ROWS])


@pytest.fixture
def model(run):
    assert (
        run(
            *FIT,
            "-k",
            3,
            "--weights",
            "uniform",
            "--metric",
            "euclidean",
            "--scaling",
            "standard",
            "--columns",
            "bill,mass",
            "-o",
            "m",
        ).status
        == 0
    )
    return "m"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "vicinal", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "neighbors" in done.stdout
    assert not re.search(r"\| +(numpy|polars|sklearn|numba|matplotlib)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("options", [(), ("--keep", 0.1), ("--keep", 9)])
def test_fit_then_predict_new_rows(options, run):
    figures = json.loads(run(*FIT, "--json", *options).out)
    assert figures["stored_rows"] == (9 if options else 90)
    assert figures["error"] < 0.12 and figures["baseline_error"] == pytest.approx(2 / 3)
    new = birds(seed=1)
    result = run("predict", "model.vicinal", write(Path("new.csv"), [NAMES, *new]), "--explain")
    n_wrong = sum(row[0] != answer for row, answer in zip(new, result.frame["prediction"], strict=True))
    assert n_wrong < 9 and f"({n_wrong} of 90 labelled rows)" in result.err
    np.testing.assert_allclose(result.frame.select(r"^p\(.*$").sum_horizontal(), 1, atol=1e-5)


def test_a_number_gets_a_prediction_and_an_interval(run):
    assert json.loads(run("fit", "birds.csv", "-t", "mass", "--json").out)["r2"] > 0.5
    result = run("predict", "model.vicinal", write(Path("new.csv"), [NAMES, *birds(seed=1)]), "--explain")
    frame, truths = result.frame, np.array([row[3] for row in birds(seed=1)], float)
    assert frame.columns == ["prediction", "low", "high", "unsupported", "line", "neighbors"]
    low, high = frame["low"].to_numpy(), frame["high"].to_numpy()
    assert f"held {np.mean((low <= truths) & (truths <= high)):.1%}" in result.err
    line, value = re.match(r"line (\d+): (\d+)", frame["neighbors"][0]).groups()
    assert MEASURES[int(line) - 2, 1] == float(value)


def test_few_whole_numbers_are_classes_unless_said_to_be_a_number(run):
    write(Path("t.csv"), "x,y\n" + "".join(f"{n**0.5},{n // 10}\n" for n in range(50)))
    assert json.loads(run("fit", "t.csv", "-t", "y", "--json").out)["classes"] == list("01234")
    assert json.loads(run("report", "t.csv", "-t", "y", "--json", "--numeric").out)["r2"] > 0.9


def test_priors_and_costs_name_classes_that_hold_commas_and_equals_signs(run):
    write(Path("t.csv"), [["x", "y"], *([n**0.5, ["<=50K", "a,b", "c"][n % 3]] for n in range(30))])
    figures = json.loads(run("fit", "t.csv", "-t", "y", "--costs", "<=50K=2,a,b=1e1", "--priors", "c=.5", "--json").out)
    assert figures["costs"] == [2, 10, 1] and figures["priors"] == [0.25, 0.25, 0.5]


def test_an_id_is_carried_into_predictions_and_explanations(run):
    ids = [f"{at:03}" for at in range(len(ROWS))]
    write(Path("t.csv"), [["ring", *NAMES], *([ring, *row] for ring, row in zip(ids, ROWS, strict=True))])
    run("fit", "t.csv", "-t", "species", "--id", "ring", "-k", 1)
    header, first, *_ = run("predict", "model.vicinal", "t.csv", "--explain").out.splitlines()
    assert header.startswith("ring,prediction,") and first.startswith("000,") and "line 2 (000): " in first
    assert run("predict", "model.vicinal", "birds.csv").frame.columns[0] == "prediction"
    assert run("predict", "model.vicinal", "birds.csv", "--id", "island").frame["island"][0] == ROWS[0][1]


@pytest.mark.parametrize("header", ["lat,lon", "longitude,latitude"])
def test_haversine_takes_degrees_and_gives_kilometres(header, run):
    places = {"Paris": (48.8566, 2.3522), "London": (51.5074, -0.1278), "Suva": (-18.1, 178.4), "Apia": (-13.8, -171.8)}
    rows = [place[:: 1 if header == "lat,lon" else -1] for place in places.values()]
    frame = run("neighbors", write(Path("t.csv"), [header.split(","), *rows]), "-k", 1, "--metric", "haversine").frame
    assert frame["neighbor_line"].to_list() == [3, 2, 5, 4] and frame["distance"][0] == pytest.approx(343.6, abs=0.1)
    write(Path("t.csv"), [[*header.split(","), "y"], *([*row, y] for row, y in zip(rows, "aabb", strict=True))])
    assert json.loads(run("fit", "t.csv", "-t", "y", "--metric", "haversine", "--json").out)["error"] == 0
    assert run("predict", "model.vicinal", "t.csv").frame["prediction"].to_list() == list("aabb")


def test_explanations_name_the_nearest_lines(run, model):
    frame = run("predict", model, write(Path("q.csv"), "mass,bill\n4400,45.03\n"), "--explain").frame
    nearest = cdist([[45.03, 4400]], MEASURES, "seuclidean", V=MEASURES.var(axis=0))[0].argsort()[:3]
    assert re.findall(r"line (\d+): (\w+)", frame["neighbors"][0]) == [(str(row + 2), ROWS[row][0]) for row in nearest]


def test_far_and_empty_rows_are_marked(run, model):
    result = run("predict", model, write(Path("q.csv"), "bill,mass\n38,3700\n380,3700\n1e300,1\nNA,NA\n,\n"))
    assert result.frame["unsupported"].to_list() == [None, FAR, FAR, UNKNOWN, UNKNOWN]
    assert "4 of 5 rows" in result.err


def test_unseen_categories_and_labels_are_named(run):
    run(*FIT, "--scaling", "standard")
    rows = with_column(with_column(ROWS, 0, lambda label: label + "."), 1, lambda island: "Atlantis")
    result = run("predict", "model.vicinal", write(Path("q.csv"), [NAMES, *rows]))
    assert result.status == 0 and '"Atlantis"' in result.err and '"Adelie."' in result.err and "Error" not in result.err


def test_marks_for_missing_values_hold_at_prediction(run):
    run(*FIT, "--scaling", "standard", "--columns", "bill,mass", "--missing", "-999")
    result = run("predict", "model.vicinal", write(Path("q.csv"), "bill,mass\n-999,5100\nNA,5100\n"), "--explain")
    assert result.frame["neighbors"].n_unique() == 1 and not result.frame["unsupported"].count()


def test_a_bad_row_late_in_a_stream_leaves_the_old_output(run, model, monkeypatch):
    monkeypatch.setattr("vicinal.tables.reading._CHUNK", 1_000)
    output, good = write(Path("out.csv"), "precious"), "bill,mass\n" + "38.5,3700\n" * 450
    result = run("predict", model, write(Path("q.csv"), good + "38.5,heavy\n"), "-o", output)
    assert result.status == 1 and "line 452" in result.err and output.read_text() == "precious"
    assert not list(Path().glob("*.part"))
    assert run("predict", model, write(Path("q.csv"), good)).frame["line"].to_list() == list(range(2, 452))


def test_a_long_batch_is_answered_in_parts(run, model, monkeypatch):
    monkeypatch.setattr("vicinal.study.predictions._CELLS_AT_ONCE", 3 * 39)
    predictor = Predictor(vicinal.load(model))
    assert list(map(len, predictor.stream(vicinal.scan_table("birds.csv")))) == [40, 40, 10]
    with pytest.raises(ValueError, match="no rows"):
        predictor({"bill": [], "mass": []})


def test_a_density_keeps_columns_named_as_its_own_and_refuses_too_many(run):
    frame = run("density", write(Path("t.csv"), "line,line_\n1.5,7\n2.5,3\n9.5,4\n")).frame
    assert frame.select("line", "line_", "line__").row(0) == (1.5, 7, 2)
    np.save("wide.npy", np.random.default_rng(0).normal(size=(3, 1_001)))
    assert "up to 1,000 columns" in run("density", "wide.npy").err


def test_neighbors_are_those_of_a_direct_search(run):
    distances = cdist(MEASURES, MEASURES)
    frame = run("neighbors", "birds.csv", "birds.csv", "-k", 3, "--columns", "bill,mass").frame
    np.testing.assert_allclose(frame["distance"], np.sort(distances)[:, :3].ravel())
    np.fill_diagonal(distances, np.inf)
    frame = run("neighbors", "birds.csv", "-k", 3, "--columns", "bill,mass").frame
    np.testing.assert_array_equal(frame["neighbor_line"], distances.argsort(kind="stable")[:, :3].ravel() + 2)


def test_density_values_are_the_direct_sum(run):
    frame = run("density", "birds.csv", "--columns", "bill", "--bandwidth", 2).frame
    np.testing.assert_allclose(frame["density"], norm.pdf(MEASURES[:, :1], MEASURES[:, 0], 2).mean(axis=1), rtol=1e-7)
    grid = run("density", "birds.csv", "--columns", "bill", "--grid", 300).frame
    assert np.trapezoid(grid["density"], grid["bill"]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("method", "columns"), [("parzen", "bill,mass"), ("knn", "bill"), ("histogram", "mass")])
def test_density_pictures(method, columns, run):
    assert run("density", "birds.csv", "--columns", columns, "--method", method, "-o", "d.png").status == 0
    assert Path("d.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit absent.csv -t x", "absent.csv: No such file"),
        ("fit . -t x", "directory"),
        ("fit birds.csv -t specie", 'no column "specie". Its columns are "species"'),
        ("fit birds.csv -t bill --keep 0.1", "--keep is for classes"),
        ("report birds.csv -t mass --costs 3=2", "--costs is for classes"),
        ("fit birds.csv -t 1 --numeric", "must hold numbers"),
        ("fit birds.csv -t 1 --costs Gentoo", "CLASS=NUMBER"),
        ("fit birds.csv -t 1 --costs Emu=2", 'names "Emu", but the classes are'),
        ("fit birds.csv -t 1 --costs Gentoo=0", "positive number"),
        ("fit birds.csv -t 1 --priors Gentoo=2", "every class"),
        ("fit birds.csv -t 1 --id 1", "cannot be the id"),
        ("fit birds.csv -t 1 --rule learned -k 3", "takes no k"),
        ("neighbors birds.csv --metric haversine", "just a latitude and a longitude"),
        ("neighbors birds.csv --metric haversine --columns bill,mass", "takes degrees"),
        ("fit birds.csv -t seen", "too many for classes"),
        ("fit birds.csv -t 1 -k 500", "500"),
        ("fit birds.csv -t 1 --metric near", "Unknown metric"),
        ("fit birds.csv -t 1 --keep 0", "keep must be"),
        ("fit birds.csv -t 1 --keep 0.1 -k 3", "--keep"),
        ("fit birds.csv -t 1 --encoding klingon", "--encoding"),
        ("fit birds.csv -t 1 --columns species", "no column to measure"),
        ("fit birds.csv -t 1 -o birds.csv", "is an input"),
        ("report birds.csv -t 1 -o link.csv", "is an input"),
        ("report birds.csv -t 1 -o nowhere/r.html", "No such folder"),
        ("predict birds.csv birds.csv", "not a model file"),
        ("predict m birds.csv -o out.xlsx", "CSV"),
        ("predict m birds.csv -o out.png", "End it in .csv"),
        ("report birds.csv -t 1 -o r.pdf", "End it in .html"),
        ("fit birds.csv -t 1 -o other.csv", "End it in .vicinal"),
        ("density birds.csv -o d.jpeg", "End it in .csv or .png"),
        ("density birds.csv --columns bill --bandwidth 1,5", "bandwidth must be"),
        ("density birds.csv --columns island", "needs numbers"),
        ("density birds.csv -o d.png", "one or two columns"),
        ("density birds.csv --bins 4", "does not apply"),
        ("neighbors birds.csv -k 90", "only 89 rows"),
    ],
)
def test_a_mistake_gets_one_line_and_loses_nothing(arguments, message, run, table):
    os.link(table, "link.csv")
    before = table.read_bytes()
    status, out, err = run(*arguments.split())
    assert (status, out) == (1, "") and message in err.splitlines()[-1] and err.count("Error:") == 1
    assert table.read_bytes() == before and sorted(os.listdir()) == ["birds.csv", "link.csv"]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,a\n2,a\n8,b\n9,b\n",
        "x,y\n" + "u,a\nv,b\nu,b\n" * 12,
        "x,y\n" + "".join(f"{n**0.5},{'ab'[n == 7]}\n" for n in range(30)),
    ],
)
def test_tiny_and_lopsided_tables_get_a_report(text, run):
    result = run("report", write(Path("t.csv"), text), "-t", "y", "--json")
    assert result.status == 0, result.err
    assert np.sum(json.loads(result.out)["confusion"]) == text.count("\n") - 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_bar_and_a_pipe_only_the_figures(table):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "vicinal", "neighbors", str(table), "-k", "1"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        assert b"indexing" in shown and process.stdout.read().startswith(b"line,rank,neighbor_line,distance\n2,1,")
