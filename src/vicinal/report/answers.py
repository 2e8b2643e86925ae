"""The findings in plain words."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vicinal._runtime.text import counted, listed, percent, quoted, roughly
from vicinal.study.calibration import COVERAGE

if TYPE_CHECKING:
    from vicinal.study.findings import ClassStudy, NumberStudy, Study

_WEIGHTS = {"uniform": "equal votes", "distance": "votes weighted by distance", "samworth": "votes weighted by rank"}
_SPACES = {
    "none": "on the columns as they are",
    "standard": "on standardised columns",
    "robust": "on columns scaled by their quartiles",
    "learned": "under a metric learned from the target",
}
FEW_ROWS = 10
_MOST_NAMED, _LETTERS_IN_HEADLINE = 3, 50


class Answer(NamedTuple):
    question: str
    headline: str
    detail: str
    is_warning: bool = False


def answers(study: Any) -> list[Answer]:
    if has_classes(study.model):
        own = [_floor(study), _more_rows(study), _suspects(study), _size(study)]
    else:
        own = [_noise(study), _more_rows(study), _outliers(study)]
    return [*model_answers(study.model), _columns(study), *own]


def model_answers(model: Any) -> list[Answer]:
    """What a fit alone can say."""
    second = _recall(model) if has_classes(model) else _intervals(model)
    return [best_model(model), *([_giveaway(model)] if model.giveaways_ else []), second]


def has_classes(model: Any) -> bool:
    return hasattr(model, "classes_")


def error_text(model: Any, error: float) -> str:
    return percent(error) if has_classes(model) else roughly(error)


def best_model(model: Any) -> Answer:
    error, baseline = (error_text(model, each) for each in (model.error_, model.baseline_error_))
    verdict = "" if model.error_ < 0.98 * model.baseline_error_ else " The model does no better than that."
    if not has_classes(model):
        return Answer(
            f"How well can {quoted(model.target_)} be predicted?",
            f"{error} error, R² {model.r2_:.{2 if model.r2_ < 0.99 else 3}f}",
            f"That is the root mean square, in the target's units; the mean miss is {roughly(model.absolute_error_)}. "
            f"{_how_measured(model)} Always answering the mean gives {baseline}.{verdict} {describe_rule(model)}",
        )
    against = f"Always answering the commonest class gives {baseline}.{verdict}"
    if model.priors_ is not None:
        against = f"The classes count as the priors say. A constant answer then gives {baseline}."
    if model.costs_ is not None:
        against = f"{against if model.priors_ is not None else ''} {_costs(model)}".strip()
    detail = f"{_how_measured(model)} {against} {describe_rule(model)}"
    return Answer("How well can new rows be classified?", f"{error} error", detail)


def describe_rule(model: Any) -> str:
    choice = model.choice_
    if model.rule_ == "prototypes":
        return f"The nearest of {counted(model.n_stored_, 'prototype')}, learnt from {counted(model.n_rows_, 'row')}."
    if model.rule_ == "learned":
        return "The rule: a vote of the nearest rows, in a space learned from the target."
    return (
        f"The rule: {counted(choice['n_neighbors'], 'nearest neighbour')}, {_WEIGHTS[choice['weights']]}, "
        f"{choice['metric'].capitalize()} distance {_SPACES[choice['scaling']]}."
    )


def _costs(model: Any) -> str:
    sizes = model.confusion_.sum(axis=1)
    stakes = model.costs_ * (sizes / sizes.sum() if model.priors_ is None else model.priors_)
    cost = stakes @ ((sizes - model.confusion_.diagonal()) / np.maximum(sizes, 1))
    return (
        f"The answers aim at the least cost, not the fewest errors: {roughly(cost)} a row, against "
        f"{roughly(stakes.sum() - stakes.max())} for the best constant answer."
    )


def _how_measured(model: Any) -> str:
    """What was held out, and the errors that other uses of the model would meet."""
    later, hopeful = model.later_error_, model.hopeful_error_
    words = ["It is measured on held-out rows."]
    if model.is_forecast_:
        words = [f"It is measured on the last third of the rows by {quoted(model.time_)}, predicted from those before."]
    if model.group_ is not None:
        words.append(f"Rows with the same {quoted(model.group_)} were held out together, as for a new one.")
    if model.n_copies_ and hopeful is not None:
        words.append(f"Copies and near-copies ({counted(model.n_copies_, 'row')}) were held out with their originals.")
    if hopeful is not None:
        how = "Learning from later rows too" if model.is_forecast_ else "Leaving out one row at a time"
        words.append(f"{how} gives a hopeful {error_text(model, hopeful)}.")
    if not model.is_forecast_ and later is not None:
        how = "If the rows are in order of time, predicting later from earlier"
        how = how if model.time_ is None else f"Predicting later rows by {quoted(model.time_)} from earlier ones"
        advice = "; --time aims at that" if model.time_ and later > 1.2 * model.error_ else ""
        words.append(f"{how} gives {error_text(model, later)}{advice}.")
    return " ".join(words)


def _giveaway(model: Any) -> Answer:
    (name, error), *others = model.giveaways_.items()
    also = f" The same holds for {listed([other for other, _ in others], _MOST_NAMED)}." if others else ""
    return Answer(
        "Is the result too good to be true?",
        f"{quoted(name)} all but gives the answer away",
        f"That column alone has an error of {error_text(model, error)}.{also} Will it be known when a prediction is "
        "needed? If not, all these figures are too good: leave it out with --ignore.",
        is_warning=True,
    )


def _recall(model: Any) -> Answer:
    sizes, hits = model.confusion_.sum(axis=1), model.confusion_.diagonal()
    question = "Which class is missed most?"
    if (hits == sizes).all():
        return Answer(question, "None", "Every held-out row was given its own class.")
    # A class of a few rows is named only if no larger one is ever missed.
    at = int(np.where(sizes > hits, hits / np.maximum(sizes, 1) + (sizes < FEW_ROWS), np.inf).argmin())
    if model.costs_ is not None or model.priors_ is not None:
        weights = model._with_priors(np.ones((1, len(sizes))))[0] * (1 if model.costs_ is None else model.costs_)
        question, at = "Is the class that weighs most found?", int(np.where(sizes, weights, 0).argmax())
    name, claimed = quoted(model.class_names_[at]), model.confusion_[:, at].sum()
    instead = quoted(model.class_names_[int(np.where(np.arange(len(sizes)) == at, -1, model.confusion_[at]).argmax())])
    detail = f"That is {percent(hits[at] / sizes[at])}. The rest" if hits[at] else "They"
    detail += f" are taken {'mostly ' * (len(sizes) > 2)}for {instead}."
    detail = "None is missed." if hits[at] == sizes[at] else detail
    if claimed:
        detail += f" Of the {counted(claimed, 'row')} given this class, {percent(hits[at] / claimed)} belong to it."
    if 2 * hits[at] < sizes[at] and model.priors_ is None and model.costs_ is None:
        held = model.held_out_
        is_claimed = (model._calibrated(held.votes) / model.calibration_.frequencies).argmax(axis=1) == at
        if (found := np.count_nonzero(is_claimed & (held.labels == at))) > hits[at]:
            alarms = counted(int(is_claimed.sum() - found), "false alarm")
            detail += f" With --priors uniform it would find {found:,}, with {alarms}; --costs sets any other balance."
    return Answer(question, f"{name}: {hits[at]:,} of {sizes[at]:,} found", detail)


def _intervals(model: Any) -> Answer:
    answers = model.calibration_.apply(model.held_out_.votes)
    narrow, usual, wide = np.quantile(answers[:, 2] - answers[:, 1], [0.1, 0.5, 0.9]) / 2
    return Answer(
        "How sure is each prediction?",
        f"Typically ±{roughly(usual, 2)}",
        f"Each comes with an interval that holds the true value {COVERAGE:.0%} of the time. The surest tenth are "
        f"within ±{roughly(narrow, 2)}, and the least sure tenth beyond ±{roughly(wide, 2)}.",
    )


def _columns(study: Study) -> Answer:
    question, model = "Which columns matter most?", study.model
    if not (useful := [each for each in study.columns if each.matters]):
        return Answer(question, "None stands out", "Shuffling any one column changes no more than chance would.")
    first = useful[0]
    leaders = [each.name for each in useful[:_MOST_NAMED] if each.rise > first.rise / 10]
    leaders = leaders[: max(int((np.cumsum([len(name) + 4 for name in leaders]) <= _LETTERS_IN_HEADLINE).sum()), 1)]
    before, after = error_text(model, study.error), error_text(model, first.error)
    effect = f"the error goes from {before} to {after}"
    if first.error < 1.05 * study.error:
        effect = "the probabilities get worse, though the error hardly moves" if has_classes(model) else effect
    used = sum(column.is_used for column in model.encoder_.columns)
    return Answer(
        question,
        listed(leaders),
        f"With {quoted(first.name)} shuffled, {effect}. Columns with a measurable effect: {len(useful):,} of {used:,}.",
    )


def _aside(model: Any) -> str:
    """The top card's error may be of another kind than the one that the other cards go by."""
    if model.is_forecast_:
        return " This is for rows within the table's span of time, not for a forecast."
    is_weighted = has_classes(model) and (model.priors_ is not None or model.costs_ is not None)
    return " This is without priors or costs." if is_weighted else ""


def _floor(study: ClassStudy) -> Answer:
    question, bayes = "How low could the error go?", study.bayes
    if bayes is None:
        return Answer(question, "Too few rows to say", "An estimate of the Bayes error needs 20 distinct rows.")
    ahead = ""
    if study.error >= bayes.upper:
        ahead = f" The best of many classifiers reached {percent(bayes.best_error)}, below the model's error."
    return Answer(
        question,
        f"{percent(bayes.lower)} to {percent(bayes.upper)}",
        f"That is the range of the Bayes error, the least that any classifier can reach with these columns; the best "
        f"guess is {percent(bayes.estimate)}. No sample can prove the lower end.{ahead}{_aside(study.model)}",
    )


def _noise(study: NumberStudy) -> Answer:
    question = "How low could the error go?"
    if study.noise is None:
        return Answer(question, "Too few rows to say", "There are not enough to compare neighbours.")
    if study.noise > 0.95 * study.error:
        headline, verdict = "Hardly lower", f"by {roughly(study.noise)}, so nearly all of the error is noise"
    else:
        headline, verdict = f"About {roughly(study.noise)}", "by that much, so no model is likely to do better"
    return Answer(
        question,
        headline,
        f"Rows that are alike in these columns still stray from their common value {verdict}. This noise floor is an "
        f"estimate, and errs on the high side where rows are sparse.{_aside(study.model)}",
    )


def _more_rows(study: Study) -> Answer:
    question, (sizes, errors, margin), model = "Would more rows help?", study.curve, study.model
    if study.more_rows_help is None:
        return Answer(question, "Too few rows to say", "There are not enough for a learning curve.")
    before, after = (error_text(model, each) for each in errors[-2:])
    change = f"Going from {sizes[-2]:,} to {sizes[-1]:,} rows took the error from {before} to {after}"
    if study.more_rows_help:
        headline, verdict = "Yes", ", so it is still falling"
    elif errors[-2] - errors[-1] > margin:
        headline, verdict = "Only a little", ": a real gain, but a small one"
    elif margin > (max(0.02, errors[-1] / 8) if has_classes(model) else errors[-1] / 8):
        headline, verdict = "Too few rows to say", f"; chance alone could move it by {error_text(model, margin)}"
    else:
        headline, verdict = "Probably not much", ", which is no more of a gain than chance could give"
        verdict = verdict if errors[-1] < errors[-2] else ", which is no gain"
    return Answer(question, headline, f"{change}{verdict}.{_aside(model)}")


def _places(rows: list[dict[str, Any]]) -> str:
    if "id" in rows[0]:
        return listed([row["id"] or f"line {row['line']}" for row in rows], 4)
    return f"line {listed([row['line'] for row in rows], 5)}"


def _suspects(study: ClassStudy) -> Answer:
    question, found, names = "Which labels look wrong?", study.suspects, study.model.class_names_
    if found is None:
        reason = "too few rows" if study.bayes is None else "too many rows and classes; check a sample of them"
        return Answer(question, "Not checked", f"The table has {reason}.")
    rows, doubt = study.suspect_rows(), ""
    judged = [name for at, name in enumerate(names) if at not in found.unjudged]
    if len(found.unjudged):
        unjudged = listed([names[at] for at in found.unjudged], 4)
        doubt = f"Cannot be judged: {unjudged}. Where a class is never the clear majority, wrong labels look right."
    if len(judged) < 2:  # A label can only be found wrong in favour of another class that can be judged.
        return Answer(question, "Cannot be judged", doubt)
    if not rows:
        headline = f"None in {len(judged)} of {len(names)} classes" if doubt else "None"
        clean = f"No row {'of the other classes ' * bool(doubt)}is so unlike its class that its label is likely wrong."
        return Answer(question, headline, f"{doubt} {clean}".strip())
    order = [at for at in np.argsort(-found.flagged_counts, kind="stable") if found.flagged_counts[at]]
    counts = ", ".join(f"{found.flagged_counts[at]:,} {quoted(names[at])}" for at in order[:_MOST_NAMED])
    is_vague = rows[0]["score"] < 0.5
    return Answer(
        question,
        "Perhaps " * is_vague + counted(len(rows), "row"),
        "No single label is likelier wrong than right. " * is_vague
        + f"By label: {counts}{', and more' * (len(order) > _MOST_NAMED)}. Most suspect first: {_places(rows)}. "
        f"Check them at the source: an unusual row looks the same. {doubt}".strip(),
    )


def _outliers(study: NumberStudy) -> Answer:
    question = "Which values look wrong?"
    if not (rows := study.suspect_rows()):
        return Answer(question, "None", "No row's target is far outside the interval that the other rows give it.")
    return Answer(
        question,
        counted(len(rows), "row"),
        f"Their targets are far outside their intervals. Farthest first: {_places(rows)}. Check them at the source: "
        "the fault may be in another column, and an unusual row looks the same.",
    )


def _size(study: ClassStudy) -> Answer:
    from vicinal.study.findings import TOLERANCE

    question, smallest = "How small can the model be?", study.smallest
    if study.bayes is None:
        return Answer(question, "It is small already", f"It holds {counted(study.model.n_rows_, 'row')}.")
    if smallest is None:
        detail = "No small set of learnt prototypes kept even half of the model's lead over a constant answer."
        idle = "Its worth is in its probabilities, not in a lower error, and prototypes aim only at the error."
        return Answer(question, "Keep it whole", detail if study.tradeoffs else idle)
    is_enough, share = 1 - smallest.accuracy <= study.error + TOLERANCE, f"{smallest.share:.2g}"
    return Answer(
        question,
        f"{100 * float(share):g}% of the rows" + ("" if is_enough else ", at a cost"),
        f"That many learnt prototypes erred on {percent(1 - smallest.accuracy)} of a held-out quarter of the rows, "
        f"against the full model's {percent(study.error)}. "
        f"For this model, run vicinal fit with --keep {share}.{_aside(study.model)}",
    )
