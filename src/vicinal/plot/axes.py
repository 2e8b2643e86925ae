"""What the pictures share: their Axes, their colours, and users' names as plain text."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from vicinal._runtime.arrays import Array
from vicinal._runtime.text import shortened

_LEGEND_WIDTH = 28


def given_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # The report makes its own figures, and need not wait for this.

    return plt.subplots(layout="constrained")[1]


def palette(count: int) -> Array:
    """That many colours, as rows of red, green and blue."""
    colours = (
        colormaps["tab10"](np.arange(count)) if count <= 10 else colormaps["turbo"](np.linspace(0.05, 0.95, count))
    )
    return colours[:, :3]


def name_axes(ax: Axes, names: Iterable[object]) -> None:
    for name, axis, width in zip(names, (ax.xaxis, ax.yaxis), (60, 40), strict=False):
        axis.set_label_text(shortened(name, width), parse_math=False)


def name_marks(ax: Axes, marks: Sequence[Artist], names: Iterable[object], **style: Any) -> None:
    """Add a legend."""
    for text in ax.legend(marks, [shortened(name, _LEGEND_WIDTH) for name in names], **style).get_texts():
        text.set_parse_math(False)
