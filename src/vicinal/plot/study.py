"""Pictures of a table's study."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator

from vicinal._data.sampling import sample_numbers
from vicinal._runtime.arrays import Array
from vicinal._runtime.text import percent, shortened
from vicinal.plot.axes import (
    add_colour_bar,
    bulk,
    given_or_new,
    keep_proportions,
    name_axes,
    name_marks,
    palette,
    show_dates,
    show_figures,
    show_powers,
)
from vicinal.plot.densities import decision_regions, density
from vicinal.study.findings import ClassStudy, NumberStudy, Study
from vicinal.study.places import find_place
from vicinal.study.profiles import ColumnProfile
from vicinal.study.views import View, largest_classes
from vicinal.tables.columns import DATE

_MOST_DRAWN = 3_000
_SHOW = {"linear": show_figures, "log": show_powers, "date": show_dates}


def learning_curve(study: Study, *, ax: Axes | None = None) -> Axes:
    """Draw held-out error against the number of rows, over the range of the Bayes error or the noise floor."""
    curve, ax = study.curve, given_or_new(ax)
    ax.plot(curve.sizes, curve.errors, "ko-", label="held-out error")
    if isinstance(study, ClassStudy):
        ax.yaxis.set_major_formatter(_percent)
        if study.bayes is not None:
            ax.axhspan(study.bayes.lower, study.bayes.upper, alpha=0.18, linewidth=0, label="least possible error")
    elif isinstance(study, NumberStudy):
        show_figures(ax.yaxis)
        if study.noise is not None:
            ax.axhline(study.noise, linestyle="--", label="noise floor")
    ax.set(xscale="log", xlabel="rows", ylabel="error", ylim=(0, 1.08 * ax.get_ylim()[1]))
    ax.set_xticks(curve.sizes, [f"{size:,}" for size in curve.sizes])
    ax.xaxis.set_minor_locator(NullLocator())
    name_marks(ax, *ax.get_legend_handles_labels())
    return ax


def calibration(study: ClassStudy, *, ax: Axes | None = None) -> Axes:
    """Draw how often held-out probabilities came true, with bars of two standard errors."""
    scores, ax = study.scores, given_or_new(ax)
    # Wilson's interval, which has a width at 0 and 1 too.
    middles = (scores.observed * scores.counts + 2) / (scores.counts + 4)
    halves = 2 * np.sqrt(scores.counts * scores.observed * (1 - scores.observed) + 1) / (scores.counts + 4)
    ax.axline((0, 0), slope=1, color="0.6", linestyle="--", linewidth=1)
    ax.vlines(scores.stated, middles - halves, middles + halves)
    ax.plot(scores.stated, scores.observed, "o", clip_on=False)
    top = min(1.15 * max(scores.stated.max(), (middles + halves).max()), 1)
    ax.set(xlim=(0, top), ylim=(0, top))
    subject = "the answer" if scores.subject is None else f'"{study.model.class_names_[scores.subject]}"'
    name_axes(ax, [f"stated probability of {subject}", "how often it was true"])
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(_percent)
    return ax


def predicted_against_true(study: NumberStudy, *, ax: Axes | None = None) -> Axes:
    """Draw a sample of the held-out predictions against the true values."""
    model, ax = study.model, given_or_new(ax)
    chosen = sample_numbers(len(model.held_out_.rows), _MOST_DRAWN)
    truths, predictions = model.held_out_.labels[chosen], model.held_out_.votes[chosen, 0]
    _scatter(ax, predictions, truths)
    ax.axline((truths[0], truths[0]), slope=1, color="0.3", linestyle="--", linewidth=1)
    ends = bulk(np.append(truths, predictions))
    ax.set(xlim=ends, ylim=ends)
    name_axes(ax, [f"predicted {model.target_}", f"true {model.target_}"])
    show_figures(ax.xaxis)
    show_figures(ax.yaxis)
    return ax


def profile(study: Study, rank: int = 0, *, ax: Axes | None = None) -> Axes:
    """Draw how the target goes with the column of that rank in importance, from 0."""
    found, ax = study.profiles[rank], given_or_new(ax)
    if found.pairs is not None:
        _scatter(ax, *found.pairs.T)
        ax.set(xlim=bulk(found.pairs[:, 0]), ylim=bulk(found.pairs[:, 1]))
        (show_dates if found.column.kind == DATE else show_figures)(ax.xaxis)
        show_figures(ax.yaxis)
        name_axes(ax, [found.column.name, study.model.target_])
        return ax
    places = np.arange(len(found.names))
    if isinstance(study, ClassStudy):
        _class_shares(ax, study, found)
    else:
        ax.hlines(places, found.figures[:, 0], found.figures[:, 2], linewidth=7, alpha=0.35)
        ax.plot(found.figures[:, 1], places, "o")
        show_figures(ax.xaxis)
        name_axes(ax, [study.model.target_])
    names = [f"{shortened(name, 26)}  ({count:,})" for name, count in zip(found.names, found.counts, strict=True)]
    ax.set_yticks(places, names, parse_math=False, fontsize="small")
    ax.set_ylim(len(places) - 0.4, -0.6)
    ax.set_box_aspect(min(0.08 + 0.09 * len(places), 0.75))
    return ax


def target_map(study: NumberStudy, *, ax: Axes | None = None) -> Axes:
    """Draw the rows at their longitudes and latitudes, coloured by the target."""
    if study.places is None:
        raise ValueError("A map needs columns that are named as a latitude and a longitude.")
    (across, up, values), ax = study.places.to_numpy().T, given_or_new(ax)
    low, high = np.quantile(values, [0.02, 0.98])
    dots = ax.scatter(
        across, up, 9 if len(up) < 1500 else 5, values, vmin=low, vmax=high, linewidths=0, rasterized=True
    )
    show_figures(add_colour_bar(ax, dots, study.model.target_).ax.yaxis)
    for axis in (ax.xaxis, ax.yaxis):
        show_figures(axis)
    name_axes(ax, study.places.columns)
    keep_proportions(ax)
    return ax


def class_densities(study: ClassStudy, coordinate: int = 0, *, ax: Axes | None = None) -> Axes:
    """Draw each class's density along the first or second coordinate of the study's view."""
    view, ax = _view(study), given_or_new(ax)
    limits, colours = bulk(view.rows[:, coordinate]), _colours(study)
    for label, model in view.densities[coordinate].items():
        density(model, ax=ax, limits=limits, points=200, color=colours[label])
    _SHOW[view.scales[coordinate]](ax.xaxis)
    ax.set_yticks([])
    name_axes(ax, [view.names[coordinate]])
    _name_classes(ax, study, list(view.densities[coordinate]))
    return ax


def class_regions(study: ClassStudy, *, ax: Axes | None = None) -> Axes:
    """Draw the decision regions of k neighbours in the two coordinates of the study's view."""
    view = _view(study)
    if view.classifier is None:
        raise ValueError("Decision regions need two coordinates, and this table has one.")
    limits = [bulk(column) for column in view.rows.T]
    ax = decision_regions(view.classifier, view.rows, view.labels, ax=ax, limits=limits, points=160)
    for axis, scale in zip((ax.xaxis, ax.yaxis), view.scales, strict=True):
        _SHOW[scale](axis)
    for line in ax.lines:
        line.set_rasterized(True)
    if find_place(view.names) == (0, 1):
        keep_proportions(ax)
    name_axes(ax, view.names)
    _name_classes(ax, study, view.classifier.classes_.tolist())
    return ax


def _percent(share: float, _: object) -> str:
    return f"{100 * share:g}%"


def _view(study: ClassStudy) -> View:
    if study.view is None:
        raise ValueError("This table's rows take too few values to be drawn.")
    return study.view


def _scatter(ax: Axes, across: Array, up: Array) -> None:
    alpha = min(max(300 / len(up), 0.2), 0.8)
    ax.plot(across, up, "o", markersize=2.5 + 2 * alpha, markeredgewidth=0, alpha=alpha, rasterized=True)


def _colours(study: ClassStudy) -> dict[int, Array]:
    shown = largest_classes(study.model.training_.labels).tolist()
    return dict(zip(shown, palette(len(shown)), strict=True))


def _class_shares(ax: Axes, study: ClassStudy, found: ColumnProfile) -> None:
    colours, names, places = _colours(study), study.model.class_names_, np.arange(len(found.names))
    ax.xaxis.set_major_formatter(_percent)
    if (rarer := study.scores.subject) is not None:
        bars = ax.barh(places, found.figures[:, rarer], color=colours[rarer])
        ax.bar_label(bars, fmt=percent, padding=3, fontsize="small", bbox={"color": "white", "pad": 0})
        ax.set_xlim(0, min(1.15 * found.figures[:, rarer].max(), 1) or None)
        ax.axvline(study.model.calibration_.frequencies[rarer], color="0.3", linestyle="--", linewidth=1)
        name_axes(ax, [f"share with {shortened(study.model.target_, 24)} = {names[rarer]}"])
        return
    shares, others = found.figures[:, list(colours)], ["others"] * (len(colours) < len(names))
    ax.barh(places, 1, color="0.85")
    for colour, widths, ends in zip(colours.values(), shares.T, shares.cumsum(axis=1).T, strict=True):
        ax.barh(places, widths, left=ends - widths, color=colour)
    marks = [Patch(color=tuple(colour)) for colour in [*colours.values(), *[np.full(3, 0.85)] * len(others)]]
    name_marks(ax, marks, [names[label] for label in colours] + others)
    ax.set_xlim(0, 1)
    name_axes(ax, [f"share of each {study.model.target_}"])


def _name_classes(ax: Axes, study: ClassStudy, labels: list[int]) -> None:
    name_marks(ax, list(ax.lines), [study.model.class_names_[label] for label in labels], markerscale=1.6)
