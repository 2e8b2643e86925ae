"""Labels that look wrong."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from vicinal._data.duplicates import distinct
from vicinal._runtime.arrays import Array
from vicinal._runtime.text import listed
from vicinal.bounds.cross_fitting import OutOfFold
from vicinal.bounds.denoising import denoise
from vicinal.bounds.local import neighbor_table
from vicinal.bounds.noise import clear_majorities, filled_by_noise, true_class_posteriors
from vicinal.bounds.sparse_rows import distinct_sparse_rows
from vicinal.bounds.table import DistinctRows, distinct_rows
from vicinal.classify.inputs import check_neighbor_count, dense_if_small
from vicinal.scaling import learn_metric
from vicinal.search.gpu.devices import require_device
from vicinal.selection.folds import deal_folds
from vicinal.selection.progress import Progress

# No fewer rows make a clear majority.
_FEWEST_TO_JUDGE = 4
# Identical rows vouch for their label only if they are this share of its class, and so part of what it means.
LEAST_MASS = 1 / 3
_LINES_SHOWN = 10
# Pairs of a distinct row and a class. All base learners take 300 bytes for each, and the cheap ones 25.
MOST_CELLS = 300_000_000
_MOST_CELLS_FOR_ALL, _MOST_CELLS_OF_MANY_CLASSES, _MANY_CLASSES = 30_000_000, 6_000_000, 100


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
        Those of each flagged row's nearest rows in other groups that have another label, nearest first.
    unjudged : ndarray
        The classes that are nowhere the clear majority, as one of under 4 rows never is. Their rows have the score 0.
        A label is judged all the same if the rate of mistakes between the other classes accounts for its rows.
    classes : ndarray of shape (n_classes,)
    class_counts, flagged_counts : ndarray of shape (n_classes,)
        How many rows carry each label, and how many of those are flagged.
    noise_matrix : ndarray of shape (n_classes, n_classes)
        At [i, j], the estimated chance that a row of `classes[i]` is labelled `classes[j]`. No noise enters or leaves
        an unjudged class.
    """

    scores: Array
    rows: Array
    given: Array
    suggested: Array
    neighbors: list[Array]
    unjudged: Array
    classes: Array
    class_counts: Array
    flagged_counts: Array
    noise_matrix: Array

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
        if len(self.rows):
            lines += ["By label:", *self._lines_by_label()]
        if len(self.unjudged):
            lines.append(f"Cannot judge classes that are nowhere the clear majority: {listed(self.unjudged.tolist())}.")
        return "\n".join(lines)

    __repr__ = summary

    def _lines_by_label(self) -> Iterator[str]:
        order = np.argsort(-self.flagged_counts, kind="stable")[: np.count_nonzero(self.flagged_counts)]
        for at in order[:_LINES_SHOWN]:
            other, count = Counter(self.suggested[self.given == self.classes[at]].tolist()).most_common(1)[0]
            flagged = f"{self.flagged_counts[at]:,} of {self.class_counts[at]:,}"
            yield f"  {self.classes[at]}: {flagged}, of which {count:,} → {other}"
        if len(order) > _LINES_SHOWN:
            yield f"  and {len(order) - _LINES_SHOWN:,} more"


def suspect_labels(
    X: ArrayLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    n_neighbors: int = 10,
    repeats: str = "auto",
    n_jobs: int | None = None,
    device: str = "cpu",
    verbose: bool = False,
) -> SuspectLabels:
    """Rank the rows by the probability that their label is wrong, and flag as many as seem to be.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Large sparse rows are compared by their directions, as suits counts of words or their tf-idf.
    y : array-like of shape (n_samples,)
    groups : array-like of shape (n_samples,), optional
        Rows with the same entry are held out together, and so cannot vouch for each other.
    n_neighbors : int, default=10
        Among how many neighbours, in a learned metric, to list those that disagree. The scores do not depend on it.
    repeats, n_jobs, device, verbose
        As for `KNeighborsClassifierCV`. Copies with one label count as one row, and so cannot vouch for each other.
    """
    require_device(device)
    X, report = dense_if_small(X), Progress("suspect_labels", verbose)
    table = (distinct_sparse_rows if issparse(X) else distinct_rows)(X, y, groups, repeats, n_jobs, LEAST_MASS)
    return find_suspects(table._replace(device=device), None, check_neighbor_count(n_neighbors), n_jobs, report)


def affords_all_learners(table: DistinctRows) -> bool:
    """Whether `find_suspects` would ask every base learner about every row, and not only the cheap ones."""
    most = _MOST_CELLS_OF_MANY_CLASSES if len(table.classes) > _MANY_CLASSES else _MOST_CELLS_FOR_ALL
    return len(table.labels) * len(table.classes) <= most


def find_suspects(
    table: DistinctRows, base: OutOfFold | None, n_neighbors: int, n_jobs: int | None, report: Progress
) -> SuspectLabels:
    """`base` holds the out-of-fold probabilities of all of the table's rows, if the caller has them."""
    stand_ins, labels, classes = table.stand_ins, table.labels, table.classes
    if len(labels) * len(classes) > MOST_CELLS:
        raise ValueError(
            f"{len(labels):,} distinct rows × {len(classes):,} classes is above the limit of {MOST_CELLS:,}. "
            "Check the rows in random parts."
        )
    is_large = np.bincount(labels) >= _FEWEST_TO_JUDGE
    verdict = _Verdict(np.zeros(len(labels)), labels, is_large & (len(classes) == 1), np.eye(len(classes)))
    if len(classes) > 1 and is_large.any():
        base = base or table.out_of_fold(len(labels), n_jobs, report, not affords_all_learners(table))
        report("the noise matrix")
        verdict = _judge(table, base)
    odds = verdict.odds[stand_ins]
    scores = odds / (1 + odds)
    rows = np.argsort(-odds, kind="stable")[: round(scores.sum())]
    report(f"neighbours of {len(rows):,} flagged rows")
    flagged = stand_ins[rows]
    return SuspectLabels(
        scores,
        rows,
        given=classes[labels[flagged]],
        suggested=classes[verdict.alternatives[flagged]],
        neighbors=_dissenters(table, flagged, n_neighbors, n_jobs) if len(rows) else [],
        unjudged=classes[~verdict.is_judged],
        classes=classes,
        class_counts=np.bincount(labels[stand_ins]),
        flagged_counts=np.bincount(labels[flagged], minlength=len(classes)),
        noise_matrix=verdict.noise_matrix,
    )


class _Verdict(NamedTuple):
    odds: Array  # That each label is wrong.
    alternatives: Array
    is_judged: Array  # For each class.
    noise_matrix: Array


def _judge(table: DistinctRows, base: OutOfFold) -> _Verdict:
    rows, posteriors, sizes, noise = denoise(base, *_row_weights(table))
    is_majority = clear_majorities(rows, posteriors, noise)
    chances = true_class_posteriors(posteriors, noise.likelihoods)
    is_judged = is_majority | filled_by_noise(rows, chances, is_majority)
    others = chances * (~rows.is_given & is_majority[rows.candidates] & is_judged[rows.labels])
    odds = others.sum(axis=0) / np.maximum((chances * rows.is_given).sum(axis=0), 1e-200)
    matrix = noise.matrix * np.outer(is_judged, is_judged)
    matrix += np.diag(1 - matrix.sum(axis=1))
    alternatives = rows.candidates[(others / sizes).argmax(axis=0), np.arange(len(odds))]
    return _Verdict(odds, alternatives, is_judged, matrix)


def _row_weights(table: DistinctRows) -> tuple[Array, Array]:
    """Each row's multiplicity and novelty. Of a record's copies, those with the commonest label count as one row."""
    copies, places = np.bincount(table.stand_ins), distinct(table.rows)[1]
    commonest = np.zeros(places.max() + 1)
    np.maximum.at(commonest, places, copies)
    return copies / commonest[places], (commonest / np.bincount(places, copies))[places]


def _dissenters(table: DistinctRows, flagged: Array, k: int, n_jobs: int | None) -> list[Array]:
    """`flagged` are positions in the table, and the answer holds row numbers."""
    rows, labels, kept = table.rows, table.labels, table.kept
    if (points := table.sparse_rows) is None:
        points = learn_metric(rows, labels, table.groups).apply(rows, n_jobs)
    lists = neighbor_table(points, deal_folds(labels, table.groups), flagged, k, n_jobs, device=table.device)[1]
    return [kept[near[labels[near] != labels[own]]] for own, near in zip(flagged, lists, strict=True)]
