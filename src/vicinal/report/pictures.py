"""Matplotlib figures as files."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

from vicinal import plot
from vicinal._data.sampling import sample_of
from vicinal._runtime.text import counted
from vicinal.plot.axes import bulk, show_dates
from vicinal.study.unlabelled import TableDensity

_MOST_MARKED = 2_000
_CHINESE_FONTS = (
    "Microsoft YaHei",
    "PingFang SC",
    "Hiragino Sans GB",
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "SimHei",
    "Arial Unicode MS",
)


def render(draw: Callable[[Axes], object], file_format: str, size: tuple[float, float] = (5.6, 3.6)) -> bytes:
    """Draw on a new figure. In SVG, text stays text, so the viewer's own fonts supply any script."""
    installed = set() if file_format == "svg" else set(get_font_names())
    settings: Any = {
        "font.family": ["sans-serif", *(name for name in _CHINESE_FONTS if name in installed)],
        "font.sans-serif": ["DejaVu Sans", "Verdana"],
        "svg.fonttype": "none",
        "svg.hashsalt": "vicinal",
        "text.usetex": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        if file_format == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, file = Figure(size, dpi=130), io.BytesIO()
        draw(figure.add_subplot())
        metadata = {"Date": None} if file_format == "svg" else None
        figure.savefig(file, format=file_format, metadata=metadata, bbox_inches="tight")
    return file.getvalue()


def density_picture(found: TableDensity, file_format: str, points: int | None = None) -> bytes:
    """Draw a density of one or two columns, with a sample of its rows."""
    if found.rows.width > 2:
        raise ValueError(f"A picture shows one or two columns, not {found.rows.width}. Name them with --columns.")

    # Wide windows about a few far rows would leave the others a speck.
    rows, ends = found.points.to_numpy(), found.model.grid(2)[0]
    limits = np.array([np.clip(bulk(column, 0.15), *axis[[0, -1]]) for column, axis in zip(rows.T, ends, strict=True)])
    n_outside = np.count_nonzero(((rows < limits[:, 0]) | (rows > limits[:, 1])).any(axis=1))

    def draw(ax: Axes) -> None:
        if n_outside:
            ax.set_title(f"Outside the picture: {counted(int(n_outside), 'row')}", loc="right", fontsize="small")
        plot.density(found.model, sample_of(rows, _MOST_MARKED), ax=ax, limits=limits, points=points)
        for name, axis in zip(found.points.columns, (ax.xaxis, ax.yaxis), strict=False):
            if name in found.dates:
                show_dates(axis)

    return render(draw, file_format, (8, 5.2))
