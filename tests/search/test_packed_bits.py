import pickle

import numpy as np
import pytest

import vicinal
from oracle import assert_exact, assert_restricted, assert_same
from search.layouts import clusters, draw, noise, repeated
from vicinal import Index
from vicinal._data.rows import allocated

PACKED = {"metric": "packed_hamming"}


def codes(kind, n, bits):
    return tuple(np.packbits(rows > 0.5, axis=1) for rows in draw(kind, n, bits))


def test_distances_count_bits():
    X = np.array([[0, 0], [255, 255], [0b1110_0000, 0]], np.uint8)
    assert Index(X, **PACKED).query(X[:1], 3)[0].tolist() == [[0, 3, 16]]
    assert Index(X, "hamming").query(X[:1], 3)[0].tolist() == [[0, 0.5, 1]]


@pytest.mark.parametrize("algorithm", ["auto", "brute", "partial", "tree"])
def test_answers_are_exact(algorithm):
    for kind, n, bits in ((noise, 100, 8), (clusters, 3000, 100), (repeated, 700, 24), (noise, 300, 1100)):
        X, Q = codes(kind, n, bits)
        assert_exact(Index(X, algorithm=algorithm, **PACKED), X, Q, **PACKED)


@pytest.mark.parametrize("convert", [lambda rows: rows.view(np.int8), np.ndarray.tolist, np.float16])
def test_bytes_may_come_in_any_type(convert):
    X, Q = codes(clusters, 500, 72)
    index, expected = Index(convert(X), **PACKED), Index(X, **PACKED)
    assert_same(index.query(convert(Q), 5), expected.query(Q, 5))
    assert_same(pickle.loads(pickle.dumps(index)).query(k=5), expected.query(k=5))


@pytest.mark.parametrize("value", [256, -129, 0.5, 2**40])
def test_other_values_are_refused(value):
    with pytest.raises(ValueError, match=r"takes bytes, but X holds .* at row 1, column 0"):
        Index([[1], [value]], **PACKED)
    with pytest.raises(ValueError, match="takes bytes, but Q"):
        Index([[1]], **PACKED).query([[value]])


def test_changes_and_chosen_rows():
    X, Q = codes(clusters, 2000, 136)
    index, numbers = Index(X[:1900], **PACKED), np.arange(0, 2000, 40)
    index.add(X[1900:])
    assert_restricted(index, Index(X[numbers], **PACKED), Q, numbers, numbers)
    assert_exact(index, X, Q, **PACKED)
    np.testing.assert_array_equal(index.__getstate__()["X"], X, strict=True)


def test_a_saved_classifier_votes_as_on_the_bits(tmp_path):
    (X, Q), y = codes(clusters, 900, 64), np.arange(900) % 3
    vicinal.save(vicinal.KNeighborsClassifier(**PACKED).fit(X, y), tmp_path / "model")
    on_bits = vicinal.KNeighborsClassifier(metric="hamming").fit(np.unpackbits(X, axis=1), y)
    found = vicinal.load(tmp_path / "model").predict_proba(Q)
    np.testing.assert_array_equal(found, on_bits.predict_proba(np.unpackbits(Q, axis=1)))


def test_the_index_holds_the_bits_once():
    X = np.random.default_rng(0).integers(256, size=(20_000, 32), dtype=np.uint8)
    assert allocated(Index(X, **PACKED)) < 1.2 * X.nbytes
    assert allocated(Index(np.unpackbits(X, axis=1), "hamming")) < 1.2 * X.nbytes
