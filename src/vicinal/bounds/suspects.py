"""Labels that look wrong."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from vicinal._runtime.arrays import Array
from vicinal.bounds import pool
from vicinal.bounds.routes import consult
from vicinal.bounds.table import LabelledRows, check_table
from vicinal.bounds.vicinity import neighbor_table
from vicinal.classify.inputs import check_neighbor_count
from vicinal.scaling import learn_metric
from vicinal.selection.progress import Progress

# A smaller class cannot vouch for its own rows.
_FEWEST_TO_JUDGE = 4
_LINES_SHOWN = 10
# Every route keeps a posterior for each row and class, which takes 240 bytes a pair in all.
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
    table, report = check_table(X, y, repeats, n_jobs), Progress("suspect_labels", verbose)
    n_neighbors = check_neighbor_count(n_neighbors)
    kept, stand_ins = table.distinct(table.records * len(table.classes) + table.labels)
    if len(kept) * len(table.classes) > MOST_CELLS:
        raise ValueError(
            f"{len(kept):,} distinct rows × {len(table.classes):,} classes is above the limit of {MOST_CELLS:,}. "
            "Check the rows in random parts."
        )
    labels = table.labels[kept]
    is_rare = np.bincount(labels) < _FEWEST_TO_JUDGE
    odds, alternatives = np.zeros(len(kept)), labels
    if len(table.classes) > 1:
        odds, alternatives = _judge(table.rows[kept], labels, ~is_rare[labels], n_jobs, report)
    scores = (odds / (1 + odds))[stand_ins]
    rows = np.argsort(-odds[stand_ins], kind="stable")[: round(scores.sum())]
    report(f"neighbours of {len(rows):,} flagged rows")
    neighbors = _dissenters(table, kept, stand_ins[rows], n_neighbors, n_jobs) if len(rows) else []
    given, suggested = table.classes[table.labels[rows]], table.classes[alternatives[stand_ins[rows]]]
    return SuspectLabels(scores, rows, given, suggested, neighbors, table.classes[is_rare])


def _judge(rows: Array, labels: Array, is_judged: Array, n_jobs: int | None, report: Progress) -> tuple[Array, Array]:
    """The odds that each label is wrong, and the likeliest other class."""
    if not is_judged.any():
        return np.zeros(len(rows)), labels
    opinions = consult(rows, labels, int(labels.max()) + 1, len(rows), n_jobs, report)
    report("the share of wrong labels")
    posteriors, noise = pool.fit_with_noise(opinions, np.flatnonzero(is_judged))
    given = np.arange(len(labels)), labels
    if_right = (1 - noise) * np.maximum(posteriors[given], 1e-200)
    posteriors[given] = 0
    if_wrong = noise * posteriors.sum(axis=1) / (posteriors.shape[1] - 1)
    return is_judged * if_wrong / if_right, posteriors.argmax(axis=1)


def _dissenters(table: LabelledRows, kept: Array, flagged: Array, k: int, n_jobs: int | None) -> list[Array]:
    """`flagged` are positions in `kept`, and the answer holds row numbers."""
    rows, labels = table.rows[kept], table.labels[kept]
    points = learn_metric(rows, labels).apply(rows, n_jobs)
    lists = neighbor_table(points, flagged, k, n_jobs)[1]
    return [kept[near[labels[near] != labels[own]]] for own, near in zip(flagged, lists, strict=True)]
