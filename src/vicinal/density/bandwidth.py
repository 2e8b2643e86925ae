"""From the `bandwidth` parameter to a window.

A window is a number, a number for each column, or a matrix R that stands for the bandwidth matrix RᵀR. The rules find
the standard deviations of a Gaussian window, and any other kernel is stretched to have the same.
"""

import functools
import math
from typing import Any

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded
from vicinal._runtime.threads import map_items
from vicinal.density import plug_in
from vicinal.density.box import Box
from vicinal.density.cross_validation import CrossValidation, best_scale, widened
from vicinal.density.geometry import Geometry, Sphere, centre_of
from vicinal.density.kernels import Kernel
from vicinal.density.marginal import Marginal
from vicinal.density.weighted_rows import WeightedRows, warn_of_no_spread

RULES = ("auto", "scott", "silverman", "sheather-jones", "cv")

# In more columns than this, or with fewer rows, squared error is too noisy to choose by.
_MOST_COLUMNS_FOR_SQUARES, _LEAST_ROWS_FOR_SQUARES = 3, 200
_MOST_COLUMNS_FOR_MARGINS = 8
_LEAST_ROWS_FOR_TASKS, _MOST_ROWS_FOR_AUTO = 1 << 11, 1 << 15
_MOST_FETCHED_NUMBERS = 1 << 21


def given_window(bandwidth: Any, dimension: int, rules: tuple[str, ...] = RULES) -> Array:
    if isinstance(bandwidth, float) and 1e-305 <= bandwidth < math.inf:
        return np.array(bandwidth)
    values = np.asarray(bandwidth)
    if values.dtype.kind not in "iuf" or values.shape not in ((), (dimension,), (dimension, dimension)):
        raise ValueError(
            f"bandwidth must be a number, one for each of the {dimension} columns, a {dimension} × {dimension} matrix "
            f"or one of {', '.join(map(repr, rules))}, not {bandwidth!r}"
        )
    values = values.astype(np.float64)
    widths = values.diagonal() if values.ndim == 2 else values
    if not (np.isfinite(values).all() and (widths >= 1e-305).all()):
        raise ValueError(f"bandwidth must be finite and above 0, not {bandwidth!r}")
    if values.ndim == 2:
        widths = np.sqrt(widths)
        correlations = values / widths / widths[:, None]
        if not np.allclose(correlations, correlations.T) or np.linalg.eigvalsh(correlations)[0] < 1e-13:
            raise ValueError("A bandwidth matrix must be symmetric and positive definite")
        if np.count_nonzero(values) > dimension:
            return np.linalg.cholesky(correlations).T * widths
    return widths.reshape(()) if dimension == 1 else widths


def column_widths(window: Array) -> Array:
    return np.hypot.reduce(window, axis=0) if window.ndim == 2 else np.atleast_1d(window)


def as_parameter(window: Array) -> float | Array:
    """A matrix whose squares float64 cannot hold is given as its widths along the columns."""
    widths = column_widths(window)
    if window.ndim == 2 and 1e-150 < widths.min() <= widths.max() < 1e150:
        return window.T @ window
    return widths if window.ndim else float(window)


def chosen_window(
    rule: str, sample: WeightedRows, geometry: Geometry, kernel: Kernel, box: Box, n_jobs: int | None
) -> Array:
    if not sample.rows.in_memory and _needs_every_value(rule, sample, geometry):
        part = sample.thinned(_MOST_FETCHED_NUMBERS // sample.dimension + 1)
        shrinking = (part.count / sample.count) ** (1 / (sample.dimension + 4))
        return np.asarray(chosen_window(rule, part, geometry, kernel, box, n_jobs) * shrinking)
    if rule != "scott":  # the only one that does not look at the gaps between values
        sample = sample.denoised()
    if isinstance(geometry, Sphere):
        deviations = _on_sphere(rule, sample, geometry, n_jobs)
    else:
        if geometry.stretch.ndim:  # the window is chosen in the metric's own coordinates
            sample = sample.mapped(geometry.points)
            box = Box(*geometry.points(np.stack([box.low, box.high]))) if len(box.limited_columns) else box
        may_tilt = geometry.p == 2 and not len(box.limited_columns) and sample.dimension > 1
        deviations = _in_flat_space(rule, sample, box, may_tilt, n_jobs)
    window = deviations / geometry.deviation(kernel)
    return np.reshape(window, ()) if sample.dimension == 1 else np.asarray(window)


def _needs_every_value(rule: str, sample: WeightedRows, geometry: Geometry) -> bool:
    """Whether sums over the rows are not enough for the rule."""
    is_line = np.count_nonzero(sample.ranges) == 1
    return isinstance(geometry, Sphere) or rule in ("sheather-jones", "cv") or (is_line and rule != "scott")


def _reference_factor(rule: str, count: float, dimension: int) -> float:
    """Scott's and Silverman's, which are best for a normal density."""
    return (count * (dimension + 2) / 4 if rule == "silverman" else count) ** (-1 / (dimension + 4))


def _in_flat_space(rule: str, sample: WeightedRows, box: Box, may_tilt: bool, n_jobs: int | None) -> Array:
    dimension, varies = sample.dimension, sample.ranges > 0
    factor = _reference_factor(rule, sample.count, dimension)
    if not varies.any():
        return sample.filled(np.zeros(dimension)) * factor
    if not varies.all():
        widths, rest = np.zeros(dimension), sample.mapped(lambda rows: rows[:, varies])
        widths[varies] = _in_flat_space(rule, rest, Box(box.low[varies], box.high[varies]), False, n_jobs)
        return sample.filled(widths)
    if rule == "sheather-jones" or (rule == "auto" and dimension == 1):
        solve = plug_in.sheather_jones if rule == "sheather-jones" else plug_in.default_width
        widths = np.array([solve(sample.marginal(at), box.low[at], box.high[at]) for at in range(dimension)])
        return widths * factor * sample.count**0.2
    if rule == "silverman" and dimension == 1:
        return np.array([0.9 * sample.marginal(0).robust_deviation(1.34) * sample.count**-0.2])
    # One outlier would stretch the window along itself, and no multiple of that shape suits the others.
    bulk = sample.without_outliers(_MOST_ROWS_FOR_AUTO) if rule == "auto" else sample
    shapes = [bulk.deviations()]
    if may_tilt and (root := bulk.correlation_root()) is not None:
        shapes.append(root * shapes[0])
    if rule in ("scott", "silverman"):
        return shapes[-1] * factor
    return _cross_validated(rule, sample, Geometry(dimension, 2.0, np.ones(()), centre_of(sample.rows)), shapes, n_jobs)


def _on_sphere(rule: str, sample: WeightedRows, sphere: Sphere, n_jobs: int | None) -> Array:
    if rule == "sheather-jones":
        raise ValueError("Sheather and Jones's rule is for columns of a flat space; on the sphere use 'auto'")
    points = sphere.points(sample.rows.read())
    points -= np.average(points, axis=0, weights=sample.weights)
    spread = math.sqrt(np.average((points**2).sum(axis=1), weights=sample.weights) / 2)
    if spread < 1e-14:
        warn_of_no_spread("all its rows are equal", "Each column is taken to have a spread of 1.")
        rule, spread = "scott", 1.0
    if rule in ("scott", "silverman"):
        return np.array(spread * _reference_factor(rule, sample.count, 2))
    return _cross_validated(rule, sample, sphere, [np.array(spread)], n_jobs)


def _cross_validated(
    rule: str, sample: WeightedRows, geometry: Geometry, shapes: list[Array], n_jobs: int | None
) -> Array:
    """The best multiple of the best shape. "auto" works on a part of the rows, and carries its answer over to all."""
    dimension, is_auto = sample.dimension, rule == "auto"
    part = sample
    if is_auto:
        size = min(max((1 << 18) // dimension, 2048), _MOST_ROWS_FOR_AUTO)
        part = sample.thinned(size)
    # Side by side, each task holds a copy of the rows. On few rows, tasks would only fight over the GIL.
    tasks = n_jobs if _LEAST_ROWS_FOR_TASKS <= len(part.rows) <= _MOST_ROWS_FOR_AUTO else 1

    def describe(at: int) -> tuple[Marginal, float, float]:
        column = part.marginal(at)
        return (column, column.finest_step, column.step) if len(column.values) > 1 else (column, 0, 0)

    columns, *gaps = zip(*map_items(describe, range(dimension), tasks), strict=True)
    cells, steps = np.array(gaps)
    least = plug_in.LEAST_STEPS * steps
    if isinstance(geometry, Sphere):
        least = least.min()
    elif is_auto and dimension <= _MOST_COLUMNS_FOR_MARGINS and least.all():
        shapes = [*shapes, np.array(map_items(plug_in.default_width, columns, tasks)) * part.count**0.2]
    validation = CrossValidation(part, geometry, cells, 1024 if is_auto else 4096, n_jobs)
    factor = _reference_factor(rule, part.count, dimension)
    loss: Any = functools.partial(validation.negative_likelihood, trimmed=0.05 * is_auto)
    if is_auto and dimension <= _MOST_COLUMNS_FOR_SQUARES and len(validation.rows) >= _LEAST_ROWS_FOR_SQUARES:
        loss = validation.squared_error
    # A covariance is judged on the rows that it came from, so it must earn Akaike's penalty for its extra numbers.
    penalty = dimension * (dimension - 1) / 2 / sample.count
    results = [(0.0, 1.0)] * len(shapes)
    if len(validation.rows) > 1:
        with single_threaded():
            results = map_items(lambda shape: best_scale(validation, loss, shape * factor, least, tasks), shapes, tasks)
    best = min(range(len(shapes)), key=lambda at: results[at][0] + penalty * (shapes[at].ndim == 2))
    return widened(shapes[best] * results[best][1] * _reference_factor(rule, sample.count, dimension), least)
