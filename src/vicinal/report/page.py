"""The report: one HTML file that needs nothing else."""

import re
from functools import partial
from typing import Any

import jinja2
import numpy as np

import vicinal
from vicinal._runtime.files import FilePath, atomic_write
from vicinal._runtime.text import counted, figure, listed, percent, printable
from vicinal.report import charts
from vicinal.report.answers import answers, error_text
from vicinal.report.rows import explanations, suspect_table
from vicinal.study.findings import ClassStudy, Study
from vicinal.study.profiles import range_of

_MOST_CLASSES, _MOST_COLUMNS, _MOST_RANKED = 30, 500, 12
_OPTION = re.compile(r"(?<= )(--[a-z]+(?: uniform| none| 0\.\d+)?)")


def write_report(study: Study, path: FilePath) -> None:
    """Write a study as a web page that has no script and uses no network."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("vicinal.report", "."),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(value),  # as macros give
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"percent": percent, "listed": listed, "count": "{:,}".format, "figure": figure}
    pages.filters |= {"counted": counted, "pieces": _OPTION.split, "error": partial(error_text, study.model)}
    useful = [each for each in study.columns if each.matters]
    html = pages.get_template("page.html").render(
        study=study,
        model=study.model,
        answers=answers(study),
        useful=useful[:_MOST_RANKED],
        minor=[each.name for each in useful[_MOST_RANKED:]],
        idle=[each.name for each in study.columns if not each.matters],
        column_charts=list(charts.of_columns(study)),
        answer_chart=charts.of_answers(study),
        method_charts=list(charts.of_method(study)),
        classes=_classes(study) if isinstance(study, ClassStudy) else None,
        suspects=suspect_table(study),
        n_suspects=len(study.suspect_rows()),
        explanations=explanations(study),
        columns=[(each, range_of(study.table, each)) for each in study.model.encoder_.columns[:_MOST_COLUMNS]],
        version=vicinal.__version__,
    )
    with atomic_write(path) as file:
        file.write(html.encode())


def _classes(study: ClassStudy) -> list[dict[str, Any]]:
    """Each class's figures and its row of the confusion matrix; of those with the most mistakes, if there are many."""
    counts, found = study.model.confusion_, study.suspects
    shown = np.sort(np.argsort(counts.diagonal() - counts.sum(axis=1), kind="stable")[:_MOST_CLASSES])
    sizes, claimed = counts.sum(axis=1), counts.sum(axis=0)
    shades = np.sqrt(counts / np.maximum(sizes[:, None], 1)).round(2)

    def suspects(at: int) -> str:
        if found is None or at in found.unjudged or len(found.unjudged) == len(counts) - 1:
            return "not checked" if found is None else "cannot judge"
        return f"{found.flagged_counts[at]:,}"

    return [
        {
            "name": study.model.class_names_[at],
            "size": sizes[at],
            "recall": counts[at, at] / sizes[at] if sizes[at] else None,
            "precision": counts[at, at] / claimed[at] if claimed[at] else None,
            "auc": None if np.isnan(study.scores.aucs[at]) else study.scores.aucs[at],
            "suspects": suspects(at),
            "cells": list(zip(counts[at, shown].tolist(), shades[at, shown].tolist(), strict=True)),
        }
        for at in shown
    ]
