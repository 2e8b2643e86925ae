"""The labels, targets and weights of the training rows, laid out for the vote.

A rounded sum depends on the order of its terms, and so would a prediction. Weights and targets are therefore split
into parts that add up without rounding, in any order. That also lets leave-one-out take a row back out of its group.

`Targets` and `Labels` never change. `extended` makes another, at a cost in proportion to the new rows, which votes bit
for bit as one made of all the rows at once.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vicinal._kernels.learning.votes import ClassVotes, Floats, Integers, Summands, split_alike
from vicinal._runtime.arrays import Array, frozen
from vicinal._runtime.growing import Growing
from vicinal.search import Duplicates

Codes = NDArray[np.int32]

# Columns with larger targets are scaled down, which leaves room for their sums.
_HUGE_TARGET = 2.0**950
_NO_GROUPS, _ALL_ONE = frozen(np.empty(0, np.int64)), frozen(np.ones((1, 1)))


class Targets:
    """Each row's weight and weighted targets, in exact parts. For a classifier, y has no columns."""

    def __init__(self, y: Growing, weights: Growing | None) -> None:
        self.y, self.weights = y, weights
        # Powers of two, which change no ratio and keep every sum from overflowing.
        self._shift = 0 if weights is None else 1 - math.frexp(weights.values.max())[1]
        self.scales = np.where(np.abs(y.values).max(axis=0) > _HUGE_TARGET, 2.0**64, 1.0)
        parts = [split_exactly(each) for each in self._columns(y.values, self.given_weights).T]
        self.parts = Growing(np.column_stack([part for of_column in parts for part in of_column]))
        self.offsets = frozen(np.cumsum([0, *map(len, parts)]))
        self._summands: tuple[Duplicates | None, Summands] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Targets, (self.y, self.weights)

    @property
    def given_weights(self) -> Floats | None:
        return None if self.weights is None else self.weights.values

    def extended(self, y: Floats, weights: Floats | None) -> "Targets":
        """New rows are split in the units of the old ones, for as long as `split_exactly` would choose those."""
        n_rows, (units, bounds), other = len(self.y.values), self._grid, object.__new__(Targets)
        other.__dict__ = vars(self) | {"y": self.y.extended(y), "_summands": None}
        if weights is not None or self.weights is not None:
            weights = np.ones(len(y)) if weights is None else weights
            other.weights = (self.weights or Growing(np.ones(n_rows))).extended(weights)
        parts = np.empty((len(y), len(units)))
        is_alike = (n_rows + len(y)).bit_length() == n_rows.bit_length() and not (
            y.size and np.abs(y).max() > _HUGE_TARGET
        )
        with np.errstate(over="ignore", invalid="ignore"):  # A far larger weight fails the split too.
            if not (is_alike and split_alike(self._columns(y, weights), self.offsets, units, bounds, parts)):
                return Targets(other.y, other.weights)
        other.parts = self.parts.extended(parts)
        return other

    def summands(self, duplicates: Duplicates | None) -> Summands:
        made = self._summands
        if made is None or made[0] is not duplicates:
            amounts = self.parts.values
            if duplicates is not None:
                groups, rows = _memberships(duplicates)
                amounts = np.concatenate([amounts, _sum_by(groups, amounts[rows])])
            self._summands = made = duplicates, Summands(frozen(amounts), self.offsets, len(self.y.values))
        return made[1]

    def _columns(self, y: Floats, weights: Floats | None) -> Floats:
        scaled = np.ones((len(y), 1)) if weights is None else np.ldexp(weights, self._shift)[:, None]
        return np.concatenate([scaled, y / self.scales * scaled], axis=1) if y.size else scaled

    @cached_property
    def _grid(self) -> tuple[Floats, Floats]:
        """For each part its unit, and the power of two that its values stay below."""
        largest = [float(np.abs(part).max()) for part in self.parts.values.T]
        units = np.array([_unit_of_part(each, len(self.y.values)) for each in largest])
        return units, np.ldexp(np.sign(largest), np.frexp(largest)[1])


class Labels:
    """One output's classes, each row's position among them, and what weighs the rows' votes."""

    def __init__(
        self, classes: Array, codes: Growing, priors: Floats | None = None, weights: Targets | None = None
    ) -> None:
        self.classes, self.codes, self.priors, self.weights = classes, codes, priors, weights
        self._votes: tuple[Duplicates | None, ClassVotes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, (self.classes, self.codes, self.priors, self.weights)

    def extended(self, classes: Array, codes: Codes, priors: Floats | None, weights: Targets | None) -> "Labels":
        """With the codes of more rows. `classes` include the present ones, and `weights` are those of all rows."""
        if len(classes) > len(self.classes):
            old = positions_in(classes, self.classes)[self.codes.values]
            return Labels(classes, Growing(np.concatenate([old, codes])), priors, weights)
        other = Labels(classes, self.codes.extended(codes), priors, weights)
        if priors is not None and getattr(weights, "offsets", None) is getattr(self.weights, "offsets", None):
            other.sizes = self.sizes + _sum_by(codes, other._amounts(len(self.codes.values)), len(classes))
        return other

    @cached_property
    def sizes(self) -> Floats:
        """The total weight of each class, in parts."""
        return _sum_by(self.codes.values, self._amounts(), len(self.classes))

    def votes(self, duplicates: Duplicates | None, leaves_out: bool = False) -> ClassVotes:
        made = self._votes
        if made is None or made[0] is not duplicates:
            self._votes = made = duplicates, self._make_votes(duplicates)
        if self.priors is None or not leaves_out:
            return made[1]
        codes = self.codes.values  # Leaving a row out makes its class smaller.
        own_factors = _vote_factors(self.priors[codes], self.sizes[codes] - self._amounts())
        return made[1]._replace(factors=frozen(np.concatenate([made[1].factors, own_factors])))

    def _amounts(self, first: int = 0) -> Floats:
        return self.weights.parts.values[first:] if self.weights else np.ones((len(self.codes.values) - first, 1))

    def _make_votes(self, duplicates: Duplicates | None) -> ClassVotes:
        codes, n_classes, offsets = self.codes.values, len(self.classes), _NO_GROUPS
        factors = np.ones(n_classes) if self.priors is None else _vote_factors(self.priors, self.sizes)
        amounts = _ALL_ONE if self.weights is None and duplicates is None else self._amounts()
        if duplicates is not None:
            groups, rows = _memberships(duplicates)
            pairs, pair_of_row = encode(groups * n_classes + codes[rows])
            pair_groups, pair_codes = np.divmod(pairs, n_classes)
            offsets = len(codes) + np.concatenate([[0], np.cumsum(np.bincount(pair_groups))])
            codes = np.concatenate([codes, pair_codes.astype(np.int32)])
            amounts = np.concatenate([amounts, _sum_by(pair_of_row, amounts[rows])])
        return ClassVotes(frozen(codes), frozen(amounts), frozen(offsets), frozen(factors), n_classes)


def encode(values: Array) -> tuple[Array, Codes]:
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


def positions_in(classes: Array, labels: Array) -> Codes:
    """For labels that are all among the classes. Compared in a third type, large integers could merge."""
    return classes.searchsorted(labels.astype(classes.dtype, copy=False)).astype(np.int32)


def split_exactly(values: Floats) -> list[Floats]:
    """Split values into parts, largest first, so that any sum over one part is exact.

    Within a part, all values are multiples of one power of two, with so few bits that their total fits in a float64.
    Small integers need one part, and most other data three.
    """
    parts: list[Floats] = []
    while (largest := max(values.max(), -values.min())) > 0 or not parts:
        unit = _unit_of_part(largest, len(values))
        parts.append(np.trunc(values / unit) * unit)
        values = values - parts[-1]
    return parts


def _unit_of_part(largest: float, n_rows: int) -> float:
    return 2.0 ** max(int(np.frexp(largest)[1]) - 53 + n_rows.bit_length(), -1074)


def _memberships(duplicates: Duplicates) -> tuple[Integers, Array | slice]:
    """Groups, and an index of the rows that they hold. In a sparse index a row belongs to two."""
    if len(duplicates.members) == len(duplicates.group_of):
        return duplicates.group_of.astype(np.int64), slice(None)
    return np.arange(len(duplicates.offsets) - 1).repeat(np.diff(duplicates.offsets)), duplicates.members


def _vote_factors(priors: Floats, sizes: Floats) -> Floats:
    """Bayes' rule with p(x|class) ∝ kᵢ/nᵢ makes each vote worth prior/nᵢ. `sizes` has each nᵢ in parts."""
    return priors / np.maximum(sizes.sum(axis=1), np.finfo(float).tiny)


def _sum_by(bins: Integers | Codes, amounts: Floats, n_bins: int = 0) -> Floats:
    return np.stack([np.bincount(bins, part, n_bins) for part in amounts.T], axis=1, dtype=np.float64)
