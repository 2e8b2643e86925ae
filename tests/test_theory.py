"""The limiting bounds, against the textbook's table, a convex hull and simulation."""

import numpy as np
import pytest
from scipy.spatial import ConvexHull
from scipy.stats import binom

from vicinal import KNeighborsClassifier, theory

GRID = np.linspace(0, 0.5, 2001)


def test_published_table():
    table = {1: 0.1800, 3: 0.1316, 5: 0.1218, 9: 0.1147, 31: 0.1070, 99: 0.1037}
    assert {k: round(theory.knn_bound(0.1, k), 4) for k in table} == table


@pytest.mark.parametrize("k", [1, 3, 5, 31, 1001])
def test_bound_is_the_concave_hull_of_the_local_error(k):
    local = GRID + (1 - 2 * GRID) * binom.sf(k // 2, k, GRID)
    np.testing.assert_allclose(theory.knn_local_error(GRID, k), local, atol=1e-13)
    np.testing.assert_allclose(theory.knn_local_error(1 - GRID, k), local, atol=1e-13)
    corners = np.sort(ConvexHull([*zip(GRID, local, strict=True), (0.5, 0)]).vertices)[:-1]
    np.testing.assert_allclose(theory.knn_bound(GRID, k), np.interp(GRID, GRID[corners], local[corners]), atol=1e-6)
    np.testing.assert_array_equal(theory.knn_bound(GRID, k + 1), theory.knn_bound(GRID, k))


@pytest.mark.parametrize("k", [1, 2, 3, 9, 99, 10**6])
def test_inverses_undo_the_bounds(k):
    least = np.array([[0, 1e-20, 0.01], [0.2, 0.49, 0.5]])
    np.testing.assert_allclose(theory.knn_bound_inverse(theory.knn_bound(least, k), k), least, rtol=1e-9)
    np.testing.assert_allclose(theory.cover_hart_inverse(theory.cover_hart_bound(least, k + 1), k + 1), least)


def test_errors_worse_than_guessing_invert_to_guessing():
    assert theory.cover_hart_inverse(0.9, 4) == 0.75
    assert theory.knn_bound_inverse(0.6, 3) == 0.5


@pytest.mark.parametrize("k", [1, 3, 9])
def test_simulation_reaches_the_bound(k):
    """The worst case has a pure region and one whose posterior is the tangent point."""
    rng, noisy = np.random.default_rng(0), GRID[1:][np.argmax(theory.knn_local_error(GRID[1:], k) / GRID[1:])]
    noisy = max(noisy, 0.1)
    x = rng.random((200_000, 1))
    y = rng.random(len(x)) < noisy * (x[:, 0] < 0.1 / noisy)
    assert 1 - KNeighborsClassifier(k).fit(x, y).score(None, y) == pytest.approx(theory.knn_bound(0.1, k), abs=0.003)


def test_simulation_reaches_cover_and_harts_bound():
    rng = np.random.default_rng(0)
    x, y = rng.random((200_000, 1)), rng.choice(4, 200_000, p=[0.7, 0.1, 0.1, 0.1])
    error = 1 - KNeighborsClassifier(1).fit(x, y).score(None, y)
    assert error == pytest.approx(theory.cover_hart_bound(0.3, 4), abs=0.004)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (theory.cover_hart_bound, (0.6, 2), "between 0 and 0.5"),
        (theory.cover_hart_inverse, (0.1, 1), "n_classes"),
        (theory.knn_bound, (np.nan, 3), "not nan"),
        (theory.knn_bound_inverse, (0.0, 0), "k must"),
        (theory.knn_local_error, (-0.1, 3), "posterior"),
    ],
)
def test_bad_arguments_are_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
