import numpy as np
import pytest

from vicinal import Index, voronoi, voronoi_cells
from vicinal.voronoi import _find_ring


def lattice(side):
    return np.indices((side, side)).reshape(2, -1).T.astype(float)


def circle(count):
    turns = np.arange(count) * 2 * np.pi / count
    return np.column_stack([np.cos(turns), np.sin(turns)])


LAYOUTS = {
    "random": lambda rng: rng.random((300, 2)),
    "map coordinates": lambda rng: rng.random((50, 2)) + np.array([5e5, 5e6]),
    "one": lambda rng: np.array([[3.0, 4.0]]),
    "two": lambda rng: rng.random((2, 2)),
    "three": lambda rng: rng.random((3, 2)),
    "square": lambda rng: lattice(2),
    "horizontal": lambda rng: rng.random((30, 2)) * [1, 0],
    "diagonal": lambda rng: rng.random((30, 1)) * [1, 3] + 1,
    "nearly vertical": lambda rng: rng.random((30, 2)) * [1e-14, 1],
    "lattice": lambda rng: lattice(15) / 10,
    "circle": lambda rng: circle(200),
    "arc": lambda rng: circle(1500)[:400] + 100,
    "rounded circle": lambda rng: circle(1500).astype(np.float32).astype(float),
    "circle in noise": lambda rng: np.vstack([circle(400), rng.normal(1, 0.4, (100, 2))]),
    "three circles": lambda rng: np.vstack([circle(400), 2 * circle(400), circle(400) + 5]),
    "wheel": lambda rng: np.vstack([circle(100), [[0, 0]]]),
    "two lines": lambda rng: np.column_stack([rng.random(400), np.arange(400) % 2]),
    "speck": lambda rng: np.vstack([rng.random((30, 2)), 0.5 + 1e-10 * rng.random((100, 2))]),
    "outlier": lambda rng: np.vstack([rng.random((100, 2)), [[1e9, 1e9]]]),
}


def area(polygon):
    x, y = (polygon - polygon[:1]).T
    return (x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


@pytest.mark.parametrize("few_sites", [20, 500], ids=["search", "all pairs"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_cells_tile_the_frame_and_hold_what_is_nearest(layout, few_sites, monkeypatch):
    monkeypatch.setattr(voronoi, "_FEW_SITES", few_sites)
    points = LAYOUTS[layout](np.random.default_rng(0))
    cells = voronoi_cells(points)
    assert len(cells) == len(points)
    corners = np.vstack(cells)
    assert sum(map(area, cells)) == pytest.approx(np.ptp(corners, axis=0).prod(), rel=1e-8)
    assert (corners.min(axis=0) < points.min(axis=0)).all() and (corners.max(axis=0) > points.max(axis=0)).all()
    for row, cell in enumerate(cells):
        assert np.array_equal(cell[0], cell[-1]) and area(cell) > 0
        distances = np.linalg.norm(cell[:, None] - points, axis=2)
        rounding = 8 * np.spacing(np.abs(cell).max()) + 1e-12 * distances[:, row].max()
        assert (distances[:, row] <= distances.min(axis=1) + rounding).all()


def test_no_index_is_asked_from_the_centre_of_a_circle(monkeypatch):
    clearances, query = [], Index.query

    def watched(index, points, k=1):
        distances, rows = query(index, points, k)
        clearances.append(distances.max())
        return distances, rows

    monkeypatch.setattr(Index, "query", watched)
    assert sum(map(area, voronoi_cells(circle(3000)))) == pytest.approx(2.2**2)
    assert max(clearances) < 0.9


def test_a_speck_is_not_taken_for_a_ring():
    rng = np.random.default_rng(0)
    assert _find_ring(np.vstack([rng.normal(size=(500, 2)), 1e-10 * rng.normal(size=(500, 2))])) is None


def test_a_lattice_has_square_cells():
    assert {len(cell) for cell in voronoi_cells(lattice(9) / 4)} == {5}


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
def test_units_do_not_matter(scale):
    points = np.random.default_rng(0).random((40, 2))
    assert np.array_equal(np.vstack(voronoi_cells(points * scale)), np.vstack(voronoi_cells(points)) * scale)


def test_equal_points_share_a_cell():
    first, other, second = voronoi_cells([[0, 1], [2, 1], [-0.0, 1]], (-1, 0, 3, 2))
    assert np.array_equal(first, second) and area(first) == area(other) == 4


@pytest.mark.parametrize("bounds", [(0, 0, 2, 1), ((0, 2), (0, 1))])
def test_bounds_may_leave_a_cell_empty(bounds):
    cells = voronoi_cells([[-1, 0], [3, 0], [50, 0]], bounds)
    assert [area(cell) for cell in cells] == [1, 1, 0]
    assert cells[2].shape == (0, 2)


@pytest.mark.parametrize(
    ("points", "bounds", "message"),
    [
        ([[0, 0, 0]], None, "2 columns"),
        ([[0, np.nan]], None, "NaN"),
        (np.empty((0, 2)), None, "empty"),
        ([[0, 0]], (1, 0, 0, 1), "minimum below"),
        ([[0, 0]], (0, 0, np.inf, 1), "finite"),
        ([[0, 0]], (0, 1), "xmin"),
    ],
)
def test_bad_input_is_named(points, bounds, message):
    with pytest.raises(ValueError, match=message):
        voronoi_cells(points, bounds)


def test_heavy_tails_cost_few_cuts(monkeypatch):
    rng, cut, sizes = np.random.default_rng(0), voronoi._cut, []
    monkeypatch.setattr(voronoi, "_CELLS", 700)
    monkeypatch.setattr(
        voronoi, "_cut", lambda sites, cells, *rest: sizes.append(len(cells)) or cut(sites, cells, *rest)
    )
    points = rng.normal(size=(2000, 2)) / rng.normal(size=(2000, 1)) ** 2
    cells = voronoi_cells(points)
    assert sum(sizes) < 4 * len(points)
    assert np.array_equal(Index(points).query([cell[:-1].mean(axis=0) for cell in cells])[1][:, 0], np.arange(2000))
    assert sum(map(area, cells)) == pytest.approx(np.ptp(np.vstack(cells), axis=0).prod(), rel=1e-8)


@pytest.mark.parametrize("steps", [(1, 1), (0.1, 3)])
@pytest.mark.parametrize("side", [12, 25])
def test_a_turned_grid_far_from_the_origin_has_four_corners_to_a_cell(side, steps):
    places = np.indices((side, side)).reshape(2, -1).T
    turn = np.array([[np.cos(0.3), np.sin(0.3)], [-np.sin(0.3), np.cos(0.3)]])
    cells = voronoi_cells(places * steps @ turn + (193600, 469345))
    is_inner = ((places > 0) & (places < side - 1)).all(axis=1)
    assert {len(cell) - 1 for cell, inner in zip(cells, is_inner, strict=True) if inner} == {4}
    assert min(np.hypot(*np.diff(cell, axis=0).T).min() for cell in cells) > 1e-6
