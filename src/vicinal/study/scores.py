"""How good a classifier's held-out probabilities are."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from vicinal._data.sampling import sample_numbers
from vicinal._runtime.arrays import Array
from vicinal.study.classifier import TableClassifier

_MOST_CELLS, _ROWS_IN_BIN, _MOST_BINS = 2_000_000, 25, 10


class Scores(NamedTuple):
    """All are for the classes as frequent as in the table.

    Attributes
    ----------
    aucs : ndarray of shape (n_classes,)
        The area under each class's ROC curve against all others; NaN if it has no held-out row.
    log_loss, baseline_log_loss : float
        The second is that of answering the class frequencies.
    stated, observed, counts : ndarray of shape (n_bins,)
        In bins of probability: its mean, how often it came true, and the rows.
    subject : int or None
        The class that the bins are about: the rarer of two. With more, they are about each row's likeliest.
    """

    aucs: Array
    log_loss: float
    baseline_log_loss: float
    stated: Array
    observed: Array
    counts: Array
    subject: int | None

    @property
    def auc(self) -> float | None:
        return None if np.isnan(self.aucs).all() else float(np.nanmean(self.aucs))


def score_probabilities(model: TableClassifier) -> Scores:
    held, frequencies = model.held_out_, model.calibration_.frequencies
    chosen = sample_numbers(len(held.rows), _MOST_CELLS // len(frequencies))
    answers, labels = model._calibrated(held.votes[chosen]), held.labels[chosen]
    is_own, sizes = labels[:, None] == np.arange(len(frequencies)), np.bincount(labels, minlength=len(frequencies))
    pairs = sizes * (len(labels) - sizes)
    aucs = ((rankdata(answers, axis=0) * is_own).sum(axis=0) - sizes * (sizes + 1) / 2) / np.where(pairs, pairs, np.nan)
    subject = int(frequencies.argmin()) if len(frequencies) == 2 else None
    about = np.arange(len(labels)), answers.argmax(axis=1) if subject is None else subject
    losses = -float(np.log(answers[is_own]).mean()), -float(np.log(frequencies[labels]).mean())
    return Scores(aucs, *losses, *_bins(answers[about], is_own[about]), subject)


def _bins(stated: Array, came_true: Array) -> tuple[Array, Array, Array]:
    """Bins of equal width, each joined to the next until it has enough rows."""
    cuts = [0]
    ordered = np.sort(stated)
    for end in ordered.searchsorted(np.linspace(ordered[0], ordered[-1], _MOST_BINS + 1)[1:-1]):
        if min(end - cuts[-1], len(stated) - end) >= _ROWS_IN_BIN:
            cuts.append(end)
    bins = ordered[cuts].searchsorted(stated, "right") - 1
    counts = np.bincount(bins)
    return np.bincount(bins, stated) / counts, np.bincount(bins, came_true) / counts, counts
