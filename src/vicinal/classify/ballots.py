"""What each training row, and each group of identical rows, votes for.

A rounded sum depends on the order of its terms, and so would a prediction. Weights and targets are therefore split
into parts that add up without rounding, in any order. That also lets leave-one-out take a row back out of its group.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vicinal._kernels.learning.votes import Ballots, Floats, Integers, Targets
from vicinal.search import Duplicates

# Columns with larger targets are scaled down, which leaves room for their sums.
HUGE_TARGET = 2.0**950


def encode(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Return the sorted distinct values and each value's position among them, without a full sort where possible."""
    if values.dtype == object:
        distinct = sorted(set(values))
        position = {value: i for i, value in enumerate(distinct)}
        return np.array(distinct, object), np.fromiter(map(position.__getitem__, values), np.int32, len(values))
    if values.dtype.kind in "biu":
        low, high = int(values.min()), int(values.max())
        if high - low < 8 * len(values) and high < 2**63:
            steps = np.subtract(values, low, dtype=np.intp) if low else values.astype(np.intp, copy=False)
            is_present = np.zeros(high - low + 1, bool)
            is_present[steps] = True
            positions = np.cumsum(is_present, dtype=np.int32) - 1
            return (np.flatnonzero(is_present) + low).astype(values.dtype), positions.take(steps, mode="clip")
    classes, codes = np.unique(values, return_inverse=True)
    return classes, codes.astype(np.int32)


def codes_among(classes: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.int32] | None:
    """Return each label's position among the classes, if it is quickly seen that they are all there."""
    if labels.dtype != classes.dtype or labels.dtype.hasobject:
        return None
    places = classes.searchsorted(labels)
    return places.astype(np.int32) if classes.take(places, mode="clip").tobytes() == labels.tobytes() else None


def split_exactly(values: Floats) -> list[Floats]:
    """Split values into parts, largest first, so that any sum over one part is exact.

    Within a part, all values are multiples of one power of two, with so few bits that their total fits in a float64.
    Small integers need one part, and most other data three.
    """
    parts: list[Floats] = []
    while (largest := max(values.max(), -values.min())) > 0 or not parts:
        unit = unit_of_part(largest, len(values))
        parts.append(np.trunc(values / unit) * unit)
        values = values - parts[-1]
    return parts


def unit_of_part(largest: float, n_rows: int) -> float:
    return 2.0 ** max(int(np.frexp(largest)[1]) - 53 + n_rows.bit_length(), -1074)


def make_ballots(
    labels: NDArray[np.int32], n_classes: int, weights: Floats | None, priors: Floats | None, copies: Duplicates | None
) -> Ballots:
    """Prepare one output's votes. `labels` are positions in the list of classes."""
    if weights is None and priors is None and copies is None:
        return Ballots(labels, np.ones((1, 1)), np.empty(0, np.int64), np.ones(n_classes), n_classes)
    amounts = np.ones((len(labels), 1)) if weights is None else np.column_stack(split_exactly(weights))
    factors = np.ones(n_classes) if priors is None else _prior_factors(labels, amounts, priors)
    if copies is None:
        return Ballots(labels, amounts, np.empty(0, np.int64), factors, n_classes)

    groups, rows = _memberships(copies)
    pairs, pair_of_row = encode(groups * n_classes + labels[rows])
    pair_groups, pair_labels = np.divmod(pairs, n_classes)
    return Ballots(
        labels=np.concatenate([labels, pair_labels.astype(np.int32)]),
        amounts=np.concatenate([amounts, sum_by(pair_of_row, amounts[rows])]),
        offsets=len(labels) + np.concatenate([[0], np.cumsum(np.bincount(pair_groups))]),
        factors=factors,
        n_classes=n_classes,
    )


def make_targets(y: Floats, weights: Floats | None, copies: Duplicates | None) -> tuple[Targets, Floats]:
    """Prepare the columns of y for averaging. Also return the scale of each, which its means must be multiplied by."""
    scales = np.where(np.abs(y).max(axis=0) > HUGE_TARGET, 2.0**64, 1.0)
    if weights is None:
        weights = np.ones(len(y))
    columns = [weights, *(column / scale * weights for column, scale in zip(y.T, scales, strict=True))]
    parts = [split_exactly(column) for column in columns]
    amounts = np.column_stack([part for parts_of_column in parts for part in parts_of_column])
    if copies is not None:
        groups, rows = _memberships(copies)
        amounts = np.concatenate([amounts, sum_by(groups, amounts[rows])])
    return Targets(amounts, np.cumsum([0, *map(len, parts)]), len(y)), scales


def _memberships(copies: Duplicates) -> tuple[Integers, NDArray[Any] | slice]:
    """Groups, and an index of the rows that they hold. In a sparse index a row belongs to two."""
    if len(copies.members) == len(copies.group_of):
        return copies.group_of.astype(np.int64), slice(None)
    return np.arange(len(copies.offsets) - 1).repeat(np.diff(copies.offsets)), copies.members


def vote_factors(priors: Floats, sizes: Floats) -> Floats:
    """Bayes' rule with p(x|class) ∝ kᵢ/nᵢ makes each vote worth prior/nᵢ. `sizes` has each nᵢ in parts."""
    return priors / np.maximum(sizes.sum(axis=1), np.finfo(float).tiny)


def _prior_factors(labels: NDArray[np.int32], amounts: Floats, priors: Floats) -> Floats:
    """For each class, and then for each row, since leaving a row out makes its class smaller."""
    sizes = sum_by(labels, amounts, len(priors))
    return np.concatenate([vote_factors(priors, sizes), vote_factors(priors[labels], sizes[labels] - amounts)])


def sum_by(bins: Integers | NDArray[np.int32], amounts: Floats, n_bins: int = 0) -> Floats:
    return np.stack([np.bincount(bins, part, n_bins) for part in amounts.T], axis=1, dtype=np.float64)
