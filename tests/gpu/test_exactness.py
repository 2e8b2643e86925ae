"""The card gives the oracle's answer, on the inputs that the CPU's engines are tested with."""

import inspect

import numpy as np
import pytest

from gpu.backends import few
from oracle import all_distances, assert_exact, assert_restricted, assert_same, nearest
from search import test_cases
from search.layouts import KINDS, clusters, draw, every_scale, lattice, noise, outliers
from vicinal import Index
from vicinal.search.gpu.tiling import BYTES, HALVES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:vicinal")
codings = pytest.mark.parametrize("coding", [BYTES, HALVES], ids=["bytes", "halves"])
QUERIES, KS = few(2, 24), few([3], [1, 10, 150])
# The CPU's own tests that need no more than an algorithm.
CASES = [
    test
    for name, test in vars(test_cases).items()
    if name.startswith("test_") and list(inspect.signature(test).parameters) == ["algorithm"]
]


@codings
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_rows(card, kind, coding):
    card.use(coding)
    X, Q = draw(kind, few(250, 1300), 18, QUERIES, np.float32 if coding == BYTES else np.float64)
    if kind is outliers:  # a query as far out as float32's squares can go is for the CPU
        Q = Q.clip(-1e9, 1e9)
    assert_exact(Index(X, device="cuda"), X, Q, ks=KS)
    card.assert_did_all()


@pytest.mark.parametrize("test", CASES)
def test_the_inputs_on_which_other_libraries_fail(quick_card, monkeypatch, test):
    monkeypatch.setitem(Index.__init__.__kwdefaults__, "device", "cuda")
    test("auto")
    quick_card.assert_did_all()


@codings
@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning:triton.runtime.interpreter")  # a limit may be infinite
@pytest.mark.parametrize(("n", "d"), [(1, 5), (70, 1), (127, 32), (128, 33), (129, 128), (130, 129), (60, 300)])
def test_the_ends_of_groups_and_tiles(card, coding, n, d):
    card.use(coding)
    X, Q = draw(noise, n, d, queries=2)
    index, table = Index(X, device="cuda"), all_distances(X, Q)
    for k in {1, n}:
        assert_same(index.query(Q, k), nearest(table, k))
    card.assert_did_all()


@codings
def test_more_groups_than_the_first_reach_chooses_among(card, coding):
    card.use(coding)
    X, Q = draw(noise, few(8400, 200_000), 12, QUERIES)
    assert_same(Index(X, device="cuda", expected_k=100).query(Q, 2), nearest(all_distances(X, Q), 2))
    card.assert_did_all()


@codings
def test_groups_of_several_tiles(card, coding):
    card.use(coding)
    X, Q = draw(noise, 3500, 3, QUERIES)
    assert_exact(Index(X, device="cuda", expected_k=1), X, Q, ks=[2])
    card.assert_did_all()


@codings
@pytest.mark.parametrize("distance", [5, 1e4])
def test_queries_that_are_clamped(card, coding, distance):
    card.use(coding)
    X, Q = draw(noise, 200, 18, QUERIES)
    assert_same(Index(X, device="cuda").query(Q * distance, 3), nearest(all_distances(X, Q * distance), 3))
    card.assert_did_all()


def test_rows_that_only_the_margin_keeps(card):
    """Far from the centre, float32 points are in another order than the rows."""
    X = np.vstack([noise(rng := np.random.default_rng(0), 150, 12), 1e4 + 4e-4 * noise(rng, 24, 12)])
    Q = 1e4 + 4e-4 * noise(rng, 4, 12)
    assert_same(Index(X, device="cuda").query(Q, 2), nearest(all_distances(X, Q), 2))
    card.assert_did_all()


@pytest.mark.parametrize("scale", [1e-300, 1e-40, 1e20, 1e300])
def test_extreme_magnitudes(card, scale):
    card.use(BYTES)
    X, Q = (rows * scale for rows in draw(noise, 120, 9, QUERIES))
    assert_exact(Index(X, device="cuda"), X, Q, ks=KS)
    card.assert_did_all()


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "inner_product"])
@pytest.mark.parametrize("scale", [None, 1e-320, 1e-170, 1e160, 4e307])
def test_distances_that_underflow_or_overflow(quick_card, metric, scale):
    X, Q = draw(every_scale, 300, 9) if scale is None else (rows.clip(-4, 4) * scale for rows in draw(noise, 300, 9))
    assert_exact(Index(X, metric, device="cuda"), X, Q, metric=metric)
    assert sum(quick_card.take())


def test_neighbours_beyond_the_longest_length_of_float32(quick_card):
    X = noise(np.random.default_rng(0), 40, 10)
    X[:6] = np.outer([9, 3, 7, 2, 8, 5], np.full(10, 1e20)) * np.where(np.eye(6, 10), 1, 1e-20)
    X[0, 1:] = 1e16
    assert_exact(Index(X, device="cuda"), X, X[-3:], ks=[36])
    assert all(quick_card.take())


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.int64, np.float16])
def test_other_kinds_of_number(card, dtype):
    card.use(BYTES)
    X, Q = ((10 * rows).round().astype(dtype) for rows in draw(lattice, 120, 100, QUERIES))
    assert_same(Index(X, device="cuda").query(Q, 3), nearest(all_distances(X, Q), 3))
    card.assert_did_all()


@pytest.mark.parametrize(("dtype", "metric"), [(np.uint8, "euclidean"), (np.int8, "cosine"), (np.float16, "euclidean")])
def test_compact_rows_serve_the_card_and_the_cpu_alike(quick_card, metric, dtype):
    quick_card.heed("_MOST_REACHED")
    X = np.random.default_rng(0).integers(0, 100, (300, 40)).astype(dtype)
    ours, cpu = Index(X, metric, device="cuda"), Index(X, metric)
    for k, counts in ((3, (300, 0)), (200, (0, 300))):
        assert_same(ours.query(None, k), cpu.query(None, k))
        assert quick_card.take() == counts
    assert_same(ours.query(X[:2], 2, where=[4, 9, 11]), cpu.query(X[:2], 2, where=[4, 9, 11]))


@pytest.mark.parametrize(
    ("metric", "parameters"),
    [
        ("sqeuclidean", {}),
        ("cosine", {}),
        ("inner_product", {}),
        ("haversine", {}),
        ("minkowski", {"w": np.arange(12.0)}),
        ("seuclidean", {"V": np.arange(1.0, 13)}),
        ("mahalanobis", {"VI": np.eye(12) + 0.5}),
    ],
)
def test_every_metric_that_is_euclidean_once_transformed(card, metric, parameters):
    X, Q = draw(noise, few(120, 900), 2 if metric == "haversine" else 12, QUERIES)
    X, Q = X / 4, Q / 4
    index = Index(X, metric, metric_params=parameters, device="cuda")
    assert_exact(index, X, Q, ks=KS, metric=metric, metric_params=parameters)
    card.assert_did_all()


@pytest.mark.parametrize("metric", ["cosine", "inner_product", "seuclidean", "mahalanobis"])
@pytest.mark.parametrize("kind", KINDS)
def test_transformed_awkward_rows_are_answered_as_on_the_cpu(quick_card, kind, metric):
    X, Q = draw(kind, 1100, 10, queries=8)
    given = {"VI": np.eye(10) + 0.5} if metric == "mahalanobis" else None
    ours, cpu = (Index(X, metric, metric_params=given, device=device) for device in ("cuda", "cpu"))
    assert_same(ours.query(Q, 5), expected := cpu.query(Q, 5))
    assert_same(ours.query_radius(Q, expected[0][:, -1]), cpu.query_radius(Q, expected[0][:, -1]))
    # Beside such outliers, the error bound of whitening is longer than any length.
    assert quick_card.take()[0] or (kind, metric) == (outliers, "mahalanobis")


@pytest.mark.parametrize("kind", few([lattice], KINDS[:4] + KINDS[5:]))
def test_leave_one_out(card, kind):
    X, _ = draw(kind, few(12, 300), 3)
    assert_exact(Index(X, device="cuda"), X, ks=few([2], [1, 6]))
    card.assert_did_all()


def test_the_nearest_within_a_radius(card):
    X, Q = draw(noise, 120, 12, QUERIES)
    radii = np.linspace(0, 4, len(Q))
    assert_same(Index(X, device="cuda").query_within(Q, 4, radii), Index(X).query_within(Q, 4, radii))
    card.assert_did_all()


def test_added_removed_and_chosen_rows(card):
    card.use(BYTES)
    X, Q = draw(clusters, 260, 12, QUERIES)
    index, numbers = Index(X[:250], device="cuda"), np.delete(np.arange(260), [3, 77, 255])
    index.add(X[250:])
    index.remove([3, 77, 255])
    distances, places = nearest(all_distances(X[numbers], Q), 3)
    assert_same(index.query(Q, 3), (distances, numbers[places]))
    card.assert_did_all()


@pytest.mark.parametrize("share", [0.95, 0.3])
def test_where_and_compaction_stay_on_the_card(quick_card, share):
    X, Q = draw(clusters, 2000, 12, queries=150)
    index, where = Index(X[:1500], device="cuda"), np.random.default_rng(0).random(2000) < share
    index.add(X[1500:])
    assert_same(index.query(None, 3), Index(X).query(None, 3))
    assert quick_card.take() == (2000, 0)
    for queries in (Q, None):
        assert_restricted(index, Index(X[where]), queries, where, np.flatnonzero(where))
        quick_card.assert_did_all()
