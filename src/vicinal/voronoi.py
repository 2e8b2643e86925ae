"""Voronoi cells in the plane.

Qhull proposes each point's neighbours, and their bisectors cut its cell out of the bounds. A cell is right if no other
point is nearer to any of its corners. A search checks that, and adds the neighbours that Qhull's rounding lost.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import Delaunay, QhullError

from vicinal._kernels.polygons import TOLERANCE, cut_boxes, nearest_on_ring
from vicinal._runtime.arrays import Array, as_rows, largest_magnitude, spans, unit_for
from vicinal._runtime.interruptible import run_interruptibly
from vicinal.search import Index
from vicinal.search.sampling import sample_of

_MARGIN = 0.05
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
    corners, counts = _cells(sites, box * unit)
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
    size, centred = len(sites), sites - np.median(sites, axis=0)
    search, boxes = _Search(centred), box - np.tile(sites, 2)
    pairs = _proposed_pairs(centred)
    corners, counts = _cut(sites, boxes, pairs)
    is_doubtful = np.ones(size, bool)
    while is_doubtful.any() and len(corners):
        boxes[counts > 0] = _tightened(boxes[counts > 0], corners, counts[counts > 0])
        corners, counts = _cut(sites, boxes, pairs)
        owners, tips = np.flatnonzero(is_doubtful).repeat(counts[is_doubtful]), corners[is_doubtful.repeat(counts)]
        nearest = search.nearest(centred[owners] + tips)
        steps = sites[nearest] - sites[owners]
        is_cut = (steps * (tips - steps / 2)).sum(axis=1) > 16 * TOLERANCE * np.abs(steps * tips).sum(axis=1)
        missing = np.setdiff1d(np.unique((owners * size + nearest)[is_cut]), pairs, assume_unique=True)
        pairs = np.insert(pairs, np.searchsorted(pairs, missing), missing)
        is_doubtful = np.bincount(missing // size, minlength=size) > 0
    return corners, counts


class _Search:
    """Nearest sites. The cells of a ring all meet near its centre, where an index rules out none, but angles do."""

    def __init__(self, sites: Array) -> None:
        self._sites, self._index, self._ring = sites, Index(sites, expected_k=1), _find_ring(sites)

    def nearest(self, points: Array) -> Array:
        nearest, is_central = np.empty(len(points), np.int64), np.zeros(len(points), bool)
        if self._ring is not None:
            members, centre, radius = self._ring
            is_central = np.hypot(*(points - centre).T) < radius / 4
            if is_central.any():
                nearest[is_central] = self._from_within(members, centre, points[is_central])
        if not is_central.all():
            nearest[~is_central] = self._index.query(points[~is_central])[1][:, 0]
        return nearest

    def _from_within(self, members: Array, centre: Array, points: Array) -> Array:
        members = members[np.argsort(np.arctan2(*(self._sites[members] - centre).T))]
        ring, offsets, places = self._sites[members] - centre, points - centre, np.empty(len(points), np.int64)
        radii, starts = np.hypot(*ring.T), np.searchsorted(np.arctan2(*ring.T), np.arctan2(*offsets.T))
        rays, hole = ring / radii[:, None], radii.min()
        for piece in spans(len(points), (1 << 26) // len(ring) + 1):
            nearest_on_ring(ring, rays, hole, offsets[piece], starts[piece], places[piece])
        if not len(others := np.delete(np.arange(len(self._sites)), members)):
            return members[places]
        distances, rivals = Index(self._sites[others], expected_k=1).query(points)
        return np.where(distances[:, 0] < np.hypot(*(ring[places] - offsets).T), others[rivals[:, 0]], members[places])


def _find_ring(sites: Array) -> tuple[Array, Array, float] | None:
    """The members, centre and radius of a circle that holds a fifth of the sites, if trial circles hit on one."""
    if len(sites) < _RING_SITES:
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


def _proposed_pairs(points: Array) -> Array:
    """Likely neighbours i and j, as i·n + j, ascending. The points are sorted, so on a line the next is a neighbour."""
    size = len(points)
    pairs = [np.arange(size - 1) * (size + 1) + 1, np.arange(1, size) * (size + 1) - 1]
    try:
        # Joggling gets Qhull through lattices, circles and lines. The cuts use the true points.
        scaled = points * unit_for(np.abs(points).max())
        starts, others = run_interruptibly(lambda: Delaunay(scaled, qhull_options="QJ Qbb").vertex_neighbor_vertices)
        pairs.append(np.arange(size).repeat(np.diff(starts)) * size + others)
    except QhullError:
        pass  # Too few points. The check of the corners finds their neighbours.
    ordered = np.sort(np.concatenate(pairs))
    return ordered[np.diff(ordered, prepend=-1) > 0]


def _cut(sites: Array, boxes: Array, pairs: Array) -> tuple[Array, Array]:
    owners, neighbors = np.divmod(pairs, len(sites))
    offsets = np.searchsorted(owners, np.arange(len(sites) + 1))
    corners, counts = np.empty((4 * len(sites) + len(pairs), 2)), np.empty(len(sites), np.int64)
    scratch = np.empty((2, 4 + np.diff(offsets).max(), 2))
    cut_boxes(boxes, offsets, sites[neighbors] - sites[owners], scratch, corners, counts)
    return corners[: counts.sum()], counts


def _tightened(boxes: Array, corners: Array, counts: Array) -> Array:
    """Boxes just larger than the cells. A corner is only as precise as the box that it was cut from is small."""
    low, high = (extreme.reduceat(corners, counts.cumsum() - counts) for extreme in (np.minimum, np.maximum))
    margins = (high - low).max(axis=1, keepdims=True) + 1e-12 * np.abs(boxes).max(axis=1, keepdims=True)
    return np.hstack([np.maximum(boxes[:, :2], low - margins), np.minimum(boxes[:, 2:], high + margins)])
