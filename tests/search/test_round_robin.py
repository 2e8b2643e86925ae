"""A scan's own rows, with each pair screened once."""

import numpy as np
import pytest

from oracle import all_distances, assert_exact, assert_same, nearest
from search.layouts import KINDS, draw, forced, noise
from vicinal import Index
from vicinal._kernels.simd import byte_dot
from vicinal.search import round_robin, scan, sweep

pytestmark = pytest.mark.skipif(byte_dot.INSTRUCTION is None, reason="it screens 8-bit codes only")


@pytest.fixture(autouse=True)
def always_played(monkeypatch):
    played = []

    def recording(engine, request):
        played.append(round_robin.own_shortlists(engine, request))
        return played[-1]

    monkeypatch.setattr(round_robin, "_WORTH_A_NEIGHBOR", 0)
    monkeypatch.setattr(scan, "own_shortlists", recording)
    yield
    assert any(lists is not None for lists in played)


@pytest.mark.parametrize("kind", KINDS)
def test_own_rows_equal_the_oracle(kind):
    X = draw(kind, 700, 12)[0]
    assert_exact(forced(X, "panels"), X, ks=[1, 7, 150])


@pytest.mark.parametrize("size", [2, 5, 127, 128, 129, 256, 257, 513])
def test_groups_that_are_short_or_empty(size):
    X = draw(noise, size, 5, dtype=np.float32)[0]
    assert_exact(forced(X, "panels"), X, ks=[1, size - 1])


@pytest.mark.parametrize("metric", ["cosine", "sqeuclidean"])
def test_transformed_rows(metric):
    X = draw(noise, 500, 20)[0]
    assert_exact(forced(X, "panels", metric=metric), X, ks=[4], metric=metric)


def test_manhattan_codes_with_rows_beyond_their_range():
    X = draw(noise, 1500, 40, dtype=np.float32)[0]
    X[::700] *= 8
    assert_exact(Index(X, "manhattan", "brute"), X, ks=[4], metric="manhattan")


def test_rows_whose_lists_overflow_are_asked_again():
    X = np.eye(400)
    assert_exact(forced(X, "panels"), X, ks=[2])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float16, np.float32])
def test_compact_rows(dtype):
    X = np.random.default_rng(0).integers(0, 100, (400, 100)).astype(dtype)
    assert_exact(forced(X, "panels"), X, ks=[4])


def test_rash_guesses_are_mended(monkeypatch):
    monkeypatch.setattr(sweep, "_CAUTION", -3)
    X = draw(noise, 600, 20)[0]
    assert_exact(forced(X, "panels"), X, ks=[3])


def test_threads_change_nothing():
    X = draw(noise, 1500, 8)[0]
    table = all_distances(X, X)
    np.fill_diagonal(table, np.inf)
    for n_jobs in (1, 2, 5):
        assert_same(forced(X, "panels", n_jobs=n_jobs).query(None, 6), nearest(table, 6))
