"""Voronoi cells in the plane.

The bisectors between a point and its nearest neighbours cut its cell out of the bounds. A cell is right if no other
point is nearer to any of its corners. A search checks that, and the points that it finds cut the cell further.
Among few points, each is simply tried on every cell.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from vicinal._data.sampling import sample_of
from vicinal._data.validation import as_rows, largest_magnitude
from vicinal._kernels.learning.polygons import TOLERANCE, cut_boxes, cut_boxes_by_all, nearest_on_ring
from vicinal._runtime.arrays import Array, spans, unit_for
from vicinal.search import Index

_MARGIN = 0.05
_NEIGHBORS = 16
# Up to this many sites, trying all of them on each cell is quicker than a search.
_FEW_SITES = 400
# Cells that are cut together; this bounds the workspace.
_CELLS = 1 << 15
# A ring has at least so many sites, which stray from its circle by less than this share of the radius.
_RING_SITES, _RING_WIDTH = 200, 1e-5


def voronoi_cells(points: ArrayLike, bounds: ArrayLike | None = None) -> list[Array]:
    """For each point, the part of a rectangle that is nearer to it than to any other.

    Parameters
    ----------
    points : array-like of shape (n_points, 2)
    bounds : (xmin, ymin, xmax, ymax) or ((xmin, xmax), (ymin, ymax)), optional
        By default the points' bounding box, with a margin of 5% on each side.

    Returns
    -------
    list of ndarray of shape (n_corners + 1, 2)
        Each polygon runs counter-clockwise and ends with its first corner again. Equal points get equal polygons.
        A cell that lies outside the bounds has shape (0, 2).

    Examples
    --------
    >>> voronoi_cells([[1, 1], [3, 1]], bounds=(0, 0, 4, 2))[0].tolist()
    [[0.0, 0.0], [2.0, 0.0], [2.0, 2.0], [0.0, 2.0], [0.0, 0.0]]
    """
    rows = check_points(points)
    box = frame(rows, bounds)
    unit = unit_for(max(np.abs(rows).max(), np.abs(box).max()))
    distinct, site_of = np.unique((rows * unit).view(np.complex128).ravel(), return_inverse=True)
    sites = distinct.view(np.float64).reshape(-1, 2)
    corners, counts = _without_repeats(sites, *_cells(sites, box * unit))
    corners = np.clip((corners + sites.repeat(counts, axis=0)) / unit, box[:2], box[2:])

    ends = counts.cumsum()
    rings = np.insert(corners, ends[counts > 0], corners[(ends - counts)[counts > 0]], axis=0)
    polygons = [rings[start:stop] for start, stop in pairwise([0, *(counts + (counts > 0)).cumsum().tolist()])]
    return [polygons[site].copy() for site in site_of.tolist()]


def check_points(points: ArrayLike) -> Array:
    rows = as_rows(points, "points").astype(np.float64)
    if rows.shape[1] != 2:
        raise ValueError(f"Voronoi cells need points with 2 columns, not {rows.shape[1]}.")
    largest_magnitude(rows, "points")
    return rows


def frame(rows: Array, bounds: ArrayLike | None) -> Array:
    """The bounds as (xmin, ymin, xmax, ymax)."""
    if bounds is None:
        low, high = rows.min(axis=0), rows.max(axis=0)
        margins = high * _MARGIN - low * _MARGIN
        # A side as thin as rounding takes the other's margin.
        resolution = 16 * np.spacing(np.maximum(-low, high))
        is_thin = (margins < resolution) | (margins < 1e-12 * margins.max())
        margins = np.maximum(np.where(is_thin, margins.max() or 1.0, margins), resolution)
        return np.concatenate([low - margins, high + margins])
    box = np.asarray(bounds)
    if box.dtype.kind in "iuf" and box.shape in ((4,), (2, 2)):
        box = box.T.ravel().astype(np.float64)
        if np.isfinite(box).all() and (box[:2] < box[2:]).all():
            return box
    raise ValueError(
        "bounds must be (xmin, ymin, xmax, ymax) or ((xmin, xmax), (ymin, ymax)), finite and with each minimum below "
        f"its maximum, not {bounds!r}."
    )


def _cells(sites: Array, box: Array) -> tuple[Array, Array]:
    """All corners, each relative to its site, and the number that each site has."""
    if len(sites) <= _FEW_SITES:
        return _cut_finely(partial(_cut_by_all, sites), box - np.tile(sites, 2))
    search = _Search(sites - np.median(sites, axis=0))
    parts = [part for piece in spans(len(sites), _CELLS) for part in _settle(sites, box, search, np.r_[piece])]
    cells, counts, corners = map(np.concatenate, zip(*parts, strict=True))
    return corners[np.argsort(cells.repeat(counts), kind="stable")], counts[np.argsort(cells)]


def _without_repeats(sites: Array, corners: Array, counts: Array) -> tuple[Array, Array]:
    """Drop the edges that the rounding of the sites accounts for. A long thin cell magnifies that rounding."""
    cells, following = np.arange(len(sites)).repeat(counts), np.arange(1, len(corners) + 1)
    following[counts.cumsum()[counts > 0] - 1] -= counts[counts > 0]
    edges = corners[following] - corners
    lengths = np.hypot(*edges.T)
    perimeters = np.bincount(cells, lengths)[cells]
    with np.errstate(all="ignore"):
        edges /= perimeters[:, None]
        thicknesses = np.bincount(cells, corners[:, 0] * edges[:, 1] - corners[:, 1] * edges[:, 0])[cells] / 2
        rounding = np.spacing(np.abs(sites).max(axis=1))[cells] * perimeters / thicknesses
    is_kept = ~(lengths <= np.minimum(rounding, 1e-3 * thicknesses))
    return corners[is_kept], np.bincount(cells[is_kept], minlength=len(sites))


def _settle(sites: Array, box: Array, search: "_Search", cells: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Cut some cells until they are right. Each round yields the finished ones, their counts and their corners."""
    size, boxes = len(sites), box - np.tile(sites[cells], 2)
    pairs, reaches = search.neighbors(cells)
    while len(cells):
        corners, counts = _cut_finely(partial(_cut, sites, cells, pairs), boxes)
        # A site that is nearer to a corner lies within twice the corner's distance.
        is_exposed = 2 * np.hypot(*corners.T) > reaches.repeat(counts)
        owners, tips = cells.repeat(counts)[is_exposed], corners[is_exposed]
        nearest = search.nearest(search.sites[owners] + tips)
        steps = sites[nearest] - sites[owners]
        is_cut = (steps * (tips - steps / 2)).sum(axis=1) > 16 * TOLERANCE * np.abs(steps * tips).sum(axis=1)
        found = np.unique((owners * size + nearest)[is_cut])
        missing = found[pairs.take(np.searchsorted(pairs, found), mode="clip") != found]
        is_open = np.zeros(len(cells), bool)
        is_open[np.searchsorted(cells, missing // size)] = True
        yield cells[~is_open], counts[~is_open], corners[~is_open.repeat(counts)]
        pairs = np.sort(np.append(pairs[is_open.repeat(np.diff(_offsets(pairs, cells, size)))], missing))
        cells, boxes, reaches = cells[is_open], boxes[is_open], reaches[is_open]


class _Search:
    """Nearest sites. The cells of a ring all meet near its centre, where an index rules out none, but angles do."""

    def __init__(self, sites: Array) -> None:
        self.sites, self._index = sites, Index(sites, expected_k=1)
        self._ring = self._others = None
        if (ring := _find_ring(sites)) is not None:
            members, self._centre, self._radius = ring
            self._members = members[np.argsort(np.arctan2(*(sites[members] - self._centre).T))]
            self._ring = Index(sites[self._members], expected_k=1)
            self._rest = np.delete(np.arange(len(sites)), members)
            self._others = _Search(sites[self._rest]) if len(self._rest) else None

    def neighbors(self, cells: Array) -> tuple[Array, Array]:
        """Each site i's nearest sites j, as ascending i·n + j, and a distance within which there is no other."""
        size, points = len(self.sites), self.sites[cells]
        distances, others = self._index.query(points, _NEIGHBORS + 1)
        pairs = np.sort(others, axis=1) + size * cells[:, None]
        rounding = 4 * np.spacing(np.abs(points).sum(axis=1) + distances[:, -1])
        return pairs[pairs != (size + 1) * cells[:, None]], distances[:, -1] - rounding

    def nearest(self, points: Array) -> Array:
        if self._ring is None:
            return _nearest_in(self._index, points)
        places, is_central = np.empty(len(points), np.int64), np.hypot(*(points - self._centre).T) < self._radius / 4
        places[is_central] = self._from_within(points[is_central] - self._centre)
        places[~is_central] = _nearest_in(self._ring, points[~is_central])
        if self._others is None:
            return self._members[places]
        rivals = np.stack([self._members[places], self._rest[self._others.nearest(points)]])
        distances = np.hypot.reduce(self.sites[rivals] - points, axis=2)
        return np.where(distances[1] < distances[0], rivals[1], rivals[0])

    def _from_within(self, offsets: Array) -> Array:
        ring, places = self.sites[self._members] - self._centre, np.empty(len(offsets), np.int64)
        radii = np.hypot(*ring.T)
        starts: Array = np.arctan2(*ring.T).searchsorted(np.arctan2(*offsets.T))
        rays, hole = ring / radii[:, None], radii.min()
        for piece in spans(len(offsets), (1 << 26) // len(ring) + 1):
            nearest_on_ring(ring, rays, hole, offsets[piece], starts[piece], places[piece])
        return places


def _nearest_in(index: Index, points: Array) -> Array:
    return index.query(points)[1][:, 0] if len(points) else np.empty(0, np.int64)


def _find_ring(sites: Array) -> tuple[Array, Array, float] | None:
    """The members, centre and radius of a circle that holds a fifth of the sites, if trial circles hit on one."""
    if len(sites) < 2 * _RING_SITES:
        return None
    sample = sample_of(sites, _RING_SITES) @ [1, 1j]
    a, b, c = np.random.default_rng(0).choice(sample, (3, _RING_SITES))
    with np.errstate(all="ignore"):
        turn = (c - a) / (b - a)
        centres = a + (b - a) * (turn - np.abs(turn) ** 2) / (2j * turn.imag)
        radii = np.abs(a - centres)
        counts = (np.abs(np.abs(sample - centres[:, None]) / radii[:, None] - 1) < _RING_WIDTH).sum(axis=1)
    counts[~((radii > 1e-100) & (radii < 100 * np.abs(sample).max()))] = 0  # Lines are no rings.
    if counts[best := counts.argmax()] < _RING_SITES / 5:
        return None
    centre, radius = np.array([centres[best].real, centres[best].imag]), radii[best]
    steps = (sites - centre) / radius
    members = np.flatnonzero(np.abs(np.hypot(*steps.T) - 1) < 2 * _RING_WIDTH)
    if np.median(np.abs(steps[members] - np.median(steps[members], axis=0)).sum(axis=1)) < 100 * _RING_WIDTH:
        return None  # A speck lies on every circle through it.
    # The better the centre, the thinner the ring, and the sooner a search ends.
    terms = np.column_stack([2 * steps[members], np.ones(len(members))])
    shift = np.linalg.lstsq(terms, np.square(steps[members]).sum(axis=1) - 1)[0][:2]
    return (members, centre + radius * shift, radius) if np.abs(shift).max() < 0.1 else None


def _offsets(pairs: Array, cells: Array, size: int) -> Array:
    return np.append(np.searchsorted(pairs, cells * size), len(pairs))


def _cut(sites: Array, cells: Array, pairs: Array, boxes: Array) -> tuple[Array, Array]:
    offsets, (owners, neighbors) = _offsets(pairs, cells, len(sites)), np.divmod(pairs, len(sites))
    corners, counts = np.empty((4 * len(cells) + len(pairs), 2)), np.empty(len(cells), np.int64)
    scratch = np.empty((2, 4 + np.diff(offsets).max(), 2))
    cut_boxes(boxes, offsets, sites.take(neighbors, 0) - sites.take(owners, 0), scratch, corners, counts)
    return corners[: counts.sum()], counts


def _cut_by_all(sites: Array, boxes: Array) -> tuple[Array, Array]:
    most_corners = len(sites) + 4
    corners, counts = np.empty((len(sites) * most_corners, 2)), np.empty(len(sites), np.int64)
    cut_boxes_by_all(boxes, sites, np.empty((2, most_corners, 2)), corners, counts)
    return corners[: counts.sum()], counts


def _cut_finely(cut: Callable[[Array], tuple[Array, Array]], boxes: Array) -> tuple[Array, Array]:
    """Cut, shrink the boxes to the cells, and cut again: a corner is only as precise as its box is small."""
    corners, counts = cut(boxes)
    if not len(corners):
        return corners, counts
    old, starts = boxes[counts > 0], (counts.cumsum() - counts)[counts > 0]
    low, high = np.minimum.reduceat(corners, starts), np.maximum.reduceat(corners, starts)
    margins = (high - low).max(axis=1, keepdims=True) + 1e-12 * np.abs(old).max(axis=1, keepdims=True)
    boxes[counts > 0] = np.hstack([np.maximum(old[:, :2], low - margins), np.minimum(old[:, 2:], high + margins)])
    return cut(boxes)
