import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

import vicinal as v
from sample_tables import NAMES, birds
from vicinal.storage import ModelFileError
from vicinal.storage.types import MODULE_OF

RNG = np.random.default_rng(0)
X, Q = (
    pd.DataFrame(RNG.normal(size=(90, 2)), columns=["a", "长"]),
    pd.DataFrame(RNG.normal(size=(30, 2)), columns=["a", "长"]),
)
Y, WEIGHTS = np.where(X["a"] + RNG.normal(size=90) > 0, "是", "no"), RNG.random(90)
BIRDS = pd.DataFrame(birds(), columns=NAMES)

FITS = {
    "neighbours": lambda: v.NearestNeighbors(metric="seuclidean").fit(X),
    "classifier": lambda: v.KNeighborsClassifier(priors={"是": 1, "no": 3}).fit(X, Y.astype(object), WEIGHTS),
    "copies, two outputs": lambda: v.KNeighborsClassifier().fit(X.round(), np.column_stack([Y, Y[::-1]])),
    "changed after its fit": lambda: v.KNeighborsClassifier().fit(X, Y).set_params(n_neighbors=9, p=np.inf),
    "regressor": lambda: v.KNeighborsRegressor(weights="distance").fit(X, X["a"] ** 2, WEIGHTS),
    "kernel density": lambda: v.KernelDensity().fit(X, sample_weight=WEIGHTS),
    "adaptive, bounded": lambda: v.KernelDensity(adaptive=True, bounds=(-9, None)).fit(X),
    "neighbour density": lambda: v.KNeighborsDensity().fit(X, sample_weight=WEIGHTS),
    "histogram": lambda: v.HistogramDensity().fit(X),
    "Parzen": lambda: v.ParzenClassifier(priors="uniform").fit(X, Y, WEIGHTS),
    "Bayes": lambda: v.BayesClassifier(v.KernelDensity(bandwidth=0.5), loss=[[0, 1], [5, 0]]).fit(X, Y),
    "Bayes on mixtures": lambda: v.BayesClassifier(GaussianMixture()).fit(X, Y),
    "selection": lambda: v.KNeighborsClassifierCV(weights=["samworth"], scaling=["learned"]).fit(X, Y),
    "learned classes": lambda: v.LearnedNeighborsClassifier(max_steps=20, priors="uniform").fit(X, Y),
    "learned numbers": lambda: v.LearnedNeighborsRegressor(max_steps=20).fit(X, WEIGHTS),
    "prototypes": lambda: v.PrototypeClassifier(6, n_steps=20).fit(X, Y),
    "pipeline": lambda: make_pipeline(
        StandardScaler(), RobustScaler(), MinMaxScaler(), PCA(), v.KNeighborsClassifier()
    ).fit(X, Y),
}


def reloaded(model, tmp_path):
    v.save(model, tmp_path / "model")
    return v.load(tmp_path / "model")


def rewritten(path, change):
    """Apply a change to the manifest and the other members."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["model.json"])
    change(manifest, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"model.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def saved(tmp_path):
    v.save(FITS["classifier"](), tmp_path / "saved")
    return tmp_path / "saved"


@pytest.mark.parametrize("name", FITS)
def test_a_loaded_model_answers_as_the_saved_one(name, tmp_path):
    model = FITS[name]()
    copy = reloaded(model, tmp_path)
    assert repr(copy) == repr(model)
    assert name in ("pipeline", "Bayes on mixtures") or set(vars(copy)) == set(vars(model))
    methods = [
        method for method in ("predict", "predict_proba", "kneighbors", "score_samples") if hasattr(model, method)
    ]
    assert methods
    for method in methods:
        if name == "histogram":  # Its shares are normalised again.
            np.testing.assert_allclose(copy.score_samples(Q), model.score_samples(Q), rtol=1e-14)
        else:
            np.testing.assert_equal(getattr(copy, method)(Q), getattr(model, method)(Q))


def test_index_selector_and_table_classifiers(tmp_path):
    index = v.Index(X, "minkowski", p=1, metric_params={"w": [1, 2]})
    np.testing.assert_equal(reloaded(index, tmp_path).query(Q, 3), index.query(Q, 3))
    selector = v.PrototypeSelector().fit(X, Y)
    np.testing.assert_equal(reloaded(selector, tmp_path).sample_indices_, selector.sample_indices_)
    for model in (v.TableClassifier(), v.TableClassifier(keep=6)):
        copy = reloaded(model.fit(BIRDS, "species"), tmp_path)
        np.testing.assert_equal(copy.predict_proba(BIRDS), model.predict_proba(BIRDS))
        assert copy.figures() == model.figures()


def test_every_estimator_has_a_name_in_the_table():
    public = {name: getattr(v, name) for name in v.__all__}
    assert {name for name, it in public.items() if isinstance(it, type) and issubclass(it, BaseEstimator)} <= set(
        MODULE_OF
    )


def test_version_1_files_still_open():
    """The file must never be written again. Beside it are the answers that its models gave before they were saved."""
    folder = Path(__file__).parent
    expected = json.loads((folder / "version1.json").read_text("utf-8"))
    models = v.load(folder / "version1.vicinal")
    assert list(models) == list(expected["answers"])
    for name, model in models.items():
        method, answers = expected["answers"][name]
        queries = pd.DataFrame(expected["birds" if name.startswith("table") else "points"])
        found = model.query(queries, 2) if method == "query" else getattr(model, method)(queries)
        np.testing.assert_allclose(found, answers, rtol=1e-6, atol=1e-9, err_msg=name)


def test_the_version_rises_only_where_an_earlier_release_would_misread(tmp_path):
    def version(model):
        v.save(model, tmp_path / "model")
        with zipfile.ZipFile(tmp_path / "model") as archive:
            return json.loads(archive.read("model.json"))["version"]

    density = v.KernelDensity(bandwidth=1, bounds=[-9, 9], adaptive=False).fit(X)
    assert version([density, FITS["changed after its fit"](), FITS["classifier"]()]) == 1
    tilted = v.KernelDensity(adaptive=False)
    assert (version(tilted.fit(X.cumsum(axis=1))), version(tilted.fit(X.cumsum(axis=1) * 1e-170))) == (1, 2)
    for cells, expected in ((["7.5", "8.1"], 1), (["07:21", "08:15"], 2)):
        assert version(v.tables.TableEncoder.learn({"start": cells})) == expected
    assert version([density.set_params(kernel="tophat")]) == version(v.Index(X)) == 2


def test_the_bytes_are_repeatable_and_few(tmp_path):
    pixels = RNG.integers(0, 256, (2000, 10)).astype(float)
    for name in "ab":
        v.save(v.Index(pixels), tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert (tmp_path / "a").stat().st_size < pixels.size + 1000


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    before = saved.read_bytes()
    with pytest.raises(TypeError, match="no code"):
        v.save(v.KNeighborsClassifier(weights=np.exp).fit(X, Y), saved)

    def fail(*_, **__):
        raise OSError("disk full")

    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(OSError, match="disk full"):
        v.save(FITS["neighbours"](), saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_damage_is_an_error_or_harmless(saved):
    content, expected, n_errors = saved.read_bytes(), v.load(saved).predict_proba(Q), 0
    for at in range(0, len(content), 23):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :]):
            saved.write_bytes(damaged)
            try:
                np.testing.assert_equal(v.load(saved).predict_proba(Q), expected)
            except ModelFileError:
                n_errors += 1
    assert n_errors > len(content) / 23


def test_newer_files_ask_for_an_upgrade(saved):
    with pytest.raises(ModelFileError, match=r"os\.system.*Upgrade"):
        v.load(rewritten(saved, lambda manifest, _: manifest["model"].update(type="os.system")))
    with pytest.raises(ModelFileError, match=r"version 99.*Upgrade"):
        v.load(rewritten(saved, lambda manifest, _: manifest.update(version=99)))


def test_keys_that_a_later_release_adds_are_passed_over(tmp_path):
    model = v.TableClassifier(3, scaling="standard", ignore={"seen", "island"}).fit(BIRDS, "species")
    v.save(model, path := tmp_path / "model")

    def add_keys(manifest, _):
        manifest["model"]["state"]["later"] = manifest["model"]["state"]["encoder_"]["state"]["later"] = 1

    np.testing.assert_equal(v.load(rewritten(path, add_keys)).predict_proba(BIRDS), model.predict_proba(BIRDS))


def test_an_index_passes_over_a_later_key(tmp_path):
    v.save(index := v.Index(X), path := tmp_path / "model")
    rewritten(path, lambda manifest, _: manifest["model"]["state"].update(later=1))
    np.testing.assert_equal(v.load(path).query(Q, 2), index.query(Q, 2))


def name_one_member_often(manifest, members):
    manifest["model"] = [manifest["model"]] * 40


def declare(descr, shape):
    def change(manifest, members):
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": descr, "fortran_order": False, "shape": shape})
        members["0.npy"] = header.getvalue()

    return change


@pytest.mark.parametrize(
    "change", [name_one_member_often, declare("<f8", (2**40, 2)), declare("<f8", (2**27,)), declare("<U0", (2**30,))]
)
def test_a_small_file_cannot_ask_for_much_memory(change, tmp_path):
    v.save(np.zeros(100_000), path := tmp_path / "model")
    rewritten(path, change)
    tracemalloc.start()
    try:
        with pytest.raises(ModelFileError, match=r"named twice|size that it declares"):
            v.load(path)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_too_little_memory_is_not_called_damage(saved, monkeypatch):
    def fail(*_, **__):
        raise MemoryError

    monkeypatch.setattr(np.lib.format, "read_array", fail)
    with pytest.raises(MemoryError):
        v.load(saved)


def test_a_pickled_array_is_not_opened(saved):
    np.save(pickled := io.BytesIO(), np.array([{}], object))
    with pytest.raises(ModelFileError, match="allow_pickle"):
        v.load(rewritten(saved, lambda _, members: members.update({"0.npy": pickled.getvalue()})))
