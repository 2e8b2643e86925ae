"""Labels that look wrong."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from vicinal._runtime.arrays import Array
from vicinal.bounds import stacking
from vicinal.bounds.learners import OutOfFold
from vicinal.bounds.local import neighbor_table
from vicinal.bounds.table import DistinctRows, distinct_rows
from vicinal.classify.inputs import check_neighbor_count
from vicinal.scaling import learn_metric
from vicinal.selection.folds import deal_folds
from vicinal.selection.progress import Progress

# A smaller class cannot vouch for its own rows.
_FEWEST_TO_JUDGE = 4
_LINES_SHOWN = 10
# Every base learner keeps a posterior for each row and class, which takes 240 bytes a pair in all.
MOST_CELLS = 30_000_000


@dataclass(frozen=True, eq=False, repr=False)
class SuspectLabels:
    """The result of `suspect_labels`. Printing it gives a summary.

    Attributes
    ----------
    scores : ndarray of shape (n_samples,)
        The estimated probability that each row's label is wrong.
    rows : ndarray of shape (n_flagged,)
        The flagged rows, most suspect first. There are as many as the scores add up to.
    given, suggested : ndarray of shape (n_flagged,)
        Each flagged row's label, and the likeliest other one.
    neighbors : list of n_flagged arrays
        Those of each flagged row's nearest rows that have another label, nearest first.
    unjudged : ndarray
        The classes with too few rows to judge. Their rows have the score 0.
    """

    scores: Array
    rows: Array
    given: Array
    suggested: Array
    neighbors: list[Array]
    unjudged: Array

    def summary(self) -> str:
        lines = [f"{len(self.rows):,} of {len(self.scores):,} labels look wrong."]
        for row, given, suggested, neighbors in zip(
            self.rows[:_LINES_SHOWN], self.given, self.suggested, self.neighbors, strict=False
        ):
            witnesses = ", ".join(map(str, neighbors[:5])) + ", ..." * (len(neighbors) > 5) or "none"
            lines.append(
                f"  row {row}: {given} → {suggested} ({self.scores[row]:.1%}); neighbours against: {witnesses}"
            )
        if len(self.rows) > _LINES_SHOWN:
            lines.append(f"  and {len(self.rows) - _LINES_SHOWN:,} more")
        if len(self.unjudged):
            lines.append(f"Too few rows to judge the classes: {', '.join(map(str, self.unjudged))}.")
        return "\n".join(lines)

    __repr__ = summary


def suspect_labels(
    X: ArrayLike,
    y: ArrayLike,
    *,
    n_neighbors: int = 10,
    repeats: str = "auto",
    n_jobs: int | None = None,
    verbose: bool = False,
) -> SuspectLabels:
    """Rank the rows by the probability that their label is wrong, and flag as many as seem to be.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    n_neighbors : int, default=10
        Among how many neighbours, in a learned metric, to list those that disagree. The scores do not depend on it.
    repeats, n_jobs, verbose
        As for `KNeighborsClassifierCV`. Copies with one label count as one row, and so cannot vouch for each other.
    """
    table, report = distinct_rows(X, y, None, repeats, n_jobs), Progress("suspect_labels", verbose)
    return find_suspects(table, None, check_neighbor_count(n_neighbors), n_jobs, report)


def find_suspects(
    table: DistinctRows, base: OutOfFold | None, n_neighbors: int, n_jobs: int | None, report: Progress
) -> SuspectLabels:
    """`base` holds the out-of-fold probabilities of all of the table's rows, if the caller has them."""
    kept, stand_ins, labels = table.kept, table.stand_ins, table.labels
    if len(kept) * len(table.classes) > MOST_CELLS:
        raise ValueError(
            f"{len(kept):,} distinct rows × {len(table.classes):,} classes is above the limit of {MOST_CELLS:,}. "
            "Check the rows in random parts."
        )
    is_rare = np.bincount(labels) < _FEWEST_TO_JUDGE
    odds, alternatives = np.zeros(len(kept)), labels
    if len(table.classes) > 1 and not is_rare.all():
        odds, alternatives = _judge(base or table.out_of_fold(len(kept), n_jobs, report), ~is_rare[labels], report)
    scores = (odds / (1 + odds))[stand_ins]
    rows = np.argsort(-odds[stand_ins], kind="stable")[: round(scores.sum())]
    report(f"neighbours of {len(rows):,} flagged rows")
    neighbors = _dissenters(table, stand_ins[rows], n_neighbors, n_jobs) if len(rows) else []
    given, suggested = table.classes[labels[stand_ins[rows]]], table.classes[alternatives[stand_ins[rows]]]
    return SuspectLabels(scores, rows, given, suggested, neighbors, table.classes[is_rare])


def _judge(base: OutOfFold, is_judged: Array, report: Progress) -> tuple[Array, Array]:
    """The odds that each label is wrong, and the likeliest other class."""
    labels = base.labels
    report("the share of wrong labels")
    posteriors, noise = stacking.fit_with_noise(base, np.flatnonzero(is_judged))
    given = np.arange(len(labels)), labels
    if_right = (1 - noise) * np.maximum(posteriors[given], 1e-200)
    posteriors[given] = 0
    if_wrong = noise * posteriors.sum(axis=1) / (posteriors.shape[1] - 1)
    return is_judged * if_wrong / if_right, posteriors.argmax(axis=1)


def _dissenters(table: DistinctRows, flagged: Array, k: int, n_jobs: int | None) -> list[Array]:
    """`flagged` are positions in the table, and the answer holds row numbers."""
    rows, labels, kept = table.rows, table.labels, table.kept
    points = learn_metric(rows, labels).apply(rows, n_jobs)
    lists = neighbor_table(points, deal_folds(labels, table.groups), flagged, k, n_jobs)[1]
    return [kept[near[labels[near] != labels[own]]] for own, near in zip(flagged, lists, strict=True)]
