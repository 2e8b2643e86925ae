"""Pictures of a table's study."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter

from vicinal import theory
from vicinal.plot.axes import given_or_new, name_axes, name_marks
from vicinal.plot.densities import decision_regions, density
from vicinal.study import Study
from vicinal.study.views import View


def learning_curve(study: Study, *, ax: Axes | None = None) -> Axes:
    """Draw held-out error against training rows, over the range of the Bayes error and Cover and Hart's bound."""
    held, bayes, ax = study.held_out, study.bayes, given_or_new(ax)
    ax.plot(held.sizes, held.errors, "ko-", label="chosen rule")
    ax.plot(held.sizes, held.nn_errors, "s--", color="C1", markersize=4, label="one neighbour")
    if bayes is not None:
        ax.axhspan(bayes.lower, bayes.upper, color="C0", alpha=0.18, linewidth=0, label="range of the Bayes error")
        limit = theory.cover_hart_bound(bayes.upper, len(study.model.classes_))
        ax.axhline(limit, color="C1", linestyle=":", label="bound on one neighbour with endless rows")
    ax.set(xscale="log", xlabel="training rows", ylabel="held-out error", ylim=(0, 1.35 * ax.get_ylim()[1]))
    ax.set_xticks(held.sizes, [f"{size:,}" for size in held.sizes])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(fontsize="small", loc="upper right")
    return ax


def class_densities(study: Study, coordinate: int = 0, *, ax: Axes | None = None) -> Axes:
    """Draw each class's density along the first or second coordinate of the study's view."""
    view, ax = _view(study), given_or_new(ax)
    low, high = np.quantile(view.rows[:, coordinate], [0.002, 0.998])
    for number, model in enumerate(view.densities[coordinate].values()):
        density(model, ax=ax, limits=(low - (high - low) / 8, high + (high - low) / 8), points=200, color=f"C{number}")
    name_axes(ax, [view.names[coordinate]])
    _name_classes(ax, study, list(view.densities[coordinate]))
    return ax


def class_regions(study: Study, *, ax: Axes | None = None) -> Axes:
    """Draw the decision regions of k neighbours in the two coordinates of the study's view."""
    view = _view(study)
    if view.classifier is None:
        raise ValueError("Decision regions need two coordinates, and this table has one.")
    ax = decision_regions(view.classifier, view.rows, view.labels, ax=ax, points=160)
    name_axes(ax, view.names)
    _name_classes(ax, study, view.classifier.classes_.tolist())
    return ax


def _view(study: Study) -> View:
    if study.view is None:
        raise ValueError("This table's rows take too few values to be drawn.")
    return study.view


def _name_classes(ax: Axes, study: Study, labels: list[int]) -> None:
    name_marks(ax, list(ax.lines), study.model.classes_[labels], fontsize="small", loc="upper right")
