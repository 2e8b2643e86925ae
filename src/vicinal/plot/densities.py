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
from vicinal.plot.axes import add_colour_bar, given_or_new, keep_proportions, name_axes, name_marks, palette
from vicinal.study.places import find_place

_MARKERS = "os^Dv<>PX"


def density(
    model: Density,
    X: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
    limits: ArrayLike | None = None,
    points: GridPoints = None,
    colorbar: bool = True,
    **style: Any,
) -> Axes:
    """Draw a fitted density: a curve for one column, filled contours for two, or a surface on a 3-D Axes.

    The rows X, if given, are marked. `limits` and `points` are as for the model's `grid`; `style` goes to Matplotlib.
    Columns that are named as a latitude and a longitude make a map, with north up and in true proportions.
    """
    if getattr(model, "n_features_in_", 1) > 2:
        raise ValueError(f"Only densities of one or two columns can be drawn, not of {model.n_features_in_}")
    axes, values = model.grid(points, limits)
    rows = None if X is None else _rows(X, len(axes))
    ax, names = given_or_new(ax), list(getattr(model, "feature_names_in_", ()))
    order = slice(None, None, -1 if (place := find_place(names)) == (1, 0) else 1)
    if len(axes) == 1:
        _curve(ax, model, axes[0], values, rows, style)
    else:
        are_bins = isinstance(model, HistogramDensity) and ax.name != "3d"
        edges, heights = _bin_values(model, axes) if are_bins else (axes, values)
        colours = _map(ax, edges[order], heights if order.step < 0 else heights.T, style)
        if rows is not None:  # So faint that the colours show through a crowd of them.
            faintness = min(max(150 / max(len(rows), 1), 0.25), 0.7)
            ax.plot(*rows.T[order], ".", color="0.1", markersize=2 + 3 * faintness, alpha=faintness, markeredgewidth=0)
        ax.set_ylim(*axes[order][1][[0, -1]])
        if ax.name != "3d" and colorbar:
            add_colour_bar(ax, colours, "density")
        if ax.name != "3d" and place:
            keep_proportions(ax)
    ax.set_xlim(*axes[order][0][[0, -1]])
    name_axes(ax, names[order])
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
        look = {"color": colours[number], "marker": _MARKERS[number % len(_MARKERS)], "linestyle": "", "markersize": 4}
        handles.append(Line2D([], [], **look))
        if labels is not None:
            is_own = labels == label  # Small classes lie on top, and large ones are faint.
            crowding = {"alpha": min(max(200 / max(is_own.sum(), 1), 0.35), 1), "zorder": 2.4 - is_own.mean() / 3}
            ax.plot(*rows[is_own].T, **look, **crowding, markeredgewidth=0)
    name_marks(ax, handles, classes)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    name_axes(ax, names := list(getattr(classifier, "feature_names_in_", ())))
    if find_place(names) == (0, 1):
        keep_proportions(ax)
    return ax


def _rows(X: ArrayLike, dimension: int) -> Array:
    rows = as_rows(X, "X")
    if rows.shape[1] != dimension:
        raise ValueError(f"This picture needs X to have {dimension} columns, not {rows.shape[1]}")
    return rows


def _bin_values(model: Any, axes: list[Array]) -> tuple[list[Array], Array]:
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


def _map(ax: Any, axes: list[Array], values: Array, style: dict[str, Any]) -> Any:
    """`values` has a row for each place up the picture. The axes of a histogram are its edges, and so one longer."""
    if ax.name == "3d":
        return ax.plot_surface(*np.meshgrid(*axes), values, **{"cmap": "viridis", "rcount": 200, "ccount": 200} | style)
    if len(axes[0]) > values.shape[1]:
        return ax.pcolormesh(*axes, values, **{"cmap": "Blues"} | style)
    return ax.contourf(*axes, values, **{"cmap": "Blues", "levels": 12} | style)
