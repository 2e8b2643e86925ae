"""Columns as ramps: features that rise from one value of a column to another, and are flat outside.

Ramps between quantiles let a network bend each column as it needs, whatever its units and tails. They are bounded, so
a query far outside the rows is treated as one at their edge.
"""

import itertools
from typing import NamedTuple

import numpy as np

from vicinal._data.sampling import sample_of
from vicinal._runtime.arrays import Array

_ROWS = 20_000
_PIECES, _MOST_RAMPS = 16, 600
# Up to this many values make a column a mark or a code, not a measure.
_FEW_VALUES = 3
_DEVIATIONS = 4
# Some files mark odd values by the largest floats, whose differences would overflow.
_LARGEST = 1e306


class Blanks(NamedTuple):
    """What fills a blank in each column, and the columns that get a mark beside them."""

    medians: Array
    marked: Array

    @classmethod
    def learn(cls, rows: Array) -> "Blanks":
        columns = (column[~np.isnan(column)] for column in sample_of(rows, _ROWS).T)
        medians = [np.quantile(known, 0.5, method="lower") if len(known) else 0 for known in columns]
        return cls(np.array(medians, np.float64), np.flatnonzero(np.isnan(rows).any(axis=0)))

    def fill(self, rows: Array) -> Array:
        is_blank = np.isnan(rows)
        return np.hstack([np.where(is_blank, self.medians, rows).clip(-_LARGEST, _LARGEST), is_blank[:, self.marked]])


class Ramps(NamedTuple):
    """For each feature: its column, the values at which it starts and stops rising, its height and its mean."""

    columns: Array
    starts: Array
    stops: Array
    heights: Array
    means: Array

    @classmethod
    def learn(cls, rows: Array) -> "Ramps":
        sample = sample_of(rows, _ROWS)
        tallies = [np.unique(column, return_counts=True) for column in sample.T]
        n_measures = sum(len(values) > _FEW_VALUES for values, _ in tallies)
        pieces = min(_PIECES, _MOST_RAMPS // max(n_measures, 1))
        found = [(at, *ramp) for at, tally in enumerate(tallies) for ramp in _ramps_of(*tally, pieces)]
        columns, starts, stops, heights = np.array(found or [(0, 0, 1, 0)], np.float64).T
        ramps = cls(columns.astype(np.int64), starts, stops, heights, np.zeros(len(columns)))
        return ramps._replace(means=ramps.apply(sample_of(sample, 2_000)).mean(axis=0, dtype=np.float64))

    def apply(self, rows: Array) -> Array:
        features = rows.take(self.columns, axis=1).clip(self.starts, self.stops)
        features -= self.starts
        features /= self.stops - self.starts
        features *= self.heights
        features -= self.means
        return features.astype(np.float32)


def _ramps_of(values: Array, counts: Array, pieces: int) -> list[tuple[float, float, float]]:
    """The start, stop and height of the ramps of a column, given its distinct values and how often each occurs."""
    if len(values) <= _FEW_VALUES:
        return [(start, stop, 1.0) for start, stop in itertools.pairwise(values)]
    ramps = [_straight_ramp(values, counts)]
    if pieces > 2:
        # A value that fills much of its column, such as 0, must leave knots for the others.
        ranks = np.minimum(counts, counts.sum() / pieces).cumsum()
        knots = np.unique(values[np.searchsorted(ranks, np.linspace(0, ranks[-1], pieces + 1))])
        ramps += [(start, stop, 2 / np.sqrt(len(knots))) for start, stop in itertools.pairwise(knots)]
    return ramps


def _straight_ramp(values: Array, counts: Array) -> tuple[float, float, float]:
    """The column standardised, and cut off a few deviations out. The rarest extremes have no say in either."""
    low, high = np.quantile(values, [0.002, 0.998], weights=counts, method="inverted_cdf")
    low, high = (low, high) if low < high else (values[0], values[-1])
    fractions = (values.clip(low, high) - low) / (high - low)
    mean = np.average(fractions, weights=counts)
    deviation = np.sqrt(np.average((fractions - mean) ** 2, weights=counts))
    start = max(values[0], low + (high - low) * (mean - _DEVIATIONS * deviation))
    stop = min(values[-1], low + (high - low) * (mean + _DEVIATIONS * deviation))
    return (start, stop, (stop - start) / (high - low) / deviation) if start < stop else (low, high, 1.0)
