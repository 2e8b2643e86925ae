"""A user's labelled rows, checked and without their copies."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vicinal._data.validation import as_rows, largest_magnitude
from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import check_n_jobs
from vicinal.bounds.cross_fitting import CrossFitting, OutOfFold, out_of_fold
from vicinal.bounds.learners import base_learners
from vicinal.classify import inputs
from vicinal.search.pairwise.shard import Matrix
from vicinal.selection.copies import copy_ids
from vicinal.selection.folds import join_groups
from vicinal.selection.progress import Progress

# Each class has densities of its own.
MOST_CLASSES = 2_000


class DistinctRows(NamedTuple):
    """One row for each record and label.

    The first `n_distinct` are one copy of each record, drawn at random and in a repeatable random order. The rest are
    the copies that carry other labels.
    """

    rows: Array
    labels: Array
    groups: Array  # Rows with the same number are held out together.
    classes: Array
    n_distinct: int
    kept: Array  # Each row's number in X.
    stand_ins: Array  # For each row of X, the position of the row that stands for it.
    sparse_rows: Matrix = None  # If X is sparse, the rows of which `rows` are a summary.
    device: str = "cpu"  # Where their neighbours are searched.

    def halved(self, n_scored: int, n_jobs: int | None, learned: Array | None) -> CrossFitting:
        return CrossFitting(
            self.rows, self.labels, self.groups, len(self.classes), n_scored, n_jobs, True, learned, device=self.device
        )

    def out_of_fold(
        self, n_scored: int, n_jobs: int | None, report: Progress, cheap: bool = False, learned: Array | None = None
    ) -> OutOfFold:
        """The probabilities of the first rows.

        `learned` saves a fit: it is the `held_out_proba_` of a `LearnedNeighborsClassifier` without priors, for every
        row of X, and with the same groups and copies held out together.
        """
        learned = None if learned is None else learned[self.kept]
        task = CrossFitting(
            self.rows,
            self.labels,
            self.groups,
            len(self.classes),
            n_scored,
            n_jobs,
            False,
            learned,
            self.sparse_rows,
            self.device,
        )
        return out_of_fold(task, base_learners(task, cheap), report)


def distinct_rows(
    X: ArrayLike,
    y: ArrayLike,
    groups: ArrayLike | None,
    repeats: str | Array,
    n_jobs: int | None,
    least_mass: float = 0.0,
) -> DistinctRows:
    check_n_jobs(n_jobs)
    rows = as_rows(X, "X")
    largest_magnitude(rows, "X")
    classes, labels = inputs.check_classes(None, y, len(rows))
    if len(classes) > MOST_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}. Is it an identifier?")
    copies = copy_ids(rows, repeats, labels, n_jobs, least_mass=least_mass)
    joined, keys = join_groups(copies, groups), copies * len(classes) + labels
    if groups is not None and not joined.any():
        raise ValueError("groups, with the copies that link them, put all rows in one group, so none can be held out.")
    # A copy drawn at random, since in a table sorted by class the first would favour one label.
    shuffled = np.random.default_rng(1).permutation(len(rows))
    drawn, labelled = (shuffled[np.unique(each[shuffled], return_index=True)[1]] for each in (copies, keys))
    kept = np.append(np.random.default_rng(0).permutation(drawn), np.setdiff1d(labelled, drawn))
    stand_ins = np.argsort(keys[kept])[np.searchsorted(keys[labelled], keys)]
    return DistinctRows(rows[kept], labels[kept].astype(np.int64), joined[kept], classes, len(drawn), kept, stand_ins)
