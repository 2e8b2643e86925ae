"""Asking for a device: what is refused, what is imported, and what becomes of a model where its card is absent."""

import inspect
import json
import os
import pickle
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn import neighbors as peer
from sklearn.base import clone

import vicinal
from gpu.backends import few
from oracle import assert_same
from search.layouts import clusters, draw
from search.processes import output_of
from vicinal import Index, neighbors
from vicinal.cli import main
from vicinal.metrics.registry import names
from vicinal.search.gpu import devices

X, Q = draw(clusters, 90, 12, queries=few(2, 20))
Y = (X[:, 0] + X[:, 1] > np.median(X[:, 0] + X[:, 1])).astype(int)
TABLE = pl.DataFrame(X).with_columns(kind=pl.Series(np.array(["a", "b"])[Y]))
# Each with its method, and the parameters that it needs here.
ESTIMATORS = {
    "NearestNeighbors": ("kneighbors", {}),
    "KNeighborsClassifier": ("predict_proba", {}),
    "KNeighborsRegressor": ("predict", {}),
    "KNeighborsTransformer": ("transform", {}),
    "RadiusNeighborsClassifier": ("predict_proba", {"radius": 8.0}),
    "RadiusNeighborsRegressor": ("predict", {"radius": 8.0}),
    "RadiusNeighborsTransformer": ("transform", {"radius": 8.0}),
    "LocalOutlierFactor": ("score_samples", {"novelty": True}),
    "KNeighborsClassifierCV": ("predict_proba", {"n_neighbors": 3, "metric": "cosine", "scaling": "none"}),
    "KNeighborsRegressorCV": ("predict", {"n_neighbors": 3, "metric": "euclidean", "scaling": "none"}),
    "TableClassifier": ("predict_proba", {"n_neighbors": 3, "metric": "euclidean", "scaling": "none"}),
    "TableRegressor": ("predict", {"n_neighbors": 3, "metric": "euclidean", "scaling": "none"}),
}
estimators = pytest.mark.parametrize("name", ESTIMATORS)


def made(name, **parameters):
    return getattr(vicinal, name)(**ESTIMATORS[name][1] | parameters)


def answer(model):
    found = getattr(model, ESTIMATORS[type(model).__name__][0])(Q)
    return found.toarray() if sparse.issparse(found) else np.asarray(found)


def manifest(path):
    return json.loads(zipfile.ZipFile(path).read("model.json"))


def run_command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


@pytest.fixture
def machine(monkeypatch):
    """Put these in the place of Torch and its cards."""

    def make(cards=((9, 0),), cuda="12.8", properties=None, target=str):
        def describe(device):
            major, minor = cards[int(device.partition(":")[2] or 0)]
            return SimpleNamespace(name="Tesla T4", major=major, minor=minor)

        driver = SimpleNamespace(device_count=lambda: len(cards), get_device_properties=properties or describe)
        torch = SimpleNamespace(__version__="2.13.0+cpu", version=SimpleNamespace(cuda=cuda), cuda=driver)
        knobs = SimpleNamespace(runtime=SimpleNamespace(interpret=False))
        runtime = SimpleNamespace(driver=SimpleNamespace(active=SimpleNamespace(get_current_target=target)))
        monkeypatch.setitem(sys.modules, "torch", torch)
        monkeypatch.setitem(sys.modules, "triton", SimpleNamespace(knobs=knobs, runtime=runtime))

    probe = devices._probe
    probe.cache_clear()
    yield make
    probe.cache_clear()


@pytest.fixture
def no_extra(monkeypatch):
    return lambda: monkeypatch.setattr(devices, "_probe", lambda device, process: "needs PyTorch and Triton")


def test_nothing_is_imported_or_probed_until_a_card_is_asked_for(tmp_path):
    watch = """
        import sys
        asked = set()
        class Watch:
            def find_spec(self, name, *_):
                asked.add(name)
        sys.meta_path.insert(0, Watch())
    """
    code = f"""
        import vicinal, vicinal.cli, vicinal.search.gpu.devices as devices
        from sklearn.base import clone
        X = np.eye(12)
        vicinal.save(vicinal.NearestNeighbors().fit(X), {str(tmp_path / "model")!r})
        vicinal.load({str(tmp_path / "model")!r}).kneighbors(X)
        clone(vicinal.KNeighborsClassifierCV(device="cuda"))
        print(asked & {{"torch", "triton"}}, devices._probe.cache_info().misses)
        devices.why_absent("cuda")
        print("torch" in asked)
    """
    assert output_of(code, watch).split() == ["set()", "0", "True"]


def test_a_missing_extra_is_named(machine, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ValueError, match=r"pip install 'vicinal\[gpu\]'"):
        Index(X, device="cuda")


@pytest.mark.parametrize(
    ("hardware", "device", "message"),
    [
        ({"cuda": None}, "cuda", r"a CUDA build of PyTorch, which 2.13.0\+cpu is not"),
        ({"cards": []}, "cuda", "needs an NVIDIA card, and PyTorch finds none"),
        ({}, "cuda:1", "PyTorch finds only 1"),
        ({"cards": [(9, 0), (7, 5)]}, "cuda:1", "8.0 or later, and the Tesla T4 has 7.5"),
        ({"target": lambda: open("/no/compiler").close()}, "cuda", "needs a C compiler"),
    ],
)
def test_a_missing_card_is_named(machine, hardware, device, message):
    machine(**hardware)
    with pytest.raises(ValueError, match=message):
        Index(X, device=device)


def test_a_forked_process_asks_for_itself(machine, monkeypatch):
    def refuse(device):
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")

    machine()
    assert devices.why_absent("cuda") is None
    machine(properties=refuse)
    assert devices.why_absent("cuda") is None
    monkeypatch.setattr(devices, "os", SimpleNamespace(getpid=lambda: os.getpid() + 1))
    assert "forked subprocess" in devices.why_absent("cuda")


@pytest.mark.parametrize("device", ["gpu", "CUDA", "cuda:", "cuda:-1", "cuda:01", "mps", None, 0])
def test_an_unknown_device_is_refused(device):
    for fit in (lambda: Index(X, device=device), lambda: made("KNeighborsClassifierCV", device=device).fit(X, Y)):
        with pytest.raises(ValueError, match="device must be 'cpu', 'cuda' or"):
            fit()


@pytest.mark.parametrize("metric", sorted({*names("name"), "precomputed"} - {*names("is_euclidean")}))
def test_a_metric_that_the_card_lacks_is_refused(metric):
    with pytest.raises(ValueError, match=f"takes the metrics cosine, euclidean, .*not {metric}"):
        vicinal.NearestNeighbors(metric=metric, device="cuda").fit(np.eye(5))


def test_what_else_the_card_lacks_is_refused():
    for fit, message in [
        (lambda: Index(X, "minkowski", p=3, device="cuda"), "minkowski with this p"),
        (lambda: Index(X, "minkowski", metric_params={"p": 1}, device="cuda"), "minkowski with this p"),
        (lambda: made("NearestNeighbors", metric=np.dot, device="cuda").fit(X), "not a function"),
        (lambda: made("NearestNeighbors", device="cuda").fit(sparse.csr_array(X)), "dense rows"),
        (lambda: made("KNeighborsClassifierCV", metric="manhattan", device="cuda").fit(X, Y), "not manhattan"),
        (lambda: made("TableClassifier", metric="chebyshev", device="cuda").fit(X, Y), "not chebyshev"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit()


@estimators
def test_an_estimator_refuses_an_absent_card_when_it_is_fitted(no_extra, name):
    no_extra()
    model = clone(made(name, device="cuda"))
    assert model.get_params()["device"] == "cuda"
    with pytest.raises(ValueError, match="needs PyTorch"):
        model.fit(X, Y)


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if hasattr(peer, name)])
def test_the_device_follows_scikit_learns_own_parameters(name):
    ours, theirs = (
        [each.replace(annotation=each.empty) for each in inspect.signature(getattr(module, name)).parameters.values()]
        for module in (neighbors, peer)
    )
    assert ours[: len(theirs)] == theirs
    given = {each.name: object() for each in ours}
    assert getattr(neighbors, name)(**given).get_params() == given


@estimators
def test_a_model_answers_alike_on_the_card_and_where_there_is_none(quick_card, no_extra, tmp_path, name):
    expected, model = answer(made(name).fit(X, Y)), made(name, device="cuda").fit(X, Y)
    vicinal.save(model, path := tmp_path / "model")
    pickled = pickle.dumps(model)
    for each in (model, vicinal.load(path), pickle.loads(pickled)):
        np.testing.assert_array_equal(answer(each), expected)
        quick_card.assert_did_all()
    np.testing.assert_array_equal(answer(vicinal.load(path, device="cpu")), expected)
    no_extra()
    for each in (vicinal.load(path), pickle.loads(pickled)):
        assert each.get_params()["device"] == "cuda"
        np.testing.assert_array_equal(answer(each), expected)
    assert quick_card.take() == (0, 0)
    with pytest.raises(ValueError, match="needs PyTorch"):
        vicinal.load(path, device="cuda")


@estimators
def test_a_file_names_no_default_device_and_can_be_loaded_onto_a_card(quick_card, tmp_path, name):
    vicinal.save(model := made(name).fit(X, Y), path := tmp_path / "model")
    assert "device" not in json.dumps(manifest(path))
    np.testing.assert_array_equal(answer(vicinal.load(path, device="cuda")), answer(model))
    quick_card.assert_did_all()


@estimators
def test_a_pickle_from_before_devices_has_the_cpu(name):
    model = made(name).fit(X, Y)
    expected = answer(model)
    del model.device
    loaded = pickle.loads(pickle.dumps(model))
    assert clone(loaded).device == "cpu"
    np.testing.assert_array_equal(answer(loaded), expected)


def test_a_changed_index_travels_with_its_device(card, no_extra, tmp_path):
    index, path = Index(X[:80], device="cuda"), tmp_path / "index"
    index.add(X[80:])
    vicinal.save(index, path)
    expected, pickled = Index(X).query(Q, 2), pickle.dumps(index)
    assert_same(vicinal.load(path).query(Q, 2), expected)
    card.assert_did_all()
    no_extra()
    for each in (vicinal.load(path), pickle.loads(pickled)):
        assert each.device == "cuda"
        assert_same(each.query(Q, 2), expected)
    assert card.take() == (0, 0) and manifest(path)["version"] == 2
    vicinal.save(Index(X), path)
    assert manifest(path)["version"] == 1 and "device" not in manifest(path)["model"]["state"]


def test_a_tuner_scores_every_candidate_as_on_the_cpu(card):
    rows, options = slice(few(16, 90)), {"n_neighbors": [1, 2], "scaling": "none", "repeats": "independent"}
    ours, cpu = (
        vicinal.KNeighborsClassifierCV(**options, device=each).fit(X[rows], Y[rows]) for each in ("cuda", "cpu")
    )
    assert ours.curve_.errors.shape[0] == 2  # Manhattan too
    np.testing.assert_array_equal(ours.curve_.errors, cpu.curve_.errors)
    assert card.take() == (rows.stop, 0)


def test_graphs_are_made_on_the_card(quick_card):
    for graph, size in ((neighbors.kneighbors_graph, 3), (neighbors.radius_neighbors_graph, 5.0)):
        assert not (graph(X, size, mode="distance", device="cuda") != graph(X, size, mode="distance")).nnz
        quick_card.assert_did_all()


@pytest.mark.parametrize(("name", "figure"), [("bayes_error", "estimate"), ("suspect_labels", "scores")])
def test_the_bounds_are_those_of_the_cpu(quick_card, no_extra, name, figure):
    ours, cpu = (getattr(vicinal, name)(X[:40, :3], Y[:40], device=each) for each in ("cuda", "cpu"))
    np.testing.assert_array_equal(getattr(ours, figure), getattr(cpu, figure))
    quick_card.assert_did_all()
    no_extra()
    with pytest.raises(ValueError, match="needs PyTorch"):
        getattr(vicinal, name)(X, Y, device="cuda")


def test_the_manuals_example_runs(card):
    page = (Path(__file__).parents[2] / "docs" / "guide" / "gpu.md").read_text(encoding="utf-8")
    exec(page.split("```py\n")[1].split("```")[0], {"vicinal": vicinal, "X": X, "y": Y, "queries": Q})
    card.assert_did_all()


def test_the_commands_take_a_device(quick_card, no_extra, tmp_path, capsys):
    TABLE.write_csv(data := tmp_path / "data.csv")
    model, rule = (
        tmp_path / "model.vicinal",
        ["--target", "kind", "-k", "3", "--metric", "euclidean", "--scaling", "none"],
    )
    commands = [["fit", data, *rule, "-o", model], ["predict", model, data], ["neighbors", data], ["outliers", data]]
    for command in commands:
        assert run_command(*command) == 0 and quick_card.take() == (0, 0)
        expected = capsys.readouterr().out
        assert run_command(*command, "--device", "cuda") == 0 and capsys.readouterr().out == expected
        quick_card.assert_did_all()
    no_extra()
    for command in [*commands, ["report", data, *rule, "-o", tmp_path / "page.html"]]:
        assert run_command(*command, "--device", "cuda") != 0 and "needs PyTorch" in capsys.readouterr().err
