"""What the pictures share: their Axes, their colours, and users' names as plain text."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, MaxNLocator

from vicinal._runtime.arrays import Array
from vicinal._runtime.text import figure, shortened

_LEGEND_WIDTH, _LETTERS_IN_LINE = 28, 66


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


def bulk(values: Array, margin: float = 0.04) -> tuple[float, float]:
    """The range of the values, less any few that lie so far out that they would squeeze the others."""
    low, high = np.quantile(values, [0.01, 0.99])
    near = values[(values >= low - (high - low) / 2) & (values <= high + (high - low) / 2)] if low < high else values
    margin = margin * np.ptp(near) or 1
    return float(near.min() - margin), float(near.max() + margin)


def name_axes(ax: Axes, names: Iterable[object]) -> None:
    for name, axis, width in zip(names, (ax.xaxis, ax.yaxis), (60, 40), strict=False):
        axis.set_label_text(shortened(name, width), parse_math=False)


def name_marks(ax: Axes, marks: Sequence[Artist], names: Iterable[object], **style: Any) -> None:
    """Add a legend. Unless `style` says where, it stands above the Axes, where it covers nothing."""
    texts = [shortened(name, _LEGEND_WIDTH) for name in names]
    if "loc" not in style:
        count = max(_LETTERS_IN_LINE // (max(map(len, texts), default=0) + 5), 1)
        count = len(texts) if sum(len(text) + 5 for text in texts) <= _LETTERS_IN_LINE else count
        style |= {"loc": "lower left", "bbox_to_anchor": (0, 1.01), "borderaxespad": 0, "frameon": False}
        style |= {"ncols": count, "fontsize": "small", "columnspacing": 1.2, "handlelength": 1.5}
    legend = ax.legend(marks, texts, **style)
    for text in legend.get_texts():
        text.set_parse_math(False)
    for handle in legend.legend_handles:
        if isinstance(handle, Line2D):  # Faint marks are for crowds.
            handle.set_alpha(1)


def add_colour_bar(ax: Any, colours: ScalarMappable, name: object) -> Any:
    """It keeps the height of the Axes, whatever their proportions."""
    beside = ax.inset_axes((1.03, 0, 0.035, 1))
    bar = ax.figure.colorbar(colours, cax=beside)
    bar.set_label(shortened(name, 40), parse_math=False)
    return bar


def show_dates(axis: Axis) -> None:
    """Mark an axis of days since 1970 with dates."""
    axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
    axis.set_major_formatter(ConciseDateFormatter(locator))


def show_figures(axis: Axis) -> None:
    """Write numbers in full, and not beside an offset or a power of ten."""
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    are_years = 1000 < min(axis.get_data_interval()) <= max(axis.get_data_interval()) < 2200
    axis.set_major_formatter(lambda value, _: figure(value, 9).replace(",", "" if are_years else ","))


def show_powers(axis: Axis) -> None:
    """Mark an axis of logarithms to base 10 with the numbers that they stand for."""
    low, high = axis.get_view_interval()
    steps = [1] if high - low > 3 else [1, 3] if high - low > 1.6 else [1, 2, 5]
    ticks = [power + np.log10(step) for power in range(int(low) - 1, int(high) + 1) for step in steps]
    axis.set_major_locator(FixedLocator(ticks, nbins=8))
    axis.set_major_formatter(lambda power, _: figure(10**power))


def keep_proportions(ax: Axes) -> None:
    """Draw longitudes across and latitudes up so that, in the middle, a kilometre is as long either way."""
    ax.set_aspect(1 / max(np.cos(np.radians(np.mean(ax.get_ylim()))), 0.2))
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
