"""Each method's promise, against naive oracles, on awkward training sets."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy.spatial import Delaunay

from vicinal import Index, KNeighborsClassifier, select_prototypes
from vicinal.editing import condensing, drop3
from vicinal.editing.training_set import TrainingSet

pytestmark = pytest.mark.filterwarnings("ignore:.*keeps no row")
TIES = ["nearest", "first"]


def lattice(side, width):
    return np.array(list(itertools.product(range(side), repeat=width)), float)


def rotation(rng, width):
    return np.linalg.qr(rng.normal(size=(width, width)))[0]


LAYOUTS = {
    "line": lambda rng: rng.integers(0, 150, (200, 1)).astype(float),
    "plane": lambda rng: rng.normal(size=(600, 2)),
    "space": lambda rng: rng.normal(size=(300, 3)),
    "repeats": lambda rng: rng.integers(0, 12, (400, 2)).astype(float),
    "lattice": lambda rng: rng.permutation(lattice(14, 2)),
    "cubes": lambda rng: rng.permutation(lattice(6, 3)),
    "tesseracts": lambda rng: rng.permutation(lattice(3, 4)[:27, None] + np.outer(range(8), [1, 0, 0, 0])).reshape(
        -1, 4
    ),
    "collinear": lambda rng: rng.integers(0, 300, (150, 1)) * np.array([1.0, -2, 3]) + 7,
    "flat": lambda rng: rng.normal(size=(200, 2)) @ rotation(rng, 12)[:2] + 5,
    "nearly flat": lambda rng: rng.normal(size=(200, 3)) * [1, 1, 1e-11] @ rotation(rng, 3),
    "far": lambda rng: rng.random((300, 2)) + np.array([5e5, 5e6]),
    "far lattice": lambda rng: rng.permutation(lattice(12, 2)) + 1.7e12,
    "circle": lambda rng: np.column_stack([np.cos(turns := rng.permutation(60) * np.pi / 30), np.sin(turns)]),
    "outlier": lambda rng: np.vstack([rng.normal(size=(200, 2)), [[1e9, 3e8]]]),
    "remote outlier": lambda rng: np.vstack([rng.normal(size=(200, 2)), [[1e13, 3e12]]]),
    "speck": lambda rng: np.vstack([rng.normal(size=(150, 2)), 1 + 1e-9 * rng.normal(size=(50, 2))]),
    "tiny": lambda rng: rng.normal(size=(200, 2)) * 1e-170,
    "huge": lambda rng: rng.normal(size=(200, 2)) * 1e170,
    "six": lambda rng: rng.normal(size=(150, 6)) * [30, 1, 1, 1, 1, 1],
    "wide": lambda rng: rng.normal(size=(250, 4)) @ rng.normal(size=(4, 21)) + 0.05 * rng.normal(size=(250, 21)),
}
layouts = pytest.mark.parametrize("layout", LAYOUTS)


def sample(layout, noise=0.02):
    """Two large classes with some noise, and a class of one row."""
    rng = np.random.default_rng(0)
    X = LAYOUTS[layout](rng)
    y = (X[:, 0] > np.median(X[:, 0])) ^ (rng.random(len(X)) < noise)
    return X, np.where(np.arange(len(X)) == 5, 2, y)


def unit_sized(X):
    return np.ldexp(X, -np.frexp(np.abs(X).max())[1])


def distances_of(X):
    X = unit_sized(X)
    return np.sqrt(((X[:, None] - X) ** 2).sum(axis=2))


def decisions(X, y, Q, ties):
    return KNeighborsClassifier(1, ties=ties).fit(X, y).predict(Q)


def has_conflicting_twin(X, y):
    return ((X[:, None] == X).all(axis=2) & (y[:, None] != y)).any(axis=1)


@pytest.mark.parametrize("ties", TIES)
@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "wide"])
def test_voronoi_changes_no_decision(layout, ties):
    X, y = sample(layout, noise=0 if layout in ("six", "tesseracts") else 0.02)
    kept, rng = select_prototypes(X, y, "voronoi"), np.random.default_rng(1)
    distances, neighbors = Index(X).query(None, 8)
    starts = rng.integers(len(X), size=6000)
    noise = rng.normal(size=(6000, X.shape[1])) * distances[starts, -1:] * 10 ** rng.uniform(-1, 3, (6000, 1))
    Q = np.vstack([X, X[starts] + noise])
    if (X % 1 == 0).all() and layout != "huge":  # Halves are exact, and lie on the faces and corners of cells.
        Q = np.vstack([Q, X[starts] + rng.integers(-3, 4, noise.shape) / 2])
    else:
        Q = np.vstack([Q, X[starts] + 0.4999 * (X[neighbors[starts, starts % 8]] - X[starts])])
    assert np.array_equal(decisions(X[kept], y[kept], Q, ties), decisions(X, y, Q, ties))
    assert len(kept) < len(X) or layout in ("circle", "nearly flat")


@pytest.mark.parametrize("layout", ["plane", "space", "six", "far"])
def test_voronoi_keeps_just_the_rows_with_a_delaunay_enemy(layout):
    X, y = sample(layout)
    corners = Delaunay(X - X.mean(axis=0)).simplices
    assert np.array_equal(select_prototypes(X, y, "voronoi"), np.unique(corners[np.ptp(y[corners], axis=1) > 0]))


def test_voronoi_keeps_two_columns_of_a_split_lattice():
    X = lattice(20, 2)
    assert set(X[select_prototypes(X, X[:, 0] > 6, "voronoi"), 0]) == {6, 7}


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "circle"])  # Its edges are left to rounding.
@pytest.mark.parametrize("one_dominates", [False, True])
def test_gabriel_keeps_the_ends_of_edges_between_classes(layout, one_dominates):
    X, y = sample(layout)
    if one_dominates:
        y = np.where(np.arange(len(y)) % 6, 0, y + 1)
    points, ends = unit_sized(X), []
    for row, point in enumerate(points):
        enemies = points[y != y[row], None]
        if not (((points - point) * (enemies - points)).sum(axis=2) > 0).any(axis=1).all():
            ends.append(row)
    assert select_prototypes(X, y, "gabriel").tolist() == ends


@layouts
@pytest.mark.parametrize("method", ["hart", "fcnn"])
def test_condensed_rows_classify_every_row(layout, method):
    X, y = sample(layout, noise=0.1)
    kept, is_clear = select_prototypes(X, y, method), ~has_conflicting_twin(X, y)
    for ties in TIES:
        assert np.array_equal(decisions(X[kept], y[kept], X[is_clear], ties), y[is_clear])
    assert len(kept) < 0.75 * len(X)


@pytest.mark.parametrize("method", ["hart", "fcnn"])
def test_condensing_holds_where_searches_replace_direct_distances(method):
    rng = np.random.default_rng(0)
    X = rng.permutation(lattice(200, 2))[:15_000]
    y = (X[:, 0] + rng.normal(0, 20, len(X))) // 70
    kept = select_prototypes(X, y, method)
    for ties in TIES:
        assert np.array_equal(decisions(X[kept], y[kept], X, ties), y)


def naive_hart(X, y):
    points, kept, size = unit_sized(X), [0], 0
    while size < len(kept):
        size = len(kept)
        for row in range(len(X)):
            distances = np.sqrt(((points[kept] - points[row]) ** 2).sum(axis=1))
            if (y[kept][distances == distances.min()] != y[row]).any():
                kept.append(row)
    return sorted(kept)


def test_hart_is_the_textbook_rule_with_and_without_its_screen(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.permutation(lattice(18, 3))[:4500]
    y = (X[:, 0] + rng.normal(0, 3, len(X))) // 8
    expected = naive_hart(X, y)
    assert select_prototypes(X, y, "hart").tolist() == expected
    monkeypatch.setattr(condensing, "_FEW_ROWS", 0)
    assert select_prototypes(X, y, "hart").tolist() == expected


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "circle"])
def test_harts_screen_may_hand_over_at_any_row(layout, monkeypatch):
    X, y = sample(layout, noise=0.1)
    firsts = np.sort(np.unique(X, axis=0, return_index=True)[1])
    X, y = X[firsts], y[firsts]
    expected = naive_hart(X, y)
    monkeypatch.setattr(condensing, "_SEARCHES_PER_COLUMN", 0)
    for budget in [*range(50, 1000, 50), 10**9]:
        monkeypatch.setattr(condensing, "_SEARCHES", budget)
        monkeypatch.setattr(condensing, "_ROUNDED_WORK_PER_CALL", 20 * budget)
        assert select_prototypes(X, y, "hart").tolist() == expected


def test_harts_screen_leaves_near_ties_to_the_exact_distance():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (400, 11)) / 10 + rng.normal(0, 1e-9, (400, 11)) + 50 * rng.integers(0, 2, (400, 1))
    y = rng.integers(0, 2, 400)
    assert select_prototypes(X, y, "hart").tolist() == naive_hart(X, y)


@layouts
@pytest.mark.parametrize("method", ["fcnn", "drop3"])
def test_row_order_does_not_matter(layout, method):
    X, y = sample(layout, noise=0.1)
    table = np.column_stack([X, y])
    tables = table, np.random.default_rng(1).permutation(table)
    first, second = (sorted(each[select_prototypes(each[:, :-1], each[:, -1], method)].tolist()) for each in tables)
    assert first == second


@layouts
@pytest.mark.parametrize("ties", TIES)
def test_wilson_drops_what_the_classifier_outvotes(layout, ties):
    X, y = sample(layout, noise=0.2)
    votes = KNeighborsClassifier(4, ties=ties).fit(X, y).predict(None)
    assert np.array_equal(select_prototypes(X, y, "wilson", n_neighbors=4, ties=ties), np.flatnonzero(votes == y))


def naive_drop3(X, y, k):
    distances = distances_of(X)
    is_kept = KNeighborsClassifier(k).fit(X, y).predict(None) == y
    clearances = np.where((y[:, None] != y) & is_kept, distances, np.inf).min(axis=1)
    ranking = np.argsort(distances, axis=1, kind="stable")
    ranking = ranking[ranking != np.arange(len(X))[:, None]].reshape(len(X), -1)

    def is_correct(row, voters):
        return Counter(y[voters[:k]]).most_common(1)[0][0] == y[row]  # The first among equals is the nearest.

    for row in sorted(np.flatnonzero(is_kept), key=lambda row: -clearances[row]):
        places = is_kept[ranking].cumsum(axis=1)[ranking == row]
        lists = {i: ranking[i][is_kept[ranking[i]]] for i in np.delete(np.arange(len(X)), row)[places <= k]}
        benefit = sum(int(is_correct(i, near)) - is_correct(i, near[near != row]) for i, near in lists.items())
        is_kept[row] = benefit > 0 or np.count_nonzero(is_kept & (y == y[row])) == 1
    return np.flatnonzero(is_kept)


@pytest.mark.parametrize("layout", ["line", "repeats", "lattice", "space", "collinear", "speck", "tiny", "wide"])
@pytest.mark.parametrize(("k", "entries"), [(3, 8), (1, 1)])
def test_drop3_is_the_published_rule(layout, k, entries, monkeypatch):
    monkeypatch.setattr(drop3, "_FEW_ENTRIES", 0)
    monkeypatch.setattr(drop3, "_ENTRIES_PER_PLACE", entries)
    X, y = sample(layout, noise=0.15)
    order = TrainingSet(X, y).value_order()  # The order that settles ties.
    X, y = X[order], y[order]
    assert np.array_equal(select_prototypes(X, y, "drop3", n_neighbors=k), naive_drop3(X, y, k))


def test_drop3_keeps_about_a_seventh_for_a_point_or_two(dataset):
    data = dataset("optdigits")
    X, y = data["X_train"], data["y_train"]
    kept = select_prototypes(X, y, "drop3")
    assert len(kept) < 0.14 * len(X)
    assert KNeighborsClassifier(3).fit(X[kept], y[kept]).score(data["X_test"], data["y_test"]) > 0.9783 - 0.03
