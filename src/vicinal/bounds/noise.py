"""The noise matrix: T[i, j] is the chance that a row of class i carries the label j, wherever in its class it lies.

Overlap and wrong labels both mix the labels in a region. Wrong labels alone go on doing so at one rate, however deep
in a class one looks. So T is counted on anchors, the rows whose class is beyond doubt, and believed as far as these are
a broad part of their class. Arrays have a line for each candidate class and a column for each row.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import checkpoint

# A row counts as an anchor by (Σp²)^8: a posterior of 0.99 by 85%, one of 0.9 by 20%.
ANCHOR_POWER = 8
_DOUBT, _FEWEST_PLACES = 0.1, 6
_STEPS = 5
# A clear majority has this much more of the labels than its chief rival: 59 to 41.
CLEAR_LEAD = 0.18
# The ratio of the smaller to the larger, for a count to be about as expected.
_LEAST_AGREEMENT = 0.6


class Noise(NamedTuple):
    matrix: Array
    likelihoods: Array  # T[candidate, label] for each row, as it is without the row's group: none accuses itself.

    def leads(self) -> Array:
        """For each class, the chance of its own label less that of the likeliest other."""
        return self.matrix.diagonal() - np.partition(self.matrix, -2)[:, -2]


class Labelling:
    """Rows with their labels, and the classes that each may belong to.

    A row counts by its multiplicity. Its novelty is under 1 where rows are equal, so that together they make one place.
    """

    def __init__(
        self, candidates: Array, labels: Array, groups: Array, multiplicities: Array, novelties: Array, n_classes: int
    ) -> None:
        self.candidates, self.labels, self.n_classes = candidates, labels, n_classes
        self.multiplicities, self.novelties = multiplicities, novelties
        self.is_given = candidates == labels
        self.pairs, self._cells = np.unique(candidates * n_classes + labels, return_inverse=True)
        self._own_cells = np.unique(groups * len(self.pairs) + self._cells, return_inverse=True)[1]

    def by_class(self, values: Array) -> Array:
        return np.bincount(self.candidates.ravel(), values.ravel(), self.n_classes)

    def by_pair(self, values: Array) -> tuple[Array, Array]:
        """The sum for each pair of a class and a label; and for each value, that of its pair in other groups."""
        sums, own = (np.bincount(cells.ravel(), values.ravel()) for cells in (self._cells, self._own_cells))
        return sums, np.maximum(sums[self._cells] - own[self._own_cells], 0)


def fit_noise(rows: Labelling, posteriors: Array, start: Noise | None) -> Noise:
    """EM, given the posteriors of the true classes. Each rate is drawn towards one that all pairs share."""
    n_others, at = rows.n_classes - 1, rows.candidates
    purity = (posteriors**2).sum(axis=0)
    anchors = rows.multiplicities * purity**ANCHOR_POWER
    # Among many classes, a row that hesitates between a few still rules out most labels, and shows the common rate.
    witnesses = rows.multiplicities * (1 - (1 / purity - 1) / n_others).clip(0) ** ANCHOR_POWER
    exposures, doubts = rows.by_class(anchors * posteriors), _doubts(rows, posteriors, anchors)[0]
    common_exposure = witnesses.sum() + _doubts(rows, posteriors, witnesses)[1]

    def rates(priors: Array, common: float) -> tuple[Array, Array]:
        """T[candidate, label] and the diagonal, if each class has `priors` more rows that err at the common rate."""
        diagonal = np.maximum(1 - (wrong + priors * common * n_others) / (exposures + priors), 0.5)
        moves = (elsewhere + priors[at] * common) / (exposures + priors)[at]
        return np.where(rows.is_given, diagonal[at], moves), diagonal

    # From classes that each err in their own way, to one rate for all pairs.
    concentrations = np.geomspace(0.3, 10_000 * n_others, 12)
    likelihoods = start.likelihoods if start else np.where(rows.is_given, 0.9, 0.1 / n_others)
    for step in range(_STEPS if start else 2 * _STEPS):
        checkpoint()
        moved = ~rows.is_given * true_class_posteriors(posteriors, likelihoods)
        (counts, elsewhere), wrong = rows.by_pair(anchors * moved), rows.by_class(anchors * moved)
        common = (witnesses @ moved.sum(axis=0) + 0.01) / common_exposure / n_others
        if step % _STEPS == 0:
            plain = common * common_exposure / (witnesses.sum() + 1)
            tried = (rates(np.full(rows.n_classes, each), plain)[0] for each in concentrations)
            fits = [anchors @ np.log((posteriors * each).sum(axis=0) + 1e-300) for each in tried]
            priors = doubts + np.exp(softmax(fits) @ np.log(concentrations))
        likelihoods, diagonal = rates(priors, common)
    matrix = np.repeat(priors * common, rows.n_classes).reshape(-1, rows.n_classes)
    matrix.ravel()[rows.pairs] += counts
    np.fill_diagonal(matrix, 0)
    matrix *= ((1 - diagonal) / matrix.sum(axis=1))[:, None]
    np.fill_diagonal(matrix, diagonal)
    return Noise(matrix, likelihoods)


def _doubts(rows: Labelling, posteriors: Array, anchors: Array) -> tuple[Array, float]:
    """Rows that count against each class's own rates, and against the common one, where anchors are few or narrow.

    The far end of a class has a low rate of other labels from overlap alone. Columns of few values lump that end into
    a few places, which looks like breadth.
    """
    sizes, exposures, places = (
        rows.by_class(each * posteriors) + 1e-9 for each in (rows.multiplicities, anchors, anchors * rows.novelties)
    )
    breadths, repeated = exposures / (sizes + 1), 1 - np.average(rows.novelties, weights=rows.multiplicities)

    def doubt(size: Array, exposure: Array, n_places: Array, breadth: Array) -> Array:
        narrowness = _DOUBT * (1 - breadth) ** 4 + repeated * (1 - breadth) ** 2
        return size * narrowness + exposure * (_FEWEST_PLACES / n_places) ** 2

    # One class with broad anchors is enough to show the common rate.
    common = doubt(sizes.sum(), exposures.sum(), places.sum(), breadths.max())
    return doubt(sizes, exposures, places, breadths), float(common)


def true_class_posteriors(posteriors: Array, likelihoods: Array) -> Array:
    """Bayes' rule, once the row's label is seen."""
    joint = posteriors * likelihoods
    return joint / (joint.sum(axis=0) + 1e-300)


def clear_majorities(rows: Labelling, posteriors: Array, noise: Noise) -> Array:
    """Whether each class has clearly most of the labels among the rows that are likeliest in it."""
    slots, members = np.nonzero(posteriors > 0.5)
    classes = rows.candidates[slots, members]
    order = np.lexsort((np.sort(posteriors, axis=0)[-2, members], classes))
    runs = np.split(rows.labels[members[order]], np.bincount(classes, minlength=rows.n_classes).cumsum()[:-1])
    return (noise.leads() >= CLEAR_LEAD) & [_leads_clearly(label, run) for label, run in enumerate(runs)]


def _leads_clearly(label: int, run: Array) -> bool:
    """Whether in some start of a run the label is the majority, and leads its chief rival by more than chance."""
    rival = np.bincount(run[run != label], minlength=1).argmax()
    hits, misses = (run == label).cumsum(), ((run == rival) & (run != label)).cumsum()
    counts, leads = np.arange(1, len(run) + 1), hits - misses
    # Two standard errors, and more in a long, close race, where neighbours that agree by luck rank each other first.
    is_close = 2 * misses.max(initial=0) > hits.max(initial=0)
    is_sure = leads >= 2 * np.sqrt(np.log(max(is_close * len(run) / 2, np.e)) * (hits + misses))
    return bool((is_sure & (2 * hits > counts) & (leads >= CLEAR_LEAD * counts)).any())


def filled_by_noise(rows: Labelling, chances: Array, is_majority: Array) -> Array:
    """Whether each label occurs about as often as it would by mistake alone.

    A rare class that no column separates is spread over the others just as wrong labels are. So the rate of mistakes
    must be seen between the classes that are clear majorities, in most of their labels.
    """
    members = rows.multiplicities * chances * is_majority[rows.candidates]
    sizes = rows.by_class(members)
    if np.count_nonzero(is_majority) < 2:
        return np.zeros(rows.n_classes, bool)
    strays = np.bincount(rows.labels, (members * ~rows.is_given).sum(axis=0), rows.n_classes)
    rate = np.quantile(strays[is_majority] / (sizes.sum() - sizes[is_majority] + 1), 0.5, method="lower")
    counts, expected = np.bincount(rows.labels, rows.multiplicities, rows.n_classes), rate * sizes.sum()
    return np.minimum(counts, expected) >= np.maximum(_LEAST_AGREEMENT * np.maximum(counts, expected), _FEWEST_PLACES)
