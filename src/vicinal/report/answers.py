"""The findings in plain words."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from vicinal._runtime.text import counted, listed, percent, quoted

if TYPE_CHECKING:
    from vicinal.study import Study, TableClassifier

_WEIGHTS = {"uniform": "equal votes", "distance": "votes weighted by distance", "samworth": "votes weighted by rank"}
_SPACES = {
    "none": "on the columns as they are",
    "standard": "on standardised columns",
    "robust": "on columns scaled by their quartiles",
    "learned": "in a space learned from the labels",
}


class Answer(NamedTuple):
    question: str
    headline: str
    detail: str


def answers(study: Study) -> list[Answer]:
    return [best_classifier(study.model), _floor(study), _more_rows(study), _suspects(study), _size(study)]


def best_classifier(model: TableClassifier) -> Answer:
    choice = model.choice_
    rule = (
        f"The nearest of {counted(model.n_stored_, 'prototype')}, learnt from {counted(model.n_rows_, 'row')}."
        if model.keep is not None
        else f"The rule: {counted(choice['n_neighbors'], 'nearest neighbour')}, {_WEIGHTS[choice['weights']]}, "
        f"{choice['metric'].capitalize()} distance {_SPACES[choice['scaling']]}."
    )
    verdict = "" if model.error_ < model.baseline_error_ else " The classifier does no better than that."
    return Answer(
        "How well can new rows be classified?",
        f"{percent(model.error_)} error",
        f"{_how_measured(model)} Always answering the commonest class gives {percent(model.baseline_error_)}.{verdict} "
        f"{rule}",
    )


def _how_measured(model: TableClassifier) -> str:
    """What was held out, and the errors that other uses of the model would meet."""
    later, hopeful = model.later_error_, model.hopeful_error_
    words = ["It is measured on held-out rows."]
    if model.time is not None and later is not None:
        words = [f"It is measured on the last third of the rows by {quoted(model.time_)}, predicted from those before."]
    if model.group_ is not None:
        words.append(f"Rows with the same {quoted(model.group_)} were held out together, as for a new one.")
    if model.n_copies_ and hopeful is not None:
        words.append(f"Copies and near-copies ({counted(model.n_copies_, 'row')}) were held out with their originals.")
    if hopeful is not None:
        words.append(f"Leaving out one row at a time gives a hopeful {percent(hopeful)}.")
    if model.time is None and later is not None:
        if model.time_ is not None:
            words.append(f"Predicting later rows by {quoted(model.time_)} from earlier ones gives {percent(later)}.")
        elif later - model.error_ > max(0.01, 3 * (3 * later * (1 - later) / model.n_rows_) ** 0.5):
            words.append(f"If the rows are in order of time, predicting later from earlier gives {percent(later)}.")
    return " ".join(words)


def _floor(study: Study) -> Answer:
    question, bayes = "How low could the error go?", study.bayes
    if bayes is None:
        return Answer(question, "Too few rows to say", "An estimate of the Bayes error needs 20 distinct rows.")
    return Answer(
        question,
        f"{percent(bayes.lower)} to {percent(bayes.upper)}",
        f"That is the range of the Bayes error, the least that any classifier can reach with these columns; the best "
        f"guess is {percent(bayes.estimate)}. The lower end is a judgement, since no sample can prove one.",
    )


def _more_rows(study: Study) -> Answer:
    question, held = "Would more rows help?", study.held_out
    if study.more_rows_help is None:
        return Answer(question, "Too few rows to say", "There are not enough for a learning curve.")
    before, after = map(percent, held.least_errors[-2:])
    change = f"Going from {held.sizes[-2]:,} to {held.sizes[-1]:,} rows took the error from {before} to {after}"
    if study.more_rows_help:
        return Answer(question, "Yes", f"{change}, so it is still falling.")
    if held.gain_margin > 0.02:
        return Answer(
            question, "Too few rows to say", f"{change}; chance alone could move it by {percent(held.gain_margin)}."
        )
    return Answer(question, "Probably not much", f"{change}, which is no more of a gain than chance could give.")


def _suspects(study: Study) -> Answer:
    question, lines = "Which labels look wrong?", [row["line"] for row in study.suspect_rows()]
    if study.suspects is None:
        reason = "too few rows" if study.bayes is None else "too many rows and classes; check a sample of them"
        return Answer(question, "Not checked", f"The table has {reason}.")
    if not lines:
        return Answer(question, "None", "No row is so unlike the rest of its class that its label is likely wrong.")
    return Answer(
        question,
        counted(len(lines), "row"),
        f"Most suspect first: line {listed(lines, 6)}. Check them at the source: an unusual row looks the same.",
    )


def _size(study: Study) -> Answer:
    from vicinal.study.findings import TOLERANCE

    question, smallest = "How small can the model be?", study.smallest
    if smallest is None:
        return Answer(question, "It is small already", f"It holds {counted(study.model.n_rows_, 'row')}.")
    is_enough, share = 1 - smallest.accuracy <= study.model.error_ + TOLERANCE, f"{smallest.share:.2g}"
    return Answer(
        question,
        f"{100 * float(share):g}% of the rows" + ("" if is_enough else ", at a cost"),
        f"That many learnt prototypes erred on {percent(1 - smallest.accuracy)} of a held-out quarter of the rows. "
        f"For this model, run vicinal fit with --keep {share}.",
    )
