"""Voronoi editing: a row whose cell touches only cells of its class can go, and no decision changes.

Cells touch where their rows lie on one empty sphere. Stereographic projection turns spheres into planes, and empty
ones into the facets of a convex hull. It also bounds the coordinates, so an outlier costs the other rows no precision.

Qhull's choice among the triangulations of a lattice is arbitrary, and its arithmetic is rounded. So every row within
rounding of a facet counts as one of its corners: doubt keeps rows, and never drops them.
"""

import math
from functools import partial

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from vicinal._data.duplicates import distinct
from vicinal._data.validation import largest_magnitude
from vicinal._kernels.learning.half_spaces import MIXED
from vicinal._runtime.arrays import Array, spans, unit_for
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import run_interruptibly
from vicinal.search import Index

# For each dimension, the distinct rows that take Qhull up to a minute.
MOST_ROWS = {2: 2_000_000, 3: 800_000, 4: 150_000, 5: 20_000, 6: 3_000, 7: 600, 8: 250}
# Facets times dimensions. Normal rows have a quarter of this at those limits, which leaves room for a rough forecast.
_MOST_WORK = 60_000_000
_TRIAL_FACETS = 60_000
_ALTERNATIVES = "Use 'gabriel', which keeps nearly the same boundary, or 'fcnn' or 'hart', which keep fewer rows."
_EPSILON = float(np.finfo(float).eps)
_ROUNDING = 1e-13
# A row this many times further out than the median is too near the pole to be told from it.
_FAR = 1e11


def check_limits(rows: Array) -> None:
    """Refuse at once what a sample shows to span too many dimensions, or too many for the number of rows."""
    if rows.shape[1] > max(MOST_ROWS) or len(rows) > MOST_ROWS.get(rows.shape[1], len(rows)):
        dimension = _flatten(rows[:: len(rows) // 64 + 1]).shape[1]
        _check_size(len(distinct(rows)[0]) if len(rows) > MOST_ROWS.get(dimension, len(rows)) else 0, dimension)


def voronoi_borders(rows: Array, labels: Array, n_jobs: int | None) -> Array:
    """Which of some distinct rows have a cell that touches another class. MIXED rows are their own enemies."""
    points = _flatten(rows)
    _check_size(*points.shape)
    is_kept = labels == MIXED
    if points.shape[1] == 1:
        order = np.argsort(rows[:, np.argmax(rows.max(axis=0) / 2 - rows.min(axis=0) / 2)], kind="stable")
        changes = np.flatnonzero(np.diff(labels[order]))
        is_kept[order[changes]] = is_kept[order[changes + 1]] = True
        return is_kept

    scale = max(float(np.median(np.hypot.reduce(points, axis=1))), 1e-150)
    lifted = _onto_sphere(points / scale)
    _check_facets(lifted)
    corners, is_inner, centres, radii = _facets(lifted)
    is_mixed = (np.ptp(labels.take(corners, mode="clip"), axis=1) > 0) & is_inner
    is_unresolved = ~_is_corner(corners[is_inner], len(rows)) | (np.hypot.reduce(points, axis=1) > _FAR * scale)
    if is_unresolved.any():
        is_mixed |= Index(lifted[is_unresolved], n_jobs=n_jobs).count_radius(centres, radii) > 0
    is_kept |= is_unresolved | _is_corner(corners[is_mixed], len(rows))
    others, centres, radii = np.flatnonzero(~is_kept), centres[is_mixed], radii[is_mixed]
    if len(others):
        index = Index(lifted[others], n_jobs=n_jobs)
        for piece in spans(len(radii), 1 << 12):
            is_kept[others[index.query_radius(centres[piece], radii[piece])[1]]] = True
    return is_kept


def _check_size(n_rows: int, dimension: int) -> None:
    if dimension > max(MOST_ROWS):
        raise ValueError(f"'voronoi' works in up to {max(MOST_ROWS)} dimensions, and X spans more. {_ALTERNATIVES}")
    if n_rows > MOST_ROWS.get(dimension, n_rows):
        raise ValueError(
            f"In {dimension} dimensions 'voronoi' takes up to {MOST_ROWS[dimension]:,} distinct rows, "
            f"and X has {n_rows:,}. {_ALTERNATIVES}"
        )


def _check_facets(lifted: Array) -> None:
    """Along curves, facets grow as a power of the rows. Growing samples show that before the long work starts."""
    (n_rows, width), most = lifted.shape, _MOST_WORK // (lifted.shape[1] - 1)
    if 2 * math.comb(max(n_rows - width // 2, 0), width // 2) <= most or width <= 3:  # McMullen's bound
        return
    order, counts = np.random.default_rng(0).permutation(n_rows), []
    for steps_left in range(int(2 * math.log2(n_rows / 16)), 0, -1):
        sample = lifted[order[: round(n_rows * 2 ** (-steps_left / 2))]]
        counts.append(len(run_interruptibly(partial(ConvexHull, sample, qhull_options="QJ")).simplices))
        if len(counts) >= 3:
            # Facets for each row grow by a factor at each step, whose logarithm is taken to go on falling as it has.
            before, now = np.diff(np.log(counts[-3:])) - math.log(2) / 2
            fall = min(now / before, 1.0) if min(before, now) > 0 else 0.0
            expected = counts[-1] * n_rows / len(sample) * np.exp(now * (fall ** np.arange(1, steps_left + 1)).sum())
            is_safe = counts[-1] * (counts[-1] / counts[-3]) ** (steps_left / 2) <= most
            if is_safe or counts[-1] > _TRIAL_FACETS:
                break
    if expected > most and not is_safe:
        raise ValueError(
            f"The rows of X lie along curves, so that their cells would have about {expected:.0e} corners, and in "
            f"{width - 1} dimensions 'voronoi' takes up to {most:,}. {_ALTERNATIVES}"
        )


def _flatten(rows: Array) -> Array:
    """Centred coordinates in the flat that the rows span, leaving out directions that are as thin as rounding."""
    points = rows * np.float64(unit_for(largest_magnitude(rows, "X")))
    peaks = np.abs(points).max(axis=0)
    points -= np.median(points, axis=0)
    unit = unit_for(largest_magnitude(points, "X"))
    points *= unit
    # Steps from one row lie in the flat, which the median need not. At equal lengths, an outlier hides no direction.
    steps = points - points[np.abs(points).sum(axis=1).argmin()]
    lengths = np.abs(steps).max(axis=1, keepdims=True)
    lengths = np.maximum(lengths, max(np.median(lengths), 1e-300))
    with single_threaded():
        axes = np.linalg.svd(steps / lengths, full_matrices=False)[2]
        turned = steps @ axes.T
    rounding = np.minimum(8 * _EPSILON * unit * (np.abs(axes) @ peaks), 1e-8 * lengths) + 256 * _EPSILON * lengths
    is_spanned = (np.abs(turned) > rounding).any(axis=0)
    is_spanned[0] = True
    return points if is_spanned.sum() == rows.shape[1] else turned[:, is_spanned]


def _onto_sphere(points: Array) -> Array:
    """The inverse stereographic projection."""
    squares = np.square(points).sum(axis=1, keepdims=True)
    return np.hstack([2 * points, squares - 1]) / (squares + 1)


def _is_corner(corners: Array, n_rows: int) -> Array:
    return np.bincount(corners.ravel(), minlength=n_rows)[:n_rows] > 0


def _facets(lifted: Array) -> tuple[Array, Array, Array, Array]:
    """Each facet's corners, whether it is inside the rows' hull, and a ball that holds all within rounding of it."""
    points = np.vstack([lifted, np.eye(lifted.shape[1])[-1]])  # The pole stands for infinity.
    try:
        hull = run_interruptibly(lambda: ConvexHull(points))
    except QhullError:
        hull = run_interruptibly(lambda: ConvexHull(points, qhull_options="QJ"))
    normals, offsets = hull.equations[:, :-1], hull.equations[:, -1]
    error = max(np.abs(np.einsum("ij,ij->i", points[corner], normals) + offsets).max() for corner in hull.simplices.T)
    radii = np.sqrt(np.maximum(2 + 2 * (offsets + 4 * error + _ROUNDING), 0))
    # The pieces of one face share its equation, so those of a face at the pole are outer too.
    outer_offsets = offsets[hull.simplices.max(axis=1) == len(lifted)]
    is_outer = np.isin(offsets, outer_offsets) & (normals[:, -1] + offsets >= -error - _EPSILON)
    return hull.simplices, ~is_outer, normals, radii
