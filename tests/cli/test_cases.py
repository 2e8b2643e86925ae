"""Real tables, as a new user would try them."""

import json
import re

import pytest


def test_penguins_need_no_help(run, table_file):
    figures = json.loads(run("fit", table_file("penguins.csv"), "--target", "species", "--json").out)
    assert figures["rows"] == 344 and figures["error"] < 0.02


def test_raw_penguins_lose_their_ids_and_comments(run, table_file):
    result = run("fit", table_file("penguins-raw.csv"), "--target", "species", "--json")
    kinds = {
        "Sample Number": "row number",
        "Individual ID": "identifier",
        "Comments": "free text",
        "Region": "constant",
    }
    assert json.loads(result.out)["columns"].items() >= (kinds | {"Date Egg": "date"}).items()
    assert all(name in result.err for name in kinds)


def test_adults_test_labels_are_named_and_not_scored(run, table_file):
    run(
        "fit",
        table_file("adult.data"),
        "--target",
        "last",
        "--header",
        0,
        "--columns",
        "1,5,6",
        "-k",
        9,
        "--scaling",
        "standard",
    )
    result = run("predict", "model.vicinal", table_file("adult.test"))
    assert len(result.frame) == 16_281
    assert '"<=50K.", ">50K."' in result.err and "Error" not in result.err


@pytest.mark.parametrize(
    ("training", "test", "target", "most"),
    [("synth.tr", "synth.te", "yc", 12), ("pendigits.tra", "pendigits.tes", "last", 3)],
)
def test_published_splits(training, test, target, most, run, table_file):
    run("fit", table_file(training), "--target", target, "--scaling", "none")
    assert float(re.search(r"Error rate: ([\d.]+)%", run("predict", "model.vicinal", table_file(test)).err)[1]) < most


@pytest.mark.parametrize(
    ("name", "target", "n_rows"),
    [("winequality-red.csv", "quality", 1599), ("credit-g.arff", "class", 1000), ("heart_scale", "label", 270)],
)
def test_other_formats_beat_their_baseline(name, target, n_rows, run, table_file):
    figures = json.loads(run("fit", table_file(name), "--target", target, "--scaling", "standard", "--json").out)
    assert figures["rows"] == n_rows and figures["error"] < figures["baseline_error"]


def test_faithful_has_a_density_and_a_number_to_predict(run, table_file):
    assert len(run("density", table_file("faithful.csv")).frame) == 272
    assert json.loads(run("fit", table_file("faithful.csv"), "--target", "waiting", "--json").out)["r2"] > 0.78
