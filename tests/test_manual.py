"""The examples in the manual and the docstrings run, links lead somewhere, and the reference is that of the code."""

import doctest
import re
import runpy
import shlex
from importlib import import_module
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from dask import array as da
from distributed import LocalCluster
from matplotlib import pyplot
from openpyxl import Workbook
from sklearn.datasets import make_moons

import vicinal
from sample_tables import NAMES, birds, write
from vicinal.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "src").rglob("*.py"))
    if " >>> " in path.read_text(encoding="utf-8")
]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples_in(page):
    """Python blocks, and the lines of shell blocks that call the command."""
    for language, text in FENCED.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            yield text
        elif language == "sh":
            yield from (shlex.split(line, comments=True) for line in text.splitlines() if line.startswith("vicinal "))


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture
def readers_data(tmp_path, monkeypatch):
    """Small stand-ins for the arrays and files that examples take as given."""
    monkeypatch.chdir(tmp_path)
    rng, (X, y) = np.random.default_rng(0), make_moons(240, noise=0.25, random_state=0)
    np.save("rows.npy", X)
    da.to_npy_stack(str(tmp_path / "rows"), da.from_array(X, chunks=100))
    write(tmp_path / "penguins.csv", [[*NAMES, "year"], *([*row, "2009"] for row in birds())])
    write(tmp_path / "faithful.csv", [["eruptions", "waiting"], *X.tolist()])
    book = Workbook()
    for row in [[*NAMES, "year"], *([*row, "2009"] for row in birds(9, seed=1))]:
        book.active.append(row)
    book.save("new.xlsx")
    arrays = {"X": X, "y": y, "X_train": X[:160], "y_train": y[:160], "X_test": X[160:], "y_test": y[160:]}
    arrays |= {"queries": X[:9], "more": X[:20] + 1, "incomes": rng.lognormal(10, 1, 200)}
    return arrays | {"batches": [(X[:99], y[:99]), (X[99:], y[99:])], "model": vicinal.Index(X)}


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples_in(page))], ids=name_of)
def test_the_examples_run(page, readers_data):
    matplotlib.use("agg")
    if page.name == "large-data.md":
        readers_data["scheduler"] = LocalCluster(
            processes=False, threads_per_worker=1, protocol="tcp", host="127.0.0.1", dashboard_address=None
        )
    try:
        for example in examples_in(page):
            if isinstance(example, str):
                exec(example, readers_data)
            else:
                with pytest.raises(SystemExit) as stop:
                    main(example[1:])
                assert stop.value.code == 0, example
    finally:
        pyplot.close("all")
        for name in ("client", "scheduler"):
            if name in readers_data:
                readers_data[name].close()


@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_the_docstrings_examples_run(module):
    failures, attempts = doctest.testmod(import_module(module))
    assert attempts > failures == 0


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_somewhere(page):
    text = FENCED.sub("", page.read_text(encoding="utf-8"))
    for link in re.findall(r"\]\(([^)\s]+)\)", text) + re.findall(r'src="([^"]+)"', text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], link


def test_the_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["render"](), "run python docs/make_reference.py"
