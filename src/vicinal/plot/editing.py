"""Voronoi cells, and what editing keeps."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter
from numpy.typing import ArrayLike

from vicinal.classify import inputs
from vicinal.editing.tradeoff import ALL_ROWS, LEARNT, Tradeoff
from vicinal.plot.axes import given_or_new, name_axes, name_marks, palette
from vicinal.voronoi import check_points, frame, voronoi_cells

_MOST_IN_LEGEND = 20


def cells(
    X: ArrayLike,
    y: ArrayLike,
    kept: ArrayLike | None = None,
    *,
    bounds: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the Voronoi cells of 2-D rows in the colours of their classes: the decisions of 1-NN.

    With `kept`, the result of `select_prototypes`, only those rows have cells and the others are drawn faintly. The
    frame and the colours stay the same, so that pictures before and after editing can be compared.
    """
    rows = check_points(X)
    classes, labels = inputs.check_classes(None, y, len(rows))
    is_kept = np.zeros(len(rows), bool)
    is_kept[slice(None) if kept is None else np.asarray(kept, None if np.size(kept) else int)] = True
    box, class_colors = frame(rows, bounds), palette(len(classes))
    polygons, colors = voronoi_cells(rows[is_kept], box) if is_kept.any() else [], class_colors[labels]
    size = float(np.clip(4000 / len(rows), 1, 20))

    ax = given_or_new(ax)
    # Opaque tints, since the cells of twins lie on top of each other.
    tints, width = 0.7 + 0.3 * colors[is_kept], min(0.8, 20 / max(len(polygons), 1) ** 0.5)
    ax.add_collection(PolyCollection(polygons, facecolors=tints, edgecolors="white", linewidths=width))
    ax.scatter(rows[~is_kept, 0], rows[~is_kept, 1], s=size / 2, color=colors[~is_kept], alpha=0.4, linewidths=0)
    ax.scatter(
        rows[is_kept, 0], rows[is_kept, 1], s=size, color=colors[is_kept], edgecolors="black", linewidths=size / 40
    )
    title = f"{len(rows):,} rows" if kept is None else f"{len(polygons):,} of {len(rows):,} rows kept"
    ax.set(xlim=box[::2], ylim=box[1::2], aspect="equal", title=title)
    name_axes(ax, getattr(X, "columns", ()))
    if len(classes) <= _MOST_IN_LEGEND:
        dots = [Line2D([], [], color=color, marker="o", linestyle="") for color in class_colors]
        name_marks(ax, dots, classes, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def tradeoff(results: Sequence[Tradeoff], *, ax: Axes | None = None) -> Axes:
    """Draw accuracy against the share of rows kept, from the results of `compare_editing`."""
    ax = given_or_new(ax)
    markers = cycle("sD^vPX")
    for method in dict.fromkeys(result.method for result in results):
        points = sorted((result.share, result.accuracy) for result in results if result.method == method)
        if method == ALL_ROWS:
            ax.axhline(points[0][1], color="0.4", linestyle="--", linewidth=1, label=method)
        else:
            marker = "o" if method == LEARNT else next(markers)
            style = "-" if len(points) > 1 else ""
            ax.plot(*zip(*points, strict=True), marker=marker, linestyle=style, alpha=0.85, label=method)
    ax.set(xscale="log", xlabel="share of rows kept", ylabel="accuracy of the nearest neighbour")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    name_marks(ax, *ax.get_legend_handles_labels())
    return ax
