"""The report: one HTML file that needs nothing else."""

import base64
from collections.abc import Callable
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.axes import Axes

import vicinal
from vicinal import plot
from vicinal._runtime.files import FilePath, atomic_write
from vicinal._runtime.text import listed, percent, printable
from vicinal.report.answers import answers
from vicinal.report.pictures import render
from vicinal.study import Study

_MOST_CLASSES, _MOST_SUSPECTS, _MOST_COLUMNS = 30, 500, 500


class Picture(NamedTuple):
    title: str
    caption: str
    svg: str  # in base 64


def write_report(study: Study, path: FilePath) -> None:
    """Write a study as a web page that has no script and uses no network."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("vicinal.report", "."),
        autoescape=True,
        finalize=printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"percent": percent, "listed": listed, "count": "{:,}".format}
    html = pages.get_template("page.html").render(
        study=study,
        model=study.model,
        answers=answers(study),
        pictures=_pictures(study),
        confusion=_confusion(study),
        suspects=study.suspect_rows()[:_MOST_SUSPECTS],
        columns=study.model.encoder_.columns[:_MOST_COLUMNS],
        version=vicinal.__version__,
    )
    with atomic_write(path) as file:
        file.write(html.encode())


def _pictures(study: Study) -> list[Picture]:
    pictures, view = [], study.view

    def add(title: str, caption: str, draw: Callable[[Axes], object]) -> None:
        pictures.append(Picture(title, caption, base64.b64encode(render(draw, "svg")).decode()))

    add(
        "Error against k",
        "Each row is classified by the others. The lowest point is a little lucky, which the error above allows for.",
        lambda ax: _error_curve(study, ax),
    )
    add(
        "Learning curve",
        "Four-fold cross-validation. A curve that still falls at its right end promises gains from more rows.",
        lambda ax: plot.learning_curve(study, ax=ax),
    )
    if view is not None:
        count = len(view.densities[0])
        which = f" Only the {count} largest classes are shown." if count < len(study.model.classes_) else ""
        for at in range(len(view.names)):
            add(
                f"Class densities: {view.names[at]}",
                f"Parzen estimates. Where they overlap, this alone cannot tell the classes apart.{which}",
                lambda ax, at=at: plot.class_densities(study, at, ax=ax),  # type: ignore[misc]
            )
        if view.classifier is not None:
            add(
                "Decision regions",
                f"What {view.classifier.n_neighbors} neighbours decide from these two coordinates alone.{which}",
                lambda ax: plot.class_regions(study, ax=ax),
            )
    if study.tradeoffs:
        add(
            "Accuracy against rows kept",
            "On a held-out quarter of the rows. FCNN keeps rows near the borders, and Wilson's rule drops noisy ones.",
            lambda ax: plot.tradeoff(study.tradeoffs, ax=ax),
        )
    return pictures


def _error_curve(study: Study, ax: Axes) -> None:
    plot.error_curve(study.model.selection_, ax=ax)
    ax.set_ylim(top=ax.get_ylim()[1] + 0.45 * float(np.ptp(ax.get_ylim())))
    handles, labels = ax.get_legend_handles_labels()
    if study.model.encoder_.nominals:  # The encoder has scaled the numbers already.
        scaling = "standard" if study.model.scaling is None else study.model.scaling
        labels = [label.replace("none,", f"{scaling},") for label in labels]
    ax.legend(handles, labels, fontsize=7, ncols=2, loc="upper left", columnspacing=1, frameon=False)


def _confusion(study: Study) -> dict[str, Any]:
    """The matrix, cut down to the classes with the most mistakes if there are too many to show."""
    counts = study.held_out.confusion
    shown = np.sort(np.argsort(counts.diagonal() - counts.sum(axis=1), kind="stable")[:_MOST_CLASSES])
    shades = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names = study.model.classes_[shown].tolist()
    cells = [
        list(zip(counts[row, shown].tolist(), np.sqrt(shades[row, shown]).round(2).tolist(), strict=True))
        for row in shown
    ]
    return {"names": names, "rows": list(zip(names, cells, strict=True)), "total": int(counts.sum())}
