"""Which pictures a study gets, and what is said of each."""

import base64
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from vicinal import plot
from vicinal._runtime.text import quoted
from vicinal.plot.axes import name_marks
from vicinal.report.pictures import render
from vicinal.study.findings import ClassStudy, NumberStudy, Study
from vicinal.study.views import MOST_SHOWN


class Chart(NamedTuple):
    title: str
    caption: str
    svg: str  # in base 64


def of_columns(study: Study) -> Iterator[Chart]:
    """How the target goes with the columns that matter most."""
    target, names = quoted(study.model.target_), [each.column.name for each in study.profiles]
    view = study.view if isinstance(study, ClassStudy) else None
    are_many = len(getattr(study.model, "classes_", ())) > MOST_SHOWN
    which = f" Only the {MOST_SHOWN} largest classes are shown." * are_many
    for rank, found in enumerate(study.profiles):
        if isinstance(study, NumberStudy) and study.places is not None and names[rank] in study.places.columns:
            continue
        if isinstance(study, ClassStudy):
            caption = "Rows are counted in brackets." + " The dashed line is the whole table." * (
                study.scores.subject is not None
            )
        elif found.pairs is None:
            caption = f"The median and the middle half of {target}. Rows are counted in brackets."
        else:
            caption = "Each dot is a row" + (" of a sample." if len(found.pairs) < study.model.n_rows_ * 0.9 else ".")
        yield _chart(f"By {names[rank]}", caption, partial(plot.profile, study, rank))
    if isinstance(study, NumberStudy) and study.places is not None:
        yield _chart("By place", f"Each dot is a row, coloured by {target}.", partial(plot.target_map, study))
    if view and view.names[0] in names:
        caption = f"Each class's density. Where they overlap, this column alone cannot tell them apart.{which}"
        yield _chart(f"The classes along {view.names[0]}", caption, partial(plot.class_densities, study, 0))  # type: ignore[arg-type]
    if view and view.classifier and {*view.names} <= {*names} and np.ptp(view.classifier.predict(view.rows)):
        caption = f"A sample of the rows. The shading is the class that prevails, by these two columns alone.{which}"
        yield _chart(" and ".join(view.names), caption, partial(plot.class_regions, study))  # type: ignore[arg-type]


def of_answers(study: Any) -> Chart:
    if isinstance(study, NumberStudy):
        caption = "Each dot is a held-out row. On the dashed line the prediction is exact."
        return _chart("Predicted against true", caption, partial(plot.predicted_against_true, study))
    caption = "Held-out rows, grouped by the probability that they got. On the dashed line it can be taken at its word."
    return _chart("Can the probabilities be trusted?", caption, partial(plot.calibration, study))


def of_method(study: Study) -> Iterator[Chart]:
    if len(study.curve.sizes) > 1:
        caption = "A curve that still falls at its right end promises gains from more rows."
        yield _chart("Learning curve", caption, partial(plot.learning_curve, study))
    if study.model.rule_ == "plain" and len(study.model.selection_.curve_.n_neighbors) > 1:
        caption = "Each row is predicted by the others. The top card allows for the luck of the lowest point."
        yield _chart("Error against k", caption, partial(_error_curve, study))


def _chart(title: str, caption: str, draw: Callable[..., object]) -> Chart:
    return Chart(title, caption, base64.b64encode(render(lambda ax: draw(ax=ax), "svg")).decode())


def _error_curve(study: Study, ax: Axes) -> None:
    handles, labels = plot.error_curve(study.model.selection_, ax=ax).get_legend_handles_labels()
    if study.model.encoder_.nominals:  # The encoder has scaled the numbers already.
        scaling = "standard" if study.model.scaling is None else study.model.scaling
        labels = [label.replace("none,", f"{scaling},") for label in labels]
    name_marks(ax, handles, labels)
