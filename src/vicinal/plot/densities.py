"""Densities in one and two dimensions, and the decision regions of a classifier."""

import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from vicinal._data.validation import as_rows
from vicinal._runtime.arrays import Array
from vicinal.density import HistogramDensity
from vicinal.density.base import Density, GridPoints
from vicinal.density.box import Box
from vicinal.plot.axes import given_or_new, name_axes, name_marks, palette

_MARKERS = "os^Dv<>PX"


def density(
    model: Density,
    X: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
    limits: ArrayLike | None = None,
    points: GridPoints = None,
    **style: Any,
) -> Axes:
    """Draw a fitted density: a curve for one column, filled contours for two, or a surface on a 3-D Axes.

    The rows X, if given, are marked. `limits` and `points` are as for the model's `grid`; `style` goes to Matplotlib.
    """
    if getattr(model, "n_features_in_", 1) > 2:
        raise ValueError(f"Only densities of one or two columns can be drawn, not of {model.n_features_in_}")
    axes, values = model.grid(points, limits)
    rows = None if X is None else _rows(X, len(axes))
    ax = given_or_new(ax)
    if len(axes) == 1:
        _curve(ax, model, axes[0], values, rows, style)
    else:
        _map(ax, model, axes, values, rows, style)
    ax.set_xlim(axes[0][0], axes[0][-1])
    name_axes(ax, getattr(model, "feature_names_in_", ()))
    return ax


def decision_regions(
    classifier: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
    limits: ArrayLike | None = None,
    points: int = 300,
) -> Axes:
    """Colour the plane by the predictions of any fitted classifier of two columns, and mark the rows X by class y.

    `limits` is (low, high), or such a pair for each column, and by default covers X.
    """
    rows, box = _rows(X, 2), Box.of(limits, 2, "limits")
    margins = np.where(np.ptp(rows, axis=0) > 0, np.ptp(rows, axis=0) / 12, 1.0)
    low = np.where(np.isfinite(box.low), box.low, rows.min(axis=0) - margins)
    high = np.where(np.isfinite(box.high), box.high, rows.max(axis=0) + margins)
    across, up = np.meshgrid(*np.linspace(low, high, points).T)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        predicted = classifier.predict(np.column_stack([across.ravel(), up.ravel()]))
    labels = None if y is None else np.ravel(y)
    if labels is not None and len(labels) != len(rows):
        raise ValueError(f"X and y have inconsistent numbers of samples: {len(rows)} and {len(labels)}")
    classes = np.union1d(classifier.classes_, classifier.classes_ if labels is None else labels)
    codes, count = np.searchsorted(classes, predicted).reshape(across.shape), len(classes)
    colours, ax = palette(count), given_or_new(ax)
    tints = ListedColormap(0.75 + 0.25 * colours)
    ax.pcolormesh(across, up, codes, cmap=tints, vmin=-0.5, vmax=count - 0.5, rasterized=True)
    handles = []
    for number, label in enumerate(classes):
        if 0 < np.count_nonzero(codes == number) < codes.size:
            ax.contour(across, up, codes == number, [0.5], colors="0.25", linewidths=0.7)
        look = {"color": colours[number], "marker": _MARKERS[number % len(_MARKERS)], "linestyle": "", "markersize": 3}
        handles.append(Line2D([], [], **look))
        if labels is not None:
            ax.plot(*rows[labels == label].T, **look)
    name_marks(ax, handles, classes, ncols=1 + count // 11, loc="upper right")
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    name_axes(ax, getattr(classifier, "feature_names_in_", ()))
    return ax


def _rows(X: ArrayLike, dimension: int) -> Array:
    rows = as_rows(X, "X")
    if rows.shape[1] != dimension:
        raise ValueError(f"This picture needs X to have {dimension} columns, not {rows.shape[1]}")
    return rows


def _bin_values(model: HistogramDensity, axes: list[Array]) -> tuple[list[Array], Array]:
    """A histogram is drawn from its own edges, which a grid would miss."""
    ends = [axis[[0, -1]] for axis in axes]
    edges = [np.union1d(own.clip(*pair), pair) for own, pair in zip(model.edges_, ends, strict=True)]
    return edges, model.grid([each[:-1] / 2 + each[1:] / 2 for each in edges])[1]


def _curve(ax: Axes, model: Density, x: Array, values: Array, rows: Array | None, style: dict[str, Any]) -> None:
    if isinstance(model, HistogramDensity):
        (edges,), heights = _bin_values(model, [x])
        x, values = edges.repeat(2)[1:-1], heights.repeat(2)
    (line,) = ax.plot(x, values, **style)
    line.sticky_edges.y[:] = [0]
    ax.update_datalim([(x[0], 0)])
    if rows is not None:
        ax.plot(rows[:, 0], np.zeros(len(rows)), "|", color="0.2", markersize=12, transform=ax.get_xaxis_transform())
    ax.set_ylabel("density")


def _map(ax: Any, model: Density, axes: list[Array], values: Array, rows: Array | None, style: dict[str, Any]) -> None:
    if ax.name == "3d":
        style = {"cmap": "viridis", "rcount": 200, "ccount": 200} | style
        ax.plot_surface(*np.meshgrid(*axes, indexing="ij"), values, **style)
    elif isinstance(model, HistogramDensity):
        edges, heights = _bin_values(model, axes)
        ax.pcolormesh(*edges, heights.T, **{"cmap": "Blues"} | style)
    else:
        ax.contourf(*axes, values.T, **{"cmap": "Blues", "levels": 12} | style)
    if rows is not None:
        ax.plot(*rows.T, ".", color="0.15", markersize=2)
    ax.set_ylim(axes[1][0], axes[1][-1])
