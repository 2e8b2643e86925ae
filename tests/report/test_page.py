"""The report, as a browser shows it."""

import base64
import re
import shutil
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import vicinal
from sample_tables import NAMES, birds, with_column, write
from vicinal.cli.outputs import print_answers
from vicinal.cli.terminal import remark
from vicinal.report.answers import answers

MARKUP, MATH = "<img src=//x onerror=1>", r"$\nocommand$ {{7*7}}"
LABELS = {"Adelie": "阿德利企鹅", "Chinstrap": MARKUP, "Gentoo": "_\x1b[2J" + MATH}
MISLABELLED = 40
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("report")


@pytest.fixture(scope="module")
def study(folder):
    rows = birds(240)
    rows[MISLABELLED][0] = "Adelie" if rows[MISLABELLED][0] == "Gentoo" else "Gentoo"
    names = ["</title>种类", "\x1b]0;island\x07", "喙长 " + MATH, "<b>mass" + "s" * 120, NAMES[4]]
    path = write(folder / "birds.csv", [["A title"], [], names, *with_column(rows, 0, LABELS.get)])
    return vicinal.study_table(vicinal.read_table(path), 1)


@pytest.fixture(scope="module")
def report(study, folder):
    vicinal.write_report(study, folder / "report.html")
    return folder / "report.html"


@pytest.fixture(scope="module")
def browser():
    if (
        chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    ) is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


def test_the_figures_fit_the_table(study):
    figures = study.figures()
    assert figures["suspects"][0]["line"] == MISLABELLED + 4
    assert figures["bayes_error"]["lower"] <= figures["error"] < 0.05 < figures["baseline_error"]
    assert np.sum(figures["confusion"], axis=1).tolist() == np.bincount(study.model.training_.labels).tolist()
    assert figures["learning_curve"]["rows"] == [30, 120, 240]


def test_the_model_is_within_its_own_bounds(study):
    assert study.bayes.lower <= study.error <= study.bayes.upper


def test_the_terminal_gets_no_escapes(study, capsys):
    remark(study.model.remarks_)
    print_answers(answers(study))
    out, err = capsys.readouterr()
    assert "\x1b" not in out + err and r"\x1b]0;island\x07" in err and f"line {MISLABELLED + 4}" in out


def test_pictures_hold_names_as_text(report):
    pictures = [
        ET.fromstring(base64.b64decode(each)) for each in re.findall(r"base64,([^\"]+)", report.read_text("utf-8"))
    ]
    texts = {text.text for picture in pictures for text in picture.iter("{http://www.w3.org/2000/svg}text")}
    assert len(pictures) >= 4 and texts >= {"阿德利企鹅", MARKUP, r"_\x1b[2J" + MATH, "喙长 " + MATH}


@pytest.mark.parametrize("width", [1280, 360])
def test_in_a_browser(width, browser, report):
    page, requests, complaints = browser.new_page(viewport={"width": width, "height": 800}, offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(report.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()] and not complaints
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert set(page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")) == {True}
    assert page.evaluate("document.documentElement.scrollHeight") < 12_000
    assert page.locator("script, b").count() == 0 and page.title().startswith("</title>种类")
    assert page.locator(".answer").count() == 7 and page.locator(".answer").first.bounding_box()["y"] < 400
    assert {"阿德利企鹅", MARKUP} < set(page.locator(".matrix th").all_inner_texts())
    suspect = page.locator("#suspects tbody tr").first.locator("td").all_inner_texts()
    assert suspect[0] == str(MISLABELLED + 4) and set(map(str, birds(240)[MISLABELLED][2:4])) < set(suspect)
    assert page.locator(".explanation").first.locator("tbody tr").count() == 5
