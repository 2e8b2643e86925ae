"""What does not work on Dask says so, and computes nothing first."""

import sys

import dask.array as da
import numpy as np
import pytest

import vicinal
from vicinal import Index, KernelDensity, KNeighborsClassifier, KNeighborsClassifierCV

X, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 2


def untouchable():
    def fail(block):
        raise AssertionError("The rows were computed")

    return da.from_array(X, chunks=(20, 2)).map_blocks(fail, meta=X[:0])


@pytest.mark.parametrize(
    "name", ["HistogramDensity", "BayesClassifier", "ParzenClassifier", "PrototypeClassifier", "PrototypeSelector"]
)
def test_estimators(name):
    with pytest.raises(TypeError, match=r"on Dask, which is not supported.*X\.compute\(\)"):
        getattr(vicinal, name)().fit(untouchable(), y)


@pytest.mark.parametrize(
    "call",
    [
        lambda rows: vicinal.bayes_error(rows, y),
        lambda rows: vicinal.suspect_labels(rows, y),
        lambda rows: vicinal.select_prototypes(rows, y),
        lambda rows: vicinal.compare_editing(rows, y, X, y),
        lambda rows: vicinal.voronoi_cells(rows),
        lambda rows: vicinal.plot.cells(rows, y),
        lambda rows: vicinal.plot.decision_regions(KNeighborsClassifier().fit(X, y), rows, y),
        lambda rows: Index(X).add(rows),
        lambda rows: KNeighborsClassifier().fit(X, y).partial_fit(rows, y),
        lambda rows: KNeighborsClassifier(metric="precomputed").fit(rows, y),
        lambda rows: KNeighborsClassifier(metric="canberra").fit(rows, y),
        lambda rows: KNeighborsClassifier(metric="canberra").fit(X, y).predict(rows),
        lambda rows: vicinal.TableClassifier().fit(rows, y),
        lambda rows: vicinal.study_table(rows, "last"),
        lambda rows: vicinal.HistogramDensity().fit(X).score_samples(rows),
        lambda rows: KernelDensity(bandwidth=1.0).fit(X[:, :1]).cdf(rows[:, :1]),
    ],
)
def test_functions(call):
    with pytest.raises(TypeError, match="on Dask, which is not supported"):
        call(untouchable())


def test_options(on_dask, on_disk, tmp_path):
    with pytest.raises(TypeError, match="not supported for adding or removing rows"):
        KNeighborsClassifier().fit(on_dask(X), y).partial_fit(X, y)
    with pytest.raises(TypeError, match="not supported for cdf"):
        KernelDensity(bandwidth=1.0).fit(on_dask(X[:, :1])).cdf(0.0)
    with pytest.raises(TypeError, match="not supported for scaling='learned'"):
        KNeighborsClassifierCV(scaling="learned").fit(on_dask(X), y)
    with pytest.raises(TypeError, match="on Dask, which is not supported"):
        vicinal.save(KNeighborsClassifier().fit(on_dask(X), y), tmp_path / "model.vicinal")
    with pytest.raises(TypeError, match="Dask queries cannot search a memory-mapped file"):
        Index(on_disk(X)).query(untouchable())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (da.ones(5), "2-D"),
        (da.ones((0, 2)), "empty"),
        (da.ones((5, 2), dtype=complex), "real"),
        (da.ones((5, 2)).map_blocks(np.sqrt, dtype="f4"), "would round"),
    ],
)
def test_bad_arrays(rows, message):
    with pytest.raises(ValueError, match=message):
        Index(rows)


def test_missing_extra(monkeypatch):
    for module in ("vicinal._data.dask_rows", "vicinal._data.cluster"):
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.delattr("vicinal._data.cluster")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r'vicinal\[dask\].*pip install "dask\[array,distributed\]'):
        Index(untouchable())
